//! The tree, and the wave that goes up it and down again.

use std::iter::successors;
use std::ops::Range;

use crate::Result;
use crate::collective::hierarchy::Edges;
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
    /// The first rank of the upper half.
    middle: usize,
}

impl Tree {
    pub fn new(rank: usize, size: usize) -> Self {
        let middle = size.next_power_of_two() / 2;
        Self { rank, size, middle }
    }

    /// One that is all lower half.
    pub fn undivided(rank: usize, size: usize) -> Self {
        let middle = size.next_power_of_two();
        Self { rank, size, middle }
    }

    /// The first rank of the upper half, if there is one.
    pub fn twin(self) -> Option<usize> {
        Some(self.middle).filter(|it| (1..self.size).contains(it))
    }

    /// How many ranks a full subtree here would hold, within its half.
    fn width(self) -> usize {
        match self.rank & !self.middle {
            0 => self.middle,
            place => RADIX.pow(place.trailing_zeros() / RADIX.ilog2()),
        }
    }

    pub fn parent(self) -> Option<usize> {
        let (half, place) = (self.rank & self.middle, self.rank & !self.middle);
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
        let next = move |&child: &usize| {
            Some(
                child
                    + Self {
                        rank: child,
                        ..self
                    }
                    .width()
                    .max(1),
            )
        };
        successors(Some(self.rank + 1), next).take_while(move |&child| child < end)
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

/// Merges all members' bytes in the tree's order, and gives everyone the result.
///
/// It takes one message each way on each edge. The way down uses only edges that have just worked
/// on the way up, so a connection that is already broken stops every member, not just some.
pub(super) async fn wave<N: Network>(
    collective: &Collective<N>,
    (edges, step, top): (&Edges, u32, Top),
    mut value: Vec<u8>,
    merge: impl Fn(Vec<u8>, Vec<u8>) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let (tag, twin) = (Tag::whole(step), (top == Top::Both).then_some(edges.twin));
    for &child in &edges.children {
        if Some(child) == twin {
            collective.post(child, tag, &value)?;
        }
        value = merge(value, collective.fetch(child, tag).await?.into())?;
    }
    if let Some(parent) = edges.parent {
        collective.post(parent, tag, &value)?;
        let from_above = collective.fetch(parent, tag).await?.into();
        value = match Some(collective.rank()) == twin {
            true => merge(from_above, value)?,
            false => from_above,
        };
    }
    // The largest subtree first, as it has the longest way to go.
    for &child in edges.children.iter().rev().filter(|&&it| Some(it) != twin) {
        collective.post(child, tag, &value)?;
    }
    Ok(value)
}

/// Everyone's bytes, end to end in the hierarchy's order. It is an opening wave in which no member is
/// sent back what it has sent up.
pub(super) async fn concatenate<N: Network>(
    collective: &Collective<N>,
    mut all: Vec<u8>,
) -> Result<Vec<u8>> {
    let (edges, tag) = (collective.hierarchy().edges(), Tag::whole(super::OPENING));
    // Where each child's bytes are.
    let mut parts = Vec::with_capacity(edges.children.len());
    for &child in &edges.children {
        if child == edges.twin {
            collective.post(child, tag, &around(&all, all.len()..all.len()))?;
        }
        let (start, theirs) = (all.len(), collective.fetch(child, tag).await?);
        all.extend_from_slice(&theirs);
        parts.extend((child != edges.twin).then_some((child, start..all.len())));
        collective.network.recycle(theirs);
    }
    let mut shift = 0;
    if let Some(parent) = edges.parent {
        collective.post(parent, tag, &all)?;
        let others = collective.fetch(parent, tag).await?;
        let split = others
            .split_last_chunk()
            .and_then(|(bytes, before)| bytes.split_at_checked(usize::from_le_bytes(*before)));
        let (before, after) = split.ok_or_else(|| collective.malformed())?;
        (shift, all) = (before.len(), [before, &all, after].concat());
        collective.network.recycle(others);
    }
    for (child, part) in parts.into_iter().rev() {
        collective.post(
            child,
            tag,
            &around(&all, part.start + shift..part.end + shift),
        )?;
    }
    Ok(all)
}

/// All but `part`, and then where that belongs.
fn around(all: &[u8], part: Range<usize>) -> Vec<u8> {
    [
        &all[..part.start],
        &all[part.end..],
        &part.start.to_le_bytes(),
    ]
    .concat()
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
            }
        }
        assert!(Tree::new(0, 8).children().eq(1..=4));
    }
}
