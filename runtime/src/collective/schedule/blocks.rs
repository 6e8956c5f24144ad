//! Moves a large buffer that is cut into a block for each member, in a logarithmic number of steps:
//! k-nomial scatter and gather, and Bruck's all-gather. Scatter followed by all-gather is van de
//! Geijn's broadcast.

use std::ops::Range;

use super::BULK;
use super::tree::Tree;
use crate::Result;
use crate::collective::instance::{Collective, Network};

/// A buffer's blocks. Members are counted from the root, and the nth of them owns block n.
pub(super) struct Blocks<'a, N> {
    collective: &'a Collective<N>,
    root: usize,
    /// Bytes in a block. The last blocks are short or empty if `total` ends before them.
    block: usize,
    total: usize,
}

impl<'a, N: Network> Blocks<'a, N> {
    pub fn new(collective: &'a Collective<N>, root: usize, total: usize) -> Self {
        Self {
            collective,
            root,
            block: total.div_ceil(collective.size()),
            total,
        }
    }

    fn place(&self) -> usize {
        (self.collective.rank() + self.collective.size() - self.root) % self.collective.size()
    }

    fn rank_at(&self, place: usize) -> usize {
        (place + self.root) % self.collective.size()
    }

    fn tree_at(&self, place: usize) -> Tree {
        Tree::new(place, self.collective.size())
    }

    fn bytes(&self, blocks: Range<usize>) -> Range<usize> {
        self.total.min(blocks.start * self.block)..self.total.min(blocks.end * self.block)
    }

    /// How many blocks pass through this member in a scatter or gather; its own is the first.
    pub fn held_blocks(collective: &Collective<N>, root: usize) -> usize {
        let blocks = Blocks::new(collective, root, 0);
        blocks.tree_at(blocks.place()).span().len()
    }

    /// Where those blocks are in the whole buffer.
    pub fn held(&self) -> Range<usize> {
        self.bytes(self.tree_at(self.place()).span())
    }

    /// Where a child's blocks are among those held here.
    fn held_by(&self, child: usize) -> Range<usize> {
        let (start, theirs) = (self.held().start, self.bytes(self.tree_at(child).span()));
        theirs.start - start..theirs.end - start
    }

    /// Sends the root's blocks down a tree.
    pub async fn scatter(&self, held: &mut [u8]) -> Result<()> {
        let tree = self.tree_at(self.place());
        if let Some(parent) = tree.parent() {
            let from = self.rank_at(parent);
            self.collective.fill(from, BULK, held).await?;
        }
        tree.children_from_last().try_for_each(|child| {
            let theirs = &held[self.held_by(child)];
            self.collective.stream(self.rank_at(child), BULK, theirs, 1)
        })
    }

    /// Collects the blocks up a tree.
    pub async fn gather(&self, held: &mut [u8]) -> Result<()> {
        let tree = self.tree_at(self.place());
        for child in tree.children() {
            let (from, theirs) = (self.rank_at(child), &mut held[self.held_by(child)]);
            self.collective.fill(from, BULK, theirs).await?;
        }
        match tree.parent() {
            Some(parent) => self.collective.stream(self.rank_at(parent), BULK, held, 1),
            None => Ok(()),
        }
    }

    /// Gives everyone every block. Each round doubles the run of blocks that a member has, from
    /// its own onwards and around the end (Bruck's all-gather), so each block arrives just once.
    pub async fn circulate(&self, whole: &mut [u8], root_has_all: bool) -> Result<()> {
        let (place, size) = (self.place(), self.collective.size());
        let needs = |place| place != 0 || !root_has_all;
        for round in 0..size.next_power_of_two().ilog2() {
            let distance = 1 << round;
            let count = distance.min(size - distance);
            let run_from = |first: usize| {
                let step = BULK + 1 + 2 * round;
                let wrapped = (first + count).saturating_sub(size);
                [
                    (step, self.bytes(first..first + count - wrapped)),
                    (step + 1, self.bytes(0..wrapped)),
                ]
            };
            let (to, from) = ((place + size - distance) % size, (place + distance) % size);
            if needs(to) {
                for (step, bytes) in run_from(place) {
                    self.collective
                        .stream(self.rank_at(to), step, &whole[bytes], 1)?;
                }
            }
            if needs(place) {
                for (step, bytes) in run_from(from) {
                    let run = &mut whole[bytes];
                    self.collective.fill(self.rank_at(from), step, run).await?;
                }
            }
        }
        Ok(())
    }
}
