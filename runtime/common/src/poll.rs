//! Waiting on descriptors, and sending without waiting.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;

/// A sleep on up to this many descriptors allocates nothing. That covers all of a rank's lanes.
const ON_STACK: usize = 32;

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
    let mut descriptors = descriptors.into_iter().peekable();
    let Some(&first) = descriptors.peek() else {
        return readable(descriptors, timeout).any(|ready| ready);
    };
    let (mut few, mut count) = ([first; ON_STACK], 0);
    for (place, descriptor) in few.iter_mut().zip(&mut descriptors) {
        (*place, count) = (descriptor, count + 1);
    }
    if descriptors.peek().is_some() {
        return readable(few.into_iter().chain(descriptors), timeout).any(|ready| ready);
    }
    let watched = &mut few.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))[..count];
    poll(watched, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

/// Sends what fits in the socket's buffer now, and returns how much that was.
pub fn send_now(socket: impl AsFd, bytes: &[u8]) -> usize {
    rustix::net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_of_any_number_of_descriptors_ends_a_sleep() {
        let [quiet, ready] = [0, 1].map(|count| {
            rustix::event::eventfd(count, rustix::event::EventfdFlags::CLOEXEC).unwrap()
        });
        for count in [0, 1, 2, ON_STACK, ON_STACK + 1, 2 * ON_STACK] {
            for place in 0..=count {
                let all = (0..count).map(|nth| if nth == place { &ready } else { &quiet });
                let is_woken = until_readable(all.map(AsFd::as_fd), Duration::ZERO);
                assert_eq!(is_woken, place < count, "{place} of {count}");
            }
        }
    }
}
