//! The binomial tree, and the wave that goes up it and down again.

use std::ops::Range;

use crate::Result;
use crate::collective::link::{Link, Network};

/// A place in the binomial tree under rank 0. Every subtree is a run of consecutive ranks.
#[derive(Clone, Copy)]
pub(in crate::collective) struct Tree {
    rank: usize,
    size: usize,
}

impl Tree {
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size }
    }

    pub fn parent(self) -> Option<usize> {
        self.rank.checked_sub(1).map(|below| self.rank & below)
    }

    /// This rank and all below it.
    pub fn span(self) -> Range<usize> {
        let width = match self.parent() {
            Some(parent) => self.rank - parent,
            None => self.size,
        };
        self.rank..self.size.min(self.rank + width)
    }

    /// In rank order.
    pub fn children(self) -> impl DoubleEndedIterator<Item = usize> {
        let levels = self.span().len().next_power_of_two().ilog2();
        (0..levels).map(move |level| self.rank + (1 << level))
    }

    pub fn neighbours(self) -> impl Iterator<Item = usize> {
        self.parent().into_iter().chain(self.children())
    }
}

/// Who makes a wave's last merge.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Top {
    /// Rank 0 alone, for a merge that might turn out differently elsewhere.
    One,
    /// Rank 0 and its last child swap halves and both merge them, which saves a step.
    Both,
}

/// Merges all members' bytes in rank order and gives everyone the result.
///
/// It takes one message each way on each edge. The way down uses only edges that have just worked
/// on the way up, so a link that is already broken stops every member, not just some.
pub(super) async fn wave<N: Network>(
    link: &Link<N>,
    step: u32,
    top: Top,
    mut value: Vec<u8>,
    merge: impl Fn(Vec<u8>, Vec<u8>) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let tree = link.tree();
    let twin = (top == Top::Both).then(|| link.size().next_power_of_two() / 2);
    for child in tree.children() {
        if Some(child) == twin {
            link.send(child, step, &value)?;
        }
        value = merge(value, link.receive(child, step).await?)?;
    }
    if let Some(parent) = tree.parent() {
        link.send(parent, step, &value)?;
        let from_above = link.receive(parent, step).await?;
        value = if Some(link.rank()) == twin {
            merge(from_above, value)?
        } else {
            from_above
        };
    }
    for child in tree.children().rev().filter(|&child| Some(child) != twin) {
        link.send(child, step, &value)?;
    }
    Ok(value)
}

/// Everyone's bytes, end to end in rank order, by the opening wave.
pub(super) async fn concatenate<N: Network>(link: &Link<N>, mine: Vec<u8>) -> Result<Vec<u8>> {
    let append = |mut left: Vec<u8>, mut right| {
        left.append(&mut right);
        Ok(left)
    };
    wave(link, super::OPENING, Top::Both, mine, append).await
}
