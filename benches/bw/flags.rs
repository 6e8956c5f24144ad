//! The command line.

use std::{path::PathBuf, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};
use harness::{
    CommonFlags,
    document::VERSION,
    groups::Groups,
    metric::Metric,
    thresholds::Thresholds,
    units::{Sizes, format_size, parse_duration, parse_percentage},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    row::Layout,
    schedule::{Pairs, Schedule},
};

pub const MAX_THREADS: usize = 256;
/// The most ranks whose every pair is kept, in memory and in a file.
const MAX_MATRIX: usize = 2048;
/// The most that a rank sends from. It takes as much again to receive.
const MAX_BUFFERS: usize = 2 << 30;

/// The share of --time-limit that the default peer timeout is cut to, and the least that it leaves.
const TIMEOUTS_IN_LIMIT: u32 = 5;
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

const EXAMPLES: &str = "\
Examples:
  fabric-bw --hosts 'node[01-16]' --html network.html
  fabric-bw --hostfile nodes --quick --min-bandwidth 10GB/s --max-latency 5us
  srun --mpi=pmi2 -N 512 fabric-bw --pairs random --time-limit 5m
  fabric-bw --op am --sizes 8 --window 4096 --metric bandwidth
  fabric-bw --hostfile nodes --groups racks --fail-on-findings --bad-hosts drain.txt

Exit status:
  0  The run ended. A slow host or link is a finding, but alone it leaves the status at 0
  1  Wrong data, an interrupt, or a job that could not start
  2  A flag or a file cannot be used
  3  A host or link is down or loses large messages, or a health check was missed; with
     --fail-on-findings, any confirmed finding";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Puts, until they are visible at the target
    Put,
    /// Gets, started by the rank that the data flows to
    Get,
    /// Active messages, until they have been handled
    Am,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Metrics {
    Both,
    Bandwidth,
    Latency,
}

fn one_to(most: usize) -> RangedU64ValueParser<usize> {
    (1..=most as u64).into()
}

/// Measures latency and bandwidth between pairs of ranks, and names the host or link at fault.
#[derive(Clone, Debug, Parser)]
#[command(name = "fabric-bw", version = VERSION, after_help = EXAMPLES)]
pub struct Flags {
    /// Which pairs to measure [default: one for two ranks, stride for more]
    #[arg(long, value_enum, ignore_case = true)]
    pub pairs: Option<Pairs>,
    /// What moves the data
    #[arg(long, value_enum, default_value = "put", ignore_case = true)]
    pub op: Operation,
    /// A doubling range or a list, like 8..64K or 8,4K,1M [default: 4K,16K,64K,256K,1M,4M]
    #[arg(long)]
    sizes: Option<Sizes>,
    /// Transfers that each thread starts before it waits for them
    #[arg(long, value_name = "N", default_value_t = 25, value_parser = one_to(1 << 24))]
    pub window: usize,
    /// Threads that move data, at each end
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = one_to(MAX_THREADS))]
    pub threads: usize,
    /// What to measure
    #[arg(long, value_enum, default_value = "both", ignore_case = true)]
    pub metric: Metrics,
    /// Move data both ways at once; each direction keeps its own figure
    #[arg(long)]
    pub bidir: bool,
    /// Give every transfer its own buffer and new data, and check every byte
    #[arg(long)]
    pub verify: bool,
    /// One size, 1 MiB, and a tenth of the round trips
    #[arg(long)]
    pub quick: bool,
    /// Cut a slow pair short, so that it takes about this long
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    pub pair_time: Duration,
    /// How many partners --pairs random draws for each rank
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = one_to(1000))]
    pub pairings: usize,
    /// The seed of --pairs random
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Write the matrices to DIR/result.latency.P and DIR/result.bandwidth.P, for P ranks
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The least steady loss of bandwidth that is a finding
    #[arg(long, value_name = "PERCENT", default_value = "20%", value_parser = parse_percentage)]
    pub sensitivity: f64,
    /// Racks or switches, to name in findings: a name and a host list a line, or Slurm's topology.conf
    #[arg(long, value_name = "FILE")]
    pub groups: Option<PathBuf>,
    /// Write the hosts to drain, as a list for scontrol; empty if there are none
    #[arg(long, value_name = "FILE")]
    pub bad_hosts: Option<PathBuf>,
    /// Exit 3 on any confirmed finding, or if no pair was measured
    #[arg(long)]
    pub fail_on_findings: bool,

    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub thresholds: Thresholds,
    /// Kept because a pipe such as `<(scontrol show topology)` reads only once.
    #[arg(skip)]
    parsed_groups: OnceLock<Groups>,
}

impl Flags {
    pub fn pairs(&self, ranks: usize) -> Pairs {
        (self.pairs).unwrap_or(if ranks > 2 { Pairs::Stride } else { Pairs::One })
    }

