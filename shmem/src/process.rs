//! Sharing a process with a C program: its signals and its streams.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

// glibc's, all part of its ABI since 2.2.
unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut libc::FILE;
    fn __fpending(stream: *mut libc::FILE) -> usize;
    fn __fwriting(stream: *mut libc::FILE) -> c_int;
    fn flockfile(stream: *mut libc::FILE);
    static stderr: *mut libc::FILE;
}

pub type ThreadId = libc::pthread_t;

pub fn current_thread() -> ThreadId {
    // SAFETY: it cannot fail.
    unsafe { libc::pthread_self() }
}

/// Has `exit` call `handler` with its status, before the handlers that were registered earlier.
pub fn at_exit(handler: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the handler gets no argument.
    unsafe { on_exit(handler, null_mut()) };
}

pub fn in_forked_children(handler: extern "C" fn()) {
    // SAFETY: it only registers a function.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Runs no handler, and flushes nothing.
pub fn exit_now(status: c_int) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status) }
}

/// Flushes the streams that have output. `fflush(NULL)` would wait for any thread that is reading one.
pub fn flush_streams() {
    flush_each(false);
}

/// The same, but other threads can never write to them again, so the end of the process cuts no call's output short.
pub fn flush_streams_for_good() {
    flush_each(true);
}

fn flush_each(keeps_locked: bool) {
    // SAFETY: the list's lock keeps each stream open.
    unsafe {
        _IO_list_lock();
        let mut place = _IO_iter_begin();
        while place != _IO_iter_end() {
            let stream = _IO_iter_file(place);
            // libfabric logs to standard error, which has no buffer.
            if keeps_locked && stream != stderr && __fwriting(stream) != 0 {
                flockfile(stream);
            }
            if __fpending(stream) > 0 {
                libc::fflush(stream);
            }
            place = _IO_iter_next(place);
        }
        _IO_list_unlock();
    }
}

/// Threads that `work` starts keep that mask, so they take none of the program's signals.
pub fn with_signals_blocked<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: all zeros is a valid set, and the thread's own mask is put back.
    unsafe {
        let (mut all, mut earlier) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(&mut all, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut earlier);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, null_mut());
        result
    }
}

pub fn ignore_sigpipe() {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}
