//! Who sends what to whom. Nothing here does I/O or reads a clock.
//!
//! Every schedule opens with a message each way on every edge of one tree, whatever its kind or root.
//! That is why a mismatch is always noticed. Small data travels in a [`wave`](tree::wave) over that
//! tree, and the collective is done. Large data moves in a [`DataExchange`](super::exchange::DataExchange).

mod all_gather;
mod all_to_all;
mod broadcast;
mod reduce;
mod rooted;
mod scan;
mod tree;

pub(crate) use all_gather::{all_gather, all_gather_in_place, all_gather_v};
pub(crate) use all_to_all::{all_to_all, all_to_all_v};
pub(crate) use broadcast::{broadcast, broadcast_in_place, point_to_point};
pub(crate) use reduce::{all_reduce, all_reduce_in_place, reduce_scatter};
pub(crate) use rooted::{gather, gather_v, scatter, scatter_v};
pub(crate) use scan::scan;
pub(crate) use tree::Tree;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, cast_slice_mut, try_pod_read_unaligned};

use super::communicator::Communicator;
use super::instance::{Collective, Network};
use crate::memory::{Buffer, OwnedBuffer, Source, Span};
use crate::os::heap;
use crate::{Error, Result};
use tree::{Top, wave};

pub(super) const OPENING: u32 = 0;
pub(super) const CLOSING: u32 = 1;
/// The first step number that is free for the transfers between the two waves.
pub(super) const BULK: u32 = 2;

/// The most streams that a member sends at once.
const MOST_STREAMS: usize = 16;

/// A member without a name matches any name.
pub(crate) async fn barrier<N: Network>(
    collective: &Collective<N>,
    name: Option<u64>,
) -> Result<()> {
    let rank = collective.job_rank(collective.rank()) as u64;
    let mine = name.map_or_else(Vec::new, |name| bytes_of(&[name, rank]).to_vec());
    let merge = |left: Vec<u8>, right: Vec<u8>| {
        let read = try_pod_read_unaligned::<[u64; 2]>;
        match (read(&left), read(&right)) {
            (Ok([name, rank]), Ok([other_name, other])) if name != other_name => {
                Err(Error::Mismatch(format!(
                    "rank {rank} entered barrier {name} where rank {other} entered barrier {other_name}"
                )))
            }
            (Ok(_), _) => Ok(left),
            (Err(_), _) => Ok(right),
        }
    };
    let edges = collective.hierarchy().edges();
    wave(collective, (edges, OPENING, Top::Both), mine, merge).await?;
    Ok(())
}

/// The members that share this one's `colour`, ordered by `order` and then by rank.
pub(crate) async fn split<N: Network>(
    collective: &Collective<N>,
    colour: u64,
    order: u64,
) -> Result<Communicator> {
    let choices = all_gather(collective, &[[colour, order]]).await?;
    let mut ranks: Vec<_> = (0..collective.size()).collect();
    ranks.retain(|&rank| choices[rank][0] == colour);
    ranks.sort_by_key(|&rank| choices[rank][1]);
    let rank = ranks.iter().position(|&rank| rank == collective.rank());
    let rank = rank.ok_or_else(|| collective.malformed())?;
    let members = ranks.iter().map(|&it| collective.job_rank(it)).collect();
    Ok(Communicator::made_by(collective.key, colour, members, rank))
}

/// A wave that carries nothing.
pub(super) async fn synchronise<N: Network>(collective: &Collective<N>, step: u32) -> Result<()> {
    let way = (collective.hierarchy().edges(), step, Top::Both);
    wave(collective, way, Vec::new(), |left, _| Ok(left))
        .await
        .map(drop)
}

/// The most bytes that are better off in one wave than in an exchange, which needs two outside a mesh.
fn wave_limit<N: Network>(collective: &Collective<N>) -> usize {
    match collective.hierarchy().is_mesh() {
        true => N::SMALL / 8,
        false => 2 * N::SMALL,
    }
}

