//! Packets between ranks on one host. Each lane has an inbox with a ring for every possible sender.
//!
//! An inbox is sparse: a ring takes memory, and is polled, only once its sender has used it.

mod ring;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use farside_common::mapping::{Handle, Mapping};

pub(crate) use ring::Word;
use ring::{Consumer, Producer};

use super::{Capabilities, Control, Inbound, Prepared, Readiness, Transport, unpack};
use crate::memory::Span;
use crate::os::event::{Descriptor, Doorbell};
use crate::setup::MAX_LANES;

const PACKET_SIZE: usize = 16 << 10;
const RING_WORDS: usize = ring::PREAMBLE + (128 << 10) / 8;
const SPINS: u32 = 8;

// An inbox begins with these words. The first two are written rarely and read all the time.
const ARMED: usize = 0;
const SENDER_COUNT: usize = 1;
const SENDER_FLAGS: usize = 16;

/// Which ring of an inbox is whose.
#[derive(Clone, Copy)]
struct Senders {
    count: usize,
    /// This lane's place among them.
    own: usize,
}

impl Senders {
    #[inline(always)]
    fn ring_start(self, sender: usize) -> usize {
        (SENDER_FLAGS + self.count).next_multiple_of(16) + sender * RING_WORDS
    }

    fn inbox_size(self) -> usize {
        8 * self.ring_start(self.count)
    }

    #[inline(always)]
    fn ring(self, inbox: &Mapping, sender: usize) -> &[AtomicU64] {
        &words(inbox)[self.ring_start(sender)..][..RING_WORDS]
    }
}

#[inline(always)]
fn words(inbox: &Mapping) -> &[AtomicU64] {
    Span::of(inbox).atomics().expect("pages are aligned")
}

/// This lane's ring in a peer's inbox.
struct Outlet {
    inbox: Mapping,
    doorbell: Doorbell,
    producer: Producer,
}

impl Control for Senders {
    fn open_peer(&self, address: &[u8]) -> Result<Prepared, String> {
        let open = || {
            let [inbox, doorbell]: [Handle; 2] = bytemuck::try_pod_read_unaligned(address)
                .map_err(|_| io::Error::other("its address is malformed"))?;
            io::Result::Ok(Outlet {
                inbox: Mapping::attach(inbox, self.inbox_size())?,
                doorbell: Doorbell::attach(doorbell)?,
                producer: Producer::default(),
            })
        };
        let outlet =
            open().map_err(|cause| format!("its shared memory cannot be opened: {cause}"))?;
        words(&outlet.inbox)[SENDER_FLAGS + self.own].store(1, Relaxed);
        words(&outlet.inbox)[SENDER_COUNT].fetch_add(1, Release);
        Ok(Box::new(outlet))
    }
}

pub(crate) struct Shm {
    senders: Senders,
    inbox: Mapping,
    doorbell: Doorbell,
    consumers: Vec<(usize, Consumer)>,
    senders_seen: u64,
    outlets: Vec<Outlet>,
}

impl Shm {
    /// For `lane` of the rank at `place` among so many `local_peers`. Also returns its address.
    pub fn new(local_peers: usize, place: usize, lane: usize) -> io::Result<(Self, Vec<u8>)> {
        let senders = Senders {
            count: local_peers * MAX_LANES,
            own: place * MAX_LANES + lane,
        };
        let (inbox, inbox_handle) = Mapping::shared(senders.inbox_size())?;
        let (doorbell, doorbell_handle) = Doorbell::shared()?;
        let address = bytemuck::bytes_of(&[inbox_handle, doorbell_handle]).to_vec();
        let transport = Self {
            senders,
            inbox,
            doorbell,
            consumers: Vec::new(),
            senders_seen: 0,
            outlets: Vec::new(),
        };
        Ok((transport, address))
    }

    #[inline(always)]
    fn find_new_senders(&mut self) {
        let count = words(&self.inbox)[SENDER_COUNT].load(Acquire);
        if count != self.senders_seen {
            self.senders_seen = count;
            self.add_consumers();
        }
    }

    #[cold]
    fn add_consumers(&mut self) {
        let flags = &words(&self.inbox)[SENDER_FLAGS..][..self.senders.count];
        for sender in (0..flags.len()).filter(|&sender| flags[sender].load(Relaxed) != 0) {
            if let Err(place) = self.consumers.binary_search_by_key(&sender, |it| it.0) {
                self.consumers.insert(place, (sender, Consumer::default()));
            }
        }
    }

    /// Watches a lone sender's ring for a moment. A packet is seen sooner from here than by polling
    /// afresh, and the pauses leave more of the core to its other hardware thread.
    #[inline(always)]
    fn spin(&self) {
        if let [(sender, consumer)] = &self.consumers[..] {
            let ring = self.senders.ring(&self.inbox, *sender);
            for _ in 0..SPINS {
                if consumer.peek(ring).is_some() {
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
        let ring = self.senders.ring(&outlet.inbox, self.senders.own);
        let is_sent = outlet.producer.push(ring, head, payload);
        if is_sent && ring::must_ring(&words(&outlet.inbox)[ARMED]) {
            outlet.doorbell.ring();
        }
        is_sent
    }

    /// Takes one packet from each sender that has one.
    #[inline(always)]
    fn poll(&mut self, may_spin: bool, inbound: &mut Inbound) -> Result<bool, String> {
        if may_spin {
            self.spin();
        }
        self.find_new_senders();
        let mut found = false;
        for (sender, consumer) in &mut self.consumers {
            let ring = self.senders.ring(&self.inbox, *sender);
            if let Some(len) = consumer.peek(ring) {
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
        ring::arm(&words(&self.inbox)[ARMED]);
        self.find_new_senders();
        let has_packet = |(sender, consumer): &(usize, Consumer)| {
            (consumer.peek(self.senders.ring(&self.inbox, *sender))).is_some()
        };
        match self.consumers.iter().any(has_packet) {
            true => Readiness::Ready,
            false => Readiness::Armed,
        }
    }

    fn descriptor(&self) -> io::Result<Option<Descriptor>> {
        Descriptor::duplicate(self.doorbell.descriptor()).map(Some)
    }
}
