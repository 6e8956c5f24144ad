//! The shared words of the barrier: a slot for each member, which all the others read.
//!
//! For each of their common collectives, in order, a member either posts a contribution or declines.
//! It posts only once it knows the outcome of its last. All who post reach the same outcome.
//!
//! Slots are double-buffered, and all change side after each agreement. So a contribution that was
//! agreed stays until everyone has posted the next, and so has read it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::transport::Word;

/// The most members: one for each bit of the word that says who sleeps.
pub(crate) const MAX_MEMBERS: usize = u64::BITS as usize;
/// What a contribution can carry and still fit a cache line.
const VALUE_WORDS: usize = 6;

/// Words that are written apart are this far apart, as some processors fetch lines in pairs.
const GAP: usize = 16;
const SLEEPERS: usize = 0;
const SOMEONE_LEFT: usize = 1;

#[derive(Clone, Copy)]
pub(crate) struct Contribution {
    /// The collective's place in the order.
    pub(super) sequence: u64,
    fingerprint: u64,
    value: [u64; VALUE_WORDS],
    /// How much of `value` counts. It follows from the fingerprint.
    words: usize,
}

impl Contribution {
    /// `bytes` must [fit](Self::fits).
    #[inline(always)]
    pub fn new(sequence: u64, fingerprint: u64, bytes: &[u8]) -> Self {
        let (mut value, words) = ([0; VALUE_WORDS], bytes.len().div_ceil(8));
        bytemuck::cast_slice_mut(&mut value)[..bytes.len()].copy_from_slice(bytes);
        Self {
            sequence,
            fingerprint,
            value,
            words,
        }
    }

    #[inline(always)]
    pub fn fits(bytes: &[u8]) -> bool {
        bytes.len() <= 8 * VALUE_WORDS
    }

    /// The seal includes the sequence, so that half of a later contribution does not match.
    #[inline(always)]
    fn stamp_and_seal(&self) -> [u64; 2] {
        [self.sequence + 1, self.fingerprint ^ self.sequence]
    }
}

/// What one member has said of a collective.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vote {
    Absent,
    Agrees,
    Declines,
}

/// The members who must be woken, a bit for each.
type Sleepers = u64;

/// One member's view of the slots.
pub(crate) struct Member {
    rank: usize,
    size: usize,
    side: usize,
}

impl Member {
    pub fn new(rank: usize, size: usize) -> Self {
        Self {
            rank,
            size,
            side: 0,
        }
    }

    pub fn words(size: usize) -> usize {
        Self::declined(size)
    }

    /// The word that says below which sequence `rank` will post nothing more.
    #[inline(always)]
    fn declined(rank: usize) -> usize {
        GAP * (1 + 3 * rank)
    }

