//! The shared-memory barrier and all-reduce of a team on one host.
//!
//! It only ever saves messages: a collective that it does not settle goes on by its schedule, which
//! finds and names what is wrong.

mod setup;
mod slots;
mod waiting;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use farside_common::mapping::Mapping;

pub(crate) use setup::set_up;
pub(crate) use slots::Contribution;
use slots::{MAX_MEMBERS, Member, Vote};
pub(crate) use waiting::WaitingBarriers;

use super::{Communicator, Key, Signature};
use crate::lane::{Counter, Lanes};
use crate::memory::Span;
use crate::setup::Topology;
use crate::sync::{SpinGuard, SpinLock};

/// How often a call looks for the others before it makes a handle that can wait for them.
const LOOKS: u32 = 16;
/// A team other than the world gets its pages after so many collectives, as they cost about as much.
const BUSY: u64 = 8;

/// Every member's value in rank order, or `None` if the collective needs its schedule.
type Values = Option<Vec<u64>>;

struct Pending {
    contribution: Contribution,
    signature: Signature,
    /// The collectives after it, up to this sequence, go by their schedule.
    declines_below: Option<u64>,
    resume: Box<dyn FnOnce(Values) + Send>,
}

struct Participation {
    pages: Mapping,
    member: Member,
    team: u64,
    /// Their ranks in the job.
    members: Arc<[usize]>,
    waiting: &'static WaitingBarriers,
    is_listed: bool,
    looks: u32,
    /// All members have attached the pages.
    may_post: bool,
    /// Only the first is posted.
    pending: VecDeque<Pending>,
    /// Members that still have to be woken, a bit for each.
    sleepers: u64,
}

fn words(pages: &Mapping) -> &[AtomicU64] {
    Span::of(pages).atomics().expect("pages are aligned")
}

impl Participation {
    #[inline]
    fn post(&mut self, contribution: &Contribution) {
        self.sleepers |= self.member.post(words(&self.pages), contribution);
    }

    fn decline_below(&mut self, sequence: u64) {
        self.sleepers |= self.member.decline_below(words(&self.pages), sequence);
    }

    /// Ends the collective that was `posted`, if it is decided.
    #[inline]
    fn conclude(&mut self, posted: &Contribution) -> Option<Values> {
        match self.member.outcome(words(&self.pages), posted) {
            Vote::Absent => None,
            Vote::Agrees => Some(Some(self.member.collect(words(&self.pages), posted))),
            Vote::Declines => {
                self.decline_below(posted.sequence + 1);
                Some(None)
            }
        }
    }

    fn first(&self) -> Option<Contribution> {
        Some(self.pending.front()?.contribution)
    }

    /// Takes the first pending collective if it is decided, and posts the next.
    fn advance(&mut self) -> Option<(Pending, Values)> {
        let values = self.conclude(&self.first()?)?;
        let decided = self.pending.pop_front()?;
        if let Some(sequence) = decided.declines_below {
            self.decline_below(sequence);
        }
        if let Some(next) = self.first() {
            self.post(&next);
        }
        Some((decided, values))
    }
}

/// A collective that waits in a barrier.
pub(crate) struct BarrierWait {
    pub key: Key,
    pub signature: Signature,
    pub members: Arc<[usize]>,
    /// By rank in the job.
    pub absent: Vec<usize>,
}

/// A team's. Its lock also orders the team's collectives.
#[derive(Default)]
pub(crate) struct SharedBarrier {
    participation: SpinLock<Option<Participation>>,
    was_set_up: AtomicBool,
}

impl SharedBarrier {
    fn len(members: usize) -> usize {
        8 * Member::words(members)
    }

    fn suits(topology: &Topology, members: &[usize]) -> bool {
        (2..=MAX_MEMBERS).contains(&members.len())
            && members
                .iter()
                .all(|it| topology.local_peers.binary_search(it).is_ok())
    }

    /// The bytes that all ranks must map at the start, if the world team can have one.
    pub fn size(topology: &Topology) -> Option<usize> {
        let is_local = topology.local_peers.len() == topology.size;
        (is_local && Self::suits(topology, &topology.local_peers)).then(|| Self::len(topology.size))
    }

    pub fn looks(topology: &Topology) -> u32 {
        if topology.is_oversubscribed { 1 } else { LOOKS }
    }

    /// The small collective `key` has ended well, and so has on all members. Says whether to [`set_up`].
    #[inline]
    pub fn is_due(&self, key: Key, topology: &Topology, members: &[usize]) -> bool {
        key.sequence >= BUSY
            && key.team != 0
            && !self.was_set_up.load(Relaxed)
            && !self.was_set_up.swap(true, Relaxed)
            && Self::suits(topology, members)
    }

    pub fn attach(
        self: &Arc<Self>,
        lanes: &impl Lanes,
        (team, waiting): (&Communicator, &'static WaitingBarriers),
        pages: Mapping,
        looks: u32,
    ) {
        let mut guard = self.lock();
        *guard.held = Some(Participation {
            pages,
            member: Member::new(team.rank, team.members.len()),
            team: team.id(),
            members: team.members.clone(),
            waiting,
            is_listed: false,
            looks,
            may_post: false,
            pending: VecDeque::new(),
            sleepers: 0,
        });
        guard.participation().decline_below(team.entered());
        guard.unlock(lanes);
    }

    /// Once all members have attached the pages.
    pub fn enable(&self) {
        (self.participation.lock().iter_mut()).for_each(|it| it.may_post = true);
    }

    /// Hold the result while a collective takes its place in the order.
    #[inline]
    pub fn lock(self: &Arc<Self>) -> BarrierGuard<'_> {
        let held = self.participation.lock();
        BarrierGuard {
            barrier: self,
            held,
        }
    }

