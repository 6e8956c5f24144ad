//! Checking packets as they come, and carrying out the records that need no user code.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::lane::State;
use super::region::Region;
use super::table::{OpId, Outcome};
use super::{Core, atomics};
use crate::Error;
use crate::memory::Span;
use crate::protocol::fragments::Parcel;
use crate::protocol::wire::{
    Draft, Gate, HEADER_SIZE, Header, Kind, LONG_WORDS, Label, MAX_ARGS, MAX_MEDIUM, PROBE, Record,
};
use crate::setup::MAX_LANES;
use crate::transport::{Report, Route};

pub(super) struct Arrival {
    bytes: Vec<u8>,
    /// Where the next record starts.
    at: usize,
    link: usize,
    header: Header,
}

/// A thread's copy of the record that it is handling, so that the lane is free meanwhile.
#[repr(C, align(16))]
pub(super) struct Tray {
    pub payload: [u8; MAX_MEDIUM],
    pub words: [u64; MAX_ARGS],
    pub payload_len: usize,
    pub word_count: usize,
    /// The payload instead, if it is too large for that.
    pub whole: Option<Parcel>,
    /// The elements that a Long wrote.
    pub landed: Option<Range<usize>>,
    pub signalled: Option<Arc<Region>>,
}

impl Tray {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            payload: [0; MAX_MEDIUM],
            words: [0; MAX_ARGS],
            payload_len: 0,
            word_count: 0,
            whole: None,
            landed: None,
            signalled: None,
        })
    }

    #[inline(always)]
    fn load(&mut self, words: &[[u8; 8]], payload: &[u8], landed: Option<Range<usize>>) {
        for (place, word) in self.words.iter_mut().zip(words) {
            *place = u64::from_le_bytes(*word);
        }
        match payload.len() {
            0 => {}
            // A known length needs no call.
            8 => self.payload[..8].copy_from_slice(payload),
            len => self.payload[..len].copy_from_slice(payload),
        }
        (self.word_count, self.payload_len, self.landed) = (words.len(), payload.len(), landed);
    }
}

/// A record on the tray.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub label: Label,
    pub link: usize,
    pub sender: usize,
}

impl State {
    /// Polls the transport, and says whether anything happened.
    #[inline]
    pub fn collect(&mut self, core: &Core, spinning: bool) -> bool {
        let mut happened = self
            .transport
            .poll(spinning, &mut self.pool)
            .unwrap_or_else(|cause| {
                self.fault_routes(core, |_| true, &cause);
                false
            });
        while let Some(packet) = self.transport.packets.pop_front() {
            self.admit(core, packet);
            happened = true;
        }
        while let Some(report) = self.transport.reports.pop_front() {
            match report {
                Report::Transferred { token, failure } => self.end_part(core, token, failure),
                Report::SendFailed { peer, cause } => {
                    self.fault_routes(core, |to| to == peer, &cause)
                }
            }
        }
        happened
    }

    #[cold]
    fn fault_routes(
        &mut self,
        core: &Core,
        hit: impl Fn(farside_fabric::Peer) -> bool,
        cause: &str,
    ) {
        for link in 0..self.links.len() {
            if matches!(self.links[link].route, Some(Route::Network(peer)) if hit(peer)) {
                self.note_fault(core, link, cause.to_owned());
            }
        }
    }

    #[inline]
    fn admit(&mut self, core: &Core, bytes: Vec<u8>) {
        let gate = Gate {
            key: core.directory.key,
            ranks: core.directory.size,
            lanes: MAX_LANES,
        };
        let Some(header) = gate.admit(&bytes, |label| core.handlers.accept(label)) else {
            self.count_malformed();
            return self.pool.give(bytes);
        };
        self.counters.packets_received += 1;
        let link = self.link_with(core, header.rank as usize, header.lane.into());
        if self.links[link].failure.is_some() {
            return self.pool.give(bytes);
        }
        self.links[link].silence.heard();
        if header.flags & PROBE != 0 {
            self.links[link].channel.speak();
            self.mark_busy(link);
        }
        self.arrivals.push_back(Arrival {
            bytes,
            at: HEADER_SIZE,
            link,
            header,
        });
    }

