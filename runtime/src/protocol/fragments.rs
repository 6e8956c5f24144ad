//! Fragmentation of calls and collective data that are too big for one record. The parts may arrive in any order.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::wire::{HEADER_SIZE, Kind, Label, MAX_CALL, Outgoing, Record, record_size};

const OWN_WORDS: usize = 4;
const MOST_WORDS: usize = 8;

/// A record's payload, at the end of the buffer that it came in.
#[derive(Default)]
pub(crate) struct Payload {
    buffer: Vec<u8>,
    start: usize,
}

impl Payload {
    /// Keeps `packet` for the `len` bytes of payload of its last record.
    pub fn ending(mut packet: Vec<u8>, len: usize) -> Self {
        let start = packet.len() - len.next_multiple_of(8);
        packet.truncate(start + len);
        Self {
            buffer: packet,
            start,
        }
    }

    /// The packet, if that is what it was kept in.
    pub fn into_packet(self) -> Option<Vec<u8>> {
        (self.start > 0).then_some(self.buffer)
    }
}

impl From<Vec<u8>> for Payload {
    #[inline]
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, start: 0 }
    }
}

impl From<Payload> for Vec<u8> {
    #[inline]
    fn from(Payload { mut buffer, start }: Payload) -> Self {
        if start > 0 {
            buffer.drain(..start);
        }
        buffer
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.start..]
    }
}

/// Cuts a message into records that each fit a packet of `packet_size`.
pub(crate) fn cut<E>(
    number: u64,
    message: &Outgoing<'_>,
    packet_size: usize,
    mut each: impl FnMut(Outgoing<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let Outgoing {
        label,
        words,
        payload,
    } = *message;
    let step = (packet_size - HEADER_SIZE - record_size(MOST_WORDS, 0)) / 8 * 8;
    let mut all = [
        number,
        payload.len() as u64,
        0,
        label.kind as u64,
        0,
        0,
        0,
        0,
    ];
    all[OWN_WORDS..][..words.len()].copy_from_slice(words);
    let label = Label {
        kind: Kind::Fragment,
        ..label
    };
    payload
        .chunks(step)
        .enumerate()
        .try_for_each(|(index, part)| {
            all[2] = (index * step) as u64;
            each(Outgoing::new(label, &all[..OWN_WORDS + words.len()], part))
        })
}

/// The label of the message that `record` is or belongs to; `None` for an impossible fragment.
#[inline]
pub(crate) fn message_label(record: &Record<'_>) -> Option<Label> {
    if record.label.kind != Kind::Fragment {
        return Some(record.label);
    }
    let kind = Kind::from_number(record.word(3))?;
    let end = record.size(2).checked_add(record.payload.len())?;
    let possible = kind.may_be_fragmented()
        && kind.allows(record.words.len() - OWN_WORDS, 0)
        && end <= record.size(1)
        && record.size(1) <= MAX_CALL;
    possible.then_some(Label {
        kind,
        ..record.label
    })
}

/// The fragment contradicts earlier ones of its message.
#[derive(Debug)]
pub(crate) struct Contradiction;

struct Partial {
    /// It grows as parts come, so those in order are written only once.
    data: Vec<u8>,
    total: usize,
    missing: usize,
}

/// The messages that are partly here, from one sender.
#[derive(Default)]
pub(crate) struct Reassembly {
    partial: BTreeMap<u64, Partial>,
}

impl Reassembly {
    /// Takes a fragment. The last one gives the message: a record without payload, and its data.
    pub fn add<'a>(
        &mut self,
        fragment: &Record<'a>,
    ) -> Result<Option<(Record<'a>, Vec<u8>)>, Contradiction> {
        let label = message_label(fragment).ok_or(Contradiction)?;
        let (number, total, offset) = (fragment.word(0), fragment.size(1), fragment.size(2));
        let partial = self.partial.entry(number).or_insert_with(|| Partial {
            data: Vec::with_capacity(total),
            total,
            missing: total,
        });
        let (data, part) = (&mut partial.data, fragment.payload);
        if partial.total != total {
            return Err(Contradiction);
        }
        partial.missing = partial
            .missing
            .checked_sub(part.len())
            .ok_or(Contradiction)?;
        if offset == data.len() {
            data.extend_from_slice(part);
        } else {
            if data.len() < total {
                // Unlike `resize`, this touches no page that no part has come for.
                let earlier = std::mem::replace(data, vec![0; total]);
                data[..earlier.len()].copy_from_slice(&earlier);
            }
            data[offset..][..part.len()].copy_from_slice(part);
        }
        if partial.missing > 0 {
            return Ok(None);
        }
        let message = Record {
            label,
            words: &fragment.words[OWN_WORDS..],
            payload: &[],
        };
        Ok(self
            .partial
            .remove(&number)
            .map(|done| (message, done.data)))
    }
}
