//! Reading what the provider has finished.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use farside_common::memory::atomic_copy;
use farside_libfabric_sys::{self as sys, call};

use super::{Endpoint, Peer};
use crate::operations::{Held, Operation, PostedRma, Recipient};
use crate::pool::PoolId;
use crate::{FabricError, FabricResult};

/// The most completions read at once. Each read costs TCP a system call, however many it gives.
const BATCH: usize = 64;
/// The event queue is read once in this many polls, and before each sleep.
const EVENTS_EVERY: u32 = 1024;

/// Something that [`Endpoint::poll`] found.
#[derive(Debug)]
pub enum Completion<'a> {
    /// A packet has arrived, from anyone at all. It is aligned to 64 bytes.
    Packet(&'a [u8]),
    /// A write or a read has finished, and the endpoint has let go of its memory.
    Done {
        /// The token that it was started with.
        token: u64,
    },
    /// A write or a read has failed, and the endpoint has let go of its memory.
    Failed {
        /// The token that it was started with.
        token: u64,
        /// What the provider said.
        cause: FabricError,
    },
    /// A packet was not sent. Small packets fail without this event.
    SendFailed {
        /// Where it was going.
        peer: Peer,
        /// What the provider said.
        cause: FabricError,
    },
}

impl Completion<'_> {
    #[inline]
    fn of(token: u64, failure: Option<FabricError>) -> Self {
        failure.map_or(Self::Done { token }, |cause| Self::Failed { token, cause })
    }
}

