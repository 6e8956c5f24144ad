//! Gather and scatter. Short blocks share messages along a tree, and others go straight to their place.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice};

use super::broadcast::Announced;
use super::tree::{Tree, concatenate};
use super::{BULK, Blocks, CLOSING, MOST_STREAMS, OPENING, all_gather, broadcast};
use super::{as_bytes, elements, reclaim, share, synchronise, total, wave_limit, write, zeroed};
use crate::Result;
use crate::collective::exchange::{DataExchange, ExchangeStep, InStream, OutStream};
use crate::collective::instance::{Collective, Network};
use crate::collective::wire::Tag;
use crate::memory::{Buffer, OwnedBuffer};

/// A tree carries at most this many times small data, as its inner members hold what passes.
const MOST_IN_TREE: usize = 128;

fn suits_tree<N: Network>(collective: &Collective<N>, block: usize) -> bool {
    let is_short = block < N::SMALL && block * collective.size() <= MOST_IN_TREE * N::SMALL;
    is_short && !collective.hierarchy().is_mesh()
}

/// This member's place in a tree whose members are counted from `root`, and the rank at each place.
fn tree_under<N: Network>(
    collective: &Collective<N>,
    root: usize,
) -> (Tree, impl Fn(usize) -> usize + use<N>) {
    let size = collective.size();
    (
        Tree::new((collective.rank() + size - root) % size, size),
        move |place| (place + root) % size,
    )
}

pub(crate) async fn gather<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mine: Vec<T>,
) -> Result<Option<Vec<T>>> {
    collective.communicator.check(root)?;
    let (is_root, size, block) = (
        collective.rank() == root,
        collective.size(),
        size_of_val(&mine[..]),
    );
    if block * size <= wave_limit(collective).min(N::SMALL) {
        return Ok(is_root.then_some(all_gather(collective, &mine).await?));
    }
    if !suits_tree(collective, block) {
        let counts = vec![mine.len(); size];
        return gather_directly(collective, root, mine, &counts).await;
    }
    synchronise(collective, OPENING).await?;
    let ((tree, rank_at), tag) = (tree_under(collective, root), Tag::whole(BULK));
    let mut held = cast_slice(&mine).to_vec();
    for child in tree.children() {
        held.extend_from_slice(&collective.fetch_watching(rank_at(child), tag).await?);
    }
    collective.expect(held.len() == tree.span().len() * block)?;
    match tree.parent() {
        Some(parent) => collective.post(rank_at(parent), tag, &held)?,
        None => held.rotate_right(root * block),
    }
    synchronise(collective, CLOSING).await?;
    is_root
        .then(|| elements(collective, &held, mine.len() * size))
        .transpose()
}

/// The root also gets each member's count.
pub(crate) async fn gather_v<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mine: Vec<T>,
) -> Result<Option<(Vec<T>, Vec<usize>)>> {
    collective.communicator.check(root)?;
    let counts = all_gather(collective, &[mine.len()]).await?;
    collective.expect(counts[collective.rank()] == mine.len())?;
    let whole = gather_directly(&collective.next_phase(), root, mine, &counts).await?;
    Ok(whole.map(|whole| (whole, counts)))
}

async fn gather_directly<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mine: Vec<T>,
    counts: &[usize],
) -> Result<Option<Vec<T>>> {
    let blocks = Blocks::counted(counts.iter().copied(), size_of::<T>());
    let is_root = collective.rank() == root;
    let buffer = match is_root {
        true => {
            let whole = OwnedBuffer::share(zeroed::<T>(total(counts))?);
            write(&whole, blocks.of(root).start, cast_slice::<T, u8>(&mine));
            whole
        }
        false => OwnedBuffer::share(mine),
    };
    move_directly(collective, (root, true), &buffer, &blocks).await?;
    is_root.then(|| reclaim(buffer)).transpose()
}

