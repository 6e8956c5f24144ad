//! The primitives of a model, built on loom's where those would raise false alarms.
//!
//! Loom lets a `SeqCst` load be stale, leaves a store unordered with a concurrent swap, and takes an
//! unpark for the release of any lock that the thread waits for. Weaker loads can still be stale.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, LockResult};
use std::thread::panicking;
use std::time::Duration;

use farside_common::locked;
pub(crate) use loom::sync::Mutex;
pub(crate) use loom::thread::yield_now;

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicU8 = Atomic<u8>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;

/// No word holds it. An exchange that expects it fails, and so reads the latest value.
const IMPOSSIBLE: u64 = u64::MAX - 1;

pub(crate) trait Value: Copy + Into<u64> {
    fn from_word(word: u64) -> Self;
}

macro_rules! values {
    ($($type:ty: $convert:expr),*) => {$(
        impl Value for $type {
            fn from_word(word: u64) -> Self {
                $convert(word)
            }
        }
    )*};
}

values!(bool: |word| word != 0, u8: |word| word as u8, u32: |word| word as u32, u64: u64::from);

/// A thread, until something has woken it.
type Sleeper = Arc<std::sync::Mutex<Option<loom::thread::Thread>>>;

/// A word that threads can also sleep on, as on a futex. It leaves loom alone while a failed model
/// unwinds, since a second panic would abort all the tests.
pub(crate) struct Atomic<T> {
    word: loom::sync::atomic::AtomicU64,
    /// Loom changes threads only before its own operations, so this changes together with `word`.
    latest: std::sync::atomic::AtomicU64,
    sleepers: std::sync::Mutex<Vec<Sleeper>>,
    value: PhantomData<T>,
}

impl<T: Value + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Value> Atomic<T> {
    pub fn new(value: T) -> Self {
        Self {
            word: value.into().into(),
            latest: value.into().into(),
            sleepers: Default::default(),
            value: PhantomData,
        }
    }

    pub fn load(&self, order: Ordering) -> T {
        T::from_word(match order {
            _ if panicking() => 0,
            SeqCst => (self.word.compare_exchange(IMPOSSIBLE, 0, SeqCst, SeqCst)).unwrap_err(),
            _ => self.word.load(order),
        })
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        if panicking() {
            return T::from_word(0);
        }
        let before = self.word.swap(value.into(), order);
        self.announce(value.into());
        T::from_word(before)
    }

    pub fn compare_exchange(&self, old: T, new: T, set: Ordering, get: Ordering) -> Result<T, T> {
        if panicking() {
            return Ok(old);
        }
        let before = (self.word).compare_exchange(old.into(), new.into(), set, get);
        let before = before.inspect(|_| self.announce(new.into()));
        before.map(T::from_word).map_err(T::from_word)
    }

    pub fn fetch_update(
        &self,
        set: Ordering,
        get: Ordering,
        mut update: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut seen = self.load(get);
        loop {
            match self.compare_exchange(seen, update(seen).ok_or(seen)?, set, get) {
                Ok(before) => return Ok(before),
                Err(other) => seen = other,
            }
        }
    }

    fn announce(&self, word: u64) {
        self.latest.store(word, Relaxed);
        for sleeper in std::mem::take(&mut *locked(&self.sleepers)) {
            locked(&sleeper).take().inspect(|thread| thread.unpark());
        }
    }
}

impl AtomicU32 {
    pub fn fetch_add(&self, amount: u32, order: Ordering) -> u32 {
        self.add(amount.into(), order)
    }

    pub fn fetch_sub(&self, amount: u32, order: Ordering) -> u32 {
        self.add(u64::from(amount).wrapping_neg(), order)
    }

    fn add(&self, amount: u64, order: Ordering) -> u32 {
        if panicking() {
            return 0;
        }
        let before = self.word.fetch_add(amount, order);
        let after = before.wrapping_add(amount);
        assert!(u32::try_from(after).is_ok(), "a count went below zero");
        self.announce(after);
        before as u32
    }
}

pub(crate) fn fence(order: Ordering) {
    if !panicking() {
        loom::sync::atomic::fence(order);
    }
}

/// If all `words` hold `value`, sleeps until one is written. Load them first, so that loom sees the
/// race with that write.
pub(crate) fn sleep_while<T: Value>(words: &[&Atomic<T>], value: T) {
    if (words.iter()).all(|word| word.latest.load(Relaxed) == value.into()) {
        let sleeper = Arc::new(std::sync::Mutex::new(Some(loom::thread::current())));
        (words.iter()).for_each(|word| locked(&word.sleepers).push(sleeper.clone()));
        loom::thread::park();
    }
}

/// Its token, which ends one park.
#[derive(Clone, Default)]
pub(crate) struct Thread(Arc<AtomicBool>);

impl Thread {
    pub fn unpark(&self) {
        self.0.store(true, Release);
    }
}

pub(crate) fn current() -> Thread {
    loom::thread_local!(static CURRENT: Thread = Thread::default());
    CURRENT.with(Thread::clone)
}

/// It never times out, so a wake-up that only a timeout would make good shows as a deadlock.
pub(crate) fn park_timeout(_: Duration) {
    let token = current().0;
    while !token.swap(false, Acquire) {
        sleep_while(&[&token], false);
    }
}

#[derive(Default)]
pub(crate) struct SpinMutex<T> {
    is_locked: AtomicBool,
    value: spin::mutex::SpinMutex<T>,
}

impl<T> SpinMutex<T> {
    pub fn new(value: T) -> Self {
        Self {
            is_locked: AtomicBool::new(false),
            value: value.into(),
        }
    }

    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        let was_locked = self.is_locked.swap(true, Acquire);
        (!was_locked).then(|| SpinGuard(self.value.lock(), &self.is_locked))
    }

    /// Sleeps while it is, as every turn of a spin would be one more path to explore.
    pub fn is_locked(&self) -> bool {
        while self.is_locked.latest.load(Relaxed) != 0 {
            sleep_while(&[&self.is_locked], true);
        }
        false
    }
}

pub(crate) struct SpinGuard<'a, T>(spin::mutex::SpinMutexGuard<'a, T>, &'a AtomicBool);

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    fn drop(&mut self) {
        self.1.store(false, Release);
    }
}

/// Readers take turns too. Loom's own cannot be taken while a failed model unwinds.
#[derive(Default)]
pub(crate) struct RwLock<T>(super::SpinLock<T>);

impl<T> RwLock<T> {
    pub fn read(&self) -> LockResult<SpinGuard<'_, T>> {
        self.write()
    }

    pub fn write(&self) -> LockResult<SpinGuard<'_, T>> {
        Ok(self.0.lock())
    }
}

/// Loom's key, with the methods that the standard one has for a `Cell`.
pub(crate) struct LocalKey<T: 'static>(pub &'static loom::thread::LocalKey<T>);

impl<T> LocalKey<T> {
    pub fn try_with<R>(&self, work: impl FnOnce(&T) -> R) -> Result<R, loom::thread::AccessError> {
        self.0.try_with(work)
    }
}

impl<T: Copy> LocalKey<Cell<T>> {
    pub fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        if !panicking() {
            self.replace(value);
        }
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

/// Loom runs all of a model's threads on one of the system's.
macro_rules! modelled_thread_local {
    ($(static $name:ident: $type:ty = $value:expr);* $(;)?) => {$(
        static $name: $crate::sync::LocalKey<$type> = {
            loom::thread_local!(static KEY: $type = $value);
            $crate::sync::LocalKey(&KEY)
        };
    )*};
}

pub(crate) use modelled_thread_local as thread_local;