    #[inline(always)]
    fn place<'a, W>(&self, slots: &'a [W], rank: usize) -> &'a [W] {
        &slots[Self::declined(rank) + GAP * (1 + self.side)..][..2 + VALUE_WORDS]
    }

    /// Only the member that decides a collective wakes the others.
    #[inline]
    pub fn post<W: Word>(&self, slots: &[W], contribution: &Contribution) -> Sleepers {
        if slots[SOMEONE_LEFT].load(Relaxed) != 0 {
            // Its last contribution may still be up, though that collective has failed there.
            return self.decline_below(slots, contribution.sequence + 1);
        }
        let (place, [stamp, seal]) = (self.place(slots, self.rank), contribution.stamp_and_seal());
        for (slot, &word) in place[2..]
            .iter()
            .zip(&contribution.value[..contribution.words])
        {
            slot.store(word, Relaxed);
        }
        place[1].store(seal, Relaxed);
        place[0].store(stamp, Release);
        W::fence();
        match self.has_sleepers(slots) && self.outcome(slots, contribution) != Vote::Absent {
            true => self.take_sleepers(slots),
            false => 0,
        }
    }

    /// This member declines whatever it has not posted below `sequence`.
    pub fn decline_below<W: Word>(&self, slots: &[W], sequence: u64) -> Sleepers {
        slots[Self::declined(self.rank)].store(sequence, Release);
        W::fence();
        match self.has_sleepers(slots) {
            true => self.take_sleepers(slots),
            false => 0,
        }
    }

    /// For good. No member posts after seeing this.
    pub fn leave<W: Word>(&self, slots: &[W]) -> Sleepers {
        slots[SOMEONE_LEFT].store(1, Relaxed);
        self.decline_below(slots, u64::MAX)
    }

    #[inline]
    fn has_sleepers<W: Word>(&self, slots: &[W]) -> bool {
        slots[SLEEPERS].load(Relaxed) & !(1 << self.rank) != 0
    }

    fn take_sleepers<W: Word>(&self, slots: &[W]) -> Sleepers {
        let (own, all) = (1 << self.rank, u64::MAX >> (MAX_MEMBERS - self.size));
        slots[SLEEPERS].fetch_and(own, SeqCst) & all & !own
    }

    /// Asks to be woken, and says whether `contribution` is still undecided.
    pub fn arm<W: Word>(&self, slots: &[W], contribution: &Contribution) -> bool {
        slots[SLEEPERS].fetch_or(1 << self.rank, SeqCst);
        W::fence();
        self.outcome(slots, contribution) == Vote::Absent
    }

    #[inline(always)]
    fn vote<W: Word>(&self, slots: &[W], contribution: &Contribution, rank: usize) -> Vote {
        // In this order, a contribution that was posted before declining is not missed.
        let has_declined = slots[Self::declined(rank)].load(Acquire) > contribution.sequence;
        let (place, [stamp, seal]) = (self.place(slots, rank), contribution.stamp_and_seal());
        match place[0].load(Acquire) == stamp {
            true if place[1].load(Relaxed) == seal => Vote::Agrees,
            false if !has_declined => Vote::Absent,
            _ => Vote::Declines,
        }
    }

    /// The votes of all members together, on the contribution that this one has posted.
    #[inline]
    pub fn outcome<W: Word>(&self, slots: &[W], contribution: &Contribution) -> Vote {
        let mut outcome = Vote::Agrees;
        for rank in 0..self.size {
            match self.vote(slots, contribution, rank) {
                Vote::Declines => return Vote::Declines,
                Vote::Absent => outcome = Vote::Absent,
                Vote::Agrees => {}
            }
        }
        outcome
    }

    pub fn absent<W: Word>(&self, slots: &[W], contribution: &Contribution) -> Vec<usize> {
        let is_absent = |&rank: &usize| self.vote(slots, contribution, rank) == Vote::Absent;
        (0..self.size).filter(is_absent).collect()
    }

    /// Ends a collective on which all agree, and returns their values in rank order. One that was
    /// declined is ended by declining it too.
    #[inline]
    pub fn collect<W: Word>(&mut self, slots: &[W], contribution: &Contribution) -> Vec<u64> {
        let mut values = Vec::with_capacity(self.size * contribution.words);
        for rank in 0..self.size {
            let value = &self.place(slots, rank)[2..][..contribution.words];
            values.extend(value.iter().map(|word| word.load(Relaxed)));
        }
        self.side ^= 1;
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contribution(sequence: u64, fingerprint: u64, rank: usize) -> Contribution {
        Contribution {
            sequence,
            fingerprint,
            value: [100 * sequence + rank as u64; VALUE_WORDS],
            words: 1,
        }
    }

    fn real_slots(size: usize) -> Vec<std::sync::atomic::AtomicU64> {
        (0..Member::words(size)).map(|_| 0.into()).collect()
    }

    #[test]
    fn members_at_any_pace_agree_exactly_when_all_post_the_same() {
        const ROUNDS: u64 = 40;
        for seed in 0..300 {
            let (mut random, size) = (fastrand::Rng::with_seed(seed), 2 + seed as usize % 4);
            let slots = real_slots(size);
            // By sequence and rank: a fingerprint, or 0 to decline.
            let mut choice = || [0, 1, 2, 2, 2, 2, 2, 2, 2, 2][random.usize(..10)];
            let calls: Vec<Vec<u64>> = (0..ROUNDS)
                .map(|_| (0..size).map(|_| choice()).collect())
                .collect();
            let start = |rank| (Member::new(rank, size), 0, false);
            let mut members: Vec<_> = (0..size).map(start).collect();
            for _ in 0..5000 {
                let rank = random.usize(..size);
                let (member, sequence, has_posted) = &mut members[rank];
                let Some(calls) = calls.get(*sequence as usize) else {
                    continue;
                };
                let mine = contribution(*sequence, calls[rank], rank);
                if calls[rank] != 0 && !std::mem::replace(has_posted, true) {
                    member.post(&slots, &mine);
                    continue;
                }
                let is_unanimous = calls.iter().all(|&call| call != 0 && call == calls[0]);
                match has_posted.then(|| member.outcome(&slots, &mine)) {
                    Some(Vote::Absent) => continue,
                    Some(Vote::Agrees) => {
                        assert!(is_unanimous, "seed {seed}");
                        let expected = (0..size as u64).map(|rank| 100 * *sequence + rank);
                        assert!(expected.eq(member.collect(&slots, &mine)), "seed {seed}");
                    }
                    Some(Vote::Declines) | None => {
                        assert!(!is_unanimous, "seed {seed}");
                        member.decline_below(&slots, *sequence + 1);
                    }
                }
                (*sequence, *has_posted) = (*sequence + 1, false);
            }
            assert!(members.iter().all(|member| member.1 == ROUNDS), "{seed}");
        }
    }

    #[test]
    fn no_one_agrees_later_to_a_contribution_whose_member_has_left() {
        let slots = real_slots(3);
        let members = [0, 1, 2].map(|rank| Member::new(rank, 3));
        members[0].post(&slots, &contribution(0, 7, 0));
        members[1].post(&slots, &contribution(0, 7, 1));
        members[0].leave(&slots);
        members[2].post(&slots, &contribution(0, 7, 2));
        for rank in [1, 2] {
            assert!(members[rank].outcome(&slots, &contribution(0, 7, rank)) == Vote::Declines);
        }
    }

    #[cfg(farside_loom)]
    fn modelled_slots(size: usize) -> loom::sync::Arc<Vec<loom::sync::atomic::AtomicU64>> {
        let words = (0..Member::words(size)).map(|_| loom::sync::atomic::AtomicU64::new(0));
        loom::sync::Arc::new(words.collect())
    }

    #[cfg(farside_loom)]
    #[test]
    fn loom_a_member_that_sleeps_is_woken_by_a_post_or_a_decline() {
        for posts in [true, false] {
            loom::model(move || {
                let slots = modelled_slots(2);
                let other = loom::thread::spawn({
                    let (slots, member) = (slots.clone(), Member::new(1, 2));
                    move || match posts {
                        true => member.post(&slots, &contribution(0, 7, 1)),
                        false => member.decline_below(&slots, 1),
                    }
                });
                let (member, mine) = (Member::new(0, 2), contribution(0, 7, 0));
                member.post(&slots, &mine);
                let sleeps = member.arm(&slots, &mine);
                assert!(other.join().unwrap() == 1 || !sleeps);
            });
        }
    }

    #[cfg(farside_loom)]
    #[test]
    fn loom_half_a_later_contribution_never_passes_for_agreement() {
        loom::model(|| {
            let slots = modelled_slots(2);
            let (member, mine) = (Member::new(0, 2), contribution(0, 7, 0));
            member.post(&slots, &mine);
            let other = loom::thread::spawn({
                let (slots, member) = (slots.clone(), Member::new(1, 2));
                move || {
                    member.post(&slots, &contribution(0, 9, 1));
                    member.decline_below(&slots, 1);
                    member.post(&slots, &contribution(1, 7, 1));
                }
            });
            assert!(member.outcome(&slots, &mine) != Vote::Agrees);
            other.join().unwrap();
            assert!(member.outcome(&slots, &mine) == Vote::Declines);
        });
    }
}
