//! Packets between ranks on one host. Each lane has an inbox with a ring for every possible sender.
//!
//! An inbox is sparse: a ring takes memory and address space, and is polled, only once its sender
//! has used it. A sender maps the header and its own ring, and no other.

mod ring;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use farside_common::mapping::{Handle, Mapping, SharedFile};

pub(crate) use ring::Word;
use ring::{Consumer, Producer};

use super::{Capabilities, Control, Inbound, Prepared, Readiness, Transport, unpack};
use crate::memory::Span;
use crate::os::event::{Descriptor, Doorbell};
use crate::setup::MAX_LANES;

const PACKET_SIZE: usize = 16 << 10;
const RING_WORDS: usize = ring::PREAMBLE + (128 << 10) / 8;
const BYTES_PER_POLL: usize = 2 << 10;
const SPINS: u32 = 8;

// The words of an inbox's header. The first two are written rarely and read all the time.
const ARMED: usize = 0;
const SENDER_COUNT: usize = 1;
/// A word for each rank, with a bit for each of its lanes that sends here.
const SENDER_FLAGS: usize = 16;
const _: () = assert!(MAX_LANES <= u64::BITS as usize);

/// Which ring of an inbox is whose.
#[derive(Clone, Copy)]
struct Senders {
    ranks: usize,
    /// The most that any of them has.
    lanes: usize,
    /// This rank's place among them, and this lane.
    own: (usize, usize),
}

impl Senders {
    fn number(self, (place, lane): (usize, usize)) -> usize {
        place * self.lanes + lane
    }

    fn ring_start(self, sender: usize) -> usize {
        (SENDER_FLAGS + self.ranks).next_multiple_of(16) + sender * RING_WORDS
    }

    fn inbox_size(self) -> usize {
        8 * self.ring_start(self.ranks * self.lanes)
    }

    fn map_header(self, inbox: &SharedFile) -> io::Result<Mapping> {
        inbox.map(0, 8 * self.ring_start(0))
    }

    fn map_ring(self, inbox: &SharedFile, sender: usize) -> io::Result<Ring> {
        inbox
            .map(8 * self.ring_start(sender), 8 * RING_WORDS)
            .map(Ring)
    }
}

#[inline(always)]
fn words(part: &Mapping) -> &[AtomicU64] {
    Span::of(part).atomics().expect("an inbox is made of words")
}

struct Ring(Mapping);

impl Ring {
    /// Its length is a constant, which saves checks of bounds on every packet.
    #[inline(always)]
    fn words(&self) -> &[AtomicU64] {
        &words(&self.0)[..RING_WORDS]
    }
}

/// A sender's ring in this lane's inbox.
struct Inlet {
    sender: usize,
    ring: Ring,
    consumer: Consumer,
}

impl Inlet {
    #[inline(always)]
    fn peek(&self) -> Option<usize> {
        self.consumer.peek(self.ring.words())
    }
}

/// This lane's ring in a peer's inbox.
struct Outlet {
    header: Mapping,
    ring: Ring,
    doorbell: Doorbell,
    producer: Producer,
}

impl Control for Senders {
    fn open_peer(&self, address: &[u8]) -> Result<Prepared, String> {
        let open = || {
            let [inbox, doorbell]: [Handle; 2] = bytemuck::try_pod_read_unaligned(address)
                .map_err(|_| io::Error::other("its address is malformed"))?;
            let inbox = SharedFile::open(inbox, self.inbox_size())?;
            io::Result::Ok(Outlet {
                header: self.map_header(&inbox)?,
                ring: self.map_ring(&inbox, self.number(self.own))?,
                doorbell: Doorbell::attach(doorbell)?,
                producer: Producer::default(),
            })
        };
        let outlet = open().map_err(|cause| format!("cannot open shared memory: {cause}"))?;
        let flags = &words(&outlet.header)[SENDER_FLAGS + self.own.0];
        flags.fetch_or(1 << self.own.1, Relaxed);
        words(&outlet.header)[SENDER_COUNT].fetch_add(1, Release);
        Ok(Box::new(outlet))
    }
}

pub(crate) struct Shm {
    senders: Senders,
    inbox: SharedFile,
    header: Mapping,
    doorbell: Doorbell,
    /// In the order of their senders.
    inlets: Vec<Inlet>,
    senders_seen: u64,
    outlets: Vec<Outlet>,
}

