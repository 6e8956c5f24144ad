//! Health checks: fixed limits, and comparison with a saved result.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    document::RawRow,
    identify::identify,
    metric::Metric,
    units::{parse_bandwidth, parse_duration, parse_percentage},
};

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
    /// An earlier --json result that this run must match
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// How much worse than the baseline a figure may be
    #[arg(long, value_name = "PERCENT", default_value = "20%", requires = "baseline",
          value_parser = parse_percentage)]
    pub tolerance: f64,
}

fn is_worse(metric: Metric, value: f64, limit: f64, tolerance: f64) -> bool {
    match metric {
        Metric::Latency => value > limit * (1.0 + tolerance),
        Metric::Bandwidth => value < limit * (1.0 - tolerance),
    }
}

/// One number that limits apply to.
#[derive(Clone, Debug)]
pub struct Figure {
    /// What was measured, in words. It also finds the baseline's figure.
    pub what: String,
    /// Where it was measured, which may differ from the baseline.
    pub place: Option<String>,
    /// The kind of number.
    pub metric: Metric,
    /// The number.
    pub value: f64,
}

/// Picks the figures out of one of a command's rows.
pub type Figures = fn(&Value) -> Vec<Figure>;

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
    baseline: Option<HashMap<(String, Metric), f64>>,
}

impl LimitCheck {
    /// Reads the baseline, if there is one, which must have measured the same thing.
    pub fn new(limits: &Thresholds, subject: &CheckedCommand) -> Result<Self> {
        let read = |path: &PathBuf| {
            read_baseline(path, subject).with_context(|| format!("--baseline {}", path.display()))
        };
        Ok(Self {
            baseline: limits.baseline.as_ref().map(read).transpose()?,
            limits: limits.clone(),
            figures: subject.figures,
        })
    }

    /// A sentence for each miss. A limit that nothing was measured for is missed too.
    pub fn misses(&self, rows: &[RawRow]) -> Vec<String> {
        let figures: Vec<Figure> = rows
            .iter()
            .flat_map(|row| (self.figures)(&row.fields()))
            .collect();
        let mut misses = Vec::new();
        let max_latency_us = self.limits.max_latency.map(|d| d.as_secs_f64() * 1e6);
        for (flag, metric, limit) in [
            ("--max-latency", Metric::Latency, max_latency_us),
            (
                "--min-bandwidth",
                Metric::Bandwidth,
                self.limits.min_bandwidth,
            ),
        ] {
            let Some(limit) = limit else { continue };
            let mut checked = figures.iter().filter(|f| f.metric == metric).peekable();
            if checked.peek().is_none() {
                misses.push(format!("{flag}: no {} was measured", metric.name()));
            }
            let missed = checked.filter(|figure| is_worse(metric, figure.value, limit, 0.0));
            misses.extend(missed.map(|figure| miss(figure, flag, limit)));
        }
        if let Some(baseline) = &self.baseline {
            misses.extend(self.regressions(&figures, baseline));
        }
        misses
    }

    fn regressions(&self, now: &[Figure], before: &HashMap<(String, Metric), f64>) -> Vec<String> {
        let mut pairs = now
            .iter()
            .filter_map(|figure| {
                Some((figure, *before.get(&(figure.what.clone(), figure.metric))?))
            })
            .peekable();
        if pairs.peek().is_none() {
            return vec!["--baseline: it has none of the figures that were measured".to_owned()];
        }
        let tolerance = self.limits.tolerance;
        let source = format!("by over {:.1}% the baseline's", tolerance * 100.0);
        pairs
            .filter(|(figure, earlier)| is_worse(figure.metric, figure.value, *earlier, tolerance))
            .map(|(figure, earlier)| miss(figure, &source, earlier))
            .collect()
    }
}

fn miss(figure: &Figure, source: &str, limit: f64) -> String {
    let Figure { what, metric, .. } = figure;
    let show = |value| format!("{value:.2} {}", metric.unit());
    let (value, limit) = (show(figure.value), show(limit));
    let place = (figure.place.as_ref()).map_or(String::new(), |place| format!(" ({place})"));
    format!(
        "{what}{place}: {} {value} misses {source} {limit}",
        metric.name()
    )
}

