//! The operations that the provider is working on, and the context that each one lends it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use farside_common::Memory;
use farside_common::mapping::Mapping;
use farside_libfabric_sys as sys;
use slab::Slab;

use crate::bursts::BurstId;
use crate::pool::{self, PoolBuffer, PoolId};
use crate::{FabricResult, Peer, RegionId};

/// The most operations in flight on an endpoint. The completion queue has room for them all.
pub(crate) const CAPACITY: usize = 8192;

/// What a posted operation holds on to.
pub(crate) enum Operation {
    Receive(PoolBuffer),
    Send { peer: Peer, buffer: PoolBuffer },
    Transfer(PostedRma),
}

/// A write or a read.
pub(crate) struct PostedRma {
    pub peer: Peer,
    pub recipient: Recipient,
    pub is_read: bool,
    pub held: Held,
}

/// Who hears of a transfer's end.
#[derive(Clone, Copy)]
pub(crate) enum Recipient {
    Token(u64),
    Burst(BurstId),
}

/// The memory at this end of a transfer.
pub(crate) enum Held {
    Nothing,
    InPlace {
        _memory: Arc<dyn Memory>,
        region: Option<RegionId>,
    },
    Staged {
        pool: PoolId,
        buffer: PoolBuffer,
        /// Where a read's bytes go from there: memory, and a checked offset and length in it.
        target: Option<(Arc<dyn Memory>, usize, usize)>,
    },
}

/// What the provider may use until an operation completes. Those in a context mode write to the
/// context, and opx demands the lists (`FI_ASYNC_IOV`) whatever it was offered.
#[repr(C, align(64))]
struct OperationContext {
    scratch: sys::fi_context2,
    here: sys::iovec,
    descriptor: *mut c_void,
    there: sys::fi_rma_iov,
}

/// Gives each operation a [`OperationContext`] that does not move, and whose address identifies it.
pub(crate) struct Operations {
    contexts: Arc<Mapping>,
    first_context: *mut OperationContext,
    slots: Slab<Operation>,
}

impl Operations {
    pub(crate) fn new() -> FabricResult<Self> {
        let contexts = Arc::new(pool::map(CAPACITY * size_of::<OperationContext>())?);
        Ok(Self {
            first_context: contexts.base().as_ptr().cast(),
            contexts,
            slots: Slab::with_capacity(CAPACITY),
        })
    }

    /// How many more operations fit.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        CAPACITY - self.slots.len()
    }

    /// Records an operation that is about to be posted, and returns its context.
    #[inline]
    pub(crate) fn begin(&mut self, operation: Operation) -> *mut c_void {
        assert!(self.room() > 0, "callers check for room");
        let index = self.slots.insert(operation);
        self.first_context.wrapping_add(index).cast()
    }

    /// Stores the lists of a transfer that has just begun, and returns the message that names them.
    #[inline]
    pub(crate) fn describe(
        &mut self,
        context: *mut c_void,
        addr: sys::fi_addr_t,
        (here, descriptor): (sys::iovec, *mut c_void),
        there: sys::fi_rma_iov,
    ) -> sys::fi_msg_rma {
        let index = self.index(context);
        assert!(self.slots.contains(index));
        // SAFETY: the slot's context lies in the mapping, and the provider does not have it yet.
        unsafe {
            let lists = self.first_context.add(index);
            ((*lists).here, (*lists).descriptor, (*lists).there) = (here, descriptor, there);
            sys::fi_msg_rma {
                msg_iov: &raw const (*lists).here,
                desc: &raw mut (*lists).descriptor,
                iov_count: 1,
                addr,
                rma_iov: &raw const (*lists).there,
                rma_iov_count: 1,
                context,
                data: 0,
            }
        }
    }

    pub(crate) fn set_recipient(&mut self, context: *mut c_void, recipient: Recipient) {
        let index = self.index(context);
        if let Some(Operation::Transfer(transfer)) = self.slots.get_mut(index) {
            transfer.recipient = recipient;
        }
    }

    #[inline]
    fn index(&self, context: *mut c_void) -> usize {
        context.addr().wrapping_sub(self.first_context.addr()) / size_of::<OperationContext>()
    }

    /// Takes the operation back. None if the context is not one of ours, as when a provider reports
    /// a failed inject or a failure of its own.
    #[inline]
    pub(crate) fn end(&mut self, context: *mut c_void) -> Option<Operation> {
        self.slots.try_remove(self.index(context))
    }

    pub(crate) fn has_reads(&self) -> bool {
        let mut in_flight = self.slots.iter();
        in_flight.any(|(_, it)| matches!(it, Operation::Transfer(it) if it.is_read))
    }

    /// Never frees the contexts, or the memory of the operations in flight.
    pub(crate) fn leak(&mut self) {
        std::mem::forget((self.contexts.clone(), std::mem::take(&mut self.slots)));
    }
}
