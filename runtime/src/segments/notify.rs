//! Puts with notification: data that must be in place before a record about it is acted on. These
//! are Longs and signalled puts.

use std::sync::Arc;

use super::SymmetricSegment;
use super::rma::{Pieces, Pinned, count_put, put_in_place};
use crate::Result;
use crate::lane::{
    LaneGuard, Lanes, OperationInfo, Origin, Output, Purpose, Started, Target, Token, Verb,
};
use crate::memory::{Buffer, OwnedBuffer, Span};
use crate::protocol::wire::{Kind, LONG_WORDS, Label, MAX_ARGS, MAX_MEDIUM, Outgoing};

/// How the data gets there.
enum Way<'a> {
    InPlace(Span<'a>),
    Eager,
    /// A copy, for the transport to write first.
    Rma(Arc<dyn Buffer>),
}

/// The data of a put with notification.
struct NotifiedPut<'a> {
    segment: &'a SymmetricSegment,
    offset: usize,
    data: &'a [u8],
    way: Way<'a>,
    operation: OperationInfo,
}

impl SymmetricSegment {
    /// Adds 1 to the word `index` of `signals` after the put.
    #[track_caller]
    pub fn put_signal(
        &self,
        lanes: &impl Lanes,
        (rank, offset): (usize, usize),
        data: &[u8],
        (signals, index): (&Self, usize),
    ) -> Started {
        signals.check_member(rank)?;
        let operation = self.operation(Verb::Put, data.len(), Some(Pinned::Segment(signals, 0)));
        let put = NotifiedPut::new(self, (rank, offset), data, operation)?;
        if rank == self.topology.rank {
            put_in_place(
                lanes,
                self.region.span(),
                Pieces::one(offset, data.len()),
                data.into(),
            )?;
            if signals.region.signal(8 * index) == Some(true) {
                signals.signals.wake(lanes, index);
            }
            return Ok(None);
        }
        lanes.issue(rank, put.purpose(), |lane, to| {
            put.prepare(lane, to)?;
            count_put(lane, data.len());
            let token = lane.start(to, operation, Output::Nothing);
            let (signal, place) = (8 * index as u64, offset as u64);
            let words = [
                token.0,
                signals.id_at(rank),
                signal,
                self.id_at(rank),
                place,
            ];
            Ok(put.send(lane, to, Some(token), Kind::Signal.into(), &words))
        })
    }

    #[track_caller]
    pub fn request_long(
        &self,
        lanes: &impl Lanes,
        (rank, offset): (usize, usize),
        data: &[u8],
        (code, args): (u16, &[u64]),
    ) -> Started {
        let operation = (self.operation(Verb::Request, data.len(), None)).for_handler(code);
        let put = NotifiedPut::new(self, (rank, offset), data, operation)?;
        lanes.issue(rank, put.purpose(), |lane, to| {
            let token = put.send_long(lane, to, to.label(Kind::LongRequest, code), args)?;
            Ok(token.or_else(|| lane.await_credit(to, operation)))
        })
    }

    #[track_caller]
    pub fn reply_long(
        &self,
        lanes: &impl Lanes,
        (origin, offset): (&Origin, usize),
        data: &[u8],
        (code, args): (u16, &[u64]),
    ) -> Result<()> {
        let operation = (self.operation(Verb::Reply, data.len(), None)).for_handler(code);
        let put = NotifiedPut::new(self, (origin.rank, offset), data, operation)?;
        lanes.respond(origin, |lane, to| {
            if let Some(token) = put.send_long(lane, to, to.label(Kind::LongReply, code), args)? {
                lane.requests().forget(token);
            }
            Ok(())
        })
    }
}

impl<'a> NotifiedPut<'a> {
    /// Writes nothing at the target, as the operation may yet be refused.
    fn new(
        segment: &'a SymmetricSegment,
        (rank, offset): (usize, usize),
        data: &'a [u8],
        operation: OperationInfo,
    ) -> Result<Self> {
        if segment.region.mapping().is_borrowed() {
            // A local peer could get no more in order. The limit holds everywhere, so that a program that works on one transport works on all.
            let what = "bytes in a Long or a signalled put to registered memory";
            crate::error::check_size(what, data.len(), MAX_MEDIUM)?;
        }
        let way = match segment.local_part(rank)? {
            Some(target) => Way::InPlace(target.part(offset, data.len())),
            None if data.len() <= MAX_MEDIUM => Way::Eager,
            None => Way::Rma(OwnedBuffer::share(data.to_vec())),
        };
        Ok(Self {
            segment,
            offset,
            data,
            way,
            operation,
        })
    }

    fn purpose(&self) -> Purpose {
        match self.way {
            Way::Rma(_) => Purpose::Transfer,
            _ => Purpose::Records,
        }
    }

    /// The first step under the lock, once the operation has been admitted.
    fn prepare(&self, lane: &mut impl LaneGuard, to: Target) -> Result<()> {
        match self.way {
            Way::InPlace(_) if to.is_deferred() => {
                let part = self.segment.local_mapping(lane.peer(to).0)?;
                let part = part.expect("the put is in place").clone();
                let (offset, data) = (self.offset, self.data.to_vec());
                let store =
                    move || (Span::of(&*part).part(offset, data.len())).store_release(&data[..]);
                lane.defer_store(to, self.data.len(), Box::new(store));
            }
            Way::InPlace(place) if self.data.len() <= MAX_MEDIUM => place.store_release(self.data),
            Way::InPlace(place) => {
                lane.unlocked(|| place.store_release(self.data));
                // Nothing has counted it yet. A reply has its handler, which is still counted.
                if self.operation.verb != Verb::Reply {
                    lane.check_not_closing()?;
                }
            }
            _ => {}
        }
        lane.check(to)?;
        self.segment.check_under_lock(None)
    }

    fn send_long(
        &self,
        lane: &mut impl LaneGuard,
        to: Target,
        label: Label,
        args: &[u64],
    ) -> Result<Option<Token>> {
        self.prepare(lane, to)?;
        let id = self.segment.id_at(lane.peer(to).0);
        let mut words = [0; LONG_WORDS + MAX_ARGS];
        let words = &mut words[..LONG_WORDS + args.len()];
        words[..LONG_WORDS].copy_from_slice(&[id, self.offset as u64, self.data.len() as u64]);
        words[LONG_WORDS..].copy_from_slice(args);
        lane.count_long(to, self.segment.region.id());
        Ok(self.send(lane, to, None, label, words))
    }

    /// Sends the record with its data or behind it. Returns `token`, or a new one if RMA needs it.
    fn send(
        &self,
        lane: &mut impl LaneGuard,
        to: Target,
        token: Option<Token>,
        label: Label,
        words: &[u64],
    ) -> Option<Token> {
        let Way::Rma(copy) = &self.way else {
            let payload = if matches!(self.way, Way::Eager) {
                self.data
            } else {
                &[]
            };
            lane.send(to, &Outgoing::new(label, words, payload));
            return token;
        };
        let place = (0, self.offset, self.data.len());
        let mut transfer = self
            .segment
            .describe_write(lane.peer(to), Pinned::Owned(copy), place);
        (transfer.is_copy, transfer.notification) = (true, Some((label, words.to_vec())));
        let started = token.unwrap_or_else(|| lane.start(to, self.operation, Output::Nothing));
        lane.start_transfer(to, started, transfer);
        if token.is_none() {
            lane.seal(to, started);
        }
        Some(started)
    }
}
