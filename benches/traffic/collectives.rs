//! The patterns that are one of the runtime's collectives.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use farside::{Job, Op, Reducible, Reduction, Team};

use crate::{
    catalogue::{Collective, Form, Pace},
    flags::Flags,
    layout::Layout,
    payload::reserve_memory,
    sampler::Traffic,
};

/// The most collectives under way at once.
const WINDOW: usize = 256;

/// One collective, on elements of type `T`.
struct Calls<T> {
    team: Team,
    layout: Layout,
    counts: Vec<usize>,
    operations: usize,
    window: usize,
    /// Whether a call takes its vector and gives one as long back, which the next can take.
    passes_vector_on: bool,
    inputs: VecDeque<Vec<T>>,
    /// Kept only if they are checked.
    outcomes: Option<Vec<Outcome<T>>>,
}

/// A collective under way, by what it gives.
enum Started<T> {
    Nothing(Op<()>),
    Data(Op<Vec<T>>),
    DataForSome(Op<Option<Vec<T>>>),
    Counted(Op<(Vec<T>, Vec<usize>)>),
    CountedForSome(Op<Option<(Vec<T>, Vec<usize>)>>),
}

struct Outcome<T> {
    data: Option<Vec<T>>,
    counts: Option<Vec<usize>>,
}

impl<T> Started<T> {
    fn wait(self) -> farside::Result<Outcome<T>> {
        let (data, counts) = match self {
            Self::Nothing(op) => op.wait().map(|()| (None, None))?,
            Self::Data(op) => (Some(op.wait()?), None),
            Self::DataForSome(op) => (op.wait()?, None),
            Self::Counted(op) => Some(op.wait()?).unzip(),
            Self::CountedForSome(op) => op.wait()?.unzip(),
        };
        Ok(Outcome { data, counts })
    }
}

/// All ranks call it.
pub fn traffic(
    job: &Job,
    flags: &Flags,
    (collective, form, pace): (Collective, Form, Pace),
) -> Result<Box<dyn Traffic>> {
    let layout = Layout {
        collective,
        form,
        rank: job.rank(),
        ranks: job.size(),
        root: flags.root(job.size()),
        size: flags.largest_size(),
    };
    Ok(match collective.sums() {
        true => Box::new(Calls::<i32>::new(job, flags, layout, pace)?),
        false => Box::new(Calls::<u8>::new(job, flags, layout, pace)?),
    })
}

impl<T: Reducible + Send + Sync> Calls<T> {
    fn new(job: &Job, flags: &Flags, layout: Layout, pace: Pace) -> Result<Self> {
        let operations = flags.granularity();
        let calls = Self {
            team: job.world(),
            layout,
            counts: layout.counts(),
            operations,
            window: match pace {
                Pace::Blocking => 1,
                Pace::Overlapped => operations.min(WINDOW),
            },
            passes_vector_on: matches!(
                (layout.collective, layout.form),
                (_, Form::InPlace)
                    | (Collective::Scan, _)
                    | (Collective::AllToAll, Form::WithCounts)
            ),
            inputs: VecDeque::new(),
            outcomes: flags.verifies().then(Vec::new),
        };
        reserve_memory(job, calls.memory())?;
        Ok(calls)
    }

    /// How many inputs a sample needs.
    fn vectors(&self) -> usize {
        match (&self.outcomes, self.passes_vector_on) {
            (Some(_), _) => self.operations,
            (None, true) => self.window,
            (None, false) => 1,
        }
    }

    fn memory(&self) -> usize {
        let (input, output) = (
            self.layout.input_len(),
            self.layout.output_len().unwrap_or(0),
        );
        let outputs = self.vectors().max(self.window);
        match self.layout.form {
            Form::InPlace => self.vectors() * input,
            // A collective under way also holds a copy of its input.
            _ => (self.vectors() + self.window) * input + outputs * output,
        }
    }

