//! Checking packets as they come, and carrying out the records that need no code from above.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::{Action, Counter, Lane, Origin, Output, Token};
use crate::protocol::fragments::{Payload, Reassembly};
use crate::protocol::window::{WindowKind, weight};
use crate::protocol::wire::{
    CREDITED, HANDSHAKE, HEADER_SIZE, Header, Kind, LONG_WORDS, Label, MAX_ARGS, MAX_MEDIUM,
    ORDERED, Outgoing, PROBE, Record, Validator,
};
use crate::setup::Scope;
use crate::transport::{Route, TransportEvent};
use crate::{Error, error};

/// Which records may name a handler.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HandlerKind {
    Request,
    Reply,
    Typed,
}

/// A record that must be handled with the lane unlocked. Its contents are in the [`Scratch`].
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub kind: Kind,
    pub code: u16,
    pub origin: Origin,
}

/// A thread's copy of the record that it is handling.
#[repr(C, align(16))]
pub(crate) struct Scratch {
    payload: [u8; MAX_MEDIUM],
    words: [u64; MAX_ARGS],
    payload_len: usize,
    word_count: usize,
    /// The payload instead, if it is too large for that.
    large: Option<Payload>,
    landed: Option<Range<usize>>,
    /// The region of the latest Long.
    landed_in: u64,
    /// If it [is plain](Record::is_plain): its first word, and its size.
    plain: Option<([u8; 8], usize)>,
}

impl Scratch {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            payload: [0; MAX_MEDIUM],
            words: [0; MAX_ARGS],
            payload_len: 0,
            word_count: 0,
            large: None,
            landed: None,
            landed_in: 0,
            plain: None,
        })
    }

    #[inline(always)]
    fn load(&mut self, words: &[[u8; 8]], payload: &[u8], landed: Option<Range<usize>>) {
        self.copy(words, payload);
        (self.word_count, self.payload_len, self.landed) = (words.len(), payload.len(), landed);
    }

    #[inline(always)]
    fn copy(&mut self, words: &[[u8; 8]], payload: &[u8]) {
        for (place, word) in self.words.iter_mut().zip(words) {
            *place = u64::from_le_bytes(*word);
        }
        match payload.len() {
            0 => {}
            // A known length needs no call.
            8 => self.payload[..8].copy_from_slice(payload),
            len => self.payload[..len].copy_from_slice(payload),
        }
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        self.plain.is_some()
    }

    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words[..self.word_count]
    }

    /// Empty if the payload is [large](Self::take_large).
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.payload[..self.payload_len]
    }

    #[inline]
    pub fn take_large(&mut self) -> Option<Payload> {
        self.large.take()
    }

    /// The elements that a Long wrote.
    #[inline]
    pub fn landed(&self) -> Option<Range<usize>> {
        self.landed.clone()
    }

    pub(super) fn landed_in(&self) -> u64 {
        self.landed_in
    }

    /// The window that a record of `kind` was charged to, and its weight.
    #[inline(always)]
    fn charge(&self, kind: Kind) -> Option<(WindowKind, usize)> {
        match (kind, self.words()) {
            (Kind::Call, &[_, weight, ..]) | (Kind::OneWay, &[weight, ..]) => {
                Some((WindowKind::Tasks, weight as usize))
            }
            (Kind::Collective, _) => {
                let len = self.large.as_ref().map_or(self.payload_len, |it| it.len());
                Some((WindowKind::Collectives, weight(len)))
            }
            _ => None,
        }
    }
}

/// A checked packet with records still to take.
struct Arrival {
    bytes: Vec<u8>,
    /// Where the next record starts.
    at: usize,
    connection: usize,
    header: Header,
}

