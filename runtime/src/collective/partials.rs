//! Lists of partial results, by which a wave over any tree brackets values as the [`Tree`] of ranks does.
//! So floats get the same bits wherever the members run.

use std::ops::Range;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::schedule::Tree;
use crate::Result;

/// The bytes behind each partial result, which name its run of ranks.
const TRAILER: usize = 8;

/// Whether the results for two runs of a team's `size` ranks are combined with each other next.
fn joins(size: usize, left: &Range<usize>, right: &Range<usize>) -> bool {
    let child = Tree::new(right.start, size);
    left.end == right.start
        && right.start < size
        && child.parent() == Some(left.start)
        && child.span() == *right
}

/// Makes one member's value a list of partial results.
pub(super) fn start(value: &mut Vec<u8>, rank: usize) {
    value.extend_from_slice(bytes_of(&[rank as u32, rank as u32 + 1]));
}

/// The result in a list that has just one, of `len` bytes.
pub(super) fn result(list: &[u8], len: usize) -> Option<&[u8]> {
    (list.len() == len + TRAILER).then(|| &list[..len])
}

/// Joins two lists of partial results, each of `len` bytes, and folds those that it can.
/// Gives `None` if one is malformed.
pub(super) fn merge(
    [mut left, mut right]: [Vec<u8>; 2],
    (len, size): (usize, usize),
    fold: impl Fn(&mut [u8], &[u8]) -> Result<()>,
) -> Result<Option<Vec<u8>>> {
    let (first, mut partials) = (left.as_ptr(), Vec::new());
    for entry in [&mut left, &mut right]
        .into_iter()
        .flat_map(|it| it.chunks_mut(len + TRAILER))
    {
        let ranks = entry.get(len..).filter(|it| it.len() == TRAILER);
        match ranks.map(pod_read_unaligned::<[u32; 2]>) {
            Some([start, end]) if start < end => {
                partials.push((start as usize..end as usize, entry))
            }
            _ => return Ok(None),
        }
    }
    partials.sort_by_key(|(ranks, _)| ranks.start);
    let mut kept: Vec<(Range<usize>, &mut [u8])> = Vec::new();
    for mut next in partials {
        while let Some((ranks, entry)) = kept.pop_if(|(it, _)| joins(size, it, &next.0)) {
            fold(&mut entry[..len], &next.1[..len])?;
            entry[len + TRAILER / 2..].copy_from_slice(&next.1[len + TRAILER / 2..]);
            next = (ranks.start..next.0.end, entry);
        }
        kept.push(next);
    }
    if !matches!(&kept[..], [(_, only)] if only.as_ptr() == first) {
        let entries: Vec<&[u8]> = kept.iter().map(|(_, entry)| &**entry).collect();
        return Ok(Some(entries.concat()));
    }
    left.truncate(len + TRAILER);
    Ok(Some(left))
}
