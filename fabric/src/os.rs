//! Every call that this crate makes to the operating system.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::{Error, Memory, Result};

/// The signals that providers, and the libraries they link, take for themselves.
const COVETED: [c_int; 6] = [
    libc::SIGINT,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGSEGV,
    libc::SIGTERM,
];

/// Runs `start_up`, then undoes what it did to the signal handlers and to this thread's cores.
pub(crate) fn undisturbed<T>(start_up: impl FnOnce() -> T) -> T {
    // A second thread would otherwise save the handlers that the first is about to undo.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);

    let cores = sched_getaffinity(None);
    let actions = COVETED.map(signal_action);
    let result = start_up();
    for (signal, before) in COVETED.into_iter().zip(actions) {
        let handler = signal_action(signal).sa_sigaction;
        // Another thread of the program may have installed one of its own in the meantime.
        let is_programs = || file_holding(handler as _) == file_holding(signal_action as _);
        if handler != before.sa_sigaction && !is_programs() {
            // SAFETY: this puts back an action that the process had a moment ago.
            unsafe { libc::sigaction(signal, &before, ptr::null_mut()) };
        }
    }
    if let Ok(cores) = cores
        && sched_getaffinity(None) != Ok(cores)
    {
        let _ = sched_setaffinity(None, &cores);
    }
    result
}

fn signal_action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeroes is a valid action, and a null new action changes nothing.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// The program or shared library in which `code` lies.
pub(crate) fn file_holding(code: *const c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address, and on success names a file with a terminated string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(code, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

pub(crate) fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty())
        .map_err(|cause| Error(format!("cannot draw a random key: {cause}")))?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Marks an epoll descriptor, and all that it watches however deeply, as closed on `exec`.
///
/// The TCP providers open their sockets without that mark, and never say which they are.
pub(crate) fn close_watched_on_exec(fd: RawFd) {
    // SAFETY: the call touches no memory. The descriptor is the provider's, which closes one only
    // within a call on the endpoint that the caller has borrowed.
    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
    facts
        .lines()
        .filter_map(|line| {
            line.strip_prefix("tfd:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .for_each(close_watched_on_exec);
}

/// Zeroed pages, which take up memory only once they are touched.
pub(crate) struct Pages {
    base: NonNull<u8>,
    size: usize,
}

impl Pages {
    pub(crate) fn new(size: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base = unsafe { mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE) }
            .map_err(|cause| Error(format!("cannot map {size} bytes for packets: {cause}")))?;
        let base = NonNull::new(base.cast()).expect("the kernel never chooses address 0");
        Ok(Self { base, size })
    }
}

// SAFETY: the mapping belongs to no thread, and `Pages` hands out only a raw pointer to it.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

// SAFETY: the mapping is writable and stays where it is until the drop.
unsafe impl Memory for Pages {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and its last owner is gone.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.size) };
    }
}
