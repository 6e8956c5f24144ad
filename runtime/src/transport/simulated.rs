//! A network in memory, on the simulated clock. A seed decides its delays, order and refusals.
//!
//! It keeps exactly the promises that its capabilities make, and is as hostile as it may be beyond
//! them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use farside_common::locked;
use fastrand::Rng;

use super::{
    AnyTransport, Capabilities, Direction, Inbound, PostError, Prepared, Readiness, RegionKey, Rma,
    RmaCapabilities, Transport, TransportEvent, unpack,
};
use crate::memory::{Memory, OwnedBuffer, Source, Span};
use crate::os::event::Descriptor;
use crate::os::simulated::{Readable, time};

/// How one network behaves.
#[derive(Clone, Copy)]
struct Conduct {
    capabilities: Capabilities,
    /// In nanoseconds. One thing in 50 takes up to 30 times as long.
    longest_delay: u64,
    /// Out of 100.
    refusals: u8,
}

/// What reaches an endpoint.
enum Delivery {
    Packet(Vec<u8>),
    Access(Access),
    /// A write or a read has ended. A read brings its data.
    Completion(Operation, Vec<u8>),
}

/// The initiator's side of a write or a read.
struct Operation {
    endpoint: usize,
    memory: Arc<dyn Memory>,
    offset: usize,
    context: u64,
}

/// The target's side.
struct Access {
    region: u64,
    offset: usize,
    len: usize,
    /// `None` for a read.
    data: Option<Vec<u8>>,
    /// `None` if the initiator is told without waiting for this.
    operation: Option<Operation>,
}

struct Port {
    rank: usize,
    queue: VecDeque<Delivery>,
    readable: Readable,
    is_armed: bool,
    is_closed: bool,
    /// Writes and reads whose end it has yet to report.
    transfers: usize,
    /// How many of its next packets are lost.
    losses: usize,
    /// The ports that a packet has come from.
    heard: BTreeSet<usize>,
    regions: BTreeMap<u64, Arc<dyn Memory>>,
}

struct Wires {
    conduct: Conduct,
    random: Rng,
    ports: Vec<Port>,
    /// By time and order of sending: the sender, the receiver, and what travels.
    in_flight: BTreeMap<(u64, u64), (usize, usize, Delivery)>,
    sent: u64,
    /// By sender and receiver: when the last write arrives.
    writes_arrive_at: BTreeMap<(usize, usize), u64>,
    /// Pairs of ranks, the lower first, between which everything is lost.
    cuts: BTreeSet<(usize, usize)>,
}

/// The network between all endpoints of one scope.
#[derive(Clone)]
pub(crate) struct SimulatedNetwork(Arc<Mutex<Wires>>);

impl SimulatedNetwork {
    /// One that `has_rma` stands for a provider, and the other for shared memory.
    pub fn new(random: &mut Rng, has_rma: bool) -> Self {
        let max_len = [5000, usize::MAX][random.usize(..2)];
        let is_software = random.bool();
        let rma = RmaCapabilities {
            is_software,
            needs_target: is_software || random.u8(..4) == 0,
            sends_follow_writes: random.bool(),
            reports_delivery: random.bool(),
            max_len,
            max_unregistered: [3000, max_len][random.usize(..2)],
            max_copied: [0, 3000][random.usize(..2)],
        };
        let conduct = Conduct {
            capabilities: Capabilities {
                packet_size: [*super::PACKET_SIZES.start(), 16 << 10, 65_472][random.usize(..3)],
                is_costly: has_rma,
                needs_timer: random.u8(..16) == 0,
                needs_handshake: has_rma && random.bool(),
                rma: has_rma.then_some(rma),
            },
            longest_delay: [1_000, 30_000, 500_000][random.usize(..3)],
            refusals: [0, 5, 40][random.usize(..3)],
        };
        Self(Arc::new(Mutex::new(Wires {
            conduct,
            random: random.fork(),
            ports: Vec::new(),
            in_flight: BTreeMap::new(),
            sent: 0,
            writes_arrive_at: BTreeMap::new(),
            cuts: BTreeSet::new(),
        })))
    }

    /// An endpoint for a lane of `rank`, and its address.
    pub fn open(&self, rank: usize) -> (AnyTransport, Vec<u8>) {
        let mut wires = locked(&self.0);
        let (network, port) = (self.clone(), wires.ports.len());
        wires.ports.push(Port {
            rank,
            queue: VecDeque::new(),
            readable: Readable::new().expect("the clock is simulated"),
            is_armed: false,
            is_closed: false,
            transfers: 0,
            losses: 0,
            heard: BTreeSet::new(),
            regions: BTreeMap::new(),
        });
        let transport = AnyTransport::Simulated(Simulated { network, port });
        (transport, port.to_ne_bytes().to_vec())
    }

