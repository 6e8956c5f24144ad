//! What is known to have failed, which waits depend on which ranks, and the failure detector.

mod detector;
mod wait;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_utils::CachePadded;
use farside_common::locked;

pub(crate) use detector::Detector;
pub(crate) use wait::{Listing, WaitInfo, WaitList, name_team};
use warnings::Warnings;

use crate::protocol::heartbeat::{TICKS_FOR_LEAVING, TICKS_PER_TIMEOUT};
use crate::{Error, Result};

/// A wait on a whole job or team watches this many of the members after this rank, so that each is
/// watched by some other without all talking to all.
const NEXT_RANKS: usize = 8;

/// The ranks whose failure ends a wait.
#[derive(Clone)]
pub(crate) enum Dependence {
    Job,
    Team(Arc<[usize]>),
    Rank(usize),
}

impl Dependence {
    /// On `members`, in a job of `size` ranks.
    pub fn on_team(members: &Arc<[usize]>, size: usize) -> Self {
        match members.len() == size {
            true => Self::Job,
            false => Self::Team(members.clone()),
        }
    }
}

#[derive(Default)]
struct Known {
    /// The ranks that this one has given up.
    by_rank: BTreeMap<usize, Error>,
    /// Pairs of ranks of which one has given the other up, the lower first.
    cuts: BTreeMap<(usize, usize), Error>,
    /// The ranks whose `finish` has failed, and with what.
    leaving: BTreeMap<usize, Error>,
    /// Ranks that wait for this one to enter an agreement, with its name and the failure behind it.
    regrouping: BTreeMap<(usize, u64), Error>,
    /// Dead ranks, each with an agreement that it had entered, or without one for any.
    votes: BTreeSet<(usize, Option<u64>)>,
}

pub(crate) struct Failures {
    own: usize,
    warnings: Warnings,
    has_any: AtomicBool,
    is_finished: AtomicBool,
    /// The first rank that this one gave up.
    first: OnceLock<usize>,
    /// The first failure that another rank told of.
    first_heard: OnceLock<Error>,
    /// By rank: whether anything is known against it, so that other ranks' operations take no lock.
    is_suspect: Vec<AtomicBool>,
    known: Mutex<Known>,
    /// By rank: how many waits depend on it.
    watchers: Vec<AtomicU32>,
    /// How many waits name no rank.
    watchers_of_any: CachePadded<AtomicU32>,
    /// A loop on `poll` is such a wait too.
    was_polled: CachePadded<AtomicBool>,
    /// For so many more ticks any rank is watched. News of a cut ends the waits that were watching,
    /// and this rank must still find out whom it cannot reach itself.
    alert_ticks: AtomicU32,
}

