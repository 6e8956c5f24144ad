//! Whole ranks, stepped by one thread over the simulated transport and clock.
//!
//! Only the network, the launcher and the scheduler are simulated. Programs use the public API, and
//! run through the real lanes, progress, collectives, termination detection and failure detector.
//! A seed decides everything, so a run replays exactly.

mod launcher;
mod ledger;
mod program;
mod rank;
mod regroup;
mod sharing;
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use farside_common::mapping::Mapping;
use fastrand::Rng;

use crate::collective::SharedBarrier;
use crate::os::event::nanoseconds;
use crate::os::simulated::{set_time, time};
use crate::runtime::Parts;
use crate::setup::{Address, Topology};
use crate::transport::Transports;
use crate::transport::simulated::SimulatedNetwork;
use crate::{Info, WaitMode};
use launcher::SimulatedLauncher;
use ledger::{Ledger, Recovery};
use rank::SimulatedRank;

const MILLISECOND: u64 = 1_000_000;
const START: u64 = 1000 * MILLISECOND;
/// Short enough that healthy runs probe, and that waits for a frozen rank end.
const PEER_TIMEOUT: Duration = Duration::from_millis(800);
/// So long that no tick of the watchdog comes to make up for a missed wake-up.
const NO_PEER_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// A run that has not ended after so much simulated time is stuck.
const DEADLINE: u64 = 20_000 * MILLISECOND;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Incident {
    Kill(usize),
    /// For so many nanoseconds.
    Freeze(usize, u64),
    Cut(usize, usize),
    /// The next packet that the rank sends from each lane to another host.
    Lose(usize),
    StopLauncher(u64),
}

/// How a run went.
#[derive(Debug, PartialEq)]
struct Trace {
    /// Of every step and delivery, with its time.
    digest: u64,
    /// By rank: what its program returned. `None` if it never did.
    results: Vec<Option<crate::Result<()>>>,
    /// By rank: whether it was killed, or frozen for good.
    is_gone: Vec<bool>,
    /// Each incident, with its time.
    incidents: Vec<(u64, Incident)>,
    ended_at: u64,
    recovery: Recovery,
}

/// What may go wrong in a run.
#[derive(Clone, Copy, PartialEq)]
enum Faults {
    None,
    KillsFreezesAndCuts,
    /// Two hosts, whose link loses a few packets and then carries on.
    Losses,
}

struct Simulation {
    random: Rng,
    ranks: Vec<SimulatedRank>,
    /// For local peers, and for the rest.
    networks: [SimulatedNetwork; 2],
    port_owners: [Vec<usize>; 2],
    launcher: SimulatedLauncher,
    /// Each with the step before which it happens, the last first.
    incidents: Vec<(u64, Incident)>,
    ledger: Ledger,
    digest: DefaultHasher,
}

impl Simulation {
    /// Call it on a fresh thread, as progress keeps state for each.
    fn new(seed: u64, faults: Faults) -> Self {
        set_time(START);
        let mut random = Rng::with_seed(seed);
        let size = random.usize(2..=16);
        let (size, hosts) = match faults {
            Faults::Losses => (2, 2),
            _ => (
                size,
                [1, size, size, random.usize(1..=size)][random.usize(..4)],
            ),
        };
        let most_lanes = random.usize(1..=3);
        let shape: Vec<_> = (0..size)
            .map(|rank| (rank % hosts, random.usize(1..=most_lanes)))
            .collect();
        let peer_timeout = match faults != Faults::None || random.bool() {
            true => PEER_TIMEOUT,
            false => NO_PEER_TIMEOUT,
        };
        let networks = [false, true].map(|has_rma| SimulatedNetwork::new(&mut random, has_rma));
        let (ledger, program_seed) = (Ledger::new(size), random.u64(..));
        let (mut ranks, mut addresses, mut barrier) = (Vec::new(), Vec::new(), None);
        let mut port_owners = [Vec::new(), Vec::new()];
        for rank in 0..size {
            let info = settings(&mut random, shape[rank].1, peer_timeout);
            let topology = Topology::simulated(rank, &shape, info);
            let is_needed = [topology.local_peers.len() > 1, hosts > 1];
            let mut open_lane = |_| {
                let [(local, local_address), (remote, remote_address)] = [0, 1].map(|scope| {
                    port_owners[scope].extend(is_needed[scope].then_some(rank));
                    is_needed[scope].then(|| networks[scope].open(rank)).unzip()
                });
                let address = Address {
                    description: format!("port {rank}"),
                    local: local_address.unwrap_or_default(),
                    remote: remote_address.unwrap_or_default(),
                };
                (Transports::new(local, remote), address)
            };
            let lanes: Vec<_> = (0..shape[rank].1).map(&mut open_lane).collect();
            addresses.push(lanes.iter().map(|lane| lane.1.clone()).collect());
            let barrier = SharedBarrier::size(&topology).map(|len| {
                let (_, handle) = barrier.get_or_insert_with(|| Mapping::shared(len).unwrap());
                Mapping::attach(*handle, len).unwrap()
            });
            let parts = |handlers| Parts {
                topology,
                lanes,
                barrier,
                handlers,
            };
            let builder = program::handlers(&ledger);
            let main = |job, tasks| {
                program::run(
                    job,
                    tasks,
                    ledger.clone(),
                    (program_seed, faults != Faults::KillsFreezesAndCuts),
                )
            };
            ranks.push(SimulatedRank::new(builder, parts, main));
        }
        Self {
            incidents: incidents(&mut random, size, faults),
            launcher: SimulatedLauncher::new(addresses, random.fork()),
            random,
            ranks,
            networks,
            port_owners,
            ledger,
            digest: DefaultHasher::new(),
        }
    }

