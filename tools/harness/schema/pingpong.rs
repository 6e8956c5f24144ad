//! The result of `fabric-pingpong`.

use serde::{Deserialize, Serialize};

/// The round trips at one size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeRow {
    pub op: String,
    pub bytes: usize,
    pub samples: u64,
    pub rtt_us: RoundTrip,
    #[serde(default)]
    pub quantiles_us: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RoundTrip {
    pub min: f64,
    pub median: f64,
    pub mean: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl SizeRow {
    /// The payload of a round trip over the median time. Only a message carries it both ways.
    pub fn mb_per_s(&self) -> f64 {
        let crossings = if self.op == "am" { 2.0 } else { 1.0 };
        crossings * self.bytes as f64 / self.rtt_us.median
    }
}
