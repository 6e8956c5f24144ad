//! All-to-all: the nth block of each member goes to member n.

use bytemuck::{Pod, cast_slice_mut};

use super::tree::concatenate;
use super::{BULK, CLOSING, OPENING, meet, share};
use crate::Result;
use crate::collective::link::{Link, Network};

/// Blocks this many times smaller than small data are worth forwarding to save messages.
const FORWARDING_RATIO: usize = 32;

pub(in crate::collective) async fn all_to_all<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    mut data: Vec<T>,
) -> Result<Vec<T>> {
    let block = share(link, data.len())? * size_of::<T>();
    let bytes = cast_slice_mut(&mut data);
    if bytes.len() * link.size() <= N::SMALL {
        let all = concatenate(link, bytes.to_vec()).await?;
        let row = bytes.len();
        link.expect(all.len() == row * link.size())?;
        for from in 0..link.size() {
            let theirs = &all[from * row + link.rank() * block..][..block];
            bytes[from * block..][..block].copy_from_slice(theirs);
        }
        return Ok(data);
    }
    meet(link, OPENING).await?;
    if block * FORWARDING_RATIO <= N::SMALL {
        forward(link, bytes, block).await?;
    } else {
        swap_directly(link, bytes, block).await?;
    }
    meet(link, CLOSING).await?;
    Ok(data)
}

/// Bruck's all-to-all: a block makes one hop for each bit set in the distance that it has to go.
async fn forward<N: Network>(link: &Link<N>, data: &mut [u8], block: usize) -> Result<()> {
    let (rank, size) = (link.rank(), link.size());
    // From here a block's position is its distance.
    data.rotate_left(rank * block);
    let mut parcel = Vec::new();
    for round in 0..size.next_power_of_two().ilog2() {
        let hop = 1 << round;
        parcel.clear();
        for run in data.chunks(hop * block).skip(1).step_by(2) {
            parcel.extend_from_slice(run);
        }
        link.stream((rank + hop) % size, BULK, &parcel, 1)?;
        link.fill((rank + size - hop) % size, BULK, &mut parcel)
            .await?;
        let runs = data.chunks_mut(hop * block).skip(1).step_by(2);
        for (run, arrived) in runs.zip(parcel.chunks(hop * block)) {
            run.copy_from_slice(arrived);
        }
    }
    let by_distance = data.to_vec();
    for (distance, arrived) in by_distance.chunks(block).enumerate() {
        let from = (rank + size - distance) % size;
        data[from * block..][..block].copy_from_slice(arrived);
    }
    Ok(())
}

/// Each block crosses the network once. In round r, members whose ranks add up to r swap.
async fn swap_directly<N: Network>(link: &Link<N>, data: &mut [u8], block: usize) -> Result<()> {
    /// Rounds in flight: enough to hide latency, few enough to bound what is queued.
    const WINDOW: usize = 4;
    let (rank, size) = (link.rank(), link.size());
    let partner = |round: usize| {
        Some((round + size - rank) % size).filter(|&partner| round < size && partner != rank)
    };
    for round in 0..size + WINDOW {
        if let Some(to) = partner(round) {
            link.stream(to, BULK, &data[to * block..][..block], 1)?;
        }
        if let Some(from) = round.checked_sub(WINDOW).and_then(partner) {
            link.fill(from, BULK, &mut data[from * block..][..block])
                .await?;
        }
    }
    Ok(())
}
