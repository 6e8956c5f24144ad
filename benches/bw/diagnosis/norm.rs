//! What a healthy pair of one kind measures, however many faulty ones are among them.

use harness::{metric::Metric, stats::median};

use crate::row::Pair;

/// Turns a median absolute deviation into a standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;
const SIGMAS: f64 = 4.0;

/// How much slower than typical a pair must be to count at all, and to count whatever the spread.
/// Latency has more room, as it differs with the number of switches on the way.
fn margins(metric: Metric) -> (f64, f64) {
    match metric {
        Metric::Bandwidth => (1.0 / 0.7, 2.0),
        Metric::Latency => (2.0, 4.0),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub metric: Metric,
    pub typical: f64,
    /// A pair that measured the typical figure.
    pub control: Pair,
    margin: f64,
}

impl Norm {
    /// One bad host of four spoils half the pairs, which is more than a median bears. So the
    /// healthy pairs are those near the best quarter, and the median and spread are theirs.
    pub fn of(metric: Metric, figures: impl Iterator<Item = (Pair, f64)>) -> Option<Self> {
        let mut costs: Vec<_> = figures
            .map(|(pair, value)| (pair, metric.cost(value)))
            .collect();
        costs.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (least, most) = margins(metric);
        let (_, anchor) = costs[costs.len().checked_sub(1)? / 4];
        let healthy = &costs[..costs.partition_point(|&(_, cost)| cost <= anchor * least)];
        let (control, centre) = healthy[healthy.len().checked_sub(1)? / 2];
        let deviations: Vec<f64> = healthy
            .iter()
            .map(|(_, cost)| (cost / centre).ln().abs())
            .collect();
        let margin = (SIGMAS * MAD_TO_SIGMA * median(&deviations)?)
            .exp()
            .clamp(least, most);
        Some(Self {
            metric,
            typical: metric.cost(centre),
            control,
            margin,
        })
    }

    pub fn slowdown(&self, value: f64) -> f64 {
        self.metric.cost(value) / self.metric.cost(self.typical)
    }

    pub fn is_outlier(&self, value: f64) -> bool {
        self.slowdown(value) > self.margin
    }

    /// Whether `value` is an outlier even beside what the control pair measures just now.
    pub fn is_outlier_beside(&self, value: f64, control: f64) -> bool {
        self.is_outlier(value)
            && Self {
                typical: control,
                ..*self
            }
            .is_outlier(value)
    }
}