    pub fn schedule(&self, pairs: Pairs, layout: &Layout) -> Schedule {
        Schedule {
            pairs,
            ranks: layout.ranks(),
            bidir: self.bidir,
            pairings: self.pairings,
            seed: self.seed,
            halves: layout.halves(),
        }
    }

    /// A timeout that leaves a short run time to measure, once its dead hosts have been waited for.
    pub fn shortened_timeout(&self) -> Option<Duration> {
        let timeout = (self.common.time_limit? / TIMEOUTS_IN_LIMIT).max(LEAST_TIMEOUT);
        (timeout < DEFAULT_TIMEOUT).then_some(timeout)
    }

    pub fn groups(&self) -> Result<&Groups> {
        if let Some(groups) = self.parsed_groups.get() {
            return Ok(groups);
        }
        let groups = self.groups.as_deref().map(Groups::read).transpose();
        let groups = groups.context("--groups")?.unwrap_or_default();
        Ok(self.parsed_groups.get_or_init(|| groups))
    }

    /// For the result's `meta`.
    pub fn settings_for(&self, pairs: Pairs) -> Value {
        let is_random = pairs == Pairs::Random;
        json!({
            "pairs": pairs,
            "metric": self.metric,
            "op": self.op,
            "sizes": self.sizes(),
            "window": self.window,
            "threads": self.threads,
            "trips": self.metrics().contains(&Metric::Latency).then(|| self.trips()),
            "bidir": self.bidir,
            "verify": self.verify,
            "pair_time_s": self.pair_time.as_secs_f64(),
            "sensitivity": self.sensitivity,
            "pairings": is_random.then_some(self.pairings),
            "seed": is_random.then_some(self.seed),
        })
    }

    pub fn metrics(&self) -> &'static [Metric] {
        match self.metric {
            Metrics::Both => &Metric::ALL,
            Metrics::Bandwidth => &[Metric::Bandwidth],
            Metrics::Latency => &[Metric::Latency],
        }
    }

    pub fn sizes(&self) -> Vec<usize> {
        match &self.sizes {
            _ if self.metric == Metrics::Latency => Vec::new(),
            Some(Sizes(sizes)) => sizes.clone(),
            None if self.quick => vec![1 << 20],
            None => (0..6).map(|power| 4096 << (2 * power)).collect(),
        }
    }

    pub fn trips(&self) -> usize {
        if self.quick { 1_000 } else { 10_000 }
    }

    /// The bytes that one thread sends from.
    pub fn span(&self) -> usize {
        let largest = self.sizes().into_iter().max().unwrap_or(1);
        largest * if self.verify { self.window } else { 1 }
    }

    pub fn validate(&self, ranks: usize) -> Result<()> {
        ensure!(ranks >= 2, "a pair needs 2 ranks, not {ranks}");
        let all_pairs = matches!(self.pairs(ranks), Pairs::Stride | Pairs::Serial);
        ensure!(
            ranks <= MAX_MATRIX || !(all_pairs || self.out.is_some()),
            "a full matrix takes at most {MAX_MATRIX} ranks, not {ranks}; \
             use --pairs random, without --out"
        );
        ensure!(
            !self.sizes().contains(&0),
            "a transfer of 0 bytes has no bandwidth"
        );
        let buffers = self.span().saturating_mul(self.threads);
        ensure!(
            buffers <= MAX_BUFFERS,
            "the largest size times --threads{} is {}, over the limit of {}",
            if self.verify { " times --window" } else { "" },
            format_size(buffers),
            format_size(MAX_BUFFERS)
        );
        ensure!(!self.pair_time.is_zero(), "--pair-time must be above zero");
        ensure!(
            (0.01..=0.99).contains(&self.sensitivity),
            "--sensitivity must be from 1% to 99%"
        );
        ensure!(
            self.pairs != Some(Pairs::Bisection) || self.metric != Metrics::Latency && !self.bidir,
            "--pairs bisection measures bandwidth, one way at a time; it goes with neither \
             --metric latency nor --bidir"
        );
        ensure!(
            !self
                .bad_hosts
                .as_deref()
                .is_some_and(harness::output::is_stdout),
            "--bad-hosts needs a file; with --json - the result has them as bad_hosts"
        );
        let limits = &self.thresholds;
        ensure!(
            self.metric != Metrics::Latency || limits.min_bandwidth.is_none(),
            "--min-bandwidth needs the bandwidth that --metric latency leaves out"
        );
        ensure!(
            self.metric != Metrics::Bandwidth || limits.max_latency.or(limits.max_p99).is_none(),
            "--max-latency or --max-p99 needs the latency that --metric bandwidth leaves out"
        );
        Ok(())
    }
}
