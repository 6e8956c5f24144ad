//! The operations that the provider is working on, and the context that each one lends it.

use std::ffi::c_void;
use std::sync::Arc;

use farside_common::Memory;
use farside_common::mapping::Mapping;
use farside_libfabric_sys as sys;
use slab::Slab;

use crate::packets::{self, PacketBuffer};
use crate::{FabricResult, Peer, RegionId};

/// The most operations in flight on an endpoint. The completion queue has room for them all.
pub(crate) const CAPACITY: usize = 8192;
const CONTEXT_SIZE: usize = size_of::<sys::fi_context2>();

/// What a posted operation holds on to.
pub(crate) enum Operation {
    Receive(PacketBuffer),
    Send {
        peer: Peer,
        buffer: PacketBuffer,
    },
    Transfer {
        peer: Peer,
        token: u64,
        is_read: bool,
        region: Option<RegionId>,
        memory: Arc<dyn Memory>,
    },
}

/// Gives each operation an `fi_context2` that does not move. Providers in a context mode write to
/// it; nothing here does, and only its address identifies the operation.
pub(crate) struct Operations {
    contexts: Arc<Mapping>,
    first_context: *mut u8,
    slots: Slab<Operation>,
}

impl Operations {
    pub(crate) fn new() -> FabricResult<Self> {
        let contexts = Arc::new(packets::map(CAPACITY * CONTEXT_SIZE)?);
        Ok(Self {
            first_context: contexts.base().as_ptr(),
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
        self.first_context.wrapping_add(index * CONTEXT_SIZE).cast()
    }

    /// Takes the operation back. None if the context is not one of ours, as when a provider reports
    /// a failed inject or a failure of its own.
    #[inline]
    pub(crate) fn end(&mut self, context: *mut c_void) -> Option<Operation> {
        let index = context.addr().wrapping_sub(self.first_context.addr()) / CONTEXT_SIZE;
        self.slots.try_remove(index)
    }

    pub(crate) fn has_reads(&self) -> bool {
        let mut in_flight = self.slots.iter();
        in_flight.any(|(_, it)| matches!(it, Operation::Transfer { is_read: true, .. }))
    }

    /// Never frees the contexts, or the memory of the operations in flight.
    pub(crate) fn leak(&mut self) {
        std::mem::forget((self.contexts.clone(), std::mem::take(&mut self.slots)));
    }
}