impl Endpoint {
    /// Makes progress, reports one batch of events, and returns how many completions it read.
    ///
    /// The buffers of the packets go back to the provider at the next call, so that a reply can
    /// leave first.
    #[inline]
    pub fn poll(&mut self, mut report: impl FnMut(Completion<'_>)) -> FabricResult<usize> {
        self.post_receives()?;
        if !self.bursts.open().is_empty() {
            self.confirm_bursts();
        }
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(EVENTS_EVERY) {
            self.objects.drain_events();
        }
        let count = self.read_completions(&mut report)?;
        if !self.bursts.has_ended() {
            return Ok(count);
        }
        (self.bursts).report(|token, failure| report(Completion::of(token, failure)));
        Ok(count.max(1))
    }

    #[inline]
    fn read_completions(&mut self, report: &mut impl FnMut(Completion<'_>)) -> FabricResult<usize> {
        if !self.empty_transfers.is_empty() {
            let count = self.empty_transfers.len();
            self.empty_transfers
                .drain(..)
                .for_each(|token| report(Completion::Done { token }));
            return Ok(count);
        }

        let mut entries = [const { MaybeUninit::<sys::fi_cq_msg_entry>::uninit() }; BATCH];
        let queue = self.objects.queue.as_ptr();
        // SAFETY: the queue is open with this format, and there is room for `BATCH` entries.
        let status = unsafe { call!(queue, ops.read(queue, entries.as_mut_ptr().cast(), BATCH)) };
        let Ok(count) = usize::try_from(status) else {
            return match -status as i32 {
                sys::FI_EAGAIN | sys::FI_EINTR => Ok(0),
                sys::FI_EAVAIL => self.report_failure(report),
                code => Err(self.objects.library.error("fi_cq_read", code)),
            };
        };
        for entry in &entries[..count] {
            // SAFETY: the provider has filled the first `count` entries.
            let entry = unsafe { entry.assume_init_ref() };
            let Some(operation) = self.operations.end(entry.op_context) else {
                continue;
            };
            let event = match &operation {
                Operation::Receive(buffer) => {
                    let len = entry.len.min(self.capabilities.packet_size);
                    // SAFETY: nobody can write these bytes meanwhile, as `Memory` demands. Only
                    // this endpoint holds their pages, which no peer has access to. The provider
                    // is done with the buffer, and gets it back only in a later call, which
                    // `report` cannot make while `self` is borrowed.
                    Some(Completion::Packet(unsafe {
                        std::slice::from_raw_parts(buffer.start, len)
                    }))
                }
                Operation::Transfer(transfer) => self.end_transfer(transfer, None),
                Operation::Send { .. } => None,
            };
            self.recycle(operation);
            if let Some(event) = event {
                report(event);
            }
        }
        Ok(count)
    }

    #[cold]
    fn report_failure(&mut self, report: &mut dyn FnMut(Completion<'_>)) -> FabricResult<usize> {
        // The entry has grown since the oldest headers, so a newer library gets room to spare.
        let mut entries = [sys::fi_cq_err_entry::default(); 2];
        let queue = self.objects.queue.as_ptr();
        // SAFETY: the queue is open, and the zeroed entry asks for no copy of the provider's data.
        let status = unsafe { call!(queue, ops.readerr(queue, entries.as_mut_ptr(), 0)) };
        match -status as i32 {
            0 | sys::FI_EAGAIN => return Ok(0),
            code if code > 0 => return Err(self.objects.library.error("fi_cq_readerr", code)),
            _ => {}
        }
        let [entry, _] = entries;
        let cause = match entry.err.saturating_abs() {
            sys::FI_ECANCELED => FabricError::Failed("the connection was closed".into()),
            code => self.objects.library.error("the transfer", code),
        };
        let cause = match self.adapter_status(&entry) {
            Some(status) => FabricError::Failed(format!("{cause} ({status})")),
            None => cause,
        };
        let operation = self.operations.end(entry.op_context);
        let event = match &operation {
            Some(Operation::Transfer(transfer)) => self.end_transfer(transfer, Some(cause)),
            &Some(Operation::Send { peer, .. }) => Some(Completion::SendFailed { peer, cause }),
            Some(Operation::Receive(_)) | None => {
                tracing::debug!(%cause, "a receive or an operation of the provider's own failed");
                None
            }
        };
        if let Some(operation) = operation {
            self.recycle(operation);
        }
        if let Some(event) = event {
            report(event);
        }
        Ok(1)
    }

    /// The adapter's own words for an error, such as "transport retry counter exceeded".
    fn adapter_status(&self, entry: &sys::fi_cq_err_entry) -> Option<String> {
        if self.capabilities.software || entry.prov_errno <= 0 {
            return None;
        }
        let (queue, mut room) = (self.objects.queue.as_ptr(), [0; 256]);
        let (status, data, len) = (entry.prov_errno, entry.err_data, room.len() - 1);
        // SAFETY: the queue has not been read since it gave `data`. The call returns null, or a
        // string that is static or lies in `room`, whose last byte stays zero.
        unsafe {
            let text = call!(
                queue,
                ops.strerror(queue, status, data, room.as_mut_ptr(), len)
            );
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }

    /// Returns the event to report, unless that waits for the rest of a burst.
    #[inline]
    fn end_transfer(
        &mut self,
        transfer: &PostedRma,
        failure: Option<FabricError>,
    ) -> Option<Completion<'static>> {
        if let Held::Staged {
            buffer,
            target: Some((memory, offset, len)),
            ..
        } = &transfer.held
            && failure.is_none()
        {
            // SAFETY: the range was checked to lie in the memory, and the buffer is as long.
            unsafe { atomic_copy(buffer.start, memory.base().as_ptr().add(*offset), *len) };
        }
        match transfer.recipient {
            Recipient::Token(token) => Some(Completion::of(token, failure)),
            Recipient::Burst(burst) => {
                self.bursts.complete(burst, failure);
                None
            }
        }
    }

    /// Takes back what an operation held.
    #[inline]
    pub(super) fn recycle(&mut self, operation: Operation) {
        match operation {
            Operation::Receive(buffer) => self.unposted.push(buffer),
            Operation::Send { peer, buffer } => {
                let holdings = &mut self.peer_states[peer.0 as usize].holdings;
                self.pools.give_back(PoolId::SEND, buffer, holdings);
            }
            Operation::Transfer(PostedRma { peer, held, .. }) => {
                let peer_state = &mut self.peer_states[peer.0 as usize];
                peer_state.transfers -= 1;
                match held {
                    Held::InPlace {
                        region: Some(region),
                        ..
                    } => self.regions.release(region),
                    Held::Staged { pool, buffer, .. } => {
                        self.pools.give_back(pool, buffer, &mut peer_state.holdings);
                    }
                    Held::InPlace { .. } | Held::Nothing => {}
                }
            }
        }
    }
}
