//! `fabric-bw`: latency and bandwidth between pairs of ranks, and which host or link is at fault.

mod control;
mod diagnosis;
mod figures;
mod flags;
mod meter;
mod output;
mod row;
mod schedule;

use std::process::ExitCode;

use anyhow::{Context, Result};
use harness::{
    Command, CommonFlags, Start,
    metric::Metric,
    output::prepare_dir,
    thresholds::{Figure, Thresholds},
};
use serde_json::{Value, json};

use crate::{
    flags::{Flags, Metrics},
    schedule::Pairs,
};

fn main() -> ExitCode {
    harness::main::<Flags>()
}

impl Command for Flags {
    const NAME: &'static str = "fabric-bw";
    const SURVIVES_FAILURES: bool = true;

    fn common(&self) -> &CommonFlags {
        &self.common
    }

    fn thresholds(&self) -> Option<&Thresholds> {
        Some(&self.thresholds)
    }

    fn figures(row: &Value) -> Vec<Figure> {
        figures::figures(row)
    }

    fn baseline_settings(&self) -> &'static [&'static str] {
        match self.metric {
            Metrics::Latency => &[],
            _ => &["op", "sizes", "window", "threads", "bidir"],
        }
    }

    fn default_ranks(&self) -> usize {
        match self.pairs {
            None | Some(Pairs::One) => 2,
            Some(_) => 4,
        }
    }

    fn check(&self, ranks: usize) -> Result<()> {
        self.validate(ranks)
    }

    fn check_outputs(&self) -> Result<()> {
        self.out
            .as_deref()
            .map_or(Ok(()), prepare_dir)
            .context("--out")
    }

    fn settings(&self, ranks: usize) -> Value {
        let pairs = self.schedule(ranks).pairs;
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
            "pairings": is_random.then_some(self.pairings),
            "seed": is_random.then_some(self.seed),
        })
    }

    fn measure(&self, start: &mut Start) -> Result<()> {
        control::take_part(self, start)
    }
}
