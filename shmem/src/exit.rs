//! Ending the job early: after misuse or a failure, and by `shmem_global_exit`.

use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;
use std::panic::Location;
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use farside::{Builder, Error, Group, Job, Rpc};

use crate::names;
use crate::process::{ThreadId, current_thread, exit_now, flush_streams, flush_streams_for_good};

pub const AFTER_FINALIZE: &str = "it was called after shmem_finalize";

const EXIT: Rpc<c_int, ()> = Rpc::new("shmem_global_exit");
/// How long the other PEs have to flush their output and leave, before the launcher is asked to kill them.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// With the id of its process. A forked child has none of the job's threads.
static JOB: OnceLock<(Job, u32)> = OnceLock::new();
/// The status that this process is ending with, and the program's thread that is ending it, if any.
static ENDING: OnceLock<(c_int, Option<ThreadId>)> = OnceLock::new();
/// The thread that is finalizing as the process exits. Others may still be running, and their errors are of no interest.
static EXITING: OnceLock<ThreadId> = OnceLock::new();

/// Starts the job that the functions here end.
pub fn start(builder: Builder) -> farside::Result<Job> {
    let follow = |context: &farside::Context, status| {
        if ENDING.set((status, None)).is_ok() {
            let job = context.job().clone();
            // The program's threads are still running, so its exit handlers and destructors must not.
            thread::spawn(move || {
                flush_streams_for_good();
                let _ = job.leave();
                exit_now(status)
            });
        }
    };
    let job = builder.site_names(names::of).on(EXIT, follow).start()?;
    Ok(JOB.get_or_init(|| (job, std::process::id())).0.clone())
}

/// Unless it has not started, or this is a forked child.
pub fn own_job() -> Option<&'static Job> {
    let (job, process) = JOB.get()?;
    (*process == std::process::id()).then_some(job)
}

/// Prints one line that names the routine and this PE.
#[cold]
#[track_caller]
pub fn report(what: impl Display) {
    let routine = names::of(Location::caller()).unwrap_or("OpenSHMEM");
    let line = match JOB.get() {
        Some((job, _)) => format!("{routine} on PE {}: {what}\n", job.rank()),
        None => format!("{routine}: {what}\n"),
    };
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Reports misuse, and ends every PE as `shmem_global_exit(1)` does.
#[cold]
#[track_caller]
pub fn fail(why: impl Display) -> ! {
    claim(1);
    report(why);
    exit_together(1)
}

pub trait OrFail<T> {
    fn or_fail(self) -> T;
}

impl<T> OrFail<T> for farside::Result<T> {
    #[inline(always)]
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => fail_with(error),
        }
    }
}

#[cold]
#[track_caller]
fn fail_with(error: Error) -> ! {
    match (&error, own_job()) {
        (Error::Finished, _) => fail(AFTER_FINALIZE),
        (Error::Mismatch(how), _) => fail(format!(
            "not all PEs made this call with the same arguments. In the runtime's terms, {how}"
        )),
        (_, Some(job)) if error.failed_rank().is_some() => {
            claim(1);
            report(error);
            job.abort(1)
        }
        _ => fail(error),
    }
}

pub fn global_exit(status: c_int) -> ! {
    claim(status);
    exit_together(status)
}

pub fn note_exiting() {
    EXITING.get_or_init(current_thread);
}

/// Whether this thread is ending the process, and so is in one of the program's exit handlers. If
/// another is, this waits for the end.
pub fn is_under_way() -> bool {
    if ENDING
        .get()
        .is_some_and(|(_, thread)| *thread != Some(current_thread()))
    {
        wait_for_the_end();
    }
    ENDING.get().is_some()
}

/// Returns only to the first thread, and only once. From an exit handler it ends the process with the first status.
fn claim(status: c_int) {
    if EXITING
        .get()
        .is_some_and(|&thread| thread != current_thread())
    {
        wait_for_the_end();
    }
    let is_first = ENDING.set((status, Some(current_thread()))).is_ok();
    is_under_way();
    flush_streams();
    if !is_first {
        exit_now(ENDING.wait().0);
    }
}

fn wait_for_the_end() -> ! {
    loop {
        thread::park();
    }
}

/// Has every PE flush its output and leave the job, so that the launcher sees no failure, and exits.
fn exit_together(status: c_int) -> ! {
    if let Some(job) = own_job() {
        let (has_left, left) = mpsc::channel::<()>();
        thread::spawn(move || {
            if left.recv_timeout(EXIT_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                report(format!(
                    "not every PE has flushed its output and left within {EXIT_TIMEOUT:?}, so the job is killed"
                ));
                job.abort(status as u8);
            }
        });
        let others = (0..job.size()).filter(|&rank| rank != job.rank());
        let told = others
            .map(|rank| job.call(rank, EXIT, &status))
            .collect::<Group>()
            .wait();
        match told.and_then(|_| job.leave()) {
            Ok(()) | Err(Error::Finished) => drop(has_left),
            Err(_) => job.abort(status as u8),
        }
    }
    std::process::exit(status)
}
