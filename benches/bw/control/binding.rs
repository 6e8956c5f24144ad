//! Where ranks outnumber cores, pairs run in batches, so that each measures on cores of its own.

use std::collections::{BTreeSet, HashMap};

use crate::row::Pair;

/// A pair with the cores of its source and destination. With none, a rank stays where it is bound.
#[derive(Clone, Debug, PartialEq)]
pub struct PairBinding {
    pub pair: Pair,
    pub cores: [Vec<usize>; 2],
}

impl PairBinding {
    pub fn unmoved(pair: Pair) -> Self {
        let cores = Default::default();
        Self { pair, cores }
    }
}

/// The machines on which ranks outnumber cores.
#[derive(Debug, Default)]
pub struct Oversubscription {
    machine_of: HashMap<usize, usize>,
    cores: HashMap<usize, Vec<usize>>,
}

impl Oversubscription {
    /// From each rank's number, machine and usable cores.
    pub fn new<'a>(ranks: impl IntoIterator<Item = (usize, usize, &'a [usize])>) -> Self {
        let mut machines: HashMap<usize, (Vec<usize>, BTreeSet<usize>)> = HashMap::new();
        for (rank, machine, cores) in ranks {
            let (ranks_here, all_cores) = machines.entry(machine).or_default();
            ranks_here.push(rank);
            all_cores.extend(cores);
        }
        let mut oversubscription = Self::default();
        for (machine, (ranks_here, cores)) in machines {
            if ranks_here.len() > cores.len() && !cores.is_empty() {
                oversubscription
                    .machine_of
                    .extend(ranks_here.into_iter().map(|rank| (rank, machine)));
                oversubscription
                    .cores
                    .insert(machine, cores.into_iter().collect());
            }
        }
        oversubscription
    }

    /// Splits a round into batches where each rank has its own cores, one per thread if possible.
    pub fn batches(&self, round: &[Pair], threads: usize) -> Vec<Vec<PairBinding>> {
        let mut batches: Vec<(Vec<PairBinding>, HashMap<usize, usize>)> = Vec::new();
        for &pair in round {
            let mut placed = batches.iter_mut();
            if !placed.any(|(bindings, used)| self.try_add(pair, threads, bindings, used)) {
                let (mut bindings, mut used) = Default::default();
                self.try_add(pair, threads, &mut bindings, &mut used);
                batches.push((bindings, used));
            }
        }
        batches.into_iter().map(|(bindings, _)| bindings).collect()
    }

    /// Adds the pair to a batch if its machines have cores left. An empty batch takes any pair.
    fn try_add(
        &self,
        pair: Pair,
        threads: usize,
        bindings: &mut Vec<PairBinding>,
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
        if !fits && !bindings.is_empty() {
            return false;
        }
        bindings.push(PairBinding { pair, cores });
        *used = after;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn oversubscription(ranks: usize, per_machine: usize, cores: &[usize]) -> Oversubscription {
        Oversubscription::new((0..ranks).map(|rank| (rank, rank / per_machine, cores)))
    }

    #[test]
    fn pairs_are_batched_only_where_ranks_outnumber_cores() {
        let round = [Pair::new(0, 1), Pair::new(2, 3), Pair::new(4, 5)];
        let binding = |index: usize, src: &[usize], dst: &[usize]| PairBinding {
            pair: round[index],
            cores: [src.to_vec(), dst.to_vec()],
        };
        let unbound: Vec<_> = (0..3).map(|index| binding(index, &[], &[])).collect();
        assert_eq!(
            oversubscription(6, 2, &[0, 1]).batches(&round, 1),
            [unbound]
        );
        assert_eq!(
            oversubscription(6, 6, &[2, 3, 6, 7]).batches(&round, 1),
            [
                vec![binding(0, &[2], &[3]), binding(1, &[6], &[7])],
                vec![binding(2, &[2], &[3])]
            ]
        );
        let one_by_one = |src: &[usize], dst: &[usize]| {
            (0..3)
                .map(|index| vec![binding(index, src, dst)])
                .collect::<Vec<_>>()
        };
        assert_eq!(
            oversubscription(6, 6, &[2, 3, 6, 7]).batches(&round, 8),
            one_by_one(&[2, 3], &[6, 7])
        );
        assert_eq!(
            oversubscription(6, 6, &[5]).batches(&round, 1),
            one_by_one(&[5], &[5])
        );
    }
}
