//! The format of a packet: a header, then records, each padded to eight bytes.
//!
//! A change here needs a new wire version in `setup`.

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::memory::Source;

/// The most arguments that a request or reply can carry.
pub const MAX_ARGS: usize = 16;
/// The most bytes in the payload of a Medium request or reply.
pub const MAX_MEDIUM: usize = 8192;
/// The most bytes in the serialised argument or result of a typed call.
pub const MAX_CALL: usize = 1 << 30;

/// Words that say where a Long's data goes, ahead of its arguments: region, offset and length.
pub(crate) const LONG_WORDS: usize = 3;
pub(crate) const HEADER_SIZE: usize = size_of::<Header>();

/// The packet took a credit, which its receiver owes back.
pub(crate) const CREDITED: u8 = 1;
/// The sender is running out of credits, so they should not wait to be piggybacked.
pub(crate) const SHORT_OF_CREDIT: u8 = 2;
/// The sender wants any packet back, as a heartbeat.
pub(crate) const PROBE: u8 = 4;
/// If it took a credit, its records must wait for those of all earlier packets.
pub(crate) const ORDERED: u8 = 8;
/// The sender has yet to hear from the receiver, and wants any packet back. This one holds at most a
/// `Hello`, may be lost or repeated, and is not counted.
pub(crate) const HANDSHAKE: u8 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub key: u64,
    pub sender: SenderId,
    pub flags: u8,
    /// Credits that the sender gives back.
    pub credits: u8,
    /// How many packets it has sent on this connection before, modulo 2¹⁶.
    pub sequence: u16,
}

/// A rank of 24 bits, and one of its lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct SenderId(u32);

impl SenderId {
    pub fn new(rank: usize, lane: usize) -> Self {
        Self((rank << 8 | lane) as u32)
    }

    #[inline(always)]
    pub fn rank(self) -> usize {
        self.0 as usize >> 8
    }

    #[inline(always)]
    pub fn lane(self) -> usize {
        self.0 as usize & 0xff
    }
}

/// What a record asks for. The comments list its words; offsets and lengths count bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Kind {
    /// Arguments.
    Request,
    /// Arguments.
    Reply,
    /// Region, offset, length, arguments. The payload is the data, or empty if that went ahead.
    LongRequest,
    /// As `LongRequest`.
    LongReply,
    /// Token, region, offset.
    Put,
    /// Token, region, offset, length, place in the initiator's buffer.
    Get,
    /// Token, region, offset, operand, expected value. The code says what to do.
    Atomic,
    /// Token, region, offset of the signal; then region and offset for the payload.
    Signal,
    /// Token. Its answer proves that an earlier write has landed.
    Sync,
    /// Token.
    Done,
    /// Token, place in the initiator's buffer.
    Data,
    /// Token. The region or object is gone, or the access does not fit it.
    Refused,
    /// Token; then its weight in the window for tasks, if any; then an object and its method, if any.
    Call,
    /// As `Call` without the token: it wants no answer.
    OneWay,
    /// Token.
    Answer,
    /// Token. The payload says why the handler failed, after a method's name and a zero byte.
    Failure,
    /// Four words that only the collectives read. The code is 1 if `finish` must wait for it.
    Collective,
    /// The payload is the sender's address. It opens a connection.
    Hello,
    /// Its message's number, length, this part's offset, the message's kind and words.
    Fragment,
    /// The weight that goes back to the window which the code names.
    Grant,
    /// The token of a call whose result no one wants.
    Cancel,
    /// The payload is news of a failure, or a question about a collective.
    Control,
    /// Token, region, and the first word of a list of puts and atomic operations. The payload is the rest.
    WriteList,
}

impl Kind {
    #[inline]
    pub fn from_number(number: u64) -> Option<Self> {
        Self::from_integer(number.try_into().ok()?)
    }

