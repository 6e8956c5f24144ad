//! A connection's send queue: packets being filled, and credit-based flow control.
//!
//! A packet of requests takes a credit. Responses take none, and credits go back *behind* them, so
//! a sender that does not read its responses cannot ask for more. That bounds both queues, and no
//! response ever waits for a request.

use std::collections::VecDeque;

use super::wire::{
    CREDITED, HANDSHAKE, HEADER_SIZE, Header, ORDERED, Outgoing, PROBE, SHORT_OF_CREDIT,
    extend_payload, record_size,
};
use crate::memory::Source;
use crate::transport::Pool;

/// Bounds the responses that one credit can call for.
const RECORDS_PER_PACKET: u32 = 1024;

struct Packet {
    bytes: Vec<u8>,
    records: u32,
    flags: u8,
}

/// Says who may add to a record that is queued.
pub(crate) type ExtensionKey = (u64, u64, u16);

/// How a queue packs and paces.
#[derive(Clone, Copy)]
pub(crate) struct QueueConfig {
    /// The key, rank, lane and flags that every packet carries.
    pub sender: Header,
    pub credits: usize,
    pub packet_size: usize,
    pub coalesce: bool,
}

impl QueueConfig {
    #[inline(always)]
    fn has_room(&self, open: &Packet, size: usize) -> bool {
        self.coalesce
            && open.records < RECORDS_PER_PACKET
            && open.bytes.len() + size <= self.packet_size
    }

    /// For a packet that takes a credit. Asking for them back only at the middle and at the end
    /// makes them return in batches.
    #[inline]
    fn flags_leaving(&self, credits: usize) -> u8 {
        let is_short = credits == 0 || credits == self.credits / 2;
        CREDITED | if is_short { SHORT_OF_CREDIT } else { 0 }
    }
}

pub(crate) struct SendQueue {
    config: QueueConfig,
    credits: usize,
    owed: u16,
    /// A packet must leave even if there is nothing to put in it.
    must_send: bool,
    probing: bool,
    responses: VecDeque<Packet>,
    /// Responses that wait elsewhere for their data to leave.
    reserved: usize,
    requests: VecDeque<Packet>,
    /// How many packets at the front of `requests` have their credit.
    credited: usize,
    /// How many packets in `requests` have ever had a credit.
    credited_ever: u64,
    request_bytes: usize,
    /// A record in the last packet of requests that may grow, and where it starts.
    extensible: Option<(ExtensionKey, usize)>,
    messages: u64,
    packets_sent: u64,
}

impl SendQueue {
    /// It has no credits until [`Self::open`].
    pub fn new(config: QueueConfig) -> Self {
        Self {
            config,
            credits: 0,
            owed: 0,
            must_send: false,
            probing: false,
            responses: VecDeque::new(),
            reserved: 0,
            requests: VecDeque::new(),
            credited: 0,
            credited_ever: 0,
            request_bytes: 0,
            extensible: None,
            messages: 0,
            packets_sent: 0,
        }
    }

    /// Marks the packets that leave before [`Self::open`].
    pub fn begin_handshake(&mut self) {
        self.config.sender.flags |= HANDSHAKE;
    }

    /// The connection can carry requests. Its packets are counted from here.
    pub fn open(&mut self) {
        self.config.sender.flags &= !HANDSHAKE;
        self.packets_sent = 0;
        self.credits = self.config.credits;
        self.grant_credits();
    }

