//! Buffers that are mapped and registered once: for packets, and for staging writes and reads.

use std::ffi::c_void;
use std::sync::Arc;

use farside_common::Memory;
use farside_common::mapping::Mapping;

use crate::objects::Objects;
use crate::regions::RegionTable;
use crate::{FabricError, FabricResult};

/// The longest write or read that is copied through a pool.
pub(crate) const MAX_STAGED: usize = 64 << 10;
/// The staging pools: the size of a buffer, and how many one peer may hold.
const STAGING: [(usize, usize); 3] = [(512, 128), (8 << 10, 32), (MAX_STAGED, 16)];
/// How many bytes of send buffers one peer may hold.
const SEND_BUDGET: usize = 1 << 20;
/// How many buffers a pool adds at a time.
const GROWTH: usize = 8;
const POOLS: usize = 1 + STAGING.len();

/// A buffer aligned to 64 bytes. The endpoint's regions keep it mapped.
#[derive(Clone, Copy)]
pub(crate) struct PoolBuffer {
    pub start: *mut u8,
    pub descriptor: *mut c_void,
}

/// Maps pages for buffers or contexts, most of which may never be touched.
pub(crate) fn map(size: usize) -> FabricResult<Mapping> {
    Mapping::sparse(size).map_err(|cause| {
        FabricError::Shortage(format!("cannot map {size} bytes for buffers: {cause}"))
    })
}

/// Maps and registers `count` buffers.
pub(crate) fn allocate(
    objects: &Objects,
    regions: &mut RegionTable,
    count: usize,
    size: usize,
) -> FabricResult<Vec<PoolBuffer>> {
    // An odd number of cache lines, so that their starts fall in different sets.
    let stride = size.next_multiple_of(64) | 64;
    let pages = map(count * stride)?;
    let base = pages.base().as_ptr();
    let descriptor = regions.keep(objects, Arc::new(pages))?;
    let buffer = |index| PoolBuffer {
        start: base.wrapping_add(index * stride),
        descriptor,
    };
    Ok((0..count).map(buffer).collect())
}

/// Names one of the [`Pools`].
#[derive(Clone, Copy)]
pub(crate) struct PoolId(u8);

impl PoolId {
    pub(crate) const SEND: Self = Self(0);

    /// The staging pool with the smallest buffers that hold `len` bytes.
    pub(crate) fn staging(len: usize) -> Option<Self> {
        let class = STAGING.iter().position(|&(size, _)| len <= size)?;
        Some(Self(1 + class as u8))
    }
}

/// How many buffers of each pool one peer holds.
#[derive(Default)]
pub(crate) struct Holdings([usize; POOLS]);

/// The buffer that was returned last is used first, as it is still in the cache.
struct SizeClass {
    free: Vec<PoolBuffer>,
    total: usize,
    size: usize,
    per_peer: usize,
}

impl SizeClass {
    #[cold]
    fn grow(
        &mut self,
        objects: &Objects,
        regions: &mut RegionTable,
        count: usize,
    ) -> FabricResult<()> {
        self.free = allocate(objects, regions, count, self.size)?;
        self.total += count;
        self.free.reserve(self.total);
        Ok(())
    }
}

pub(crate) struct Pools([SizeClass; POOLS]);

impl Pools {
    pub(crate) fn new(packet_size: usize) -> Self {
        let send = (packet_size, SEND_BUDGET.div_ceil(packet_size));
        let [small, medium, large] = STAGING;
        Self(
            [send, small, medium, large].map(|(size, per_peer)| SizeClass {
                free: Vec::new(),
                total: 0,
                size,
                per_peer,
            }),
        )
    }

    /// How many bytes [`Self::fill`] registers.
    pub(crate) fn filled_size(&self) -> usize {
        self.0.iter().map(|it| 2 * it.per_peer * it.size).sum()
    }

    /// Registers enough for two busy peers now, so that ordinary traffic never has to.
    pub(crate) fn fill(
        &mut self,
        objects: &Objects,
        regions: &mut RegionTable,
    ) -> FabricResult<()> {
        (self.0.iter_mut()).try_for_each(|pool| pool.grow(objects, regions, 2 * pool.per_peer))
    }

    /// A buffer for a peer, or None if it has to wait for one of those that it holds.
    ///
    /// A peer that holds none always gets one, so peers that have stopped reading block no other.
    #[inline]
    pub(crate) fn take(
        &mut self,
        (objects, regions): (&Objects, &mut RegionTable),
        id: PoolId,
        holdings: &mut Holdings,
    ) -> FabricResult<Option<PoolBuffer>> {
        let (pool, held) = (&mut self.0[id.0 as usize], &mut holdings.0[id.0 as usize]);
        if *held >= pool.per_peer {
            return Ok(None);
        }
        if pool.free.is_empty() && (*held == 0 || pool.total < pool.per_peer) {
            pool.grow(objects, regions, GROWTH)?;
        }
        Ok(pool.free.pop().inspect(|_| *held += 1))
    }

    #[inline]
    pub(crate) fn give_back(&mut self, id: PoolId, buffer: PoolBuffer, holdings: &mut Holdings) {
        holdings.0[id.0 as usize] -= 1;
        self.0[id.0 as usize].free.push(buffer);
    }
}
