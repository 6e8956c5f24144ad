//! One rank: it owns the parts below, starts and finishes them, and passes a failure to each.

mod bulk;
mod caller;
mod collectives;
mod control;
mod dispatch;
mod failure;
mod finish;
#[cfg(test)]
mod forged_packets;
mod handlers;
mod network;
mod registry;
mod shrink;
mod stall;
mod start;
mod state;
mod tasks;
mod upkeep;
mod watchdog;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use farside_common::locked;

pub(crate) use caller::Caller;
pub(crate) use collectives::Entered;
pub(crate) use handlers::{Handler, Handlers, Name, OnOneWay};
pub(crate) use network::RankNetwork;
pub(crate) use registry::OnMethod;
pub(crate) use stall::SiteNames;
#[cfg(test)]
pub(crate) use start::Parts;
#[cfg(test)]
pub(crate) use watchdog::Watchdog;

use crate::bootstrap::Reports;
use crate::collective::{Communicator, ExchangeMemory, MatchTable, RollCalls, digest};
use crate::fault::{Failures, WaitList};
use crate::lane::{DROP_LIMIT, Lanes, Load};
use crate::progress::{Progress, as_handler, in_handler};
use crate::protocol::window::WindowKind;
use crate::protocol::wire::Outgoing;
use crate::segments::Segments;
use crate::setup::{LauncherRequest, Topology};
use crate::{Error, Result};
use bulk::BulkBuffers;
use finish::Departure;
use registry::Registry;
use shrink::Shrinks;
use state::States;
use tasks::Tasks;

/// How long `abort` waits for a launcher that is slow or stopped.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// It lives as long as the process, so that handles need no reference count; finishing frees
/// everything large.
pub(crate) struct Runtime {
    topology: &'static Topology,
    failures: &'static Failures,
    handlers: Handlers,
    progress: Progress,
    segments: Segments,
    matching: MatchTable,
    exchange_memory: ExchangeMemory,
    world: Arc<Communicator>,
    states: States,
    registry: Registry,
    bulk: BulkBuffers,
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

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn matching(&self) -> &MatchTable {
        &self.matching
    }

    pub fn bulk(&self) -> &BulkBuffers {
        &self.bulk
    }

    /// Tells this job from others, without giving its key away.
    pub fn tag(&self) -> u32 {
        digest([self.topology.key]) as u32
    }

    #[inline(always)]
    pub fn check_running(&self) -> Result<()> {
        match self.failures.is_finished() {
            true => Err(Error::Finished),
            false => Ok(()),
        }
    }

    /// Whether this thread may start operations and wait.
    #[inline(always)]
    pub fn check_caller(&self) -> Result<()> {
        match in_handler() {
            true => Err(Error::InHandler),
            false => self.check_running(),
        }
    }

    /// Whether this thread may send to `rank`, or wait for it.
    #[inline(always)]
    pub fn check_target(&self, rank: usize) -> Result<()> {
        self.check_caller()?;
        self.topology.check_rank(rank)
    }

    /// As [`Progress::join_burst`]. It refuses whatever could be an error, for the whole operation to report.
    #[inline(always)]
    pub fn join_burst(&self, rank: usize, record: Outgoing<'_>) -> bool {
        (record.label.kind).allows(record.words.len(), record.payload.len())
            && rank < self.topology.size
            && !in_handler()
            && !self.failures.is_finished()
            && self.progress.join_burst(rank, record)
    }

    /// For an operation on `rank` that cannot be discarded once it has started.
    pub fn check_dropped_load(&self, rank: usize) -> Result<()> {
        match self.load.dropped() > DROP_LIMIT {
            true => Err(crate::error::full(rank)),
            false => Ok(()),
        }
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
        self.world.barrier().leave(progress);
        self.failures.finish();
        (progress.barriers().all().iter()).for_each(|it| it.leave(progress));
        progress.close();
        self.matching.close();
        self.exchange_memory.close();
        self.shrinks.close();
        self.segments.close(progress);
        progress.wake_all();
        self.bulk.close();
        // The users' values are dropped here.
        let _ = as_handler(|| self.registry.close());
    }

    pub fn launcher_all_gather(&self, mine: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let (done, answer) = std::sync::mpsc::channel();
        let _ = self.launcher.send(LauncherRequest::AllGather(mine, done));
        answer.recv().unwrap_or(Err(crate::Error::Finished))
    }

    /// Asks the launcher to end every rank. Returns once it has been told, or cannot be.
    pub fn abort(&self, status: i32) {
        let (told, answer) = std::sync::mpsc::channel();
        let request = LauncherRequest::Abort(status, Box::new(move |it| _ = told.send(it)));
        if self.launcher.send(request).is_ok() {
            let _ = answer.recv_timeout(ABORT_TIMEOUT);
        }
    }
}
