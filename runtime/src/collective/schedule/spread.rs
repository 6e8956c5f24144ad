//! Broadcast, scatter, gather and all-gather.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::blocks::Blocks;
use super::tree::concatenate;
use super::{CLOSING, OPENING, elements, share, synchronise, zeroed};
use crate::Result;
use crate::collective::instance::{Collective, Network};

/// What the opening wave tells of the root's data.
enum Announced<T> {
    Whole(Vec<T>),
    Length(usize),
}

async fn announce<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    data: &[T],
) -> Result<Announced<T>> {
    let is_small = |len: usize| len.saturating_mul(size_of::<T>()) <= N::SMALL;
    let mut mine = Vec::new();
    if collective.rank() == root {
        mine.extend(data.len().to_le_bytes());
        if is_small(data.len()) {
            mine.extend_from_slice(cast_slice(data));
        }
    }
    let roots = concatenate(collective, mine).await?;
    let header = roots.split_first_chunk();
    let (len, bytes) = header.ok_or_else(|| collective.malformed())?;
    let len = usize::from_le_bytes(*len);
    collective.expect(collective.rank() != root || len == data.len())?;
    if is_small(len) {
        elements(collective, bytes, len).map(Announced::Whole)
    } else {
        Ok(Announced::Length(len))
    }
}

pub(crate) async fn broadcast<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mut data: Vec<T>,
) -> Result<Vec<T>> {
    collective.communicator.check(root)?;
    match announce(collective, root, &data).await? {
        Announced::Whole(whole) => return Ok(whole),
        Announced::Length(len) if collective.rank() != root => data = zeroed(1, len)?,
        Announced::Length(_) => {}
    }
    let whole = cast_slice_mut(&mut data);
    let blocks = Blocks::new(collective, root, whole.len());
    blocks.scatter(&mut whole[blocks.held()]).await?;
    blocks.circulate(whole, true).await?;
    synchronise(collective, CLOSING).await?;
    Ok(data)
}

pub(crate) async fn scatter<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mut held: Vec<T>,
) -> Result<Vec<T>> {
    collective.communicator.check(root)?;
    if collective.rank() == root {
        share(collective, held.len())?;
    }
    let each = match announce(collective, root, &held).await? {
        Announced::Whole(whole) => {
            let each = share(collective, whole.len())?;
            return Ok(whole[collective.rank() * each..][..each].to_vec());
        }
        Announced::Length(len) => share(collective, len)?,
    };
    if collective.rank() == root {
        held.rotate_left(root * each);
    } else {
        held = zeroed(Blocks::held_blocks(collective, root), each)?;
    }
    let total = size_of_val(&held[..each]).checked_mul(collective.size());
    let total = total.ok_or_else(|| collective.malformed())?;
    let blocks = Blocks::new(collective, root, total);
    blocks.scatter(cast_slice_mut(&mut held)).await?;
    synchronise(collective, CLOSING).await?;
    held.truncate(each);
    held.shrink_to_fit();
    Ok(held)
}

pub(crate) async fn gather<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    root: usize,
    mine: &[T],
) -> Result<Option<Vec<T>>> {
    collective.communicator.check(root)?;
    let is_root = collective.rank() == root;
    let total = size_of_val(mine) * collective.size();
    if total <= N::SMALL {
        return Ok(is_root.then_some(all_gather(collective, mine).await?));
    }
    synchronise(collective, OPENING).await?;
    let mut held = zeroed(Blocks::held_blocks(collective, root), mine.len())?;
    held[..mine.len()].copy_from_slice(mine);
    let blocks = Blocks::new(collective, root, total);
    blocks.gather(cast_slice_mut(&mut held)).await?;
    synchronise(collective, CLOSING).await?;
    Ok(is_root.then(|| {
        held.rotate_right(root * mine.len());
        held
    }))
}

pub(crate) async fn all_gather<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    mine: &[T],
) -> Result<Vec<T>> {
    let total = size_of_val(mine) * collective.size();
    if total <= N::SMALL {
        let bytes = concatenate(collective, cast_slice(mine).to_vec()).await?;
        let count = mine.len().saturating_mul(collective.size());
        return elements(collective, &bytes, count);
    }
    synchronise(collective, OPENING).await?;
    let mut whole = zeroed(collective.size(), mine.len())?;
    whole[collective.rank() * mine.len()..][..mine.len()].copy_from_slice(mine);
    let blocks = Blocks::new(collective, 0, total);
    blocks.circulate(cast_slice_mut(&mut whole), false).await?;
    synchronise(collective, CLOSING).await?;
    Ok(whole)
}
