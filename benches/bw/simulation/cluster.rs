//! A cluster with known faults, and the readings that its ranks would give.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use harness::{
    metric::Metric,
    schema::bw::{Fault, SizeFigure},
};

use crate::{
    diagnosis::Symptom,
    meter::{Part, Reading, Segments, Task, Trips},
    row::{Layout, Pair, samples},
    survey::{Failure, Survey, Surveys},
};

const LATENCY_US: f64 = 15.0;
const MB_PER_S: f64 = 2000.0;
const TRIPS: usize = 1000;

/// Spreads are standard deviations of a figure's logarithm.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// Between one measurement of a pair and the next, in latency and in bandwidth.
    pub spreads: [f64; 2],
    /// Between healthy hosts.
    pub host_spread: f64,
    /// The share of measurements that something passing makes 1.5 to 2.5 times slower.
    pub disturbed: f64,
    /// The share of runs of round trips in which a packet is lost for no lasting reason.
    pub stray_loss: f64,
}

impl Noise {
    pub const NONE: Self = Self {
        spreads: [0.0; 2],
        host_spread: 0.0,
        disturbed: 0.0,
        stray_loss: 0.0,
    };
    /// As measured on namespace hosts whose links are held to a rate, like those of a real network.
    /// Those showed no disturbance, no stray loss and no difference between hosts, which are added.
    pub const SHAPED: Self = Self {
        spreads: [0.22, 0.01],
        host_spread: 0.02,
        disturbed: 0.01,
        stray_loss: 0.001,
    };
    /// As measured on namespace hosts that only two shared cores limit.
    pub const UNSHAPED: Self = Self {
        spreads: [0.17, 0.13],
        disturbed: 0.08,
        ..Self::SHAPED
    };
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Host(usize),
    /// In order.
    Group(Vec<usize>),
    Link(usize, usize),
}

#[derive(Clone, Debug)]
pub struct Planted {
    pub place: Place,
    pub symptom: Symptom,
    /// Whether it affects what the place sends, and what it receives.
    pub ways: [bool; 2],
    /// How many times slower; or the share of packets that is lost.
    pub strength: f64,
    /// For a host that cannot be reached: it dies after so many measurements instead.
    pub dies_after: Option<usize>,
    /// The measurements that are made before it appears.
    pub begins_after: usize,
}

impl Planted {
    pub fn new(place: Place, symptom: Symptom, strength: f64) -> Self {
        Self {
            place,
            symptom,
            ways: [true; 2],
            strength,
            dies_after: None,
            begins_after: 0,
        }
    }

    pub fn hits(&self, [from, to]: [usize; 2]) -> bool {
        let (sends, receives) = match &self.place {
            _ if from == to => return false,
            &Place::Host(host) => (from == host, to == host),
            &Place::Link(a, b) => ([from, to] == [a, b], [from, to] == [b, a]),
            Place::Group(hosts) => {
                let [from, to] = [from, to].map(|it| hosts.binary_search(&it).is_ok());
                (from && !to, to && !from)
            }
        };
        sends && self.ways[0] || receives && self.ways[1]
    }
}

pub struct Cluster {
    pub layout: Layout,
    pub faults: Vec<Planted>,
    /// Hosts whose ranks wait for a processor.
    pub busy: Vec<usize>,
    /// The share of the time for which they wait.
    pub waits: Range<f64>,
    pub measurements: usize,
    noise: Noise,
    host_factors: Vec<f64>,
    random: Rng,
}

fn lognormal(random: &mut Rng, spread: f64) -> f64 {
    let (radius, angle) = ((-2.0 * (1.0 - random.f64()).ln()).sqrt(), random.f64());
    (spread * radius * (std::f64::consts::TAU * angle).cos()).exp()
}

