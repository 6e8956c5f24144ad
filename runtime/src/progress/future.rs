//! The driver of an awaited request. Of the tasks on a lane, one polls for all.
//!
//! It spins by waking itself, which puts it behind the executor's other tasks: what they start in
//! the meantime leaves in one packet. When its spin budget is used up it leaves the lane to tokio's
//! reactor, or under another executor to the progress thread.

use std::task::Context;
use std::time::Duration;

use super::Progress;
use super::policy::{FUTURE_SPIN, Idle};
use super::poller::PollContext;
use super::requests::{Collected, set_waiter, take};
use super::thread::in_handler;
use super::waiters::{Waiter, Waiters};
use crate::lane::{Output, Request, Token};
use crate::os::event::now;
use crate::{Error, Result};

impl Progress {
    pub fn poll_request(&self, request: Request, context: &mut Context<'_>) -> Collected {
        let (lane, token, began) = (&self.lanes[request.lane], request.token, now());
        let mut guard = lane.lock(self);
        if let Some(slept_at) = guard.waiters().take_sleep() {
            (lane.spin_budget()).note_sleep(began.saturating_sub(slept_at), true);
        }
        if let Some(result) = take(&mut guard, token) {
            return Ok(Some(result));
        }
        if in_handler() {
            return Err(Error::InHandler);
        }
        let is_polling = guard.waiters().volunteer(token, began);
        // A task that is running needs no waking.
        let _earlier = is_polling.then(|| guard.waiters().remove(token));
        drop(guard);
        Ok(PollContext::with(
            self,
            Some(request.lane),
            |poller| match is_polling {
                true => poll_for_all(&poller, token, began, context),
                false => register(&poller, token, context, Waiters::ensure_polling_task),
            },
        ))
    }
}

/// Has the task woken when its request completes, and runs `then` before unlocking.
fn register(
    poller: &PollContext<'_>,
    token: Token,
    context: &Context<'_>,
    then: impl FnOnce(&mut Waiters),
) -> Option<Result<Output>> {
    // A waker is the executor's code, so it is cloned and dropped with no lock held.
    let (waker, _earlier);
    waker = context.waker().clone();
    let mut guard = poller.home.lock(poller.progress);
    let result = take(&mut guard, token);
    if result.is_none() {
        _earlier = set_waiter(&mut guard, token, Waiter::Task(waker));
        then(guard.waiters());
    }
    result
}

fn poll_for_all(
    poller: &PollContext<'_>,
    token: Token,
    began: u64,
    context: &mut Context<'_>,
) -> Option<Result<Output>> {
    let (happened, time) = spin(poller, began);
    let mut guard = poller.home.lock(poller.progress);
    if let Some(result) = take(&mut guard, token) {
        return Some(result);
    }
    let idle_for = guard.waiters().idle_for(happened, time);
    drop(guard);
    match poller.adjust(poller.home.spin_budget().when_task_is_idle(idle_for), time) {
        Idle::Sleep if !happened => {
            let result = register(poller, token, context, |waiters| waiters.note_sleep(time));
            return result.or_else(|| {
                leave_to_reactor(poller, time, context);
                None
            });
        }
        Idle::Yield => _ = poller.give_way(),
        Idle::Spin | Idle::Sleep => {}
    }
    context.waker().wake_by_ref();
    None
}

/// Polls for a moment, or until something happens. Also returns the time.
fn spin(poller: &PollContext<'_>, began: u64) -> (bool, u64) {
    let PollContext { progress, home, .. } = *poller;
    poller.thread.take_send();
    if home.has_reactor() && home.set_has_reactor(false) {
        // Only a descriptor or the request's end wakes a sleeping task, so look everywhere.
        progress.handover.postpone(began);
        let look = |happened, lane| poller.try_poll(lane, false) || happened;
        if progress.lanes.iter().fold(false, look) {
            return (true, began);
        }
    }
    let mut time = began;
    home.election().seen(began);
    while time - began < FUTURE_SPIN {
        if poller.spin(time) {
            return (true, time);
        }
        time = now();
    }
    (false, time)
}

fn leave_to_reactor(poller: &PollContext<'_>, now: u64, context: &mut Context<'_>) {
    let PollContext { progress, home, .. } = *poller;
    for lane in poller.covered(now) {
        // In this order, whatever comes after the arming is an edge that the reactor sees.
        let is_watched = (home.reactor()).watch(lane.index(), lane.descriptors(), context);
        match is_watched.then(|| progress.arm(lane)) {
            Some(Duration::ZERO) => {
                home.set_has_reactor(true);
                return context.waker().wake_by_ref();
            }
            Some(Duration::MAX) => _ = lane.set_has_reactor(true),
            _ => progress.handover.wake(),
        }
    }
}
