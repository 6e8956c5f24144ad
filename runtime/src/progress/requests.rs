//! Collecting a request's result: at once, after a poll, or after a blocking wait.

use std::time::Duration;

use super::blocking::{self, Predicate};
use super::poller::PollContext;
use super::shared_lane::Guard;
use super::thread::in_handler;
use super::waiters::Waiter;
use super::{Progress, TaskState, pacing};
use crate::lane::{Lane, Lanes, Output, Request, Token};
use crate::{Error, Result};

/// The result, if there is one yet. The outer error is about the wait; the request then goes on.
pub(crate) type Collected = Result<Option<Result<Output>>>;

#[inline]
pub(super) fn take(guard: &mut Guard<'_>, token: Token) -> Option<Result<Output>> {
    let result = guard.requests().take(token);
    result.inspect(|_| guard.waiters().retire(token))
}

/// Returns the waiter that this one replaces, to be dropped outside the lock.
#[inline]
pub(super) fn set_waiter(guard: &mut Guard<'_>, token: Token, waiter: Waiter) -> Option<Waiter> {
    guard.requests().await_completion(token);
    guard.waiters().insert(token, waiter)
}

impl Progress {
    /// Collects the request if it has ended well and yields nothing, as most in a window have.
    #[inline]
    pub fn take_if_empty(&self, Request { lane, token }: Request) -> bool {
        let mut guard = self.lanes[lane].lock(self);
        let is_taken = guard.requests().take_if_empty(token);
        if is_taken {
            guard.waiters().retire(token);
        }
        is_taken
    }

    /// Polls at most once. An operation that found its queue full, and has not left, ends with that.
    pub fn test(&self, request: Request) -> Option<Result<Output>> {
        let take = || {
            let mut guard = self.lanes[request.lane].lock(self);
            guard.withdraw_if_full(request.token);
            take(&mut guard, request.token)
        };
        take().or_else(|| {
            if !in_handler() {
                PollContext::with(self, Some(request.lane), |poller| poller.poll_all());
            }
            take()
        })
    }

    #[inline]
    pub fn wait(&self, request: Request, timeout: Option<Duration>) -> Collected {
        if in_handler() {
            let result = take(&mut self.lanes[request.lane].lock(self), request.token);
            return result.map(Some).ok_or(Error::InHandler);
        }
        let mut completion = HasCompleted {
            token: request.token,
            result: None,
            is_registered: false,
        };
        PollContext::with(self, Some(request.lane), |poller| {
            blocking::wait(poller, timeout, &mut completion)
        });
        Ok(completion.result)
    }

    /// The handle is gone. If too many are, this pauses.
    #[inline]
    pub fn detach(&self, request: Request) {
        if TaskState::is_cancelling() && self.with(request.lane, |it| it.is_call(request.token)) {
            return self.cancel(request);
        }
        if let Some(bottleneck) = self.let_go(request, Lane::detach) {
            self.expect_work();
            pacing::pause(self, request.lane, bottleneck);
        }
    }

    /// The handle is gone, and no one wants the result.
    pub fn cancel(&self, request: Request) {
        self.let_go(request, Lane::cancel);
        self.expect_work();
    }

    fn let_go<R>(&self, request: Request, how: impl FnOnce(&mut Lane, Token) -> R) -> R {
        let mut guard = self.lanes[request.lane].lock(self);
        let waiter = guard.waiters().remove(request.token);
        let result = how(&mut guard, request.token);
        guard.waiters().retire(request.token);
        drop(guard);
        drop(waiter);
        result
    }
}

struct HasCompleted {
    token: Token,
    result: Option<Result<Output>>,
    /// The lane knows which thread to wake.
    is_registered: bool,
}

impl Predicate for HasCompleted {
    #[inline]
    fn holds(&mut self, poller: &PollContext<'_>) -> bool {
        let parker = poller.thread.parker();
        if self.is_registered && !parker.has_result() {
            return false;
        }
        let mut guard = poller.home.lock(poller.progress);
        parker.set_result(false);
        self.result = take(&mut guard, self.token);
        if self.result.is_none() && !std::mem::replace(&mut self.is_registered, true) {
            let earlier = set_waiter(&mut guard, self.token, Waiter::Thread(parker.clone()));
            guard.waiters().retire(self.token);
            drop(guard);
            drop(earlier);
        }
        self.result.is_some()
    }
}
