//! Chooses how bytes reach another rank's segment: by a copy, in packets, or by the provider.
//!
//! Offsets and lengths here count bytes, and callers have checked them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::atomics::Order;
use super::counters::Tally;
use super::lane::State;
use super::link::Link;
use super::seat::Me;
use super::table::{OpId, Outcome};
use super::transfer::{Notice, Transfer};
use super::{Core, Started, Symmetric};
use crate::memory::{Buffer, Loan, Source, Span};
use crate::protocol::wire::{Draft, Kind, Label, MAX_MEDIUM};
use crate::{Error, Result};

/// The largest get that is answered in a packet. It bounds the answers that one credit calls for.
const MAX_PACKED_GET: usize = 1024;
/// Beside a larger write, an answer of its own costs too little to save.
const MAX_SHARED_ANSWER: usize = 512 << 10;

/// Equally long runs in the target's segment. Here they lie end to end.
pub(crate) struct Pieces<I> {
    pub offsets: I,
    pub count: usize,
    pub len: usize,
}

impl Pieces<std::iter::Once<usize>> {
    #[inline]
    pub fn one(offset: usize, len: usize) -> Self {
        Self {
            offsets: std::iter::once(offset),
            count: 1,
            len,
        }
    }
}

/// Memory that an operation can keep for as long as it needs.
#[derive(Clone, Copy)]
pub(crate) enum Held<'a> {
    /// It is the operation's outcome.
    Loan(&'a Arc<dyn Buffer>),
    /// From this offset in this rank's part.
    Segment(&'a Symmetric, usize),
}

/// The data of a put.
#[derive(Clone, Copy)]
pub(crate) enum Supply<'a> {
    Borrowed(&'a [u8]),
    Held(Held<'a>),
}

impl<'a> Held<'a> {
    #[inline]
    fn span(self, len: usize) -> Span<'a> {
        match self {
            Self::Loan(loan) => Span::of(&**loan).part(0, len),
            Self::Segment(segment, offset) => segment.own.span().part(offset, len),
        }
    }

    #[inline]
    fn offset(self) -> usize {
        match self {
            Self::Loan(_) => 0,
            Self::Segment(_, offset) => offset,
        }
    }

    fn buffer(self) -> Arc<dyn Buffer> {
        match self {
            Self::Loan(loan) => loan.clone(),
            Self::Segment(segment, _) => segment.own.mapping.clone(),
        }
    }
}

impl Core {
    /// Whether pieces travel in packets. On hardware that only pays if they can share one.
    #[inline]
    pub fn packs(&self, count: usize, len: usize, limit: usize) -> bool {
        len <= limit && (count > 1 || self.lanes[0].traits.is_none_or(|traits| traits.software))
    }

    /// Copying a put into a packet pays as long as two can share the send.
    #[inline]
    fn largest_packed_put(&self) -> usize {
        let packet_size = self.lanes[0].traits.map_or(0, |traits| traits.packet_size);
        MAX_MEDIUM.max(packet_size / 2)
    }

    /// Whether a record must follow a write to learn that it has landed. Some providers cannot say.
    /// TCP can, but spends a send on each answer, where the records of a burst share a packet.
    fn confirms_by_record(&self, len: usize, link: &Link) -> bool {
        self.lanes[0].traits.is_some_and(|traits| {
            let can_share = traits.software && traits.sends_follow_writes;
            let in_burst = self.directory.info.coalesce && link.bytes_in_flight > 0;
            !traits.writes_report_delivery || can_share && in_burst && len <= MAX_SHARED_ANSWER
        })
    }
}

impl Symmetric {
    /// Checks that this thread may act on `rank`, and gives its memory if that can be done in place.
    #[inline(always)]
    pub(super) fn reach(&self, rank: usize) -> Result<Option<Span<'_>>> {
        match self.core.check_caller() {
            Err(Error::InHandler) if rank == self.core.directory.rank => {}
            allowed => allowed?,
        }
        self.core.check_rank(rank)?;
        self.near(rank)
    }

    /// Starts an operation that may hand the provider this segment, and the `local` one.
    ///
    /// A release refuses new operations and then counts those in flight under the lanes' locks. So
    /// only a look under the lock keeps a transfer from starting after the count, and from still
    /// running when its memory goes.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        rank: usize,
        local: Option<Held<'_>>,
        write: impl FnOnce(&mut State, usize, u16) -> Option<OpId>,
    ) -> Started {
        let mut allowed = Ok(());
        let started = self.core.issue(rank, |state, link, thread| {
            allowed = self.own.check().and_then(|()| match local {
                Some(Held::Segment(segment, _)) => segment.own.check(),
                _ => Ok(()),
            });
            allowed.is_ok().then(|| write(state, link, thread))?
        });
        allowed?;
        started
    }

    #[inline]
    pub(super) fn tally(&self) -> &Tally {
        &Me::with(|me| self.core.lane_of(me)).tally
    }

    #[inline]
    pub fn put(
        &self,
        rank: usize,
        pieces: Pieces<impl Iterator<Item = usize>>,
        supply: Supply<'_>,
    ) -> Started {
        let Pieces {
            offsets,
            count,
            len,
        } = pieces;
        let near = self.reach(rank)?;
        let source = match supply {
            Supply::Borrowed(bytes) => Source::from(bytes),
            Supply::Held(held) => held.span(count * len).into(),
        };
        let places = offsets.enumerate().map(|(nth, there)| (nth * len, there));
        if let Some(target) = near {
            places.for_each(|(here, there)| {
                target.part(there, len).copy_from(source.part(here, len))
            });
            fence(SeqCst);
            self.tally().puts.add(source.len());
            return Ok(None);
        }
        let is_packed = len == 0 || self.core.packs(count, len, self.core.largest_packed_put());
        let copy;
        let held = match supply {
            _ if is_packed => None,
            Supply::Held(held) => Some(held),
            Supply::Borrowed(bytes) => {
                copy = Loan::lend(bytes.to_vec());
                Some(Held::Loan(&copy))
            }
        };
        self.issue(rank, held, |state, link, _| {
            state.counters.count_put(source.len());
            let outcome = match supply {
                Supply::Held(Held::Loan(loan)) => Outcome::Buffer(loan.clone()),
                _ => Outcome::Nothing,
            };
            let op = state.table.start(Some(link), 1, outcome);
            for (here, there) in places {
                let Some(held) = held else {
                    for at in (0..len.max(1)).step_by(MAX_MEDIUM) {
                        let words = [op.0, self.id_at(rank), (there + at) as u64];
                        let part = source.part(here + at, MAX_MEDIUM.min(len - at));
                        state.ask(link, op, &Draft::new(Kind::Put, &words, part));
                    }
                    continue;
                };
                let mut transfer = self.transfer(state, link, op, held, (here, there, len));
                transfer.is_copy = matches!(supply, Supply::Borrowed(_));
                if self.core.confirms_by_record(len, &state.links[link]) {
                    state.table.add_step(op);
                    transfer.notice = Some(Notice {
                        label: Kind::Sync.into(),
                        words: vec![op.0],
                    });
                }
                state.queue_transfer(link, transfer);
            }
            state.table.advance(op, Some(link));
            Some(op)
        })
    }

    /// As [`Self::put`] of one borrowed run, with a short way for one that fits a packet.
    #[inline(always)]
    pub fn put_run(&self, rank: usize, offset: usize, bytes: &[u8]) -> Started {
        let near = self.reach(rank)?;
        if let Some(target) = near {
            target.part(offset, bytes.len()).copy_from(bytes);
            fence(SeqCst);
            self.tally().puts.add(bytes.len());
            return Ok(None);
        }
        if !self.core.packs(1, bytes.len(), MAX_MEDIUM) {
            let whole = Pieces::one(offset, bytes.len());
            return self.put(rank, whole, Supply::Borrowed(bytes));
        }
        self.core.issue(rank, |state, link, _| {
            state.counters.count_put(bytes.len());
            let op = state.table.start(Some(link), 1, Outcome::Nothing);
            let words = [op.0, self.id_at(rank), offset as u64];
            state.push(link, &Draft::new(Kind::Put, &words, bytes));
            Some(op)
        })
    }

    #[inline]
    pub fn get(
        &self,
        rank: usize,
        pieces: Pieces<impl Iterator<Item = usize>>,
        into: Held<'_>,
    ) -> Started {
        let Pieces {
            offsets,
            count,
            len,
        } = pieces;
        let near = self.reach(rank)?;
        self.tally().gets.add(count * len);
        let places = offsets.enumerate().map(|(nth, there)| (nth * len, there));
        if let Some(source) = near {
            let target = into.span(count * len);
            places.for_each(|(here, there)| {
                target.part(here, len).copy_from(source.part(there, len))
            });
            fence(SeqCst);
            return Ok(None);
        }
        let is_packed = len == 0 || self.core.packs(count, len, MAX_PACKED_GET);
        self.issue(rank, Some(into), |state, link, _| {
            let op = state
                .table
                .start(Some(link), 1, Outcome::Buffer(into.buffer()));
            for (here, there) in places {
                if is_packed {
                    let here = (into.offset() + here) as u64;
                    let words = [op.0, self.id_at(rank), there as u64, len as u64, here];
                    state.ask(link, op, &Draft::bare(Kind::Get, &words));
                } else {
                    let transfer = self.transfer(state, link, op, into, (here, there, len));
                    state.queue_transfer(
                        link,
                        Transfer {
                            is_write: false,
                            ..transfer
                        },
                    );
                }
            }
            state.table.advance(op, Some(link));
            Some(op)
        })
    }

    /// Whether [`Self::get_word`] is the quickest way to a few bytes at `rank`.
    #[inline]
    pub fn has_word_path(&self, rank: usize) -> bool {
        self.core.packs(1, 0, 0) || self.core.directory.neighbours.binary_search(&rank).is_ok()
    }

    /// Up to eight bytes, which go into `word` if there is nothing to wait for.
    #[inline]
    pub fn get_word(&self, rank: usize, offset: usize, word: &mut [u8]) -> Started {
        let (near, len) = (self.reach(rank)?, word.len());
        self.tally().gets.add(len);
        if let Some(source) = near {
            Span::from(word).copy_from(source.part(offset, len));
            fence(SeqCst);
            return Ok(None);
        }
        self.core.issue(rank, |state, link, _| {
            let op = state.table.start(Some(link), 1, Outcome::Word([0; 8]));
            let words = [op.0, self.id_at(rank), offset as u64, len as u64, 0];
            state.push(link, &Draft::bare(Kind::Get, &words));
            Some(op)
        })
    }

    /// The word's earlier bits go into `earlier` if there is nothing to wait for.
    #[inline]
    pub fn atomic(&self, rank: usize, offset: usize, order: Order, earlier: &mut u64) -> Started {
        let near = self.reach(rank)?;
        self.tally().atomics.fetch_add(1, Relaxed);
        if let Some(target) = near {
            *earlier = order
                .apply(target.part(offset, order.width()))
                .expect("elements are aligned");
            return Ok(None);
        }
        self.core.issue(rank, |state, link, _| {
            let op = state.table.start(Some(link), 1, Outcome::Word([0; 8]));
            let words = [
                op.0,
                self.id_at(rank),
                offset as u64,
                order.operand,
                order.expected,
            ];
            state.push(
                link,
                &Draft::bare(
                    Label {
                        code: order.code(),
                        ..Kind::Atomic.into()
                    },
                    &words,
                ),
            );
            Some(op)
        })
    }

    pub(super) fn transfer(
        &self,
        state: &State,
        link: usize,
        op: OpId,
        held: Held<'_>,
        (here, there, len): (usize, usize, usize),
    ) -> Transfer {
        Transfer {
            op,
            is_write: true,
            memory: held.buffer(),
            region: match held {
                Held::Loan(_) => None,
                Held::Segment(segment, _) => segment.own.registrations.get(state.lane).copied(),
            },
            local_offset: held.offset() + here,
            key: self.key_at(state.links[link].rank, state.links[link].lane),
            remote_offset: there,
            len,
            is_copy: false,
            notice: None,
        }
    }
}

impl State {
    /// Queues a record whose answer is one more step of `op`.
    #[inline]
    fn ask(&mut self, link: usize, op: OpId, draft: &Draft<'_>) {
        self.table.add_step(op);
        self.push(link, draft);
    }
}
