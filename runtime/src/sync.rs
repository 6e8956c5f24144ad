//! The lock of the hot path, and the primitives that the model checker replaces with its own.

#[cfg(all(test, farside_loom))]
mod modelled;

use std::cell::Cell;
use std::time::Duration;

#[cfg(all(test, farside_loom))]
pub(crate) use modelled::*;
#[cfg(not(all(test, farside_loom)))]
pub(crate) use {
    spin::mutex::{SpinMutex, SpinMutexGuard as SpinGuard},
    std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, fence},
    std::sync::{Mutex, RwLock},
    std::thread::{Thread, current, park_timeout, yield_now},
    std::thread_local,
};

/// Tries before the core is offered to the holder, and before sleeping between tries.
const SPINS: u32 = 16;
const YIELDS: u32 = 256;
/// A much shorter one can end before the other thread has been switched in.
const SLEEP: Duration = Duration::from_micros(50);

self::thread_local!(static NAPS: Cell<bool> = const { Cell::new(false) });

/// For a thread that may share its core with one that computes. A yield would cost it a whole time slice,
/// where after a sleep it runs again at once.
pub(crate) fn nap_instead_of_yielding() {
    NAPS.set(true);
}

/// Lets a thread that this one waits for have the core.
pub(crate) fn step_aside() {
    match NAPS.get() {
        true => nap(),
        false => yield_now(),
    }
}

pub(crate) fn nap() {
    std::thread::sleep(SLEEP);
}

/// Releasing it is a plain store, as it wakes no one. That is half the cost of a futex's pair.
#[derive(Default)]
pub(crate) struct SpinLock<T>(SpinMutex<T>);

impl<T> SpinLock<T> {
    pub fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        self.0.try_lock()
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait(step_aside))
    }

    /// For a lock that was taken. `give_way` offers the core to its holder.
    #[cold]
    pub fn wait(&self, give_way: impl Fn()) -> SpinGuard<'_, T> {
        let mut tries = 0u32;
        loop {
            match tries {
                ..SPINS => std::hint::spin_loop(),
                SPINS..YIELDS => give_way(),
                _ => nap(),
            }
            if !self.0.is_locked()
                && let Some(held) = self.try_lock()
            {
                return held;
            }
            tries = tries.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn more_threads_than_cores_lose_no_update() {
        let count = SpinLock::new(0);
        let add = |step: u32| {
            let mut held = count.lock();
            let seen = *held;
            if step.is_multiple_of(500) {
                thread::sleep(Duration::from_millis(1));
            }
            *held = seen + 1;
        };
        thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(|| (0..2000).for_each(add))));
        assert_eq!(*count.lock(), 32_000);
    }
}
