//! The format of a packet: a header, then records, each padded to eight bytes.
//!
//! A change here needs a new wire version in `setup`.

use bytemuck::{Pod, Zeroable};

use crate::memory::Source;

/// The most arguments that a request or reply can carry.
pub const MAX_ARGS: usize = 16;
/// The most bytes in the payload of a Medium request or reply.
pub const MAX_MEDIUM: usize = 8192;
/// The most bytes in the serialised argument or result of a typed call.
pub const MAX_CALL: usize = 1 << 30;

/// Words that say where a Long lands, ahead of its arguments: segment, offset and length.
pub(crate) const LONG_WORDS: usize = 3;
pub(crate) const HEADER_SIZE: usize = size_of::<Header>();

/// The packet took a credit, which its receiver owes back.
pub(crate) const CREDITED: u8 = 1;
/// The sender is running out of credits, so they should not wait for a ride.
pub(crate) const SHORT_OF_CREDIT: u8 = 2;
/// The sender wants any packet back, as a sign of life.
pub(crate) const PROBE: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub key: u64,
    pub rank: u32,
    pub lane: u8,
    pub flags: u8,
    /// Credits that the sender gives back.
    pub credits: u16,
}

/// What a record asks for. The comments list its words; offsets and lengths count bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Arguments.
    Request,
    /// Arguments.
    Reply,
    /// Segment, offset, length, arguments. The payload is the data, or empty if that went ahead.
    LongRequest,
    /// As `LongRequest`.
    LongReply,
    /// Operation, segment, offset.
    Put,
    /// Operation, segment, offset, length, place in the asker's buffer.
    Get,
    /// Operation, segment, offset, operand, expected value. The code says what to do.
    Atomic,
    /// Operation, segment, offset of the signal; then segment and offset for the payload.
    Signal,
    /// Operation. Its answer proves that an earlier write has landed.
    Sync,
    /// Operation.
    Done,
    /// Operation, place in the asker's buffer.
    Data,
    /// Operation. The segment is gone, or the access does not fit it.
    Refused,
    /// Operation.
    Call,
    /// A call that wants no answer.
    Tell,
    /// Operation.
    Answer,
    /// Operation. The payload says why the handler failed.
    Failure,
    /// Four words that only the collectives read. The code is 1 if `finish` must wait for it.
    Collective,
    /// Whole's number, its length, this part's offset, its kind, then its words.
    Fragment,
}

const KINDS: [Kind; 18] = {
    use Kind::*;
    [
        Request,
        Reply,
        LongRequest,
        LongReply,
        Put,
        Get,
        Atomic,
        Signal,
        Sync,
        Done,
        Data,
        Refused,
        Call,
        Tell,
        Answer,
        Failure,
        Collective,
        Fragment,
    ]
};

impl Kind {
    #[inline]
    pub fn from_number(number: u64) -> Option<Self> {
        KINDS.get(usize::try_from(number).ok()?).copied()
    }

    /// Whether records of this kind need a credit. The others answer one that had it.
    #[inline]
    pub fn needs_credit(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Reply | LongReply | Done | Data | Refused | Answer | Failure
        )
    }

    pub fn may_be_fragmented(self) -> bool {
        use Kind::*;
        matches!(self, Call | Tell | Answer | Failure | Collective)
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
            Sync | Done | Refused => (1, 1, 0),
            Data => (2, 2, MAX_MEDIUM),
            Call | Answer | Failure => (1, 1, MAX_MEDIUM),
            Tell => (0, 0, MAX_MEDIUM),
            Collective => (4, 4, usize::MAX),
            Fragment => (4, 8, usize::MAX),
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
        Self {
            kind,
            code: 0,
            thread: 0,
        }
    }
}

/// A record to send.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'a> {
    pub label: Label,
    pub words: &'a [u64],
    pub payload: Source<'a>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(label: impl Into<Label>, words: &'a [u64], payload: impl Into<Source<'a>>) -> Self {
        Self {
            label: label.into(),
            words,
            payload: payload.into(),
        }
    }

    #[inline]
    pub fn bare(label: impl Into<Label>, words: &'a [u64]) -> Self {
        Self::new(label, words, &[][..])
    }

    #[inline]
    pub fn size(&self) -> usize {
        record_size(self.words.len(), self.payload.len())
    }

    #[inline(always)]
    pub fn append_to(&self, packet: &mut Vec<u8>) {
        let first = self.label.first_word(self.words.len(), self.payload.len());
        packet.extend_from_slice(&first.to_le_bytes());
        for word in self.words {
            packet.extend_from_slice(&word.to_le_bytes());
        }
        if self.payload.len() > 0 {
            self.payload.append_to(packet);
            let padding = self.payload.len().wrapping_neg() % 8;
            if padding > 0 {
                packet.resize(packet.len() + padding, 0);
            }
        }
    }
}

/// A record that has a packet to itself, so that a transport can copy it from where it is.
#[derive(Clone, Copy)]
pub(crate) struct Lone<'a> {
    pub label: Label,
    pub words: &'a [u64],
    pub payload: &'a [u8],
}

impl<'a> Lone<'a> {
    /// What its packet has ahead of the words.
    #[inline(always)]
    pub fn opening(&self, header: Header) -> [u64; 3] {
        let [first, second] = bytemuck::cast(header);
        let third = self.label.first_word(self.words.len(), self.payload.len());
        [first, second, third]
    }

    #[inline(always)]
    pub fn draft(&self) -> Draft<'a> {
        Draft::new(self.label, self.words, self.payload)
    }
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
pub(crate) struct Gate {
    pub key: u64,
    pub ranks: usize,
    pub lanes: usize,
}

impl Gate {
    /// The header of `packet`, if every part of it is well formed and `known` accepts every label.
    #[inline]
    pub fn admit(&self, packet: &[u8], known: impl Fn(Label) -> bool) -> Option<Header> {
        let (header, mut records) = packet.split_at_checked(HEADER_SIZE)?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let ours = header.key == self.key
            && (header.rank as usize) < self.ranks
            && usize::from(header.lane) < self.lanes
            && header.flags & !(CREDITED | SHORT_OF_CREDIT | PROBE) == 0;
        if !ours {
            return None;
        }
        while !records.is_empty() {
            let (record, rest) = Record::split(records)?;
            let label = super::fragments::whole_label(&record)?;
            if label.kind.needs_credit() != (header.flags & CREDITED != 0) || !known(label) {
                return None;
            }
            records = rest;
        }
        Some(header)
    }
}
