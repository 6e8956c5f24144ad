//! Which pairs are measured, which of them at the same time, and on which cores.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::row::Pair;

/// Pairs that run at the same time. No rank is in two of them.
pub type Round = Vec<Pair>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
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
    /// The first half of the hosts to the second, all at once, and back; then each of those pairs alone
    Bisection,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub pairs: Pairs,
    pub ranks: usize,
    /// A pair stands for both of its directions.
    pub bidir: bool,
    pub pairings: usize,
    pub seed: u64,
    /// The ranks on each side of a bisection. The longer side's last have no partner.
    pub halves: [Vec<usize>; 2],
}

impl Schedule {
    pub fn rounds(&self) -> Vec<Round> {
        let strides = || (1..self.ranks).flat_map(|stride| stride_rounds(self.ranks, stride));
        let mut rounds: Vec<Round> = match self.pairs {
            _ if self.ranks < 2 => Vec::new(),
            Pairs::One => vec![vec![Pair::new(0, 1)]],
            Pairs::Stride => strides().collect(),
            Pairs::Serial => strides().flatten().map(|pair| vec![pair]).collect(),
            Pairs::Random => self.random_rounds(),
            Pairs::Bisection => {
                let [there, back] = self.bisection();
                let alone = there.into_iter().zip(back).flat_map(|(a, b)| [a, b]);
                alone.map(|pair| vec![pair]).collect()
            }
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

    pub fn has_all_pairs(&self) -> bool {
        matches!(self.pairs, Pairs::Stride | Pairs::Serial)
    }

    /// Enough of the other ranks to tell which parts of the job are connected.
    pub fn neighbours(&self, rank: usize) -> BTreeSet<usize> {
        let steps = (0..self.ranks.next_power_of_two().ilog2()).map(|power| 1 << power);
        let ring = steps.flat_map(|step| [rank + step, rank + self.ranks - step]);
        match self.has_all_pairs() {
            true => (0..self.ranks).filter(|&peer| peer != rank).collect(),
            false => ring.map(|peer| peer % self.ranks).collect(),
        }
    }

    /// The ranks that `rank` surveys: its neighbours, and those that it is paired with.
    pub fn surveyed_by(&self, rank: usize) -> BTreeSet<usize> {
        let mut ranks = self.neighbours(rank);
        if !self.has_all_pairs() {
            let pairs = self.rounds().into_iter().flatten().map(Pair::ranks);
            ranks.extend(pairs.filter(|ranks| ranks.contains(&rank)).flatten());
            ranks.remove(&rank);
        }
        ranks
    }

    /// The pairs from the first half to the second, and those back.
    pub fn bisection(&self) -> [Round; 2] {
        let [first, second] = &self.halves;
        let round = |from: &[usize], to: &[usize]| {
            Vec::from_iter(from.iter().zip(to).map(|(&src, &dst)| Pair::new(src, dst)))
        };
        [round(first, second), round(second, first)]
    }

    /// Every row that the schedule fills in.
    pub fn all_directions(&self) -> impl Iterator<Item = Pair> {
        (self.rounds().into_iter().flatten()).flat_map(|pair| self.directions(pair))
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

#[cfg(test)]
impl Schedule {
    pub fn plain(pairs: Pairs, ranks: usize) -> Self {
        Self {
            pairs,
            ranks,
            bidir: false,
            pairings: 8,
            seed: 1,
            halves: Default::default(),
        }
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
            bidir,
            ..Schedule::plain(pairs, ranks)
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
                rows_filled(random.clone()),
                rows_filled(Schedule {
                    bidir: true,
                    ..random.clone()
                })
            );
            assert_eq!(random.rounds(), random.rounds());
        }
        let random = schedule(Pairs::Random, 100, false);
        assert_ne!(
            random.rounds(),
            Schedule {
                seed: 2,
                ..random.clone()
            }
            .rounds()
        );
        assert!((0..100).all(|rank| (14..=22).contains(&random.surveyed_by(rank).len())));
    }
}
