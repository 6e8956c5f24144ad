//! The schedules on simulated ranks.

mod failures;
mod results;
mod simulation;

use std::sync::Arc;

use super::communicator::Communicator;
use super::reduction::Reduction;
use super::schedule;
use super::signature::Signature;
use simulation::{Outcome, Simulation};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Barrier,
    Broadcast,
    Sum,
    Compose,
    Gather,
    AllGather,
    Scatter,
    AllToAll,
}

const KINDS: [Kind; 8] = [
    Kind::Barrier,
    Kind::Broadcast,
    Kind::Sum,
    Kind::Compose,
    Kind::Gather,
    Kind::AllGather,
    Kind::Scatter,
    Kind::AllToAll,
];

/// A collective whose input, and so whose result, follows from these.
#[derive(Clone, Copy, Debug)]
struct Call {
    kind: Kind,
    root: usize,
    /// Elements for, or from, each member.
    len: usize,
}

fn value(rank: usize, index: usize) -> u64 {
    (rank as u64 * 1_000_003 + index as u64 + 1).wrapping_mul(0x2545_f491_4f6c_dd1d)
}

fn values(rank: usize, indices: std::ops::Range<usize>) -> Vec<u64> {
    indices.map(|index| value(rank, index)).collect()
}

/// Composes the maps `x -> ax + b` held in two words: associative, and not commutative.
fn compose(first: u64, second: u64) -> u64 {
    let parts = |word: u64| ((word >> 32) as u32 | 1, word as u32);
    let ((a, b), (c, d)) = (parts(first), parts(second));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

impl Call {
    fn enter(self, simulation: &Simulation, communicator: &Arc<Communicator>) -> Outcome<Vec<u64>> {
        let Self { kind, root, len } = self;
        let names = [
            "barrier",
            "broadcast",
            "sum",
            "compose",
            "gather",
            "all_gather",
            "scatter",
            "all_to_all",
        ];
        let signature = Signature::new(names[kind as usize]).of::<u64>();
        simulation.enter(
            communicator,
            signature.count(len).root(root),
            move |collective| async move {
                let (collective, rank, size) = (&collective, collective.rank(), collective.size());
                let mine = |len| values(rank, 0..len);
                let roots = |len| mine(if rank == root { len } else { 0 });
                match kind {
                    Kind::Barrier => schedule::barrier(collective, None)
                        .await
                        .map(|()| Vec::new()),
                    Kind::Broadcast => schedule::broadcast(collective, root, roots(len)).await,
                    Kind::Sum => {
                        schedule::all_reduce(collective, mine(len), &Reduction::sum()).await
                    }
                    Kind::Compose => {
                        schedule::all_reduce(collective, mine(len), &Reduction::with(compose)).await
                    }
                    Kind::Gather => Ok(schedule::gather(collective, root, &mine(len))
                        .await?
                        .unwrap_or_default()),
                    Kind::AllGather => schedule::all_gather(collective, &mine(len)).await,
                    Kind::Scatter => schedule::scatter(collective, root, roots(len * size)).await,
                    Kind::AllToAll => schedule::all_to_all(collective, mine(len * size)).await,
                }
            },
        )
    }

    fn enter_everywhere(self, simulation: &mut Simulation) -> Vec<Outcome<Vec<u64>>> {
        simulation.everyone(|simulation, rank| self.enter(simulation, &simulation.worlds[rank]))
    }

    fn expected(self, rank: usize, size: usize) -> Vec<u64> {
        let Self { kind, root, len } = self;
        let reduced = |function: fn(u64, u64) -> u64| {
            let column = |index| (0..size).map(|from| value(from, index)).reduce(function);
            (0..len).filter_map(column).collect()
        };
        let from_all = |start| {
            (0..size)
                .flat_map(|from| values(from, start..start + len))
                .collect()
        };
        match kind {
            Kind::Barrier => Vec::new(),
            Kind::Broadcast => values(root, 0..len),
            Kind::Sum => reduced(u64::wrapping_add),
            Kind::Compose => reduced(compose),
            Kind::Gather if rank != root => Vec::new(),
            Kind::Gather | Kind::AllGather => from_all(0),
            Kind::Scatter => values(root, rank * len..(rank + 1) * len),
            Kind::AllToAll => from_all(rank * len),
        }
    }

    #[track_caller]
    fn check(self, outcomes: &[Outcome<Vec<u64>>]) {
        let size = outcomes.len();
        let same_for_all = !matches!(self.kind, Kind::Gather | Kind::Scatter | Kind::AllToAll);
        let mut expected = Vec::new();
        for (rank, outcome) in outcomes.iter().enumerate() {
            if rank == 0 || !same_for_all {
                expected = self.expected(rank, size);
            }
            assert!(
                outcome.take().unwrap() == expected,
                "{self:?}, rank {rank} of {size}"
            );
        }
    }
}