/// Fails rather than aborts, as a peer may have chosen `len`.
pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    heap::zeroed(len).ok_or_else(|| no_memory(len))
}

pub(crate) fn no_memory(len: usize) -> Error {
    Error::System(format!("cannot allocate {len} elements for a transfer"))
}

/// The `count` elements that `bytes` should hold.
fn elements<N: Network, T: Pod>(
    collective: &Collective<N>,
    bytes: &[u8],
    count: usize,
) -> Result<Vec<T>> {
    collective.expect(count.checked_mul(size_of::<T>()) == Some(bytes.len()))?;
    let mut elements = zeroed(count)?;
    as_bytes(&mut elements).copy_from_slice(bytes);
    Ok(elements)
}

/// Elements of size zero have none.
pub(crate) fn as_bytes<T: Pod>(elements: &mut [T]) -> &mut [u8] {
    match size_of::<T>() {
        0 => &mut [],
        _ => cast_slice_mut(elements),
    }
}

fn read(buffer: &Arc<dyn Buffer>, bytes: Range<usize>) -> Vec<u8> {
    // With room for what a wave adds.
    let mut copy = Vec::with_capacity(bytes.len() + 8);
    Source::from(Span::of(&**buffer).part(bytes.start, bytes.len())).append_to(&mut copy);
    copy
}

fn write<'a>(buffer: &Arc<dyn Buffer>, offset: usize, bytes: impl Into<Source<'a>>) {
    let bytes = bytes.into();
    Span::of(&**buffer)
        .part(offset, bytes.len())
        .copy_from(bytes);
}

/// The vector in a buffer that a schedule has ended well with.
pub(crate) fn reclaim<T: Pod>(buffer: Arc<dyn Buffer>) -> Result<Vec<T>> {
    let why = "a collective ended while the provider still had its buffer";
    OwnedBuffer::into_vec(buffer).ok_or_else(|| Error::Network(why.into()))
}

/// Each member's part of `len` elements.
pub(crate) fn share<N: Network>(collective: &Collective<N>, len: usize) -> Result<usize> {
    let size = collective.size();
    if !len.is_multiple_of(size) {
        let why = format!("{len} elements cannot be dealt evenly to {size} ranks");
        return Err(Error::Invalid(why));
    }
    Ok(len / size)
}

/// A buffer that is cut into a block for each member.
pub(crate) struct Blocks {
    /// In bytes, and then the buffer's length.
    starts: Vec<usize>,
}

impl Blocks {
    pub fn equal(size: usize, block: usize) -> Self {
        Self::counted((0..size).map(|_| block), 1)
    }

    /// Of so many elements of `width` bytes. Counts that no buffer could hold fail its allocation.
    pub fn counted(counts: impl IntoIterator<Item = usize>, width: usize) -> Self {
        let add = |end: &mut usize, count: usize| {
            *end = end.saturating_add(count.saturating_mul(width));
            Some(*end)
        };
        let starts = [0].into_iter().chain(counts.into_iter().scan(0, add));
        Self {
            starts: starts.collect(),
        }
    }

    /// For `counts` that a program gave with `len` elements of `T`.
    pub fn given<T, N: Network>(
        collective: &Collective<N>,
        counts: &[usize],
        len: usize,
    ) -> Result<Self> {
        let (size, given, sum) = (collective.size(), counts.len(), total(counts));
        let why = match () {
            () if given != size => format!("there are {given} counts for {size} ranks"),
            () if sum != len => {
                format!("the counts add up to {sum}, and the data has {len} elements")
            }
            () => return Ok(Self::counted(counts.iter().copied(), size_of::<T>())),
        };
        Err(Error::Invalid(why))
    }

    pub fn of(&self, rank: usize) -> Range<usize> {
        self.starts[rank]..self.starts[rank + 1]
    }
}

fn total(counts: &[usize]) -> usize {
    counts.iter().copied().fold(0, usize::saturating_add)
}
