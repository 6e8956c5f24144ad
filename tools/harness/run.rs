//! One rank's part in a measurement, and the writing of its results however it ends.

use std::{
    process,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use farside::{Error, Job};
use serde_json::Value;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::{
    common_flags::{CommonFlags, ThreadBinding},
    console::Console,
    document::Meta,
    election::WriterElection,
    status::{Status, complain},
    writer::{ResultWriter, Results},
};

/// Locks a mutex even after a panic: the rows so far are still worth writing.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A handle on the running measurement.
#[derive(Clone)]
pub struct Run(Arc<RunState>);

struct RunState {
    job: Job,
    election: Arc<WriterElection>,
    writer: ResultWriter,
    meta: Meta,
    results: Arc<Mutex<dyn Results>>,
    deadline: Option<Instant>,
    binding: ThreadBinding,
    partial: AtomicBool,
    /// Held while writing, so that the process cannot exit in the middle of it.
    concluded: Mutex<Option<Status>>,
}

impl Run {
    pub(crate) fn begin(
        flags: &CommonFlags,
        job: Job,
        election: Arc<WriterElection>,
        writer: ResultWriter,
        settings: Value,
        results: Arc<Mutex<dyn Results>>,
    ) -> Result<Self> {
        let mut meta = flags.describe(&job, settings)?;
        meta.interfaces = election.interfaces(job.size());
        let run = Self(Arc::new(RunState {
            job,
            election,
            writer,
            meta,
            results,
            deadline: flags.time_limit.and_then(|d| Instant::now().checked_add(d)),
            binding: flags.thread_binding(),
            partial: AtomicBool::new(false),
            concluded: Mutex::new(None),
        }));
        run.conclude_on_signals()
            .context("cannot listen for signals")?;
        Ok(run)
    }

    pub(crate) fn print_opening(&self) {
        self.console()
            .say(self.0.meta.opening(self.0.writer.name()));
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.0.job
    }

    /// Where text goes. It is silent on all ranks but the writer.
    pub fn console(&self) -> &Console {
        self.0.writer.console()
    }

    /// Whether `--time-limit` has passed on this rank. Once it says so, the result is partial.
    pub fn out_of_time(&self) -> bool {
        let over = self.0.deadline.is_some_and(|end| Instant::now() >= end);
        if over {
            self.mark_partial();
        }
        over
    }

    /// Records that something was left unmeasured.
    pub fn mark_partial(&self) {
        self.0.partial.store(true, Relaxed);
    }

    /// Makes this rank write nothing, and end with `status`.
    pub fn resign(&self, status: Status) {
        self.0.election.set_writer(false);
        lock(&self.0.concluded).get_or_insert(status);
    }

    /// Under `--bind thread`, pins the calling thread to the `index`th of the rank's cores.
    pub fn bind_thread(&self, index: usize) -> farside::Result<()> {
        self.0.binding.bind(index)
    }

    fn is_writer(&self) -> bool {
        self.0.election.is_writer(self.job())
    }

    fn conclude_on_signals(&self) -> std::io::Result<()> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let run = self.clone();
        let listen = move || {
            if signals.forever().next().is_some() {
                run.mark_partial();
                run.leave_early();
                process::exit(Status::Failed as i32);
            }
        };
        let listener = thread::Builder::new().name("signals".into());
        listener.spawn(listen).map(drop)
    }

    /// Ends a run that failed: writes the rows so far and says why.
    pub(crate) fn abandon(&self, error: &anyhow::Error) -> Status {
        self.mark_partial();
        self.leave_early();
        // Every survivor hears of a death, and one line about it is enough.
        if self.is_writer() || !matches!(error.downcast_ref(), Some(Error::Lost { .. })) {
            complain(self.0.writer.name(), error);
        }
        Status::Failed
    }

    fn leave_early(&self) {
        WriterElection::claim_results(self.job());
        self.conclude();
    }

    /// Writes the results, if this rank is the writer and has not done so yet.
    pub(crate) fn conclude(&self) -> Status {
        let mut concluded = lock(&self.0.concluded);
        if !self.is_writer() {
            return concluded.unwrap_or(Status::Done);
        }
        *concluded.get_or_insert_with(|| self.write())
    }

    fn write(&self) -> Status {
        let state = &*self.0;
        let mut meta = state.meta.clone();
        state.election.await_interfaces(&state.job);
        meta.interfaces = state.election.interfaces(state.job.size());
        meta.partial = state.partial.load(Relaxed);
        // Kept locked, so that a measurement still under way prints nothing after the summary.
        state.writer.write(meta, &mut *lock(&state.results))
    }
}