    /// Whether records of this kind need a credit. The others answer one that had it, or are sent once.
    #[inline]
    pub fn needs_credit(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Reply | LongReply | Done | Data | Refused | Answer | Failure | Hello | Grant
        )
    }

    pub fn may_be_fragmented(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Call | OneWay | Answer | Failure | Collective | Control
        )
    }

    #[inline(always)]
    pub fn allows(self, words: usize, payload: usize) -> bool {
        use Kind::*;
        let (fewest, most, bytes) = match self {
            Request | Reply => (0, MAX_ARGS, MAX_MEDIUM),
            LongRequest | LongReply => (LONG_WORDS, LONG_WORDS + MAX_ARGS, MAX_MEDIUM),
            Put => (3, 3, MAX_MEDIUM),
            Get | Atomic => (5, 5, 0),
            Signal => (5, 5, MAX_MEDIUM),
            Sync | Done | Refused | Grant | Cancel => (1, 1, 0),
            Data => (2, 2, MAX_MEDIUM),
            Call => (1, 4, MAX_MEDIUM),
            OneWay => (0, 3, MAX_MEDIUM),
            Answer | Failure => (1, 1, MAX_MEDIUM),
            Hello | Control => (0, 0, MAX_MEDIUM),
            Collective => (4, 4, usize::MAX),
            Fragment => (4, 8, usize::MAX),
            WriteList => (3, 3, usize::MAX),
        };
        (fewest..=most).contains(&words) && payload <= bytes
    }
}

/// The fixed part of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Label {
    pub kind: Kind,
    /// A handler's number, or an atomic operation's.
    pub code: u16,
    /// The thread that sent a request. Its reply echoes this, to wake that thread.
    pub thread: u16,
}

impl Label {
    /// For a record whose response wakes no thread.
    #[inline]
    pub fn new(kind: Kind, code: u16) -> Self {
        Self {
            kind,
            code,
            thread: 0,
        }
    }

    #[inline(always)]
    fn first_word(self, words: usize, payload: usize) -> u64 {
        self.kind as u64
            | (words as u64) << 8
            | u64::from(self.code) << 16
            | u64::from(self.thread) << 32
            | (payload as u64) << 48
    }
}

impl From<Kind> for Label {
    fn from(kind: Kind) -> Self {
        Self::new(kind, 0)
    }
}

/// A record to send. Its payload is plain bytes, or a [`Source`] in memory that others may write.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a, P = &'a [u8]> {
    pub label: Label,
    pub words: &'a [u64],
    pub payload: P,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub fn bare(label: impl Into<Label>, words: &'a [u64]) -> Self {
        Self::new(label, words, &[])
    }

    /// Whether it is of a kind that may fill a packet, and fits one of `packet_size`.
    #[inline]
    pub fn may_fill(&self, packet_size: usize) -> bool {
        self.label.kind == Kind::Collective && HEADER_SIZE + self.size() <= packet_size
    }

    /// What a packet of this record alone has ahead of the words.
    #[inline(always)]
    pub fn opening(&self, header: Header) -> [u64; 3] {
        let [first, second] = bytemuck::cast(header);
        let third = self.label.first_word(self.words.len(), self.payload.len());
        [first, second, third]
    }
}

impl<'a, P: Copy + Into<Source<'a>>> Outgoing<'a, P> {
    #[inline]
    pub fn new(label: impl Into<Label>, words: &'a [u64], payload: P) -> Self {
        Self {
            label: label.into(),
            words,
            payload,
        }
    }

    /// A fragment goes by the kind of its message.
    #[inline(always)]
    pub fn needs_credit(&self) -> bool {
        match self.label.kind {
            Kind::Fragment => Kind::from_number(self.words[3]).is_some_and(Kind::needs_credit),
            kind => kind.needs_credit(),
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        record_size(self.words.len(), self.payload.into().len())
    }

    #[inline(always)]
    pub fn append_to(&self, packet: &mut Vec<u8>) {
        let payload = self.payload.into();
        let first = self.label.first_word(self.words.len(), payload.len());
        payload.append_behind(first, self.words, packet);
    }
}

