//! Handing out numbered units of work, each exactly once, through remote atomics.
//!
//! A share has one word on its worker's rank. The low half counts the units taken from the front,
//! by the worker's own threads, and the high half those taken from the back, by others. A single
//! `fetch_add` therefore claims units, and its result says which of them were still there.

use std::ops::Range;

use anyhow::Result;
use farside::{Atomic, Group, Segment};

use crate::{
    crew::{Crew, Hand},
    weights,
};

/// Leaves the counts ample room for the claims that come too late.
pub const MAX_UNITS: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Each worker has a share. Once through it, it helps whoever is furthest behind.
    ByWeight,
    /// Everybody takes from one pile, on rank 0.
    OnDemand,
}

pub struct Dealer {
    policy: Policy,
    units: usize,
    words: Segment<u64>,
    shares: Vec<Range<usize>>,
}

/// A share's word, and what it has left.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Progress {
    taken_by_owner: usize,
    left: Range<usize>,
}

impl Progress {
    fn of(share: &Range<usize>, word: u64) -> Self {
        let (front, back) = (word as u32 as usize, (word >> 32) as usize);
        Self {
            taken_by_owner: front,
            left: share.start + front..share.end.saturating_sub(back),
        }
    }

    /// How long the owner will be busy, as a multiple of the time so far.
    fn outlook(&self) -> f64 {
        (self.left.len() as f64 + 1.0) / (self.taken_by_owner as f64 + 0.5)
    }

    /// Whether a thread that has done so many units would finish one more before the owner is done.
    fn needs_help(&self, done: usize) -> bool {
        !self.left.is_empty() && self.outlook() * done.max(1) as f64 > 1.0
    }

    /// Whether the other threads at a pile would finish all of it before one that has done so many
    /// units finishes its next. A thread that has done the average never thinks so, so some go on.
    fn is_better_left(&self, done: usize, appetite: usize, threads: usize) -> bool {
        let (taken, done) = (self.taken_by_owner as f64, done as f64);
        let theirs = self.left.len() as f64 / (taken - done) + threads as f64 / taken;
        let mine = appetite.min(self.left.len()) as f64 / done;
        done > 0.0 && done * (threads as f64) < taken && mine > theirs
    }
}

impl Dealer {
    /// Collective.
    pub fn new(crew: &Crew, policy: Policy, units: usize) -> Result<Self> {
        assert!(units <= MAX_UNITS);
        Ok(Self {
            policy,
            units,
            words: crew.job().alloc(crew.workers().len()).wait()?,
            shares: Vec::new(),
        })
    }

    /// Puts all units back, in shares by the crew's present weights.
    pub fn reset(&mut self, crew: &Crew) -> Result<()> {
        let weights = match self.policy {
            Policy::ByWeight => crew.weights.as_slice(),
            Policy::OnDemand => &[1.0],
        };
        self.shares = weights::shares(weights, self.units);
        Ok(self.words.write(0, &vec![0; self.words.len()])?)
    }

    /// One thread's supply of units, up to `appetite` at a time.
    pub fn supply<'a>(&'a self, crew: &'a Crew, appetite: usize) -> Supply<'a> {
        Supply {
            dealer: self,
            crew,
            appetite,
            done: 0,
            own_share_is_gone: false,
            reserved: None,
            helping: None,
            upcoming: None,
        }
    }
}

pub struct Supply<'a> {
    dealer: &'a Dealer,
    crew: &'a Crew,
    appetite: usize,
    done: usize,
    own_share_is_gone: bool,
    reserved: Option<Range<usize>>,
    helping: Option<(usize, Progress)>,
    upcoming: Option<usize>,
}

impl Supply<'_> {
    /// The units to do now; `None` once this thread is of no more use.
    pub fn take(&mut self, hand: &mut Hand) -> Result<Option<Range<usize>>> {
        let (worker, takes_part) = (hand.worker(), hand.weight() > 0.0);
        if !takes_part || hand.abandoned() {
            return Ok(None);
        }
        let units = hand.communicate(|| match self.dealer.policy {
            Policy::OnDemand => self.take_from_pile(),
            Policy::ByWeight => match self.take_front(worker)? {
                None if self.crew.rebalances() => self.take_from_others(),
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
        self.dealer
            .words
            .at(self.crew.workers()[share].rank)
            .atomic(share)
    }

    /// Units from the front of a share, and how many are left after them.
    fn take_front(&mut self, share: usize) -> Result<Option<(Range<usize>, usize)>> {
        if self.own_share_is_gone {
            return Ok(None);
        }
        let word = self.word(share).fetch_add(self.appetite as u64).wait()?;
        let left = Progress::of(&self.dealer.shares[share], word).left;
        let end = left.end.min(left.start + self.appetite);
        self.own_share_is_gone = end == left.end;
        self.upcoming = (end..left.end).nth(self.crew.workers()[share].threads - 1);
        Ok((!left.is_empty()).then(|| (left.start..end, left.end - end)))
    }

    /// Claims one step ahead while there is plenty, as nothing else tells what to fetch next.
    fn take_from_pile(&mut self) -> Result<Option<Range<usize>>> {
        let plenty = 4 * self.crew.threads() * self.appetite;
        let (units, left) = match self.reserved.take() {
            Some(units) => (units.clone(), self.dealer.units - units.end),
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
        let pile = Progress::of(&self.dealer.shares[0], self.word(0).load().wait()?);
        Ok(pile.is_better_left(self.done, self.appetite, self.crew.threads()))
    }

    fn take_from_others(&mut self) -> Result<Option<Range<usize>>> {
        loop {
            let known = self
                .helping
                .take()
                .filter(|(_, seen)| seen.needs_help(self.done));
            let found = known.map_or_else(|| self.furthest_behind(), |known| Ok(Some(known)))?;
            let Some((share, seen)) = found else {
                return Ok(None);
            };
            let wanted = self.appetite.min(seen.left.len().div_ceil(2));
            let word = self.word(share).fetch_add((wanted as u64) << 32).wait()?;
            let mut progress = Progress::of(&self.dealer.shares[share], word);
            let Range { start, end } = progress.left;
            if start < end {
                let cut = end.saturating_sub(wanted).max(start);
                progress.left.end = cut;
                self.upcoming = progress.left.clone().next_back();
                self.helping = Some((share, progress));
                return Ok(Some(cut..end));
            }
        }
    }

    fn furthest_behind(&self) -> Result<Option<(usize, Progress)>> {
        let shares = &self.dealer.shares;
        let words: Group<u64> = (0..shares.len())
            .map(|share| self.word(share).load())
            .collect();
        let progress = shares
            .iter()
            .zip(words.wait()?)
            .map(|(share, word)| Progress::of(share, word));
        let needy = progress
            .enumerate()
            .filter(|(_, seen)| seen.needs_help(self.done));
        Ok(needy.max_by(|(_, a), (_, b)| a.outlook().total_cmp(&b.outlook())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_would_finish_first_helps() {
        let after = |front: u64, back: u64| Progress::of(&(100..200), back << 32 | front);
        assert_eq!(after(90, 7).left, 190..193);
        assert!(after(90, 7).needs_help(90));
        assert!(!after(90, 7).needs_help(2));
        assert!(after(3, 0).needs_help(1));
        assert!(!after(60, 40).needs_help(1000) && !after(500, 300).needs_help(1000));
    }

    #[test]
    fn only_a_slow_thread_leaves_the_end_of_a_pile_to_the_others() {
        let leaves =
            |taken, done, threads| Progress::of(&(0..64), taken).is_better_left(done, 1, threads);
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
