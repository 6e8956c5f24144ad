//! Who sends to whom. Every rank works out the same routes from the seed.

use clap::ValueEnum;
use fastrand::Rng;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pairing {
    /// Ranks i and i + offset are a pair, if both are still free (Blink's offpair)
    #[value(alias = "offpair")]
    OffsetPairs,
    /// Rank i sends to i + offset, round the job (Blink's rot)
    #[value(alias = "rot")]
    Rotation,
    /// A random permutation (Blink's perm)
    #[value(alias = "perm")]
    Permutation,
    /// Random pairs (Blink's rpair)
    #[value(alias = "rpair")]
    RandomPairs,
}

/// One end of a stream of messages: the rank at the other end, and which slot of the receiver's
/// memory they land in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub peer: usize,
    pub slot: usize,
}

/// One rank's flows.
#[derive(Debug, Default)]
pub struct Routes {
    pub outgoing: Vec<Flow>,
    pub incoming: Vec<Flow>,
}

impl Routes {
    pub fn all_to_all(rank: usize, ranks: usize) -> Self {
        Self {
            outgoing: (0..ranks).map(|peer| Flow { peer, slot: rank }).collect(),
            incoming: in_slots(0..ranks),
        }
    }

    pub fn incast(rank: usize, ranks: usize, root: usize) -> Self {
        let mut routes = Self::default();
        if rank == root {
            routes.incoming = in_slots((0..ranks).filter(|&peer| peer != root));
        } else {
            let slot = rank - usize::from(rank > root);
            routes.outgoing.push(Flow { peer: root, slot });
        }
        routes
    }

    /// `targets` is a permutation of the ranks.
    pub fn one_to_one(rank: usize, targets: &[usize]) -> Self {
        Self {
            outgoing: in_slots([targets[rank]]),
            incoming: in_slots([place_of(rank, targets)]),
        }
    }

    /// `order` has each rank once, as they stand in the ring.
    pub fn ring(rank: usize, order: &[usize]) -> Self {
        let (place, len) = (place_of(rank, order), order.len());
        let (before, after) = (order[(place + len - 1) % len], order[(place + 1) % len]);
        Self {
            outgoing: in_slots([after, before]),
            incoming: in_slots([before, after]),
        }
    }

    /// Two flows each way, with the rank half the job away.
    pub fn across_halves(rank: usize, ranks: usize) -> Self {
        let partner = (rank + ranks / 2) % ranks;
        Self {
            outgoing: in_slots([partner; 2]),
            incoming: in_slots([partner; 2]),
        }
    }
}

fn in_slots(peers: impl IntoIterator<Item = usize>) -> Vec<Flow> {
    let flows = peers.into_iter().enumerate();
    flows.map(|(slot, peer)| Flow { peer, slot }).collect()
}

fn place_of(rank: usize, ranks: &[usize]) -> usize {
    (ranks.iter().position(|&other| other == rank)).expect("a permutation has every rank")
}

/// The ranks in order, or shuffled if there is a seed.
pub fn order(ranks: usize, seed: Option<u64>) -> Vec<usize> {
    let mut order: Vec<_> = (0..ranks).collect();
    if let Some(seed) = seed {
        Rng::with_seed(seed).shuffle(&mut order);
    }
    order
}

impl Pairing {
    /// Each rank's target. A rank that is left without a partner is its own.
    pub fn targets(self, ranks: usize, offset: isize, seed: u64) -> Vec<usize> {
        let mut targets = order(ranks, None);
        match self {
            Self::Rotation => targets.rotate_left(offset.rem_euclid(ranks as isize) as usize),
            Self::Permutation => targets = order(ranks, Some(seed)),
            Self::RandomPairs => {
                for pair in order(ranks, Some(seed)).chunks_exact(2) {
                    targets.swap(pair[0], pair[1]);
                }
            }
            Self::OffsetPairs => {
                for (low, high) in (offset.unsigned_abs()..ranks).enumerate() {
                    if targets[low] == low {
                        targets.swap(low, high);
                    }
                }
            }
        }
        targets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_match_cases_worked_out_by_hand() {
        let pairs = |ranks, offset| Pairing::OffsetPairs.targets(ranks, offset, 1);
        assert_eq!(pairs(5, 1), [1, 0, 3, 2, 4]);
        assert_eq!(pairs(7, 2), [2, 3, 0, 1, 6, 5, 4]);
        assert_eq!(pairs(3, 0), [0, 1, 2]);
        assert_eq!(pairs(3, 9), [0, 1, 2]);
        assert_eq!(Pairing::Rotation.targets(4, 5, 1), [1, 2, 3, 0]);
        assert_eq!(Pairing::Rotation.targets(4, -1, 1), [3, 0, 1, 2]);
    }

    #[test]
    fn random_pairs_leave_one_rank_out_at_most() {
        for ranks in 1..40 {
            let targets = Pairing::RandomPairs.targets(ranks, 1, ranks as u64);
            assert!((0..ranks).all(|rank| targets[targets[rank]] == rank));
            let alone = (0..ranks).filter(|&rank| targets[rank] == rank);
            assert_eq!(alone.count(), ranks % 2);
        }
    }

    #[test]
    fn a_random_ring_passes_every_rank_before_it_closes() {
        let shuffled = order(30, Some(7));
        assert_ne!(shuffled, order(30, None));
        let next = |&rank: &usize| Some(Routes::ring(rank, &shuffled).outgoing[0].peer);
        let mut walk = std::iter::successors(Some(0), next).skip(1);
        assert_eq!(walk.position(|rank| rank == 0), Some(29));
    }

    #[test]
    fn every_link_has_its_other_end_and_a_bay_to_itself() {
        for ranks in 1..12 {
            let agree = |routes: &dyn Fn(usize) -> Routes| {
                let (mut sent, mut expected) = (Vec::new(), Vec::new());
                for rank in 0..ranks {
                    let Routes { outgoing, incoming } = routes(rank);
                    sent.extend(outgoing.iter().map(|flow| (flow.peer, flow.slot, rank)));
                    expected.extend(incoming.iter().map(|flow| (rank, flow.slot, flow.peer)));
                }
                sent.sort_unstable();
                sent.dedup_by_key(|&mut (receiver, slot, _)| (receiver, slot));
                assert_eq!(sent, expected);
            };
            agree(&|rank| Routes::all_to_all(rank, ranks));
            agree(&|rank| Routes::incast(rank, ranks, ranks / 2));
            agree(&|rank| Routes::ring(rank, &order(ranks, Some(3))));
            for pairing in Pairing::value_variants() {
                agree(&|rank| Routes::one_to_one(rank, &pairing.targets(ranks, 3, 5)));
            }
            if ranks % 2 == 0 {
                agree(&|rank| Routes::across_halves(rank, ranks));
            }
        }
    }
}
