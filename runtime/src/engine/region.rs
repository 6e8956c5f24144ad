//! Symmetric memory: making it, finding each rank's part, and giving it back.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_fabric::{RegionId, RemoteKey};

use super::signals::Signals;
use super::{Core, locked};
use crate::collective::Signature;
use crate::memory::Span;
use crate::setup::MAX_LANES;
use crate::{Error, Result};
use farside_common::error;
use farside_common::mapping::{self, Handle, Mapping};

/// This rank's part of a segment.
pub(crate) struct Region {
    /// Never used twice, so a late access to a released segment matches nothing.
    pub id: u64,
    /// The bytes in one element.
    pub element: usize,
    pub mapping: Arc<Mapping>,
    /// By lane. Empty without libfabric.
    pub(super) registrations: Vec<RegionId>,
    pub(super) signals: Signals,
    is_released: AtomicBool,
}

impl Region {
    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span::of(&*self.mapping)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_released.load(Acquire) {
            Err(Error::Released)
        } else {
            Ok(())
        }
    }
}

/// The regions that one lane serves, in order of their ids.
#[derive(Default)]
pub(super) struct Registrations(Vec<(u64, Arc<Region>)>);

impl Registrations {
    #[inline]
    pub fn find(&self, id: u64) -> Option<&Arc<Region>> {
        let place = self.0.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(&self.0[place].1)
    }
}

#[derive(Default)]
pub(super) struct Registry {
    last_id: AtomicU64,
    pub regions: Mutex<Vec<Arc<Region>>>,
}

/// Whether other ranks may still be using a region.
#[derive(Clone, Copy, PartialEq)]
enum Peers {
    Done,
    Unknown,
}

/// What a rank tells the others about its part.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Deed {
    /// 0 if the rank could not make it.
    id: u64,
    len: u64,
    element: u64,
    handle: Handle,
    keys: [[u64; 2]; MAX_LANES],
}

/// A segment as this rank sees all of it.
pub(crate) struct Symmetric {
    pub core: &'static Core,
    pub own: Arc<Region>,
    /// In elements.
    pub len: usize,
    deeds: Vec<Deed>,
    /// The neighbours' parts, each mapped on first use.
    near: Vec<OnceLock<Result<Mapping>>>,
}

impl Symmetric {
    #[inline]
    pub(super) fn id_at(&self, rank: usize) -> u64 {
        self.deeds[rank].id
    }

    pub(super) fn key_at(&self, rank: usize, lane: usize) -> RemoteKey {
        let [key, base] = self.deeds[rank].keys[lane];
        RemoteKey { key, base }
    }

    /// The part of `rank`, if this process can copy to and from it.
    #[inline(always)]
    pub(super) fn near(&self, rank: usize) -> Result<Option<Span<'_>>> {
        let directory = &self.core.directory;
        self.own.check()?;
        if rank == directory.rank {
            return Ok(Some(self.own.span()));
        }
        let Ok(neighbour) = directory.neighbours.binary_search(&rank) else {
            return Ok(None);
        };
        self.core.check_peer(rank)?;
        match self.near[neighbour].get_or_init(|| self.attach(rank)) {
            Ok(mapping) => Ok(Some(Span::of(mapping))),
            // The neighbour's part is gone too if a release has overtaken this access.
            Err(error) => self.own.check().and(Err(error.clone())),
        }
    }

    #[cold]
    fn attach(&self, rank: usize) -> Result<Mapping> {
        Mapping::attach(self.deeds[rank].handle, self.len * self.own.element).map_err(|cause| {
            match cause.kind() {
                io::ErrorKind::NotFound => self.core.lost(rank, "its memory is gone".into()),
                _ => Error::System(format!(
                    "cannot map the memory of rank {rank}: {cause}. FARSIDE_SHM=0 does without"
                )),
            }
        })
    }

    /// Lets everything in flight end, then refuses new operations, then lets those that raced end.
    pub fn release(&self, done: impl FnOnce(Result<()>) + Send + 'static) {
        let (core, region) = (self.core, self.own.clone());
        let purpose = Signature::new("release").segment(self.id_at(0));
        core.quiesce(purpose, move |waves| match waves {
            Ok(waves) => {
                region.is_released.store(true, Release);
                region.fail_signalled(&Error::Released);
                core.await_calm(waves, move |waves| {
                    done(waves.map(|_| core.unregister(&region, Peers::Done)));
                });
            }
            Err(error) => done(Err(error)),
        });
    }
}

impl Core {
    /// Collective. A rank that cannot make its part still takes part, so that all get the error.
    pub fn allocate(
        &'static self,
        len: usize,
        element: usize,
        done: impl FnOnce(Result<Symmetric>) + Send + 'static,
    ) {
        let mut deed = Deed {
            len: len as u64,
            element: element as u64,
            ..Deed::default()
        };
        let own = self.make_region(len, element, &mut deed);
        let mine = bytemuck::bytes_of(&deed).to_vec();
        self.collectives
            .gather_world(self, "alloc", mine, move |all| {
                let own = match own {
                    Ok(own) => own,
                    Err(error) => return done(Err(error)),
                };
                // A collective that a failed rank spoils may yet have ended well for some members.
                let peers = match &all {
                    Ok(_) | Err(Error::Mismatch(_)) => Peers::Done,
                    Err(_) => Peers::Unknown,
                };
                let deeds = all.map(|bytes| bytemuck::pod_collect_to_vec::<u8, Deed>(&bytes));
                let deeds = deeds.and_then(|deeds| self.compare(&deeds).map(|()| deeds));
                done(
                    deeds
                        .inspect_err(|_| self.unregister(&own, peers))
                        .map(|deeds| self.symmetric(own, len, deeds)),
                );
            });
    }

