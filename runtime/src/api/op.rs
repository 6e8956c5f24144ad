//! The handle that every operation returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::lane::{Output, Request, Started};
use crate::progress::{Collected, Progress};
use crate::runtime::{Entered, Runtime};
use crate::{Error, Result};

/// Makes an operation's result from what its lane kept for it.
pub(crate) type Convert<T> = fn(Output) -> Result<T>;

/// An operation that has started. Await it, [`wait`](Self::wait) for it or [`test`](Self::test) it,
/// from any thread.
///
/// Starting never blocks: an operation that finds its queue full leaves when there is room.
///
/// Every error comes out here, even one in the arguments. Dropping or leaking the handle is safe
/// and cancels nothing. An error that no one collected is printed, and comes back from
/// [`Job::finish`](crate::Job::finish).
///
/// Once dropped operations hold 80 MiB, a drop pauses until some have ended. It runs no handlers
/// meanwhile, never pauses in a handler, and stops pausing while the queue has stood still for 5 s.
/// At 1 GiB it discards the operation, which fails the next [`quiesce`](crate::Job::quiesce).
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
pub struct Op<T>(OpState<T>);

enum OpState<T> {
    Done(T),
    Failed(&'static Runtime, Box<Error>),
    Running(&'static Runtime, Request, Convert<T>),
    Collected,
}

impl<T> Op<T> {
    pub(crate) fn done(value: T) -> Self {
        Self(OpState::Done(value))
    }

    #[cold]
    pub(crate) fn failed(runtime: &'static Runtime, error: Error) -> Self {
        Self(OpState::Failed(runtime, Box::new(error)))
    }

    /// For a collective, or another request that a promise ends.
    #[inline(always)]
    pub(crate) fn entered(runtime: &'static Runtime, entered: Entered<T>) -> Self
    where
        T: 'static,
    {
        let convert = |output| match output {
            Output::Value(value) => Ok(*value.downcast().expect("a promise has its handle's type")),
            Output::Salvaged(salvage) => Err(salvage.error),
            _ => unreachable!("only its promise ends it"),
        };
        match entered {
            Entered::Ended(Ok(value)) => Self::done(value),
            Entered::Ended(Err(error)) => Self::failed(runtime, error),
            Entered::Promised(request) => Self(OpState::Running(runtime, request, convert)),
        }
    }

    /// `at_once` gives the result of an operation that needed no waiting.
    #[inline(always)]
    pub(crate) fn new(
        runtime: &'static Runtime,
        started: Started,
        convert: Convert<T>,
        at_once: impl FnOnce() -> T,
    ) -> Self {
        match started {
            Ok(None) => Self::done(at_once()),
            Ok(Some(request)) => Self(OpState::Running(runtime, request, convert)),
            Err(error) => Self(OpState::Failed(runtime, error)),
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self.0, OpState::Done(_))
    }

    pub(super) fn request(&self) -> Option<(&'static Runtime, Request)> {
        match self.0 {
            OpState::Running(runtime, request, _) => Some((runtime, request)),
            _ => None,
        }
    }

    /// Has `ask` try for the result of an operation that is running, and keeps that for later. Says
    /// whether the operation has ended.
    pub(super) fn settle(&mut self, ask: impl FnOnce(&mut Self) -> Option<Result<T>>) -> bool {
        let Some((runtime, _)) = self.request() else {
            return true;
        };
        let settled =
            ask(self).map(|it| it.map_or_else(|error| Self::failed(runtime, error), Self::done));
        settled.map(|it| *self = it).is_some()
    }

    /// Blocks until the operation has ended. In async code, await the handle instead.
    #[inline(always)]
    pub fn wait(mut self) -> Result<T> {
        match &self.0 {
            OpState::Running(runtime, request, convert)
                if runtime.progress().take_if_empty(*request) =>
            {
                let convert = *convert;
                std::mem::forget(self);
                convert(Output::Nothing)
            }
            OpState::Done(_) => self.take_stored(),
            _ => self.block(),
        }
    }

    #[inline(never)]
    fn block(&mut self) -> Result<T> {
        self.collect(|progress, request| progress.wait(request, None))
            .expect("a wait without a timeout has a result")
    }

    /// As [`wait`](Self::wait), but gives `None` once `timeout` has passed. The operation goes on.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T>> {
        self.collect(|progress, request| progress.wait(request, Some(timeout)))
    }

    /// Gives the result if the operation has ended, after polling the network at most once.
    /// A result is given once; asking again is an error.
    ///
    /// An operation that started with 64 MiB queued for its rank, and has not left since, is
    /// withdrawn: the result is [`Error::Full`], and nothing was sent.
    pub fn test(&mut self) -> Option<Result<T>> {
        self.collect(|progress, request| Ok(progress.test(request)))
    }

    /// Gives the operation up: no error of it is reported, and it may or may not take effect.
    ///
    /// One that has not left yet never does. The async handler of a call is dropped at its next
    /// `await`, so that [`Job::finish`](crate::Job::finish) does not wait for it, and the calls whose
    /// handles it holds are cancelled in turn. A plain handler runs to its end, and so does a collective.
    ///
    /// ```
    /// use std::time::Duration;
    /// use farside::{Job, Rpc};
    ///
    /// const NEVER: Rpc<(), ()> = Rpc::new("never");
    ///
    /// let job = Job::builder()
    ///     .on_async(NEVER, |_, ()| std::future::pending())
    ///     .spawner(|task| drop(std::thread::spawn(|| futures::executor::block_on(task))))
    ///     .start()?;
    /// let mut call = job.call(0, NEVER, &());
    /// if call.wait_timeout(Duration::from_millis(10)).is_none() {
    ///     call.cancel();
    /// }
    /// job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn cancel(mut self) {
        let state = std::mem::replace(&mut self.0, OpState::Collected);
        if let OpState::Running(runtime, request, _) = state {
            runtime.progress().cancel(request);
        }
    }

    #[inline]
    pub(super) fn collect(
        &mut self,
        ask: impl FnOnce(&Progress, Request) -> Collected,
    ) -> Option<Result<T>> {
        if let OpState::Running(runtime, request, convert) = self.0 {
            return match ask(runtime.progress(), request).transpose()? {
                Ok(output) => {
                    self.0 = OpState::Collected;
                    Some(output.and_then(convert))
                }
                Err(refusal) => Some(Err(refusal)),
            };
        }
        Some(self.take_stored())
    }

    /// The result of an operation that no lane holds.
    #[inline(always)]
    fn take_stored(&mut self) -> Result<T> {
        match std::mem::replace(&mut self.0, OpState::Collected) {
            OpState::Done(value) => Ok(value),
            OpState::Failed(_, error) => Err(*error),
            _ => Err(Error::Invalid(
                "this operation's result has been taken already".into(),
            )),
        }
    }
}

impl Op<()> {
    #[inline(always)]
    pub(crate) fn unit(runtime: &'static Runtime, started: Started) -> Self {
        Self::new(runtime, started, |_| Ok(()), || ())
    }
}

impl<T> Unpin for Op<T> {}

impl<T> Future for Op<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.collect(|progress, request| progress.poll_request(request, context))
            .map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Op<T> {
    #[inline(always)]
    fn drop(&mut self) {
        match &self.0 {
            OpState::Running(runtime, request, _) => runtime.progress().detach(*request),
            OpState::Failed(runtime, error) => abandon(runtime, error),
            OpState::Done(_) | OpState::Collected => {}
        }
    }
}

#[cold]
fn abandon(runtime: &Runtime, error: &Error) {
    runtime.report_later(error.clone());
}

impl<T> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").finish_non_exhaustive()
    }
}
