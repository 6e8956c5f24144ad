//! All-reduce. Values are only ever combined with those of adjacent ranks, the lower on the left.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::tree::{Top, wave};
use super::{BULK, CLOSING, OPENING, meet};
use crate::Result;
use crate::collective::link::{Link, Network};
use crate::collective::reduction::{Reduction, Side};
use crate::collective::stream::store;

const PAIRING: u32 = BULK;
const HALVING: u32 = BULK + 1;
const DOUBLING: u32 = BULK + 2;

pub(in crate::collective) async fn all_reduce<N: Network, T: Pod + Send + Sync>(
    link: &Link<N>,
    mut data: Vec<T>,
    reduction: &Reduction<T>,
) -> Result<Vec<T>> {
    if size_of_val(&data[..]) > N::SMALL {
        meet(link, OPENING).await?;
        halve_and_double(link, cast_slice_mut(&mut data), reduction).await?;
        meet(link, CLOSING).await?;
        return Ok(data);
    }
    let top = if reduction.is_repeatable() {
        Top::Both
    } else {
        Top::One
    };
    let merge = |mut left: Vec<u8>, right: Vec<u8>| {
        link.expect(left.len() == right.len())?;
        reduction.fold(&mut left, &right, Side::After, link.job_rank(link.rank()))?;
        Ok(left)
    };
    let result = wave(link, OPENING, top, cast_slice(&data).to_vec(), merge).await?;
    link.expect(result.len() == size_of_val(&data[..]))?;
    cast_slice_mut(&mut data).copy_from_slice(&result);
    Ok(data)
}

/// Rabenseifner's all-reduce: partners swap halves until each has reduced one part, and then swap
/// the results back. Each element is finished by one member, so all get the same bits.
async fn halve_and_double<N: Network, T: Pod>(
    link: &Link<N>,
    data: &mut [u8],
    reduction: &Reduction<T>,
) -> Result<()> {
    let (rank, width) = (link.rank(), Reduction::<T>::WIDTH);
    let fold = |side| {
        move |mine: &mut [u8], others: &[u8]| {
            reduction.fold(mine, others, side, link.job_rank(rank))
        }
    };

    // The first ranks pair up, the even one playing for both, to leave a power of two of players.
    let rounds = link.size().ilog2();
    let pairs = link.size() - (1 << rounds);
    let paired = rank < 2 * pairs;
    if paired && rank % 2 == 1 {
        link.stream(rank - 1, PAIRING, data, width)?;
        return link.fill(rank - 1, PAIRING, data).await;
    }
    if paired {
        let fold = fold(Side::After);
        link.swap(rank + 1, PAIRING, &[], data, width, fold).await?;
    }
    let player = if paired { rank / 2 } else { rank - pairs };
    let rank_of = |player: usize| player + player.min(pairs);

    let mut kept = 0..data.len();
    let mut swaps: Vec<(usize, Range<usize>, Range<usize>)> = Vec::new();
    for round in 0..rounds {
        let partner = rank_of(player ^ (1 << round));
        let middle = kept.start + kept.len() / width / 2 * width;
        let (lower, upper) = (kept.start..middle, middle..kept.end);
        let (mine, theirs, side) = if rank < partner {
            (lower, upper, Side::After)
        } else {
            (upper, lower, Side::Before)
        };
        let [given, place] = halves(data, &theirs, &mine);
        link.swap(partner, HALVING, given, place, width, fold(side))
            .await?;
        kept = mine.clone();
        swaps.push((partner, mine, theirs));
    }
    for (partner, mine, theirs) in swaps.into_iter().rev() {
        let [given, place] = halves(data, &mine, &theirs);
        link.swap(partner, DOUBLING, given, place, 1, store).await?;
    }
    if paired {
        link.stream(rank + 1, PAIRING, data, 1)?;
    }
    Ok(())
}

fn halves<'a>(data: &'a mut [u8], one: &Range<usize>, other: &Range<usize>) -> [&'a mut [u8]; 2] {
    let halves = data.get_disjoint_mut([one.clone(), other.clone()]);
    halves.expect("they were cut from one range")
}
