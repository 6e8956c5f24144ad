//! Atomic operations as the processor carries them out, for near and far ranks alike.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::memory::Span;

#[derive(Clone, Copy)]
pub(crate) enum Action {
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
pub enum Number {
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

/// An operation and its operands, as bits.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub action: Action,
    pub number: Number,
    pub operand: u64,
    pub expected: u64,
}

macro_rules! apply {
    ($order:ident on $word:expr, $bits:ident, $signed:ident, $float:ident) => {{
        let (word, operand) = ($word, $order.operand as $bits);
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
        match ($order.action, $order.number) {
            (Action::Load, _) => word.load(SeqCst),
            (Action::Swap, _) => word.swap(operand, SeqCst),
            (Action::CompareAndSwap, _) => word
                .compare_exchange($order.expected as $bits, operand, SeqCst, SeqCst)
                .unwrap_or_else(|bits| bits),
            (Action::Add, Number::F32 | Number::F64) => float(|a, b| a + b),
            (Action::Min, Number::F32 | Number::F64) => float($float::min),
            (Action::Max, Number::F32 | Number::F64) => float($float::max),
            (Action::Min, Number::I32 | Number::I64) => signed($signed::min),
            (Action::Max, Number::I32 | Number::I64) => signed($signed::max),
            (Action::Add, _) => word.fetch_add(operand, SeqCst),
            (Action::Min, _) => word.fetch_min(operand, SeqCst),
            (Action::Max, _) => word.fetch_max(operand, SeqCst),
            (Action::And, _) => word.fetch_and(operand, SeqCst),
            (Action::Or, _) => word.fetch_or(operand, SeqCst),
            (Action::Xor, _) => word.fetch_xor(operand, SeqCst),
        }
    }};
}

impl Order {
    pub(super) fn code(&self) -> u16 {
        (self.number as u16) << 8 | self.action as u16
    }

    pub(super) fn decode(code: u16, operand: u64, expected: u64) -> Option<Self> {
        use {Action::*, Number::*};
        let [action, number] = code.to_le_bytes().map(usize::from);
        Some(Self {
            action: *[Load, Swap, CompareAndSwap, Add, Min, Max, And, Or, Xor].get(action)?,
            number: *[U32, I32, F32, U64, I64, F64].get(number)?,
            operand,
            expected,
        })
    }

    pub(super) fn width(&self) -> usize {
        match self.number {
            Number::U32 | Number::I32 | Number::F32 => 4,
            Number::U64 | Number::I64 | Number::F64 => 8,
        }
    }

    /// Returns the word's earlier bits, or `None` if `place` is not aligned.
    #[inline]
    pub(super) fn apply(&self, place: Span<'_>) -> Option<u64> {
        Some(match self.width() {
            4 => apply!(self on place.atomics::<AtomicU32>()?.first()?, u32, i32, f32).into(),
            _ => apply!(self on place.atomics::<AtomicU64>()?.first()?, u64, i64, f64),
        })
    }
}
