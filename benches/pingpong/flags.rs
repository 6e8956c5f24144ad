//! The command line.

use std::{fmt, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, value_parser};
use harness::{
    CommonFlags,
    document::VERSION,
    thresholds::Thresholds,
    units::{Sizes, parse_duration},
};
use serde::Serialize;

/// Every sample of a size is kept in memory.
const MAX_ITERS: i64 = 100_000_000;
/// The responder spends its delay inside a handler.
const MAX_JITTER: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  fabric-pingpong --hosts node1,node2
  fabric-pingpong --op get --sizes 8,4K..1M --api async --html get.html
  fabric-pingpong --sizes 1 --jitter 1000us --wait spin --raw samples
  fabric-pingpong --sizes 8 --max-latency 30us --max-p99 1ms";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// An active message and a reply of the same size
    Am,
    /// A put, until it is visible at the target
    Put,
    /// A get
    Get,
    /// A fetch-and-add of 4 or 8 bytes
    Atomic,
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Wait for each operation
    Blocking,
    /// Await each operation under tokio
    Async,
}

/// Times round trips between ranks 0 and 1, each by itself, and reports their percentiles.
#[derive(Debug, Parser)]
#[command(name = "fabric-pingpong", version = VERSION, after_help = EXAMPLES)]
pub struct Flags {
    /// What makes the round trip; am is an active message
    #[arg(long, value_enum, default_value = "am", ignore_case = true)]
    pub op: Operation,
    /// Bytes: a doubling range or a list, like 1..64K or 8,4K,1M [default: 1..64K; 8 for atomic]
    #[arg(long)]
    sizes: Option<Sizes>,
    /// Round trips timed at each size
    #[arg(long, value_name = "N", default_value_t = 10_000,
          value_parser = value_parser!(u32).range(1..=MAX_ITERS))]
    pub iters: u32,
    /// Round trips made before those
    #[arg(long, value_name = "N", default_value_t = 1_000)]
    pub warmup: u32,
    /// How the sender waits
    #[arg(long, value_enum, default_value = "blocking", ignore_case = true)]
    pub api: Api,
    /// Busy-wait a random time up to this, like 100us, before each send and each reply; it is not counted
    #[arg(long, value_name = "DURATION", value_parser = parse_jitter)]
    pub jitter: Option<Duration>,
    /// Write every sample to DIR/bw.out, and the responder's delays to DIR/bw_delays.out, in µs
    #[arg(long, value_name = "DIR")]
    pub raw: Option<PathBuf>,
    /// Send new data each time, and check every byte
    #[arg(long)]
    pub verify: bool,

    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub thresholds: Thresholds,
}

impl Flags {
    /// The sizes to measure: for atomics, those of the list that an atomic can have.
    pub fn sizes(&self) -> Vec<usize> {
        match (&self.sizes, self.op) {
            (None, Operation::Atomic) => vec![8],
            (None, _) => (0..=16).map(|power| 1 << power).collect(),
            (Some(Sizes(sizes)), Operation::Atomic) => (sizes.iter().copied())
                .filter(|size| matches!(size, 4 | 8))
                .collect(),
            (Some(Sizes(sizes)), _) => sizes.clone(),
        }
    }
}

fn parse_jitter(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|jitter| *jitter <= MAX_JITTER)
        .ok_or_else(|| format!("it is over the limit of {MAX_JITTER:?}"))
}
