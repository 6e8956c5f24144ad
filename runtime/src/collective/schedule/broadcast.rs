//! Broadcast. Large data is relayed from host to host, and staged once on each.

use std::sync::Arc;

use bytemuck::Pod;

use super::tree::concatenate;
use super::{OPENING, as_bytes, elements, read, reclaim, wave_limit, write, zeroed};
use crate::Result;
use crate::collective::exchange::{DataExchange, ExchangeStep, InStream, OutStream, written_piece};
use crate::collective::instance::{Collective, Network};
use crate::collective::wire::Tag;
use crate::memory::{Buffer, OwnedBuffer};

/// What the root tells of its data.
pub(super) enum Announced<T> {
    Whole(Vec<T>),
    Length(usize),
}

impl<T: Pod> Announced<T> {
    fn fits(len: usize, limit: usize) -> bool {
        len.saturating_mul(size_of::<T>()) <= limit
    }

    /// Empty except on the root.
    pub fn encode(data: Option<&mut [T]>, limit: usize) -> Vec<u8> {
        data.map_or_else(Vec::new, |data| {
            let (len, is_whole) = (data.len().to_le_bytes(), Self::fits(data.len(), limit));
            [&len[..], if is_whole { as_bytes(data) } else { &[] }].concat()
        })
    }

    pub fn decode<N: Network>(
        collective: &Collective<N>,
        bytes: &[u8],
        limit: usize,
    ) -> Result<Self> {
        let (len, bytes) = bytes
            .split_first_chunk()
            .ok_or_else(|| collective.malformed())?;
        match usize::from_le_bytes(*len) {
            len if Self::fits(len, limit) => elements(collective, bytes, len).map(Self::Whole),
            len => Ok(Self::Length(len)),
        }
    }
}

/// Only the root knows the length.
pub(crate) async fn broadcast<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mut data: Vec<T>,
) -> Result<Vec<T>> {
    collective.communicator.check(root)?;
    let (limit, is_root) = (wave_limit(collective), collective.rank() == root);
    let mut told = Announced::encode(is_root.then_some(&mut data[..]), limit);
    // In a mesh the root need not wait for a wave before it sends the data.
    let (tag, mut unheard) = (Tag::whole(OPENING), Vec::new());
    if collective.hierarchy().is_mesh() {
        unheard.extend((0..collective.size()).filter(|&it| it != collective.rank()));
        (unheard.iter()).try_for_each(|&rank| collective.post(rank, tag, &told))?;
        unheard.retain(|&it| it != root);
        if !is_root {
            told = collective.fetch_watching(root, tag).await?.into();
        }
    } else {
        told = concatenate(collective, told).await?;
    }
    let result = match Announced::decode(collective, &told, limit)? {
        Announced::Whole(whole) => whole,
        Announced::Length(len) => {
            let buffer = OwnedBuffer::share(if is_root { data } else { zeroed(len)? });
            relay(&collective.next_phase(), root, &buffer).await?;
            reclaim(buffer)?
        }
    };
    for rank in unheard {
        collective.fetch_watching(rank, tag).await?;
    }
    Ok(result)
}

pub(crate) async fn broadcast_in_place<N: Network>(
    collective: &Collective<N>,
    root: usize,
    buffer: &Arc<dyn Buffer>,
) -> Result<()> {
    collective.communicator.check(root)?;
    let len = buffer.size();
    if len > wave_limit(collective) {
        return relay(collective, root, buffer).await;
    }
    let mine = read(buffer, 0..if collective.rank() == root { len } else { 0 });
    let roots = concatenate(collective, mine).await?;
    collective.expect(roots.len() == len)?;
    write(buffer, 0, &roots[..]);
    Ok(())
}

/// From rank 0 to rank 1. Nothing leaves before the receiver has entered.
pub(crate) async fn point_to_point<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
) -> Result<()> {
    match collective.rank() {
        0 => drop(collective.fetch(1, Tag::whole(OPENING)).await?),
        _ => collective.post(0, Tag::whole(OPENING), &[])?,
    }
    relay(&collective.next_phase(), 0, buffer).await
}

/// A chain of hosts sends each byte once, but must be short beside the number of pieces. Otherwise
/// they form a binary tree.
async fn relay<N: Network>(
    collective: &Collective<N>,
    root: usize,
    buffer: &Arc<dyn Buffer>,
) -> Result<()> {
    let (hierarchy, rank, len) = (collective.hierarchy(), collective.rank(), buffer.size());
    let (hosts, first) = (hierarchy.host_count(), hierarchy.host_of(root));
    let radix = if len / written_piece::<N>() >= 2 * hosts {
        1
    } else {
        2
    };
    let place = (hierarchy.host() + hosts - first) % hosts;
    let leader_at = |place| match place {
        0 => root,
        _ => hierarchy.leader((first + place) % hosts),
    };
    let mut step = ExchangeStep {
        is_pipelined: collective.size() > 2,
        ..ExchangeStep::default()
    };
    if rank == leader_at(place) {
        let parent = place.checked_sub(1).map(|it| leader_at(it / radix));
        step.ins.extend(parent.map(|it| InStream::new(it, 0..len)));
        let children = (radix * place + 1..hosts)
            .take(radix)
            .map(|it| vec![leader_at(it)]);
        let locals = hierarchy.locals().iter().copied().filter(|&it| it != rank);
        step.outs
            .extend(children.chain([locals.collect()]).map(|to| OutStream {
                relays: parent.map(|_| 0),
                ..OutStream::multicast(to, 0..len)
            }));
    } else {
        step.ins.push(InStream::new(leader_at(place), 0..len));
    }
    let mut exchange = DataExchange::begin(collective, [buffer; 2]).await?;
    exchange.run(0, step).await?;
    exchange.end(false).await
}