fn read_baseline(path: &Path, subject: &CheckedCommand) -> Result<HashMap<(String, Metric), f64>> {
    #[derive(Deserialize)]
    struct SavedRows {
        rows: Vec<RawRow>,
    }
    let (command, figures) = (subject.command, subject.figures);
    // The launcher reads it, and then the writer, which a pipe would not allow.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let bytes = fs::read(path)?;
    let saved = identify(&bytes)?;
    ensure!(
        saved.command == command,
        "it is a result of {}, not of {command}",
        saved.command
    );
    for (name, now) in &subject.settings {
        let then = &saved.meta["settings"][name];
        ensure!(
            then.is_null() || then == now,
            "it was measured with {name}={then} and this run has {name}={now}, \
             so their figures do not compare"
        );
    }
    let SavedRows { rows } = serde_json::from_slice(saved.json).context("its rows are damaged")?;
    let found: HashMap<_, _> = (rows.iter().flat_map(|row| figures(&row.fields())))
        .map(|figure| ((figure.what, figure.metric), figure.value))
        .collect();
    ensure!(!found.is_empty(), "it holds no measurement");
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NO_LIMITS: Thresholds = Thresholds {
        min_bandwidth: None,
        max_latency: None,
        baseline: None,
        tolerance: 0.2,
    };

    fn figures(row: &Value) -> Vec<Figure> {
        [("us", Metric::Latency), ("mb", Metric::Bandwidth)]
            .into_iter()
            .filter_map(|(field, metric)| {
                let (what, value) = (row["pair"].to_string(), row[field].as_f64()?);
                Some(Figure {
                    what,
                    place: None,
                    metric,
                    value,
                })
            })
            .collect()
    }

    fn subject() -> CheckedCommand {
        CheckedCommand {
            command: "test",
            figures,
            settings: vec![("window", json!(25))],
        }
    }

    fn against(baseline: &str) -> Result<LimitCheck> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, baseline)?;
        let limits = Thresholds {
            baseline: Some(file.path().into()),
            ..NO_LIMITS
        };
        LimitCheck::new(&limits, &subject())
    }

    #[test]
    fn fixed_limits_name_each_miss_and_what_was_not_measured() {
        let limits = Thresholds {
            min_bandwidth: Some(100.0),
            max_latency: Some(Duration::from_micros(30)),
            ..NO_LIMITS
        };
        let check = LimitCheck::new(&limits, &subject()).unwrap();
        assert!(
            check
                .misses(&[RawRow::new(json!({"us": 29, "mb": 100}))])
                .is_empty()
        );
        assert_eq!(
            check.misses(&[RawRow::new(json!({"pair": 7, "us": 31}))]),
            [
                "7: latency 31.00 µs misses --max-latency 30.00 µs",
                "--min-bandwidth: no bandwidth was measured"
            ]
        );
    }

    #[test]
    fn a_baseline_allows_its_tolerance() {
        let saved = json!({"format": 1, "command": "test",
                           "rows": [{"pair": 1, "us": 10, "mb": 100}]});
        let resaved = format!("\u{feff}{saved:#}").replace('\n', "\r\n");
        let check = against(&resaved).unwrap();
        let misses =
            |pair, us, mb| check.misses(&[RawRow::new(json!({"pair": pair, "us": us, "mb": mb}))]);
        assert_eq!(misses(1, 11.9, 81).len(), 0);
        assert_eq!(misses(1, 1.0, 900).len(), 0);
        assert_eq!(misses(1, 12.1, 79).len(), 2);
        assert!(misses(2, 10.0, 100)[0].contains("none of the figures"));
    }

    #[test]
    fn other_files_are_no_baseline() {
        for (text, cause) in [
            ("a,b\n", "not a result"),
            ("{\n,}", "line 2"),
            (
                r#"{"format": 2, "command": "test", "rows": []}"#,
                "format 2",
            ),
            (
                r#"{"format": 1, "command": "x", "rows": []}"#,
                "result of x",
            ),
            (r#"{"format": 1, "command": "test", "rows": []}"#, "no meas"),
            (
                r#"{"format": 1, "command": "test", "meta": {"settings": {"window": 4}}, "rows": []}"#,
                "with window=4 and this run has window=25",
            ),
        ] {
            let reason = format!("{:#}", against(text).err().unwrap());
            assert!(reason.contains(cause), "{reason}");
        }
    }
}
