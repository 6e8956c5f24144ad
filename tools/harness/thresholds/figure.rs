//! The numbers that limits apply to.

use std::fmt;

use serde_json::Value;

use crate::metric::Metric;

/// One number of a row.
#[derive(Clone, Debug)]
pub struct Figure {
    /// What was measured.
    pub subject: Subject,
    /// The kind of number.
    pub quantity: Quantity,
    /// The number, in the unit of its metric.
    pub value: f64,
}

/// Picks the figures out of one of a command's rows.
pub type Figures = fn(&Value) -> Vec<Figure>;

/// What a figure is a figure of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// An operation at one size, in words.
    Size(String),
    /// The way from one rank to another.
    Pair([End; 2]),
}

/// One end of a pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    /// Its rank.
    pub rank: usize,
    /// That rank's host.
    pub host: String,
}

/// A kind of number that has a limit of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// A metric's usual value.
    Typical(Metric),
    /// The 99th percentile of half a round trip.
    Tail,
}

impl Quantity {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Typical(metric) => metric.name(),
            Self::Tail => "99th percentile of latency",
        }
    }

    pub(super) fn metric(self) -> Metric {
        match self {
            Self::Typical(metric) => metric,
            Self::Tail => Metric::Latency,
        }
    }
}

impl Subject {
    pub(super) fn ends(&self) -> &[End] {
        match self {
            Self::Size(_) => &[],
            Self::Pair(ends) => ends,
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(words) => formatter.write_str(words),
            Self::Pair([src, dst]) => write!(
                formatter,
                "rank {} to rank {} ({} to {})",
                src.rank, dst.rank, src.host, dst.host
            ),
        }
    }
}

impl Figure {
    /// A sentence, if it is worse than the limit that `source` names by more than `tolerance`.
    pub(super) fn miss(&self, source: &str, limit: f64, tolerance: f64) -> Option<String> {
        let (metric, name) = (self.quantity.metric(), self.quantity.name());
        let (subject, value, unit) = (&self.subject, self.value, metric.unit());
        let is_worse = match metric {
            Metric::Latency => value > limit * (1.0 + tolerance),
            Metric::Bandwidth => value < limit * (1.0 - tolerance),
        };
        is_worse.then(|| {
            format!("{subject}: {name} {value:.2} {unit} misses {source} {limit:.2} {unit}")
        })
    }
}
