//! Write lists: puts and non-fetching atomic operations that share one record and one response.
//!
//! An entry is a word, and then its data or operands, padded to eight bytes. The word has an offset
//! above a tag of 16 bits: a put's length, or [`ATOMIC`] and an operation's code.

use super::amo::{AmoOp, Opcode};
use crate::memory::Span;

const ATOMIC: u16 = 0x8000;

/// One entry. A put is under 32 KiB, and fits a packet.
#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    Put(&'a [u8]),
    Atomic(AmoOp),
}

impl Write<'_> {
    /// Gives `take` the entry's word and what follows it.
    #[inline(always)]
    pub fn encode<R>(self, offset: usize, take: impl FnOnce(u64, &[u8]) -> R) -> R {
        let word = |tag: u16| (offset as u64) << 16 | u64::from(tag);
        match self {
            Self::Put(data) => take(word(data.len() as u16), data),
            Self::Atomic(amo) => {
                let operands = [amo.operand, amo.expected].map(u64::to_le_bytes);
                let count = operand_count(amo.opcode);
                take(word(ATOMIC | amo.code()), operands[..count].as_flattened())
            }
        }
    }
}

#[inline(always)]
fn operand_count(opcode: Opcode) -> usize {
    1 + usize::from(matches!(opcode, Opcode::CompareAndSwap))
}

/// Carries out the entry that starts with `word`, and those after it. Stops with `None` at one that is malformed, or does not fit `part`.
pub(super) fn apply(part: Span<'_>, mut word: u64, mut rest: &[u8]) -> Option<()> {
    loop {
        let (offset, tag) = (usize::try_from(word >> 16).ok()?, word as u16);
        if tag & ATOMIC == 0 {
            let len = usize::from(tag);
            part.get(offset, len)?.store_whole(rest.get(..len)?);
            // The last entry's padding may be the record's.
            rest = rest.get(len.next_multiple_of(8)..).unwrap_or_default();
        } else {
            let mut amo = AmoOp::decode(tag & !ATOMIC, next_word(&mut rest)?, 0)?;
            if operand_count(amo.opcode) == 2 {
                amo.expected = next_word(&mut rest)?;
            }
            amo.apply(part.get(offset, amo.width())?)?;
        }
        if rest.is_empty() {
            return Some(());
        }
        word = next_word(&mut rest)?;
    }
}

#[inline(always)]
fn next_word(bytes: &mut &[u8]) -> Option<u64> {
    let word;
    (word, *bytes) = bytes.split_first_chunk()?;
    Some(u64::from_le_bytes(*word))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;
    use crate::lane::amo::Datatype;
    use crate::memory::Source;

    fn list(writes: &[(usize, Write<'_>)]) -> Vec<u8> {
        let mut list = Vec::new();
        for (offset, write) in writes {
            write.encode(*offset, |word, rest| {
                Source::from(rest).append_behind(word, &[], &mut list)
            });
        }
        list
    }

    fn atomic(opcode: Opcode, operand: u64, expected: u64) -> Write<'static> {
        Write::Atomic(AmoOp {
            opcode,
            datatype: Datatype::U64,
            operand,
            expected,
        })
    }

    fn applied(mut list: &[u8]) -> Option<[u64; 2]> {
        let words = [0, 0].map(AtomicU64::new);
        apply(words[..].into(), next_word(&mut list)?, list)
            .map(|()| words.map(AtomicU64::into_inner))
    }

    #[test]
    fn entries_take_effect_in_order() {
        let list = list(&[
            (8, Write::Put(&[1, 2, 3])),
            (8, atomic(Opcode::CompareAndSwap, 40, 0x030201)),
            (0, Write::Put(&[])),
            (8, atomic(Opcode::Add, 2, 0)),
        ]);
        assert_eq!(applied(&list), Some([0, 42]));
    }

    #[test]
    fn an_entry_that_is_cut_short_outside_or_unaligned_is_refused() {
        let whole = list(&[(8, atomic(Opcode::CompareAndSwap, 1, 0))]);
        assert!((1..whole.len()).all(|len| applied(&whole[..len]).is_none()));
        let add = atomic(Opcode::Add, 1, 0);
        for write in [(14, Write::Put(&[1, 2, 3])), (16, add), (4, add)] {
            assert_eq!(applied(&list(&[write])), None);
        }
    }
}
