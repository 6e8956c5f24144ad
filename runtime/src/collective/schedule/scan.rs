//! Prefix reductions. How they bracket the values follows from the team's size and the data's length.

use std::sync::Arc;

use super::tree::concatenate;
use super::{CLOSING, read, synchronise, write};
use crate::Result;
use crate::collective::exchange::{DataExchange, ExchangeStep, InStream, OutStream, written_piece};
use crate::collective::instance::{Collective, Network};
use crate::collective::reduction::{Combiner, Side};
use crate::memory::Buffer;

/// Leaves the reduction of the members up to this one, or if it `is_exclusive` of those before it.
/// In that case rank 0 has no result.
pub(crate) async fn scan<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
    (combiner, is_exclusive): (&Combiner, bool),
) -> Result<()> {
    let (rank, size, len) = (collective.rank(), collective.size(), buffer.size());
    if len * size <= N::SMALL {
        return scan_in_wave(
            collective,
            buffer,
            combiner,
            rank + usize::from(!is_exclusive),
        )
        .await;
    }
    // Sends the buffer `distance` ranks up, and takes that from as far down.
    let shift = |distance: usize, folds: Option<Side>, is_chain: bool| {
        let (to, from) = (
            Some(rank + distance).filter(|&it| it < size),
            rank.checked_sub(distance),
        );
        let out = to.map(|to| OutStream {
            relays: from.filter(|_| is_chain).map(|_| 0),
            ..OutStream::new(to, 0..len)
        });
        let input = from.map(|from| InStream {
            folds,
            replaces: to.filter(|_| !is_chain).map(|_| 0),
            ..InStream::new(from, 0..len)
        });
        ExchangeStep {
            outs: out.into_iter().collect(),
            ins: input.into_iter().collect(),
            combiner: folds.map(|_| combiner),
            is_pipelined: is_chain,
            ..ExchangeStep::default()
        }
    };
    // A chain sends each byte once, and pays if it is short beside the number of pieces. Otherwise
    // the distance doubles each round (Hillis and Steele).
    let is_chain = len / written_piece::<N>() >= size;
    let rounds = if is_chain {
        1
    } else {
        size.next_power_of_two().ilog2() as usize
    };
    let mut exchange = DataExchange::begin(collective, [buffer; 2]).await?;
    for round in 0..rounds {
        exchange
            .run(round, shift(1 << round, Some(Side::Before), is_chain))
            .await?;
    }
    if is_exclusive {
        exchange.run(rounds, shift(1, None, false)).await?;
    }
    exchange.end(!combiner.is_repeatable()).await
}

/// Each member folds the first `count` values itself.
async fn scan_in_wave<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
    combiner: &Combiner,
    count: usize,
) -> Result<()> {
    let (len, order) = (buffer.size(), collective.hierarchy().order());
    let all = concatenate(collective, read(buffer, 0..len)).await?;
    collective.expect(all.len() == len * order.len())?;
    let mut by_rank = vec![&[][..]; order.len()];
    (order.iter().zip(all.chunks(len.max(1)))).for_each(|(&rank, value)| by_rank[rank] = value);
    let mut result = by_rank[0].to_vec();
    for value in by_rank.iter().take(count).skip(1) {
        combiner.fold(
            &mut result,
            value,
            Side::After,
            collective.job_rank(collective.rank()),
        )?;
    }
    write(buffer, 0, &result[..]);
    match combiner.is_repeatable() {
        true => Ok(()),
        false => synchronise(collective, CLOSING).await,
    }
}
