//! The command line, in the usual spelling and in Blink's.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use harness::{
    CommonFlags,
    document::VERSION,
    units::{Sizes, parse_duration},
};
use serde_json::{Value, json};

use crate::{
    catalogue::{Pattern, PatternKind, Topology},
    layout::WORD,
    routes::Pairing,
};

const DEFAULT_SIZE: usize = 1024;
const MAX_SIZE: usize = 1 << 40;
const MAX_GRANULARITY: i64 = 1_000_000;
const MAX_SAMPLES: i64 = 10_000_000;
const MAX_SECONDS: Duration = Duration::from_secs(24 * 60 * 60);

const EXAMPLES: &str = "\
Blink's flags work as it spells them, with one dash: -msgsize, -iter, -grty and so on.

Examples:
  fabric-traffic all-reduce -n 4 --size 64K --iters 100 --verify
  fabric-traffic osu_allreduce --size 4..1M --hosts 'node[01-16]' --html sweep.html
  fabric-traffic inc_b -msgsize 131072 -endl --hosts 'node[01-16]'
  fabric-traffic ring -n 8 --endless --burst 10ms --pause 90ms --time-limit 1m";

/// Runs a traffic pattern, as a victim that times it or as an aggressor that loads the network.
#[derive(Clone, Debug, Parser)]
#[command(name = "fabric-traffic", version = VERSION, after_help = EXAMPLES)]
#[command(args_override_self = true)]
pub struct Flags {
    /// The pattern, by either of the names that --list gives
    #[arg(value_parser = Pattern::named)]
    pub pattern: Pattern,
    /// List the patterns
    #[arg(long)]
    list: bool,
    /// Only check the flags, and describe the run as JSON
    #[arg(long)]
    describe: bool,
    /// Bytes in a message, a sum or each rank's block. A doubling range or a list, like 4..1M or
    /// 8,4K,1M, is a sweep [default: 1024]
    #[arg(long, visible_alias = "msgsize", value_parser = parse_sizes)]
    size: Option<Sizes>,
    /// Print a line for each size, as a sweep does, and not one for each sample
    #[arg(long)]
    summary: bool,
    /// Rounds to measure at each size: a sample each, or a burst of samples. A sweep or --summary
    /// without bursts or pauses takes 1000 unless told, and 100 above 8 KiB [default: 1]
    #[arg(long, visible_alias = "iter", value_name = "N")]
    iters: Option<u64>,
    /// Rounds before those
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub warmup: u64,
    /// Go on until stopped
    #[arg(long, visible_alias = "endl")]
    pub endless: bool,
    /// Operations in a sample, whose time is their total
    #[arg(long, visible_alias = "grty", value_name = "N", default_value_t = 1,
          value_parser = value_parser!(u32).range(1..=MAX_GRANULARITY))]
    granularity: u32,
    /// Keep only this many samples of each size, the newest
    #[arg(long, visible_alias = "maxsamples", value_name = "N", default_value_t = 1000,
          value_parser = value_parser!(u32).range(1..=MAX_SAMPLES))]
    pub max_samples: u32,
    /// Send new data each time, and check every byte
    #[arg(long)]
    verify: bool,

    /// The root of a collective or incast, which also leads a ping-pong; its time is the column MainRank
    #[arg(
        long,
        visible_alias = "mrank",
        value_name = "RANK",
        default_value_t = 0,
        help_heading = "Who sends to whom"
    )]
    root: usize,
    /// Draw the root at random
    #[arg(long, visible_alias = "mrand", help_heading = "Who sends to whom")]
    random_root: bool,
    /// The targets of one-to-one [default: offset-pairs]
    #[arg(
        long,
        visible_alias = "mode",
        value_enum,
        ignore_case = true,
        help_heading = "Who sends to whom"
    )]
    pairing: Option<Pairing>,
    /// The distance to the target, for offset-pairs and rotation [default: 1]
    #[arg(
        long,
        value_name = "N",
        allow_negative_numbers = true,
        help_heading = "Who sends to whom"
    )]
    offset: Option<isize>,
    /// Put the ranks of a ring in random order
    #[arg(long, visible_alias = "rring", help_heading = "Who sends to whom")]
    pub random_ring: bool,
    /// The seed of every random choice
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        help_heading = "Who sends to whom"
    )]
    pub seed: u64,

    /// Keep taking samples for this long in each round: seconds, or like 10ms
    #[arg(long, visible_alias = "blength", value_name = "TIME", default_value = "0",
          value_parser = parse_seconds, help_heading = "Bursts")]
    pub burst: Duration,
    /// Rest this long between rounds
    #[arg(long, visible_alias = "bpause", value_name = "TIME", default_value = "0",
          value_parser = parse_seconds, help_heading = "Bursts")]
    pub pause: Duration,
    /// Draw each burst's length from an exponential distribution with that mean
    #[arg(long, visible_alias = "blrand", help_heading = "Bursts")]
    pub random_burst: bool,
    /// Draw each pause likewise
    #[arg(long, visible_alias = "bprand", help_heading = "Bursts")]
    pub random_pause: bool,

    /// The file in which the pattern checker logs each sample [default: checker-DATE.log]
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub log: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonFlags,
}

