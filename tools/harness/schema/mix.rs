//! The result of `fabric-mix`.

use serde::{Deserialize, Serialize};

/// One measured application in one case. The command has a type of its own for the status.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppRow<S = String> {
    pub victim: String,
    #[serde(default)]
    pub victim_args: String,
    pub bytes: Option<usize>,
    pub aggressor: Option<String>,
    pub system: String,
    pub nodes: usize,
    #[serde(default)]
    pub victim_nodes: usize,
    pub ppn: usize,
    pub allocation: String,
    pub split: String,
    pub extra: Option<String>,
    pub metric: String,
    pub unit: String,
    pub runs: u64,
    #[serde(default)]
    pub samples: usize,
    pub mean: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub gbit_per_s: Option<f64>,
    pub slowdown: Option<Slowdown>,
    pub quantiles: Vec<f64>,
    #[serde(default)]
    pub run_means: Vec<f64>,
    pub status: S,
    pub mix: String,
    #[serde(default)]
    pub app: usize,
    #[serde(default)]
    pub path: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slowdown {
    pub ratio: f64,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// "alone" or "idle".
    pub against: String,
}

#[derive(Serialize, Deserialize)]
pub struct FailedCase {
    pub mix: String,
    pub allocation: String,
    pub split: String,
    pub error: String,
}
