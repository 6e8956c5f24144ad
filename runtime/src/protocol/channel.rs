//! One lane's side of its conversation with another: packets being filled, and credits.
//!
//! A packet of requests takes a credit. Responses take none, and credits go back *behind* them, so
//! a sender that does not read its responses cannot ask for more. That bounds both queues, and no
//! response ever waits for a request.

use std::collections::VecDeque;

use super::wire::{CREDITED, Draft, HEADER_SIZE, Header, PROBE, SHORT_OF_CREDIT};

/// Bounds the responses that one credit can call for.
const RECORDS_PER_PACKET: u32 = 1024;

/// Buffers kept for reuse, so that steady traffic allocates nothing.
#[derive(Default)]
pub(crate) struct Pool(Vec<Vec<u8>>);

impl Pool {
    const KEPT: usize = 64;

    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < Self::KEPT {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

struct Packet {
    bytes: Vec<u8>,
    records: u32,
    flags: u8,
}

/// How a channel packs and paces.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// The key, rank and lane that every packet carries.
    pub sender: Header,
    pub credits: usize,
    pub packet_size: usize,
    pub coalesce: bool,
}

impl Terms {
    /// For a packet that takes a credit. Asking for them back only at the middle and at the end
    /// makes them return in batches.
    #[inline]
    fn flags_leaving(&self, credits: usize) -> u8 {
        let is_short = credits == 0 || credits == self.credits / 2;
        CREDITED | if is_short { SHORT_OF_CREDIT } else { 0 }
    }
}

pub(crate) struct Channel {
    terms: Terms,
    credits: usize,
    owed: u16,
    /// A packet must leave even if there is nothing to put in it.
    must_speak: bool,
    probing: bool,
    responses: VecDeque<Packet>,
    /// Responses that wait elsewhere for their data to leave.
    promised: usize,
    requests: VecDeque<Packet>,
    /// How many packets at the front of `requests` have their credit.
    funded: usize,
    /// How many packets in `requests` have ever had a credit.
    funded_ever: u64,
    request_bytes: usize,
    wholes: u64,
}

impl Channel {
    pub fn new(terms: Terms) -> Self {
        Self {
            terms,
            credits: terms.credits,
            owed: 0,
            must_speak: false,
            probing: false,
            responses: VecDeque::new(),
            promised: 0,
            requests: VecDeque::new(),
            funded: 0,
            funded_ever: 0,
            request_bytes: 0,
            wholes: 0,
        }
    }

    /// Queues a record. `needs_credit` is that of its kind, or of its whole's for a fragment.
    #[inline(always)]
    pub fn push(&mut self, draft: &Draft<'_>, needs_credit: bool, pool: &mut Pool) {
        let size = draft.size();
        let queue = if needs_credit {
            &mut self.requests
        } else {
            &mut self.responses
        };
        match queue.back_mut() {
            Some(open)
                if self.terms.coalesce
                    && open.records < RECORDS_PER_PACKET
                    && open.bytes.len() + size <= self.terms.packet_size =>
            {
                draft.append_to(&mut open.bytes);
                open.records += 1;
            }
            _ => self.open_packet(draft, needs_credit, pool),
        }
        if needs_credit {
            self.request_bytes += size;
        }
    }

    #[inline]
    fn open_packet(&mut self, first: &Draft<'_>, needs_credit: bool, pool: &mut Pool) {
        let mut bytes = pool.take();
        bytes.extend_from_slice(&[0; HEADER_SIZE]);
        first.append_to(&mut bytes);
        let packet = Packet {
            bytes,
            records: 1,
            flags: 0,
        };
        if needs_credit {
            self.requests.push_back(packet);
            self.fund();
        } else {
            self.responses.push_back(packet);
        }
    }

    #[inline]
    fn fund(&mut self) {
        while self.credits > 0
            && let Some(packet) = self.requests.get_mut(self.funded)
        {
            self.credits -= 1;
            packet.flags = self.terms.flags_leaving(self.credits);
            self.funded += 1;
            self.funded_ever += 1;
        }
    }

    /// If the latest request lacks its credit: the number to ask [`Self::is_funded`] about.
    #[inline]
    pub fn unfunded(&self) -> Option<u64> {
        let waiting = (self.requests.len() - self.funded) as u64;
        (waiting > 0).then_some(self.funded_ever + waiting)
    }

    pub fn is_funded(&self, number: u64) -> bool {
        number <= self.funded_ever
    }

    /// Every record of a packet with this header has been taken.
    #[inline]
    pub fn consumed(&mut self, header: &Header) {
        self.owed = self
            .owed
            .saturating_add(u16::from(header.flags & CREDITED != 0));
        self.must_speak |= header.flags & SHORT_OF_CREDIT != 0;
        if header.credits > 0 {
            let lent = self.terms.credits - self.credits;
            self.credits += usize::from(header.credits).min(lent);
            self.fund();
        }
    }

    /// A response will be queued later. Credits stay here until then, to go back behind it.
    pub fn promise_response(&mut self) {
        self.promised += 1;
    }

    /// Queues a response that was promised.
    pub fn keep_promise(&mut self, draft: &Draft<'_>, pool: &mut Pool) {
        self.promised -= 1;
        self.push(draft, false, pool);
    }

    /// Asks the peer for a sign of life.
    pub fn probe(&mut self) {
        self.probing = true;
        self.must_speak = true;
    }

    /// Gives the peer a sign of life.
    pub fn speak(&mut self) {
        self.must_speak = true;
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
            let request = self.funded > 0 && self.requests.len() > open;
            if !(response || request || all && self.must_speak) {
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
                    self.funded -= 1;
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
            header.flags |= self.terms.flags_leaving(self.credits - 1);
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
        let may_repay = behind_responses && self.promised == 0;
        Header {
            credits: if may_repay { self.owed } else { 0 },
            flags: if self.probing { PROBE } else { 0 },
            ..self.terms.sender
        }
    }

    #[inline(always)]
    fn note_sent(&mut self, header: &Header, behind_responses: bool) {
        self.owed -= header.credits;
        self.probing = false;
        self.must_speak &= !behind_responses;
    }

    /// Whether a packet could leave now.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.must_speak || self.funded > 0 || !self.responses.is_empty()
    }

    /// Whether a packet that takes no more records could leave now.
    #[inline]
    pub fn has_full_packet(&self) -> bool {
        self.responses.len() > 1 || self.funded > 0 && self.requests.len() > 1
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.responses.is_empty()
    }

    #[inline]
    pub fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    pub fn packet_size(&self) -> usize {
        self.terms.packet_size
    }

    /// A number for the next record that travels in fragments.
    pub fn next_whole(&mut self) -> u64 {
        self.wholes += 1;
        self.wholes
    }

    /// Forgets everything queued.
    pub fn abandon(&mut self) {
        *self = Self::new(self.terms);
    }
}
