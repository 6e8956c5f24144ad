//! The progress thread, which polls the lanes when the program does not.

use std::time::Duration;

use super::Progress;
use super::policy::TICK;
use super::poller::PollContext;
use super::shared_lane::SharedLane;
use crate::os::event::{Descriptor, now, until_readable};
use crate::sync::{step_aside, yield_now};

/// The work of one of the runtime's threads, cut at each sleep so that a simulation can step it.
pub(crate) trait Service {
    /// Does what is due. Returns how long to sleep at most, or `None` once it has ended.
    fn step(&mut self) -> Option<Duration>;

    /// What else ends that sleep.
    fn descriptors(&self) -> impl Iterator<Item = &Descriptor>;

    fn run(&mut self) {
        while let Some(longest) = self.step() {
            if !longest.is_zero() {
                until_readable(self.descriptors(), longest);
            }
        }
    }
}

/// What replaces the progress thread if a handler holds it for long.
pub(super) trait Backup {
    fn before_handler(&self);

    /// After each poll.
    fn after_handlers(&self);

    /// Another thread is the progress thread now.
    fn is_replaced(&self) -> bool;
}

/// For simulations and models, which start no threads.
#[cfg(test)]
impl Backup for () {
    fn before_handler(&self) {}

    fn after_handlers(&self) {}

    fn is_replaced(&self) -> bool {
        false
    }
}

/// It ends with the job, or once it has been replaced.
pub(crate) struct ProgressThread<'a> {
    progress: &'a Progress,
    backup: &'a dyn Backup,
    /// By lane: it is armed, and the program sleeps on it and should be the one to wake.
    is_left_to_program: Vec<bool>,
    /// The lanes that it sleeps on; `None` if it did not sleep.
    watched: Option<Vec<&'a SharedLane>>,
    is_new: bool,
    deferred_due: Option<u64>,
    /// By lane: when a poll last found something, if that was a moment ago and it needs a timer.
    news_at: Vec<Option<u64>>,
}

impl<'a> ProgressThread<'a> {
    #[cfg(test)]
    pub fn new(progress: &'a Progress) -> Self {
        Self::with_backup(progress, &())
    }

    pub(super) fn with_backup(progress: &'a Progress, backup: &'a dyn Backup) -> Self {
        Self {
            progress,
            backup,
            is_left_to_program: vec![false; progress.lanes.len()],
            watched: None,
            is_new: true,
            deferred_due: None,
            news_at: vec![None; progress.lanes.len()],
        }
    }

    fn after_sleep(&mut self, watched: Vec<&SharedLane>) {
        self.progress.handover.stop_watching();
        // A reactor gets a moment to act on the news, but its thread may be busy computing.
        let had_reactor = |lane: &&SharedLane| {
            self.is_left_to_program[lane.index()] && lane.set_has_reactor(false)
        };
        if watched.into_iter().filter(had_reactor).count() > 0 {
            self.progress.handover.stand_back();
        }
    }

    /// Returns how long the lane can be left, unless this thread has been replaced.
    fn poll(&mut self, home: &SharedLane) -> Option<Duration> {
        let (progress, election) = (self.progress, home.election());
        if !home.has_sleeper() && election.parked() > 0 && !election.is_attended(now()) {
            election.evict();
        }
        if home.has_queue() {
            // Under a flood this thread would hold the lock whenever it lost the core.
            step_aside();
        }
        let happened = PollContext::with(progress, Some(home.index()), |poller| {
            let lock = || {
                let mut guard = poller.home.lock(progress);
                guard.take_served_lists();
                Some(guard)
            };
            poller.poll_with(poller.home, false, lock, |_| self.backup.before_handler())
        });
        if happened == Some(true) && home.lock(progress).take_served_lists() {
            progress.handover.hasten();
        }
        self.backup.after_handlers();
        if self.backup.is_replaced() {
            return None;
        }
        if home.needs_timer() {
            // Nothing would say that there is more, and providers move RMA in polls that report
            // nothing. So after news it spins, as a waiting thread would.
            let (time, news_at) = (now(), &mut self.news_at[home.index()]);
            if happened == Some(true) {
                *news_at = Some(time);
                return Some(Duration::ZERO);
            }
            let has_spun = |at: &mut u64| home.spin_budget().has_run_out(time - *at);
            news_at.take_if(has_spun);
            if news_at.is_some() {
                yield_now();
                return Some(Duration::ZERO);
            }
        }
        Some(progress.arm(home))
    }
}

impl Service for ProgressThread<'_> {
    fn step(&mut self) -> Option<Duration> {
        let (progress, handover) = (self.progress, &self.progress.handover);
        if let Some(watched) = self.watched.take() {
            self.after_sleep(watched);
        }
        if progress.failures.is_finished() {
            // What was deferred can only fail now, but its handle must still hear that.
            handover.run_deferred();
            return None;
        }
        if self.deferred_due.take_if(|due| *due <= now()).is_some() {
            handover.run_deferred();
        }
        if handover.take_over() | std::mem::take(&mut self.is_new) {
            self.is_left_to_program.fill(false);
            // The last poller may be in a long handler, and has not reviewed what came before it.
            progress.review_conditions();
        }
        let (mut longest, mut watched) = (Duration::MAX, Vec::new());
        let has_lanes = handover.has_lanes();
        for lane in progress.lanes.iter().filter(|_| has_lanes) {
            let is_watched = || lane.has_sleeper() || lane.has_reactor();
            if !(self.is_left_to_program[lane.index()] && is_watched()) {
                let sleep = self.poll(lane)?;
                self.is_left_to_program[lane.index()] = sleep == Duration::MAX && is_watched();
                longest = longest.min(sleep);
            }
            watched.extend((!lane.has_sleeper()).then_some(lane));
        }
        if handover.has_deferred() {
            let due = *self.deferred_due.get_or_insert(now() + TICK);
            longest = longest.min(Duration::from_nanos(due.saturating_sub(now())));
        }
        if !longest.is_zero() {
            if !watched.is_empty() && !handover.start_watching() {
                watched.clear();
            }
            self.watched = Some(watched);
        }
        Some(longest)
    }

    fn descriptors(&self) -> impl Iterator<Item = &Descriptor> {
        let lanes = self.watched.iter().flatten();
        (lanes.flat_map(|lane| lane.descriptors())).chain(self.progress.handover.descriptors())
    }
}
