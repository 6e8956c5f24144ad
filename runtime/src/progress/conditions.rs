//! Waiting until something that the program cares about is true.
//!
//! A sleeping thread lends its condition to whichever thread runs handlers, which wakes it only once
//! the condition holds. Waking every sleeper to look for itself would cost more than the message.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::Progress;
use super::blocking::{self, Predicate};
use super::parker::Parker;
use super::policy::{condition_sleep, spinning_sleep};
use super::poller::PollContext;
use super::shared_lane::SharedLane;
use super::thread::{as_handler, with_handler_rules};
use crate::Result;
use crate::fault::{WaitInfo, Watch};
use crate::lane::Site;
use crate::os::event::{nanoseconds, now};
use crate::protocol::heartbeat::TICKS_PER_TIMEOUT;
use crate::sync::{AtomicU32, RwLock, fence};

type Condition<'a> = &'a (dyn Fn() -> bool + Sync);

struct Sleeper {
    condition: Condition<'static>,
    parker: Arc<Parker>,
    lane: usize,
    rank: Option<usize>,
    site: Site,
    since: u64,
}

#[derive(Default)]
pub(super) struct Conditions {
    count: AtomicU32,
    sleepers: RwLock<Vec<Sleeper>>,
}

impl Conditions {
    /// Call it after anything that may have made a condition true.
    #[inline]
    pub fn review(&self, lanes: &[SharedLane]) {
        fence(SeqCst);
        if self.count.load(Relaxed) > 0 {
            // A condition that panics will do so again on its own thread.
            self.wake(lanes, |it| as_handler(it.condition).unwrap_or(true));
        }
    }

    pub fn wake_all(&self, lanes: &[SharedLane]) {
        self.wake(lanes, |_| true);
    }

    fn wake(&self, lanes: &[SharedLane], is_due: impl Fn(&Sleeper) -> bool) {
        let sleepers = self.sleepers.read().unwrap_or_else(PoisonError::into_inner);
        for sleeper in sleepers
            .iter()
            .filter(|it| !it.parker.is_current() && is_due(it))
        {
            lanes[sleeper.lane].wake(&sleeper.parker);
        }
    }

    pub fn waits(&self) -> Vec<WaitInfo> {
        let describe = |sleeper: &Sleeper| WaitInfo {
            what: match sleeper.rank {
                Some(rank) => format!("a condition on rank {rank}"),
                None => "a condition".into(),
            },
            site: sleeper.site,
            detail: String::new(),
            markers: vec![[Arc::as_ptr(&sleeper.parker) as u64, sleeper.since, 0]],
        };
        let sleepers = self.sleepers.read().unwrap_or_else(PoisonError::into_inner);
        sleepers.iter().map(describe).collect()
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Sleeper>)) {
        let mut sleepers = (self.sleepers.write()).unwrap_or_else(PoisonError::into_inner);
        change(&mut sleepers);
        self.count.store(sleepers.len() as u32, SeqCst);
        fence(SeqCst);
    }
}

struct ConditionWait<'a> {
    progress: &'a Progress,
    condition: Condition<'a>,
    /// The one rank that the condition depends on.
    rank: Option<usize>,
    result: Result<()>,
    /// Set while others may evaluate the condition.
    lent: Option<(Arc<Parker>, Watch)>,
    sleeps: u32,
    /// For a condition that nothing announces: when the wait became a long one, or 0 until then.
    spins_since: Option<u64>,
    site: Site,
    /// When it first saw that its rank was [absent](crate::fault::Failures::absence).
    absent_since: Option<u64>,
}

impl ConditionWait<'_> {
    #[cold]
    fn has_failed(&mut self) -> bool {
        self.result = (self.progress.failures.check(self.rank)).and_then(|()| self.check_absence());
        self.result.is_err()
    }

    fn check_absence(&mut self) -> Result<()> {
        let Some((error, ticks)) = self.rank.and_then(|it| self.progress.failures.absence(it))
        else {
            return Ok(());
        };
        let grace = self.progress.topology.info.peer_timeout / TICKS_PER_TIMEOUT * ticks;
        let since = *self.absent_since.get_or_insert_with(now);
        match now() - since >= nanoseconds(grace) {
            true => Err(error),
            false => Ok(()),
        }
    }
}

impl Predicate for ConditionWait<'_> {
    #[inline]
    fn holds(&mut self, _: &PollContext<'_>) -> bool {
        let failures = self.progress.failures;
        with_handler_rules(self.condition)
            || (failures.has_any() || failures.is_finished()) && self.has_failed()
    }

    fn prepare_to_block(&mut self, poller: &PollContext<'_>) -> Duration {
        if let (Some(since), Some(_)) = (self.spins_since, &self.lent) {
            let sleep = spinning_sleep(now() - since);
            sleep.is_zero().then(|| poller.give_way());
            return sleep;
        }
        self.spins_since = self.spins_since.map(|_| now());
        if self.lent.is_some() {
            self.sleeps = self.sleeps.saturating_add(1);
            return condition_sleep(self.sleeps - 1, poller.home.election().parked());
        }
        let parker = poller.thread.parker();
        let sleeper = Sleeper {
            // SAFETY: others use the condition only under the read lock. This value lives on the
            // stack of `wait_until`, within the condition's lifetime, and its drop takes the
            // condition back under the write lock.
            condition: unsafe {
                std::mem::transmute::<Condition<'_>, Condition<'static>>(self.condition)
            },
            parker: parker.clone(),
            lane: poller.home.index(),
            rank: self.rank,
            site: self.site,
            since: now(),
        };
        self.lent = Some((parker.clone(), self.progress.failures.watch(self.rank)));
        (self.progress.conditions).change(|sleepers| sleepers.push(sleeper));
        Duration::ZERO
    }
}

impl Drop for ConditionWait<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((parker, _)) = &self.lent {
            let is_other = |sleeper: &Sleeper| !Arc::ptr_eq(&sleeper.parker, parker);
            (self.progress.conditions).change(|sleepers| sleepers.retain(is_other));
        }
    }
}

impl Progress {
    /// Fails if `rank` does, or without one if any rank does. One that `spins` hardly sleeps.
    #[inline]
    #[track_caller]
    pub fn wait_until(
        &self,
        rank: Option<usize>,
        spins: bool,
        condition: Condition<'_>,
    ) -> Result<()> {
        self.flush_updates();
        let mut wait = ConditionWait {
            progress: self,
            condition,
            rank,
            result: Ok(()),
            lent: None,
            sleeps: 0,
            spins_since: spins.then_some(0),
            site: std::panic::Location::caller(),
            absent_since: None,
        };
        PollContext::with(self, None, |poller| blocking::wait(poller, None, &mut wait));
        std::mem::replace(&mut wait.result, Ok(()))
    }
}
