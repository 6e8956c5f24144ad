//! Broadcast, scatter, gather and all-gather.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::blocks::Blocks;
use super::tree::concatenate;
use super::{CLOSING, OPENING, elements, meet, share, zeroed};
use crate::Result;
use crate::collective::link::{Link, Network};

/// What the opening wave tells of the root's data.
enum Announced<T> {
    Whole(Vec<T>),
    Length(usize),
}

async fn announce<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    root: usize,
    data: &[T],
) -> Result<Announced<T>> {
    let is_small = |len: usize| len.saturating_mul(size_of::<T>()) <= N::SMALL;
    let mut mine = Vec::new();
    if link.rank() == root {
        mine.extend(data.len().to_le_bytes());
        if is_small(data.len()) {
            mine.extend_from_slice(cast_slice(data));
        }
    }
    let roots = concatenate(link, mine).await?;
    let (len, bytes) = roots.split_first_chunk().ok_or_else(|| link.malformed())?;
    let len = usize::from_le_bytes(*len);
    link.expect(link.rank() != root || len == data.len())?;
    if is_small(len) {
        elements(link, bytes, len).map(Announced::Whole)
    } else {
        Ok(Announced::Length(len))
    }
}

pub(in crate::collective) async fn broadcast<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    root: usize,
    mut data: Vec<T>,
) -> Result<Vec<T>> {
    link.roster.check(root)?;
    match announce(link, root, &data).await? {
        Announced::Whole(whole) => return Ok(whole),
        Announced::Length(len) if link.rank() != root => data = zeroed(1, len)?,
        Announced::Length(_) => {}
    }
    let whole = cast_slice_mut(&mut data);
    let blocks = Blocks::new(link, root, whole.len());
    blocks.scatter(&mut whole[blocks.held()]).await?;
    blocks.circulate(whole, true).await?;
    meet(link, CLOSING).await?;
    Ok(data)
}

pub(in crate::collective) async fn scatter<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    root: usize,
    mut held: Vec<T>,
) -> Result<Vec<T>> {
    link.roster.check(root)?;
    if link.rank() == root {
        share(link, held.len())?;
    }
    let each = match announce(link, root, &held).await? {
        Announced::Whole(whole) => {
            let each = share(link, whole.len())?;
            return Ok(whole[link.rank() * each..][..each].to_vec());
        }
        Announced::Length(len) => share(link, len)?,
    };
    if link.rank() == root {
        held.rotate_left(root * each);
    } else {
        held = zeroed(Blocks::held_blocks(link, root), each)?;
    }
    let total = size_of_val(&held[..each]).checked_mul(link.size());
    let blocks = Blocks::new(link, root, total.ok_or_else(|| link.malformed())?);
    blocks.scatter(cast_slice_mut(&mut held)).await?;
    meet(link, CLOSING).await?;
    held.truncate(each);
    held.shrink_to_fit();
    Ok(held)
}

pub(in crate::collective) async fn gather<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    root: usize,
    mine: &[T],
) -> Result<Option<Vec<T>>> {
    link.roster.check(root)?;
    let is_root = link.rank() == root;
    let total = size_of_val(mine) * link.size();
    if total <= N::SMALL {
        return Ok(is_root.then_some(all_gather(link, mine).await?));
    }
    meet(link, OPENING).await?;
    let mut held = zeroed(Blocks::held_blocks(link, root), mine.len())?;
    held[..mine.len()].copy_from_slice(mine);
    let blocks = Blocks::new(link, root, total);
    blocks.gather(cast_slice_mut(&mut held)).await?;
    meet(link, CLOSING).await?;
    Ok(is_root.then(|| {
        held.rotate_right(root * mine.len());
        held
    }))
}

pub(in crate::collective) async fn all_gather<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    mine: &[T],
) -> Result<Vec<T>> {
    let total = size_of_val(mine) * link.size();
    if total <= N::SMALL {
        let bytes = concatenate(link, cast_slice(mine).to_vec()).await?;
        return elements(link, &bytes, mine.len().saturating_mul(link.size()));
    }
    meet(link, OPENING).await?;
    let mut whole = zeroed(link.size(), mine.len())?;
    whole[link.rank() * mine.len()..][..mine.len()].copy_from_slice(mine);
    let blocks = Blocks::new(link, 0, total);
    blocks.circulate(cast_slice_mut(&mut whole), false).await?;
    meet(link, CLOSING).await?;
    Ok(whole)
}
