//! The handle that every operation returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::engine::{Core, Outcome, Started, Ticket};
use crate::{Error, Result};

/// Makes an operation's result from what the engine kept for it.
pub(crate) type Convert<T> = fn(Outcome) -> Result<T>;

/// An operation that has started. Await it, [`wait`](Self::wait) for it or [`test`](Self::test) it,
/// from any thread.
///
/// Every error comes out here, even one in the arguments. Dropping or leaking the handle is safe
/// and cancels nothing; an error that no one collected comes back from
/// [`Job::finish`](crate::Job::finish).
///
/// It never borrows what it was given:
///
/// ```
/// # let job = farside::Job::builder().start()?;
/// let segment = job.alloc::<u32>(3).wait()?;
/// let put = {
///     let values = vec![1, 2, 3];
///     segment.at(0).put(0, &values)
/// };
/// put.wait()?;
/// assert_eq!(segment.at(0).get(0, 3).wait()?, [1, 2, 3]);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
///
/// The forms that copy nothing take their buffer instead, so it cannot be touched meanwhile:
///
/// ```compile_fail,E0382
/// # let job = farside::Job::builder().start().unwrap();
/// # let segment = job.alloc::<u32>(3).wait().unwrap();
/// let mut values = vec![1, 2, 3];
/// let put = segment.at(0).put_owned(0, values);
/// values[0] = 4;
/// ```
#[must_use = "the operation goes on regardless; `drop` the handle to leave its errors to `finish`"]
pub struct Op<T>(Stage<T>);

enum Stage<T> {
    Done(T),
    Failed(&'static Core, Box<Error>),
    Running(Ticket, Convert<T>),
    Collected,
}

impl<T> Op<T> {
    #[inline]
    pub(crate) fn done(value: T) -> Self {
        Self(Stage::Done(value))
    }

    #[cold]
    pub(crate) fn failed(core: &'static Core, error: Error) -> Self {
        Self(Stage::Failed(core, Box::new(error)))
    }

    #[inline]
    pub(crate) fn running(ticket: Ticket, convert: Convert<T>) -> Self {
        Self(Stage::Running(ticket, convert))
    }

    pub(crate) fn collected() -> Self {
        Self(Stage::Collected)
    }

    /// `at_once` gives the result of an operation that needed no waiting.
    #[inline(always)]
    pub(crate) fn new(
        core: &'static Core,
        started: Started,
        convert: Convert<T>,
        at_once: impl FnOnce() -> T,
    ) -> Self {
        match started {
            Ok(None) => Self::done(at_once()),
            Ok(Some(ticket)) => Self::running(ticket, convert),
            Err(error) => Self(Stage::Failed(core, error)),
        }
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        matches!(self.0, Stage::Done(_))
    }

    /// The job of an operation that can still turn out to have failed.
    #[inline]
    pub(crate) fn core(&self) -> Option<&'static Core> {
        match self.0 {
            Stage::Failed(core, _) | Stage::Running(Ticket { core, .. }, _) => Some(core),
            Stage::Done(_) | Stage::Collected => None,
        }
    }

    /// Blocks until the operation has ended. In async code, await the handle instead.
    #[inline(always)]
    pub fn wait(mut self) -> Result<T> {
        match &self.0 {
            Stage::Running(ticket, convert) if ticket.take_if_empty() => {
                let convert = *convert;
                std::mem::forget(self);
                convert(Outcome::Nothing)
            }
            Stage::Done(_) => self.take_stored(),
            _ => self.block(),
        }
    }

    #[inline(never)]
    fn block(&mut self) -> Result<T> {
        self.collect(|ticket| ticket.wait(None))
            .expect("a wait without a timeout has a result")
    }

    /// As [`wait`](Self::wait), but gives `None` once `timeout` has passed. The operation goes on.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T>> {
        self.collect(|ticket| ticket.wait(Some(timeout)))
    }

    /// Gives the result if the operation has ended, after polling the network at most once.
    /// A result is given once; asking again is an error.
    pub fn test(&mut self) -> Option<Result<T>> {
        self.collect(|ticket| Ok(ticket.test()))
    }

    #[inline]
    fn collect(
        &mut self,
        ask: impl FnOnce(&Ticket) -> Result<Option<Result<Outcome>>>,
    ) -> Option<Result<T>> {
        if let Stage::Running(ticket, convert) = self.0 {
            return match ask(&ticket).transpose()? {
                Ok(outcome) => {
                    self.0 = Stage::Collected;
                    Some(outcome.and_then(convert))
                }
                Err(refusal) => Some(Err(refusal)),
            };
        }
        Some(self.take_stored())
    }

    /// The result of an operation that the engine does not hold.
    #[inline(always)]
    fn take_stored(&mut self) -> Result<T> {
        match std::mem::replace(&mut self.0, Stage::Collected) {
            Stage::Done(value) => Ok(value),
            Stage::Failed(_, error) => Err(*error),
            _ => Err(Error::Invalid(
                "this operation's result has been taken already".into(),
            )),
        }
    }
}

impl Op<()> {
    #[inline(always)]
    pub(crate) fn unit(core: &'static Core, started: Started) -> Self {
        Self::new(core, started, |_| Ok(()), || ())
    }
}

impl<T> Unpin for Op<T> {}

impl<T> Future for Op<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.collect(|ticket| ticket.poll(context))
            .map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Op<T> {
    #[inline(always)]
    fn drop(&mut self) {
        match &self.0 {
            Stage::Running(ticket, _) => ticket.detach(),
            Stage::Failed(core, error) => abandon(core, error),
            Stage::Done(_) | Stage::Collected => {}
        }
    }
}

#[cold]
fn abandon(core: &Core, error: &Error) {
    core.report_later(error.clone());
}

impl<T> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").finish_non_exhaustive()
    }
}
