//! Data that must be in place before a record about it is acted on: Longs and signalled puts.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::lane::State;
use super::table::{OpId, Outcome};
use super::transfer::{Notice, Transfer};
use super::{Held, Origin, Started, Symmetric};
use crate::Result;
use crate::memory::{Buffer, Loan};
use crate::protocol::wire::{Draft, Kind, LONG_WORDS, Label, MAX_ARGS, MAX_MEDIUM};

enum Cargo<'a> {
    /// It travels in the record, or is there already.
    Packed(&'a [u8]),
    /// A copy, for the provider to write first.
    Ahead(Arc<dyn Buffer>),
}

impl Symmetric {
    pub fn put_signal(
        &self,
        rank: usize,
        offset: usize,
        data: &[u8],
        (signals, index): (&Self, usize),
    ) -> Started {
        self.reach(rank)?;
        self.tally().puts.add(data.len());
        let cargo = self.ship(rank, offset, data)?;
        if rank == self.core.directory.rank {
            signals.own.signal_word(index).fetch_add(1, SeqCst);
            if signals.own.signals.is_awaited() {
                signals.own.wake_signalled();
            }
            return Ok(None);
        }
        self.issue(rank, None, |state, link, _| {
            let op = state.table.start(Some(link), 1, Outcome::Nothing);
            let words = [
                op.0,
                signals.id_at(rank),
                8 * index as u64,
                self.id_at(rank),
                offset as u64,
            ];
            self.announce(
                state,
                link,
                Some(op),
                (offset, cargo),
                Kind::Signal.into(),
                &words,
            )
        })
    }

    pub fn request_long(
        &self,
        rank: usize,
        code: u16,
        args: &[u64],
        offset: usize,
        data: &[u8],
    ) -> Started {
        self.core.check_caller()?;
        self.core.check_rank(rank)?;
        let cargo = self.ship(rank, offset, data)?;
        self.issue(rank, None, |state, link, thread| {
            let label = Label {
                kind: Kind::LongRequest,
                code,
                thread,
            };
            let op = self.announce_long(state, link, label, args, (offset, data.len()), cargo);
            op.or_else(|| state.await_credit(link, None))
        })
    }

    pub fn reply_long(
        &self,
        origin: &Origin,
        code: u16,
        args: &[u64],
        offset: usize,
        data: &[u8],
    ) -> Result<()> {
        let cargo = self.ship(origin.rank, offset, data)?;
        origin.respond(|state| {
            let label = Label {
                kind: Kind::LongReply,
                code,
                thread: origin.thread,
            };
            if let Some(op) =
                self.announce_long(state, origin.link, label, args, (offset, data.len()), cargo)
            {
                state.table.make_optional(op);
                state.table.detach(op);
            }
        })
    }

    /// Does what can be done without a lock for data that a record will announce.
    fn ship<'a>(&self, rank: usize, offset: usize, data: &'a [u8]) -> Result<Cargo<'a>> {
        Ok(match self.near(rank)? {
            Some(target) => {
                target.part(offset, data.len()).copy_from(data);
                Cargo::Packed(&[])
            }
            None if data.len() <= MAX_MEDIUM => Cargo::Packed(data),
            None => Cargo::Ahead(Loan::lend(data.to_vec())),
        })
    }

    fn announce_long(
        &self,
        state: &mut State,
        link: usize,
        label: Label,
        args: &[u64],
        (offset, len): (usize, usize),
        cargo: Cargo<'_>,
    ) -> Option<OpId> {
        let mut words = [0; LONG_WORDS + MAX_ARGS];
        let words = &mut words[..LONG_WORDS + args.len()];
        words[..LONG_WORDS].copy_from_slice(&[
            self.id_at(state.links[link].rank),
            offset as u64,
            len as u64,
        ]);
        words[LONG_WORDS..].copy_from_slice(args);
        state.counters.messages_sent += 1;
        self.announce(state, link, None, (offset, cargo), label, words)
    }

    /// Sends a record with its data or behind it. Returns `op`, or a new one if a transfer needs it.
    fn announce(
        &self,
        state: &mut State,
        link: usize,
        op: Option<OpId>,
        (offset, cargo): (usize, Cargo<'_>),
        label: Label,
        words: &[u64],
    ) -> Option<OpId> {
        let copy = match cargo {
            Cargo::Packed(data) => {
                state.push(link, &Draft::new(label, words, data));
                return op;
            }
            Cargo::Ahead(copy) => copy,
        };
        let op = op.unwrap_or_else(|| state.table.start(Some(link), 0, Outcome::Nothing));
        let transfer = self.transfer(state, link, op, Held::Loan(&copy), (0, offset, copy.size()));
        let notice = Some(Notice {
            label,
            words: words.to_vec(),
        });
        state.queue_transfer(
            link,
            Transfer {
                notice,
                is_copy: true,
                ..transfer
            },
        );
        Some(op)
    }
}
