//! This rank's parts of segments: making one, joining it to the other ranks', and giving it back.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use farside_common::locked;
use farside_common::mapping::{Handle, Mapping};

use super::rma::RmaPolicy;
use super::updates::{self, Update, aligned, apply_batch};
use super::{PartAccess, SegmentDescriptor, Signals, SymmetricSegment};
use crate::fault::Failures;
use crate::lane::{Lanes, Region};
use crate::memory::Memory;
use crate::os::memory_limits::machine_memory;
use crate::setup::{Scope, Topology};
use crate::transport::RegionKey;
use crate::{Error, Result, error};

/// Where a new part's memory comes from.
pub(crate) enum Backing {
    /// New zeroed pages for so many elements, which local peers map.
    Fresh(usize),
    /// Memory that exists, which local peers reach by records.
    Borrowed(Mapping),
}

/// The registry of this rank's parts.
pub(crate) struct Segments {
    topology: &'static Topology,
    failures: &'static Failures,
    policy: RmaPolicy,
    last_id: AtomicU64,
    /// Of too little memory.
    has_warned: AtomicBool,
    /// By the id of their region.
    live: Mutex<BTreeMap<u64, Arc<Signals>>>,
}

impl Segments {
    pub fn new(
        topology: &'static Topology,
        failures: &'static Failures,
        lanes: &impl Lanes,
    ) -> Self {
        let remote = lanes.with(0, |lane| lane.capabilities(Scope::Remote));
        Self {
            topology,
            failures,
            policy: RmaPolicy::new(remote, topology.info.coalesce),
            last_id: AtomicU64::new(0),
            has_warned: AtomicBool::new(false),
            live: Mutex::default(),
        }
    }

    /// Makes this rank's part. The descriptor is for the other ranks, even if that fails.
    pub fn create(
        &self,
        lanes: &impl Lanes,
        backing: Backing,
        element: usize,
    ) -> (SegmentDescriptor, Result<()>) {
        let (len, mapped) = match backing {
            _ if element == 0 => {
                let why = "a segment's elements must not be of size zero";
                (0, Err(Error::Invalid(why.into())))
            }
            Backing::Fresh(len) => (len, self.map(len, element)),
            Backing::Borrowed(memory) => (memory.size() / element, check_borrowed(memory)),
        };
        let mut descriptor = SegmentDescriptor::new(len, element, self.topology.most_lanes());
        let made = mapped.and_then(|(mapping, handle)| {
            let id = self.next_id();
            let region = Arc::new(Region::new(id, element, mapping));
            for (lane, key) in descriptor.keys[..lanes.count()].iter_mut().enumerate() {
                *key = expose(lanes, lane, &region)
                    .map_err(Error::Network)
                    .inspect_err(|_| self.remove(lanes, id, true))?;
            }
            locked(&self.live).insert(id, Arc::new(Signals::new(region)));
            (descriptor.id, descriptor.handle) = (id, handle);
            Ok(())
        });
        let made = made.inspect_err(|error| descriptor.set_cause(error));
        (descriptor, made)
    }

    /// For a region, or other memory that is opened to RMA.
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    fn map(&self, len: usize, element: usize) -> Result<(Mapping, Handle)> {
        let limit = machine_memory().min(isize::MAX as u64) as usize;
        let size = len.saturating_mul(element);
        error::check_size("bytes in a segment on this machine", size, limit)?;
        if let Some(share) = self.topology.memory_share() {
            let bytes = |it: &Arc<Signals>| it.region().mapping().size() as u64;
            let total = locked(&self.live).values().map(bytes).sum::<u64>() + size as u64;
            if let Some(warning) = share.excess(total)
                && !self.has_warned.swap(true, Relaxed)
            {
                self.failures.warnings().print(&warning);
            }
        }
        let mapping = match self.topology.local_peers.len() {
            1 => Mapping::private(size).map(|mapping| (mapping, Handle::default())),
            _ => Mapping::shared(size),
        };
        let (mapping, handle) = mapping.map_err(error::system("map a segment"))?;
        Ok((mapping.aligned(), handle))
    }