    /// The same through the launcher, before any packet is sent. A fault is an error on every rank.
    pub(super) fn allocate_at_start(&'static self, len: usize) -> Result<Symmetric> {
        let mut deed = Deed::default();
        let own = self.make_region(len, 1, &mut deed);
        let words = bytemuck::cast_slice::<Deed, u64>(&[deed]).to_vec();
        let mine = own.clone().map(|_| words);
        let all = self.directory.gather_at_start("segment", mine)?;
        Ok(self.symmetric(own?, len, bytemuck::pod_collect_to_vec(&all)))
    }

    fn symmetric(&'static self, own: Arc<Region>, len: usize, deeds: Vec<Deed>) -> Symmetric {
        tracing::debug!(
            id = own.id,
            len,
            element = own.element,
            "allocated a segment"
        );
        let neighbours = self.directory.neighbours.iter();
        Symmetric {
            core: self,
            own,
            len,
            deeds,
            near: neighbours.map(|_| OnceLock::new()).collect(),
        }
    }

    fn compare(&self, deeds: &[Deed]) -> Result<()> {
        let shape = |deed: &Deed| format!("{} elements of {} bytes", deed.len, deed.element);
        let differs = |deed: &Deed| (deed.len, deed.element) != (deeds[0].len, deeds[0].element);
        if let Some(rank) = deeds.iter().position(differs) {
            let (first, other) = (shape(&deeds[0]), shape(&deeds[rank]));
            return Err(Error::Mismatch(format!(
                "rank 0 allocated {first} where rank {rank} allocated {other}"
            )));
        }
        deeds
            .iter()
            .position(|deed| deed.id == 0)
            .map_or(Ok(()), |rank| {
                let (host, shape) = (self.directory.place(rank).host, shape(&deeds[rank]));
                Err(Error::System(format!(
                    "rank {rank} on {host} could not allocate {shape}"
                )))
            })
    }

    fn make_region(&self, len: usize, element: usize, deed: &mut Deed) -> Result<Arc<Region>> {
        if element == 0 {
            return Err(Error::Invalid(
                "a segment's elements must not be of size zero".into(),
            ));
        }
        // Pages are taken when first touched, and by then a shortage would kill the process.
        let limit = mapping::machine_memory().min(isize::MAX as u128) as usize;
        let size = len.saturating_mul(element);
        error::check_size("bytes in a segment on this machine", size, limit)?;
        let mapping = match self.directory.neighbours.len() {
            1 => Mapping::private(size),
            _ => Mapping::shared(size).map(|(mapping, handle)| {
                deed.handle = handle;
                mapping
            }),
        };
        let mut region = Region {
            id: self.registry.last_id.fetch_add(1, Relaxed) + 1,
            element,
            mapping: Arc::new(mapping.map_err(error::system("map a segment"))?),
            registrations: Vec::new(),
            signals: Signals::default(),
            is_released: AtomicBool::new(false),
        };
        for (lane, keys) in self.lanes.iter().zip(&mut deed.keys) {
            let registered = (lane.lock().transport.endpoint.as_mut()).map(|endpoint| {
                endpoint.adopt(endpoint.registrar().register(region.mapping.clone())?)
            });
            let registered = registered
                .transpose()
                .inspect_err(|_| self.unregister(&region, Peers::Done));
            if let Some((id, key)) =
                registered.map_err(|cause| Error::Network(cause.to_string()))?
            {
                region.registrations.push(id);
                *keys = [key.key, key.base];
            }
        }
        let region = Arc::new(region);
        for lane in &self.lanes {
            let served = &mut lane.lock().regions.0;
            let place = served.partition_point(|(id, _)| *id < region.id);
            served.insert(place, (region.id, region.clone()));
        }
        locked(&self.registry.regions).push(region.clone());
        deed.id = region.id;
        Ok(region)
    }

    fn unregister(&self, region: &Region, peers: Peers) {
        locked(&self.registry.regions).retain(|other| other.id != region.id);
        for lane in &self.lanes {
            let mut state = lane.lock();
            state.regions.0.retain(|(id, _)| *id != region.id);
            // A failed rank may be halfway through a write, so then it stays until the endpoint closes.
            if let Some(endpoint) = &mut state.transport.endpoint
                && let Some(&registration) = region.registrations.get(lane.index)
                && peers == Peers::Done
                && !self.has_failures()
            {
                // SAFETY: no rank has failed, and none ever had the segment or all have drained it.
                unsafe { endpoint.deregister(registration) };
            }
        }
    }
}
