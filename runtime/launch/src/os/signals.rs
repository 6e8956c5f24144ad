//! Catching the signals that a launcher acts on.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{mem, ptr};

use farside_common::locked;

pub(crate) use libc::{
    SIGABRT, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
};

pub(super) const WATCHED: [i32; 6] = [SIGUSR1, SIGUSR2, SIGQUIT, SIGINT, SIGTERM, SIGHUP];
/// How often each of `WATCHED` has been caught.
static CAUGHT: [AtomicU32; WATCHED.len()] = [const { AtomicU32::new(0) }; WATCHED.len()];
/// How many `Interrupts` exist, and the actions that the first of them replaced.
static INSTALLED: Mutex<(usize, Vec<(i32, libc::sigaction)>)> = Mutex::new((0, Vec::new()));

extern "C" fn record(signal: i32) {
    if let Some(index) = WATCHED.iter().position(|&watched| watched == signal) {
        CAUGHT[index].fetch_add(1, Ordering::Relaxed);
    }
}

/// Catches the `WATCHED` signals while it exists, then restores the program's handlers.
pub(crate) struct Interrupts {
    seen: [u32; WATCHED.len()],
}

impl Interrupts {
    pub(crate) fn catch() -> Self {
        let seen = CAUGHT.each_ref().map(|count| count.load(Ordering::Relaxed));
        let (users, replaced) = &mut *locked(&INSTALLED);
        if *users == 0 {
            replaced.extend(WATCHED.map(|signal| (signal, install(signal))));
        }
        *users += 1;
        Self { seen }
    }

    /// A signal that has arrived since it was last taken.
    pub(crate) fn take(&mut self) -> Option<i32> {
        (0..WATCHED.len()).find_map(|index| {
            let count = CAUGHT[index].load(Ordering::Relaxed);
            (mem::replace(&mut self.seen[index], count) != count).then_some(WATCHED[index])
        })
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
        let (users, replaced) = &mut *locked(&INSTALLED);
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
        SIGUSR1 => "SIGUSR1",
        SIGUSR2 => "SIGUSR2",
        SIGQUIT => "SIGQUIT",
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