impl Shm {
    /// For `lane` of the rank at `place` among so many `local_peers`, which have up to `lanes`.
    /// Also returns its address.
    pub fn new(
        local_peers: usize,
        place: usize,
        (lane, lanes): (usize, usize),
    ) -> io::Result<(Self, Vec<u8>)> {
        let senders = Senders {
            ranks: local_peers,
            lanes,
            own: (place, lane),
        };
        let (inbox, inbox_handle) = SharedFile::create(senders.inbox_size())?;
        let (doorbell, doorbell_handle) = Doorbell::shared()?;
        let address = bytemuck::bytes_of(&[inbox_handle, doorbell_handle]).to_vec();
        let transport = Self {
            senders,
            header: senders.map_header(&inbox)?,
            inbox,
            doorbell,
            inlets: Vec::new(),
            senders_seen: 0,
            outlets: Vec::new(),
        };
        Ok((transport, address))
    }

    #[inline(always)]
    fn sender_count(&self) -> u64 {
        words(&self.header)[SENDER_COUNT].load(Acquire)
    }

    #[cold]
    fn add_inlets(&mut self) -> Result<(), String> {
        self.senders_seen = self.sender_count();
        let flags = &words(&self.header)[SENDER_FLAGS..][..self.senders.ranks];
        let senders = self.senders;
        let senders_of = |(place, lanes): (usize, &AtomicU64)| {
            let lanes = lanes.load(Relaxed);
            let flagged = (0..senders.lanes).filter(move |lane| lanes >> lane & 1 == 1);
            flagged.map(move |lane| senders.number((place, lane)))
        };
        for sender in flags.iter().enumerate().flat_map(senders_of) {
            if let Err(place) = self.inlets.binary_search_by_key(&sender, |it| it.sender) {
                let ring = self.senders.map_ring(&self.inbox, sender);
                let inlet = Inlet {
                    sender,
                    ring: ring.map_err(|cause| format!("cannot map shared memory: {cause}"))?,
                    consumer: Consumer::default(),
                };
                self.inlets.insert(place, inlet);
            }
        }
        Ok(())
    }

    /// Watches a lone sender's ring for a moment. A packet is seen sooner from here than by polling
    /// afresh, and the pauses leave more of the core to its other hardware thread.
    #[inline(always)]
    fn spin(&self) {
        if let [inlet] = &self.inlets[..] {
            for _ in 0..SPINS {
                if inlet.peek().is_some() {
                    return;
                }
                std::hint::spin_loop();
            }
        }
    }
}

impl Transport for Shm {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            packet_size: PACKET_SIZE,
            is_costly: false,
            needs_timer: false,
            needs_handshake: false,
            rma: None,
        }
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::new(self.senders)
    }

    fn add_peer(&mut self, peer: Prepared) -> Result<usize, String> {
        self.outlets.push(unpack(peer));
        Ok(self.outlets.len() - 1)
    }

    #[inline]
    fn send(&mut self, peer: usize, packet: &[u8]) -> Result<bool, String> {
        Ok(self.send_gathered(peer, [&[], &[]], packet))
    }

    #[inline(always)]
    fn send_gathered(&mut self, peer: usize, head: [&[u64]; 2], payload: &[u8]) -> bool {
        let outlet = &mut self.outlets[peer];
        let is_sent = outlet.producer.push(outlet.ring.words(), head, payload);
        if is_sent && ring::must_ring(&words(&outlet.header)[ARMED]) {
            outlet.doorbell.ring();
        }
        is_sent
    }

    /// Takes one packet from each sender that has one, or a few that are short.
    #[inline(always)]
    fn poll(&mut self, may_spin: bool, inbound: &mut Inbound) -> Result<bool, String> {
        if may_spin {
            self.spin();
        }
        if self.sender_count() != self.senders_seen {
            self.add_inlets()?;
        }
        let mut found = false;
        for Inlet { ring, consumer, .. } in &mut self.inlets {
            let (ring, mut taken) = (ring.words(), 0);
            while let Some(len) = consumer.peek(ring).filter(|_| taken < BYTES_PER_POLL) {
                taken += len.max(64);
                inbound.receive(
                    #[inline(always)]
                    |packet| consumer.pop(ring, len, packet),
                );
                found = true;
            }
        }
        Ok(found)
    }

    fn arm(&mut self) -> Readiness {
        // Clearing is always followed by arming, so it cannot rob another sleeper of its wake-up.
        self.doorbell.clear();
        ring::arm(&words(&self.header)[ARMED]);
        let has_new_sender = self.sender_count() != self.senders_seen;
        match has_new_sender || self.inlets.iter().any(|inlet| inlet.peek().is_some()) {
            true => Readiness::Ready,
            false => Readiness::Armed,
        }
    }

    fn descriptor(&self) -> io::Result<Option<Descriptor>> {
        Descriptor::duplicate(self.doorbell.descriptor()).map(Some)
    }
}
