//! What the watchdog does each second: it gets stuck budgets moving, and gives memory back.

use std::time::Duration;

use super::Runtime;
use crate::lane::{Lane, Lanes, RECEIVE_BUDGET};
use crate::os::event::nanoseconds;
use crate::os::heap;
use crate::protocol::window::WindowKind;

const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Upkeep {
    due: u64,
    /// By kind of window: its budget's count of releases, if it was withholding a period ago.
    releases: [Option<u64>; 2],
}

impl Upkeep {
    pub fn new(now: u64) -> Self {
        Self {
            due: now + nanoseconds(PERIOD),
            releases: [None; 2],
        }
    }

    /// Returns when it is next due.
    pub fn step(&mut self, runtime: &Runtime, now: u64) -> u64 {
        if now < self.due {
            return self.due;
        }
        self.due = now + nanoseconds(PERIOD);
        (WindowKind::ALL.into_iter()).for_each(|kind| self.review_budget(runtime, kind));
        let (progress, was_loaded) = (&runtime.progress, runtime.load.has_fallen());
        (0..progress.count()).for_each(|lane| progress.with(lane, Lane::repeat_cancellations));
        runtime.bulk.age();
        if progress.trim(was_loaded) {
            runtime.tasks.trim();
            heap::trim();
        }
        self.due
    }

    fn review_budget(&mut self, runtime: &Runtime, kind: WindowKind) {
        let budget = runtime.load.budget(kind);
        let releases = budget.is_withholding().then(|| budget.releases());
        let before = std::mem::replace(&mut self.releases[kind as usize], releases);
        if releases.is_none() || releases != before {
            return budget.retract();
        }
        budget.extend();
        runtime.grant_withheld(kind);
        if kind == WindowKind::Tasks {
            runtime.failures.warnings().once(format!(
                "async handlers hold over {} MiB and none has ended for {PERIOD:?}, so more are \
                 admitted; memory grows for as long as none ends",
                RECEIVE_BUDGET >> 20
            ));
        }
    }
}