    fn run(mut self) -> Trace {
        let mut incidents = Vec::new();
        for step in 0.. {
            while let Some((_, incident)) = self.incidents.pop_if(|(due, _)| *due <= step) {
                self.suffer(incident);
                incidents.push((time(), incident));
            }
            if self.ranks.iter().all(SimulatedRank::has_ended) || !self.step() {
                break;
            }
        }
        for (rank, it) in self
            .ranks
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.has_ended())
        {
            println!("rank {rank} is stuck in {:#?}", it.stall_report());
        }
        let is_gone = self.ranks.iter().map(SimulatedRank::is_gone).collect();
        let results = self.ranks.drain(..).map(SimulatedRank::end).collect();
        Trace {
            is_gone,
            incidents,
            ended_at: time(),
            recovery: self.ledger.clear(),
            digest: self.digest.finish(),
            results,
        }
    }

    fn suffer(&mut self, incident: Incident) {
        incident.hash(&mut self.digest);
        match incident {
            Incident::Kill(rank) => {
                let votes = self.ranks[rank].kill();
                self.launcher.report_death(rank, &votes);
            }
            Incident::Freeze(rank, length) => {
                self.ranks[rank].freeze(time().saturating_add(length))
            }
            Incident::Cut(one, other) => self.networks.iter().for_each(|it| it.cut(one, other)),
            Incident::Lose(rank) => self.networks[1].lose_packets(rank),
            Incident::StopLauncher(length) => self.launcher.stop(time() + length),
        }
    }

    /// Moves the clock to the next thing that is due, and does it. Returns false at the deadline.
    fn step(&mut self) -> bool {
        let arrivals = self.networks.each_ref().map(SimulatedNetwork::next_arrival);
        let others = arrivals.into_iter().chain([self.launcher.next_answer()]);
        let next_step = self.ranks.iter().map(SimulatedRank::ready_at);
        let next = others.flatten().chain(next_step).min().unwrap_or(u64::MAX);
        let now = next.max(time());
        if now > START + DEADLINE {
            return false;
        }
        set_time(now);
        now.hash(&mut self.digest);
        if let Some(scope) = arrivals
            .iter()
            .position(|at| at.is_some_and(|at| at <= now))
        {
            let delivery @ [_, to, _] = self.networks[scope].deliver();
            delivery.hash(&mut self.digest);
            self.ranks[self.port_owners[scope][to]].look_again();
        } else if self.launcher.next_answer().is_some_and(|at| at <= now) {
            let (rank, answer) = self.launcher.take_answer();
            self.ranks[rank].hear(answer);
        } else {
            let is_ready = |&rank: &usize| self.ranks[rank].ready_at() <= now;
            let ready: Vec<_> = (0..self.ranks.len()).filter(is_ready).collect();
            let rank = ready[self.random.usize(..ready.len())];
            (rank, self.ranks[rank].step(&mut self.random)).hash(&mut self.digest);
            for request in self.ranks[rank].take_requests() {
                self.launcher.serve(rank, request);
            }
        }
        true
    }
}

/// Ranks of one job may differ in all of these but the timeout.
fn settings(random: &mut Rng, lanes: usize, peer_timeout: Duration) -> Info {
    Info {
        offline: None,
        provider: None,
        libfabric: None,
        interface: None,
        address: None,
        shm: true,
        wait: match random.u8(..32) {
            0 => WaitMode::Adaptive,
            _ => WaitMode::Sleep,
        },
        lanes,
        coalesce: random.u8(..4) > 0,
        peer_timeout,
        credits: [1, 2, 5, 32][random.usize(..4)],
    }
}

/// A healthy run may have a rank that pauses briefly, or a launcher that stops for long.
fn incidents(random: &mut Rng, size: usize, faults: Faults) -> Vec<(u64, Incident)> {
    let timeout = nanoseconds(PEER_TIMEOUT);
    let mut incidents = Vec::new();
    for _ in 0..random.usize(usize::from(faults != Faults::None)..=3) {
        let (rank, other) = (random.usize(..size), random.usize(1..size));
        let incident = match (faults, random.u8(..4)) {
            (Faults::Losses, _) => Incident::Lose(rank),
            (Faults::None, 0) => Incident::StopLauncher(2 * timeout),
            (Faults::None, _) => Incident::Freeze(rank, random.u64(..timeout / 8)),
            (_, 0) => Incident::Kill(rank),
            (_, 1) => Incident::Freeze(rank, u64::MAX),
            (_, 2) => Incident::Freeze(rank, random.u64(..3 * timeout)),
            (_, _) => Incident::Cut(rank, (rank + other) % size),
        };
        let latest = [10, 100, 400][random.usize(..3)] * size as u64;
        // Often soon after the one before, in what that has led to.
        let after = incidents
            .last()
            .filter(|_| random.bool())
            .map_or(0, |&(step, _)| step);
        incidents.push((after + random.u64(..latest), incident));
    }
    incidents.sort_by_key(|&(step, _)| std::cmp::Reverse(step));
    incidents
}