    /// Ends an allocation whose `own` part was made, given the descriptor's words of each of `members`.
    pub fn assemble(
        &self,
        lanes: &impl Lanes,
        (own, members, is_even): (&SegmentDescriptor, Arc<[usize]>, bool),
        all: Result<Vec<u64>>,
    ) -> Result<SymmetricSegment> {
        // A collective that a failed rank spoils may yet have ended well for some members, who
        // will use this part.
        let is_unused = matches!(all, Ok(_) | Err(Error::Mismatch(_)));
        let all = (all.map(|words| own.read_alike(&words)))
            .and_then(|all| self.compare(&all, &members, is_even).map(|()| all))
            .inspect_err(|_| _ = is_unused.then(|| self.remove(lanes, own.id, true)))?;
        let mut descriptors = vec![
            SegmentDescriptor {
                len: own.len,
                ..SegmentDescriptor::default()
            };
            self.topology.size
        ];
        (members.iter().zip(all)).for_each(|(&rank, it)| descriptors[rank] = it);
        let signals = self.signals(own.id).ok_or(Error::Finished)?;
        tracing::debug!(own.id, own.len, own.element, "allocated a segment");
        let mapping = signals.region().mapping();
        let access =
            |(rank, descriptor): (usize, &SegmentDescriptor)| match self.topology.scope(rank) {
                _ if descriptor.id == 0 => PartAccess::NoPart,
                Scope::Own => PartAccess::Mapped(OnceLock::from(mapping.clone())),
                Scope::Local if mapping.is_borrowed() => PartAccess::Records,
                Scope::Local => PartAccess::Mapped(OnceLock::new()),
                Scope::Remote => PartAccess::Network,
            };
        let accesses = descriptors.iter().enumerate().map(access).collect();
        Ok(SymmetricSegment {
            topology: self.topology,
            failures: self.failures,
            policy: self.policy,
            region: signals.region().clone(),
            signals,
            len: own.len as usize,
            members,
            descriptors,
            accesses,
        })
    }

    fn compare(&self, all: &[SegmentDescriptor], members: &[usize], is_even: bool) -> Result<()> {
        let differs = |it: &SegmentDescriptor| {
            it.element != all[0].element || is_even && it.len != all[0].len
        };
        if let Some(place) = all.iter().position(differs) {
            let (first, other) = (all[0].shape(), all[place].shape());
            return Err(Error::Mismatch(format!(
                "rank {} allocated {first} where rank {} allocated {other}",
                members[0], members[place]
            )));
        }
        all.iter()
            .position(|it| it.id == 0)
            .map_or(Ok(()), |place| {
                let rank = members[place];
                let (host, shape) = (self.topology.place(rank).host, all[place].shape());
                Err(Error::System(format!(
                    "rank {rank} on {host} could not allocate {shape}: {}",
                    all[place].cause()
                )))
            })
    }

    /// Takes a part away. It `is_drained` if no rank ever had its key, or all have stopped using it.
    /// Otherwise a failed rank may be halfway through a write, and it stays until the lane closes.
    pub fn remove(&self, lanes: &impl Lanes, id: u64, is_drained: bool) {
        let _unmapped_last = locked(&self.live).remove(&id);
        for lane in 0..lanes.count() {
            drop(lanes.with(lane, |lane| lane.remove_region(id, is_drained)));
        }
    }

    pub fn signals(&self, id: u64) -> Option<Arc<Signals>> {
        locked(&self.live).get(&id).cloned()
    }

    /// Carries out an [`Update`] of the part `id`, and gives its answer. `None` if it does not fit.
    pub fn update(&self, lanes: &impl Lanes, id: u64, payload: &[u8]) -> Option<Vec<u8>> {
        let (part, (update, data)) = (self.signals(id)?, Update::split(payload)?);
        match update {
            Update::Batch {
                verb,
                count,
                is_wide,
            } => {
                let (offsets, values) =
                    data.split_at_checked(count.checked_mul(4 << u8::from(is_wide))?)?;
                match is_wide {
                    true => apply_batch::<u64>(part.region(), verb, &aligned(offsets), values),
                    false => apply_batch::<u32>(part.region(), verb, &aligned(offsets), values),
                }
            }
            Update::Strided {
                places,
                signal: (signals, index),
            } => {
                updates::store_strided(
                    lanes,
                    (part.region(), places),
                    data,
                    (&*self.signals(signals)?, index),
                )?;
                Some(Vec::new())
            }
        }
    }

    /// The waits of every part.
    pub fn all_signals(&self) -> Vec<Arc<Signals>> {
        locked(&self.live).values().cloned().collect()
    }

    /// Ends every wait for a word that a known failure spoils.
    pub fn fail_waits(&self, lanes: &impl Lanes) {
        for signals in self.all_signals() {
            signals.fail(lanes, |on| self.failures.check_all(on).err());
        }
    }

    pub fn close(&self, lanes: &impl Lanes) {
        self.fail_waits(lanes);
        let _unmapped_unlocked = std::mem::take(&mut *locked(&self.live));
    }
}

/// Words that are aligned in one member's part must be so in all.
fn check_borrowed(memory: Mapping) -> Result<(Mapping, Handle)> {
    match memory.base().cast::<u64>().is_aligned() {
        true => Ok((memory, Handle::default())),
        false => Err(Error::Invalid(
            "registered memory must start at a multiple of 8 bytes".into(),
        )),
    }
}

/// Registers `region` with no lock held, and then adds it to the lane.
fn expose(lanes: &impl Lanes, lane: usize, region: &Arc<Region>) -> Result<RegionKey, String> {
    let control = lanes.with(lane, |lane| lane.control(Scope::Remote));
    let registration = control.map(|control| control.register(region.mapping().clone()));
    let registration = registration.transpose()?;
    lanes.with(lane, |lane| lane.add_region(region, registration))
}
