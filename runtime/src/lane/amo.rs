//! Atomic memory operations, as the processor carries them out for local and remote peers alike.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::memory::Span;

#[derive(Clone, Copy)]
pub(crate) enum Opcode {
    Load,
    Swap,
    CompareAndSwap,
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// The type of the word.
#[derive(Clone, Copy, Debug)]
pub enum Datatype {
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

/// An operation and its operands, as bits.
#[derive(Clone, Copy)]
pub(crate) struct AmoOp {
    pub opcode: Opcode,
    pub datatype: Datatype,
    pub operand: u64,
    pub expected: u64,
}

macro_rules! apply {
    ($amo:ident on $word:expr, $bits:ident, $signed:ident, $float:ident) => {{
        let (word, operand) = ($word, $amo.operand as $bits);
        let update = |combine: &dyn Fn($bits) -> $bits| {
            word.fetch_update(SeqCst, SeqCst, |bits| Some(combine(bits)))
                .unwrap_or_else(|bits| bits)
        };
        let float = |combine: fn($float, $float) -> $float| {
            update(&|bits| combine($float::from_bits(bits), $float::from_bits(operand)).to_bits())
        };
        let signed = |combine: fn($signed, $signed) -> $signed| {
            update(&|bits| combine(bits as $signed, operand as $signed) as $bits)
        };
        match ($amo.opcode, $amo.datatype) {
            (Opcode::Load, _) => word.load(SeqCst),
            (Opcode::Swap, _) => word.swap(operand, SeqCst),
            (Opcode::CompareAndSwap, _) => word
                .compare_exchange($amo.expected as $bits, operand, SeqCst, SeqCst)
                .unwrap_or_else(|bits| bits),
            (Opcode::Add, Datatype::F32 | Datatype::F64) => float(|a, b| a + b),
            (Opcode::Min, Datatype::F32 | Datatype::F64) => float($float::min),
            (Opcode::Max, Datatype::F32 | Datatype::F64) => float($float::max),
            (Opcode::Min, Datatype::I32 | Datatype::I64) => signed($signed::min),
            (Opcode::Max, Datatype::I32 | Datatype::I64) => signed($signed::max),
            (Opcode::Add, _) => word.fetch_add(operand, SeqCst),
            (Opcode::Min, _) => word.fetch_min(operand, SeqCst),
            (Opcode::Max, _) => word.fetch_max(operand, SeqCst),
            (Opcode::And, _) => word.fetch_and(operand, SeqCst),
            (Opcode::Or, _) => word.fetch_or(operand, SeqCst),
            (Opcode::Xor, _) => word.fetch_xor(operand, SeqCst),
        }
    }};
}

impl AmoOp {
    #[inline]
    pub fn code(&self) -> u16 {
        (self.datatype as u16) << 8 | self.opcode as u16
    }

    #[inline]
    pub fn decode(code: u16, operand: u64, expected: u64) -> Option<Self> {
        use {Datatype::*, Opcode::*};
        let [opcode, datatype] = code.to_le_bytes().map(usize::from);
        Some(Self {
            opcode: *[Load, Swap, CompareAndSwap, Add, Min, Max, And, Or, Xor].get(opcode)?,
            datatype: *[U32, I32, F32, U64, I64, F64].get(datatype)?,
            operand,
            expected,
        })
    }

    #[inline]
    pub fn width(&self) -> usize {
        match self.datatype {
            Datatype::U32 | Datatype::I32 | Datatype::F32 => 4,
            Datatype::U64 | Datatype::I64 | Datatype::F64 => 8,
        }
    }

    /// Returns the word's earlier bits, or `None` if `place` is not aligned.
    #[inline(always)]
    pub fn apply(&self, place: Span<'_>) -> Option<u64> {
        Some(match self.width() {
            4 => apply!(self on place.atomics::<AtomicU32>()?.first()?, u32, i32, f32).into(),
            _ => apply!(self on place.atomics::<AtomicU64>()?.first()?, u64, i64, f64),
        })
    }
}
