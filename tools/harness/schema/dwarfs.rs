//! The result of `fabric-dwarfs`.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

/// One worker. Its times are means over its threads and over the repeats.
#[derive(Serialize, Deserialize)]
pub struct WorkerRow {
    #[serde(default)]
    pub worker: usize,
    pub rank: usize,
    pub host: String,
    pub device: String,
    #[serde(default)]
    pub threads: usize,
    pub rating: Option<f64>,
    pub weight: f64,
    /// Null if there was no work to share.
    pub share: Option<f64>,
    /// The three times are null if nothing was solved.
    pub compute_s: Option<f64>,
    pub communicate_s: Option<f64>,
    pub idle_s: Option<f64>,
}

/// The timed solves. A `Number` is written whole, but need not be so to be read.
#[derive(Serialize, Deserialize)]
pub struct SolveSummary {
    pub category: String,
    #[serde(default)]
    pub unit: String,
    pub times_us: Vec<Number>,
    pub mean_us: f64,
    pub median_us: Option<f64>,
    pub stddev_us: Option<f64>,
    pub min_us: Number,
    pub max_us: Number,
    pub rate: Option<f64>,
    #[serde(default)]
    pub rebalanced: u32,
    #[serde(default)]
    pub answer: Value,
}
