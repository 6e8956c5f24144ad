//! A single-producer, single-consumer ring of packets in shared words, and the flag that lets its reader sleep.
//!
//! A packet starts on a cache line with a stamp: its length and its position since the ring began.
//! The reader polls the stamp itself, so a small packet costs one cache line and no shared index.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

use crate::memory::{Source, Span};

const LINE: usize = 8;
/// Far enough that the reader's own prefetches do not take the line back.
const PREFETCH_AHEAD: u64 = 4 * LINE as u64;
/// Words ahead of the packets. The first says how far the reader has come.
pub(super) const PREAMBLE: usize = 2 * LINE;

/// An atomic word: the real one, or the model checker's.
pub(crate) trait Word: Sized {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn fetch_or(&self, bits: u64, order: Ordering) -> u64;
    fn fetch_and(&self, bits: u64, order: Ordering) -> u64;
    fn fence();

    /// Starts bringing it to this core, for writing.
    #[inline]
    fn prefetch(&self) {}

    /// Relaxed stores of `words`, as many as there are `slots`.
    #[inline]
    fn store_all(slots: &[Self], words: &[[u8; 8]]) {
        for (word, slot) in words.iter().zip(slots) {
            slot.store(u64::from_ne_bytes(*word), Relaxed);
        }
    }

    /// Relaxed loads of all `slots`, onto the end of `bytes`.
    #[inline]
    fn load_all(slots: &[Self], bytes: &mut Vec<u8>) {
        for slot in slots {
            bytes.extend_from_slice(&slot.load(Relaxed).to_ne_bytes());
        }
    }
}

macro_rules! word {
    ($library:ident $(, $faster:item)*) => {
        impl Word for $library::sync::atomic::AtomicU64 {
            #[inline]
            fn load(&self, order: Ordering) -> u64 {
                self.load(order)
            }
            #[inline]
            fn store(&self, value: u64, order: Ordering) {
                self.store(value, order);
            }
            #[inline]
            fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
                self.fetch_or(bits, order)
            }
            #[inline]
            fn fetch_and(&self, bits: u64, order: Ordering) -> u64 {
                self.fetch_and(bits, order)
            }
            #[inline]
            fn fence() {
                $library::sync::atomic::fence(SeqCst);
            }
            $(#[inline] $faster)*
        }
    };
}
word!(
    std,
    fn prefetch(&self) {
        Span::from(std::slice::from_ref(self)).prefetch(0);
    },
    fn store_all(slots: &[Self], words: &[[u8; 8]]) {
        Span::from(slots).copy_from(words.as_flattened());
    },
    fn load_all(slots: &[Self], bytes: &mut Vec<u8>) {
        Source::from(Span::from(slots)).append_to(bytes);
    }
);
#[cfg(all(test, farside_loom))]
word!(loom);

/// The high half of the stamp for `position`. Fresh, zeroed memory matches no first lap.
#[inline]
fn mark(position: u64) -> u64 {
    u64::from((position / LINE as u64 + 1) as u32)
}

#[inline]
fn words_for(len: usize) -> u64 {
    (1 + len.div_ceil(8)).next_multiple_of(LINE) as u64
}

/// The packets' part of a ring, a power of two long, and the word of it at `position`.
#[inline]
fn locate<W>(ring: &[W], position: u64) -> (&[W], usize) {
    let data = &ring[PREAMBLE..];
    (data, position as usize & (data.len() - 1))
}

