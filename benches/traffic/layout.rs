//! What one rank gives to a collective, and what it must get back.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use bytemuck::{cast_slice, cast_slice_mut};

use crate::{
    catalogue::{Collective, Form},
    payload::Stamp,
};

/// Sums are of 32-bit integers.
pub const WORD: usize = size_of::<i32>();

/// One rank's view of a collective at one size.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub collective: Collective,
    pub form: Form,
    pub rank: usize,
    pub ranks: usize,
    pub root: usize,
    /// The bytes of a block. A sum has one block.
    pub size: usize,
}

/// Which operation of which sample.
pub type Turn = (u64, usize);

impl Layout {
    pub fn input_len(&self) -> usize {
        let is_root = usize::from(self.rank == self.root);
        self.size
            * match (self.collective, self.form) {
                (Collective::Barrier | Collective::NamedBarrier, _) => 0,
                (Collective::AllToAll, _) | (Collective::AllGather, Form::InPlace) => self.ranks,
                (Collective::Scatter, _) => is_root * self.ranks,
                (Collective::Broadcast, Form::Plain) => is_root,
                _ => 1,
            }
    }

    /// `None` if this rank gets no result.
    pub fn output_len(&self) -> Option<usize> {
        match self.collective {
            Collective::Barrier | Collective::NamedBarrier => None,
            Collective::Gather | Collective::Reduce if self.rank != self.root => None,
            Collective::ExclusiveScan if self.rank == 0 => None,
            Collective::AllToAll | Collective::AllGather | Collective::Gather => {
                Some(self.size * self.ranks)
            }
            Collective::ReduceScatter => Some(self.share(self.rank).len() * WORD),
            _ => Some(self.size),
        }
    }

    /// The elements for each rank, for the calls that take or give counts.
    pub fn counts(&self) -> Vec<usize> {
        let count = |rank| match self.collective {
            Collective::ReduceScatter => self.share(rank).len(),
            _ => self.size,
        };
        (0..self.ranks).map(count).collect()
    }

    /// The words of a scattered sum that go to `rank`.
    fn share(&self, rank: usize) -> Range<usize> {
        let (each, extra) = (self.size / WORD / self.ranks, self.size / WORD % self.ranks);
        let start = |rank: usize| rank * each + rank.min(extra);
        start(rank)..start(rank + 1)
    }

    /// The data that `sender` has for `receiver`.
    fn stamp(&self, (sample, operation): Turn, sender: usize, receiver: usize) -> Stamp {
        let (sender, receiver) = match self.collective {
            Collective::AllToAll => (sender, receiver),
            Collective::Scatter => (self.root, receiver),
            Collective::AllGather | Collective::Gather => (sender, sender),
            _ => (self.root, self.root),
        };
        Stamp {
            sample,
            operation,
            sender,
            receiver,
            slot: 0,
        }
    }

    /// Rank r adds a common pattern times 2r + 1, so the first n ranks' sum is that pattern times n².
    fn multiple(&self, turn: Turn, factor: usize, words: &mut [i32]) {
        self.stamp(turn, 0, 0).fill(0, cast_slice_mut(words));
        for word in words {
            *word = word.wrapping_mul(factor as i32);
        }
    }

    /// Writes this rank's input, which is [`input_len`](Self::input_len) long.
    pub fn fill(&self, turn: Turn, input: &mut [u8]) {
        for (index, block) in input.chunks_mut(self.size.max(1)).enumerate() {
            let is_for_others_data = match (self.collective, self.form) {
                (Collective::AllGather, Form::InPlace) => index != self.rank,
                (Collective::Broadcast, _) => self.rank != self.root,
                _ => false,
            };
            if self.collective.sums() {
                self.multiple(turn, 2 * self.rank + 1, cast_slice_mut(block));
            } else if is_for_others_data {
                block.fill(0);
            } else {
                self.stamp(turn, self.rank, index).fill(0, block);
            }
        }
    }

    /// Fails unless `output` is what the inputs of all ranks lead to.
    pub fn check(&self, turn @ (sample, _): Turn, output: Option<&[u8]>) -> Result<()> {
        let words = |len: Option<usize>| len.map_or("no result".into(), |it| format!("{it} bytes"));
        let (got, due) = (output.map(<[u8]>::len), self.output_len());
        ensure!(
            got == due,
            "sample {sample} gave {}, not {}",
            words(got),
            words(due)
        );
        match output {
            None | Some([]) => Ok(()),
            Some(sum) if self.collective.sums() => self.check_sum(turn, cast_slice(sum)),
            Some(blocks) => {
                (blocks.chunks(self.size).enumerate()).try_for_each(|(sender, block)| {
                    self.stamp(turn, sender, self.rank).check(0, block)
                })
            }
        }
    }