/// A program that is named after a pattern runs that one.
pub fn with_own_pattern(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let own_name = (arguments.first().map(Path::new)).and_then(|path| path.file_name()?.to_str());
    if let Some(Ok(pattern)) = own_name.map(Pattern::named) {
        arguments.insert(1, pattern.name.into());
    }
    arguments
}

fn parse_sizes(text: &str) -> Result<Sizes, String> {
    Sizes::parse_up_to(text, MAX_SIZE)
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => Some(parse_duration(text)?),
    };
    (time.filter(|&time| time <= MAX_SECONDS)).ok_or_else(|| "it is not from 0 to 24 hours".into())
}

impl Flags {
    pub fn sizes(&self) -> &[usize] {
        self.size.as_ref().map_or(&[DEFAULT_SIZE], |sizes| &sizes.0)
    }

    pub fn largest_size(&self) -> usize {
        self.sizes().iter().copied().max().unwrap_or(0)
    }

    pub fn is_sweep(&self) -> bool {
        self.sizes().len() > 1 && self.pattern.kind != PatternKind::Idle
    }

    /// Whether the table has a line for each size.
    pub fn summarises(&self) -> bool {
        self.summary || self.is_sweep()
    }

    /// `size`, if the pattern carries data.
    pub fn bytes(&self, size: usize) -> Option<usize> {
        self.pattern.kind.blocks(1).map(|_| size)
    }

    fn only_size(&self) -> Option<usize> {
        (!self.is_sweep()).then(|| self.sizes()[0])
    }

    /// The size, if the pattern carries data and this is no sweep.
    pub fn only_bytes(&self) -> Option<usize> {
        self.bytes(self.only_size()?)
    }

    /// The rounds that are measured at this size.
    pub fn iters(&self, size: usize) -> u64 {
        let needs_many = self.summarises() && self.burst.is_zero() && self.pause.is_zero();
        self.iters.unwrap_or(match size {
            _ if !needs_many => 1,
            0..=8192 => 1000,
            _ => 100,
        })
    }

    pub fn granularity(&self) -> usize {
        self.granularity as usize
    }

    pub fn verifies(&self) -> bool {
        self.verify || self.pattern.kind == PatternKind::Checker
    }

    pub fn pairing(&self) -> Pairing {
        self.pairing.unwrap_or(Pairing::OffsetPairs)
    }

    pub fn offset(&self) -> isize {
        self.offset.unwrap_or(1)
    }

    pub fn root(&self, ranks: usize) -> usize {
        if self.random_root {
            fastrand::Rng::with_seed(self.seed).usize(..ranks)
        } else {
            self.root
        }
    }

