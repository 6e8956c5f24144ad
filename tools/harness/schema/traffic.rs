//! The result of `fabric-traffic`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// One sample's times across the ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleRow {
    #[serde(default)]
    pub pattern: Cow<'static, str>,
    pub bytes: Option<usize>,
    pub sample: u64,
    #[serde(default)]
    pub mean_s: f64,
    pub min_s: f64,
    pub max_s: f64,
    #[serde(default)]
    pub median_s: f64,
    #[serde(default)]
    pub main_s: f64,
    pub gbit_per_s: Option<f64>,
}

/// An entry of `by_size`, beside `rows`. Its times are those of one operation: a sample's time over
/// the granularity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeSummary {
    /// `None` for a barrier.
    pub bytes: Option<usize>,
    /// What the busiest rank gets from the others in one sample.
    pub bytes_per_sample: Option<usize>,
    /// How many were measured, kept or not.
    pub samples: u64,
    /// The mean, the least and the most of the ranks' own mean times, as OSU gives them.
    pub mean_us: f64,
    pub min_us: f64,
    pub max_us: f64,
    /// Percentiles of the slowest rank's time, over the samples that were kept.
    pub median_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    /// `bytes_per_sample` over the median sample.
    pub mb_per_s: Option<f64>,
}
