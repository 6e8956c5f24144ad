//! Many ranks in one thread, on a network that delivers in a seeded random order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::collective::communicator::Communicator;
use crate::collective::instance::{Collective, Network};
use crate::collective::matching::MatchTable;
use crate::collective::signature::Signature;
use crate::collective::{ExchangeMemory, Exposure, RemoteWrite};
use crate::memory::{Buffer, Span};
use crate::{Error, Result};
use farside_common::error;

pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub envelope: [u64; 4],
    pub data: Vec<u8>,
    /// The write that it follows.
    write: Option<Write>,
}

/// It reads its source only when it lands, and then tells its sender.
struct Write {
    source: Arc<dyn Buffer>,
    bytes: std::ops::Range<usize>,
    key: u64,
    offset: usize,
    sent: [u64; 4],
}

#[derive(Clone, Default)]
pub struct Tally {
    pub messages: usize,
    pub bytes: usize,
    /// Those of `bytes` that went to another host.
    pub remote_bytes: usize,
}

#[derive(Default)]
struct Wires {
    in_flight: Vec<Packet>,
    tallies: Vec<Tally>,
    /// Whom each rank watches, once for each guard.
    watches: Vec<Vec<usize>>,
    /// What each rank knows to have failed.
    failures: Vec<Vec<(usize, Error)>>,
    exposed: BTreeMap<u64, Arc<dyn Buffer>>,
    exposures: u64,
}

struct Shared {
    tables: Vec<MatchTable>,
    memories: Vec<ExchangeMemory>,
    hosts: Vec<usize>,
    /// One in so many registrations fails.
    refusal_period: u64,
    wires: Mutex<Wires>,
}

#[derive(Clone)]
pub struct Node {
    rank: usize,
    shared: Arc<Shared>,
}

pub struct Watch(Node, usize);

impl Drop for Watch {
    fn drop(&mut self) {
        let watches = &mut self.0.shared.wires.lock().unwrap().watches[self.0.rank];
        watches.swap_remove(watches.iter().position(|&rank| rank == self.1).unwrap());
    }
}

impl Node {
    fn queue(
        &self,
        to: usize,
        envelope: [u64; 4],
        data: &[u8],
        write: Option<Write>,
    ) -> Result<()> {
        self.first_failure(&[to]).map_or(Ok(()), Err)?;
        let mut wires = self.shared.wires.lock().unwrap();
        let tally = &mut wires.tallies[self.rank];
        let len = data.len() + write.as_ref().map_or(0, |it| it.bytes.len());
        tally.messages += 1;
        tally.bytes += len;
        tally.remote_bytes += len * usize::from(self.host_of(to) != self.host_of(self.rank));
        let (from, data) = (self.rank, data.to_vec());
        wires.in_flight.push(Packet {
            from,
            to,
            envelope,
            data,
            write,
        });
        Ok(())
    }
}

impl Network for Node {
    // Low, so that little data takes the schedules for large data.
    const SMALL: usize = 512;

    type Watch = Watch;

    fn matching(&self) -> &MatchTable {
        &self.shared.tables[self.rank]
    }

    fn send(&self, to: usize, envelope: [u64; 4], data: &[u8]) -> Result<()> {
        self.queue(to, envelope, data, None)
    }

    fn host_of(&self, rank: usize) -> usize {
        self.shared.hosts[rank]
    }

    fn exchange_memory(&self) -> &ExchangeMemory {
        &self.shared.memories[self.rank]
    }

    fn expose(&self, memory: &Arc<dyn Buffer>) -> Option<Exposure> {
        let mut wires = self.shared.wires.lock().unwrap();
        wires.exposures += 1;
        let id = Some(wires.exposures).filter(|it| it % self.shared.refusal_period > 0)?;
        wires.exposed.insert(id, memory.clone());
        Some(Exposure { id, key: [id, 0] })
    }

