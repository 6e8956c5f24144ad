//! Waiting for, and testing, this PE's own words.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicI16, AtomicI32, AtomicI64, AtomicU16, AtomicU32, AtomicU64};

use super::atomics::check_alignment;
use crate::exit::{OrFail, fail};
use crate::pe::Pe;
use crate::pointers::{give, slice};

// As in `shmem.h`.
const EQ: c_int = 1;
pub const NE: c_int = 2;
const GT: c_int = 3;
const GE: c_int = 4;
const LT: c_int = 5;
const LE: c_int = 6;

/// A loop that only looks at memory polls and yields once in this many looks.
const LOOKS_PER_YIELD: u32 = 256;

thread_local! {
    /// The address that the thread last looked at, and how many times in a row.
    static LOOKS: Cell<(usize, u32)> = const { Cell::new((0, 0)) };
    static SEARCHES: Cell<u64> = const { Cell::new(0) };
}

/// A program that keeps reading one address is waiting. Now and then this serves its peers, and offers them the core.
#[inline(always)]
#[track_caller]
pub fn note_look(address: usize) {
    let looks = LOOKS.with(|looks| {
        let (last, count) = looks.get();
        looks.set((
            address,
            if last == address {
                count % LOOKS_PER_YIELD + 1
            } else {
                1
            },
        ));
        looks.get().1
    });
    if looks == LOOKS_PER_YIELD {
        poll_and_yield();
    }
}

#[cold]
#[track_caller]
fn poll_and_yield() {
    Pe::get().live_job().try_poll().or_fail();
    std::thread::yield_now();
}

/// After a test that failed.
#[track_caller]
pub fn progress() {
    Pe::get().live_job().try_poll().or_fail();
    note_look(0);
}

/// An integer that can be waited for.
pub trait Word: Copy + Ord + Sync + 'static {
    type Atomic: Sync;
    fn load(word: &Self::Atomic) -> Self;
}

macro_rules! words {
    ($($word:ty: $atomic:ty),*) => {$(
        impl Word for $word {
            type Atomic = $atomic;
            #[inline(always)]
            fn load(word: &$atomic) -> Self {
                word.load(Acquire)
            }
        }
    )*};
}

words!(i16: AtomicI16, u16: AtomicU16, i32: AtomicI32, u32: AtomicU32, i64: AtomicI64, u64: AtomicU64);

/// What the words are compared with.
pub enum Operand<T: 'static> {
    One(T),
    Each(&'static [T]),
}

impl<T> Operand<T> {
    #[track_caller]
    pub unsafe fn each(values: *const T, count: usize) -> Self {
        // SAFETY: see the module. It is not kept past the routine.
        Self::Each(unsafe { slice("cmp_values", values, count) })
    }
}

/// Words, a mask that leaves some of them out, and a condition on each.
pub struct Comparison<T: Word> {
    words: &'static [T::Atomic],
    /// Empty if there is no mask.
    status: &'static [c_int],
    accepts: fn(Ordering) -> bool,
    operand: Operand<T>,
}

impl<T: Word> Comparison<T> {
    #[track_caller]
    pub fn one(word: *mut T, cmp: c_int, value: T) -> Self {
        // SAFETY: there is no mask.
        unsafe { Self::new((word, 1), std::ptr::null(), cmp, Operand::One(value)) }
    }

    #[track_caller]
    pub unsafe fn new(
        (words, count): (*mut T, usize),
        status: *const c_int,
        cmp: c_int,
        operand: Operand<T>,
    ) -> Self {
        let name = if count == 1 { "ivar" } else { "ivars" };
        if count > 0 {
            (Pe::get().symmetric()).locate(
                name,
                words.cast(),
                count.saturating_mul(size_of::<T>()),
            );
            check_alignment(name, words);
        }
        let accepts = match cmp {
            EQ => Ordering::is_eq,
            NE => Ordering::is_ne,
            GT => Ordering::is_gt,
            GE => Ordering::is_ge,
            LT => Ordering::is_lt,
            LE => Ordering::is_le,
            _ => fail(format!(
                "cmp is {cmp}, which is none of the SHMEM_CMP constants"
            )),
        };
        // SAFETY: the words are symmetric and aligned. For the mask, see the module.
        let (words, status) = unsafe {
            (
                slice(name, words.cast(), count),
                slice("status", status, if status.is_null() { 0 } else { count }),
            )
        };
        Self {
            words,
            status,
            accepts,
            operand,
        }
    }