    pub fn bytes_per_sample(&self, size: usize, ranks: usize) -> Option<usize> {
        let blocks = self.pattern.kind.blocks(ranks)?;
        Some((size * self.granularity()).saturating_mul(blocks))
    }

    /// Refuses flags that the pattern has no use for, and a job that it does not fit.
    pub fn fit(&self, ranks: usize) -> Result<()> {
        let Pattern { name, kind, .. } = self.pattern;
        if kind == PatternKind::Idle {
            // It stands in for any aggressor, with that one's flags.
            return Ok(());
        }
        let has_targets = kind.topology() == Some(Topology::OneToOne);
        let is_ring = kind.topology() == Some(Topology::Ring);
        for (flag, given, applies) in [
            ("--size", self.size.is_some(), kind.blocks(ranks).is_some()),
            ("--pairing", self.pairing.is_some(), has_targets),
            ("--offset", self.offset.is_some(), has_targets),
            ("--random-ring", self.random_ring, is_ring),
            ("--log", self.log.is_some(), kind == PatternKind::Checker),
        ] {
            ensure!(applies || !given, "{name} takes no {flag}");
        }
        ensure!(
            self.offset() >= 0 || self.pairing() != Pairing::OffsetPairs,
            "offset-pairs needs an --offset of 0 or more"
        );
        ensure!(
            !(self.endless && self.is_sweep()),
            "--endless never leaves the first size, so it takes only one"
        );
        let (root, size) = (self.root(ranks), self.largest_size());
        ensure!(root < ranks, "the root, {root}, is not among {ranks} ranks");
        ensure!(
            self.bytes_per_sample(size, ranks)
                .unwrap_or(0)
                .max(size * self.granularity())
                <= MAX_SIZE,
            "one rank's share of a sample is over the limit of 1024 GiB"
        );
        match kind {
            PatternKind::PingPong => {
                ensure!(ranks == 2, "{name} needs exactly 2 ranks, not {ranks}")
            }
            PatternKind::PairwisePingPong => ensure!(
                ranks.is_multiple_of(2),
                "{name} needs an even number of ranks, not {ranks}"
            ),
            PatternKind::Collective(collective, ..) if collective.sums() => {
                for size in self.sizes() {
                    ensure!(
                        size.is_multiple_of(WORD),
                        "{name} sums 32-bit integers, so its size must be a multiple of 4, not {size}"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// What a program that runs this one needs to know.
    pub fn description(&self, ranks: usize) -> Value {
        let mut description = json!({
            "pattern": self.pattern.name,
            "bytes": self.only_bytes(),
            "bytes_per_sample": self.only_size().and_then(|it| self.bytes_per_sample(it, ranks)),
            "endless": self.endless,
            "idle": self.pattern.kind == PatternKind::Idle,
            "ping_pong": self.pattern.kind == PatternKind::PingPong,
        });
        if self.is_sweep() {
            description["sizes"] = json!(self.sizes());
        }
        description
    }

    pub fn record(&self, ranks: usize) -> Value {
        let topology = self.pattern.kind.topology();
        let has_targets = topology == Some(Topology::OneToOne);
        json!({
            "pattern": self.pattern.name,
            "bytes": self.only_bytes(),
            "bytes_per_sample": self.only_size().and_then(|it| self.bytes_per_sample(it, ranks)),
            "sizes": self.is_sweep().then(|| self.sizes()),
            "granularity": self.granularity,
            "iters": self.only_size().map(|it| self.iters(it)).or(self.iters),
            "warmup": self.warmup,
            "endless": self.endless,
            "max_samples": self.max_samples,
            "root": self.root(ranks),
            "pairing": has_targets.then(|| self.pairing()),
            "offset": has_targets.then(|| self.offset()),
            "random_ring": (topology == Some(Topology::Ring)).then_some(self.random_ring),
            "seed": self.seed,
            "burst_s": self.burst.as_secs_f64(),
            "pause_s": self.pause.as_secs_f64(),
            "random_burst": self.random_burst,
            "random_pause": self.random_pause,
            "verify": self.verifies(),
        })
    }
}
