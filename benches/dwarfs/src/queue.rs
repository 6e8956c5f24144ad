//! A work-stealing queue of numbered units, each claimed exactly once, through remote atomics.
//!
//! A share has one word on its worker's rank. The low half counts the units taken from the front,
//! by the worker's own threads, and the high half those taken from the back, by others. A single
//! `fetch_add` therefore claims units, and its result says which of them were still there.

use std::ops::Range;

use anyhow::Result;
use farside::{Atomic, Group, Segment};

use crate::{
    executor::{Executor, WorkerThread},
    weights,
};

/// Leaves the counts ample room for the claims that come too late.
pub const MAX_UNITS: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Each worker has a share. Once through it, it steals from whoever is furthest behind.
    ByWeight,
    /// Everybody takes from one shared queue, on rank 0.
    OnDemand,
}

pub struct WorkQueue {
    policy: Policy,
    units: usize,
    words: Segment<u64>,
    shares: Vec<Range<usize>>,
}

/// A share's word, and what it has left.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ShareState {
    taken_by_owner: usize,
    left: Range<usize>,
}

impl ShareState {
    fn of(share: &Range<usize>, word: u64) -> Self {
        let (front, back) = (word as u32 as usize, (word >> 32) as usize);
        Self {
            taken_by_owner: front,
            left: share.start + front..share.end.saturating_sub(back),
        }
    }

    /// How long the owner will be busy, as a multiple of the time so far.
    fn time_left(&self) -> f64 {
        (self.left.len() as f64 + 1.0) / (self.taken_by_owner as f64 + 0.5)
    }

    /// Whether a thread that has done so many units would finish one more before the owner is done.
    fn needs_help(&self, done: usize) -> bool {
        !self.left.is_empty() && self.time_left() * done.max(1) as f64 > 1.0
    }

    /// Whether the other threads would empty the shared queue before one that has done so many
    /// units finishes its next. Never true of a thread that has done the average, so some go on.
    fn is_better_left(&self, done: usize, batch: usize, threads: usize) -> bool {
        let (taken, done) = (self.taken_by_owner as f64, done as f64);
        let theirs = self.left.len() as f64 / (taken - done) + threads as f64 / taken;
        let mine = batch.min(self.left.len()) as f64 / done;
        done > 0.0 && done * (threads as f64) < taken && mine > theirs
    }
}

impl WorkQueue {
    /// Collective.
    pub fn new(executor: &Executor, policy: Policy, units: usize) -> Result<Self> {
        assert!(units <= MAX_UNITS);
        Ok(Self {
            policy,
            units,
            words: executor.job().alloc(executor.workers().len()).wait()?,
            shares: Vec::new(),
        })
    }

    /// Puts all units back, in shares by the executor's present weights.
    pub fn reset(&mut self, executor: &Executor) -> Result<()> {
        let weights = match self.policy {
            Policy::ByWeight => executor.weights.as_slice(),
            Policy::OnDemand => &[1.0],
        };
        self.shares = weights::shares(weights, self.units);
        Ok(self.words.write(0, &vec![0; self.words.len()])?)
    }

    /// What one thread claims its units through, up to `batch` at a time.
    pub fn consumer<'a>(&'a self, executor: &'a Executor, batch: usize) -> Consumer<'a> {
        Consumer {
            queue: self,
            executor,
            batch,
            done: 0,
            own_share_is_gone: false,
            reserved: None,
            stealing_from: None,
            upcoming: None,
        }
    }
}

pub struct Consumer<'a> {
    queue: &'a WorkQueue,
    executor: &'a Executor,
    batch: usize,
    done: usize,
    own_share_is_gone: bool,
    reserved: Option<Range<usize>>,
    stealing_from: Option<(usize, ShareState)>,
    upcoming: Option<usize>,
}