    /// The indexes that the mask leaves in, from `first` on and then round.
    fn indexes(&self, first: usize) -> impl Iterator<Item = usize> {
        let is_included = |index: &usize| self.status.get(*index).is_none_or(|&it| it == 0);
        (first..self.words.len())
            .chain(0..first)
            .filter(is_included)
    }

    /// The word's value, if it meets its condition.
    #[inline]
    fn accepted(&self, index: usize) -> Option<T> {
        let operand = match self.operand {
            Operand::One(value) => value,
            Operand::Each(values) => values[index],
        };
        Some(T::load(&self.words[index])).filter(|value| (self.accepts)(value.cmp(&operand)))
    }

    fn matches(&self, first: usize) -> impl Iterator<Item = usize> {
        self.indexes(first)
            .filter(|&index| self.accepted(index).is_some())
    }

    /// Each search starts somewhere else, so that every match is found in time.
    fn any(&self) -> Option<usize> {
        let scattered = SEARCHES.replace(SEARCHES.get().wrapping_add(0x9e37_79b9_7f4a_7c15)) >> 32;
        self.matches(scattered as usize % self.words.len().max(1))
            .next()
    }

    fn some(&self) -> Option<Vec<usize>> {
        Some(self.matches(0).collect::<Vec<_>>()).filter(|it| !it.is_empty())
    }

    /// Waits until `look` finds something. A word may change back before it looks. `None` if the mask leaves nothing to wait for.
    #[track_caller]
    fn wait<R>(&self, look: impl Fn() -> Option<R>) -> Option<R> {
        self.indexes(0).next()?;
        loop {
            if let found @ Some(_) = look() {
                return found;
            }
            Pe::get()
                .live_job()
                .spin_until(|| self.matches(0).next().is_some())
                .or_fail();
        }
    }

    #[track_caller]
    pub fn wait_for_value(&self) -> T {
        self.wait(|| self.accepted(0))
            .expect("it has one word, and no mask")
    }

    #[track_caller]
    pub fn wait_until_all(&self) {
        for index in self
            .indexes(0)
            .filter(|&index| self.accepted(index).is_none())
        {
            Pe::get()
                .live_job()
                .spin_until(|| self.accepted(index).is_some())
                .or_fail();
        }
    }

    #[track_caller]
    pub fn wait_until_any(&self) -> usize {
        self.wait(|| self.any()).unwrap_or(usize::MAX)
    }

    #[track_caller]
    pub unsafe fn wait_until_some(&self, indices: *mut usize) -> usize {
        let found = self.wait(|| self.some()).unwrap_or_default();
        // SAFETY: see the module.
        unsafe { give("indices", indices, &found) };
        found.len()
    }

    #[track_caller]
    pub fn test_all(&self) -> c_int {
        let holds = self.indexes(0).all(|index| self.accepted(index).is_some());
        tested(holds.then_some(1)).unwrap_or(0)
    }

    #[track_caller]
    pub fn test_any(&self) -> usize {
        tested(self.any()).unwrap_or(usize::MAX)
    }

    #[track_caller]
    pub unsafe fn test_some(&self, indices: *mut usize) -> usize {
        let found = tested(self.some()).unwrap_or_default();
        // SAFETY: see the module.
        unsafe { give("indices", indices, &found) };
        found.len()
    }
}

#[track_caller]
fn tested<R>(found: Option<R>) -> Option<R> {
    if found.is_none() {
        progress();
    }
    found
}
