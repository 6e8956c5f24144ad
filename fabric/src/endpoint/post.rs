//! Handing operations to the provider.

use farside_libfabric_sys::{self as sys, call};

use super::{Endpoint, Peer, PeerState};
use crate::operations::Operation;
use crate::{FabricError, FabricResult, Local, RemoteKey};

/// The most writes and reads in flight to one peer. The TCP provider would queue without limit.
const TRANSFERS_PER_PEER: usize = 256;
/// New sockets are looked for after each of this many connections, then after every so many.
const SOCKET_SCAN_PERIOD: usize = 32;

#[derive(Clone, Copy)]
enum RmaCall {
    Write { flags: u64 },
    Read,
}

impl Endpoint {
    /// Sends a copy of `packet`. False means that nothing was sent: poll, then try again.
    #[inline]
    pub fn send(&mut self, peer: Peer, packet: &[u8]) -> FabricResult<bool> {
        if packet.len() > self.inject_size {
            return self.send_joined(peer, &[packet]);
        }
        let (ep, to) = (
            self.objects.endpoint.as_ptr(),
            self.peer_state(peer)?.address,
        );
        // SAFETY: the endpoint is open, and an inject is done with the bytes when it returns.
        let status = unsafe { call!(ep, msg.inject(ep, packet.as_ptr().cast(), packet.len(), to)) };
        self.posted("fi_inject", peer, status)
    }

    /// As [`send`](Self::send), for a large packet that is its `parts` end to end.
    pub fn send_joined(&mut self, peer: Peer, parts: &[&[u8]]) -> FabricResult<bool> {
        let len = parts
            .iter()
            .map(|part| part.len())
            .fold(0, usize::saturating_add);
        let limit = self.capabilities.packet_size;
        if len > limit {
            return Err(FabricError(format!(
                "a packet of {len} bytes is over the limit of {limit}"
            )));
        }
        let &mut PeerState { address, sends, .. } = self.peer_state(peer)?;
        if !self.has_room() {
            return Ok(false);
        }
        let Some(buffer) = self
            .send_pool
            .take(&self.objects, &mut self.regions, sends)?
        else {
            return Ok(false);
        };
        self.peer_state(peer)?.sends += 1;
        let context = self.operations.begin(Operation::Send { peer, buffer });
        let ep = self.objects.endpoint.as_ptr();
        // SAFETY: the buffer was free and has room for a packet. It and the context now belong to
        // the operation until its completion.
        let status = unsafe {
            let mut place = buffer.start;
            for part in parts {
                place.copy_from_nonoverlapping(part.as_ptr(), part.len());
                place = place.add(part.len());
            }
            call!(
                ep,
                msg.send(
                    ep,
                    buffer.start.cast(),
                    len,
                    buffer.descriptor,
                    address,
                    context
                )
            )
        };
        if status != 0 {
            self.withdraw(context);
        }
        self.posted("fi_send", peer, status)
    }

    /// Starts writing `local` to `offset` bytes into a peer's region. False means that nothing was
    /// started: poll, then try again.
    ///
    /// The event with `token` means that `local` may be reused. With `delivered` it also means that
    /// the data has arrived, as far as [`writes_report_delivery`](crate::ProviderCapabilities) says.
    #[inline]
    pub fn write(
        &mut self,
        peer: Peer,
        local: Local<'_>,
        to: RemoteKey,
        offset: u64,
        delivered: bool,
        token: u64,
    ) -> FabricResult<bool> {
        let flags = match (delivered, self.capabilities.writes_report_delivery) {
            (false, _) => 0,
            (true, true) => sys::FI_DELIVERY_COMPLETE,
            (true, false) => sys::FI_TRANSMIT_COMPLETE,
        };
        self.transfer(RmaCall::Write { flags }, peer, local, to, offset, token)
    }

    /// Starts reading into `local` from `offset` bytes into a peer's region. False means that
    /// nothing was started: poll, then try again.
    #[inline]
    pub fn read(
        &mut self,
        peer: Peer,
        local: Local<'_>,
        from: RemoteKey,
        offset: u64,
        token: u64,
    ) -> FabricResult<bool> {
        self.transfer(RmaCall::Read, peer, local, from, offset, token)
    }

