//! Health checks: fixed limits, and comparison with a saved result.

mod baseline;
mod figure;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;

use self::baseline::Comparable;
pub use self::figure::{End, Figure, Figures, Quantity, Subject};
use crate::{
    document::{Document, RawRow},
    metric::Metric,
    units::{parse_bandwidth, parse_duration, parse_percentage},
};

/// How many misses are printed. The JSON result has them all.
const MISSES_SHOWN: usize = 20;

/// Limits whose miss makes a command exit 3.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Health checks (exit 3 when missed)")]
pub struct Thresholds {
    /// The least bandwidth: MB/s, or like 1.5GB/s or 10Gbit/s
    #[arg(long, value_name = "RATE", value_parser = parse_bandwidth)]
    pub min_bandwidth: Option<f64>,
    /// The most latency (half a round trip), like 30us
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub max_latency: Option<Duration>,
    /// The most that the 99th percentile of latency may be, like 1ms; lost packets show here
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub max_p99: Option<Duration>,
    /// An earlier --json result that this run must match; what only one of them has is named
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// How much worse than the baseline a figure may be
    #[arg(long, value_name = "PERCENT", default_value = "20%", requires = "baseline",
          value_parser = parse_percentage)]
    pub tolerance: f64,
}

/// What a command measures, as far as limits need to know.
#[derive(Clone)]
pub struct CheckedCommand {
    /// The command's name.
    pub command: &'static str,
    /// Finds the figures in its rows.
    pub figures: Figures,
    /// The settings that give the figures their meaning. A baseline must have had the same.
    pub settings: Vec<(&'static str, Value)>,
}

/// The limits of one run, with the baseline read.
pub struct LimitCheck {
    limits: Thresholds,
    figures: Figures,
    baseline: Option<Comparable>,
}

impl LimitCheck {
    /// Reads the baseline, if there is one, which must have measured the same thing.
    pub fn new(limits: &Thresholds, checked: &CheckedCommand) -> Result<Self> {
        let read = |path: &PathBuf| {
            Comparable::read(path, checked)
                .with_context(|| format!("--baseline {}", path.display()))
        };
        Ok(Self {
            baseline: limits.baseline.as_ref().map(read).transpose()?,
            limits: limits.clone(),
            figures: checked.figures,
        })
    }

    /// Holds the rows of a run to the limits. One that nothing was measured for is missed too.
    pub fn judge(&self, rows: &[RawRow], rank_hosts: &[String]) -> Judgement {
        let figures = Vec::from_iter(rows.iter().flat_map(|row| (self.figures)(&row.fields())));
        let mut judgement = Judgement::default();
        let (limits, missed) = (&self.limits, &mut judgement.missed);
        let microseconds = |limit: Option<Duration>| limit.map(|it| it.as_secs_f64() * 1e6);
        let [latency, bandwidth] = Metric::ALL.map(Quantity::Typical);
        for (flag, quantity, limit) in [
            ("--max-latency", latency, microseconds(limits.max_latency)),
            ("--max-p99", Quantity::Tail, microseconds(limits.max_p99)),
            ("--min-bandwidth", bandwidth, limits.min_bandwidth),
        ] {
            let Some(limit) = limit else { continue };
            let mut checked = figures.iter().filter(|f| f.quantity == quantity).peekable();
            if checked.peek().is_none() {
                missed.push(format!("{flag}: no {} was measured", quantity.name()));
            }
            missed.extend(checked.filter_map(|figure| figure.miss(flag, limit, 0.0)));
        }
        if let Some(baseline) = &self.baseline {
            let now = Comparable::new(figures, rank_hosts);
            now.compare(baseline, limits.tolerance, &mut judgement);
        }
        judgement
    }
}

/// How a run did against its limits, in sentences.
#[derive(Debug, Default)]
pub struct Judgement {
    missed: Vec<String>,
    not_compared: Vec<String>,
}

impl Judgement {
    /// The figures that missed a limit. Any makes the status 3.
    pub fn missed(&self) -> &[String] {
        &self.missed
    }

    /// What only the run or only the baseline has. It leaves the status alone.
    pub fn not_compared(&self) -> &[String] {
        &self.not_compared
    }

    /// For the terminal: the first misses, then what was not compared.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.missed.iter().take(MISSES_SHOWN).cloned());
        let more = self.missed.len() - lines.len();
        lines.extend((more > 0).then(|| format!("and {more} more misses")));
        lines.extend_from_slice(&self.not_compared);
        lines
    }

    /// Gives the result `missed` and `not_compared`, each only if it has a sentence.
    pub fn record(&self, document: &mut Document) {
        for (key, sentences) in [
            ("missed", self.missed()),
            ("not_compared", self.not_compared()),
        ] {
            if !sentences.is_empty() {
                document.set(key, sentences);
            }
        }
    }
}
