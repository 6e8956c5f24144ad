//! The registrations that one endpoint holds, and the operations that use each.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use farside_common::Memory;
use slotmap::SlotMap;

use crate::objects::Objects;
use crate::registrar::Modes;
use crate::{FabricError, FabricResult, Local, Registration};

slotmap::new_key_type! {
    /// A registration on one endpoint.
    pub struct RegionId;
}

struct RegionEntry {
    registration: Registration,
    /// Operations in flight that use its descriptor.
    users: usize,
    /// It closes with its last user.
    retired: bool,
}

pub(crate) struct RegionTable {
    modes: Modes,
    entries: SlotMap<RegionId, RegionEntry>,
}

impl RegionTable {
    pub(crate) fn new(modes: Modes) -> Self {
        let entries = SlotMap::default();
        Self { modes, entries }
    }

    pub(crate) fn insert(&mut self, registration: Registration) -> RegionId {
        self.entries.insert(RegionEntry {
            registration,
            users: 0,
            retired: false,
        })
    }

    /// Keeps a pool's buffers until the endpoint closes, and returns their descriptor.
    pub(crate) fn keep(
        &mut self,
        objects: &Objects,
        memory: Arc<dyn Memory>,
    ) -> FabricResult<*mut c_void> {
        let registration = match self.modes.descriptors {
            true => Registration::local(objects, memory)?,
            false => Registration::unopened(&objects.domain, memory),
        };
        let descriptor = registration.descriptor();
        self.insert(registration);
        Ok(descriptor)
    }

    /// The descriptor for a transfer whose range has been checked, and the region to
    /// [`release`](Self::release) when it ends.
    #[inline]
    pub(crate) fn acquire(
        &mut self,
        local: &Local<'_>,
    ) -> FabricResult<(*mut c_void, Option<RegionId>)> {
        let Some(id) = local.region.filter(|_| self.modes.descriptors) else {
            return Ok((null_mut(), None));
        };
        let covers = |entry: &&mut RegionEntry| {
            let memory = entry.registration.memory();
            memory.base() == local.memory.base() && memory.size() >= local.offset + local.len
        };
        let Some(entry) = self.entries.get_mut(id).filter(covers) else {
            return Err(FabricError::Failed(
                "the region given is not this buffer's registration".into(),
            ));
        };
        entry.users += 1;
        Ok((entry.registration.descriptor(), Some(id)))
    }

    pub(crate) fn release(&mut self, id: RegionId) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.users -= 1;
            if entry.retired {
                self.retire(id);
            }
        }
    }

    /// Gives the region up if no operation uses it. Otherwise it closes when the last one ends.
    pub(crate) fn retire(&mut self, id: RegionId) -> Option<Registration> {
        let entry = self.entries.get_mut(id)?;
        entry.retired = true;
        if entry.users > 0 {
            return None;
        }
        Some(self.entries.remove(id)?.registration.detach())
    }

    /// Closes every registration and keeps the memory. False if the provider refused any.
    pub(crate) fn close_all(&mut self) -> bool {
        let entries = self.entries.values_mut();
        entries.fold(true, |all, entry| entry.registration.close() & all)
    }

    /// Never frees the memory.
    pub(crate) fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.entries));
    }
}