impl Cluster {
    pub fn new(
        (hosts, per_host): (usize, usize),
        faults: Vec<Planted>,
        noise: Noise,
        seed: u64,
    ) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            layout: samples::layout(hosts, per_host),
            host_factors: (0..hosts)
                .map(|_| lognormal(&mut random, noise.host_spread))
                .collect(),
            faults,
            busy: Vec::new(),
            waits: 0.0..0.95,
            measurements: 0,
            noise,
            random,
        }
    }

    fn strength(&self, pair: Pair, symptom: Symptom) -> Option<f64> {
        let hosts = pair.ranks().map(|rank| self.layout.host(rank));
        let is_there = |it: &&Planted| {
            it.symptom == symptom
                && it.dies_after.is_none()
                && self.measurements >= it.begins_after
                && it.hits(hosts)
        };
        self.faults
            .iter()
            .filter(is_there)
            .map(|it| it.strength)
            .reduce(f64::max)
    }

    pub fn is_dead(&self, rank: usize) -> bool {
        self.faults.iter().any(|it| {
            it.dies_after.is_some_and(|after| self.measurements > after)
                && it.place == Place::Host(self.layout.host(rank))
        })
    }

    pub fn failure(&self, pair: Pair) -> Option<Failure> {
        let cut = self
            .strength(pair, Symptom::Reach)
            .map(|_| Failure::Unreachable("no answer".into()));
        cut.or(self
            .strength(pair, Symptom::Mtu)
            .map(|_| Failure::Ladder(2)))
    }

    pub fn survey(&self, rank: usize) -> Survey {
        let failure = |peer| Some((peer, self.failure(Pair::new(rank, peer))?));
        let mut survey = Survey::default();
        survey.set_failures((0..self.layout.ranks()).filter_map(failure).collect());
        survey
    }

    pub fn surveys(&self) -> Surveys {
        Surveys(
            (0..self.layout.ranks())
                .map(|rank| self.survey(rank))
                .collect(),
        )
    }

    fn slowdown(&mut self, pair: Pair, metric: Metric) -> f64 {
        let [from, to] = pair
            .ranks()
            .map(|rank| self.host_factors[self.layout.host(rank)]);
        let mut slowdown =
            from.max(to) * lognormal(&mut self.random, self.noise.spreads[metric as usize]);
        if self.random.f64() < self.noise.disturbed {
            slowdown *= 1.5 + self.random.f64();
        }
        if !self.layout.crosses_hosts(pair) {
            slowdown /= 5.0;
        }
        slowdown * self.strength(pair, Symptom::Slow(metric)).unwrap_or(1.0)
    }

    /// Of one step that `rank` leads, with puts.
    pub fn read(&mut self, rank: usize, [own, _]: &[Part; 2]) -> Vec<Reading> {
        self.measurements += 1;
        let pair = Pair::new(rank, own.partner);
        let took = Duration::from_millis(20);
        let mut readings = vec![
            Reading {
                took,
                ..Reading::default()
            };
            2
        ];
        if self.is_dead(own.partner) {
            readings[0].fault = Some(Fault::Unreachable("it was killed".into()));
            return readings;
        }
        if let Some(Failure::Unreachable(cause)) = self.failure(pair) {
            readings[0].fault = Some(Fault::Unreachable(cause));
            return readings;
        }
        readings[0].overrun =
            Duration::from_secs_f64(self.strength(pair, Symptom::Stall).unwrap_or(0.0));
        let mut stretch = 1.0;
        for (reading, rank) in readings.iter_mut().zip(pair.ranks()) {
            if self.busy.contains(&self.layout.host(rank)) {
                let share =
                    self.waits.start + (self.waits.end - self.waits.start) * self.random.f64();
                (reading.cpu_wait, stretch) = (took.mul_f64(share), stretch / (1.0 - share));
            }
        }
        let loss = self.strength(pair, Symptom::Loss).unwrap_or(0.0);
        match own.tasks[own.tasks.len() - 1] {
            Task::Latency(_) => {
                let narrow = [pair, pair.reversed()]
                    .map(|it| self.strength(it, Symptom::Slow(Metric::Bandwidth)));
                let queueing = narrow.into_iter().flatten().fold(1.0, f64::max).sqrt();
                let median_us = LATENCY_US * self.slowdown(pair, Metric::Latency) * queueing;
                // Each loss stalls a trip for 200 ms, and a second is all that there is.
                let lost = (0..TRIPS)
                    .take_while(|_| loss > 0.0)
                    .filter(|_| self.random.f64() < loss)
                    .take(5)
                    .count();
                let lost = lost + usize::from(self.random.f64() < self.noise.stray_loss);
                let longest_us = if lost > 0 { 1e5 } else { 3.0 * median_us };
                readings[0].segments = Segments {
                    sent: TRIPS as u64,
                    resent: lost as u64,
                };
                readings[0].trips = Some(Trips {
                    count: TRIPS,
                    latency_us: stretch * median_us + if lost > 4 { 1e3 } else { 0.0 },
                    median_us,
                    p99_us: if loss >= 0.01 {
                        longest_us
                    } else {
                        2.0 * median_us
                    },
                    longest_us,
                });
            }
            Task::WarmUp(_) => {}
            Task::Time | Task::Stream(_) => {
                let back = self.strength(pair.reversed(), Symptom::Slow(Metric::Bandwidth));
                let starved = if back.is_some_and(|it| it > 20.0) {
                    1.3
                } else {
                    1.0
                };
                let recovery = 1.0 + 300.0 * loss * self.random.f64();
                let slowdown =
                    self.slowdown(pair, Metric::Bandwidth) * stretch * starved * recovery;
                let (bytes, mb_per_s) = (1 << 20, MB_PER_S / slowdown);
                readings[0].size = Some(SizeFigure {
                    bytes,
                    mb_per_s,
                    msgs_per_s: mb_per_s,
                    window: 25,
                });
                if self.strength(pair, Symptom::Data).is_some() {
                    readings[0].fault = Some(Fault::Corrupt("byte 7 differs".into()));
                }
            }
        }
        readings
    }
}
