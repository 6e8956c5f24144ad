//! Getting an operation's data back with its error.

use std::fmt;
use std::task::Poll;

use crate::lane::{Output, Request};
use crate::progress::{Collected, Progress};
use crate::{Error, LocalView, Op, Result, UniqueSegment};

/// An error, with the data that the failed operation took. From [`Op::wait_or_recover`].
#[non_exhaustive]
pub struct BufferError<T> {
    /// Why it failed.
    pub error: Error,
    /// `None` if a transfer may still touch it, and for puts and gets.
    pub buffer: Option<Vec<T>>,
}

impl<T> From<BufferError<T>> for Error {
    fn from(failure: BufferError<T>) -> Self {
        failure.error
    }
}

impl<T> fmt::Display for BufferError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for BufferError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for BufferError<T> {}

/// The result of an operation that may have taken data whose elements are `T`.
pub trait HoldsData<T> {}
impl<T> HoldsData<T> for Vec<T> {}
impl<T, R> HoldsData<T> for (R, Vec<T>) {}
impl<T> HoldsData<T> for LocalView<T> {}
impl<T> HoldsData<T> for UniqueSegment<T> {}

impl<R> Op<R> {
    /// As [`wait`](Self::wait), but with an error it gives back the data that the operation took.
    ///
    /// | Operation | Gives back |
    /// |---|---|
    /// | a collective in place | its vector, whose elements may be partly overwritten |
    /// | a bulk call | its vector |
    /// | [`into_local`](UniqueSegment::into_local), [`into_shared`](LocalView::into_shared) | a copy of this member's part |
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let no_such_root = job.world().broadcast_in_place(job.size(), vec![1, 2, 3]);
    /// assert_eq!(no_such_root.wait_or_recover().unwrap_err().buffer, Some(vec![1, 2, 3]));
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn wait_or_recover<T: 'static>(mut self) -> Result<R, BufferError<T>>
    where
        R: HoldsData<T>,
    {
        (self.recover(|progress, request| progress.wait(request, None)))
            .expect("a wait without a timeout has a result")
    }

    /// As [`wait_or_recover`](Self::wait_or_recover), for async code.
    pub async fn await_or_recover<T: 'static>(mut self) -> Result<R, BufferError<T>>
    where
        R: HoldsData<T>,
    {
        std::future::poll_fn(|context| {
            (self.recover(|progress, request| progress.poll_request(request, context)))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn recover<T: 'static>(
        &mut self,
        ask: impl FnOnce(&Progress, Request) -> Collected,
    ) -> Option<Result<R, BufferError<T>>> {
        let mut buffer = None;
        let result = self.collect(|progress, request| {
            let mut collected = ask(progress, request);
            if let Ok(Some(Ok(Output::Salvaged(salvage)))) = &mut collected {
                buffer = (salvage.buffer.take()).and_then(|it| Some(*it.downcast().ok()?));
            }
            collected
        });
        Some(result?.map_err(|error| BufferError { error, buffer }))
    }
}
