//! A team's state, as MPI's communicator has it: the members, an identifier and a count of collectives.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use farside_common::locked;

use super::SharedBarrier;
use super::hierarchy::Hierarchy;
use super::wire::{Key, digest};
use crate::{Error, Result, error};

pub(crate) struct Communicator {
    /// The same on all members, who each derive it from how the team was made.
    id: u64,
    /// The job's rank for each of the team's.
    pub members: Arc<[usize]>,
    /// This member's rank in the team.
    pub rank: usize,
    hierarchy: Arc<OnceLock<Hierarchy>>,
    barrier: Arc<SharedBarrier>,
    entered: AtomicU64,
    /// Apart from the collectives, of which members may have entered different numbers by a failure.
    shrinks: AtomicU64,
    /// How often each list of members has been given to [`Self::subteam`], by its digest.
    subteams: Mutex<BTreeMap<u64, u64>>,
}

/// Keeps apart the identifiers that different ways of making a team derive.
enum Derivation {
    Collective,
    List,
    Agreement,
    Transfer,
}

impl Communicator {
    pub fn world(rank: usize, size: usize) -> Self {
        Self::new(0, (0..size).collect(), rank)
    }

    fn new(id: u64, members: Arc<[usize]>, rank: usize) -> Self {
        Self {
            id,
            members,
            rank,
            hierarchy: Arc::default(),
            barrier: Arc::default(),
            entered: AtomicU64::new(0),
            shrinks: AtomicU64::new(0),
            subteams: Mutex::default(),
        }
    }

    /// One of the teams that the collective `made_by` yields; they differ in `colour`.
    pub fn made_by(made_by: Key, colour: u64, members: Arc<[usize]>, rank: usize) -> Self {
        let origin = Derivation::Collective as u64;
        let id = digest([made_by.team, origin, made_by.sequence, colour]);
        Self::new(id, members, rank)
    }

    /// The same members, with an order of their own, made by the collective `made_by`.
    pub fn duplicate(&self, made_by: Key) -> Self {
        Self {
            hierarchy: self.hierarchy.clone(),
            ..Self::made_by(made_by, 0, self.members.clone(), self.rank)
        }
    }

    /// The two `ends` of a sender's nth large message. This member is the one at `rank`.
    pub fn of_transfer(ends: [usize; 2], nth: u64, rank: usize) -> Self {
        let id = digest([ends[0] as u64, Derivation::Transfer as u64, nth]);
        Self::new(id, ends.into(), rank)
    }

    /// `host_of` takes a rank in the job.
    #[inline]
    pub(super) fn hierarchy(&self, host_of: impl Fn(usize) -> usize) -> &Hierarchy {
        let hosts = self.members.iter().map(|&rank| host_of(rank));
        self.hierarchy
            .get_or_init(|| Hierarchy::new(self.rank, hosts))
    }

    /// The team of `ranks`. Counting each list by itself lets members that once disagreed on who
    /// is alive match as soon as they give the same list.
    pub fn subteam(&self, ranks: &[usize]) -> Result<Self> {
        let mut listed = vec![false; self.members.len()];
        for &rank in ranks {
            self.check(rank)?;
            if std::mem::replace(&mut listed[rank], true) {
                return Err(Error::Invalid(format!("rank {rank} is listed twice")));
            }
        }
        let rank = ranks.iter().position(|&rank| rank == self.rank);
        let rank = rank.ok_or_else(|| {
            Error::Invalid(format!("rank {} is not in the subteam it makes", self.rank))
        })?;
        let list = digest(ranks.iter().map(|&rank| rank as u64));
        let mut subteams = locked(&self.subteams);
        let uses = subteams.entry(list).or_default();
        *uses += 1;
        let id = digest([self.id, Derivation::List as u64, list, *uses]);
        let members = ranks.iter().map(|&rank| self.members[rank]).collect();
        Ok(Self::new(id, members, rank))
    }

    /// Names the next agreement on who is left.
    pub fn next_agreement(&self) -> u64 {
        let number = self.shrinks.fetch_add(1, Ordering::Relaxed);
        digest([self.id, Derivation::Agreement as u64, number])
    }

    /// The team of `ranks` that an agreement has decided on, if this member is in it.
    pub fn decided_by(&self, agreement: u64, ranks: &[usize]) -> Option<Self> {
        let rank = ranks.iter().position(|&rank| rank == self.rank)?;
        let id = digest(ranks.iter().map(|&rank| rank as u64).chain([agreement]));
        let members = ranks.iter().map(|&rank| self.members[rank]).collect();
        Some(Self::new(id, members, rank))
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub fn barrier(&self) -> &Arc<SharedBarrier> {
        &self.barrier
    }

    /// How many collectives this member has entered.
    pub fn entered(&self) -> u64 {
        self.entered.load(Ordering::Relaxed)
    }

    pub fn has_entered(&self, key: Key) -> bool {
        self.entered() > key.sequence
    }

    /// Takes the next place in the team's order.
    pub fn next_key(&self) -> Key {
        Key {
            team: self.id,
            sequence: self.entered.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub fn check(&self, rank: usize) -> Result<()> {
        match self.members.len() {
            size if rank < size => Ok(()),
            size => Err(error::no_such_rank(rank, size)),
        }
    }
}