    fn check_sum(&self, turn @ (sample, operation): Turn, sum: &[i32]) -> Result<()> {
        let (summed, first) = match self.collective {
            Collective::Scan => (self.rank + 1, 0),
            Collective::ExclusiveScan => (self.rank, 0),
            Collective::ReduceScatter => (self.ranks, self.share(self.rank).start),
            _ => (self.ranks, 0),
        };
        let mut whole = vec![0; self.size / WORD];
        self.multiple(turn, summed * summed, &mut whole);
        if let Some(element) = sum.iter().zip(&whole[first..]).position(|(a, b)| a != b) {
            bail!("wrong sum in element {element} of operation {operation} in sample {sample}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::{Pattern, PatternKind};

    const RANKS: usize = 3;
    const ROOT: usize = 1;
    /// Five words, which three ranks cannot share equally.
    const WORDS: usize = 5;

    /// What the collective is defined to give, worked out without the layout's help.
    fn result(layout: &Layout, inputs: &[Vec<i32>]) -> Option<Vec<i32>> {
        let rank = layout.rank;
        let block = |from: usize, index: usize| inputs[from][index * WORDS..][..WORDS].to_vec();
        let joined = |index: &dyn Fn(usize) -> usize| {
            Vec::from_iter((0..RANKS).flat_map(|from| block(from, index(from))))
        };
        let sum = |ranks: usize| {
            let add = |at| (inputs[..ranks].iter()).fold(0_i32, |sum, it| sum.wrapping_add(it[at]));
            Vec::from_iter((0..WORDS).map(add))
        };
        match (layout.collective, layout.form) {
            (Collective::Barrier | Collective::NamedBarrier, _) => None,
            (Collective::Broadcast, _) => Some(block(ROOT, 0)),
            (Collective::Scatter, _) => Some(block(ROOT, rank)),
            (Collective::Gather, _) => (rank == ROOT).then(|| joined(&|_| 0)),
            (Collective::AllGather, Form::InPlace) => Some(joined(&|from| from)),
            (Collective::AllGather, _) => Some(joined(&|_| 0)),
            (Collective::AllToAll, _) => Some(joined(&|_| rank)),
            (Collective::AllReduce, _) => Some(sum(RANKS)),
            (Collective::Reduce, _) => (rank == ROOT).then(|| sum(RANKS)),
            (Collective::ReduceScatter, _) => Some(sum(RANKS).chunks(2).nth(rank)?.to_vec()),
            (Collective::Scan, _) => Some(sum(rank + 1)),
            (Collective::ExclusiveScan, _) => (rank > 0).then(|| sum(rank)),
        }
    }

    #[test]
    fn only_the_right_result_of_each_collective_passes() {
        for pattern in Pattern::all() {
            let PatternKind::Collective(collective, form, _) = pattern.kind else {
                continue;
            };
            let layouts = [0, 1, 2].map(|rank| Layout {
                collective,
                form,
                rank,
                ranks: RANKS,
                root: ROOT,
                size: WORDS * WORD,
            });
            let inputs = layouts.map(|layout| {
                let mut input = vec![0_i32; layout.input_len() / WORD];
                layout.fill((7, 1), cast_slice_mut(&mut input));
                input
            });
            for (layout, input) in layouts.iter().zip(&inputs) {
                let passes = |turn, output: Option<&[i32]>| {
                    layout.check(turn, output.map(cast_slice)).is_ok()
                };
                let right = result(layout, &inputs);
                assert!(passes((7, 1), right.as_deref()), "{layout:?}");
                assert!(right.as_ref() == Some(input) || !passes((7, 1), Some(input)));
                let Some(right) = right else { continue };
                assert!(!passes((8, 1), Some(&right)) && !passes((7, 0), Some(&right)));
                assert!(!passes((7, 1), None) && !passes((7, 1), Some(&right[1..])));
                for word in 0..right.len() {
                    let mut damaged = right.clone();
                    damaged[word] ^= 1;
                    assert!(!passes((7, 1), Some(&damaged)), "{layout:?}");
                }
            }
        }
    }
}