/// While it lives, the failure detector probes a rank, or any.
pub(crate) struct Watch(&'static AtomicU32);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Failures {
    pub fn new(own: usize, ranks: usize) -> Self {
        Self {
            own,
            warnings: Warnings::new(own),
            has_any: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            first: OnceLock::new(),
            first_heard: OnceLock::new(),
            is_suspect: (0..ranks).map(|_| AtomicBool::new(false)).collect(),
            known: Mutex::default(),
            watchers: (0..ranks).map(|_| AtomicU32::new(0)).collect(),
            watchers_of_any: CachePadded::default(),
            was_polled: CachePadded::default(),
            alert_ticks: AtomicU32::new(0),
        }
    }

    pub fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    /// For a wait that depends on `rank`, or without one on any.
    pub fn watch(&'static self, rank: Option<usize>) -> Watch {
        let count = rank.map_or(&*self.watchers_of_any, |rank| &self.watchers[rank]);
        count.fetch_add(1, Relaxed);
        Watch(count)
    }

    pub fn watch_all(&'static self, on: &Dependence) -> Vec<Watch> {
        match on {
            Dependence::Job => vec![self.watch(None)],
            Dependence::Rank(rank) => vec![self.watch(Some(*rank))],
            Dependence::Team(members) => {
                let round = members.iter().cycle().skip_while(|&&rank| rank != self.own);
                let next = round.skip(1).take(NEXT_RANKS.min(members.len() - 1));
                (next
                    .map(|&rank| Some(rank))
                    .chain([None])
                    .map(|it| self.watch(it)))
                .collect()
            }
        }
    }

    /// Watches any rank for one tick.
    #[inline(always)]
    pub fn note_poll(&self) {
        if !self.was_polled.load(Relaxed) {
            self.was_polled.store(true, Relaxed);
        }
    }

    /// Whether any failure is known, of this rank's own or from another's word.
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    #[inline(always)]
    fn is_suspect(&self, rank: usize) -> bool {
        self.has_any() && self.is_suspect.get(rank).is_some_and(|it| it.load(SeqCst))
    }

    /// Why this rank has given `rank` up, if it has.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<Error> {
        self.is_suspect(rank).then(|| self.look_up(rank))?
    }

    #[cold]
    fn look_up(&self, rank: usize) -> Option<Error> {
        locked(&self.known).by_rank.get(&rank).cloned()
    }

    /// What the `finish` of `rank` has failed with. It serves on, but its program has ended.
    #[inline]
    pub fn leaving(&self, rank: usize) -> Option<Error> {
        (self.is_suspect(rank)).then(|| locked(&self.known).leaving.get(&rank).cloned())?
    }

    /// The failure over which `rank` waits in a `shrink` that this one has not entered.
    pub fn regrouping(&self, rank: usize) -> Option<Error> {
        let of_rank = (rank, 0)..=(rank, u64::MAX);
        let first = || {
            Some(
                locked(&self.known)
                    .regrouping
                    .range(of_rank)
                    .next()?
                    .1
                    .clone(),
            )
        };
        self.is_suspect(rank).then(first)?
    }

    /// If the program on `rank` has turned away because of a failure: that failure, and for how many
    /// ticks of the detector a wait on it should go on.
    pub fn absence(&self, rank: usize) -> Option<(Error, u32)> {
        let leaving = || Some((self.leaving(rank)?, TICKS_FOR_LEAVING));
        (self.regrouping(rank).map(|error| (error, 0))).or_else(leaving)
    }

    /// As [`Self::absence`], for the first rank that a wait depends on and that has one.
    pub fn absence_within(&self, on: &Dependence) -> Option<(Error, u32)> {
        match on {
            Dependence::Job => None,
            Dependence::Rank(rank) => self.absence(*rank),
            Dependence::Team(members) => members.iter().find_map(|&it| self.absence(it)),
        }
    }

    /// Whether something that depends on `rank`, or without one on any, can still succeed.
    #[inline(always)]
    pub fn check(&self, rank: Option<usize>) -> Result<()> {
        if !self.has_any() && !self.is_finished() {
            return Ok(());
        }
        let failure = match rank.or_else(|| self.first.get().copied()) {
            Some(rank) => self.get(rank),
            None => self.first_heard.get().cloned(),
        };
        (failure.or(self.is_finished().then_some(Error::Finished))).map_or(Ok(()), Err)
    }

    pub fn check_all(&self, on: &Dependence) -> Result<()> {
        match on {
            Dependence::Job => self.check(None),
            Dependence::Rank(rank) => self.check(Some(*rank)),
            Dependence::Team(_) if self.is_finished() => Err(Error::Finished),
            Dependence::Team(members) => self.first_among(members).map_or(Ok(()), Err),
        }
    }

    /// A member's failure, or else a cut between two members, or for the whole job any that it has heard of.
    #[inline]
    pub fn first_among(&self, members: &[usize]) -> Option<Error> {
        let look = || {
            let is_inside =
                |&(one, other): &(usize, usize)| members.contains(&one) && members.contains(&other);
            let cut = || {
                let known = locked(&self.known);
                let cut = known.cuts.iter().find(|(pair, _)| is_inside(pair));
                cut.map(|(_, error)| error.clone())
            };
            let is_whole_job = members.len() == self.is_suspect.len();
            let heard = || self.first_heard.get().filter(|_| is_whole_job).cloned();
            (members.iter().find_map(|&rank| self.get(rank)))
                .or_else(cut)
                .or_else(heard)
        };
        self.has_any().then(look)?
    }

    /// Says whether it is news. The first error stands, unless a death explains it.
    pub fn record(&self, rank: usize, error: &Error) -> bool {
        let mut known = locked(&self.known);
        match (known.by_rank.get(&rank), error) {
            (None, _) | (Some(Error::Unreachable { .. }), Error::Lost { .. }) => {}
            _ => return false,
        }
        known.by_rank.insert(rank, error.clone());
        self.is_suspect[rank].store(true, SeqCst);
        self.first.get_or_init(|| rank);
        self.has_any.store(true, SeqCst);
        true
    }

    /// One of two ranks has given the other up. Says whether that is news.
    pub fn record_cut(&self, [one, other]: [usize; 2], error: &Error) -> bool {
        let mut known = locked(&self.known);
        let pair = (one.min(other), one.max(other));
        let is_news = !known.cuts.contains_key(&pair);
        known.cuts.entry(pair).or_insert_with(|| error.clone());
        if is_news {
            self.alert_ticks.store(TICKS_PER_TIMEOUT, Relaxed);
        }
        self.hear_of(error);
        is_news
    }

    pub fn record_leaving(&self, rank: usize, error: &Error) {
        locked(&self.known).leaving.insert(rank, error.clone());
        self.is_suspect[rank].store(true, SeqCst);
        self.hear_of(error);
    }

    pub fn record_regrouping(&self, rank: usize, agreement: u64, error: &Error) {
        (locked(&self.known).regrouping).insert((rank, agreement), error.clone());
        self.is_suspect[rank].store(true, SeqCst);
        self.hear_of(error);
    }

    /// This rank has entered `agreement`.
    pub fn join_regrouping(&self, agreement: u64) {
        (locked(&self.known).regrouping).retain(|&(_, name), _| name != agreement);
    }

    /// Another rank has failed with `error`, so what depends on the whole job must fail too.
    pub fn hear_of(&self, error: &Error) {
        self.first_heard.get_or_init(|| error.clone());
        self.has_any.store(true, SeqCst);
    }

    pub fn cuts(&self) -> Vec<(usize, usize)> {
        locked(&self.known).cuts.keys().copied().collect()
    }

    /// The launcher says, ahead of the death of `rank`, that it had entered an agreement, or
    /// without one that it may have entered any.
    pub fn record_vote(&self, rank: usize, agreement: Option<u64>) {
        locked(&self.known).votes.insert((rank, agreement));
    }

    pub fn may_have_voted(&self, rank: usize, agreement: u64) -> bool {
        let votes = &locked(&self.known).votes;
        votes.contains(&(rank, Some(agreement))) || votes.contains(&(rank, None))
    }

    /// This rank has left the job, so that nothing can succeed any more.
    pub fn finish(&self) {
        self.is_finished.store(true, SeqCst);
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(SeqCst)
    }
}
