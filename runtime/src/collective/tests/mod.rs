//! The schedules on simulated ranks.

mod failures;
mod results;
mod simulation;

use std::sync::Arc;

use super::communicator::Communicator;
use super::reduction::Reduction;
use super::schedule::{self, reclaim};
use super::signature::Signature;
use crate::memory::OwnedBuffer;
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
    BroadcastInPlace,
    GatherV,
    AllGatherV,
    ScatterV,
    AllToAllV,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}

const KINDS: [Kind; 16] = [
    Kind::Barrier,
    Kind::Broadcast,
    Kind::Sum,
    Kind::Compose,
    Kind::Gather,
    Kind::AllGather,
    Kind::Scatter,
    Kind::AllToAll,
    Kind::BroadcastInPlace,
    Kind::GatherV,
    Kind::AllGatherV,
    Kind::ScatterV,
    Kind::AllToAllV,
    Kind::ReduceScatter,
    Kind::Scan,
    Kind::ExclusiveScan,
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
    /// How many elements one member has for another, where that varies.
    fn count(self, from: usize, to: usize) -> usize {
        self.len * ((from + 2 * to + self.root) % 4) / 2
    }

    fn counts(self, from: usize, size: usize) -> Vec<usize> {
        (0..size).map(|to| self.count(from, to)).collect()
    }

    /// The elements that `from` has for `to`, among all of its own.
    fn block(self, from: usize, to: usize) -> std::ops::Range<usize> {
        let start = self.counts(from, to).iter().sum();
        start..start + self.count(from, to)
    }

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
            "broadcast_in_place",
            "gather_v",
            "all_gather_v",
            "scatter_v",
            "all_to_all_v",
            "reduce_scatter",
            "scan",
            "exclusive_scan",
        ];
        let signature = Signature::new(names[kind as usize]).of::<u64>();
        simulation.enter(
            communicator,
            signature.count(len).root(root),
            move |collective| async move {
                let (collective, rank, size) = (&collective, collective.rank(), collective.size());
                let mine = |len| values(rank, 0..len);
                let roots = |len| mine(if rank == root { len } else { 0 });
                let (uneven, composing) = (
                    |from| mine(self.block(from, size).start),
                    Reduction::with(compose),
                );
                let with_counts = |(data, counts): (Vec<u64>, Vec<usize>)| {
                    data.into_iter()
                        .chain(counts.into_iter().map(|it| it as u64))
                        .collect()
                };
                let buffer = OwnedBuffer::share(match kind {
                    Kind::AllToAll => mine(len * size),
                    Kind::ReduceScatter => uneven(0),
                    _ => mine(len),
                });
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
                    Kind::Gather => Ok(schedule::gather(collective, root, mine(len))
                        .await?
                        .unwrap_or_default()),
                    Kind::AllGather => schedule::all_gather(collective, &mine(len)).await,
                    Kind::Scatter => schedule::scatter(collective, root, roots(len * size)).await,
                    Kind::AllToAll => (schedule::all_to_all(collective, &buffer).await)
                        .and_then(|()| reclaim(buffer)),
                    Kind::BroadcastInPlace => {
                        (schedule::broadcast_in_place(collective, root, &buffer).await)
                            .and_then(|()| reclaim(buffer))
                    }
                    Kind::GatherV => {
                        let gathered =
                            schedule::gather_v(collective, root, mine(self.count(rank, 0))).await?;
                        Ok(gathered.map(with_counts).unwrap_or_default())
                    }
                    Kind::AllGatherV => {
                        (schedule::all_gather_v(collective, &mine(self.count(rank, 0))).await)
                            .map(with_counts)
                    }
                    Kind::ScatterV => {
                        schedule::scatter_v(collective, root, uneven(rank), self.counts(rank, size))
                            .await
                    }
                    Kind::AllToAllV => {
                        (schedule::all_to_all_v(collective, uneven(rank), self.counts(rank, size))
                            .await)
                            .map(with_counts)
                    }
                    Kind::ReduceScatter => {
                        let blocks = schedule::Blocks::counted(self.counts(0, size), 8);
                        schedule::reduce_scatter(
                            collective,
                            (&buffer, &blocks),
                            composing.combiner(),
                        )
                        .await?;
                        Ok(reclaim(buffer)?[self.block(0, rank)].to_vec())
                    }
                    Kind::Scan | Kind::ExclusiveScan => {
                        let is_exclusive = kind == Kind::ExclusiveScan;
                        schedule::scan(collective, &buffer, (composing.combiner(), is_exclusive))
                            .await?;
                        if is_exclusive && rank == 0 {
                            Ok(Vec::new())
                        } else {
                            reclaim(buffer)
                        }
                    }
                }
            },
        )
    }

    fn enter_everywhere(self, simulation: &mut Simulation) -> Vec<Outcome<Vec<u64>>> {
        simulation.everyone(|simulation, rank| self.enter(simulation, &simulation.worlds[rank]))
    }

    fn expected(self, rank: usize, size: usize) -> Vec<u64> {
        let Self { kind, root, len } = self;
        let reduced = |function: fn(u64, u64) -> u64, ranks, indices: std::ops::Range<usize>| {
            let column = |index| (0..ranks).map(|from| value(from, index)).reduce(function);
            indices.filter_map(column).collect()
        };
        let with_counts = |to| {
            let data = (0..size).flat_map(|from| values(from, self.block(from, to)));
            data.chain((0..size).map(|from| self.count(from, to) as u64))
                .collect()
        };
        let from_all = |start| {
            (0..size)
                .flat_map(|from| values(from, start..start + len))
                .collect()
        };
        match kind {
            Kind::Barrier => Vec::new(),
            Kind::Broadcast | Kind::BroadcastInPlace => values(root, 0..len),
            Kind::Sum => reduced(u64::wrapping_add, size, 0..len),
            Kind::Compose => reduced(compose, size, 0..len),
            Kind::ReduceScatter => reduced(compose, size, self.block(0, rank)),
            Kind::Scan => reduced(compose, rank + 1, 0..len),
            Kind::ExclusiveScan => reduced(compose, rank, 0..len),
            Kind::Gather | Kind::GatherV if rank != root => Vec::new(),
            Kind::Gather | Kind::AllGather => from_all(0),
            Kind::Scatter => values(root, rank * len..(rank + 1) * len),
            Kind::AllToAll => from_all(rank * len),
            Kind::GatherV | Kind::AllGatherV => with_counts(0),
            Kind::ScatterV => values(root, self.block(root, rank)),
            Kind::AllToAllV => with_counts(rank),
        }
    }

    #[track_caller]
    fn check(self, outcomes: &[Outcome<Vec<u64>>]) {
        let size = outcomes.len();
        let same_for_all = matches!(
            self.kind,
            Kind::Broadcast | Kind::Sum | Kind::Compose | Kind::AllGather
        );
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
