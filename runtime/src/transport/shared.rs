//! Packets between ranks on one host. Each lane has an inbox with a ring for every possible sender.
//!
//! An inbox is sparse: a ring takes memory, and is polled, only once its sender has used it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};

use super::ring::{self, Reader, Writer};
use crate::memory::Span;
use crate::os::sleep::Bell;
use crate::protocol::channel::Pool;
use crate::setup::MAX_LANES;
use farside_common::mapping::{Handle, Mapping};

pub(super) const PACKET_SIZE: usize = 16 << 10;
const RING_WORDS: usize = ring::PREAMBLE + (128 << 10) / 8;
const LINGERING: u32 = 8;

// An inbox begins with these words. The first two are written rarely and read all the time.
const ARMED: usize = 0;
const SENDER_COUNT: usize = 1;
const SENDER_FLAGS: usize = 16;

/// What a sender needs to reach an inbox.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    memory: Handle,
    bell: Handle,
}

struct Pages {
    mapping: Mapping,
    senders: usize,
}

impl Pages {
    fn ring_start(senders: usize, sender: usize) -> usize {
        (SENDER_FLAGS + senders).next_multiple_of(16) + sender * RING_WORDS
    }

    fn size(senders: usize) -> usize {
        8 * Self::ring_start(senders, senders)
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        Span::of(&self.mapping)
            .atomics()
            .expect("pages are aligned")
    }

    #[inline]
    fn ring(&self, sender: usize) -> &[AtomicU64] {
        &self.words()[Self::ring_start(self.senders, sender)..][..RING_WORDS]
    }
}

pub(crate) struct Inbox {
    pages: Pages,
    bell: Bell,
    readers: Vec<(usize, Reader)>,
    senders_seen: u64,
}

impl Inbox {
    pub fn new(neighbours: usize) -> io::Result<(Self, Address)> {
        let senders = neighbours * MAX_LANES;
        let (mapping, memory) = Mapping::shared(Pages::size(senders))?;
        let (bell, bell_handle) = Bell::shared()?;
        let pages = Pages { mapping, senders };
        let inbox = Self {
            pages,
            bell,
            readers: Vec::new(),
            senders_seen: 0,
        };
        Ok((
            inbox,
            Address {
                memory,
                bell: bell_handle,
            },
        ))
    }

    #[inline]
    fn meet_new_senders(&mut self) {
        let words = self.pages.words();
        let count = words[SENDER_COUNT].load(Acquire);
        if count == self.senders_seen {
            return;
        }
        self.senders_seen = count;
        for (sender, flag) in words[SENDER_FLAGS..][..self.pages.senders]
            .iter()
            .enumerate()
        {
            if flag.load(Relaxed) != 0 && self.readers.iter().all(|(known, _)| *known != sender) {
                self.readers.push((sender, Reader::default()));
            }
        }
    }

    /// Watches a lone sender's ring for a moment. A packet is seen sooner from here than by polling afresh, and
    /// the pauses leave more of the core to its other hardware thread.
    #[inline]
    pub(super) fn linger(&self) {
        let [(sender, reader)] = &self.readers[..] else {
            return;
        };
        let ring = self.pages.ring(*sender);
        for _ in 0..LINGERING {
            if reader.peek(ring).is_some() {
                return;
            }
            std::hint::spin_loop();
        }
    }

    /// Takes one packet from each sender that has one, and says whether any had.
    #[inline]
    pub(super) fn poll(&mut self, pool: &mut Pool, mut arrive: impl FnMut(Vec<u8>)) -> bool {
        self.meet_new_senders();
        let mut found = false;
        for (sender, reader) in &mut self.readers {
            let ring = self.pages.ring(*sender);
            if let Some(len) = reader.peek(ring) {
                let mut packet = pool.take();
                reader.pop(ring, len, &mut packet);
                arrive(packet);
                found = true;
            }
        }
        found
    }

    /// Whether it is safe to sleep on the bell.
    pub(super) fn arm(&mut self) -> bool {
        // Silencing is always followed by arming, so it cannot rob another sleeper of its ring.
        self.bell.silence();
        ring::arm(&self.pages.words()[ARMED]);
        self.meet_new_senders();
        self.readers
            .iter()
            .all(|(sender, reader)| reader.peek(self.pages.ring(*sender)).is_none())
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

/// One lane's ring in a neighbour's inbox.
pub(crate) struct Outlet {
    pages: Pages,
    bell: Bell,
    sender: usize,
    writer: Writer,
}

impl Outlet {
    /// `place` is this rank's among the `neighbours`, and `lane` the one that will send.
    pub(super) fn open(
        to: Address,
        neighbours: usize,
        place: usize,
        lane: usize,
    ) -> io::Result<Self> {
        let (senders, sender) = (neighbours * MAX_LANES, place * MAX_LANES + lane);
        let pages = Pages {
            mapping: Mapping::attach(to.memory, Pages::size(senders))?,
            senders,
        };
        let bell = Bell::attach(to.bell)?;
        pages.words()[SENDER_FLAGS + sender].store(1, Relaxed);
        pages.words()[SENDER_COUNT].fetch_add(1, Release);
        Ok(Self {
            pages,
            bell,
            sender,
            writer: Writer::default(),
        })
    }

    #[inline(always)]
    pub(super) fn send(&mut self, head: [&[u64]; 2], body: &[u8]) -> bool {
        let sent = self.writer.push(self.pages.ring(self.sender), head, body);
        if sent && ring::must_ring(&self.pages.words()[ARMED]) {
            self.bell.ring();
        }
        sent
    }
}
