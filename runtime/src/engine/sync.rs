//! The primitives of the wake-up protocol: the real ones, or the model checker's.

#[cfg(all(test, farside_loom))]
use loom as library;
#[cfg(not(all(test, farside_loom)))]
use std as library;

pub(super) use library::sync::Mutex;
pub(super) use library::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
pub(super) use library::thread::{Thread, current};

#[cfg(not(all(test, farside_loom)))]
pub(super) use std::thread::park_timeout;

/// The model has no timers, so a wake-up that only a timeout would make good shows as a deadlock.
#[cfg(all(test, farside_loom))]
pub(super) fn park_timeout(_: std::time::Duration) {
    loom::thread::park();
}