impl Consumer<'_> {
    /// The units to do now; `None` once this thread is of no more use.
    pub fn take(&mut self, thread: &mut WorkerThread) -> Result<Option<Range<usize>>> {
        let (worker, takes_part) = (thread.worker(), thread.weight() > 0.0);
        if !takes_part || thread.abandoned() {
            return Ok(None);
        }
        let units = thread.communicate(|| match self.queue.policy {
            Policy::OnDemand => self.take_from_shared(),
            Policy::ByWeight => match self.take_front(worker)? {
                None if self.executor.rebalances() => self.steal(),
                own => Ok(own.map(|(units, _)| units)),
            },
        })?;
        self.done += units.as_ref().map_or(0, Range::len);
        Ok(units)
    }

    /// A unit that this thread's worker will probably do next, and may fetch the data for.
    pub fn upcoming(&self) -> Option<usize> {
        self.upcoming
    }

    fn word(&self, share: usize) -> Atomic<'_, u64> {
        self.queue
            .words
            .at(self.executor.workers()[share].rank)
            .atomic(share)
    }

    /// Units from the front of a share, and how many are left after them.
    fn take_front(&mut self, share: usize) -> Result<Option<(Range<usize>, usize)>> {
        if self.own_share_is_gone {
            return Ok(None);
        }
        let word = self.word(share).fetch_add(self.batch as u64).wait()?;
        let left = ShareState::of(&self.queue.shares[share], word).left;
        let end = left.end.min(left.start + self.batch);
        self.own_share_is_gone = end == left.end;
        self.upcoming = (end..left.end).nth(self.executor.workers()[share].threads - 1);
        Ok((!left.is_empty()).then(|| (left.start..end, left.end - end)))
    }

    /// Claims one step ahead while there is plenty, as nothing else tells what to fetch next.
    fn take_from_shared(&mut self) -> Result<Option<Range<usize>>> {
        let plenty = 4 * self.executor.threads() * self.batch;
        let (units, left) = match self.reserved.take() {
            Some(units) => (units.clone(), self.queue.units - units.end),
            None if self.would_hold_up_the_rest()? => return Ok(None),
            None => match self.take_front(0)? {
                Some(taken) => taken,
                None => return Ok(None),
            },
        };
        if left > plenty {
            self.reserved = self.take_front(0)?.map(|(units, _)| units);
        }
        self.upcoming = self.reserved.as_ref().map(|units| units.start);
        Ok(Some(units))
    }

    fn would_hold_up_the_rest(&self) -> Result<bool> {
        if self.done == 0 || self.own_share_is_gone {
            return Ok(false);
        }
        let state = ShareState::of(&self.queue.shares[0], self.word(0).load().wait()?);
        Ok(state.is_better_left(self.done, self.batch, self.executor.threads()))
    }

    fn steal(&mut self) -> Result<Option<Range<usize>>> {
        loop {
            let known = self
                .stealing_from
                .take()
                .filter(|(_, seen)| seen.needs_help(self.done));
            let found = known.map_or_else(|| self.furthest_behind(), |known| Ok(Some(known)))?;
            let Some((share, seen)) = found else {
                return Ok(None);
            };
            let wanted = self.batch.min(seen.left.len().div_ceil(2));
            let word = self.word(share).fetch_add((wanted as u64) << 32).wait()?;
            let mut state = ShareState::of(&self.queue.shares[share], word);
            let Range { start, end } = state.left;
            if start < end {
                let cut = end.saturating_sub(wanted).max(start);
                state.left.end = cut;
                self.upcoming = state.left.clone().next_back();
                self.stealing_from = Some((share, state));
                return Ok(Some(cut..end));
            }
        }
    }

    fn furthest_behind(&self) -> Result<Option<(usize, ShareState)>> {
        let shares = &self.queue.shares;
        let words: Group<u64> = (0..shares.len())
            .map(|share| self.word(share).load())
            .collect();
        let state = shares
            .iter()
            .zip(words.wait()?)
            .map(|(share, word)| ShareState::of(share, word));
        let behind = state
            .enumerate()
            .filter(|(_, seen)| seen.needs_help(self.done));
        Ok(behind.max_by(|(_, a), (_, b)| a.time_left().total_cmp(&b.time_left())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_would_finish_first_helps() {
        let after = |front: u64, back: u64| ShareState::of(&(100..200), back << 32 | front);
        assert_eq!(after(90, 7).left, 190..193);
        assert!(after(90, 7).needs_help(90));
        assert!(!after(90, 7).needs_help(2));
        assert!(after(3, 0).needs_help(1));
        assert!(!after(60, 40).needs_help(1000) && !after(500, 300).needs_help(1000));
    }

    #[test]
    fn only_a_slow_thread_leaves_the_end_of_the_queue_to_the_others() {
        let leaves =
            |taken, done, threads| ShareState::of(&(0..64), taken).is_better_left(done, 1, threads);
        assert!(leaves(62, 10, 2) && !leaves(50, 8, 2) && !leaves(63, 0, 2));
        for threads in 1..70 {
            assert!((1..64).all(|taken| !leaves(
                taken,
                (taken as usize).div_ceil(threads),
                threads
            )));
        }
    }
}
