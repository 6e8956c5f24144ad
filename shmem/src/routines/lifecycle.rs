//! Starting and finishing.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use farside::Job;

use crate::environment::Environment;
use crate::exit::{self, AFTER_FINALIZE, OrFail, fail, report};
use crate::pe::Pe;
use crate::pointers::give;
use crate::process;

const THREAD_MULTIPLE: c_int = 3;

/// `exit` was called with status 0. A PE that exits with another has failed, and must not wait for the others.
static EXITS_WELL: AtomicBool = AtomicBool::new(false);
static IS_LAUNCHER: AtomicBool = AtomicBool::new(false);

/// It runs after the program's exit handlers and destructors, which may use the library, and before libfabric's.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static FINALIZE_AT_EXIT: extern "C" fn() = finalize_at_exit;

unsafe extern "C" {
    fn shmem_finalize();
}

#[track_caller]
pub fn init() {
    if let Err(why) = start(THREAD_MULTIPLE) {
        fail(why);
    }
}

/// Every level is as safe as the highest.
#[track_caller]
pub unsafe fn init_thread(requested: c_int, provided: *mut c_int) -> c_int {
    if let Err(why) = start(requested) {
        report(why);
        return 1;
    }
    // SAFETY: see the module.
    unsafe { query_thread(provided) };
    0
}

#[track_caller]
pub unsafe fn query_thread(provided: *mut c_int) {
    // SAFETY: see the module.
    unsafe { give("provided", provided, &[Pe::get().thread_level()]) }
}

/// A second call changes nothing.
#[track_caller]
fn start(thread_level: c_int) -> Result<(), String> {
    if let Some(pe) = Pe::if_created() {
        return pe.why_closed().map_or(Ok(()), |why| Err(why.into()));
    } else if !(0..=THREAD_MULTIPLE).contains(&thread_level) {
        return Err(format!("{thread_level} is no thread level"));
    }
    let environment = Environment::read()?;
    process::at_exit(note_status);
    // Otherwise a static link would leave it out.
    std::hint::black_box(&FINALIZE_AT_EXIT);
    let job = start_job().map_err(|error| error.to_string())?;
    let pe = Pe::create(job, &environment, thread_level).map_err(|error| {
        let size = environment.heap_size;
        format!("cannot set up symmetric memory, with a heap of {size} bytes (SHMEM_SYMMETRIC_SIZE): {error}")
    })?;
    process::in_forked_children(close_in_child);
    if pe.job().rank() == 0 {
        eprint!("{}", environment.banner());
    }
    if pe.is_debugging() {
        report(pe.symmetric().describe());
    }
    Ok(())
}

fn start_job() -> farside::Result<Job> {
    let start = || exit::start(Job::builder());
    let ranks = std::env::var("FARSIDE_RANKS")
        .ok()
        .and_then(|it| it.trim().parse().ok());
    if farside::launch::is_rank() || ranks.unwrap_or(1_usize) == 1 {
        return process::with_signals_blocked(start);
    }
    // This process becomes the launcher. It needs its signals, and must outlive a closed pipe to end its ranks.
    process::ignore_sigpipe();
    IS_LAUNCHER.store(true, SeqCst);
    let failed = start();
    IS_LAUNCHER.store(false, SeqCst);
    failed
}

extern "C" fn note_status(status: c_int, _: *mut c_void) {
    if IS_LAUNCHER.load(SeqCst) {
        // It is no PE, so the program's exit handlers and buffered output are not its own.
        process::exit_now(status);
    }
    EXITS_WELL.store(status == 0, SeqCst);
}

extern "C" fn finalize_at_exit() {
    if EXITS_WELL.load(SeqCst) && Pe::if_created().is_some() {
        exit::note_exiting();
        // SAFETY: it is this library's. Through it, a failure names the routine.
        unsafe { shmem_finalize() };
    }
}

extern "C" fn close_in_child() {
    Pe::get().close("it was called in a forked child, which is no PE");
}

/// The heap stays mapped, and a second call changes nothing.
#[track_caller]
pub fn finalize() {
    let pe = Pe::get();
    if pe.why_closed().is_some() || exit::is_under_way() {
        return;
    }
    let contexts = pe.contexts().find(|_| true).into_iter();
    let contexts: Vec<_> = contexts.filter_map(|it| pe.contexts().get(it)).collect();
    // A thread that went on starting operations would keep `finish` from ending.
    pe.close(AFTER_FINALIZE);
    for context in contexts {
        context.rma.quiet().or_fail();
    }
    pe.job().finish().wait().or_fail();
}