    fn conceal(&self, exposure: Exposure) {
        self.shared
            .wires
            .lock()
            .unwrap()
            .exposed
            .remove(&exposure.id)
            .unwrap();
    }

    fn write(&self, to: usize, write: RemoteWrite<'_>) -> Result<()> {
        let [written, sent] = write.envelopes;
        let (source, bytes, offset) = (write.source.clone(), write.bytes, write.offset);
        self.queue(
            to,
            written,
            &[],
            Some(Write {
                source,
                bytes,
                key: write.key[0],
                offset,
                sent,
            }),
        )
    }

    fn largest_piece(&self, to: usize) -> usize {
        900 + 50 * (to % 3)
    }

    fn watch(&self, rank: usize) -> Watch {
        self.shared.wires.lock().unwrap().watches[self.rank].push(rank);
        Watch(self.clone(), rank)
    }

    fn first_failure(&self, ranks: &[usize]) -> Option<Error> {
        let failures = &self.shared.wires.lock().unwrap().failures[self.rank];
        let failure = failures.iter().find(|(rank, _)| ranks.contains(rank));
        failure.map(|(_, error)| error.clone())
    }
}

/// Where a collective's result will be.
pub struct Outcome<T>(Arc<Mutex<Option<Result<T>>>>);

impl<T> Outcome<T> {
    #[track_caller]
    pub fn take(&self) -> Result<T> {
        self.0.lock().unwrap().take().expect("the collective hangs")
    }
}

pub struct Simulation {
    shared: Arc<Shared>,
    pub worlds: Vec<Arc<Communicator>>,
    pub random: fastrand::Rng,
    /// Pairs between which nothing passes.
    pub cuts: Vec<(usize, usize)>,
    /// Writes that found no exposed memory.
    pub stray_writes: usize,
}

impl Simulation {
    /// Each rank has a host of its own.
    pub fn new(size: usize, seed: u64) -> Self {
        Self::on_hosts((0..size).collect(), u64::MAX, seed)
    }

    /// The seed chooses how ranks share hosts, and whether registrations fail.
    pub fn mixed(size: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (way, count) = (random.usize(..5), random.usize(2..5));
        let hosts =
            (0..size).map(|rank| [0, rank, rank / count, rank % count, random.usize(..count)][way]);
        Self::on_hosts(
            hosts.collect(),
            [1, 3, u64::MAX, u64::MAX][random.usize(..4)],
            seed,
        )
    }

    pub fn on_hosts(hosts: Vec<usize>, refusal_period: u64, seed: u64) -> Self {
        let size = hosts.len();
        let wires = Wires {
            tallies: vec![Tally::default(); size],
            watches: vec![Vec::new(); size],
            failures: vec![Vec::new(); size],
            ..Wires::default()
        };
        Self {
            shared: Arc::new(Shared {
                tables: (0..size).map(|_| MatchTable::new(size)).collect(),
                memories: (0..size).map(|_| ExchangeMemory::new::<Node>()).collect(),
                hosts,
                refusal_period,
                wires: Mutex::new(wires),
            }),
            worlds: (0..size)
                .map(|rank| Arc::new(Communicator::world(rank, size)))
                .collect(),
            random: fastrand::Rng::with_seed(seed),
            cuts: Vec::new(),
            stray_writes: 0,
        }
    }

    pub fn matching(&self, rank: usize) -> &MatchTable {
        &self.shared.tables[rank]
    }

    pub fn tallies(&self) -> Vec<Tally> {
        self.shared.wires.lock().unwrap().tallies.clone()
    }