    pub fn cut(&self, one: usize, other: usize) {
        locked(&self.0)
            .cuts
            .insert((one.min(other), one.max(other)));
    }

    /// Loses the next packet of each endpoint of `rank`, as a provider does that reconnects.
    pub fn lose_packets(&self, rank: usize) {
        let ports = &mut locked(&self.0).ports;
        (ports.iter_mut()).for_each(|port| port.losses += usize::from(port.rank == rank));
    }

    pub fn next_arrival(&self) -> Option<u64> {
        Some(locked(&self.0).in_flight.first_key_value()?.0.0)
    }

    /// Delivers what is next, and returns its sender, receiver and size.
    pub fn deliver(&self) -> [usize; 3] {
        let wires = &mut *locked(&self.0);
        let (_, (from, to, delivery)) =
            wires.in_flight.pop_first().expect("something is in flight");
        let (one, other) = (wires.ports[from].rank, wires.ports[to].rank);
        let size = match &delivery {
            Delivery::Packet(bytes) | Delivery::Completion(_, bytes) => bytes.len(),
            Delivery::Access(access) => access.len,
        };
        let is_lost =
            wires.ports[to].is_closed || wires.cuts.contains(&(one.min(other), one.max(other)));
        let has_adapter = (wires.conduct.capabilities.rma).is_some_and(|rma| !rma.needs_target);
        match delivery {
            _ if is_lost => {}
            Delivery::Access(access) if has_adapter => wires.access(to, access),
            delivery => {
                let port = &mut wires.ports[to];
                port.heard.insert(from);
                port.queue.push_back(delivery);
                if std::mem::take(&mut port.is_armed) {
                    port.readable.set(0);
                }
            }
        }
        [from, to, size]
    }
}

impl Wires {
    fn refuses(&mut self) -> bool {
        self.random.u8(..100) < self.conduct.refusals
    }

    fn may_lose_first_packets(&self, from: usize, to: usize) -> bool {
        self.conduct.capabilities.needs_handshake && !self.ports[from].heard.contains(&to)
    }

    /// Returns when it arrives.
    fn send(&mut self, from: usize, to: usize, delivery: Delivery) -> u64 {
        let longest = self.conduct.longest_delay * if self.random.u8(..50) == 0 { 30 } else { 1 };
        let mut arrival = time() + self.random.u64(..=longest);
        let is_ordered = (self.conduct.capabilities.rma).is_some_and(|it| it.sends_follow_writes);
        if is_ordered && matches!(delivery, Delivery::Packet(_)) {
            arrival = arrival.max(self.writes_arrive_at.get(&(from, to)).copied().unwrap_or(0));
        }
        self.sent += 1;
        self.in_flight
            .insert((arrival, self.sent), (from, to, delivery));
        arrival
    }

    fn access(&mut self, target: usize, access: Access) {
        let region = self.ports[target].regions.get(&access.region);
        let region = region.expect("RMA reached a region after it was removed");
        let (place, mut read) = (
            Span::of(&**region).part(access.offset, access.len),
            Vec::new(),
        );
        match access.data {
            Some(data) => place.copy_from(&data[..]),
            None => Source::from(place).append_to(&mut read),
        }
        if let Some(operation) = access.operation {
            self.send(
                target,
                operation.endpoint,
                Delivery::Completion(operation, read),
            );
        }
    }
}

/// One lane's endpoint.
pub(crate) struct Simulated {
    network: SimulatedNetwork,
    port: usize,
}

impl Simulated {
    fn wires(&self) -> MutexGuard<'_, Wires> {
        locked(&self.network.0)
    }
}

impl Transport for Simulated {
    fn capabilities(&self) -> Capabilities {
        self.wires().conduct.capabilities
    }

    fn add_peer(&mut self, peer: Prepared) -> Result<usize, String> {
        let address = unpack::<Vec<u8>>(peer).try_into();
        Ok(usize::from_ne_bytes(
            address.expect("it is a simulated address"),
        ))
    }

    fn send(&mut self, peer: usize, packet: &[u8]) -> Result<bool, String> {
        let mut wires = self.wires();
        assert!(packet.len() <= wires.conduct.capabilities.packet_size);
        let is_taken = !wires.refuses();
        if is_taken && wires.ports[self.port].losses > 0 {
            wires.ports[self.port].losses -= 1;
        } else if is_taken
            && !(wires.may_lose_first_packets(self.port, peer) && wires.random.u8(..20) == 0)
        {
            wires.send(self.port, peer, Delivery::Packet(packet.to_vec()));
        }
        Ok(is_taken)
    }

    fn send_gathered(&mut self, peer: usize, head: [&[u64]; 2], payload: &[u8]) -> bool {
        let [first, second] = head.map(bytemuck::cast_slice);
        let padding = &[0; 8][..payload.len().wrapping_neg() % 8];
        // Like libfabric, it leaves some lengths to the queue.
        !(100..1000).contains(&payload.len())
            && self.send(peer, &[first, second, payload, padding].concat()) == Ok(true)
    }

