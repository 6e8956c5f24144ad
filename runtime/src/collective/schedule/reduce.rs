//! All-reduce and reduce-scatter. Unless a reduction is exact, only the values of adjacent ranks are
//! combined, the lower on the left, in a way that follows from the team's size and the data's length.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::tree::{Top, Tree, wave};
use super::{BULK, Blocks, OPENING, read, reclaim, synchronise, write};
use crate::Result;
use crate::collective::exchange::{DataExchange, ExchangeStep, InStream, OutStream};
use crate::collective::hierarchy::Edges;
use crate::collective::instance::{Collective, Network};
use crate::collective::partials;
use crate::collective::reduction::{Combiner, Reduction, Side};
use crate::memory::{Buffer, OwnedBuffer};

pub(crate) async fn all_reduce<N: Network, T: Pod + Send + Sync>(
    collective: &Collective<N>,
    data: Vec<T>,
    reduction: &Reduction<T>,
) -> Result<Vec<T>> {
    let buffer = OwnedBuffer::share(data);
    all_reduce_in_place(collective, &buffer, reduction.combiner()).await?;
    reclaim(buffer)
}

/// Large data goes by Rabenseifner's method: partners swap halves until each has reduced one part,
/// and then swap the results back. Each element is finished by one member, so all get the same bits.
pub(crate) async fn all_reduce_in_place<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
    combiner: &Combiner,
) -> Result<()> {
    if buffer.size() <= N::SMALL {
        return reduce_in_wave(collective, buffer, combiner).await;
    }
    let halving = Halving::new(collective, buffer.size(), combiner);
    let mut exchange = DataExchange::begin(collective, [buffer; 2]).await?;
    halving.reduce(&mut exchange).await?;
    halving.spread(&mut exchange).await?;
    exchange.end(false).await
}

/// Each member gets the result for its own block.
pub(crate) async fn reduce_scatter<N: Network>(
    collective: &Collective<N>,
    (buffer, blocks): (&Arc<dyn Buffer>, &Blocks),
    combiner: &Combiner,
) -> Result<()> {
    if buffer.size() <= N::SMALL {
        return reduce_in_wave(collective, buffer, combiner).await;
    }
    let halving = Halving::new(collective, buffer.size(), combiner);
    let mut exchange = DataExchange::begin(collective, [buffer; 2]).await?;
    halving.reduce(&mut exchange).await?;
    halving.deal(&mut exchange, blocks).await?;
    exchange.end(!combiner.is_repeatable()).await
}

async fn reduce_in_wave<N: Network>(
    collective: &Collective<N>,
    buffer: &Arc<dyn Buffer>,
    combiner: &Combiner,
) -> Result<()> {
    let (hierarchy, rank, size) = (collective.hierarchy(), collective.rank(), collective.size());
    let top = if combiner.is_repeatable() {
        Top::Both
    } else {
        Top::One
    };
    let (len, mut is_flat, by_rank) = (
        buffer.size(),
        hierarchy.is_flat(),
        std::sync::OnceLock::new(),
    );
    let mut way = (hierarchy.edges(), OPENING, top);
    // The hosts' tree would carry too many partial results that cannot be combined yet.
    if !combiner.is_exact() && !hierarchy.is_in_rank_order() && len * size > N::SMALL {
        synchronise(collective, OPENING).await?;
        let edges = by_rank.get_or_init(|| Edges::of(Tree::new(rank, size), |it| it));
        (way, is_flat) = ((edges, BULK, top), true);
    }
    let _watches: Vec<_> = (by_rank.get().into_iter().flat_map(Edges::neighbours))
        .map(|it| collective.network.watch(collective.job_rank(it)))
        .collect();
    let needs_partials = !combiner.is_exact() && !is_flat;
    let fold = |left: &mut [u8], right: &[u8]| {
        combiner.fold(left, right, Side::After, collective.job_rank(rank))
    };
    let merge = |mut left: Vec<u8>, right: Vec<u8>| {
        if needs_partials {
            return partials::merge([left, right], (len, size), fold)?
                .ok_or_else(|| collective.malformed());
        }
        collective.expect(left.len() == right.len())?;
        fold(&mut left, &right).map(|()| left)
    };
    let mut mine = read(buffer, 0..len);
    if needs_partials {
        partials::start(&mut mine, rank);
    }
    let all = wave(collective, way, mine, merge).await?;
    let result = match needs_partials {
        true => partials::result(&all, len),
        false => (all.len() == len).then_some(&all[..]),
    };
    write(buffer, 0, result.ok_or_else(|| collective.malformed())?);
    Ok(())
}

/// The first ranks pair up, the even one acting for both, to leave a power of two of virtual ranks.
#[derive(Clone, Copy)]
struct Pairing {
    pairs: usize,
    rounds: u32,
}

impl Pairing {
    fn new(size: usize) -> Self {
        let rounds = size.ilog2();
        let pairs = size - (1 << rounds);
        Self { pairs, rounds }
    }

    /// `None` for the odd rank of a pair.
    fn to_virtual(self, rank: usize) -> Option<usize> {
        match rank < 2 * self.pairs {
            true => rank.is_multiple_of(2).then_some(rank / 2),
            false => Some(rank - self.pairs),
        }
    }

