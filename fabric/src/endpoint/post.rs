//! Sending packets and posting receives, and what all posts share.

use farside_libfabric_sys::{self as sys, call};

use super::{Endpoint, Peer, PeerState};
use crate::operations::Operation;
use crate::pool::{PoolBuffer, PoolId};
use crate::{FabricError, FabricResult};

/// New sockets are looked for after each of this many connections, then after every so many.
const SOCKET_SCAN_PERIOD: usize = 32;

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
            return Err(FabricError::Failed(format!(
                "a packet of {len} bytes is over the limit of {limit}"
            )));
        }
        let address = self.peer_state(peer)?.address;
        if !self.has_room() {
            return Ok(false);
        }
        let Some(buffer) = self.take_buffer(PoolId::SEND, peer)? else {
            return Ok(false);
        };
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

    #[inline]
    pub(super) fn take_buffer(
        &mut self,
        pool: PoolId,
        peer: Peer,
    ) -> FabricResult<Option<PoolBuffer>> {
        let holdings = &mut self.peer_states[peer.0 as usize].holdings;
        (self.pools).take((&self.objects, &mut self.regions), pool, holdings)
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
                // The next poll tries again.
                return match self.refused("fi_recv", status) {
                    Ok(_) | Err(FabricError::Shortage(_)) => Ok(()),
                    Err(cause) => Err(cause),
                };
            }
        }
        Ok(())
    }

    /// Whether an operation fits beside the receives, which must always be able to go back.
    pub(super) fn has_room(&self) -> bool {
        self.operations.room() > self.unposted.len()
    }

    #[inline]
    pub(super) fn peer_state(&mut self, peer: Peer) -> FabricResult<&mut PeerState> {
        let peer_state = self.peer_states.get_mut(peer.0 as usize);
        peer_state.ok_or_else(|| FabricError::Failed("the peer belongs to another endpoint".into()))
    }

    /// Undoes an operation that the provider did not take.
    pub(super) fn withdraw(&mut self, context: *mut std::ffi::c_void) {
        if let Some(operation) = self.operations.end(context) {
            self.recycle(operation);
        }
    }

    #[inline]
    pub(super) fn posted(&mut self, call: &str, peer: Peer, status: isize) -> FabricResult<bool> {
        if status != 0 {
            return self.refused(call, status);
        }
        if !std::mem::replace(&mut self.peer_state(peer)?.connected, true) {
            (self.connections, self.reservation) = (self.connections + 1, None);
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