pub(crate) async fn scatter<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mut data: Vec<T>,
) -> Result<Vec<T>> {
    collective.communicator.check(root)?;
    let (is_root, size) = (collective.rank() == root, collective.size());
    if is_root {
        share(collective, data.len())?;
    }
    let told = Announced::encode(is_root.then_some(&mut data[..]), N::SMALL);
    let each = match Announced::decode(collective, &concatenate(collective, told).await?, N::SMALL)?
    {
        Announced::Whole(whole) => {
            let each = share(collective, whole.len())?;
            return Ok(whole[collective.rank() * each..][..each].to_vec());
        }
        Announced::Length(len) => share(collective, len)?,
    };
    collective.expect(!is_root || each * size == data.len())?;
    let (collective, block) = (
        &collective.next_phase(),
        each.saturating_mul(size_of::<T>()),
    );
    if !suits_tree(collective, block) {
        return scatter_directly(collective, root, data, &vec![each; size]).await;
    }
    let ((tree, rank_at), tag) = (tree_under(collective, root), Tag::whole(BULK));
    let mut held = as_bytes(&mut data).to_vec();
    match tree.parent() {
        Some(parent) => {
            held = collective
                .fetch_watching(rank_at(parent), tag)
                .await?
                .into()
        }
        None => held.rotate_left(root * block),
    }
    collective.expect(held.len() == tree.span().len() * block)?;
    for child in tree.children().collect::<Vec<_>>().into_iter().rev() {
        let start = (child - tree.span().start) * block;
        collective.post(rank_at(child), tag, &held[start..])?;
        held.truncate(start);
    }
    synchronise(collective, CLOSING).await?;
    elements(collective, &held, each)
}

/// Only the root has data and counts.
pub(crate) async fn scatter_v<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    data: Vec<T>,
    counts: Vec<usize>,
) -> Result<Vec<T>> {
    let is_root = collective.rank() == root;
    if is_root {
        Blocks::given::<T, N>(collective, &counts, data.len())?;
    }
    let counts = broadcast(collective, root, counts).await?;
    collective
        .expect(counts.len() == collective.size() && (!is_root || total(&counts) == data.len()))?;
    // The broadcast may have taken two.
    scatter_directly(&collective.next_phase().next_phase(), root, data, &counts).await
}

async fn scatter_directly<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    data: Vec<T>,
    counts: &[usize],
) -> Result<Vec<T>> {
    let blocks = Blocks::counted(counts.iter().copied(), size_of::<T>());
    let mut mine = zeroed(counts[collective.rank()])?;
    if collective.rank() == root {
        mine.copy_from_slice(&data[total(&counts[..root])..][..counts[root]]);
        move_directly(
            collective,
            (root, false),
            &OwnedBuffer::share(data),
            &blocks,
        )
        .await?;
        return Ok(mine);
    }
    let buffer = OwnedBuffer::share(mine);
    move_directly(collective, (root, false), &buffer, &blocks).await?;
    reclaim(buffer)
}

/// The root's buffer has all the blocks, and every other member's just its own.
async fn move_directly<N: Network>(
    collective: &Collective<N>,
    (root, is_gather): (usize, bool),
    buffer: &Arc<dyn Buffer>,
    blocks: &Blocks,
) -> Result<()> {
    let (rank, size) = (collective.rank(), collective.size());
    let mut exchange = DataExchange::begin(collective, [buffer; 2]).await?;
    for first in (0..size).step_by(MOST_STREAMS) {
        let mut step = ExchangeStep {
            fan_out: if is_gather {
                1
            } else {
                MOST_STREAMS.min(size - 1)
            },
            ..ExchangeStep::default()
        };
        for member in (first..size).take(MOST_STREAMS).filter(|&it| it != root) {
            let (partner, bytes) = match () {
                () if rank == root => (member, blocks.of(member)),
                () if rank == member => (root, 0..buffer.size()),
                () => continue,
            };
            match (rank == root) == is_gather {
                true => step.ins.push(InStream::new(partner, bytes)),
                false => step.outs.push(OutStream::new(partner, bytes)),
            }
        }
        exchange.run(first / MOST_STREAMS, step).await?;
    }
    exchange.end(false).await
}
