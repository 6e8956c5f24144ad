//! One rank: it owns the parts below, starts and finishes them, and passes a failure to each.

mod caller;
mod collectives;
mod control;
mod dispatch;
mod failure;
mod finish;
#[cfg(test)]
mod forged_packets;
mod handlers;
mod shrink;
mod stall;
mod start;
mod state;
mod tasks;
mod upkeep;
mod watchdog;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use farside_common::locked;

pub(crate) use caller::Caller;
pub(crate) use collectives::{Entered, RankNetwork};
pub(crate) use handlers::{Handler, Handlers, Name};
#[cfg(test)]
pub(crate) use start::Parts;
#[cfg(test)]
pub(crate) use watchdog::Watchdog;

use crate::bootstrap::Reports;
use crate::collective::{Communicator, Mailbox, RollCalls};
use crate::fault::{Failures, WaitList};
use crate::lane::{Lanes, Load};
use crate::progress::{Progress, in_handler};
use crate::protocol::window::WindowKind;
use crate::segments::Segments;
use crate::setup::{LauncherRequest, Topology};
use crate::{Error, Result};
use finish::Departure;
use shrink::Shrinks;
use state::States;
use tasks::Tasks;

/// It lives as long as the process, so that handles need no reference count; finishing frees
/// everything large.
pub(crate) struct Runtime {
    topology: &'static Topology,
    failures: &'static Failures,
    handlers: Handlers,
    progress: Progress,
    segments: Segments,
    mailbox: Mailbox,
    world: Arc<Communicator>,
    states: States,
    launcher: Sender<LauncherRequest>,
    reports: Mutex<Option<Reports>>,
    load: &'static Load,
    tasks: Tasks,
    shrinks: Shrinks,
    roll_calls: Mutex<RollCalls>,
    listed: WaitList,
    /// The first error that no handle was left to report.
    uncollected: OnceLock<Error>,
    departure: Departure,
}

impl Runtime {
    #[inline(always)]
    pub fn topology(&self) -> &'static Topology {
        self.topology
    }

    #[inline(always)]
    pub fn failures(&self) -> &'static Failures {
        self.failures
    }

    #[inline(always)]
    pub fn handlers(&self) -> &Handlers {
        &self.handlers
    }

    #[inline(always)]
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    #[inline(always)]
    pub fn world(&self) -> &Arc<Communicator> {
        &self.world
    }

    #[inline(always)]
    pub fn states(&self) -> &States {
        &self.states
    }

    /// Whether this thread may start operations and wait.
    #[inline(always)]
    pub fn check_caller(&self) -> Result<()> {
        match () {
            () if in_handler() => Err(Error::InHandler),
            () if self.failures.is_finished() => Err(Error::Finished),
            () => Ok(()),
        }
    }

    /// Whether this thread may send to `rank`, or wait for it.
    #[inline(always)]
    pub fn check_target(&self, rank: usize) -> Result<()> {
        self.check_caller()?;
        self.topology.check_rank(rank)
    }

    /// Whether this thread may act on the memory of `rank`. A handler may on its own rank's.
    #[inline(always)]
    pub fn check_access(&self, rank: usize) -> Result<()> {
        match self.check_target(rank) {
            Err(Error::InHandler) if rank == self.topology.rank => Ok(()),
            allowed => allowed,
        }
    }

    /// Prints an error that no handle will report, and keeps it for `finish` to return.
    #[cold]
    pub fn report_later(&self, error: Error) {
        tracing::debug!(%error, "an error has no handle to report it");
        (self.failures.warnings()).once(format!("no handle reports this error: {error}"));
        let _ = self.uncollected.set(error);
    }

    fn roll_calls(&self) -> MutexGuard<'_, RollCalls> {
        locked(&self.roll_calls)
    }

    fn release_budget(&self, kind: WindowKind, weight: usize) {
        if self.load.budget(kind).release(weight) {
            self.grant_withheld(kind);
        }
    }

    fn grant_withheld(&self, kind: WindowKind) {
        let progress = &self.progress;
        (0..progress.count()).for_each(|it| progress.with(it, |lane| lane.grant_withheld(kind)));
    }

    /// The agreements that it has entered, which a launcher would know.
    #[cfg(test)]
    pub fn votes(&self) -> Vec<u64> {
        self.shrinks.entered()
    }

    #[cfg(test)]
    pub fn stall_report(&self) -> Vec<String> {
        stall::report(self)
    }

    /// Takes the rank down. Everything in flight, and whatever starts later, fails.
    pub fn close(&self) {
        let progress = &self.progress;
        progress.barrier().leave(progress);
        self.failures.finish();
        progress.close();
        self.mailbox.close();
        self.shrinks.close();
        self.segments.close(progress);
        progress.wake_all();
    }
}
