//! All-to-all: the nth block of each member goes to member n.

use bytemuck::{Pod, cast_slice_mut};

use super::tree::concatenate;
use super::{BULK, CLOSING, OPENING, share, synchronise};
use crate::Result;
use crate::collective::instance::{Collective, Network};

/// Blocks this many times smaller than small data are worth forwarding to save messages.
const FORWARDING_RATIO: usize = 32;

pub(crate) async fn all_to_all<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    mut data: Vec<T>,
) -> Result<Vec<T>> {
    let block = share(collective, data.len())? * size_of::<T>();
    let bytes = cast_slice_mut(&mut data);
    if bytes.len() * collective.size() <= N::SMALL {
        let all = concatenate(collective, bytes.to_vec()).await?;
        let row = bytes.len();
        collective.expect(all.len() == row * collective.size())?;
        for from in 0..collective.size() {
            let theirs = &all[from * row + collective.rank() * block..][..block];
            bytes[from * block..][..block].copy_from_slice(theirs);
        }
        return Ok(data);
    }
    synchronise(collective, OPENING).await?;
    if block * FORWARDING_RATIO <= N::SMALL {
        forward(collective, bytes, block).await?;
    } else {
        swap_directly(collective, bytes, block).await?;
    }
    synchronise(collective, CLOSING).await?;
    Ok(data)
}

/// Bruck's all-to-all: a block makes one hop for each bit set in the distance that it has to go.
async fn forward<N: Network>(
    collective: &Collective<N>,
    data: &mut [u8],
    block: usize,
) -> Result<()> {
    let (rank, size) = (collective.rank(), collective.size());
    // From here a block's position is its distance.
    data.rotate_left(rank * block);
    let mut parcel = Vec::new();
    for round in 0..size.next_power_of_two().ilog2() {
        let hop = 1 << round;
        parcel.clear();
        for run in data.chunks(hop * block).skip(1).step_by(2) {
            parcel.extend_from_slice(run);
        }
        let (to, from) = ((rank + hop) % size, (rank + size - hop) % size);
        collective.stream(to, BULK, &parcel, 1)?;
        collective.fill(from, BULK, &mut parcel).await?;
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
async fn swap_directly<N: Network>(
    collective: &Collective<N>,
    data: &mut [u8],
    block: usize,
) -> Result<()> {
    /// Rounds in flight: enough to hide latency, few enough to bound what is queued.
    const WINDOW: usize = 4;
    let (rank, size) = (collective.rank(), collective.size());
    let partner = |round: usize| {
        Some((round + size - rank) % size).filter(|&partner| round < size && partner != rank)
    };
    for round in 0..size + WINDOW {
        if let Some(to) = partner(round) {
            collective.stream(to, BULK, &data[to * block..][..block], 1)?;
        }
        if let Some(from) = round.checked_sub(WINDOW).and_then(partner) {
            let place = &mut data[from * block..][..block];
            collective.fill(from, BULK, place).await?;
        }
    }
    Ok(())
}
