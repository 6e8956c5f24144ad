//! Many ranks in one thread, on a network that delivers in a seeded random order.

use std::sync::{Arc, Mutex};

use crate::collective::communicator::Communicator;
use crate::collective::instance::{Collective, Network};
use crate::collective::mailbox::Mailbox;
use crate::collective::signature::Signature;
use crate::{Error, Result};
use farside_common::error;

pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub envelope: [u64; 4],
    pub data: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub messages: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Wires {
    in_flight: Vec<Packet>,
    tallies: Vec<Tally>,
    /// Whom each rank watches, once for each guard.
    watches: Vec<Vec<usize>>,
    /// What each rank knows to have failed.
    failures: Vec<Vec<(usize, Error)>>,
}

struct Shared {
    mailboxes: Vec<Mailbox>,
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

impl Network for Node {
    // Low, so that little data takes the schedules for large data.
    const SMALL: usize = 512;

    type Watch = Watch;

    fn mailbox(&self) -> &Mailbox {
        &self.shared.mailboxes[self.rank]
    }

    fn send(&self, to: usize, envelope: [u64; 4], data: &[u8]) -> Result<()> {
        assert_ne!(to, self.rank);
        self.first_failure(&[to]).map_or(Ok(()), Err)?;
        let mut wires = self.shared.wires.lock().unwrap();
        let tally = &mut wires.tallies[self.rank];
        tally.messages += 1;
        tally.bytes += data.len();
        let packet = Packet {
            from: self.rank,
            to,
            envelope,
            data: data.to_vec(),
        };
        wires.in_flight.push(packet);
        Ok(())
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
}

impl Simulation {
    pub fn new(size: usize, seed: u64) -> Self {
        let wires = Wires {
            in_flight: Vec::new(),
            tallies: vec![Tally::default(); size],
            watches: vec![Vec::new(); size],
            failures: vec![Vec::new(); size],
        };
        Self {
            shared: Arc::new(Shared {
                mailboxes: (0..size).map(|_| Mailbox::new(size)).collect(),
                wires: Mutex::new(wires),
            }),
            worlds: (0..size)
                .map(|rank| Arc::new(Communicator::world(rank, size)))
                .collect(),
            random: fastrand::Rng::with_seed(seed),
            cuts: Vec::new(),
        }
    }

    pub fn mailbox(&self, rank: usize) -> &Mailbox {
        &self.shared.mailboxes[rank]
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
            self.mailbox(to)
                .deliver(from, packet.envelope, packet.data.into());
        }
        true
    }

    /// Delivers messages a generation at a time, and returns how many generations there were.
    pub fn count_steps(&self) -> usize {
        let next = || std::mem::take(&mut self.shared.wires.lock().unwrap().in_flight);
        let generations = std::iter::repeat_with(next).take_while(|packets| !packets.is_empty());
        let deliver = |packets: Vec<Packet>| {
            for packet in packets {
                self.mailbox(packet.to)
                    .deliver(packet.from, packet.envelope, packet.data.into());
            }
        };
        generations.map(deliver).count()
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
        self.mailbox(listener).fail_teams_with(&[rank], &error);
    }
}
