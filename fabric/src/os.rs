//! Keeping providers from changing the process: its signal handlers, cores and descriptors.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, ptr};

use farside_common::locked;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::{environment, variables};

/// The signals that providers, and the libraries they link, take for themselves.
const TAKEN_BY_PROVIDERS: [c_int; 6] = [
    libc::SIGINT,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGSEGV,
    libc::SIGTERM,
];

/// Runs `start_up` with the providers' variables set, then undoes what it did to the signal handlers
/// and to this thread's cores.
pub(crate) fn undisturbed<T>(start_up: impl FnOnce() -> T) -> T {
    // A second thread would otherwise save the handlers that the first is about to undo.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = locked(&ONE_AT_A_TIME);

    let cores = sched_getaffinity(None);
    let actions = TAKEN_BY_PROVIDERS.map(signal_action);
    let result = environment::with_defaults(&variables::defaults(), start_up);
    for (signal, before) in TAKEN_BY_PROVIDERS.into_iter().zip(actions) {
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

/// Keeps the shared library in which `item` lies mapped for good. At exit libfabric unloads the
/// providers that have files of their own, while their threads and ours may be running in them.
pub(crate) fn keep_loaded(item: *const c_void) {
    if let Some(Ok(file)) = file_holding(item).map(|it| CString::new(it.as_os_str().as_bytes())) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: with these flags it loads nothing, and runs no code of the library's.
        unsafe { libc::dlopen(file.as_ptr(), flags) };
    }
}

/// Sockets that a provider has opened, and that a child process would inherit. The child would hold
/// their connections open after this process has died.
pub struct NewSockets {
    /// A copy of the endpoint's epoll descriptor, so that it stays valid if the endpoint closes.
    epoll: OwnedFd,
}

impl NewSockets {
    pub(crate) fn watched_by(epoll: BorrowedFd<'_>) -> Option<Self> {
        let epoll = epoll.try_clone_to_owned().ok()?;
        Some(Self { epoll })
    }

    /// Marks them as closed on `exec`. It reads `/proc`, so hold no lock. Other threads may use or
    /// close the endpoint meanwhile.
    pub fn close_on_exec(self) {
        close_watched_on_exec(self.epoll.as_raw_fd());
    }
}

/// Marks an epoll descriptor, and all that it watches however deeply, as closed on `exec`.
///
/// The TCP providers open their sockets without that mark, and never say which they are.
pub(crate) fn close_watched_on_exec(fd: RawFd) {
    // SAFETY: the call touches no memory, and fails cleanly if the provider has just closed the
    // descriptor. If the number was reused in the instant since its inode was compared, another
    // descriptor gets the mark that Rust gives all of its own; none is closed, read or written.
    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
    let watched = facts.lines().filter_map(watched_descriptor);
    watched.for_each(close_watched_on_exec);
}

/// The descriptor in a line of an epoll's `fdinfo`, unless that number is now another file's.
fn watched_descriptor(line: &str) -> Option<RawFd> {
    let mut words = line.strip_prefix("tfd:")?.split_whitespace();
    let fd = words.next()?.parse().ok()?;
    let now = fs::metadata(format!("/proc/self/fd/{fd}")).ok()?.ino();
    let then = words.find_map(|word| u64::from_str_radix(word.strip_prefix("ino:")?, 16).ok());
    then.is_none_or(|then| then == now).then_some(fd)
}
