//! Who sends what to whom. Nothing here does I/O or reads a clock.
//!
//! Every schedule opens with a [`wave`](tree::wave): a reduction and a broadcast on one tree,
//! whatever its kind or root. That is why a mismatch is always noticed. Small data travels in that
//! wave, and the collective is done. Large data then moves by a schedule that spares bandwidth, and
//! a closing wave makes sure that all members have theirs before any reports success.

mod all_to_all;
mod blocks;
mod reduce;
mod spread;
mod tree;

pub(crate) use all_to_all::all_to_all;
pub(crate) use reduce::all_reduce;
pub(crate) use spread::{all_gather, broadcast, gather, scatter};
pub(crate) use tree::Tree;

use bytemuck::{Pod, bytes_of, cast_slice_mut, try_pod_read_unaligned};

use super::communicator::Communicator;
use super::instance::{Collective, Network};
use crate::{Error, Result};
use tree::{Top, wave};

const OPENING: u32 = 0;
const CLOSING: u32 = 1;
/// The first step number that is free for the transfers between the two waves.
const BULK: u32 = 2;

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
    wave(collective, OPENING, Top::Both, mine, merge).await?;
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
async fn synchronise<N: Network>(collective: &Collective<N>, step: u32) -> Result<()> {
    let nothing = wave(collective, step, Top::Both, Vec::new(), |left, _| Ok(left));
    nothing.await.map(drop)
}

/// `count` blocks of `len` elements. Fails rather than aborts, as a peer may have chosen `len`.
fn zeroed<T: Pod>(count: usize, len: usize) -> Result<Vec<T>> {
    let total = count.saturating_mul(len);
    bytemuck::allocation::try_zeroed_vec(total)
        .map_err(|()| Error::System(format!("cannot allocate {total} elements for a collective")))
}

/// The `count` elements that `bytes` should hold.
fn elements<N: Network, T: Pod>(
    collective: &Collective<N>,
    bytes: &[u8],
    count: usize,
) -> Result<Vec<T>> {
    collective.expect(count.checked_mul(size_of::<T>()) == Some(bytes.len()))?;
    let mut elements = zeroed(1, count)?;
    cast_slice_mut(&mut elements).copy_from_slice(bytes);
    Ok(elements)
}

/// Each member's part of `len` elements.
fn share<N: Network>(collective: &Collective<N>, len: usize) -> Result<usize> {
    let size = collective.size();
    if !len.is_multiple_of(size) {
        let why = format!("{len} elements cannot be dealt evenly to {size} ranks");
        return Err(Error::Invalid(why));
    }
    Ok(len / size)
}
