//! Barriers and the smallest all-reduces, which the shared-memory barrier can settle in one step.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::reduction::{Reduction, Side};
use super::schedule::{self, Tree};
use super::{Collective, Communicator, Network};
use crate::Result;
use crate::lane::Salvage;

/// A collective whose result each member can work out from a few bytes of every other's.
pub(crate) trait Small: Send + 'static {
    type Output: Send + 'static;

    /// This member's bytes, unless only the schedule can combine them.
    fn value(&self) -> Option<&[u8]>;
    /// `values` holds equally many words for each member.
    fn combine(self, communicator: &Communicator, values: Vec<u64>) -> Result<Self::Output>;
    /// Runs it by its schedule.
    fn run(
        self,
        collective: Collective<impl Network>,
        done: impl FnOnce(Result<Self::Output, Salvage>) + Send + 'static,
    );
}

pub(crate) struct Barrier;

impl Small for Barrier {
    type Output = ();

    fn value(&self) -> Option<&[u8]> {
        Some(&[])
    }

    fn combine(self, _: &Communicator, _: Vec<u64>) -> Result<()> {
        Ok(())
    }

    fn run(
        self,
        collective: Collective<impl Network>,
        done: impl FnOnce(Result<(), Salvage>) + Send + 'static,
    ) {
        let schedule = |it| async move { schedule::barrier(&it, None).await };
        collective.run(schedule, |result| done(result.map_err(Salvage::from)));
    }
}

pub(crate) struct AllReduce<T> {
    pub data: Vec<T>,
    pub reduction: Reduction<T>,
}

impl<T: Pod + Send + Sync> Small for AllReduce<T> {
    type Output = Vec<T>;

    fn value(&self) -> Option<&[u8]> {
        (self.reduction.combiner().is_repeatable()).then(|| cast_slice(&self.data))
    }

    /// It groups the values as the schedule's tree does, so floats get the same bits either way.
    fn combine(mut self, communicator: &Communicator, mut values: Vec<u64>) -> Result<Vec<T>> {
        let (values, result): (&mut [u8], &mut [u8]) =
            (cast_slice_mut(&mut values), cast_slice_mut(&mut self.data));
        let (size, len) = (communicator.members.len(), result.len());
        let stride = len.next_multiple_of(8);
        for rank in (0..size - 1).rev() {
            for child in Tree::new(rank, size).children() {
                let (before, theirs) = values.split_at_mut(child * stride);
                let mine = &mut before[rank * stride..][..len];
                (self.reduction.combiner()).fold(
                    mine,
                    &theirs[..len],
                    Side::After,
                    communicator.rank,
                )?;
            }
        }
        result.copy_from_slice(&values[..len]);
        Ok(self.data)
    }

    fn run(
        self,
        collective: Collective<impl Network>,
        done: impl FnOnce(Result<Vec<T>, Salvage>) + Send + 'static,
    ) {
        let schedule = |it, buffer| async move {
            schedule::all_reduce_in_place(&it, &buffer, self.reduction.combiner()).await
        };
        collective.run_in_place(self.data, schedule, done);
    }
}
