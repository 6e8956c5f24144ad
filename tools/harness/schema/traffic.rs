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
