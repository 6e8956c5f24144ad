//! Atomic operations on one element of a segment.

use std::sync::Arc;

use super::op::Convert;
use crate::lane::Output;
use crate::lane::amo::{AmoOp, Opcode};
use crate::runtime::Runtime;
use crate::segments::SymmetricSegment;
use crate::{Error, Op, Pod, Remote, Result};

mod sealed {
    pub trait Bits {
        const DATATYPE: crate::lane::amo::Datatype;
        fn into_bits(self) -> u64;
        fn from_low_bits(bits: u64) -> Self;
    }
}

/// The elements that have atomic operations: `u32`, `i32`, `f32`, `u64`, `i64` and `f64`.
pub trait AtomicValue: Pod + sealed::Bits {}

/// Those of them that have bitwise ones too.
pub trait AtomicInteger: AtomicValue {}

macro_rules! values {
    ($($value:ident as $bits:ident, $datatype:ident $(, $integer:ident)?;)*) => {$(
        impl sealed::Bits for $value {
            const DATATYPE: crate::lane::amo::Datatype = crate::lane::amo::Datatype::$datatype;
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

/// An atomic operation as a value, for an [`RmaContext`](crate::RmaContext). Each is as the method of
/// [`Atomic`] with that name. The bitwise ones act on a float's bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum AtomicOp<T> {
    Load,
    Swap(T),
    CompareAndSwap { expected: T, new: T },
    Add(T),
    Min(T),
    Max(T),
    And(T),
    Or(T),
    Xor(T),
}

impl<T: AtomicValue> AtomicOp<T> {
    #[inline(always)]
    pub(super) fn to_bits(self) -> AmoOp {
        let none = T::zeroed();
        let (opcode, operand, expected) = match self {
            Self::Load => (Opcode::Load, none, none),
            Self::Swap(new) => (Opcode::Swap, new, none),
            Self::CompareAndSwap { expected, new } => (Opcode::CompareAndSwap, new, expected),
            Self::Add(value) => (Opcode::Add, value, none),
            Self::Min(value) => (Opcode::Min, value, none),
            Self::Max(value) => (Opcode::Max, value, none),
            Self::And(value) => (Opcode::And, value, none),
            Self::Or(value) => (Opcode::Or, value, none),
            Self::Xor(value) => (Opcode::Xor, value, none),
        };
        AmoOp {
            opcode,
            datatype: T::DATATYPE,
            operand: operand.into_bits(),
            expected: expected.into_bits(),
        }
    }
}

impl<'a, T: AtomicValue> Remote<'a, T> {
    /// The element at `index`, for atomic operations.
    #[inline]
    pub fn atomic(self, index: usize) -> Atomic<'a, T> {
        Atomic {
            part: AtomicPart::Elements(self),
            index,
        }
    }
}

impl<'a> Remote<'a, u8> {
    /// The bytes from `offset` on as one `T`, for atomic operations. They fail unless `offset` is a
    /// multiple of its size.
    #[inline]
    pub fn atomic_at<T: AtomicValue>(self, offset: usize) -> Atomic<'a, T> {
        Atomic {
            part: AtomicPart::Bytes(self),
            index: offset,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum AtomicPart<'a, T> {
    Elements(Remote<'a, T>),
    Bytes(Remote<'a, u8>),
}

/// One element of one rank's part of a segment. From [`Remote::atomic`].
///
/// Its operations are atomic with each other from any rank and thread, on any host, but not with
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
    part: AtomicPart<'a, T>,
    index: usize,
}

impl<'a, T: AtomicValue> Atomic<'a, T> {
    /// Reads it.
    #[track_caller]
    pub fn load(self) -> Op<T> {
        self.fetch(AtomicOp::Load)
    }

    /// Writes it.
    #[track_caller]
    pub fn store(self, value: T) -> Op<()> {
        self.start(AtomicOp::Swap(value), |_| Ok(()), drop)
    }

    /// Writes it, and gives the earlier value.
    #[track_caller]
    pub fn swap(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::Swap(value))
    }

    /// Writes `new` if it has the same bits as `expected`.
    #[track_caller]
    pub fn compare_and_swap(self, expected: T, new: T) -> Op<T> {
        self.fetch(AtomicOp::CompareAndSwap { expected, new })
    }

    /// Adds to it. Integers wrap.
    #[track_caller]
    pub fn fetch_add(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::Add(value))
    }

    /// Keeps the smaller. Of floats, a number beats a NaN.
    #[track_caller]
    pub fn fetch_min(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::Min(value))
    }

    /// Keeps the larger. Of floats, a number beats a NaN.
    #[track_caller]
    pub fn fetch_max(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::Max(value))
    }

    #[inline]
    #[track_caller]
    fn fetch(self, operation: AtomicOp<T>) -> Op<T> {
        self.start(operation, earlier, T::from_low_bits)
    }

    #[inline]
    #[track_caller]
    fn start<R>(self, operation: AtomicOp<T>, convert: Convert<R>, at_once: fn(u64) -> R) -> Op<R> {
        let ((runtime, memory, rank), mut bits) = (self.target(), 0);
        let started = match self.locate() {
            Ok(offset) => memory.atomic(
                runtime.progress(),
                (rank, offset),
                operation.to_bits(),
                &mut bits,
            ),
            Err(error) => Err(error.into()),
        };
        Op::new(runtime, started, convert, || at_once(bits))
    }

    #[inline(always)]
    pub(super) fn target(self) -> (&'static Runtime, &'a Arc<SymmetricSegment>, usize) {
        match self.part {
            AtomicPart::Elements(remote) => (remote.runtime(), remote.memory(), remote.target().2),
            AtomicPart::Bytes(remote) => (remote.runtime(), remote.memory(), remote.target().2),
        }
    }

    /// Where its offset in bytes would be, with nothing checked.
    #[inline(always)]
    pub(super) fn unchecked_offset(self) -> usize {
        match self.part {
            AtomicPart::Elements(_) => self.index.saturating_mul(size_of::<T>()),
            AtomicPart::Bytes(_) => self.index,
        }
    }

    /// Its offset in bytes, if it is there and this thread may reach it.
    #[inline(always)]
    pub(super) fn locate(self) -> Result<usize> {
        let (index, width) = (self.index, size_of::<T>());
        match self.part {
            AtomicPart::Elements(remote) => remote.locate(index, 1),
            AtomicPart::Bytes(remote) if index.is_multiple_of(width) => remote.locate(index, width),
            AtomicPart::Bytes(_) => Err(unaligned(index, width)),
        }
    }
}

#[cold]
fn unaligned(offset: usize, width: usize) -> Error {
    Error::Invalid(format!(
        "an atomic word of {width} bytes cannot start at byte {offset}"
    ))
}

impl<T: AtomicInteger> Atomic<'_, T> {
    /// Bitwise and.
    #[track_caller]
    pub fn fetch_and(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::And(value))
    }

    /// Bitwise or.
    #[track_caller]
    pub fn fetch_or(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::Or(value))
    }

    /// Bitwise exclusive or.
    #[track_caller]
    pub fn fetch_xor(self, value: T) -> Op<T> {
        self.fetch(AtomicOp::Xor(value))
    }
}

pub(super) fn earlier<T: AtomicValue>(output: Output) -> Result<T> {
    Ok(T::from_low_bits(u64::from_le_bytes(output.word())))
}
