//! One rank's part in a measurement, and the writing of its results however it ends.

use std::{
    env, process,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use farside::{Error, Job, launch};
use serde_json::{Value, json};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::{
    common_flags::CommonFlags,
    console::Console,
    document::{Document, Meta},
    election::WriterElection,
    output::Outputs,
    status::{Status, complain},
    thresholds::{CheckedCommand, LimitCheck, Thresholds},
};

/// Locks a mutex even after a panic: the rows so far are still worth writing.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a command has measured so far.
pub trait Results: Send + 'static {
    /// Fills in the document, prints the summary and writes the command's own files.
    ///
    /// It is called once, on the writer: at the end, after an error, or from another thread on a
    /// signal. So the mutex around the results must never be held across a wait.
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status>;
}

/// A handle on the running measurement.
#[derive(Clone)]
pub struct Run(Arc<RunState>);

struct RunState {
    name: &'static str,
    job: Job,
    election: Arc<WriterElection>,
    console: Console,
    meta: Meta,
    outputs: Outputs,
    limits: Option<(Thresholds, CheckedCommand)>,
    results: Arc<Mutex<dyn Results>>,
    deadline: Option<Instant>,
    /// The cores that threads are pinned to, round-robin; empty unless each thread is to have one.
    thread_cores: Vec<usize>,
    partial: AtomicBool,
    interrupted: AtomicBool,
    /// Held while writing, so that the process cannot exit in the middle of it.
    concluded: Mutex<Option<Status>>,
}

impl Run {
    pub(crate) fn begin(
        (name, owns_stdout): (&'static str, bool),
        flags: &CommonFlags,
        job: Job,
        election: Arc<WriterElection>,
        settings: Value,
        limits: Option<(Thresholds, CheckedCommand)>,
        results: Arc<Mutex<dyn Results>>,
    ) -> Result<Self> {
        let bind = (flags.launch.bind.map(|bind| bind.to_string()))
            .or_else(|| env::var("FARSIDE_BIND").ok());
        let thread_cores = match bind.as_deref() {
            Some("thread") => launch::cores(),
            _ => Vec::new(),
        };
        let own = json!({"bind": bind, "time_limit_s": flags.time_limit.map(|d| d.as_secs_f64())});
        let mut meta = describe(&job, [settings, runtime_settings(&job), own])?;
        meta.interfaces = election.interfaces(job.size());

        let (its_election, its_job) = (Arc::clone(&election), job.clone());
        let console = Console::new(owns_stdout || flags.outputs.take_stdout(), move || {
            its_election.is_writer(&its_job)
        });
        let run = Self(Arc::new(RunState {
            name,
            job,
            election,
            console,
            meta,
            outputs: flags.outputs.clone(),
            limits,
            results,
            deadline: flags.time_limit.and_then(|d| Instant::now().checked_add(d)),
            thread_cores,
            partial: AtomicBool::new(false),
            interrupted: AtomicBool::new(false),
            concluded: Mutex::new(None),
        }));
        run.conclude_on_signals()
            .context("cannot listen for signals")?;
        Ok(run)
    }

    pub(crate) fn print_opening(&self) {
        self.console().say(self.0.meta.opening(self.0.name));
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.0.job
    }

    /// Where text goes. It is silent on all ranks but the writer.
    pub fn console(&self) -> &Console {
        &self.0.console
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

    /// Whether a signal is ending this rank. Others that vanish now probably got it too.
    pub fn is_interrupted(&self) -> bool {
        self.0.interrupted.load(Relaxed)
    }

    /// Makes this rank print and write, in place of [`crate::RESULT_WRITERS`].
    /// False if rank 0 has left early, and has written the results itself.
    pub fn take_over(&self) -> bool {
        self.0.election.take_over()
    }

    /// Makes this rank write nothing, and end with `status`.
    pub fn resign(&self, status: Status) {
        self.0.election.set_writer(false);
        lock(&self.0.concluded).get_or_insert(status);
    }

    /// Under `--bind thread`, pins the calling thread to the `index`th of the rank's cores.
    pub fn bind_thread(&self, index: usize) -> farside::Result<()> {
        match self.0.thread_cores.as_slice() {
            [] => Ok(()),
            cores => launch::pin_thread(&[cores[index % cores.len()]]),
        }
    }

    fn is_writer(&self) -> bool {
        self.0.election.is_writer(self.job())
    }

    fn conclude_on_signals(&self) -> std::io::Result<()> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let run = self.clone();
        let listen = move || {
            if signals.forever().next().is_some() {
                run.0.interrupted.store(true, Relaxed);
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
            complain(self.0.name, error);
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
        *concluded.get_or_insert_with(|| {
            self.write().unwrap_or_else(|error| {
                complain(self.0.name, error);
                Status::Failed
            })
        })
    }

    fn write(&self) -> Result<Status> {
        let state = &*self.0;
        let mut document = Document::new(state.name, state.meta.clone());
        state.console.end_progress();
        state.election.await_interfaces(&state.job);
        document.meta.interfaces = state.election.interfaces(state.job.size());
        document.meta.partial = state.partial.load(Relaxed);

        // Kept locked, so that a measurement still under way prints nothing after the summary.
        let mut results = lock(&state.results);
        let summarised = results.conclude(&mut document, &state.console);
        let checked = self.check_limits(&mut document);
        if document.meta.partial {
            let notice = "# partial result: not everything was measured";
            state.console.say(notice);
        }
        state.outputs.write(&document)?;
        Ok(match summarised? {
            Status::Done => checked?,
            other => other,
        })
    }

    fn check_limits(&self, document: &mut Document) -> Result<Status> {
        let Some((limits, subject)) = &self.0.limits else {
            return Ok(Status::Done);
        };
        let check = LimitCheck::new(limits, subject)?;
        let judgement = check.judge(&document.rows, &document.meta.rank_hosts);
        for line in judgement.lines() {
            complain(self.0.name, line);
        }
        judgement.record(document);
        Ok(match judgement.missed() {
            [] => Status::Done,
            _ => Status::Missed,
        })
    }
}

fn runtime_settings(job: &Job) -> Value {
    let info = job.info();
    json!({
        "wait": info.wait.to_string(),
        "lanes": info.lanes,
        "coalesce": info.coalesce,
        "credits": info.credits,
        "peer_timeout_s": info.peer_timeout.as_secs_f64(),
    })
}

fn describe(job: &Job, settings: [Value; 3]) -> Result<Meta> {
    let hosts = (0..job.size()).map(|rank| Ok(job.place(rank)?.host));
    let mut meta = Meta::new(hosts.collect::<Result<_>>()?);
    let info = job.info();
    meta.provider.clone_from(&info.provider);
    meta.libfabric.clone_from(&info.libfabric);
    meta.shm = info.shm;
    meta.settings = (settings.iter().filter_map(Value::as_object))
        .flat_map(Clone::clone)
        .collect();
    Ok(meta)
}