    /// The member that owns `communicator` enters a collective.
    pub fn enter<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        communicator: &Arc<Communicator>,
        signature: Signature,
        schedule: impl FnOnce(Collective<Node>) -> F + Send + 'static,
    ) -> Outcome<T> {
        let node = Node {
            rank: communicator.members[communicator.rank],
            shared: self.shared.clone(),
        };
        let result = Arc::new(Mutex::new(None));
        let outcome = Outcome(result.clone());
        Collective::new(node, communicator, signature).run(schedule, move |done| {
            *result.lock().unwrap() = Some(done);
        });
        outcome
    }

    /// All ranks call `enter`, in a random order and with deliveries in between.
    pub fn everyone<T>(&mut self, enter: impl Fn(&Self, usize) -> T) -> Vec<T> {
        let mut order: Vec<_> = (0..self.worlds.len()).collect();
        self.random.shuffle(&mut order);
        let mut entered = Vec::new();
        for rank in order {
            entered.push((rank, enter(self, rank)));
            while self.random.bool() && self.step(|_| {}) {}
        }
        entered.sort_by_key(|&(rank, _)| rank);
        entered.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Delivers one message, after showing it to `tamper`. Returns false if there is none.
    pub fn step(&mut self, tamper: impl FnOnce(&mut Packet)) -> bool {
        let mut wires = self.shared.wires.lock().unwrap();
        if wires.in_flight.is_empty() {
            return false;
        }
        let chosen = self.random.usize(..wires.in_flight.len());
        let mut packet = wires.in_flight.swap_remove(chosen);
        let (from, to) = (packet.from, packet.to);
        if !self.cuts.contains(&(from, to)) && !self.cuts.contains(&(to, from)) {
            drop(wires);
            tamper(&mut packet);
            self.deliver(packet);
        }
        true
    }

    fn deliver(
        &mut self,
        Packet {
            from,
            to,
            envelope,
            data,
            write,
        }: Packet,
    ) {
        if let Some(Write {
            source,
            bytes,
            key,
            offset,
            sent,
        }) = write
        {
            let mut wires = self.shared.wires.lock().unwrap();
            match wires
                .exposed
                .get(&key)
                .and_then(|it| Span::of(&**it).get(offset, bytes.len()))
            {
                Some(place) => place.copy_from(Span::of(&*source).part(bytes.start, bytes.len())),
                None => self.stray_writes += 1,
            }
            wires.in_flight.push(Packet {
                from,
                to: from,
                envelope: sent,
                data: Vec::new(),
                write: None,
            });
        }
        self.matching(to).deliver(from, envelope, data.into());
    }

    /// Nothing is left of any collective, but a landing for each rank.
    pub fn is_clean(&self) -> bool {
        let (size, exposed) = (
            self.worlds.len(),
            self.shared.wires.lock().unwrap().exposed.len(),
        );
        (0..size).all(|rank| self.matching(rank).is_empty())
            && exposed <= size
            && self.stray_writes == 0
    }

    /// Delivers messages a generation at a time, and returns how many generations there were.
    pub fn count_steps(&mut self) -> usize {
        let shared = self.shared.clone();
        let next = || std::mem::take(&mut shared.wires.lock().unwrap().in_flight);
        let generations = std::iter::repeat_with(next).take_while(|packets| !packets.is_empty());
        generations
            .map(|all| all.into_iter().for_each(|it| self.deliver(it)))
            .count()
    }

    /// Runs until nothing moves. Only a rank that watches across a cut notices it.
    pub fn settle(&mut self) {
        loop {
            while self.step(|_| {}) {}
            let wires = self.shared.wires.lock().unwrap();
            let mut pairs = self.cuts.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
            let Some((watcher, rank)) = pairs.find(|&(a, b)| wires.watches[a].contains(&b)) else {
                return;
            };
            drop(wires);
            let error = error::unreachable(
                rank,
                format!("host{rank}"),
                format!("rank {watcher} heard nothing"),
            );
            self.tell(watcher, rank, error);
        }
    }

    /// `listener` learns that `rank` has failed.
    pub fn tell(&self, listener: usize, rank: usize, error: Error) {
        self.shared.wires.lock().unwrap().failures[listener].push((rank, error.clone()));
        self.matching(listener).fail_teams_with(&[rank], &error);
    }
}
