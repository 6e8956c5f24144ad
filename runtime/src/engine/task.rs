//! Awaiting an operation. Of the tasks on a lane one is the driver, and polls for all.
//!
//! The driver spins by waking itself, which puts it behind the executor's other tasks: what they
//! start in the meantime leaves in one packet. After the spin period it leaves the lane to tokio's
//! reactor, or under another executor to the background thread.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Context;
use std::time::Duration;

use super::desk::ABSENT_AFTER;
use super::lane::{Lane, State};
use super::patience::SHORT_SPIN;
use super::progress::LEFT_ALONE;
use super::seat::{Me, in_handler};
use super::table::{OpId, Outcome, Waiter};
use super::{Core, Ticket};
use crate::os::sleep::now;
use crate::{Error, Result};

/// The most nanoseconds that one call to a future's `poll` spends polling the lane.
const STINT: u64 = 3_000;

#[derive(Default)]
pub(super) struct Tasks {
    driver: Option<OpId>,
    /// When the driver last ran; 0 while it rests.
    seen_at: u64,
    active_at: u64,
    rested_at: Option<u64>,
    /// Operations that tasks have awaited. Some may have ended since.
    waiting: VecDeque<OpId>,
}

impl Tasks {
    /// Whether the task that awaits `id` is the driver now.
    fn volunteer(&mut self, id: OpId, now: u64) -> bool {
        if self.driver != Some(id) {
            if self.driver.is_some() && now.saturating_sub(self.seen_at) < ABSENT_AFTER {
                return false;
            }
            (self.driver, self.active_at) = (Some(id), now);
        }
        self.seen_at = now;
        true
    }
}

impl State {
    /// No task awaits `id` any more. If that leaves others without a driver, one of them is woken.
    #[inline]
    pub fn task_gone(&mut self, id: OpId) {
        self.tasks.driver.take_if(|driver| *driver == id);
        while self.tasks.driver.is_none()
            && let Some(&next) = self.tasks.waiting.front()
        {
            if let Some(waker) = self.table.waker(next).cloned() {
                return self.table.due.push(Waiter::Task(waker));
            }
            self.tasks.waiting.pop_front();
        }
    }

    /// Returns the waiter that this one replaces, to be dropped outside the lock.
    fn enlist(&mut self, id: OpId, context: &Context<'_>) -> Option<Waiter> {
        if self.table.waker(id).is_none() {
            if self.tasks.waiting.len() > 2 * self.table.in_use() + 64 {
                let mut seen = std::collections::HashSet::new();
                self.tasks
                    .waiting
                    .retain(|id| self.table.waker(*id).is_some() && seen.insert(id.0));
            }
            self.tasks.waiting.push_back(id);
        }
        self.table
            .set_waiter(id, Some(Waiter::Task(context.waker().clone())))
    }
}

impl Ticket {
    /// The outer error is about the wait; the operation then goes on.
    pub fn poll(&self, context: &mut Context<'_>) -> Result<Option<Result<Outcome>>> {
        let Self { core, lane, id } = *self;
        let began = now();
        let _earlier;
        let mut state = lane.lock();
        if let Some(rested_at) = state.tasks.rested_at.take() {
            lane.patience.learn(began.saturating_sub(rested_at), true);
        }
        if let Some(result) = state.table.take(id) {
            state.task_gone(id);
            return Ok(Some(result));
        }
        if in_handler() {
            return Err(Error::InHandler);
        }
        if !state.tasks.volunteer(id, began) {
            _earlier = state.enlist(id, context);
            return Ok(None);
        }
        // A task that is running needs no waking.
        _earlier = state.table.set_waiter(id, None);
        drop(state);

        let (happened, time) = Me::with(|me| core.drive(me, lane, began));
        let mut state = lane.lock();
        if let Some(result) = state.table.take(id) {
            state.task_gone(id);
            return Ok(Some(result));
        }
        if happened {
            state.tasks.active_at = time;
        }
        let idle_for = time.saturating_sub(state.tasks.active_at);
        if happened || idle_for < lane.patience.spin() {
            drop(state);
            Me::with(|me| core.give_way(me, idle_for > SHORT_SPIN));
            context.waker().wake_by_ref();
        } else {
            state.enlist(id, context);
            (state.tasks.seen_at, state.tasks.rested_at) = (0, Some(time));
            drop(state);
            core.leave_to_reactor(lane, time, context);
        }
        Ok(None)
    }
}

impl Core {
    /// Polls for one stint, or until something happens. Also returns the time.
    fn drive(&'static self, me: &Me, lane: &'static Lane, began: u64) -> (bool, u64) {
        me.has_first_claim.set(false);
        if lane.has_reactor.load(Relaxed) {
            // Only a descriptor or the operation's end wakes a resting task, so look everywhere.
            lane.has_reactor.store(false, Relaxed);
            self.background.postpone(began);
            let look = |happened, lane| self.try_pass(me, lane, false) || happened;
            if self.lanes.iter().fold(false, look) {
                return (true, began);
            }
        }
        let mut time = began;
        lane.desk.seen(began);
        while time - began < STINT {
            if self.serve(me, lane, time) {
                return (true, time);
            }
            time = now();
        }
        (false, time)
    }

    fn leave_to_reactor(&self, home: &Lane, now: u64, context: &mut Context<'_>) {
        let is_mine =
            |lane: &&Lane| lane.index == home.index || lane.desk.quiet_for(now) > LEFT_ALONE;
        for lane in self.lanes.iter().filter(is_mine) {
            // In this order, whatever comes after the arming is an edge that the reactor sees.
            let is_watched = home.reactor.watch(lane, context);
            match is_watched.then(|| lane.lock().rest()) {
                Some(Duration::ZERO) => {
                    home.has_reactor.store(true, SeqCst);
                    return context.waker().wake_by_ref();
                }
                Some(Duration::MAX) => lane.has_reactor.store(true, SeqCst),
                _ => self.background.summon(),
            }
        }
    }
}
