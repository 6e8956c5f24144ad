//! What is known about one ordered pair, and where the ranks are.

use std::collections::BTreeMap;

use farside::Job;
use harness::{
    metric::Metric,
    schema::bw::{Alone, Fault, SizeFigure},
};
use serde::{Deserialize, Serialize};

/// Two ranks. The data flows from `src` to `dst`, whichever of them starts the transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pair {
    pub src: usize,
    pub dst: usize,
}

impl Pair {
    pub fn new(src: usize, dst: usize) -> Self {
        Self { src, dst }
    }

    pub fn reversed(self) -> Self {
        Self::new(self.dst, self.src)
    }

    pub fn ranks(self) -> [usize; 2] {
        [self.src, self.dst]
    }
}

/// A rank that waits for a processor for less than this share of the time is not held up by it.
pub const QUIET_CPU: f32 = 0.08;

/// The end of a pair that waited longer for a processor, and for what share of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuWait {
    pub share: f32,
    pub rank: u32,
    pub cpu: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub latency_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub retransmitted: Option<f64>,
    /// Whether round trips stalled as they do when packets are lost.
    pub is_lossy: bool,
    /// The most by which a step outlasted its allowance, in seconds.
    pub overrun_s: f32,
    /// While latency was measured, and bandwidth.
    pub cpu_waits: [CpuWait; 2],
    /// Set once every size has had its turn, so that it never stands for the small ones alone.
    pub mb_per_s: Option<f64>,
    pub by_size: Vec<SizeFigure>,
    pub cut_short: bool,
    /// It was cut short in bandwidth.
    pub is_reduced: bool,
    pub alone: Option<Alone>,
    pub fault: Option<Fault>,
}

pub type Rows = BTreeMap<Pair, Row>;

impl Row {
    pub fn figure(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Latency => self.latency_us,
            Metric::Bandwidth => self.mb_per_s,
        }
    }

    pub fn cpu_wait(&self, metric: Metric) -> CpuWait {
        self.cpu_waits[metric as usize]
    }

    /// Whether a figure rests on less than was asked for, in a way that may change it.
    pub fn is_cut_short(&self, metric: Metric) -> bool {
        metric == Metric::Bandwidth && self.is_reduced
    }

    pub fn has(&self, metrics: &[Metric]) -> bool {
        metrics.iter().all(|&metric| self.figure(metric).is_some())
    }

    pub fn has_any_figure(&self) -> bool {
        self.latency_us.or(self.mb_per_s).is_some()
    }

    fn rates(&self) -> impl Iterator<Item = f64> {
        self.by_size.iter().map(|size| size.mb_per_s)
    }

    pub fn peak_mb_per_s(&self) -> Option<f64> {
        self.rates().reduce(f64::max)
    }

    pub fn sum_up_sizes(&mut self) {
        self.mb_per_s = harness::stats::trimmed_mean(&self.rates().collect::<Vec<_>>());
    }
}

/// Each rank's host: a number that tells hosts apart, and a name that may not.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout(Vec<(usize, String)>);

impl Layout {
    pub fn of(job: &Job) -> farside::Result<Self> {
        let host = |rank| job.place(rank).map(|place| (place.host_id, place.host));
        (0..job.size())
            .map(host)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Adds a rank, on a host of that name if there is one.
    pub fn push(&mut self, name: &str) {
        let known = self.0.iter().find(|(_, known)| known == name);
        let host = known.map_or(self.hosts(), |&(host, _)| host);
        self.0.push((host, name.to_owned()));
    }

    /// Hosts are numbered from 0.
    pub fn hosts(&self) -> usize {
        self.0.iter().map(|(host, _)| host + 1).max().unwrap_or(0)
    }

    pub fn host_name(&self, host: usize) -> &str {
        let found = self.0.iter().find(|(id, _)| *id == host);
        found.map_or("", |(_, name)| name)
    }

    /// The ranks of the first half of the hosts, and the rest. One host is split by its ranks.
    pub fn halves(&self) -> [Vec<usize>; 2] {
        let hosts = self.hosts();
        let (first, second) = (0..self.ranks()).partition(|&rank| match hosts {
            1 => rank < self.ranks() / 2,
            _ => self.host(rank) < hosts / 2,
        });
        [first, second]
    }

    pub fn ranks(&self) -> usize {
        self.0.len()
    }

    pub fn host(&self, rank: usize) -> usize {
        self.0[rank].0
    }

    pub fn name(&self, rank: usize) -> &str {
        &self.0[rank].1
    }

    pub fn crosses_hosts(&self, pair: Pair) -> bool {
        self.host(pair.src) != self.host(pair.dst)
    }

    pub fn ranks_on(&self, host: usize) -> Vec<usize> {
        (0..self.ranks())
            .filter(|&rank| self.host(rank) == host)
            .collect()
    }

    /// "rank 2 on node7", safe to print.
    pub fn describe(&self, rank: usize) -> String {
        format!(
            "rank {rank} on {}",
            harness::table::printable(self.name(rank))
        )
    }
}

#[cfg(test)]
pub mod samples {
    use super::*;

    /// Hosts named h0, h1, ... with `per_host` consecutive ranks each.
    pub fn layout(hosts: usize, per_host: usize) -> Layout {
        let hosts = (0..hosts * per_host).map(|rank| rank / per_host);
        Layout(hosts.map(|host| (host, format!("h{host}"))).collect())
    }

    /// Every ordered pair, with the latency and bandwidth that `figures` gives it.
    pub fn rows(layout: &Layout, mut figures: impl FnMut(Pair) -> (f64, f64)) -> Rows {
        let ranks = 0..layout.ranks();
        let pairs = ranks
            .clone()
            .flat_map(|src| ranks.clone().map(move |dst| Pair::new(src, dst)));
        pairs
            .filter(|pair| pair.src != pair.dst)
            .map(|pair| {
                let (latency, bandwidth) = figures(pair);
                let mut row = Row::default();
                (row.latency_us, row.mb_per_s) = (Some(latency), Some(bandwidth));
                (pair, row)
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pairs_figure_leaves_out_its_best_and_worst_size() {
        let mut row = Row::default();
        let mut figures = [100.0, 300.0, 9000.0, 500.0].into_iter().map(|mb_per_s| {
            row.by_size.push(SizeFigure {
                bytes: 8,
                mb_per_s,
                msgs_per_s: 1.0,
                window: 1,
            });
            row.sum_up_sizes();
            (row.mb_per_s.unwrap(), row.peak_mb_per_s().unwrap())
        });
        assert_eq!(figures.nth(1), Some((200.0, 300.0)));
        assert_eq!(figures.last(), Some((400.0, 9000.0)));
    }
}
