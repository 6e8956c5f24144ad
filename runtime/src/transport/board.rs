//! A notice board in shared words, where the ranks of one host meet without a message.
//!
//! For each of their common collectives, in order, a member either posts a notice or passes. It posts
//! only once it knows the verdict on its last notice. All who post reach the same verdict.
//!
//! A member has two places for notices, and all change place after each agreement. So a notice
//! that was agreed stays until everyone has posted the next, and so has read it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::ring::Word;

/// The most members: one for each bit of the word that says who sleeps.
pub(crate) const MAX_MEMBERS: usize = u64::BITS as usize;
/// What a notice can carry and still fit a cache line.
pub(crate) const VALUE_WORDS: usize = 6;

/// Words that are written apart are this far apart, as some processors fetch lines in pairs.
const GAP: usize = 16;
const SLEEPERS: usize = 0;
const SOMEONE_LEFT: usize = 1;

#[derive(Clone, Copy)]
pub(crate) struct Notice {
    /// The collective's place in the order.
    pub sequence: u64,
    pub fingerprint: u64,
    pub value: [u64; VALUE_WORDS],
    /// How much of `value` counts. It follows from the fingerprint.
    pub words: usize,
}

impl Notice {
    /// The sequence comes first. It is in the second too, in case a reader meets half a later notice.
    #[inline(always)]
    fn heading(&self) -> [u64; 2] {
        [self.sequence + 1, self.fingerprint ^ self.sequence]
    }
}

/// What one member has said of a collective.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stance {
    Absent,
    Agrees,
    Declines,
}

/// The members who must be woken, a bit for each.
type Sleepers = u64;