    /// Resumes a collective that is now decided, and says whether there was one.
    fn poll(self: &Arc<Self>, lanes: &impl Lanes) -> bool {
        let Some(mut held) = self.participation.try_lock() else {
            return false;
        };
        let Some((decided, values)) = held.as_mut().and_then(Participation::advance) else {
            return false;
        };
        // From here until it has been resumed, `finish` waits for it as for a message.
        lanes.counts(0).add_shared(Counter::CollectivesSent, 1);
        BarrierGuard {
            barrier: self,
            held,
        }
        .unlock(lanes);
        resume(lanes, decided, values);
        true
    }

    /// Whether the next poll would resume a collective.
    fn is_decided(&self) -> bool {
        let outcome = |it: &Participation| Some(it.member.outcome(words(&it.pages), &it.first()?));
        let vote = self.participation.lock().as_ref().and_then(outcome);
        matches!(vote, Some(Vote::Agrees | Vote::Declines))
    }

    /// Asks to be woken through the first lane, and says whether it is safe to sleep.
    pub fn arm(&self) -> bool {
        let arm = |it: &Participation| Some(it.member.arm(words(&it.pages), &it.first()?));
        self.participation.lock().as_ref().and_then(arm) != Some(false)
    }

    /// The first pending collective.
    pub fn first_wait(&self) -> Option<BarrierWait> {
        let guard = self.participation.lock();
        let (it, first) = guard
            .as_ref()
            .and_then(|it| Some((it, it.pending.front()?)))?;
        let absent = it.member.absent(words(&it.pages), &first.contribution);
        Some(BarrierWait {
            key: Key {
                team: it.team,
                sequence: first.contribution.sequence,
            },
            signature: first.signature,
            members: it.members.clone(),
            absent: absent.into_iter().map(|rank| it.members[rank]).collect(),
        })
    }

    /// For good, and only if the schedules of its pending collectives will fail: another member may
    /// have ended the first of them.
    pub fn leave(self: &Arc<Self>, lanes: &impl Lanes) {
        let Some(mut left) = self.participation.lock().take() else {
            return;
        };
        (lanes.counts(0)).add_shared(Counter::CollectivesSent, left.pending.len());
        left.waiting.set(self, false);
        let mut values = left.first().and_then(|it| left.conclude(&it)).flatten();
        wake(
            lanes,
            left.sleepers | left.member.leave(words(&left.pages)),
            &left.members,
        );
        (left.pending.into_iter()).for_each(|pending| resume(lanes, pending, values.take()));
    }
}

fn resume(lanes: &impl Lanes, pending: Pending, values: Values) {
    (pending.resume)(values);
    lanes.counts(0).add_shared(Counter::CollectivesHandled, 1);
}

/// What was held back for a fuller packet leaves too.
#[inline]
fn wake(lanes: &impl Lanes, mut sleepers: u64, members: &[usize]) {
    lanes.with(0, |lane| {
        while sleepers != 0 {
            lane.wake(members[sleepers.trailing_zeros() as usize]);
            sleepers &= sleepers - 1;
        }
        lane.flush();
    });
}

/// The barrier, locked. Each way to end it unlocks.
pub(crate) struct BarrierGuard<'a> {
    barrier: &'a Arc<SharedBarrier>,
    held: SpinGuard<'a, Option<Participation>>,
}

impl BarrierGuard<'_> {
    #[inline]
    fn participation(&mut self) -> &mut Participation {
        self.held.as_mut().expect("its pages are attached")
    }

    #[inline]
    pub fn may_post(&self) -> bool {
        self.held.as_ref().is_some_and(|it| it.may_post)
    }

    /// The collective at `sequence` goes by its schedule.
    pub fn decline(mut self, lanes: &impl Lanes, sequence: u64) {
        let Some(participation) = self.held.as_mut() else {
            return;
        };
        match participation.pending.back_mut() {
            Some(last) => last.declines_below = Some(sequence + 1),
            None => participation.decline_below(sequence + 1),
        }
        self.unlock(lanes);
    }

    /// For one that [may post](Self::may_post). Posts `contribution` if it is next. Gives the guard back unless the outcome comes at once.
    #[inline]
    pub fn enter(
        mut self,
        lanes: &impl Lanes,
        contribution: &Contribution,
    ) -> Result<Values, Self> {
        let participation = self.participation();
        if !participation.pending.is_empty() {
            return Err(self);
        }
        participation.post(contribution);
        for _ in 0..participation.looks {
            if let Some(values) = participation.conclude(contribution) {
                self.unlock(lanes);
                return Ok(values);
            }
            std::hint::spin_loop();
        }
        Err(self)
    }

    /// After [`Self::enter`]: has `resume` called with the outcome, with no lock held.
    pub fn wait(
        mut self,
        lanes: &impl Lanes,
        (contribution, signature): (Contribution, Signature),
        resume: impl FnOnce(Values) + Send + 'static,
    ) {
        self.participation().pending.push_back(Pending {
            contribution,
            signature,
            declines_below: None,
            resume: Box::new(resume),
        });
        self.unlock(lanes);
    }

    #[inline]
    fn unlock(mut self, lanes: &impl Lanes) {
        let (barrier, participation) = (self.barrier, self.participation());
        let sleepers = std::mem::take(&mut participation.sleepers);
        let members = (sleepers != 0).then(|| participation.members.clone());
        let is_waiting = !participation.pending.is_empty();
        if std::mem::replace(&mut participation.is_listed, is_waiting) != is_waiting {
            participation.waiting.set(barrier, is_waiting);
        }
        drop(self);
        wake(lanes, sleepers, members.as_deref().unwrap_or_default());
    }
}
