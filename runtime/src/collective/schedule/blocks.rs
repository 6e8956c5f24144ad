//! Moves a large buffer that is cut into a block for each member, in a logarithmic number of steps.

use std::ops::Range;

use super::BULK;
use super::tree::Tree;
use crate::Result;
use crate::collective::link::{Link, Network};

/// A buffer's blocks. Members are counted from the root, and the nth of them owns block n.
pub(super) struct Blocks<'a, N> {
    link: &'a Link<N>,
    root: usize,
    /// Bytes in a block. The last blocks are short or empty if `total` ends before them.
    block: usize,
    total: usize,
}

impl<'a, N: Network> Blocks<'a, N> {
    pub fn new(link: &'a Link<N>, root: usize, total: usize) -> Self {
        Self {
            link,
            root,
            block: total.div_ceil(link.size()),
            total,
        }
    }

    fn place(&self) -> usize {
        (self.link.rank() + self.link.size() - self.root) % self.link.size()
    }

    fn rank_at(&self, place: usize) -> usize {
        (place + self.root) % self.link.size()
    }

    fn tree_at(&self, place: usize) -> Tree {
        Tree::new(place, self.link.size())
    }

    fn bytes(&self, blocks: Range<usize>) -> Range<usize> {
        self.total.min(blocks.start * self.block)..self.total.min(blocks.end * self.block)
    }

    /// How many blocks pass through this member in a scatter or gather; its own is the first.
    pub fn held_blocks(link: &Link<N>, root: usize) -> usize {
        let place = (link.rank() + link.size() - root) % link.size();
        Tree::new(place, link.size()).span().len()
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

    /// Deals the root's blocks down a tree.
    pub async fn scatter(&self, held: &mut [u8]) -> Result<()> {
        let tree = self.tree_at(self.place());
        if let Some(parent) = tree.parent() {
            self.link.fill(self.rank_at(parent), BULK, held).await?;
        }
        tree.children_from_last().try_for_each(|child| {
            let theirs = &held[self.held_by(child)];
            self.link.stream(self.rank_at(child), BULK, theirs, 1)
        })
    }

    /// Collects the blocks up a tree.
    pub async fn gather(&self, held: &mut [u8]) -> Result<()> {
        let tree = self.tree_at(self.place());
        for child in tree.children() {
            let theirs = &mut held[self.held_by(child)];
            self.link.fill(self.rank_at(child), BULK, theirs).await?;
        }
        match tree.parent() {
            Some(parent) => self.link.stream(self.rank_at(parent), BULK, held, 1),
            None => Ok(()),
        }
    }

    /// Gives everyone every block. Each round doubles the run of blocks that a member has, from
    /// its own onwards and around the end (Bruck's all-gather), so each block arrives just once.
    pub async fn circulate(&self, whole: &mut [u8], root_has_all: bool) -> Result<()> {
        let (place, size) = (self.place(), self.link.size());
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
                    self.link.stream(self.rank_at(to), step, &whole[bytes], 1)?;
                }
            }
            if needs(place) {
                for (step, bytes) in run_from(from) {
                    let run = &mut whole[bytes];
                    self.link.fill(self.rank_at(from), step, run).await?;
                }
            }
        }
        Ok(())
    }
}
