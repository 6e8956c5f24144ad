//! The command line.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};
use harness::{
    CommonFlags,
    document::VERSION,
    metric::Metric,
    thresholds::Thresholds,
    units::{Sizes, format_size, parse_duration},
};
use serde::Serialize;

use crate::schedule::{Pairs, Schedule};

pub const MAX_THREADS: usize = 256;
/// The most ranks whose every pair is kept, in memory and in a file.
const MAX_MATRIX: usize = 2048;
/// The most that a rank sends from. It takes as much again to receive.
const MAX_BUFFERS: usize = 2 << 30;

const EXAMPLES: &str = "\
Examples:
  fabric-bw --hosts 'node[01-16]' --html network.html
  fabric-bw --hostfile nodes --quick --min-bandwidth 10GB/s --max-latency 5us
  srun --mpi=pmi2 -N 512 fabric-bw --pairs random --time-limit 5m
  fabric-bw --op am --sizes 8 --window 4096 --metric bandwidth";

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

    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub thresholds: Thresholds,
}

impl Flags {
    pub fn schedule(&self, ranks: usize) -> Schedule {
        let fitting = if ranks > 2 { Pairs::Stride } else { Pairs::One };
        Schedule {
            pairs: self.pairs.unwrap_or(fitting),
            ranks,
            bidir: self.bidir,
            pairings: self.pairings,
            seed: self.seed,
        }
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
        let all_pairs = matches!(self.schedule(ranks).pairs, Pairs::Stride | Pairs::Serial);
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
        let limits = &self.thresholds;
        ensure!(
            self.metric != Metrics::Latency || limits.min_bandwidth.is_none(),
            "--min-bandwidth needs the bandwidth that --metric latency leaves out"
        );
        ensure!(
            self.metric != Metrics::Bandwidth || limits.max_latency.is_none(),
            "--max-latency needs the latency that --metric bandwidth leaves out"
        );
        Ok(())
    }
}