    #[cold]
    pub fn count_malformed(&mut self) {
        self.counters.packets_dropped += 1;
        if self.counters.packets_dropped.is_power_of_two() {
            tracing::warn!(
                count = self.counters.packets_dropped,
                "dropped a foreign or malformed packet"
            );
        }
    }

    /// Carries out records until one needs to run unlocked, and puts that one on the tray.
    #[inline(always)]
    pub fn next_delivery(&mut self, core: &Core, tray: &mut Tray) -> Option<Delivery> {
        while let Some(arrival) = self.arrivals.front_mut() {
            // The commonest record changes nothing in the lane, so its packet can stay where it is.
            if let Some((record, rest @ [_, ..])) = Record::split(&arrival.bytes[arrival.at..])
                && matches!(record.label.kind, Kind::Request | Kind::Reply)
            {
                tray.load(record.words, record.payload, None);
                arrival.at = arrival.bytes.len() - rest.len();
                return Some(Delivery {
                    label: record.label,
                    link: arrival.link,
                    sender: arrival.header.rank as usize,
                });
            }
            let (bytes, link) = (std::mem::take(&mut arrival.bytes), arrival.link);
            let (mut rest, mut label, mut piece) = (&bytes[arrival.at..], None, 0);
            while label.is_none()
                && let Some((record, after)) = Record::split(rest)
            {
                rest = after;
                label =
                    if record.label.kind == Kind::Collective && record.payload.len() > MAX_MEDIUM {
                        tray.load(record.words, &[], None);
                        match rest {
                            // It takes its packet with it, which saves a copy.
                            [] => piece = record.payload.len(),
                            _ => tray.whole = Some(record.payload.to_vec().into()),
                        }
                        Some(record.label)
                    } else {
                        self.execute(core, link, record, tray)
                    };
            }
            if label.is_some() && !rest.is_empty() {
                self.arrivals[0].at = bytes.len() - rest.len();
                self.arrivals[0].bytes = bytes;
            } else if let Some(Arrival { header, .. }) = self.arrivals.pop_front() {
                match piece {
                    0 => self.pool.give(bytes),
                    len => tray.whole = Some(Parcel::ending(bytes, len)),
                }
                self.consume(link, &header);
            }
            if let Some(label) = label {
                return Some(Delivery {
                    label,
                    link,
                    sender: self.links[link].rank,
                });
            }
        }
        None
    }

    #[inline]
    fn consume(&mut self, index: usize, header: &Header) {
        let link = &mut self.links[index];
        link.channel.consumed(header);
        while let Some(&(packet, op)) = link.awaiting_credit.front()
            && link.channel.is_funded(packet)
        {
            link.awaiting_credit.pop_front();
            self.table.advance(op, Some(index));
        }
        if link.channel.has_output() {
            self.mark_busy(index);
        }
    }

    /// Returns a label if the rest of the work is on the tray.
    #[inline]
    fn execute(
        &mut self,
        core: &Core,
        link: usize,
        record: Record<'_>,
        tray: &mut Tray,
    ) -> Option<Label> {
        use Kind::*;
        match record.label.kind {
            Request | Reply | Call | Tell | Collective => {
                tray.load(record.words, record.payload, None)
            }
            LongRequest | LongReply => {
                let Some(landed) = self.land(&record) else {
                    self.count_malformed();
                    self.counters.messages_handled += 1;
                    return None;
                };
                tray.load(&record.words[LONG_WORDS..], &[], Some(landed));
            }
            Put | Get | Atomic | Signal | Sync => {
                if self.serve(link, &record, tray).is_none() {
                    self.push(link, &Draft::bare(Refused, &[record.word(0)]));
                }
                tray.signalled.as_ref()?;
            }
            Done | Data | Refused | Answer | Failure => {
                self.settle(core, link, &record, None);
                return None;
            }
            Fragment => return self.reassemble(core, link, &record, tray),
        }
        Some(record.label)
    }

