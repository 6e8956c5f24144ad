//! The shared-memory barrier and all-reduce of the world team, in a job on one host.
//!
//! It only ever saves messages: a collective that it does not settle goes on by its schedule, which
//! finds and names what is wrong.

mod slots;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use farside_common::mapping::Mapping;

pub(crate) use slots::Contribution;
use slots::{MAX_MEMBERS, Member, Vote};

use super::Signature;
use crate::lane::{Counter, Lanes};
use crate::memory::Span;
use crate::setup::Topology;
use crate::sync::{SpinGuard, SpinLock};

/// How often a call looks for the others before it makes a handle that can wait for them.
const LOOKS: u32 = 16;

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

pub(crate) struct SharedBarrier {
    participation: SpinLock<Option<Participation>>,
    /// Whether any collective is pending.
    is_waiting: AtomicBool,
    /// 0 in a job that never had one.
    looks: u32,
}

impl SharedBarrier {
    /// The bytes that all ranks must map, if this job can have one.
    pub fn size(topology: &Topology) -> Option<usize> {
        let size = topology.size;
        let fits = topology.local_peers.len() == size && (2..=MAX_MEMBERS).contains(&size);
        fits.then(|| 8 * Member::words(size))
    }

    /// Either all ranks have the `pages`, or none has.
    pub fn new(topology: &Topology, pages: Option<Mapping>) -> Self {
        let looks = if topology.is_oversubscribed { 1 } else { LOOKS };
        Self {
            looks: if pages.is_some() { looks } else { 0 },
            participation: SpinLock::new(pages.map(|pages| Participation {
                pages,
                member: Member::new(topology.rank, topology.size),
                pending: VecDeque::new(),
                sleepers: 0,
            })),
            is_waiting: AtomicBool::new(false),
        }
    }

    /// Hold the result while a collective takes its place in the order.
    #[inline]
    pub fn lock(&self) -> Option<BarrierGuard<'_>> {
        (self.looks > 0).then(|| self.guard(self.participation.lock()))?
    }

    #[inline]
    fn guard<'a>(&'a self, held: SpinGuard<'a, Option<Participation>>) -> Option<BarrierGuard<'a>> {
        held.is_some().then_some(BarrierGuard {
            barrier: self,
            held,
        })
    }

    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }

    /// Resumes a collective that is now decided, and says whether there was one.
    pub fn poll(&self, lanes: &impl Lanes) -> bool {
        let Some(mut guard) = self
            .participation
            .try_lock()
            .and_then(|held| self.guard(held))
        else {
            return false;
        };
        let Some((decided, values)) = guard.participation().advance() else {
            return false;
        };
        guard.unlock(lanes);
        resume(lanes, decided, values);
        true
    }

    /// Asks to be woken through the first lane, and says whether it is safe to sleep.
    pub fn arm(&self) -> bool {
        let arm = |it: &Participation| Some(it.member.arm(words(&it.pages), &it.first()?));
        self.participation.lock().as_ref().and_then(arm) != Some(false)
    }

    /// The ranks that the first pending collective is waiting for.
    pub fn absent(&self) -> Vec<usize> {
        let absent = |it: &Participation| Some(it.member.absent(words(&it.pages), &it.first()?));
        (self.participation.lock().as_ref().and_then(absent)).unwrap_or_default()
    }

    /// The place in the order and the signature of the first pending collective.
    pub fn first_pending(&self) -> Option<(u64, Signature)> {
        let participation = self.participation.lock();
        let first = participation.as_ref()?.pending.front()?;
        Some((first.contribution.sequence, first.signature))
    }

    /// For good, since a rank has failed or this one is ending. The schedules report that.
    pub fn leave(&self, lanes: &impl Lanes) {
        let Some(mut left) = self.participation.lock().take() else {
            return;
        };
        self.is_waiting.store(false, Relaxed);
        let mut values = left.first().and_then(|it| left.conclude(&it)).flatten();
        wake(lanes, left.sleepers | left.member.leave(words(&left.pages)));
        (left.pending.into_iter()).for_each(|pending| resume(lanes, pending, values.take()));
    }
}

fn resume(lanes: &impl Lanes, pending: Pending, values: Values) {
    (pending.resume)(values);
    lanes.counts(0).add_shared(Counter::CollectivesHandled, 1);
}

/// What was held back for a fuller packet leaves too.
#[inline]
fn wake(lanes: &impl Lanes, mut sleepers: u64) {
    lanes.with(0, |lane| {
        while sleepers != 0 {
            lane.wake(sleepers.trailing_zeros() as usize);
            sleepers &= sleepers - 1;
        }
        lane.flush();
    });
}

/// The barrier, locked. Each way to end it unlocks.
pub(crate) struct BarrierGuard<'a> {
    barrier: &'a SharedBarrier,
    held: SpinGuard<'a, Option<Participation>>,
}

impl BarrierGuard<'_> {
    #[inline]
    fn participation(&mut self) -> &mut Participation {
        self.held.as_mut().expect("only a member gets a guard")
    }

    /// The collective at `sequence` goes by its schedule.
    pub fn decline(mut self, lanes: &impl Lanes, sequence: u64) {
        let participation = self.participation();
        match participation.pending.back_mut() {
            Some(last) => last.declines_below = Some(sequence + 1),
            None => participation.decline_below(sequence + 1),
        }
        self.unlock(lanes);
    }

    /// Posts `contribution` if it is next. Gives the guard back unless the outcome comes at once.
    #[inline]
    pub fn enter(
        mut self,
        lanes: &impl Lanes,
        contribution: &Contribution,
    ) -> Result<Values, Self> {
        let (looks, participation) = (self.barrier.looks, self.participation());
        if !participation.pending.is_empty() {
            return Err(self);
        }
        participation.post(contribution);
        for _ in 0..looks {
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
        // `finish` waits for it as for a message.
        lanes.counts(0).add_shared(Counter::CollectivesSent, 1);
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
        let participation = self.participation();
        let sleepers = std::mem::take(&mut participation.sleepers);
        let is_waiting = !participation.pending.is_empty();
        self.barrier.is_waiting.store(is_waiting, Relaxed);
        drop(self);
        wake(lanes, sleepers);
    }
}
