//! One rank: it owns the parts below, starts and finishes them, and passes a failure to each.

mod collectives;
mod dispatch;
mod finish;
#[cfg(test)]
mod forged_packets;
mod handlers;
mod stall;
mod start;
mod state;
mod watchdog;

use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};

use farside_common::{limits, locked};

pub(crate) use collectives::{Entered, RankNetwork};
pub(crate) use dispatch::Caller;
pub(crate) use handlers::{Handler, Handlers, Name};
#[cfg(test)]
pub(crate) use start::Parts;
#[cfg(test)]
pub(crate) use watchdog::Watchdog;

use crate::bootstrap::UnreachableReport;
use crate::collective::{Communicator, Mailbox};
use crate::fault::Failures;
use crate::lane::Lanes;
use crate::progress::{Progress, in_handler};
use crate::segments::Segments;
use crate::setup::{LauncherRequest, Topology};
use crate::{Error, Result, error};
use finish::Finalization;
use state::States;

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
    unreachable_report: Mutex<Option<UnreachableReport>>,
    /// The first error that no handle was left to report.
    uncollected: OnceLock<Error>,
    is_finishing: AtomicBool,
    /// On its way to the watchdog, which runs it.
    finalization: Mutex<Option<Finalization>>,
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

    /// Keeps an error for `finish` to return.
    #[cold]
    pub fn report_later(&self, error: Error) {
        tracing::debug!(%error, "an error has no handle to report it");
        let _ = self.uncollected.set(error);
    }

    /// Call before the program can see `error`, on which it may exit.
    fn tell_launcher(&self, error: &Error) {
        // The launcher would blame the peer for a limit that is not the peer's.
        if let Error::Unreachable { rank, cause, .. } = error
            && !limits::is_named_in(cause)
        {
            // The lock keeps other threads from going on before it is sent.
            let mut report = locked(&self.unreachable_report);
            if let Some(report) = report.take() {
                report.send(*rank);
            }
        }
    }

    /// Fails everything that depends on `rank`.
    pub fn fail_rank(&self, rank: usize, error: Error) {
        self.tell_launcher(&error);
        if !self.failures.record(rank, &error) {
            return;
        }
        tracing::warn!(%error, "a rank has failed");
        let progress = &self.progress;
        for lane in 0..progress.count() {
            progress.with(lane, |lane| lane.fail_rank(rank, &error));
        }
        progress.barrier().leave(progress);
        self.mailbox.rank_failed(rank, &error);
        self.segments.fail_waits(progress, &error);
        progress.wake_all();
    }

    fn unreachable(&self, rank: usize, cause: &str) -> Error {
        let topology = self.topology;
        let way = match topology.local_peers.contains(&rank) {
            true => "through shared memory".into(),
            false => {
                let address = self.progress.connector().describe(rank);
                let address = address.as_deref().unwrap_or("an unknown address");
                format!("at {address} from {}", topology.info.describe_address())
            }
        };
        let (own, host) = (topology.rank, topology.place(topology.rank).host);
        let limit = limits::near(cause).map_or(String::new(), |it| format!("{it}, and "));
        let cause = format!("rank {own} on {host} {limit}tried it {way}: {cause}");
        error::unreachable(rank, topology.place(rank).host, cause)
    }

    /// Takes the rank down. Everything in flight, and whatever starts later, fails.
    pub fn close(&self) {
        let progress = &self.progress;
        progress.barrier().leave(progress);
        self.failures.finish();
        progress.close();
        self.mailbox.close();
        self.segments.close(progress);
        progress.wake_all();
    }
}