/// Pads the payload of the record at `start`, and adds a word and `bytes` to it, if that is the packet's last.
#[inline(always)]
pub(crate) fn extend_payload(packet: &mut Vec<u8>, start: usize, word: u64, bytes: &[u8]) -> bool {
    let len = packet.len() - start;
    let Some(first) = packet[start..].first_chunk_mut() else {
        return false;
    };
    let old = u64::from_le_bytes(*first);
    if record_size((old >> 8) as u8 as usize, (old >> 48) as usize) != len {
        return false;
    }
    let payload = (old >> 48).next_multiple_of(8) + record_size(0, bytes.len()) as u64;
    *first = (old << 16 >> 16 | payload << 48).to_le_bytes();
    Source::from(bytes).append_behind(word, &[], packet);
    true
}

#[inline]
pub(crate) const fn record_size(words: usize, payload: usize) -> usize {
    8 + 8 * words + payload.next_multiple_of(8)
}

/// A record in a received packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub label: Label,
    pub words: &'a [[u8; 8]],
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// The first record of `bytes` and what follows it, if it is well formed.
    #[inline(always)]
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (first, rest) = bytes.split_first_chunk()?;
        let first = u64::from_le_bytes(*first);
        let kind = Kind::from_number(first & 0xff)?;
        let (word_count, payload_len) = ((first >> 8) as u8 as usize, (first >> 48) as usize);
        let (words, rest) = rest.split_at_checked(8 * word_count)?;
        let (padded, rest) = rest.split_at_checked(payload_len.next_multiple_of(8))?;
        let record = Self {
            label: Label {
                kind,
                code: (first >> 16) as u16,
                thread: (first >> 32) as u16,
            },
            words: words.as_chunks().0,
            payload: &padded[..payload_len],
        };
        kind.allows(word_count, payload_len)
            .then_some((record, rest))
    }

    /// Whether it is a message for a plain handler that asks nothing of the lane.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        match self.label.kind {
            Kind::Request | Kind::Reply => true,
            Kind::OneWay => self.words.is_empty(),
            _ => false,
        }
    }

    /// Shows it as a record to send.
    pub fn with_outgoing(&self, send: impl FnOnce(&Outgoing<'_>)) {
        let mut words = [0; LONG_WORDS + MAX_ARGS];
        let words = &mut words[..self.words.len()];
        bytemuck::cast_slice_mut(words).copy_from_slice(self.words);
        send(&Outgoing::new(self.label, words, self.payload));
    }

    /// A word that the record's kind guarantees.
    #[inline]
    pub fn word(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.words[index])
    }

    /// A word as an offset or a length. One too big for this machine fails every bounds check.
    #[inline]
    pub fn size(&self, index: usize) -> usize {
        usize::try_from(self.word(index)).unwrap_or(usize::MAX)
    }
}

/// What a packet must match to belong to this job.
#[derive(Clone, Copy)]
pub(crate) struct Validator {
    pub key: u64,
    pub ranks: usize,
    pub lanes: usize,
}

impl Validator {
    /// The header of `packet`, if every part of it is well formed and `known` accepts every label.
    #[inline]
    pub fn check(&self, packet: &[u8], known: impl Fn(Label) -> bool) -> Option<Header> {
        let (header, mut records) = packet.split_at_checked(HEADER_SIZE)?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let ours = header.key == self.key
            && header.sender.rank() < self.ranks
            && header.sender.lane() < self.lanes
            && header.flags & !(CREDITED | SHORT_OF_CREDIT | PROBE | ORDERED | HANDSHAKE) == 0;
        if !ours {
            return None;
        }
        while !records.is_empty() {
            let (record, rest) = Record::split(records)?;
            let label = super::fragments::message_label(&record)?;
            if label.kind.needs_credit() != (header.flags & CREDITED != 0) || !known(label) {
                return None;
            }
            let size = records.len() - rest.len();
            let first = records.first_chunk::<8>();
            records = rest;
            // A record with the same first word is as well formed, unless its other words matter.
            while let Some((next, rest)) = records.split_at_checked(size)
                && next.first_chunk() == first
                && record.label.kind != Kind::Fragment
            {
                records = rest;
            }
        }
        Some(header)
    }
}
