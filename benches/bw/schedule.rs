//! Which pairs are measured, which of them at the same time, and on which cores.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use crate::row::Pair;

/// Pairs that run at the same time. No rank is in two of them.
pub type Round = Vec<Pair>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Pairs {
    /// From rank 0 to rank 1
    One,
    /// Every ordered pair, as many at a time as there are ranks for
    Stride,
    /// Every ordered pair, alone on the network
    Serial,
    /// Seeded random pairings, for jobs too big for all pairs
    Random,
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub pairs: Pairs,
    pub ranks: usize,
    /// A pair stands for both of its directions.
    pub bidir: bool,
    pub pairings: usize,
    pub seed: u64,
}

impl Schedule {
    pub fn rounds(&self) -> Vec<Round> {
        let strides = || (1..self.ranks).flat_map(|stride| stride_rounds(self.ranks, stride));
        let mut rounds: Vec<Round> = match self.pairs {
            Pairs::One => vec![vec![Pair::new(0, 1)]],
            Pairs::Stride => strides().collect(),
            Pairs::Serial => strides().flatten().map(|pair| vec![pair]).collect(),
            Pairs::Random => self.random_rounds(),
        };
        if self.bidir || self.pairs == Pairs::Random {
            let mut taken = HashSet::new();
            for round in &mut rounds {
                round.retain(|&pair| {
                    !(self.bidir && taken.contains(&pair.reversed())) && taken.insert(pair)
                });
            }
        }
        rounds.retain(|round| !round.is_empty());
        rounds
    }

    /// The ranks that `rank` is paired with at some time.
    pub fn partners(&self, rank: usize) -> BTreeSet<usize> {
        let ranks: Vec<usize> = match self.pairs {
            Pairs::Stride | Pairs::Serial => (0..self.ranks).collect(),
            Pairs::One | Pairs::Random => {
                let pairs = self.rounds().into_iter().flatten().map(Pair::ranks);
                pairs
                    .filter(|ranks| ranks.contains(&rank))
                    .flatten()
                    .collect()
            }
        };
        ranks.into_iter().filter(|&other| other != rank).collect()
    }

    /// The rows that a scheduled pair fills in.
    pub fn directions(&self, pair: Pair) -> impl Iterator<Item = Pair> + use<> {
        [pair, pair.reversed()]
            .into_iter()
            .take(1 + usize::from(self.bidir))
    }

    /// Each pairing gives two rounds, one for each direction.
    fn random_rounds(&self) -> Vec<Round> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut order: Vec<usize> = (0..self.ranks).collect();
        let mut rounds = Vec::new();
        for _ in 0..self.pairings {
            random.shuffle(&mut order);
            let there: Round = order
                .chunks_exact(2)
                .map(|two| Pair::new(two[0], two[1]))
                .collect();
            let back = there.iter().map(|pair| pair.reversed()).collect();
            rounds.extend([there, back]);
        }
        rounds
    }
}

/// A stride links the ranks into cycles. The links of a cycle alternate between two rounds, and
/// the one that closes an odd cycle needs a third.
fn stride_rounds(ranks: usize, stride: usize) -> [Round; 3] {
    let mut rounds = [const { Round::new() }; 3];
    let mut visited = vec![false; ranks];
    for first in 0..ranks {
        let (mut src, mut position) = (first, 0);
        while !std::mem::replace(&mut visited[src], true) {
            let dst = (src + stride) % ranks;
            let closes_odd_cycle = dst == first && position % 2 == 0;
            rounds[if closes_odd_cycle { 2 } else { position % 2 }].push(Pair::new(src, dst));
            (src, position) = (dst, position + 1);
        }
    }
    rounds
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(pairs: Pairs, ranks: usize, bidir: bool) -> Schedule {
        Schedule {
            pairs,
            ranks,
            bidir,
            pairings: 8,
            seed: 1,
        }
    }

    /// Checks that rounds are disjoint and that no row is filled twice; counts the rows.
    fn rows_filled(schedule: Schedule) -> usize {
        let ranks = schedule.ranks;
        let mut filled = vec![false; ranks * ranks];
        let mut last_round = vec![usize::MAX; ranks];
        for (number, round) in schedule.rounds().into_iter().enumerate() {
            for pair in round {
                for rank in pair.ranks() {
                    assert_ne!(std::mem::replace(&mut last_round[rank], number), number);
                }
                for Pair { src, dst } in schedule.directions(pair) {
                    assert!(!std::mem::replace(&mut filled[src * ranks + dst], true));
                }
            }
        }
        filled.into_iter().filter(|&filled| filled).count()
    }

    #[test]
    fn strides_cover_each_ordered_pair_once_in_disjoint_rounds() {
        for ranks in 2..=200 {
            let stride = schedule(Pairs::Stride, ranks, false);
            assert_eq!(rows_filled(stride), ranks * (ranks - 1), "{ranks} ranks");
        }
    }

    #[test]
    fn a_round_holds_one_stride_and_strides_ascend() {
        let rounds = schedule(Pairs::Stride, 12, false).rounds();
        let stride = |pair: &Pair| (pair.dst + 12 - pair.src) % 12;
        assert!(rounds.iter().flatten().map(stride).is_sorted());
        assert!(
            rounds
                .iter()
                .all(|round| round.iter().all(|pair| stride(pair) == stride(&round[0])))
        );
        // Strides 4 and 8 make triangles, which take three rounds.
        assert_eq!(rounds.len(), 11 * 2 + 2);
    }

    #[test]
    fn serial_and_bidirectional_schedules_fill_every_row_once() {
        for ranks in 2..=24 {
            for (pairs, bidir) in [
                (Pairs::Serial, false),
                (Pairs::Serial, true),
                (Pairs::Stride, true),
            ] {
                assert_eq!(
                    rows_filled(schedule(pairs, ranks, bidir)),
                    ranks * (ranks - 1)
                );
            }
            assert!(
                schedule(Pairs::Serial, ranks, false)
                    .rounds()
                    .iter()
                    .all(|round| round.len() == 1)
            );
        }
    }

    #[test]
    fn random_pairings_follow_their_seed_and_never_repeat() {
        for ranks in [2, 3, 7, 100, 1001] {
            let random = schedule(Pairs::Random, ranks, false);
            assert_eq!(
                rows_filled(random),
                rows_filled(Schedule {
                    bidir: true,
                    ..random
                })
            );
            assert_eq!(random.rounds(), random.rounds());
        }
        let random = schedule(Pairs::Random, 100, false);
        assert_ne!(random.rounds(), Schedule { seed: 2, ..random }.rounds());
        assert!((0..100).all(|rank| (5..=8).contains(&random.partners(rank).len())));
    }
}
