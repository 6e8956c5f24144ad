//! Where ranks outnumber cores, pairs take turns, so that each measures on cores of its own.

use std::collections::{BTreeSet, HashMap};

use crate::row::Pair;

/// A pair with the cores of its source and destination. With none, a rank stays where it is bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Seat {
    pub pair: Pair,
    pub cores: [Vec<usize>; 2],
}

/// The machines on which ranks outnumber cores.
#[derive(Debug, Default)]
pub struct Crowding {
    machine_of: HashMap<usize, usize>,
    cores: HashMap<usize, Vec<usize>>,
}

impl Crowding {
    /// From each rank's number, machine and usable cores.
    pub fn new<'a>(ranks: impl IntoIterator<Item = (usize, usize, &'a [usize])>) -> Self {
        let mut machines: HashMap<usize, (Vec<usize>, BTreeSet<usize>)> = HashMap::new();
        for (rank, machine, cores) in ranks {
            let (residents, all_cores) = machines.entry(machine).or_default();
            residents.push(rank);
            all_cores.extend(cores);
        }
        let mut crowding = Self::default();
        for (machine, (residents, cores)) in machines {
            if residents.len() > cores.len() && !cores.is_empty() {
                crowding
                    .machine_of
                    .extend(residents.into_iter().map(|rank| (rank, machine)));
                crowding.cores.insert(machine, cores.into_iter().collect());
            }
        }
        crowding
    }

    /// Splits a round into turns in which each rank has its own cores, one per thread if possible.
    pub fn turns(&self, round: &[Pair], threads: usize) -> Vec<Vec<Seat>> {
        let mut turns: Vec<(Vec<Seat>, HashMap<usize, usize>)> = Vec::new();
        for &pair in round {
            let mut placed = turns.iter_mut();
            if !placed.any(|(seats, used)| self.seat(pair, threads, seats, used)) {
                let (mut seats, mut used) = Default::default();
                self.seat(pair, threads, &mut seats, &mut used);
                turns.push((seats, used));
            }
        }
        turns.into_iter().map(|(seats, _)| seats).collect()
    }

    /// Adds the pair to a turn if its machines have cores left. An empty turn takes any pair.
    fn seat(
        &self,
        pair: Pair,
        threads: usize,
        seats: &mut Vec<Seat>,
        used: &mut HashMap<usize, usize>,
    ) -> bool {
        let mut after = used.clone();
        let mut fits = true;
        let cores = pair.ranks().map(|rank| {
            let Some(machine) = self.machine_of.get(&rank) else {
                return Vec::new();
            };
            let cores = &self.cores[machine];
            let taken = after.entry(*machine).or_default();
            let first = *taken;
            *taken += threads.min(cores.len() / 2).max(1);
            fits &= *taken <= cores.len();
            (first..*taken)
                .map(|index| cores[index % cores.len()])
                .collect()
        });
        if !fits && !seats.is_empty() {
            return false;
        }
        seats.push(Seat { pair, cores });
        *used = after;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowding(ranks: usize, per_machine: usize, cores: &[usize]) -> Crowding {
        Crowding::new((0..ranks).map(|rank| (rank, rank / per_machine, cores)))
    }

    #[test]
    fn pairs_take_turns_only_where_ranks_outnumber_cores() {
        let round = [Pair::new(0, 1), Pair::new(2, 3), Pair::new(4, 5)];
        let seat = |index: usize, src: &[usize], dst: &[usize]| Seat {
            pair: round[index],
            cores: [src.to_vec(), dst.to_vec()],
        };
        let unbound: Vec<_> = (0..3).map(|index| seat(index, &[], &[])).collect();
        assert_eq!(crowding(6, 2, &[0, 1]).turns(&round, 1), [unbound]);
        assert_eq!(
            crowding(6, 6, &[2, 3, 6, 7]).turns(&round, 1),
            [
                vec![seat(0, &[2], &[3]), seat(1, &[6], &[7])],
                vec![seat(2, &[2], &[3])]
            ]
        );
        let one_by_one = |src: &[usize], dst: &[usize]| {
            (0..3)
                .map(|index| vec![seat(index, src, dst)])
                .collect::<Vec<_>>()
        };
        assert_eq!(
            crowding(6, 6, &[2, 3, 6, 7]).turns(&round, 8),
            one_by_one(&[2, 3], &[6, 7])
        );
        assert_eq!(
            crowding(6, 6, &[5]).turns(&round, 1),
            one_by_one(&[5], &[5])
        );
    }
}
