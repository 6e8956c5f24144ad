//! Symmetric segments, and how this rank gets at each member's part.

mod descriptor;
mod notify;
mod ordered;
mod registry;
mod rma;
mod signals;
mod updates;

use std::io;
use std::sync::{Arc, OnceLock};

use farside_common::mapping::Mapping;

pub(crate) use descriptor::SegmentDescriptor;
pub(crate) use ordered::{Path, Placed};
pub(crate) use registry::{Backing, Segments};
pub(crate) use rma::{Pieces, Pinned, PutSource};
pub(crate) use signals::{Signals, Until};
pub(crate) use updates::{BatchOffset, BatchVerb, Lattice, Update, aligned, apply_batch};

use crate::fault::{Dependence, Failures, name_team};
use crate::lane::Region;
use crate::memory::Span;
use crate::setup::Topology;
use crate::{Error, Result};
use rma::RmaPolicy;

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

    /// How data gets to and from the part of `rank`, if not by copies.
    #[inline]
    fn policy_at(&self, rank: usize) -> &RmaPolicy {
        match self.accesses[rank] {
            PartAccess::Records => &RmaPolicy::RECORDS,
            _ => &self.policy,
        }
    }

    /// The part of `rank`, if this process can copy to and from it. Its own takes the same branches as a
    /// local peer's, as random updates would mispredict any other.
    #[inline(always)]
    pub fn local_part(&self, rank: usize) -> Result<Option<Span<'_>>> {
        Ok(self.local_mapping(rank)?.map(|it| Span::of(&**it)))
    }

    /// Whether it is unreleased, in a running job in which nothing has failed.
    #[inline(always)]
    pub fn is_sound(&self) -> bool {
        self.region.check().is_ok() && !self.failures.has_any() && !self.failures.is_finished()
    }

    /// A part that [`Self::local_part`] has given before, whatever has happened since.
    #[inline(always)]
    pub fn mapped_part(&self, rank: usize) -> Option<Span<'_>> {
        match self.accesses.get(rank)? {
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
