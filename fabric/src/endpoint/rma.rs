//! Starting writes and reads.
//!
//! | This end of the transfer | On an adapter |
//! |---|---|
//! | a write up to the inject size | injected, with a completion |
//! | a registered region | in place |
//! | other memory, up to [`MAX_STAGED`] | copied through a pool |
//! | other memory, longer | in place, if the provider needs no registration |

use std::ffi::c_void;
use std::ptr::null_mut;

use farside_common::memory::atomic_copy;
use farside_libfabric_sys::{self as sys, call};

use super::{Delivery, Endpoint, Peer};
use crate::bursts::RemoteByte;
use crate::operations::{Held, Operation, PostedRma, Recipient};
use crate::pool::{MAX_STAGED, PoolBuffer, PoolId};
use crate::{FabricError, FabricResult, Local, RemoteKey};

/// The most writes and reads in flight to one peer. The TCP provider would queue without limit.
const TRANSFERS_PER_PEER: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum RmaCall {
    Read,
    Write { is_delivered: bool },
}

/// This end of a transfer, as the caller has it.
#[derive(Clone, Copy)]
enum Data<'a> {
    Borrowed(&'a [u8]),
    Shared(Local<'a>),
}

/// This end of a transfer, as the provider gets it.
struct LocalEnd {
    start: *mut u8,
    len: usize,
    descriptor: *mut c_void,
    held: Held,
}

impl Endpoint {
    /// Starts writing `local` to `offset` bytes into a peer's region. False means that nothing was
    /// started: poll, then try again.
    ///
    /// The event with `token` means that `local` may be reused. If it `is_delivered` it also means
    /// that the data has arrived, as far as [`writes_report_delivery`](crate::ProviderCapabilities)
    /// says.
    #[inline]
    pub fn write(
        &mut self,
        peer: Peer,
        local: Local<'_>,
        to: RemoteKey,
        offset: u64,
        is_delivered: bool,
        token: u64,
    ) -> FabricResult<bool> {
        let (rma, to) = (RmaCall::Write { is_delivered }, to.byte(peer, offset));
        self.transfer(rma, Data::Shared(local), to, token)
    }

    /// As a [`write`](Self::write) that is delivered, but done with `bytes` when it returns. They
    /// must be no longer than [`max_copied`](crate::ProviderCapabilities).
    #[inline]
    pub fn write_copy(
        &mut self,
        peer: Peer,
        bytes: &[u8],
        to: RemoteKey,
        offset: u64,
        token: u64,
    ) -> FabricResult<bool> {
        let rma = RmaCall::Write { is_delivered: true };
        self.transfer(rma, Data::Borrowed(bytes), to.byte(peer, offset), token)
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
        let from = from.byte(peer, offset);
        self.transfer(RmaCall::Read, Data::Shared(local), from, token)
    }

    /// Stops trying to confirm writes to a peer that has been given up. They fail.
    pub fn abandon(&mut self, peer: Peer) {
        let cause = FabricError::Failed("the peer was given up".into());
        self.bursts.abandon(peer, cause);
    }

    #[inline]
    fn transfer(
        &mut self,
        rma: RmaCall,
        data: Data<'_>,
        remote: RemoteByte,
        token: u64,
    ) -> FabricResult<bool> {
        let (start, len) = self.check(data)?;
        let transfers = self.peer_state(remote.peer)?.transfers;
        if len == 0 {
            self.empty_transfers.push(token);
            return Ok(true);
        }
        if transfers >= TRANSFERS_PER_PEER || !self.has_room() {
            return Ok(false);
        }
        let Some(local) = self.local_end(rma, data, (start, len), remote.peer)? else {
            return Ok(false);
        };
        let Some(context) = self.post_rma(rma, local, remote, Recipient::Token(token))? else {
            return Ok(false);
        };
        if self.delivery == Delivery::ByRead && rma == (RmaCall::Write { is_delivered: true }) {
            let (burst, is_full) = self.bursts.add(token, remote, len);
            self.operations
                .set_recipient(context, Recipient::Burst(burst));
            if is_full {
                self.confirm_bursts();
            }
        }
        Ok(true)
    }

    /// Where the data starts, and its length, if that is within its limit.
    #[inline]
    fn check(&self, data: Data<'_>) -> FabricResult<(*mut u8, usize)> {
        let limits = &self.capabilities;
        let (start, len, limit) = match data {
            Data::Borrowed(it) => (it.as_ptr().cast_mut(), it.len(), limits.max_copied),
            Data::Shared(it) if it.region.is_some() => (it.start()?, it.len, limits.max_transfer),
            Data::Shared(it) => (it.start()?, it.len, limits.max_unregistered),
        };
        if len > limit {
            return Err(FabricError::Failed(format!(
                "a transfer of {len} bytes is over the limit of {limit}"
            )));
        }
        Ok((start, len))
    }

    /// Chooses a row of the table above. None if the peer must first give a buffer back.
    #[inline]
    fn local_end(
        &mut self,
        rma: RmaCall,
        data: Data<'_>,
        (start, len): (*mut u8, usize),
        peer: Peer,
    ) -> FabricResult<Option<LocalEnd>> {
        let (is_adapter, is_read) = (!self.capabilities.software, rma == RmaCall::Read);
        let end = |start, descriptor, held| {
            Ok(Some(LocalEnd {
                start,
                len,
                descriptor,
                held,
            }))
        };
        let target = match data {
            _ if is_adapter && !is_read && len <= self.inject_size => {
                return end(start, null_mut(), Held::Nothing);
            }
            Data::Shared(it) if !is_adapter || it.region.is_some() || len > MAX_STAGED => {
                let (descriptor, region) = self.regions.acquire(&it)?;
                let _memory = it.memory.clone();
                return end(start, descriptor, Held::InPlace { _memory, region });
            }
            Data::Shared(it) if is_read => Some((it.memory.clone(), it.offset, len)),
            _ => None,
        };
        let pool = PoolId::staging(len).expect("its length was checked");
        let Some(buffer) = self.take_buffer(pool, peer)? else {
            return Ok(None);
        };
        if !is_read {
            // SAFETY: the data is live for `len` bytes, and the buffer is free and as long.
            unsafe { atomic_copy(start, buffer.start, len) };
        }
        let held = Held::Staged {
            pool,
            buffer,
            target,
        };
        end(buffer.start, buffer.descriptor, held)
    }

    /// Posts the read behind each open burst, where the provider takes it.
    pub(super) fn confirm_bursts(&mut self) {
        for place in (0..self.bursts.open().len()).rev() {
            let (burst, remote) = self.bursts.open()[place];
            let (Some(PoolBuffer { start, descriptor }), true) = (self.sink, self.has_room())
            else {
                return;
            };
            let sink = LocalEnd {
                start,
                len: 1,
                descriptor,
                held: Held::Nothing,
            };
            match self.post_rma(RmaCall::Read, sink, remote, Recipient::Burst(burst)) {
                Ok(Some(_)) => self.bursts.close(place),
                Ok(None) | Err(FabricError::Shortage(_)) => {}
                Err(cause) => self.bursts.abandon(remote.peer, cause),
            }
        }
    }

    /// Returns the operation's context, or None if the provider refused it for now.
    #[inline]
    fn post_rma(
        &mut self,
        rma: RmaCall,
        local: LocalEnd,
        remote: RemoteByte,
        recipient: Recipient,
    ) -> FabricResult<Option<*mut c_void>> {
        let flags = match (rma, self.delivery) {
            (
                RmaCall::Read
                | RmaCall::Write {
                    is_delivered: false,
                },
                _,
            ) => 0,
            (_, Delivery::Reported) => sys::FI_DELIVERY_COMPLETE,
            (_, Delivery::ByRead | Delivery::Unknown) => sys::FI_TRANSMIT_COMPLETE,
        };
        let inject = match local.held {
            Held::Nothing => sys::FI_INJECT,
            _ => 0,
        };
        let (peer, len) = (remote.peer, local.len);
        let peer_state = self.peer_state(peer)?;
        peer_state.transfers += 1;
        let address = peer_state.address;
        let context = self.operations.begin(Operation::Transfer(PostedRma {
            peer,
            recipient,
            is_read: rma == RmaCall::Read,
            held: local.held,
        }));
        let here = sys::iovec {
            iov_base: local.start.cast(),
            iov_len: len,
        };
        let there = sys::fi_rma_iov {
            addr: remote.address,
            len,
            key: remote.key,
        };
        let message = (self.operations).describe(context, address, (here, local.descriptor), there);
        let ep = self.objects.endpoint.as_ptr();
        // SAFETY: the operation keeps its lists and its memory until its completion. A write that
        // holds no memory is injected, so the provider is done with that when it returns, and a
        // read that holds none goes to the sink.
        let (name, status) = unsafe {
            match rma {
                // Not `fi_write`, which ignores the completion level on 1.17, nor
                // `fi_inject_write`, whose failure rxm drops.
                RmaCall::Write { .. } => {
                    let flags = sys::FI_COMPLETION | flags | inject;
                    ("fi_writemsg", call!(ep, rma.writemsg(ep, &message, flags)))
                }
                RmaCall::Read => (
                    "fi_readmsg",
                    call!(ep, rma.readmsg(ep, &message, sys::FI_COMPLETION)),
                ),
            }
        };
        if status != 0 {
            self.withdraw(context);
        }
        Ok(self.posted(name, peer, status)?.then_some(context))
    }
}
