//! The buffers that packets are sent from and received into.

use std::ffi::c_void;
use std::sync::Arc;

use farside_common::Memory;
use farside_common::mapping::Mapping;

use crate::objects::Objects;
use crate::regions::RegionTable;
use crate::{FabricError, FabricResult};

/// How many send buffers are added at a time.
const GROWTH: usize = 8;
/// How many bytes of send buffers there may be before peers have to make do with one each.
const SEND_BUDGET: usize = 1 << 20;

/// Room for one packet, aligned to 64 bytes. The endpoint's regions keep it mapped.
#[derive(Clone, Copy)]
pub(crate) struct PacketBuffer {
    pub start: *mut u8,
    pub descriptor: *mut c_void,
}

/// Maps pages for packets or contexts, most of which may never be touched.
pub(crate) fn map(size: usize) -> FabricResult<Mapping> {
    Mapping::sparse(size)
        .map_err(|cause| FabricError(format!("cannot map {size} bytes for packets: {cause}")))
}

/// Maps and registers `count` buffers.
pub(crate) fn allocate(
    objects: &Objects,
    regions: &mut RegionTable,
    count: usize,
    packet_size: usize,
) -> FabricResult<Vec<PacketBuffer>> {
    let pages = map(count * packet_size)?;
    let base = pages.base().as_ptr();
    let descriptor = regions.keep(objects, Arc::new(pages))?;
    let buffer = |index| PacketBuffer {
        start: base.wrapping_add(index * packet_size),
        descriptor,
    };
    Ok((0..count).map(buffer).collect())
}

/// Send buffers. The one returned last is used first, as it is still in the cache.
pub(crate) struct SendPool {
    free: Vec<PacketBuffer>,
    total: usize,
    packet_size: usize,
}

impl SendPool {
    pub(crate) fn new(packet_size: usize) -> Self {
        Self {
            free: Vec::new(),
            total: 0,
            packet_size,
        }
    }

    /// A buffer for a peer that already holds `held`, or None if it has to wait for one of those.
    ///
    /// A peer that holds none always gets one, so peers that have stopped reading block no other.
    #[inline]
    pub(crate) fn take(
        &mut self,
        objects: &Objects,
        regions: &mut RegionTable,
        held: usize,
    ) -> FabricResult<Option<PacketBuffer>> {
        if held * self.packet_size >= SEND_BUDGET {
            return Ok(None);
        }
        if self.free.is_empty() && (held == 0 || self.total * self.packet_size < SEND_BUDGET) {
            self.free = allocate(objects, regions, GROWTH, self.packet_size)?;
            self.total += GROWTH;
            self.free.reserve(self.total);
        }
        Ok(self.free.pop())
    }

    #[inline]
    pub(crate) fn give_back(&mut self, buffer: PacketBuffer) {
        self.free.push(buffer);
    }
}