    #[inline(always)]
    pub fn push<'a>(
        &mut self,
        record: &Outgoing<'a, impl Copy + Into<Source<'a>>>,
        pool: &mut Pool,
    ) {
        let (size, needs_credit) = (record.size(), record.needs_credit());
        let config = self.config;
        if !(self.packets(needs_credit).back()).is_some_and(|open| config.has_room(open, size)) {
            self.open_packet(needs_credit, pool);
        }
        let open = self.packets(needs_credit).back_mut().expect("one is open");
        record.append_to(&mut open.bytes);
        open.records += 1;
        self.request_bytes += if needs_credit { size } else { 0 };
    }

    /// As [`Self::push`] for a request, but only into an open packet that has its credit.
    #[inline(always)]
    pub fn join(&mut self, record: &Outgoing<'_>) -> bool {
        let (size, has_credit) = (record.size(), self.credited == self.requests.len());
        let Some(open) = self.requests.back_mut() else {
            return false;
        };
        let fits = has_credit && self.config.has_room(open, size);
        if fits {
            open.records += 1;
            self.request_bytes += size;
            record.append_to(&mut open.bytes);
        }
        fits
    }

    /// Lets [`Self::extend`] add to the request of `size` bytes that was pushed last.
    #[inline]
    pub fn keep_extensible(&mut self, key: ExtensionKey, size: usize) {
        let open = self.requests.back().filter(|_| self.config.coalesce);
        self.extensible = open.map(|open| (key, open.bytes.len() - size));
    }

    /// Adds a word and `bytes` to the payload of the record with this `key`, if no other request is
    /// behind it, and its packet has room and has not left.
    #[inline(always)]
    pub fn extend(&mut self, key: ExtensionKey, word: u64, bytes: &[u8]) -> bool {
        let (Some((kept, start)), Some(open)) = (self.extensible, self.requests.back_mut()) else {
            return false;
        };
        let size = record_size(0, bytes.len());
        let is_extended = kept == key
            && open.bytes.len() + size <= self.config.packet_size
            && extend_payload(&mut open.bytes, start, word, bytes);
        self.request_bytes += if is_extended { size } else { 0 };
        is_extended
    }

    /// From now on the peer takes requests in the order of their queueing, on any transport.
    #[inline]
    pub fn keep_order(&mut self) {
        self.config.sender.flags |= ORDERED;
    }

    #[inline(always)]
    fn packets(&mut self, needs_credit: bool) -> &mut VecDeque<Packet> {
        match needs_credit {
            true => &mut self.requests,
            false => &mut self.responses,
        }
    }

    fn open_packet(&mut self, needs_credit: bool, pool: &mut Pool) {
        let (mut bytes, records, flags) = (pool.take(), 0, 0);
        bytes.extend_from_slice(&[0; HEADER_SIZE]);
        self.extensible.take_if(|_| needs_credit);
        self.packets(needs_credit).push_back(Packet {
            bytes,
            records,
            flags,
        });
        self.grant_credits();
    }

    #[inline]
    fn grant_credits(&mut self) {
        while self.credits > 0
            && let Some(packet) = self.requests.get_mut(self.credited)
        {
            self.credits -= 1;
            packet.flags = self.config.flags_leaving(self.credits);
            self.credited += 1;
            self.credited_ever += 1;
        }
    }

    /// If the latest request lacks its credit: the number to ask [`Self::has_credit`] about.
    #[inline]
    pub fn awaited_credit(&self) -> Option<u64> {
        let waiting = (self.requests.len() - self.credited) as u64;
        (waiting > 0).then_some(self.credited_ever + waiting)
    }

    #[inline(always)]
    pub fn is_out_of_credit(&self) -> bool {
        self.credits == 0
    }

    pub fn has_credit(&self, number: u64) -> bool {
        number <= self.credited_ever
    }

    /// Every record of a packet with this header has been taken.
    #[inline]
    pub fn consumed(&mut self, header: &Header) {
        self.owed = self
            .owed
            .saturating_add(u16::from(header.flags & CREDITED != 0));
        self.must_send |= header.flags & SHORT_OF_CREDIT != 0;
        if header.credits > 0 {
            let taken = self.config.credits - self.credits;
            self.credits += usize::from(header.credits).min(taken);
            self.grant_credits();
        }
    }

    /// A response will be queued later. Credits stay here until then, to go back behind it.
    pub fn reserve_response(&mut self) {
        self.reserved += 1;
    }

    /// Queues a response that was reserved.
    pub fn push_reserved(&mut self, record: &Outgoing<'_>, pool: &mut Pool) {
        self.reserved -= 1;
        self.push(record, pool);
    }

    /// Asks the peer for a heartbeat.
    pub fn probe(&mut self) {
        self.probing = true;
        self.must_send = true;
    }

    /// Has a packet leave, even an empty one.
    pub fn force_packet(&mut self) {
        self.must_send = true;
    }

    /// Offers packets to `send` until it refuses one, and returns whether it took all of them.
    /// Unless `all`, packets that can still take records stay.
    #[inline]
    pub fn drain(
        &mut self,
        all: bool,
        pool: &mut Pool,
        mut send: impl FnMut(&[u8]) -> bool,
    ) -> bool {
        let open = usize::from(!all);
        loop {
            let response = self.responses.len() > open;
            let request = self.credited > 0 && self.requests.len() > open;
            if !(response || request || all && self.must_send) {
                return true;
            }
            let behind_responses = self.responses.len() <= usize::from(response);
            let mut header = self.next_header(behind_responses);
            let queue = if response {
                &mut self.responses
            } else {
                &mut self.requests
            };
            let mut bare = [0; HEADER_SIZE];
            let bytes = match queue.front_mut().filter(|_| response || request) {
                Some(packet) => {
                    header.flags |= packet.flags;
                    &mut packet.bytes[..]
                }
                None => &mut bare[..],
            };
            bytes[..HEADER_SIZE].copy_from_slice(bytemuck::bytes_of(&header));
            if !send(bytes) {
                return false;
            }
            if (response || request)
                && let Some(packet) = queue.pop_front()
            {
                if !response {
                    self.credited -= 1;
                    self.request_bytes -= packet.bytes.len() - HEADER_SIZE;
                }
                pool.give(packet.bytes);
            }
            self.note_sent(&header, behind_responses);
        }
    }

    /// Has `send` make a packet with this header, past the queues. Returns false if it refuses,
    /// if other packets are ahead, or if a credit is lacking.
    #[inline(always)]
    pub fn bypass(&mut self, needs_credit: bool, send: impl FnOnce(Header) -> bool) -> bool {
        if !self.is_empty() || needs_credit && self.credits == 0 {
            return false;
        }
        let mut header = self.next_header(true);
        if needs_credit {
            header.flags |= self.config.flags_leaving(self.credits - 1);
        }
        let is_sent = send(header);
        if is_sent {
            self.credits -= usize::from(needs_credit);
            self.note_sent(&header, true);
        }
        is_sent
    }

    #[inline(always)]
    fn next_header(&self, behind_responses: bool) -> Header {
        let may_return = behind_responses && self.reserved == 0;
        Header {
            credits: if may_return {
                self.owed.try_into().unwrap_or(u8::MAX)
            } else {
                0
            },
            sequence: self.packets_sent as u16,
            flags: self.config.sender.flags | if self.probing { PROBE } else { 0 },
            ..self.config.sender
        }
    }

    #[inline(always)]
    fn note_sent(&mut self, header: &Header, behind_responses: bool) {
        self.packets_sent += 1;
        self.owed -= u16::from(header.credits);
        self.probing = false;
        // One header may not hold all the credits that are owed.
        self.must_send &= !behind_responses || header.credits == u8::MAX;
    }

    /// Whether a packet could leave now.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.must_send || self.credited > 0 || !self.responses.is_empty()
    }

    /// Whether a packet that takes no more records could leave now.
    #[inline]
    pub fn has_full_packet(&self) -> bool {
        self.responses.len() > 1 || self.credited > 0 && self.requests.len() > 1
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.responses.is_empty()
    }

    #[inline]
    pub fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    /// The memory that queued responses take.
    #[inline]
    pub fn response_bytes(&self) -> usize {
        self.responses.len() * self.config.packet_size
    }

    /// Gives back the memory of a queue that was long.
    pub fn trim(&mut self) {
        self.requests.shrink_to_fit();
        self.responses.shrink_to_fit();
    }

    pub fn has_responses(&self) -> bool {
        !self.responses.is_empty()
    }

    pub fn packets_sent(&self) -> u64 {
        self.packets_sent
    }

    pub fn packet_size(&self) -> usize {
        self.config.packet_size
    }

    /// A number for the next record that travels in fragments.
    pub fn next_message(&mut self) -> u64 {
        self.messages += 1;
        self.messages
    }

    /// Forgets everything queued.
    pub fn abandon(&mut self) {
        *self = Self::new(self.config);
    }
}
