//! A clock that a test moves, and descriptors that follow it. Both belong to the test's thread.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::event::Descriptor;
use crate::sync::AtomicU64;

const NEVER: u64 = u64::MAX;
/// The nanoseconds that a reading takes, so that a loop which spins on the clock ends.
const READING: u64 = 1_000;

thread_local!(static TIME: Cell<Option<u64>> = const { Cell::new(None) });

/// From now on this thread's clock, timers and doorbells are simulated.
pub(crate) fn set_time(time: u64) {
    TIME.set(Some(time));
}

pub(crate) fn time() -> u64 {
    TIME.get().expect("this thread has a simulated clock")
}

pub(super) fn read_clock() -> Option<u64> {
    TIME.replace(TIME.get().map(|time| time + READING))
}

/// The time from which a descriptor is readable.
#[derive(Clone)]
pub(crate) struct Readable(Arc<AtomicU64>);

impl Readable {
    /// `None` on a thread whose clock is real.
    pub fn new() -> Option<Self> {
        TIME.get().map(|_| Self(Arc::new(AtomicU64::new(NEVER))))
    }

    pub fn set(&self, time: u64) {
        self.0.store(time, SeqCst);
    }

    /// Says whether it was readable, which it then no longer is.
    pub fn take(&self) -> bool {
        let clear = |from| (from <= time()).then_some(NEVER);
        self.0.fetch_update(SeqCst, SeqCst, clear).is_ok()
    }
}

/// When the first of `descriptors` is readable; `u64::MAX` if none is due to be.
pub(crate) fn readable_at<'a>(descriptors: impl Iterator<Item = &'a Descriptor>) -> u64 {
    let from = |descriptor: &Descriptor| match descriptor {
        Descriptor::Simulated(readable) => readable.0.load(SeqCst),
        Descriptor::Kernel(_) => panic!("a simulation cannot watch the kernel's descriptors"),
    };
    descriptors.map(from).min().unwrap_or(NEVER)
}

/// A model's sleep has no timeout. A timer that is set ends it, and the clock jumps to its time, so
/// the timer expires wherever loom chooses to run its sleeper.
#[cfg(farside_loom)]
pub(crate) fn until_readable<'a>(
    descriptors: impl Iterator<Item = &'a Descriptor>,
    _: std::time::Duration,
) -> bool {
    let word = |descriptor: &'a Descriptor| match descriptor {
        Descriptor::Simulated(readable) => &*readable.0,
        Descriptor::Kernel(_) => panic!("a model cannot watch the kernel's descriptors"),
    };
    let words: Vec<_> = descriptors.map(word).collect();
    loop {
        match words.iter().map(|word| word.load(SeqCst)).min() {
            None | Some(NEVER) => crate::sync::sleep_while(&words, NEVER),
            Some(from) => {
                set_time(from.max(time()));
                return true;
            }
        }
    }
}
