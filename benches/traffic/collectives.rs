//! The patterns that are one of the runtime's collectives.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use farside::{Job, Op, Reduction, Team};

use crate::{
    catalogue::{Collective, Pace},
    flags::Flags,
    payload::{Stamp, reserve_memory},
    sampler::Traffic,
};

/// The most collectives under way at once.
const WINDOW: usize = 256;

/// One collective, on elements of type `T`.
struct Calls<T> {
    collective: Collective,
    team: Team,
    root: usize,
    size: usize,
    operations: usize,
    window: usize,
    start: fn(&Self, &[T]) -> Op<Vec<T>>,
    /// One for each operation if they are checked, or else one for all.
    inputs: Vec<Vec<T>>,
    /// Kept only if they are checked.
    outputs: Option<Vec<Vec<T>>>,
}

struct Barriers {
    team: Team,
    operations: usize,
}

pub fn traffic(
    job: &Job,
    flags: &Flags,
    collective: Collective,
    pace: Pace,
) -> Result<Box<dyn Traffic>> {
    let setting = (job, flags, collective, pace);
    match collective {
        Collective::AllToAll => Calls::<u8>::boxed(setting, |it, data| it.team.all_to_all(data)),
        Collective::AllReduce => Calls::<i32>::boxed(setting, |it, data| {
            it.team.all_reduce(data, Reduction::sum())
        }),
        Collective::Broadcast => {
            Calls::<u8>::boxed(setting, |it, data| it.team.broadcast(it.root, data))
        }
        Collective::Barrier => Ok(Box::new(Barriers {
            team: job.world(),
            operations: flags.granularity(),
        })),
    }
}

impl<T: Pod + Send + Sync> Calls<T> {
    fn boxed(
        (job, flags, collective, pace): (&Job, &Flags, Collective, Pace),
        start: fn(&Self, &[T]) -> Op<Vec<T>>,
    ) -> Result<Box<dyn Traffic>> {
        let (size, operations, root) = (flags.size(), flags.granularity(), flags.root(job.size()));
        let (input, output) = match collective {
            Collective::AllToAll => (size * job.size(), size * job.size()),
            Collective::Broadcast if job.rank() != root => (0, size),
            _ => (size, size),
        };
        let window = match pace {
            Pace::Blocking => 1,
            Pace::Overlapped => operations.min(WINDOW),
        };
        let (inputs, outputs) = match flags.verifies() {
            true => (operations, operations),
            false => (1, window),
        };
        // A collective under way also holds a copy of its input.
        reserve_memory(job, (inputs + window) * input + outputs * output)?;
        Ok(Box::new(Self {
            collective,
            team: job.world(),
            root,
            size,
            operations,
            window,
            start,
            inputs: vec![vec![T::zeroed(); input / size_of::<T>()]; inputs],
            outputs: flags.verifies().then(Vec::new),
        }))
    }

    fn stamp(&self, sample: u64, operation: usize, sender: usize, receiver: usize) -> Stamp {
        let (sender, receiver) = match self.collective {
            Collective::AllToAll => (sender, receiver),
            _ => (self.root, self.root),
        };
        Stamp {
            sample,
            operation,
            sender,
            receiver,
            slot: 0,
        }
    }
}

/// In a sum, rank r gives a common pattern times 2r + 1, so n ranks' total is that pattern times n².
fn scale(bytes: &mut [u8], factor: usize) {
    for word in cast_slice_mut::<u8, i32>(bytes) {
        *word = word.wrapping_mul(factor as i32);
    }
}

fn check_sum(stamp: Stamp, sum: &[i32], ranks: usize) -> Result<()> {
    let mut expected = vec![0_i32; sum.len()];
    stamp.fill(0, cast_slice_mut(&mut expected));
    scale(cast_slice_mut(&mut expected), ranks * ranks);
    if let Some(element) = sum.iter().zip(&expected).position(|(a, b)| a != b) {
        bail!(
            "wrong sum in element {element} of operation {} in sample {}",
            stamp.operation,
            stamp.sample
        );
    }
    Ok(())
}

impl<T: Pod + Send + Sync> Traffic for Calls<T> {
    fn fill(&mut self, sample: u64) -> Result<()> {
        let (rank, mut inputs) = (self.team.rank(), std::mem::take(&mut self.inputs));
        for (operation, input) in inputs.iter_mut().enumerate() {
            let blocks = cast_slice_mut::<T, u8>(input).chunks_mut(self.size.max(1));
            for (receiver, block) in blocks.enumerate() {
                self.stamp(sample, operation, rank, receiver).fill(0, block);
                if self.collective == Collective::AllReduce {
                    scale(block, 2 * rank + 1);
                }
            }
        }
        self.inputs = inputs;
        Ok(())
    }

    fn run(&mut self, _: bool) -> Result<Option<Duration>> {
        let mut under_way = VecDeque::with_capacity(self.window);
        let began = Instant::now();
        for operation in 0..self.operations {
            under_way.push_back((self.start)(
                self,
                &self.inputs[operation % self.inputs.len()],
            ));
            let is_last = operation + 1 == self.operations;
            let leave = if is_last { 0 } else { self.window - 1 };
            for collective in under_way.drain(..under_way.len().saturating_sub(leave)) {
                let output = collective.wait()?;
                if let Some(outputs) = &mut self.outputs {
                    outputs.push(output);
                }
            }
        }
        Ok(Some(began.elapsed()))
    }

    fn check(&mut self, sample: u64) -> Result<()> {
        let (rank, ranks) = (self.team.rank(), self.team.size());
        let due = match self.collective {
            Collective::AllToAll => self.size * ranks,
            _ => self.size,
        };
        let outputs = self.outputs.replace(Vec::new()).unwrap_or_default();
        for (operation, output) in outputs.iter().enumerate() {
            let bytes: &[u8] = cast_slice(output);
            let got = bytes.len();
            ensure!(got == due, "sample {sample} gave {got} bytes, not {due}");
            for (sender, block) in bytes.chunks(self.size.max(1)).enumerate() {
                let stamp = self.stamp(sample, operation, sender, rank);
                match self.collective {
                    Collective::AllReduce => check_sum(stamp, cast_slice(block), ranks)?,
                    _ => stamp.check(0, block)?,
                }
            }
        }
        Ok(())
    }
}

impl Traffic for Barriers {
    fn run(&mut self, _: bool) -> Result<Option<Duration>> {
        let began = Instant::now();
        for _ in 0..self.operations {
            self.team.barrier().wait()?;
        }
        Ok(Some(began.elapsed()))
    }
}
