//! Atomic operations on one element of a segment.

use crate::engine::Outcome;
use crate::engine::atomics::{Action, Order};
use crate::op::Convert;
use crate::{Op, Pod, Remote};

mod sealed {
    pub trait Bits {
        const NUMBER: crate::engine::atomics::Number;
        fn into_bits(self) -> u64;
        fn from_low_bits(bits: u64) -> Self;
    }
}

/// The elements that have atomic operations: `u32`, `i32`, `f32`, `u64`, `i64` and `f64`.
pub trait AtomicValue: Pod + sealed::Bits {}

/// Those of them that have bitwise ones too.
pub trait AtomicInteger: AtomicValue {}

macro_rules! values {
    ($($value:ident as $bits:ident, $number:ident $(, $integer:ident)?;)*) => {$(
        impl sealed::Bits for $value {
            const NUMBER: crate::engine::atomics::Number = crate::engine::atomics::Number::$number;
            #[inline]
            fn into_bits(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }
            #[inline]
            fn from_low_bits(bits: u64) -> Self {
                bytemuck::cast(bits as $bits)
            }
        }
        impl AtomicValue for $value {}
        $(impl $integer for $value {})?
    )*};
}

values! {
    u32 as u32, U32, AtomicInteger;
    i32 as u32, I32, AtomicInteger;
    f32 as u32, F32;
    u64 as u64, U64, AtomicInteger;
    i64 as u64, I64, AtomicInteger;
    f64 as u64, F64;
}

impl<'a, T: AtomicValue> Remote<'a, T> {
    /// The element at `index`, for atomic operations.
    #[inline]
    pub fn atomic(self, index: usize) -> Atomic<'a, T> {
        Atomic {
            remote: self,
            index,
        }
    }
}

/// One element of one rank's part of a segment. From [`Remote::atomic`].
///
/// Its operations are atomic with each other from any rank and thread, near or far, but not with
/// puts and gets. Like all operations they are ordered only by completion. All but
/// [`store`](Self::store) give the element's earlier value.
///
/// ```
/// # let job = farside::Job::builder().start()?;
/// let next_task = job.alloc::<u64>(1).wait()?;
/// while let task @ ..100 = next_task.at(0).atomic(0).fetch_add(1).wait()? {
///     println!("rank {} does task {task}", job.rank());
/// }
/// assert!(next_task.at(0).atomic(0).load().wait()? > 100);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Atomic<'a, T> {
    remote: Remote<'a, T>,
    index: usize,
}

impl<T: AtomicValue> Atomic<'_, T> {
    /// Reads it.
    pub fn load(self) -> Op<T> {
        self.fetch(Action::Load, T::zeroed())
    }

    /// Writes it.
    pub fn store(self, value: T) -> Op<()> {
        self.start(Action::Swap, [value, T::zeroed()], |_| Ok(()), drop)
    }

    /// Writes it, and gives the earlier value.
    pub fn swap(self, value: T) -> Op<T> {
        self.fetch(Action::Swap, value)
    }

    /// Writes `new` if it has the same bits as `expected`.
    pub fn compare_and_swap(self, expected: T, new: T) -> Op<T> {
        self.start(
            Action::CompareAndSwap,
            [new, expected],
            earlier,
            T::from_low_bits,
        )
    }

    /// Adds to it. Integers wrap.
    pub fn fetch_add(self, value: T) -> Op<T> {
        self.fetch(Action::Add, value)
    }

    /// Keeps the smaller. Of floats, a number beats a NaN.
    pub fn fetch_min(self, value: T) -> Op<T> {
        self.fetch(Action::Min, value)
    }

    /// Keeps the larger. Of floats, a number beats a NaN.
    pub fn fetch_max(self, value: T) -> Op<T> {
        self.fetch(Action::Max, value)
    }

    #[inline]
    fn fetch(self, action: Action, operand: T) -> Op<T> {
        self.start(action, [operand, T::zeroed()], earlier, T::from_low_bits)
    }

    #[inline]
    fn start<R>(
        self,
        action: Action,
        operands: [T; 2],
        convert: Convert<R>,
        at_once: fn(u64) -> R,
    ) -> Op<R> {
        let Remote { segment, rank } = self.remote;
        let [operand, expected] = operands.map(T::into_bits);
        let (order, mut bits) = (
            Order {
                action,
                number: T::NUMBER,
                operand,
                expected,
            },
            0,
        );
        let started = segment
            .locate(self.index, 1)
            .map_err(Box::new)
            .and_then(|offset| segment.memory.atomic(rank, offset, order, &mut bits));
        Op::new(self.remote.core(), started, convert, || at_once(bits))
    }
}

impl<T: AtomicInteger> Atomic<'_, T> {
    /// Bitwise and.
    pub fn fetch_and(self, value: T) -> Op<T> {
        self.fetch(Action::And, value)
    }

    /// Bitwise or.
    pub fn fetch_or(self, value: T) -> Op<T> {
        self.fetch(Action::Or, value)
    }

    /// Bitwise exclusive or.
    pub fn fetch_xor(self, value: T) -> Op<T> {
        self.fetch(Action::Xor, value)
    }
}

fn earlier<T: AtomicValue>(outcome: Outcome) -> crate::Result<T> {
    Ok(T::from_low_bits(u64::from_le_bytes(outcome.word())))
}