pub(super) struct Receiver {
    handlers: Arc<[(&'static str, HandlerKind)]>,
    arrivals: VecDeque<Arrival>,
    /// By connection: packets of requests that wait for its responses to leave.
    held: BTreeMap<usize, VecDeque<Arrival>>,
    /// By connection and number: ordered packets that have overtaken others.
    early: BTreeMap<(usize, u64), Arrival>,
    /// By connection.
    reassemblies: BTreeMap<usize, Reassembly>,
    has_served_lists: bool,
}

impl Receiver {
    pub fn new(handlers: Arc<[(&'static str, HandlerKind)]>) -> Self {
        Self {
            handlers,
            arrivals: VecDeque::new(),
            held: BTreeMap::new(),
            early: BTreeMap::new(),
            reassemblies: BTreeMap::new(),
            has_served_lists: false,
        }
    }

    #[inline(always)]
    pub fn has_records(&self) -> bool {
        !self.arrivals.is_empty()
    }

    pub fn abandon(&mut self, connection: usize) {
        self.reassemblies.remove(&connection);
        self.held.remove(&connection);
        self.early.retain(|&(on, _), _| on != connection);
    }

    #[inline(always)]
    fn push(&mut self, arrival: Arrival) {
        if !self.held.is_empty()
            && arrival.header.flags & CREDITED != 0
            && let Some(held) = self.held.get_mut(&arrival.connection)
        {
            return held.push_back(arrival);
        }
        self.arrivals.push_back(arrival);
    }

    /// As [`Self::push`], while some connection has a gap. An ordered packet waits until its own has none before it.
    #[cold]
    fn push_in_order(&mut self, arrival: Arrival, number: u64, first_missing: u64) {
        let on = arrival.connection;
        match arrival.header.flags & (CREDITED | ORDERED) == CREDITED | ORDERED {
            true => _ = self.early.insert((on, number), arrival),
            false => self.push(arrival),
        }
        while let Some((&key, _)) = self.early.range((on, 0)..(on, first_missing)).next()
            && let Some(arrival) = self.early.remove(&key)
        {
            self.push(arrival);
        }
    }

    /// Sets a connection's requests aside, those that have come and those that will.
    #[cold]
    pub fn hold(&mut self, connection: usize) {
        if !self.is_holding(connection) {
            self.held.insert(connection, VecDeque::new());
            (std::mem::take(&mut self.arrivals).into_iter()).for_each(|it| self.push(it));
        }
    }

    pub fn is_holding(&self, connection: usize) -> bool {
        self.held.contains_key(&connection)
    }

    pub fn resume(&mut self, connection: usize) {
        (self.arrivals).extend(self.held.remove(&connection).into_iter().flatten());
    }

    pub fn clear(&mut self) {
        self.arrivals = VecDeque::new();
    }

    /// Whether a record that names a handler names one of its kind.
    #[inline]
    fn accepts(&self, label: Label) -> bool {
        let wanted = match label.kind {
            Kind::Request | Kind::LongRequest => HandlerKind::Request,
            Kind::Reply | Kind::LongReply => HandlerKind::Reply,
            Kind::Call | Kind::OneWay | Kind::Failure => HandlerKind::Typed,
            _ => return true,
        };
        (self.handlers.get(usize::from(label.code))).is_some_and(|(_, kind)| *kind == wanted)
    }
}

impl Lane {
    /// Polls the transports, and says whether anything happened. It answers probes, and leaves all
    /// records for [`Self::next_event`].
    #[inline]
    pub fn receive(&mut self, is_spinning: bool) -> bool {
        let happened = self.transports.poll(is_spinning, &mut self.inbound);
        if !self.inbound.is_empty() {
            self.admit_all();
        }
        happened
    }

    /// For a sender that does not poll: takes the credits that local peers have sent back by themselves.
    #[cold]
    pub(super) fn receive_credits(&mut self) {
        self.transports
            .poll_one(Scope::Local, false, &mut self.inbound);
        self.admit_all();
        while (self.receiver.arrivals.front()).is_some_and(|it| it.bytes.len() == HEADER_SIZE) {
            self.end_packet();
        }
    }

    fn admit_all(&mut self) {
        while let Some(packet) = self.inbound.next_packet() {
            self.admit(packet);
        }
        while let Some(event) = self.inbound.next_event() {
            self.follow(event);
        }
    }

    /// Whether it has carried out a write list since this was last asked.
    pub fn take_served_lists(&mut self) -> bool {
        std::mem::take(&mut self.receiver.has_served_lists)
    }

    fn follow(&mut self, event: TransportEvent) {
        match event {
            TransportEvent::Transferred { context, failure } => self.end_part(context, failure),
            TransportEvent::Broken { scope, peer, cause } => {
                let is_broken = |it: Route| it.scope == scope && peer.is_none_or(|p| p == it.peer);
                self.fault_routes(is_broken, &cause);
            }
            TransportEvent::Deferred(work) => self.actions.push(Action::Run(work)),
        }
    }

    #[inline(always)]
    fn admit(&mut self, bytes: Vec<u8>) {
        let validator = Validator {
            key: self.topology.key,
            ranks: self.topology.size,
            lanes: self.topology.most_lanes(),
        };
        let Some(header) = validator.check(&bytes, |label| self.receiver.accepts(label)) else {
            self.count_malformed();
            return self.inbound.pool().give(bytes);
        };
        self.counts.add(Counter::PacketsReceived, 1);
        let connection = self.connection_from(header.sender.rank(), header.sender.lane());
        self.connections.heard(connection);
        if (self.connections.route(connection).is_none() || header.flags & HANDSHAKE != 0)
            && !self.accept(connection, &header, &bytes[HEADER_SIZE..])
        {
            return self.inbound.pool().give(bytes);
        }
        let number = self.connections.count_packet(connection, header.sequence);
        let is_whole = self.connections.is_whole(connection);
        // After a loss the peer must give the link up too.
        if header.flags & PROBE != 0 && is_whole {
            self.sender.mark(connection).force_packet();
        }
        let arrival = Arrival {
            bytes,
            at: HEADER_SIZE,
            connection,
            header,
        };
        if is_whole && self.receiver.early.is_empty() {
            return self.receiver.push(arrival);
        }
        (self.receiver).push_in_order(arrival, number, self.connections.first_missing(connection));
    }

    #[cold]
    pub fn count_malformed(&mut self) {
        self.counts.add(Counter::PacketsDropped, 1);
        let count = self.counts.get(Counter::PacketsDropped);
        if count.is_power_of_two() {
            tracing::warn!(count, "dropped a foreign or malformed packet");
        }
    }

    /// Carries out records until one is for the owner to handle, and copies that to `scratch`.
    #[inline(always)]
    pub fn next_event(&mut self, scratch: &mut Scratch) -> Option<Event> {
        while let Some(arrival) = self.receiver.arrivals.front_mut() {
            let (rank, local_lane, connection) =
                (arrival.header.sender.rank(), self.index, arrival.connection);
            // The commonest record changes nothing in the lane, so its packet can stay where it is.
            let records = &arrival.bytes[arrival.at..];
            let label = if let Some((record, rest)) = Record::split(records)
                && record.is_plain()
            {
                let (label, size) = (record.label, records.len() - rest.len());
                scratch.load(record.words, record.payload, None);
                scratch.plain = records.first_chunk().map(|first| (*first, size));
                match rest {
                    [] => self.end_packet(),
                    _ => arrival.at += size,
                }
                Some(label)
            } else {
                scratch.plain = None;
                let label = self.take_from_packet(scratch);
                if let Some((window, weight)) = label.and_then(|it| scratch.charge(it.kind)) {
                    self.owe(connection, window, weight);
                }
                label
            };
            if let Some(Label { kind, code, thread }) = label {
                let origin = Origin {
                    rank,
                    local_lane,
                    connection,
                    thread,
                };
                return Some(Event { kind, code, origin });
            }
        }
        None
    }

    /// As [`Self::next_event`], if that would repeat the last event, which came from `connection`.
    /// Most records of a burst differ only in their data.
    #[inline(always)]
    pub fn repeat_event(&mut self, connection: usize, scratch: &mut Scratch) -> bool {
        if let (Some(arrival), Some((first, size))) =
            (self.receiver.arrivals.front_mut(), scratch.plain)
            && let Some((record, [_, ..])) = arrival.bytes[arrival.at..].split_at_checked(size)
            && let ([next, words @ ..], _) = record.as_chunks()
            && (*next, arrival.connection) == (first, connection)
        {
            let (words, padded) = words.split_at(scratch.word_count);
            scratch.copy(words, padded.as_flattened());
            arrival.at += size;
            return true;
        }
        false
    }

    /// All records of the first packet have been taken.
    #[inline(always)]
    fn end_packet(&mut self) {
        if let Some(arrival) = self.receiver.arrivals.pop_front() {
            self.inbound.pool().give(arrival.bytes);
            self.exchange_credits(arrival.connection, &arrival.header);
        }
    }

    /// As [`Self::next_event`], but within the first packet.
    #[inline(never)]
    fn take_from_packet(&mut self, scratch: &mut Scratch) -> Option<Label> {
        let arrival = &mut self.receiver.arrivals[0];
        let (bytes, connection) = (std::mem::take(&mut arrival.bytes), arrival.connection);
        let (mut rest, mut label, mut kept) = (&bytes[arrival.at..], None, 0);
        while label.is_none()
            && let Some((record, after)) = Record::split(rest)
        {
            rest = after;
            label = if record.label.kind == Kind::Collective && record.payload.len() > MAX_MEDIUM {
                scratch.load(record.words, &[], None);
                match rest {
                    // It takes its packet with it, which saves a copy.
                    [] => kept = record.payload.len(),
                    _ => scratch.large = Some(record.payload.to_vec().into()),
                }
                Some(record.label)
            } else {
                self.execute(connection, record, scratch)
            };
        }
        if label.is_some() && !rest.is_empty() {
            let arrival = &mut self.receiver.arrivals[0];
            arrival.at = bytes.len() - rest.len();
            arrival.bytes = bytes;
        } else if let Some(Arrival { header, .. }) = self.receiver.arrivals.pop_front() {
            match kept {
                0 => self.inbound.pool().give(bytes),
                len => scratch.large = Some(Payload::ending(bytes, len)),
            }
            self.exchange_credits(connection, &header);
        }
        label
    }

    /// Returns a label if the record is in `scratch`, for the owner to handle.
    #[inline(always)]
    fn execute(&mut self, from: usize, record: Record<'_>, scratch: &mut Scratch) -> Option<Label> {
        use Kind::*;
        match record.label.kind {
            Request | Reply | Call | OneWay | Collective | Cancel | Control => {
                scratch.load(record.words, record.payload, None);
            }
            LongRequest | LongReply => {
                let Some(landed) = self.regions.store_long(&record) else {
                    self.count_malformed();
                    self.connections.traffic(from).handled += 1;
                    return None;
                };
                scratch.load(&record.words[LONG_WORDS..], &[], Some(landed));
                scratch.landed_in = record.word(0);
            }
            Put | Get | Atomic | Signal | Sync | WriteList => {
                self.receiver.has_served_lists |= record.label.kind == WriteList;
                let (queue, pool) = (self.sender.mark(from), self.inbound.pool());
                let served = self.regions.serve(&record, |it| queue.push(it, pool));
                if served.is_none() {
                    self.queue_on(from, &Outgoing::bare(Refused, &[record.word(0)]));
                }
                served?.then(|| scratch.load(record.words, &[], None))?;
            }
            Done | Data | Refused | Answer | Failure => {
                self.complete(from, &record, None);
                return None;
            }
            Grant => {
                self.take_grant(from, &record);
                return None;
            }
            Hello => return None,
            Fragment => return self.reassemble(from, &record, scratch),
        }
        Some(record.label)
    }

    /// Takes the response to one of this lane's requests. Its payload may have come as `large`.
    #[inline]
    fn complete(&mut self, from: usize, record: &Record<'_>, large: Option<Vec<u8>>) {
        let token = Token(record.word(0));
        let Some(output) = self.requests.in_flight(token, from) else {
            return;
        };
        let bytes = || large.unwrap_or_else(|| record.payload.to_vec());
        let failure = match record.label.kind {
            Kind::Refused => Error::Released,
            Kind::Failure => {
                let (name, _) = self.receiver.handlers[usize::from(record.label.code)];
                let cause = String::from_utf8_lossy(&bytes()).into_owned();
                // The last handler stands for all methods.
                let is_method = usize::from(record.label.code) + 1 == self.receiver.handlers.len();
                let method = cause.split_once('\0').filter(|_| is_method);
                let (name, cause) = method.unwrap_or((name, &cause));
                error::handler(self.connections.peer(from).0, name.into(), cause.into())
            }
            kind => {
                if kind == Kind::Data {
                    let (offset, data) = (record.size(1), record.payload);
                    match output.span().and_then(|all| all.get(offset, data.len())) {
                        Some(place) => place.store_release(data),
                        None => return self.count_malformed(),
                    }
                } else if kind == Kind::Answer && matches!(output, Output::Nothing) {
                    *output = Output::Bytes(bytes());
                }
                return self.requests.advance(token, from);
            }
        };
        self.requests.complete(token, Some(from), Err(failure));
    }

    fn reassemble(&mut self, from: usize, part: &Record<'_>, into: &mut Scratch) -> Option<Label> {
        let added = self
            .receiver
            .reassemblies
            .entry(from)
            .or_default()
            .add(part);
        let (message, data) = added.inspect_err(|_| self.count_malformed()).ok()??;
        if !message.label.kind.needs_credit() {
            self.complete(from, &message, Some(data));
            return None;
        }
        into.load(message.words, &[], None);
        into.large = Some(data.into());
        Some(message.label)
    }
}