/// Stores `bytes` from the word at `place`, and around the end.
#[inline]
fn store_padded<W: Word>(data: &[W], place: usize, bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    let (early, late) = words.split_at(words.len().min(data.len() - place));
    W::store_all(&data[place..][..early.len()], early);
    if !late.is_empty() {
        W::store_all(&data[..late.len()], late);
    }
    if !rest.is_empty() {
        let mut padded = [0; 8];
        padded[..rest.len()].copy_from_slice(rest);
        data[(place + words.len()) % data.len()].store(u64::from_ne_bytes(padded), Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Producer {
    position: u64,
    reader_position: u64,
}

impl Producer {
    /// Adds a packet, at most half the ring long, if there is room: the words of `head`, and then
    /// `body`, padded to a whole word.
    #[inline(always)]
    pub fn push<W: Word>(&mut self, ring: &[W], head: [&[u64]; 2], body: &[u8]) -> bool {
        let (data, at) = locate(ring, self.position);
        let len = 8 * (head[0].len() + head[1].len()) + body.len().next_multiple_of(8);
        let end = self.position + words_for(len);
        // The line after the packet must be ours too, to clear it.
        let fits = |reader: u64| end.wrapping_sub(reader) < data.len() as u64;
        if !fits(self.reader_position) {
            self.reader_position = ring[0].load(Acquire);
            if !fits(self.reader_position) {
                return false;
            }
        }
        // Old payload where the next stamp goes could pass for it. Clearing it only then keeps a
        // second cache line off the path of every packet.
        let next = &data[locate(ring, end).1];
        if next.load(Relaxed) >> 32 == mark(end) {
            next.store(!mark(end) << 32, Relaxed);
        }
        let (mut place, last) = (at + 1, data.len() - 1);
        for part in head {
            for &word in part {
                data[place & last].store(word.to_le(), Relaxed);
                place += 1;
            }
        }
        if !body.is_empty() {
            store_padded(data, place & last, body);
        }
        data[at].store(mark(self.position) << 32 | len as u64, Release);
        self.position = end;
        // The fence after each packet waits for its line, unless that is here already.
        data[locate(ring, end + PREFETCH_AHEAD).1].prefetch();
        true
    }
}

#[derive(Default)]
pub(super) struct Consumer {
    position: u64,
    announced: u64,
}

impl Consumer {
    /// The length of the next packet, if there is one.
    #[inline]
    pub fn peek<W: Word>(&self, ring: &[W]) -> Option<usize> {
        let (data, at) = locate(ring, self.position);
        let stamp = data[at].load(Acquire);
        // A damaged length must not lead outside the ring.
        (stamp >> 32 == mark(self.position)).then(|| (stamp as u32 as usize).min(4 * data.len()))
    }

    /// Moves the packet that [`Self::peek`] found into the empty `packet`.
    #[inline]
    pub fn pop<W: Word>(&mut self, ring: &[W], len: usize, packet: &mut Vec<u8>) {
        let (data, at) = locate(ring, self.position);
        let (words, before_end) = (len / 8, data.len() - at - 1);
        W::load_all(&data[at + 1..][..words.min(before_end)], packet);
        if words > before_end {
            W::load_all(&data[..words - before_end], packet);
        }
        self.position += words_for(len);
        if self.position - self.announced >= data.len() as u64 / 4 {
            self.announced = self.position;
            ring[0].store(self.position, Release);
        }
    }
}

/// The reader is about to sleep. It must look at its rings once more after this.
pub(super) fn arm<W: Word>(flag: &W) {
    flag.fetch_or(1, SeqCst);
    W::fence();
}

/// After a push: whether the writer must ring the reader's doorbell.
#[inline]
pub(super) fn must_ring<W: Word>(flag: &W) -> bool {
    W::fence();
    flag.load(Relaxed) == 1 && flag.fetch_and(0, SeqCst) == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next<W: Word>(reader: &mut Consumer, ring: &[W]) -> Option<Vec<u8>> {
        let (len, mut packet) = (reader.peek(ring)?, Vec::new());
        reader.pop(ring, len, &mut packet);
        Some(packet)
    }

    #[test]
    fn packets_survive_wrapping_and_payloads_that_look_like_stamps() {
        let ring: Vec<std::sync::atomic::AtomicU64> =
            (0..PREAMBLE + 256).map(|_| 0.into()).collect();
        let (mut writer, mut reader) = (Producer::default(), Consumer::default());
        let mut random = fastrand::Rng::with_seed(3);
        let mut expected = std::collections::VecDeque::new();
        for _ in 0..20_000 {
            if random.bool() {
                assert_eq!(next(&mut reader, &ring), expected.pop_front());
                continue;
            }
            let next_lap = writer.position + 256 + 1;
            let forged = |word: u64| mark(next_lap + word) << 32 | 8;
            let words: Vec<u64> = (0..random.u64(1..120)).map(forged).collect();
            let (head, body) = words.split_at(random.usize(..words.len().min(20)));
            let body = &bytemuck::cast_slice(body)[..8 * body.len() - random.usize(..8)];
            let (first, second) = head.split_at(head.len() / 2);
            if writer.push(&ring, [first, second], body) {
                let mut packet = [bytemuck::cast_slice(head), body].concat();
                packet.resize(8 * words.len(), 0);
                expected.push_back(packet);
            } else {
                assert!(!expected.is_empty(), "an empty ring refused a packet");
            }
        }
    }

    #[cfg(farside_loom)]
    fn modelled_ring(lines: usize) -> loom::sync::Arc<Vec<loom::sync::atomic::AtomicU64>> {
        let words = (0..PREAMBLE + lines * LINE).map(|_| loom::sync::atomic::AtomicU64::new(0));
        loom::sync::Arc::new(words.collect())
    }

    #[cfg(farside_loom)]
    #[test]
    fn loom_packets_arrive_whole_and_in_order_as_the_ring_is_reused() {
        loom::model(|| {
            let ring = modelled_ring(2);
            let writing = loom::thread::spawn({
                let ring = ring.clone();
                move || {
                    let mut writer = Producer::default();
                    (1..=3)
                        .take_while(|&byte| writer.push(&ring, [&[], &[]], &[byte; 16]))
                        .count()
                }
            });
            let mut reader = Consumer::default();
            let mut read: Vec<_> = (0..3).filter_map(|_| next(&mut reader, &ring)).collect();
            let written = writing.join().unwrap() as u8;
            read.extend(std::iter::from_fn(|| next(&mut reader, &ring)));
            assert_eq!(
                read,
                (1..=written).map(|byte| vec![byte; 16]).collect::<Vec<_>>()
            );
        });
    }

    #[cfg(farside_loom)]
    #[test]
    fn loom_a_reader_that_sleeps_is_rung() {
        loom::model(|| {
            let ring = modelled_ring(2);
            let writing = loom::thread::spawn({
                let ring = ring.clone();
                move || Producer::default().push(&ring, [&[1], &[]], &[]) && must_ring(&ring[1])
            });
            arm(&ring[1]);
            let sleeps = Consumer::default().peek(&ring).is_none();
            let rung = writing.join().unwrap();
            assert!(rung || !sleeps);
        });
    }
}
