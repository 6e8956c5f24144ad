//! All-to-all: the nth block of each member goes to member n.

use std::sync::Arc;

use bytemuck::Pod;

use super::tree::concatenate;
use super::{BULK, Blocks, CLOSING, MOST_STREAMS, OPENING};
use super::{read, reclaim, synchronise, total, wave_limit, write, zeroed};
use crate::Result;
use crate::collective::exchange::{DataExchange, ExchangeStep, InStream, OutStream, least_written};
use crate::collective::instance::{Collective, Network};
use crate::collective::wire::Tag;
use crate::memory::{Buffer, OwnedBuffer, Span};

/// Blocks this many times smaller than small data are worth forwarding to save messages.
const FORWARDING_RATIO: usize = 32;

/// In place. The buffer holds a whole number of equal blocks.
pub(crate) async fn all_to_all<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
) -> Result<()> {
    let (hierarchy, size, row) = (collective.hierarchy(), collective.size(), buffer.size());
    let block = row / size;
    if row * size <= wave_limit(collective) {
        let all = concatenate(collective, read(buffer, 0..row)).await?;
        collective.expect(all.len() == row * size)?;
        for (position, &from) in hierarchy.order().iter().enumerate() {
            write(
                buffer,
                from * block,
                &all[position * row + collective.rank() * block..][..block],
            );
        }
        return Ok(());
    }
    if block * FORWARDING_RATIO <= N::SMALL && !hierarchy.is_mesh() {
        synchronise(collective, OPENING).await?;
        forward(collective, buffer, block).await?;
        return synchronise(collective, CLOSING).await;
    }
    let exchange = match size <= MOST_STREAMS && block < least_written::<N>() {
        true => DataExchange::begin_directly(collective, [buffer; 2]),
        false => DataExchange::begin(collective, [buffer; 2]).await?,
    };
    let blocks = Blocks::equal(size, block);
    swap_directly(collective, exchange, [&blocks; 2], true).await
}

/// Also gives the count from each member.
pub(crate) async fn all_to_all_v<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    data: Vec<T>,
    counts: Vec<usize>,
) -> Result<(Vec<T>, Vec<usize>)> {
    let sent = Blocks::given::<T, N>(collective, &counts, data.len())?;
    let counts = OwnedBuffer::share(counts);
    all_to_all(collective, &counts).await?;
    let counts: Vec<usize> = reclaim(counts)?;
    let received = Blocks::counted(counts.iter().copied(), size_of::<T>());
    let (source, target) = (
        OwnedBuffer::share(data),
        OwnedBuffer::share(zeroed::<T>(total(&counts))?),
    );
    let (collective, own) = (&collective.next_phase(), sent.of(collective.rank()));
    let place = received.of(collective.rank());
    collective.expect(own.len() == place.len())?;
    write(
        &target,
        place.start,
        Span::of(&*source).part(own.start, own.len()),
    );
    let exchange = DataExchange::begin(collective, [&source, &target]).await?;
    swap_directly(collective, exchange, [&sent, &received], false).await?;
    Ok((reclaim(target)?, counts))
}

/// Bruck's all-to-all: a block makes one hop for each bit set in the distance that it has to go.
async fn forward<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
    block: usize,
) -> Result<()> {
    let (rank, size) = (collective.rank(), collective.size());
    let (mut data, mut parcel) = (read(buffer, 0..buffer.size()), Vec::new());
    // From here a block's position is its distance.
    data.rotate_left(rank * block);
    for round in 0..size.next_power_of_two().ilog2() {
        let (hop, tag) = (1 << round, Tag::whole(BULK + round));
        parcel.clear();
        for run in data.chunks(hop * block).skip(1).step_by(2) {
            parcel.extend_from_slice(run);
        }
        collective.post((rank + hop) % size, tag, &parcel)?;
        let arrived = collective
            .fetch_watching((rank + size - hop) % size, tag)
            .await?;
        collective.expect(arrived.len() == parcel.len())?;
        let runs = data.chunks_mut(hop * block).skip(1).step_by(2);
        for (run, arrived) in runs.zip(arrived.chunks(hop * block)) {
            run.copy_from_slice(arrived);
        }
    }
    for (distance, arrived) in data.chunks(block).enumerate() {
        write(buffer, (rank + size - distance) % size * block, arrived);
    }
    Ok(())
}

/// Each block crosses the network once. In round r, members whose ranks add up to r swap.
async fn swap_directly<N: Network>(
    collective: &Collective<N>,
    mut exchange: DataExchange<'_, N>,
    [sent, received]: [&Blocks; 2],
    is_in_place: bool,
) -> Result<()> {
    let (rank, size) = (collective.rank(), collective.size());
    for first in (0..size).step_by(MOST_STREAMS) {
        let mut step = ExchangeStep {
            fan_out: MOST_STREAMS.min(size - 1),
            ..ExchangeStep::default()
        };
        let partners = (first..size)
            .take(MOST_STREAMS)
            .map(|round| (round + size - rank) % size);
        for (nth, partner) in partners.filter(|&it| it != rank).enumerate() {
            step.outs.push(OutStream::new(partner, sent.of(partner)));
            step.ins.push(InStream {
                replaces: is_in_place.then_some(nth),
                ..InStream::new(partner, received.of(partner))
            });
        }
        exchange.run(first / MOST_STREAMS, step).await?;
    }
    exchange.end(false).await
}
