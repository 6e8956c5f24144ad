//! Catching the signals that ask a launcher to stop.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

pub(crate) use libc::{SIGABRT, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM};

/// The number of signals caught, times 256, plus the latest one.
static CAUGHT: AtomicU32 = AtomicU32::new(0);
/// How many `Interrupts` exist, and the actions that the first of them replaced.
static INSTALLED: Mutex<(usize, Vec<(i32, libc::sigaction)>)> = Mutex::new((0, Vec::new()));

extern "C" fn record(signal: i32) {
    let count = (CAUGHT.load(Ordering::Relaxed) >> 8).wrapping_add(1);
    CAUGHT.store(count << 8 | signal as u32, Ordering::Relaxed);
}

/// Catches SIGINT, SIGTERM and SIGHUP while it exists, then restores the program's handlers.
pub(crate) struct Interrupts {
    seen: u32,
}

impl Interrupts {
    pub(crate) fn catch() -> Self {
        let seen = CAUGHT.load(Ordering::Relaxed);
        let (users, replaced) = &mut *INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        if *users == 0 {
            replaced.extend([SIGINT, SIGTERM, SIGHUP].map(|signal| (signal, install(signal))));
        }
        *users += 1;
        Self { seen }
    }

    /// The latest signal since the last call.
    pub(crate) fn take(&mut self) -> Option<i32> {
        let caught = CAUGHT.load(Ordering::Relaxed);
        (mem::replace(&mut self.seen, caught) != caught).then_some((caught & 0xff) as i32)
    }
}

fn install(signal: i32) -> libc::sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and the handler touches only an atomic.
    unsafe {
        let mut old: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut old);
        let under_nohup = signal == SIGHUP && old.sa_sigaction == libc::SIG_IGN;
        if !under_nohup {
            let mut new: libc::sigaction = mem::zeroed();
            new.sa_sigaction = record as extern "C" fn(i32) as libc::sighandler_t;
            new.sa_flags = libc::SA_RESTART;
            libc::sigaction(signal, &new, ptr::null_mut());
        }
        old
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        let (users, replaced) = &mut *INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        *users -= 1;
        if *users == 0 {
            for (signal, old) in replaced.drain(..) {
                // SAFETY: this is the action that the program had installed before.
                unsafe { libc::sigaction(signal, &old, ptr::null_mut()) };
            }
        }
    }
}

/// The usual name of a signal that ends processes.
pub(crate) fn name(signal: i32) -> Option<&'static str> {
    Some(match signal {
        SIGHUP => "SIGHUP",
        SIGINT => "SIGINT",
        SIGABRT => "SIGABRT",
        SIGKILL => "SIGKILL",
        SIGPIPE => "SIGPIPE",
        SIGTERM => "SIGTERM",
        libc::SIGQUIT => "SIGQUIT",
        libc::SIGILL => "SIGILL",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGALRM => "SIGALRM",
        libc::SIGXCPU => "SIGXCPU",
        libc::SIGXFSZ => "SIGXFSZ",
        _ => return None,
    })
}
