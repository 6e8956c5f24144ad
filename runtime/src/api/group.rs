//! Waiting for many operations: for all of them, or for any.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::progress::ReadyQueue;
use crate::runtime::Entered;
use crate::{Op, Result};

/// Operations to wait for together, or to await.
///
/// It ends when all have, and gives their results in order, or else the first error. It belongs to
/// no thread. [`wait_each`](Self::wait_each) gives every result instead, and [`wait_any`](Self::wait_any) the next.
/// Dropping it is like dropping the handles in it.
///
/// ```
/// # let job = farside::Job::builder().start()?;
/// use farside::Group;
///
/// let table = job.alloc::<u64>(100).wait()?;
/// let puts: Group = (0..100).map(|i| table.at(i % job.size()).put(i, &[7])).collect();
/// puts.wait()?;
/// let gets: Group<u64> = (0..100).map(|i| table.at(i % job.size()).get_one(i)).collect();
/// assert_eq!(gets.wait()?, [7; 100]);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[must_use = "the operations go on regardless; `drop` the group to leave their errors to `finish`"]
pub struct Group<T = ()> {
    /// The earliest operations, by position, once there has been a wait for any.
    watched: BTreeMap<usize, Op<T>>,
    /// Where those report, unless a wait for all has taken some of them off it.
    ready: Option<Arc<ReadyQueue>>,
    /// The position of the first of the others.
    first: usize,
    /// The results of the earliest of those.
    results: VecDeque<T>,
    rest: VecDeque<Op<T>>,
    /// All before this position are known to have ended.
    settled: usize,
}

impl<T> Group<T> {
    /// An empty group.
    pub fn new() -> Self {
        Self {
            watched: BTreeMap::new(),
            ready: None,
            first: 0,
            results: VecDeque::new(),
            rest: VecDeque::new(),
            settled: 0,
        }
    }

    /// Adds an operation.
    #[inline]
    pub fn push(&mut self, op: Op<T>) {
        if self.rest.is_empty() && op.is_done() {
            self.results.extend(op.wait());
        } else {
            self.rest.push_back(op);
        }
    }

    /// How many operations have been added, and not taken by a wait for any.
    pub fn len(&self) -> usize {
        self.watched.len() + self.results.len() + self.rest.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Blocks until all have ended. In async code, await the group instead.
    pub fn wait(mut self) -> Result<Vec<T>> {
        self.conclude()
    }

    /// As [`wait`](Self::wait), but gives `None` once `timeout` has passed. The operations go on, and
    /// stay in the group. A result leaves it empty.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<Vec<T>>> {
        let began = Instant::now();
        (self.settle(|op| op.wait_timeout(timeout.saturating_sub(began.elapsed()))))
            .then(|| self.conclude())
    }

    /// Blocks until all have ended, and gives each one's result, in order.
    pub fn wait_each(mut self) -> Vec<Result<T>> {
        self.drain().collect()
    }

    /// As [`wait_each`](Self::wait_each), for async code.
    pub async fn await_each(mut self) -> Vec<Result<T>> {
        std::future::poll_fn(|context| self.poll_all(context)).await;
        self.wait_each()
    }

    /// Blocks until any one has ended, and takes it out. Gives its result and its position, counting
    /// all that were ever added from 0, or `None` if the group is empty. More may be added between waits.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let table = job.alloc::<u64>(1).wait()?;
    /// let mut gets: farside::Group<u64> = (0..job.size()).map(|rank| table.at(rank).get_one(0)).collect();
    /// while let Some((rank, value)) = gets.wait_any() {
    ///     println!("rank {rank} has {}", value?);
    /// }
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn wait_any(&mut self) -> Option<(usize, Result<T>)> {
        loop {
            match self.take_any() {
                Ok(taken) => return taken,
                Err(wait) => match wait.wait() {
                    Ok(()) => {}
                    Err(_) => return self.wait_first(),
                },
            }
        }
    }

