//! Waiting on descriptors, and sending without waiting.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;

/// For each descriptor, whether a read would return at once. Sleeps up to `timeout` for one, or
/// until a signal is handled.
pub fn readable<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> impl Iterator<Item = bool> {
    let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
    let mut watched: Vec<_> = descriptors.into_iter().map(watch).collect();
    let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
    watched.into_iter().map(|it| !it.revents().is_empty())
}

/// Sleeps until a descriptor is readable, and says whether one is. It may end early.
pub fn until_readable<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> bool {
    readable(descriptors, timeout).any(|ready| ready)
}

/// Sends what fits in the socket's buffer now, and returns how much that was.
pub fn send_now(socket: impl AsFd, bytes: &[u8]) -> usize {
    rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).unwrap_or(0)
}
