//! The buffers that packets are sent from and received into.

use std::ffi::c_void;
use std::sync::Arc;

use crate::objects::Objects;
use crate::os::Pages;
use crate::regions::Regions;
use crate::{Memory, Result};

/// How many send buffers are added at a time.
const GROWTH: usize = 8;
/// How many bytes of send buffers there may be before peers have to make do with one each.
const SEND_BUDGET: usize = 1 << 20;

/// Room for one packet, aligned to 64 bytes. The endpoint's regions keep it mapped.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub start: *mut u8,
    pub descriptor: *mut c_void,
}

/// Maps and registers `count` buffers.
pub(crate) fn allocate(
    objects: &Objects,
    regions: &mut Regions,
    count: usize,
    packet_size: usize,
) -> Result<Vec<Buffer>> {
    let pages = Pages::new(count * packet_size)?;
    let base = pages.base().as_ptr();
    let descriptor = regions.keep(objects, Arc::new(pages))?;
    let buffer = |index| Buffer {
        start: base.wrapping_add(index * packet_size),
        descriptor,
    };
    Ok((0..count).map(buffer).collect())
}

/// Send buffers. The one returned last is used first, as it is still in the cache.
pub(crate) struct SendPool {
    free: Vec<Buffer>,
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
        regions: &mut Regions,
        held: usize,
    ) -> Result<Option<Buffer>> {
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
    pub(crate) fn give_back(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }
}