    fn to_rank(self, virtual_rank: usize) -> usize {
        virtual_rank + virtual_rank.min(self.pairs)
    }
}

/// Recursive halving. Neighbours swap first, when the halves are largest, so those on one host do.
struct Halving<'a, N> {
    collective: &'a Collective<N>,
    combiner: &'a Combiner,
    len: usize,
    pairing: Pairing,
    /// This member's, in the order of [`Self::rank_at`].
    place: usize,
}

impl<'a, N: Network> Halving<'a, N> {
    fn new(collective: &'a Collective<N>, len: usize, combiner: &'a Combiner) -> Self {
        Self {
            collective,
            combiner,
            len,
            pairing: Pairing::new(collective.size()),
            place: match combiner.is_exact() {
                true => collective.hierarchy().position(),
                false => collective.rank(),
            },
        }
    }

    /// An exact reduction may take the members host by host.
    fn rank_at(&self, place: usize) -> usize {
        match self.combiner.is_exact() {
            true => self.collective.hierarchy().order()[place],
            false => place,
        }
    }

    /// The part that a virtual rank answers for after so many `rounds`.
    fn kept(&self, virtual_rank: usize, rounds: u32) -> Range<usize> {
        let width = self.combiner.width();
        (0..rounds).fold(0..self.len, |kept, round| {
            let middle = kept.start + kept.len() / width / 2 * width;
            match virtual_rank >> round & 1 {
                0 => kept.start..middle,
                _ => middle..kept.end,
            }
        })
    }

    /// For each round: the partner, the side that it is on, and what each of the two keeps.
    fn rounds(&self) -> impl DoubleEndedIterator<Item = (usize, usize, Side, [Range<usize>; 2])> {
        let own = self.pairing.to_virtual(self.place);
        (0..self.pairing.rounds).filter_map(move |round| {
            let (own, other) = (own?, own? ^ 1 << round);
            let side = if own < other {
                Side::After
            } else {
                Side::Before
            };
            let parts = [own, other].map(|it| self.kept(it, round + 1));
            Some((
                round as usize,
                self.rank_at(self.pairing.to_rank(other)),
                side,
                parts,
            ))
        })
    }

    /// Moves the whole buffer within each pair: to the even member, to be folded, or back.
    fn within_pairs(&self, is_inward: bool) -> ExchangeStep<'a> {
        let mut step = self.folding(is_inward);
        if self.place < 2 * self.pairing.pairs {
            let partner = self.rank_at(self.place ^ 1);
            match self.place.is_multiple_of(2) == is_inward {
                true => step.ins.push(InStream {
                    folds: is_inward.then_some(Side::After),
                    ..InStream::new(partner, 0..self.len)
                }),
                false => step.outs.push(OutStream::new(partner, 0..self.len)),
            }
        }
        step
    }

    fn folding(&self, folds: bool) -> ExchangeStep<'a> {
        ExchangeStep {
            combiner: folds.then_some(self.combiner),
            ..ExchangeStep::default()
        }
    }

    /// The first step number after those of [`Self::reduce`].
    fn next_step(&self) -> usize {
        1 + self.pairing.rounds as usize
    }

    async fn reduce(&self, exchange: &mut DataExchange<'_, N>) -> Result<()> {
        if self.pairing.pairs > 0 {
            exchange.run(0, self.within_pairs(true)).await?;
        }
        for (round, partner, side, [mine, theirs]) in self.rounds() {
            let mut step = self.folding(true);
            step.outs.push(OutStream::new(partner, theirs));
            step.ins.push(InStream {
                folds: Some(side),
                ..InStream::new(partner, mine)
            });
            exchange.run(1 + round, step).await?;
        }
        Ok(())
    }

    /// Gives every member every part, by recursive doubling.
    async fn spread(&self, exchange: &mut DataExchange<'_, N>) -> Result<()> {
        for (round, partner, _, [mine, theirs]) in self.rounds().rev() {
            let mut step = ExchangeStep::default();
            step.outs.push(OutStream::new(partner, mine));
            step.ins.push(InStream::new(partner, theirs));
            exchange.run(self.next_step() + 1 + round, step).await?;
        }
        exchange
            .run(self.next_step(), self.within_pairs(false))
            .await
    }

    /// Gives every member what the parts hold of its block.
    async fn deal(&self, exchange: &mut DataExchange<'_, N>, blocks: &Blocks) -> Result<()> {
        let (rank, mut step) = (self.collective.rank(), ExchangeStep::default());
        let overlap = |place, block: Range<usize>| {
            let part = self.kept(self.pairing.to_virtual(place)?, self.pairing.rounds);
            Some(part.start.max(block.start)..part.end.min(block.end)).filter(|it| !it.is_empty())
        };
        for place in (0..self.collective.size()).filter(|&it| it != self.place) {
            let other = self.rank_at(place);
            step.outs
                .extend(overlap(self.place, blocks.of(other)).map(|it| OutStream::new(other, it)));
            step.ins
                .extend(overlap(place, blocks.of(rank)).map(|it| InStream::new(other, it)));
        }
        exchange.run(self.next_step(), step).await
    }
}