    /// As [`wait_any`](Self::wait_any), for async code. Dropping the future loses no result.
    pub async fn await_any(&mut self) -> Option<(usize, Result<T>)> {
        loop {
            match self.take_any() {
                Ok(taken) => return taken,
                Err(wait) => match wait.await {
                    Ok(()) => {}
                    Err(_) => return self.wait_first(),
                },
            }
        }
    }

    /// For a plain handler, which alone cannot wait: the first operation then gives that error.
    fn wait_first(&mut self) -> Option<(usize, Result<T>)> {
        let (position, op) = self.watched.pop_first()?;
        Some((position, op.wait()))
    }

    /// The error is a handle to wait for before asking again.
    fn take_any(&mut self) -> Result<Option<(usize, Result<T>)>, Op<()>> {
        let from = if self.ready.is_some() { self.first } else { 0 };
        let ready = self.ready.get_or_insert_default();
        let new = self
            .results
            .drain(..)
            .map(Op::done)
            .chain(self.rest.drain(..));
        for op in new {
            self.watched.insert(self.first, op);
            self.first += 1;
        }
        for (&position, op) in self.watched.range(from..) {
            match op.request() {
                Some((runtime, request)) => ready.watch(runtime.progress(), request, position),
                None => ready.push_unawaited(position),
            }
        }
        if let Some((position, op)) =
            std::iter::from_fn(|| ready.pop()).find_map(|it| self.watched.remove_entry(&it))
        {
            return Ok(Some((position, op.wait())));
        }
        match self.watched.values().find_map(Op::request) {
            Some((runtime, _)) => Err(Op::entered(
                runtime,
                Entered::Promised(ready.await_next(runtime.progress())),
            )),
            None => Ok(None),
        }
    }

    /// Has `ask` try for each result in turn, until one is missing. Says whether none is.
    fn settle(&mut self, mut ask: impl FnMut(&mut Op<T>) -> Option<Result<T>>) -> bool {
        // A wait for one operation takes it off the queue.
        self.ready = None;
        let first = self.first + self.results.len();
        let skipped = self.settled.saturating_sub(first);
        let watched = self
            .watched
            .range_mut(self.settled..)
            .map(|(&position, op)| (position, op));
        for (position, op) in watched.chain((first + skipped..).zip(self.rest.range_mut(skipped..)))
        {
            if !op.settle(&mut ask) {
                return false;
            }
            self.settled = position + 1;
        }
        true
    }

    fn poll_all(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let poll = |op: &mut Op<T>| match Pin::new(op).poll(context) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        };
        if self.settle(poll) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Empties the group. The iterator waits for each in turn.
    fn drain(&mut self) -> impl Iterator<Item = Result<T>> + use<T> {
        let first = self.first + self.results.len() + self.rest.len();
        let Self {
            watched,
            results,
            rest,
            ..
        } = std::mem::replace(
            self,
            Self {
                first,
                ..Self::new()
            },
        );
        let watched = watched.into_values().map(Op::wait);
        (watched.chain(results.into_iter().map(Ok))).chain(rest.into_iter().map(Op::wait))
    }

    fn conclude(&mut self) -> Result<Vec<T>> {
        let (mut results, mut failure) = (Vec::new(), None);
        if self.watched.is_empty() {
            self.first += self.results.len();
            results = std::mem::take(&mut self.results).into();
        }
        for result in self.drain() {
            match result {
                Ok(value) => results.push(value),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        failure.map_or(Ok(results), Err)
    }
}

impl<T> Unpin for Group<T> {}

impl<T> Future for Group<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_all(context).map(|()| self.conclude())
    }
}

impl<T> Default for Group<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Extend<Op<T>> for Group<T> {
    fn extend<I: IntoIterator<Item = Op<T>>>(&mut self, ops: I) {
        ops.into_iter().for_each(|op| self.push(op));
    }
}

impl<T> FromIterator<Op<T>> for Group<T> {
    fn from_iter<I: IntoIterator<Item = Op<T>>>(ops: I) -> Self {
        let mut group = Self::new();
        group.extend(ops);
        group
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