/// One member's hand on the board.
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

    pub fn board_words(size: usize) -> usize {
        Self::passed(size)
    }

    /// The word that says below which sequence `rank` will post nothing more.
    #[inline(always)]
    fn passed(rank: usize) -> usize {
        GAP * (1 + 3 * rank)
    }

    #[inline(always)]
    fn place<'a, W>(&self, board: &'a [W], rank: usize) -> &'a [W] {
        &board[Self::passed(rank) + GAP * (1 + self.side)..][..2 + VALUE_WORDS]
    }

    /// Only the member that decides a collective wakes the others.
    #[inline]
    pub fn post<W: Word>(&self, board: &[W], notice: &Notice) -> Sleepers {
        if board[SOMEONE_LEFT].load(Relaxed) != 0 {
            // Its last notice may still be up, though that collective has failed there.
            return self.pass_below(board, notice.sequence + 1);
        }
        let (place, [stamp, seal]) = (self.place(board, self.rank), notice.heading());
        for (slot, &word) in place[2..].iter().zip(&notice.value[..notice.words]) {
            slot.store(word, Relaxed);
        }
        place[1].store(seal, Relaxed);
        place[0].store(stamp, Release);
        W::fence();
        match self.has_sleepers(board) && self.verdict(board, notice) != Stance::Absent {
            true => self.take_sleepers(board),
            false => 0,
        }
    }

    /// This member declines whatever it has not posted below `sequence`.
    pub fn pass_below<W: Word>(&self, board: &[W], sequence: u64) -> Sleepers {
        board[Self::passed(self.rank)].store(sequence, Release);
        W::fence();
        match self.has_sleepers(board) {
            true => self.take_sleepers(board),
            false => 0,
        }
    }

    /// For good. No member posts after seeing this.
    pub fn leave<W: Word>(&self, board: &[W]) -> Sleepers {
        board[SOMEONE_LEFT].store(1, Relaxed);
        self.pass_below(board, u64::MAX)
    }

    #[inline]
    fn has_sleepers<W: Word>(&self, board: &[W]) -> bool {
        board[SLEEPERS].load(Relaxed) & !(1 << self.rank) != 0
    }

    fn take_sleepers<W: Word>(&self, board: &[W]) -> Sleepers {
        let (own, all) = (1 << self.rank, u64::MAX >> (MAX_MEMBERS - self.size));
        board[SLEEPERS].fetch_and(own, SeqCst) & all & !own
    }

    /// Asks to be woken, and says whether `notice` is still undecided.
    pub fn arm<W: Word>(&self, board: &[W], notice: &Notice) -> bool {
        board[SLEEPERS].fetch_or(1 << self.rank, SeqCst);
        W::fence();
        self.verdict(board, notice) == Stance::Absent
    }

    #[inline(always)]
    fn stance<W: Word>(&self, board: &[W], notice: &Notice, rank: usize) -> Stance {
        // In this order, a notice that was posted before passing is not missed.
        let has_passed = board[Self::passed(rank)].load(Acquire) > notice.sequence;
        let (place, [stamp, seal]) = (self.place(board, rank), notice.heading());
        match place[0].load(Acquire) == stamp {
            true if place[1].load(Relaxed) == seal => Stance::Agrees,
            false if !has_passed => Stance::Absent,
            _ => Stance::Declines,
        }
    }

    /// The stance of all members together, on the notice that this one has posted.
    #[inline]
    pub fn verdict<W: Word>(&self, board: &[W], notice: &Notice) -> Stance {
        let mut verdict = Stance::Agrees;
        for rank in 0..self.size {
            match self.stance(board, notice, rank) {
                Stance::Declines => return Stance::Declines,
                Stance::Absent => verdict = Stance::Absent,
                Stance::Agrees => {}
            }
        }
        verdict
    }

    pub fn absent<W: Word>(&self, board: &[W], notice: &Notice) -> Vec<usize> {
        let is_absent = |&rank: &usize| self.stance(board, notice, rank) == Stance::Absent;
        (0..self.size).filter(is_absent).collect()
    }

    /// Ends a collective on which all agree, and returns their values in rank order. One that was
    /// declined is ended by passing it.
    #[inline]
    pub fn collect<W: Word>(&mut self, board: &[W], notice: &Notice) -> Vec<u64> {
        let mut values = Vec::with_capacity(self.size * notice.words);
        for rank in 0..self.size {
            let value = &self.place(board, rank)[2..][..notice.words];
            values.extend(value.iter().map(|word| word.load(Relaxed)));
        }
        self.side ^= 1;
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(sequence: u64, fingerprint: u64, rank: usize) -> Notice {
        Notice {
            sequence,
            fingerprint,
            value: [100 * sequence + rank as u64; VALUE_WORDS],
            words: 1,
        }
    }

    fn real_board(size: usize) -> Vec<std::sync::atomic::AtomicU64> {
        (0..Member::board_words(size)).map(|_| 0.into()).collect()
    }

    #[test]
    fn members_at_any_pace_agree_exactly_when_all_post_the_same() {
        const ROUNDS: u64 = 40;
        for seed in 0..300 {
            let (mut random, size) = (fastrand::Rng::with_seed(seed), 2 + seed as usize % 4);
            let board = real_board(size);
            // By sequence and rank: a fingerprint, or 0 to pass.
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
                let mine = notice(*sequence, calls[rank], rank);
                if calls[rank] != 0 && !std::mem::replace(has_posted, true) {
                    member.post(&board, &mine);
                    continue;
                }
                let is_unanimous = calls.iter().all(|&call| call != 0 && call == calls[0]);
                match has_posted.then(|| member.verdict(&board, &mine)) {
                    Some(Stance::Absent) => continue,
                    Some(Stance::Agrees) => {
                        assert!(is_unanimous, "seed {seed}");
                        let expected = (0..size as u64).map(|rank| 100 * *sequence + rank);
                        assert!(expected.eq(member.collect(&board, &mine)), "seed {seed}");
                    }
                    Some(Stance::Declines) | None => {
                        assert!(!is_unanimous, "seed {seed}");
                        member.pass_below(&board, *sequence + 1);
                    }
                }
                (*sequence, *has_posted) = (*sequence + 1, false);
            }
            assert!(members.iter().all(|member| member.1 == ROUNDS), "{seed}");
        }
    }

    #[test]
    fn no_one_agrees_later_to_a_notice_whose_member_has_left() {
        let board = real_board(3);
        let members = [0, 1, 2].map(|rank| Member::new(rank, 3));
        members[0].post(&board, &notice(0, 7, 0));
        members[1].post(&board, &notice(0, 7, 1));
        members[0].leave(&board);
        members[2].post(&board, &notice(0, 7, 2));
        for rank in [1, 2] {
            assert!(members[rank].verdict(&board, &notice(0, 7, rank)) == Stance::Declines);
        }
    }

    #[cfg(farside_loom)]
    fn modelled_board(size: usize) -> loom::sync::Arc<Vec<loom::sync::atomic::AtomicU64>> {
        let words = (0..Member::board_words(size)).map(|_| loom::sync::atomic::AtomicU64::new(0));
        loom::sync::Arc::new(words.collect())
    }

    #[cfg(farside_loom)]
    #[test]
    fn loom_a_member_that_sleeps_is_woken_by_a_post_or_a_pass() {
        for posts in [true, false] {
            loom::model(move || {
                let board = modelled_board(2);
                let other = loom::thread::spawn({
                    let (board, member) = (board.clone(), Member::new(1, 2));
                    move || match posts {
                        true => member.post(&board, &notice(0, 7, 1)),
                        false => member.pass_below(&board, 1),
                    }
                });
                let (member, mine) = (Member::new(0, 2), notice(0, 7, 0));
                member.post(&board, &mine);
                let sleeps = member.arm(&board, &mine);
                assert!(other.join().unwrap() == 1 || !sleeps);
            });
        }
    }

    #[cfg(farside_loom)]
    #[test]
    fn loom_half_a_later_notice_never_passes_for_agreement() {
        loom::model(|| {
            let board = modelled_board(2);
            let (member, mine) = (Member::new(0, 2), notice(0, 7, 0));
            member.post(&board, &mine);
            let other = loom::thread::spawn({
                let (board, member) = (board.clone(), Member::new(1, 2));
                move || {
                    member.post(&board, &notice(0, 9, 1));
                    member.pass_below(&board, 1);
                    member.post(&board, &notice(1, 7, 1));
                }
            });
            assert!(member.verdict(&board, &mine) != Stance::Agrees);
            other.join().unwrap();
            assert!(member.verdict(&board, &mine) == Stance::Declines);
        });
    }
}
