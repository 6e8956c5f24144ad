//! All-reduce. Values are only ever combined with those of adjacent ranks, the lower on the left.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::tree::{Top, wave};
use super::{BULK, CLOSING, OPENING, synchronise};
use crate::Result;
use crate::collective::instance::{Collective, Network};
use crate::collective::reduction::{Reduction, Side};
use crate::collective::stream::store;

const PAIRING: u32 = BULK;
const HALVING: u32 = BULK + 1;
const DOUBLING: u32 = BULK + 2;

pub(crate) async fn all_reduce<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    mut data: Vec<T>,
    reduction: &Reduction<T>,
) -> Result<Vec<T>> {
    if size_of_val(&data[..]) > N::SMALL {
        synchronise(collective, OPENING).await?;
        halve_and_double(collective, cast_slice_mut(&mut data), reduction).await?;
        synchronise(collective, CLOSING).await?;
        return Ok(data);
    }
    let top = match reduction.is_repeatable() {
        true => Top::Both,
        false => Top::One,
    };
    let blamed = collective.job_rank(collective.rank());
    let merge = |mut left: Vec<u8>, right: Vec<u8>| {
        collective.expect(left.len() == right.len())?;
        reduction.fold(&mut left, &right, Side::After, blamed)?;
        Ok(left)
    };
    let result = wave(collective, OPENING, top, cast_slice(&data).to_vec(), merge).await?;
    collective.expect(result.len() == size_of_val(&data[..]))?;
    cast_slice_mut(&mut data).copy_from_slice(&result);
    Ok(data)
}

/// Rabenseifner's all-reduce: partners swap halves until each has reduced one part, and then swap
/// the results back. Each element is finished by one member, so all get the same bits.
async fn halve_and_double<N: Network, T: Pod>(
    collective: &Collective<N>,
    data: &mut [u8],
    reduction: &Reduction<T>,
) -> Result<()> {
    let (rank, width) = (collective.rank(), Reduction::<T>::width());
    let blamed = collective.job_rank(rank);
    let fold =
        |side| move |mine: &mut [u8], others: &[u8]| reduction.fold(mine, others, side, blamed);

    // The first ranks pair up, the even one acting for both, to leave a power of two.
    let rounds = collective.size().ilog2();
    let pairs = collective.size() - (1 << rounds);
    let paired = rank < 2 * pairs;
    if paired && rank % 2 == 1 {
        collective.stream(rank - 1, PAIRING, data, width)?;
        return collective.fill(rank - 1, PAIRING, data).await;
    }
    if paired {
        let fold = fold(Side::After);
        collective
            .swap(rank + 1, PAIRING, &[], data, width, fold)
            .await?;
    }
    let virtual_rank = if paired { rank / 2 } else { rank - pairs };
    let rank_of = |virtual_rank: usize| virtual_rank + virtual_rank.min(pairs);

    let mut kept = 0..data.len();
    let mut swaps: Vec<(usize, Range<usize>, Range<usize>)> = Vec::new();
    for round in 0..rounds {
        let partner = rank_of(virtual_rank ^ (1 << round));
        let middle = kept.start + kept.len() / width / 2 * width;
        let (lower, upper) = (kept.start..middle, middle..kept.end);
        let (mine, theirs, side) = match rank < partner {
            true => (lower, upper, Side::After),
            false => (upper, lower, Side::Before),
        };
        let [given, place] = halves(data, &theirs, &mine);
        collective
            .swap(partner, HALVING, given, place, width, fold(side))
            .await?;
        kept = mine.clone();
        swaps.push((partner, mine, theirs));
    }
    for (partner, mine, theirs) in swaps.into_iter().rev() {
        let [given, place] = halves(data, &mine, &theirs);
        collective
            .swap(partner, DOUBLING, given, place, 1, store)
            .await?;
    }
    if paired {
        collective.stream(rank + 1, PAIRING, data, 1)?;
    }
    Ok(())
}

fn halves<'a>(data: &'a mut [u8], one: &Range<usize>, other: &Range<usize>) -> [&'a mut [u8]; 2] {
    let halves = data.get_disjoint_mut([one.clone(), other.clone()]);
    halves.expect("they were cut from one range")
}
