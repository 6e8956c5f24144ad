//! What a rank inherits from its launcher, and how its own children are told apart from it.
#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use farside_common::locked;

const RANK_MARK: &str = "farside-rank";

/// Whether `fd` is a socket that came through `exec` and that nobody has taken yet.
/// Rust opens every descriptor of its own with close-on-exec, so those never qualify.
pub(crate) fn is_inherited_socket(fd: RawFd) -> bool {
    // SAFETY: F_GETFD only reads flags, and fails cleanly on a descriptor that is not open.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    fd > libc::STDERR_FILENO
        && flags == 0
        && fs::metadata(format!("/proc/self/fd/{fd}")).is_ok_and(|it| it.file_type().is_socket())
}

/// Takes over an inherited socket, at most once, and hides it from this process's children.
pub(crate) fn take_socket(fd: RawFd) -> Option<UnixStream> {
    static TAKING: Mutex<()> = Mutex::new(());
    let _alone = locked(&TAKING);
    if !is_inherited_socket(fd) {
        return None;
    }
    // SAFETY: the launcher handed this open socket to the process for the library's use, and
    // setting close-on-exec under the lock keeps it from being taken twice.
    let socket = unsafe { UnixStream::from_raw_fd(fd) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC).ok()?;
    Some(socket)
}

/// Leaves a mark that descendants can see. They inherit the launcher's variables, which a
/// library cannot safely unset.
pub(crate) fn mark_as_rank() -> io::Result<()> {
    static MARK: OnceLock<OwnedFd> = OnceLock::new();
    let mark = memfd_create(RANK_MARK, MemfdFlags::CLOEXEC)?;
    MARK.get_or_init(|| mark);
    Ok(())
}

/// Whether one of this process's ancestors has called [`mark_as_rank`].
pub(crate) fn descends_from_rank() -> bool {
    let parent = std::os::unix::process::parent_id();
    std::iter::successors(Some(parent), |&pid| parent_of(pid))
        .take_while(|&pid| pid > 0)
        .any(has_rank_mark)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent.trim().parse().ok()
}

fn has_rank_mark(pid: u32) -> bool {
    let mark = format!("/memfd:{RANK_MARK} (deleted)");
    fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .any(|target| target.as_os_str() == mark.as_str())
}
