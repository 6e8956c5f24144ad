//! `fabric-bw`: latency and bandwidth between pairs of ranks, and which host or link is at fault.

mod control;
mod diagnosis;
mod figures;
mod flags;
mod meter;
mod order;
mod output;
mod protocol;
mod roles;
mod row;
mod schedule;
#[cfg(test)]
mod simulation;
mod survey;

use std::process::ExitCode;

use anyhow::{Context, Result};
use farside::launch::Launch;
use harness::{
    Command, CommonFlags, Start,
    output::prepare_dir,
    status::Status,
    thresholds::{Figure, Thresholds},
};
use serde_json::Value;

use crate::{
    flags::{Flags, Metrics},
    schedule::Pairs,
};

fn main() -> ExitCode {
    harness::main::<Flags>()
}

impl Command for Flags {
    const NAME: &'static str = "fabric-bw";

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
        self.groups()?;
        let own = Vec::from_iter(self.bad_hosts.as_deref().map(|it| ("--bad-hosts", it)));
        self.common
            .outputs
            .check_with(&own, self.groups.as_deref())?;
        (self.out.as_deref().map_or(Ok(()), prepare_dir)).context("--out")
    }

    fn settings(&self, ranks: usize) -> Value {
        self.settings_for(self.pairs(ranks))
    }

    fn run_ranks(&self, launch: Launch) -> Result<Status> {
        roles::coordinate_from_launcher(self, launch)
    }

    fn measure(&self, start: &mut Start) -> Result<()> {
        roles::take_part(self, start)
    }
}
