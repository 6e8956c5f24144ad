//! Atomic operations on one element of a segment.

use super::op::Convert;
use crate::lane::Output;
use crate::lane::amo::{AmoOp, Opcode};
use crate::{Op, Pod, Remote};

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

impl<'a, T: AtomicValue> Remote<'a, T> {
    /// The element at `index`, for atomic operations.
    pub fn atomic(self, index: usize) -> Atomic<'a, T> {
        Atomic {
            remote: self,
            index,
        }
    }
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
    remote: Remote<'a, T>,
    index: usize,
}

impl<T: AtomicValue> Atomic<'_, T> {
    /// Reads it.
    #[track_caller]
    pub fn load(self) -> Op<T> {
        self.fetch(Opcode::Load, T::zeroed())
    }

    /// Writes it.
    #[track_caller]
    pub fn store(self, value: T) -> Op<()> {
        self.start(Opcode::Swap, [value, T::zeroed()], |_| Ok(()), drop)
    }

    /// Writes it, and gives the earlier value.
    #[track_caller]
    pub fn swap(self, value: T) -> Op<T> {
        self.fetch(Opcode::Swap, value)
    }

    /// Writes `new` if it has the same bits as `expected`.
    #[track_caller]
    pub fn compare_and_swap(self, expected: T, new: T) -> Op<T> {
        let operands = [new, expected];
        self.start(Opcode::CompareAndSwap, operands, earlier, T::from_low_bits)
    }

    /// Adds to it. Integers wrap.
    #[track_caller]
    pub fn fetch_add(self, value: T) -> Op<T> {
        self.fetch(Opcode::Add, value)
    }

    /// Keeps the smaller. Of floats, a number beats a NaN.
    #[track_caller]
    pub fn fetch_min(self, value: T) -> Op<T> {
        self.fetch(Opcode::Min, value)
    }

    /// Keeps the larger. Of floats, a number beats a NaN.
    #[track_caller]
    pub fn fetch_max(self, value: T) -> Op<T> {
        self.fetch(Opcode::Max, value)
    }

    #[inline]
    #[track_caller]
    fn fetch(self, opcode: Opcode, operand: T) -> Op<T> {
        self.start(opcode, [operand, T::zeroed()], earlier, T::from_low_bits)
    }

    #[inline]
    #[track_caller]
    fn start<R>(
        self,
        opcode: Opcode,
        operands: [T; 2],
        convert: Convert<R>,
        at_once: fn(u64) -> R,
    ) -> Op<R> {
        let ([operand, expected], mut bits) = (operands.map(T::into_bits), 0);
        let amo = AmoOp {
            opcode,
            datatype: T::DATATYPE,
            operand,
            expected,
        };
        let (memory, lanes, rank) = self.remote.target();
        let started = match self.remote.locate(self.index, 1) {
            Ok(offset) => memory.atomic(lanes, (rank, offset), amo, &mut bits),
            Err(error) => Err(error.into()),
        };
        Op::new(self.remote.runtime(), started, convert, || at_once(bits))
    }
}

impl<T: AtomicInteger> Atomic<'_, T> {
    /// Bitwise and.
    #[track_caller]
    pub fn fetch_and(self, value: T) -> Op<T> {
        self.fetch(Opcode::And, value)
    }

    /// Bitwise or.
    #[track_caller]
    pub fn fetch_or(self, value: T) -> Op<T> {
        self.fetch(Opcode::Or, value)
    }

    /// Bitwise exclusive or.
    #[track_caller]
    pub fn fetch_xor(self, value: T) -> Op<T> {
        self.fetch(Opcode::Xor, value)
    }
}

fn earlier<T: AtomicValue>(output: Output) -> crate::Result<T> {
    Ok(T::from_low_bits(u64::from_le_bytes(output.word())))
}
