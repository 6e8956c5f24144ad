//! Who sends what to whom. Nothing here does I/O or reads a clock.
//!
//! Every schedule opens with a [`wave`](tree::wave) up and down the same tree, whatever its kind
//! or root. That is why a mismatch is always noticed. Small data rides on that wave, and the
//! collective is done. Large data then moves by a schedule that spares bandwidth, and a closing wave
//! makes sure that all members have theirs before any reports success.

mod all_to_all;
mod blocks;
mod reduce;
mod spread;
mod tree;

pub(super) use all_to_all::all_to_all;
pub(super) use reduce::all_reduce;
pub(super) use spread::{all_gather, broadcast, gather, scatter};
pub(super) use tree::Tree;

use bytemuck::{Pod, bytes_of, cast_slice_mut, try_pod_read_unaligned};

use super::link::{Link, Network};
use super::roster::Roster;
use crate::{Error, Result};
use tree::{Top, wave};

const OPENING: u32 = 0;
const CLOSING: u32 = 1;
/// The first step number that is free for the transfers between the two waves.
const BULK: u32 = 2;

/// A member without a name matches any name.
pub(super) async fn barrier<N: Network>(link: &Link<N>, name: Option<u64>) -> Result<()> {
    let rank = link.job_rank(link.rank()) as u64;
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
    wave(link, OPENING, Top::Both, mine, merge).await.map(drop)
}

/// The members that share this one's `colour`, ordered by `order` and then by rank.
pub(super) async fn split<N: Network>(link: &Link<N>, colour: u64, order: u64) -> Result<Roster> {
    let choices = all_gather(link, &[[colour, order]]).await?;
    let mut ranks: Vec<_> = (0..link.size())
        .filter(|&rank| choices[rank][0] == colour)
        .collect();
    ranks.sort_by_key(|&rank| choices[rank][1]);
    let rank = ranks.iter().position(|&rank| rank == link.rank());
    let rank = rank.ok_or_else(|| link.malformed())?;
    let members = ranks.iter().map(|&rank| link.job_rank(rank)).collect();
    Ok(Roster::made_by(link.key, colour, members, rank))
}

/// A wave that carries nothing.
async fn meet<N: Network>(link: &Link<N>, step: u32) -> Result<()> {
    let nothing = wave(link, step, Top::Both, Vec::new(), |left, _| Ok(left));
    nothing.await.map(drop)
}

/// `count` blocks of `len` elements. Fails rather than aborts, as a peer may have chosen `len`.
fn zeroed<T: Pod>(count: usize, len: usize) -> Result<Vec<T>> {
    let total = count.saturating_mul(len);
    bytemuck::allocation::try_zeroed_vec(total)
        .map_err(|()| Error::System(format!("cannot allocate {total} elements for a collective")))
}

/// The `count` elements that `bytes` should hold.
fn elements<N: Network, T: Pod>(link: &Link<N>, bytes: &[u8], count: usize) -> Result<Vec<T>> {
    link.expect(count.checked_mul(size_of::<T>()) == Some(bytes.len()))?;
    let mut elements = zeroed(1, count)?;
    cast_slice_mut(&mut elements).copy_from_slice(bytes);
    Ok(elements)
}

/// Each member's part of `len` elements.
fn share<N: Network>(link: &Link<N>, len: usize) -> Result<usize> {
    let size = link.size();
    if len.is_multiple_of(size) {
        Ok(len / size)
    } else {
        Err(Error::Invalid(format!(
            "{len} elements cannot be dealt evenly to {size} ranks"
        )))
    }
}
