//! Symmetric segments: making this rank's part, finding the other ranks', and giving it back.

mod notify;
mod ordered;
mod rma;
mod signals;
mod updates;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_common::locked;
use farside_common::mapping::{Handle, Mapping};

pub(crate) use ordered::{Path, Placed};
pub(crate) use rma::{Pieces, Pinned, PutSource};
pub(crate) use signals::{Signals, Until};
pub(crate) use updates::{BatchOffset, BatchVerb, Lattice, Update, aligned, apply_batch};

use crate::fault::{Dependence, Failures, name_team};
use crate::lane::{Lanes, Region};
use crate::memory::{Memory, Span};
use crate::os::memory_limits::machine_memory;
use crate::setup::{MAX_LANES, Scope, Topology};
use crate::transport::RegionKey;
use crate::{Error, Result, error};
use rma::RmaPolicy;

/// What a rank tells the others about its part.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SegmentDescriptor {
    /// 0 if the rank could not make it.
    id: u64,
    len: u64,
    element: u64,
    handle: Handle,
    /// Or the text of why it could not, padded with zeros.
    keys: [RegionKey; MAX_LANES],
}

impl SegmentDescriptor {
    fn shape(&self) -> String {
        format!("{} elements of {} bytes", self.len, self.element)
    }

    fn set_cause(&mut self, error: &Error) {
        let (mut text, room) = (error.to_string(), size_of_val(&self.keys));
        if text.len() > room {
            let end = (0..=room - 3).rfind(|&end| text.is_char_boundary(end));
            text.replace_range(end.unwrap_or(0).., "...");
        }
        self.keys = Default::default();
        bytemuck::bytes_of_mut(&mut self.keys)[..text.len()].copy_from_slice(text.as_bytes());
    }

    fn cause(&self) -> String {
        let text = String::from_utf8_lossy(bytemuck::bytes_of(&self.keys));
        text.trim_end_matches('\0').into()
    }
}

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
        let mut descriptor = SegmentDescriptor {
            len: len as u64,
            element: element as u64,
            ..SegmentDescriptor::default()
        };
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

    /// Ends an allocation whose `own` part was made, given the descriptor of each of `members`.
    pub fn assemble(
        &self,
        lanes: &impl Lanes,
        (own, members, is_even): (&SegmentDescriptor, Arc<[usize]>, bool),
        all: Result<Vec<SegmentDescriptor>>,
    ) -> Result<SymmetricSegment> {
        // A collective that a failed rank spoils may yet have ended well for some members, who
        // will use this part.
        let is_unused = matches!(all, Ok(_) | Err(Error::Mismatch(_)));
        let all = all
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

/// How this rank gets at another's part.
enum PartAccess {
    /// By copies. A local peer's is mapped on first use.
    Mapped(OnceLock<Arc<Mapping>>),
    /// A local peer's borrowed memory cannot be mapped, and shared memory has no RMA.
    Records,
    Network,
    NoPart,
}

/// A segment as this rank sees all of it.
pub(crate) struct SymmetricSegment {
    topology: &'static Topology,
    failures: &'static Failures,
    policy: RmaPolicy,
    region: Arc<Region>,
    signals: Arc<Signals>,
    /// Of this rank's part, in elements.
    len: usize,
    /// The ranks that have a part.
    members: Arc<[usize]>,
    /// By rank in the job.
    descriptors: Vec<SegmentDescriptor>,
    /// By rank in the job.
    accesses: Vec<PartAccess>,
}

impl SymmetricSegment {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Of the part of `rank`. A rank that has none is refused later, for that reason.
    #[inline]
    pub fn len_at(&self, rank: usize) -> usize {
        self.descriptors
            .get(rank)
            .map_or(self.len, |it| it.len as usize)
    }

    /// The same on all members, and different for each segment that they make.
    pub fn number(&self) -> u64 {
        self.id_at(self.members[0])
    }

    /// The same on all members, and different for each segment of the job. It is even, and not 0.
    pub fn name(&self) -> u64 {
        self.number() << 25 | (self.members[0] as u64) << 1
    }

    /// This rank's part.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.region
    }

    pub fn signals(&self) -> &Arc<Signals> {
        &self.signals
    }

    #[inline]
    pub fn id_at(&self, rank: usize) -> u64 {
        self.descriptors[rank].id
    }

    pub fn members(&self) -> &Arc<[usize]> {
        &self.members
    }

    /// What a wait for one of its words depends on, unless it names a rank.
    pub fn dependence(&self) -> Dependence {
        Dependence::on_team(&self.members, self.topology.size)
    }

    #[inline(always)]
    pub fn check_member(&self, rank: usize) -> Result<()> {
        match self.id_at(rank) {
            0 => Err(self.no_part(rank)),
            _ => Ok(()),
        }
    }

    #[cold]
    fn no_part(&self, rank: usize) -> Error {
        let team = name_team(&self.members);
        Error::Invalid(format!(
            "rank {rank} has no part in this segment, which {team} allocated"
        ))
    }

    /// Whether this process can copy to and from the part of `rank`.
    pub fn is_near(&self, rank: usize) -> bool {
        matches!(self.accesses[rank], PartAccess::Mapped(_))
    }

    #[inline]
    fn needs_records(&self, rank: usize) -> bool {
        matches!(self.accesses[rank], PartAccess::Records)
    }

    /// The part of `rank`, if this process can copy to and from it. Its own takes the same branches as a
    /// local peer's, as random updates would mispredict any other.
    #[inline(always)]
    pub fn local_part(&self, rank: usize) -> Result<Option<Span<'_>>> {
        Ok(self.local_mapping(rank)?.map(|it| Span::of(&**it)))
    }

    /// A part that [`Self::local_part`] has given before, whatever has happened since.
    #[inline(always)]
    pub fn mapped_part(&self, rank: usize) -> Option<Span<'_>> {
        match &self.accesses[rank] {
            PartAccess::Mapped(part) => part.get().map(|it| Span::of(&**it)),
            _ => None,
        }
    }

    #[inline(always)]
    fn local_mapping(&self, rank: usize) -> Result<Option<&Arc<Mapping>>> {
        self.region.check()?;
        match &self.accesses[rank] {
            PartAccess::Mapped(part) => {
                self.failures.check(Some(rank))?;
                part.get()
                    .map_or_else(|| self.attach_once(rank, part), Ok)
                    .map(Some)
            }
            PartAccess::Records | PartAccess::Network => Ok(None),
            PartAccess::NoPart => Err(self.no_part(rank)),
        }
    }

    #[cold]
    fn attach_once<'a>(
        &self,
        rank: usize,
        part: &'a OnceLock<Arc<Mapping>>,
    ) -> Result<&'a Arc<Mapping>> {
        // The peer's part is gone too if a release has overtaken this access.
        let mapping = (self.attach(rank)).or_else(|error| self.region.check().and(Err(error)))?;
        Ok(part.get_or_init(|| Arc::new(mapping)))
    }

    fn attach(&self, rank: usize) -> Result<Mapping> {
        let descriptor = &self.descriptors[rank];
        let attached = Mapping::attach(
            descriptor.handle,
            (descriptor.len as usize).saturating_mul(descriptor.element as usize),
        );
        attached.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => self.topology.lost(rank, "its memory is gone".into()),
            _ => Error::System(format!(
                "cannot map the memory of rank {rank}: {cause}. With FARSIDE_SHM=0 the ranks use \
                 the network instead"
            )),
        })
    }
}