    fn start(&mut self, operation: usize) -> Started<T> {
        use {Collective::*, Form::*, Started::*};
        let (team, root, counts) = (&self.team, self.layout.root, &self.counts);
        let vector = self.passes_vector_on.then(|| self.inputs.pop_front());
        let vector = || vector.flatten().expect("each call under way has a vector");
        let slice = || &self.inputs[operation % self.inputs.len()][..];
        let sum = Reduction::sum;
        match (self.layout.collective, self.layout.form) {
            (Barrier, _) => Nothing(team.barrier()),
            (NamedBarrier, _) => Nothing(team.named_barrier(operation as u64)),
            (Broadcast, InPlace) => Data(team.broadcast_in_place(root, vector())),
            (Broadcast, _) => Data(team.broadcast(root, slice())),
            (AllReduce, InPlace) => Data(team.all_reduce_in_place(vector(), sum())),
            (AllReduce, _) => Data(team.all_reduce(slice(), sum())),
            (Reduce, _) => DataForSome(team.reduce(root, slice(), sum())),
            (ReduceScatter, _) => Data(team.reduce_scatter(slice(), counts, sum())),
            (Scan, _) => Data(team.scan(vector(), sum())),
            (ExclusiveScan, _) => DataForSome(team.exclusive_scan(slice(), sum())),
            (AllGather, Plain) => Data(team.all_gather(slice())),
            (AllGather, InPlace) => Data(team.all_gather_in_place(vector())),
            (AllGather, WithCounts) => Counted(team.all_gather_v(slice())),
            (Gather, WithCounts) => CountedForSome(team.gather_v(root, slice())),
            (Gather, _) => DataForSome(team.gather(root, slice())),
            (Scatter, WithCounts) => Data(team.scatter_v(root, slice(), counts)),
            (Scatter, _) => Data(team.scatter(root, slice())),
            (AllToAll, Plain) => Data(team.all_to_all(slice())),
            (AllToAll, InPlace) => Data(team.all_to_all_in_place(vector())),
            (AllToAll, WithCounts) => Counted(team.all_to_all_v(vector(), counts)),
        }
    }

    fn keep(&mut self, outcome: Outcome<T>) {
        match &mut self.outcomes {
            Some(outcomes) => outcomes.push(outcome),
            None if self.passes_vector_on => self.inputs.extend(outcome.data),
            None => {}
        }
    }
}

impl<T: Reducible + Send + Sync> Traffic for Calls<T> {
    fn set_size(&mut self, size: usize) {
        self.layout.size = size;
        self.counts = self.layout.counts();
        self.inputs.clear();
    }

    fn fill(&mut self, sample: u64) -> Result<()> {
        let len = self.layout.input_len() / size_of::<T>();
        (self.inputs).resize_with(self.vectors(), || vec![T::zeroed(); len]);
        for (operation, input) in self.inputs.iter_mut().enumerate() {
            self.layout.fill((sample, operation), cast_slice_mut(input));
        }
        Ok(())
    }

    fn run(&mut self, _: bool) -> Result<Option<Duration>> {
        let mut under_way = VecDeque::with_capacity(self.window);
        let began = Instant::now();
        for operation in 0..self.operations {
            under_way.push_back(self.start(operation));
            let is_last = operation + 1 == self.operations;
            let leave = if is_last { 0 } else { self.window - 1 };
            for started in under_way.drain(..under_way.len().saturating_sub(leave)) {
                self.keep(started.wait()?);
            }
        }
        Ok(Some(began.elapsed()))
    }

    fn check(&mut self, sample: u64) -> Result<()> {
        let outcomes = self.outcomes.iter_mut().flat_map(|all| all.drain(..));
        for (operation, Outcome { data, counts }) in outcomes.enumerate() {
            (self.layout).check((sample, operation), data.as_deref().map(cast_slice))?;
            ensure!(
                counts.is_none_or(|counts| counts == self.counts),
                "wrong counts from operation {operation} in sample {sample}"
            );
        }
        Ok(())
    }
}
