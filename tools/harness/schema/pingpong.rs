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

/// One round trip in so many took this long, or longer.
#[derive(Clone, Copy, Debug)]
pub struct LongTail {
    pub one_in: u64,
    pub rtt_us: f64,
}

impl SizeRow {
    /// A percentile far beyond the median, with enough samples behind it to be no single stall.
    pub fn long_tail(&self) -> Option<LongTail> {
        let trip = self.rtt_us;
        // The scheduler alone holds up one round trip in a thousand for some milliseconds.
        let tails = [(100, trip.p99, 1e3), (1000, trip.p999, 1e5)];
        tails.into_iter().find_map(|(one_in, rtt_us, least_us)| {
            let is_long = rtt_us >= (20.0 * trip.median).max(least_us);
            (is_long && self.samples >= 2 * one_in).then_some(LongTail { one_in, rtt_us })
        })
    }

    /// The payload of a round trip over the median time. Only a message carries it both ways.
    pub fn mb_per_s(&self) -> f64 {
        let crossings = if self.op == "am" { 2.0 } else { 1.0 };
        crossings * self.bytes as f64 / self.rtt_us.median
    }
}