    fn transfer(
        &mut self,
        rma: RmaCall,
        peer: Peer,
        local: Local<'_>,
        remote: RemoteKey,
        offset: u64,
        token: u64,
    ) -> FabricResult<bool> {
        let (start, len, limit) = (local.start()?, local.len, self.capabilities.max_transfer);
        if len > limit {
            return Err(FabricError(format!(
                "a transfer of {len} bytes is over the limit of {limit}"
            )));
        }
        let &mut PeerState {
            address, transfers, ..
        } = self.peer_state(peer)?;
        if len == 0 {
            self.empty_transfers.push(token);
            return Ok(true);
        }
        if transfers >= TRANSFERS_PER_PEER || !self.has_room() {
            return Ok(false);
        }
        let (mut descriptor, region) = self.regions.acquire(&self.objects, &local)?;
        self.peer_state(peer)?.transfers += 1;
        let memory = local.memory.clone();
        let context = self.operations.begin(Operation::Transfer {
            peer,
            token,
            is_read: matches!(rma, RmaCall::Read),
            region,
            memory,
        });

        let here = sys::iovec {
            iov_base: start.cast(),
            iov_len: len,
        };
        let there = sys::fi_rma_iov {
            addr: remote.base.wrapping_add(offset),
            len,
            key: remote.key,
        };
        let message = sys::fi_msg_rma {
            msg_iov: &here,
            desc: &mut descriptor,
            iov_count: 1,
            addr: address,
            rma_iov: &there,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        let ep = self.objects.endpoint.as_ptr();
        // SAFETY: the range lies in memory that the operation keeps alive until its completion.
        // Providers copy the lists, as the `FI_ASYNC_IOV` mode was not accepted.
        let (name, status) = unsafe {
            match rma {
                // Not `fi_write`, which ignores the completion level on 1.17.
                RmaCall::Write { flags } => (
                    "fi_writemsg",
                    call!(ep, rma.writemsg(ep, &message, sys::FI_COMPLETION | flags)),
                ),
                RmaCall::Read => (
                    "fi_readmsg",
                    call!(ep, rma.readmsg(ep, &message, sys::FI_COMPLETION)),
                ),
            }
        };
        if status != 0 {
            self.withdraw(context);
        }
        self.posted(name, peer, status)
    }

    /// Gives the provider every receive buffer that it will take.
    #[inline]
    pub(super) fn post_receives(&mut self) -> FabricResult<()> {
        while let Some(buffer) = self.unposted.pop() {
            let context = self.operations.begin(Operation::Receive(buffer));
            let (ep, len) = (
                self.objects.endpoint.as_ptr(),
                self.capabilities.packet_size,
            );
            let (start, anyone) = (buffer.start.cast(), sys::FI_ADDR_UNSPEC);
            // SAFETY: nothing refers to the buffer, which stays mapped until the endpoint closes.
            let status = unsafe {
                call!(
                    ep,
                    msg.recv(ep, start, len, buffer.descriptor, anyone, context)
                )
            };
            if status != 0 {
                self.withdraw(context);
                return self.refused("fi_recv", status).map(drop);
            }
        }
        Ok(())
    }

    /// Whether an operation fits beside the receives, which must always be able to go back.
    fn has_room(&self) -> bool {
        self.operations.room() > self.unposted.len()
    }

    #[inline]
    fn peer_state(&mut self, peer: Peer) -> FabricResult<&mut PeerState> {
        let peer_state = self.peer_states.get_mut(peer.0 as usize);
        peer_state.ok_or_else(|| FabricError("the peer belongs to another endpoint".into()))
    }

    /// Undoes an operation that the provider did not take.
    fn withdraw(&mut self, context: *mut std::ffi::c_void) {
        if let Some(operation) = self.operations.end(context) {
            self.recycle(operation);
        }
    }

    #[inline]
    fn posted(&mut self, call: &str, peer: Peer, status: isize) -> FabricResult<bool> {
        if status != 0 {
            return self.refused(call, status);
        }
        if !std::mem::replace(&mut self.peer_state(peer)?.connected, true) {
            self.connections += 1;
            if self.connections < SOCKET_SCAN_PERIOD
                || self.connections.is_multiple_of(SOCKET_SCAN_PERIOD)
            {
                self.has_new_sockets = true;
            }
        }
        Ok(true)
    }

    fn refused(&self, call: &str, status: isize) -> FabricResult<bool> {
        match -status as i32 {
            sys::FI_EAGAIN => Ok(false),
            code => Err(self.objects.library.error(call, code)),
        }
    }
}
