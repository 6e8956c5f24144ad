//! All-gather. Large data is shared on each host, circulates between hosts, and is shared again.

use std::sync::Arc;

use bytemuck::Pod;

use super::tree::concatenate;
use super::{Blocks, as_bytes, read, reclaim, total, wave_limit, write, zeroed};
use crate::Result;
use crate::collective::exchange::{DataExchange, ExchangeStep, Extents, InStream, OutStream};
use crate::collective::instance::{Collective, Network};
use crate::memory::{Buffer, OwnedBuffer};

/// For data that is equally long on all members.
pub(crate) async fn all_gather<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    mine: &[T],
) -> Result<Vec<T>> {
    gather_counted(collective, mine, &vec![mine.len(); collective.size()]).await
}

/// Also gives each member's count.
pub(crate) async fn all_gather_v<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    mine: &[T],
) -> Result<(Vec<T>, Vec<usize>)> {
    let counts = all_gather(collective, &[mine.len()]).await?;
    collective.expect(counts[collective.rank()] == mine.len())?;
    Ok((
        gather_counted(&collective.next_phase(), mine, &counts).await?,
        counts,
    ))
}

async fn gather_counted<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    mine: &[T],
    counts: &[usize],
) -> Result<Vec<T>> {
    let mut whole = zeroed::<T>(total(counts))?;
    let blocks = Blocks::counted(counts.iter().copied(), size_of::<T>());
    as_bytes(&mut whole)[blocks.of(collective.rank())].copy_from_slice(bytemuck::cast_slice(mine));
    let buffer = OwnedBuffer::share(whole);
    all_gather_in_place(collective, &buffer, &blocks).await?;
    reclaim(buffer)
}

/// This member's block is in place.
pub(crate) async fn all_gather_in_place<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
    blocks: &Blocks,
) -> Result<()> {
    let (hierarchy, rank) = (collective.hierarchy(), collective.rank());
    if buffer.size() <= wave_limit(collective) {
        let all = concatenate(collective, read(buffer, blocks.of(rank))).await?;
        collective.expect(all.len() == buffer.size())?;
        let mut rest = &all[..];
        for block in hierarchy.order().iter().map(|&member| blocks.of(member)) {
            let theirs = rest.split_off(..block.len()).expect("the lengths add up");
            write(buffer, block.start, theirs);
        }
        return Ok(());
    }
    let (hosts, host) = (hierarchy.host_count(), hierarchy.host());
    let others: Vec<_> = hierarchy
        .locals()
        .iter()
        .copied()
        .filter(|&it| it != rank)
        .collect();
    let mut exchange = DataExchange::begin(collective, [buffer; 2]).await?;
    if !others.is_empty() {
        let step = ExchangeStep {
            outs: vec![OutStream::multicast(others.clone(), blocks.of(rank))],
            ins: others
                .iter()
                .map(|&it| InStream::new(it, blocks.of(it)))
                .collect(),
            ..ExchangeStep::default()
        };
        exchange.run(0, step).await?;
    }
    // The blocks of `count` hosts from `first` on, and around the end.
    let run = |first: usize, count: usize| -> Extents {
        let wrapped = (first + count).saturating_sub(hosts);
        let members =
            [first..first + count - wrapped, 0..wrapped].map(|it| hierarchy.members_on(it));
        members
            .into_iter()
            .flatten()
            .map(|&it| blocks.of(it))
            .collect()
    };
    let (leader, rounds) = (
        hierarchy.leader(host),
        hosts.next_power_of_two().ilog2() as usize,
    );
    // Bruck's all-gather: each round doubles the run that a host has, so each block arrives once.
    for round in (0..rounds).filter(|_| rank == leader) {
        let distance = 1 << round;
        let count = distance.min(hosts - distance);
        let (to, from) = ((host + hosts - distance) % hosts, (host + distance) % hosts);
        let step = ExchangeStep {
            outs: vec![OutStream::new(hierarchy.leader(to), run(host, count))],
            ins: vec![InStream::new(hierarchy.leader(from), run(from, count))],
            ..ExchangeStep::default()
        };
        exchange.run(1 + round, step).await?;
    }
    if hosts > 1 && !others.is_empty() {
        let (remote, mut step) = (run((host + 1) % hosts, hosts - 1), ExchangeStep::default());
        match rank == leader {
            true => step.outs.push(OutStream::multicast(others, remote)),
            false => step.ins.push(InStream::new(leader, remote)),
        }
        exchange.run(1 + rounds, step).await?;
    }
    exchange.end(false).await
}