    fn add_region(&mut self, id: u64, region: Prepared) -> Result<RegionKey, String> {
        self.wires().ports[self.port]
            .regions
            .insert(id, unpack(region));
        Ok([id, self.port as u64])
    }

    fn remove_region(&mut self, id: u64) -> Option<Prepared> {
        Some(Box::new(self.wires().ports[self.port].regions.remove(&id)))
    }

    fn post(&mut self, peer: usize, rma: Rma<'_>) -> Result<bool, PostError> {
        let mut wires = self.wires();
        assert_eq!(rma.key[1], peer as u64, "the key is another lane's");
        assert!(!wires.may_lose_first_packets(self.port, peer));
        let limits = wires.conduct.capabilities.rma.unwrap();
        assert!(
            rma.len
                <= rma
                    .region
                    .map_or(limits.max_unregistered, |_| limits.max_len)
        );
        if wires.refuses() {
            // A shortage that passes once other transfers have ended.
            return match wires.ports[self.port].transfers > 0 && wires.random.bool() {
                true => Err(PostError::Shortage("no buffer".into())),
                false => Ok(false),
            };
        }
        wires.ports[self.port].transfers += 1;
        let mut operation = Some(Operation {
            endpoint: self.port,
            memory: rma.memory.clone(),
            offset: rma.local_offset,
            context: rma.context,
        });
        if let Some(early) = operation.take_if(|_| rma.direction == Direction::Write) {
            wires.send(
                self.port,
                self.port,
                Delivery::Completion(early, Vec::new()),
            );
        }
        let data = (rma.direction != Direction::Read).then(|| {
            let (source, mut data) = (Span::of(&**rma.memory), Vec::new());
            Source::from(source.part(rma.local_offset, rma.len)).append_to(&mut data);
            data
        });
        let access = Access {
            region: rma.key[0],
            offset: rma.remote_offset,
            len: rma.len,
            data,
            operation,
        };
        let arrival = wires.send(self.port, peer, Delivery::Access(access));
        if rma.direction != Direction::Read {
            let last = wires.writes_arrive_at.entry((self.port, peer)).or_default();
            *last = arrival.max(*last);
        }
        Ok(true)
    }

    fn write_copy(
        &mut self,
        peer: usize,
        data: &[u8],
        to: (RegionKey, usize),
        context: u64,
    ) -> bool {
        assert!(data.len() <= self.capabilities().rma.unwrap().max_copied);
        let memory: Arc<dyn Memory> = OwnedBuffer::share(data.to_vec());
        let rma = Rma {
            direction: Direction::WriteAndDeliver,
            memory: &memory,
            region: None,
            local_offset: 0,
            key: to.0,
            remote_offset: to.1,
            len: data.len(),
            context,
        };
        matches!(self.post(peer, rma), Ok(true))
    }

    fn poll(&mut self, _: bool, inbound: &mut Inbound) -> Result<bool, String> {
        let mut wires = self.wires();
        let count = match wires.ports[self.port].queue.len() {
            0 => 0,
            waiting => wires.random.usize(1..=waiting),
        };
        for _ in 0..count {
            match wires.ports[self.port]
                .queue
                .pop_front()
                .expect("it was counted")
            {
                Delivery::Packet(packet) => inbound.receive(|buffer| *buffer = packet),
                Delivery::Access(access) => wires.access(self.port, access),
                Delivery::Completion(
                    Operation {
                        memory,
                        offset,
                        context,
                        ..
                    },
                    read,
                ) => {
                    Span::of(&*memory)
                        .part(offset, read.len())
                        .copy_from(&read[..]);
                    wires.ports[self.port].transfers -= 1;
                    let failure = None;
                    inbound.report(TransportEvent::Transferred { context, failure });
                }
            }
        }
        Ok(count > 0)
    }

    fn arm(&mut self) -> Readiness {
        let mut wires = self.wires();
        let has_descriptor = !wires.conduct.capabilities.needs_timer;
        let port = &mut wires.ports[self.port];
        port.readable.take();
        port.is_armed = has_descriptor;
        match port.queue.is_empty() {
            false => Readiness::Ready,
            true if has_descriptor => Readiness::Armed,
            true => Readiness::Unknown,
        }
    }

    fn descriptor(&self) -> io::Result<Option<Descriptor>> {
        let readable = self.wires().ports[self.port].readable.clone();
        Ok(Some(Descriptor::Simulated(readable)))
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        let port = &mut self.wires().ports[self.port];
        (port.is_closed, port.queue, port.regions) = (true, VecDeque::new(), BTreeMap::new());
    }
}
