//! Waiting until something that the program cares about is true.
//!
//! A sleeping thread lends its condition to whichever thread runs handlers, which wakes it only once
//! the condition holds. Waking every sleeper to look for itself would cost more than the message.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use super::lane::Lane;
use super::seat::{Me, Seat, as_handler, confined};
use super::waiting::{Goal, LONGEST_SLEEP};
use super::{Core, Watch};
use crate::Result;

type Condition<'a> = &'a (dyn Fn() -> bool + Sync);

/// The first sleep of a thread whose condition may come true without any message.
const FIRST_SLEEP: Duration = Duration::from_millis(1);

struct Sleeper {
    holds: Condition<'static>,
    seat: Arc<Seat>,
    lane: &'static Lane,
}

#[derive(Default)]
pub(super) struct Conditions {
    count: AtomicUsize,
    sleepers: RwLock<Vec<Sleeper>>,
}

impl Conditions {
    /// Call it after anything that may have made a condition true.
    #[inline]
    pub fn review(&self) {
        fence(SeqCst);
        if self.count.load(Relaxed) > 0 {
            // A condition that panics will do so again on its own thread.
            self.wake(|sleeper| as_handler(sleeper.holds).unwrap_or(true));
        }
    }

    pub fn wake_all(&self) {
        self.wake(|_| true);
    }

    fn wake(&self, is_due: impl Fn(&Sleeper) -> bool) {
        let sleepers = self.sleepers.read().unwrap_or_else(PoisonError::into_inner);
        for sleeper in sleepers
            .iter()
            .filter(|sleeper| !sleeper.seat.is_current() && is_due(sleeper))
        {
            sleeper.lane.desk.expect_back(&sleeper.seat);
            sleeper.seat.signal();
        }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Sleeper>)) {
        let mut sleepers = self
            .sleepers
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        change(&mut sleepers);
        self.count.store(sleepers.len(), SeqCst);
        fence(SeqCst);
    }
}

struct Vigil<'a> {
    core: &'static Core,
    lane: &'static Lane,
    holds: Condition<'a>,
    /// The one rank that the condition depends on.
    rank: Option<usize>,
    result: Result<()>,
    /// Set while the condition is on loan.
    lent: Option<(Arc<Seat>, Watch)>,
    sleep: Duration,
}

impl Goal for Vigil<'_> {
    #[inline]
    fn is_reached(&mut self, _: &Me) -> bool {
        if confined(self.holds) {
            return true;
        }
        let health = self
            .rank
            .map_or_else(|| self.core.check_job(), |rank| self.core.check_peer(rank));
        health.map_err(|error| self.result = Err(error)).is_err()
    }

    fn settle_in(&mut self, me: &Me) -> Duration {
        let Self { core, lane, .. } = *self;
        if self.lent.is_some() {
            // The more threads sleep, the less often each looks for itself.
            let sleep = self.sleep * lane.desk.parked().clamp(1, 16);
            self.sleep = (self.sleep * 2).min(LONGEST_SLEEP);
            return sleep.min(LONGEST_SLEEP);
        }
        // SAFETY: others use the condition only under the read lock. This value lives on the stack
        // of `wait_until`, within the condition's lifetime, and its drop takes the condition back
        // under the write lock.
        let holds = unsafe { std::mem::transmute::<Condition<'_>, Condition<'static>>(self.holds) };
        self.lent = Some((
            me.seat.clone(),
            self.rank
                .map_or_else(|| core.watch_any(), |rank| core.watch(rank)),
        ));
        core.conditions.change(|sleepers| {
            sleepers.push(Sleeper {
                holds,
                seat: me.seat.clone(),
                lane,
            })
        });
        Duration::ZERO
    }
}

impl Drop for Vigil<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((seat, _)) = &self.lent {
            let is_other = |sleeper: &Sleeper| !Arc::ptr_eq(&sleeper.seat, seat);
            self.core
                .conditions
                .change(|sleepers| sleepers.retain(is_other));
        }
    }
}

impl Core {
    /// Fails if `rank` does, or without one if any rank does.
    #[inline]
    pub fn wait_until(&'static self, rank: Option<usize>, holds: Condition<'_>) -> Result<()> {
        self.check_caller()?;
        rank.map_or(Ok(()), |rank| self.check_rank(rank))?;
        Me::with(|me| {
            let lane = self.lane_of(me);
            let mut vigil = Vigil {
                core: self,
                lane,
                holds,
                rank,
                result: Ok(()),
                lent: None,
                sleep: FIRST_SLEEP,
            };
            self.wait(me, lane, None, &mut vigil);
            std::mem::replace(&mut vigil.result, Ok(()))
        })
    }
}
