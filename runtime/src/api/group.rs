//! Waiting for many operations as one.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::runtime::Runtime;
use crate::{Op, Result};

/// Operations to wait for together, or to await.
///
/// It ends when all have, and gives their results in order, or else the first error. It belongs to
/// no thread. Dropping it is like dropping the handles in it.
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
    /// The results of the earliest operations.
    results: Vec<T>,
    rest: VecDeque<Op<T>>,
    /// The first failure, as a handle, so that dropping the group does not lose it.
    failure: Option<Op<T>>,
}

impl<T> Group<T> {
    /// An empty group.
    pub fn new() -> Self {
        Self {
            results: Vec::new(),
            rest: VecDeque::new(),
            failure: None,
        }
    }

    /// Adds an operation.
    #[inline]
    pub fn push(&mut self, op: Op<T>) {
        if self.rest.is_empty() && op.is_done() {
            self.record(None, op.wait());
        } else {
            self.rest.push_back(op);
        }
    }

    /// How many operations have been added.
    pub fn len(&self) -> usize {
        self.results.len() + self.rest.len()
    }

    /// Whether none has.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Blocks until all have ended. In async code, await the group instead.
    pub fn wait(mut self) -> Result<Vec<T>> {
        while let Some(op) = self.rest.pop_front() {
            self.record(op.runtime(), op.wait());
        }
        self.conclude()
    }

    #[inline]
    fn record(&mut self, runtime: Option<&'static Runtime>, result: Result<T>) {
        match result {
            Ok(value) => self.results.push(value),
            Err(error) if self.failure.is_none() => {
                self.failure =
                    Some(runtime.map_or_else(Op::collected, |runtime| Op::failed(runtime, error)));
            }
            Err(_) => {}
        }
    }

    fn conclude(&mut self) -> Result<Vec<T>> {
        self.failure.take().map(Op::wait).transpose()?;
        Ok(std::mem::take(&mut self.results))
    }
}

impl<T> Unpin for Group<T> {}

impl<T> Future for Group<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(op) = self.rest.front_mut() {
            let (runtime, result) = (op.runtime(), ready!(Pin::new(op).poll(context)));
            self.rest.pop_front();
            self.record(runtime, result);
        }
        Poll::Ready(self.conclude())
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