    fn land(&self, record: &Record<'_>) -> Option<Range<usize>> {
        let region = self.regions.find(record.word(0))?;
        let (offset, len) = (record.size(1), record.size(2));
        let place = region.span().get(offset, len)?;
        if !record.payload.is_empty() {
            (record.payload.len() == len).then(|| place.copy_from(record.payload))?;
        }
        Some(offset / region.element..(offset + len) / region.element)
    }

    /// Acts on this rank's memory and queues the answer, unless the access does not fit.
    #[inline]
    fn serve(&mut self, link: usize, record: &Record<'_>, tray: &mut Tray) -> Option<()> {
        let regions = &self.regions;
        let place = |at: usize, len| {
            regions
                .find(record.word(at))?
                .span()
                .get(record.size(at + 1), len)
        };
        let mut answer =
            |draft: Draft<'_>| self.links[link].channel.push(&draft, false, &mut self.pool);
        let op = record.word(0);
        match record.label.kind {
            Kind::Get => {
                let data = place(1, record.size(3)).filter(|_| record.size(3) <= MAX_MEDIUM)?;
                answer(Draft::new(Kind::Data, &[op, record.word(4)], data));
            }
            Kind::Atomic => {
                let order =
                    atomics::Order::decode(record.label.code, record.word(3), record.word(4))?;
                let earlier = order.apply(place(1, order.width())?)?;
                answer(Draft::new(Kind::Data, &[op, 0], &earlier.to_le_bytes()[..]));
            }
            kind => {
                if kind == Kind::Put {
                    place(1, record.payload.len())?.copy_from(record.payload);
                } else if kind == Kind::Signal {
                    let word = place(1, 8).and_then(Span::word)?;
                    if !record.payload.is_empty() {
                        place(3, record.payload.len())?.copy_from(record.payload);
                    }
                    word.fetch_add(1, SeqCst);
                    let region = regions.find(record.word(1));
                    tray.signalled = region.filter(|region| region.signals.is_awaited()).cloned();
                }
                answer(Draft::bare(Kind::Done, &[op]));
            }
        }
        self.mark_busy(link);
        Some(())
    }

    /// Takes the answer to one of this lane's operations.
    #[inline]
    fn settle(&mut self, core: &Core, link: usize, record: &Record<'_>, whole: Option<Vec<u8>>) {
        let op = OpId(record.word(0));
        let Some(outcome) = self.table.in_flight(op, Some(link)) else {
            return;
        };
        let bytes = || whole.unwrap_or_else(|| record.payload.to_vec());
        match record.label.kind {
            Kind::Data => {
                let place = outcome
                    .span()
                    .and_then(|span| span.get(record.size(1), record.payload.len()));
                match place {
                    Some(place) => place.copy_from(record.payload),
                    None => return self.count_malformed(),
                }
            }
            Kind::Answer if matches!(outcome, Outcome::Nothing) => {
                *outcome = Outcome::Bytes(bytes())
            }
            Kind::Refused => return self.table.fail(op, Some(link), Error::Released),
            Kind::Failure => {
                let cause = String::from_utf8_lossy(&bytes()).into_owned();
                let error = core
                    .handlers
                    .failure(record.label.code, self.links[link].rank, cause);
                return self.table.fail(op, Some(link), error);
            }
            _ => {}
        }
        self.table.advance(op, Some(link));
    }

    fn reassemble(
        &mut self,
        core: &Core,
        link: usize,
        fragment: &Record<'_>,
        tray: &mut Tray,
    ) -> Option<Label> {
        let added = self.links[link].reassembly.add(fragment);
        let (whole, data) = added.inspect_err(|_| self.count_malformed()).ok()??;
        if !whole.label.kind.needs_credit() {
            self.settle(core, link, &whole, Some(data));
            return None;
        }
        tray.load(whole.words, &[], None);
        tray.whole = Some(data.into());
        Some(whole.label)
    }
}
