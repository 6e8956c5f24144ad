//! The tree, and the wave that goes up it and down again.

use std::iter::successors;
use std::ops::Range;

use crate::Result;
use crate::collective::instance::{Collective, Network};
use crate::collective::wire::Tag;

/// A hop costs more than a few sends in a row do, so each level joins this many subtrees.
const RADIX: usize = 4;

/// A place in the tree under rank 0: two 4-nomial halves, the upper one hanging from rank 0.
/// Every subtree is a run of consecutive ranks.
#[derive(Clone, Copy)]
pub(crate) struct Tree {
    rank: usize,
    size: usize,
}

impl Tree {
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size }
    }

    /// The first rank of the upper half.
    fn twin(self) -> usize {
        self.size.next_power_of_two() / 2
    }

    /// How many ranks a full subtree here would hold, within its half.
    fn width(self) -> usize {
        match self.rank & !self.twin() {
            0 => self.twin(),
            place => RADIX.pow(place.trailing_zeros() / RADIX.ilog2()),
        }
    }

    pub fn parent(self) -> Option<usize> {
        let (half, place) = (self.rank & self.twin(), self.rank & !self.twin());
        match place {
            0 => (half > 0).then_some(0),
            _ => Some(half + (place & !(RADIX * self.width() - 1))),
        }
    }

    /// This rank and all below it.
    pub fn span(self) -> Range<usize> {
        match self.rank {
            0 => 0..self.size,
            rank => rank..self.size.min(rank + self.width()),
        }
    }

    /// In rank order.
    pub fn children(self) -> impl Iterator<Item = usize> {
        let end = self.span().end;
        let next = move |&child: &usize| Some(child + Self::new(child, self.size).width().max(1));
        successors(Some(self.rank + 1), next).take_while(move |&child| child < end)
    }

    /// Largest subtree first, as it has the longest way to go.
    pub fn children_from_last(self) -> impl Iterator<Item = usize> {
        let above = move |rank: &usize| Self::new(*rank, self.size).parent();
        let child_before = move |&end: &usize| {
            let below = successors(Some(end - 1), above).take_while(|&rank| rank != self.rank);
            below.last()
        };
        successors(child_before(&self.span().end), child_before)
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
/// on the way up, so a connection that is already broken stops every member, not just some.
pub(super) async fn wave<N: Network>(
    collective: &Collective<N>,
    step: u32,
    top: Top,
    mut value: Vec<u8>,
    merge: impl Fn(Vec<u8>, Vec<u8>) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let (tree, tag) = (collective.tree(), Tag::whole(step));
    let twin = (top == Top::Both).then(|| tree.twin());
    for child in tree.children() {
        if Some(child) == twin {
            collective.post(child, tag, &value)?;
        }
        value = merge(value, collective.fetch(child, tag).await?.into())?;
    }
    if let Some(parent) = tree.parent() {
        collective.post(parent, tag, &value)?;
        let from_above = collective.fetch(parent, tag).await?.into();
        value = match Some(collective.rank()) == twin {
            true => merge(from_above, value)?,
            false => from_above,
        };
    }
    for child in tree.children_from_last().filter(|&it| Some(it) != twin) {
        collective.post(child, tag, &value)?;
    }
    Ok(value)
}

/// Everyone's bytes, end to end in rank order, by the opening wave.
pub(super) async fn concatenate<N: Network>(
    collective: &Collective<N>,
    mine: Vec<u8>,
) -> Result<Vec<u8>> {
    let append = |mut left: Vec<u8>, mut right| {
        left.append(&mut right);
        Ok(left)
    };
    wave(collective, super::OPENING, Top::Both, mine, append).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_divide_their_parents_span_in_order() {
        for size in 1..=300 {
            for rank in 0..size {
                let tree = Tree::new(rank, size);
                let mut next = rank + 1;
                for child in tree.children().map(|child| Tree::new(child, size)) {
                    assert_eq!((child.parent(), child.span().start), (Some(rank), next));
                    next = child.span().end;
                }
                assert_eq!(next, tree.span().end, "rank {rank} of {size}");
                let mut backwards: Vec<_> = tree.children_from_last().collect();
                backwards.reverse();
                assert!(tree.children().eq(backwards), "rank {rank} of {size}");
            }
        }
        assert!(Tree::new(0, 8).children().eq(1..=4));
    }
}
