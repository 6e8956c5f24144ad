//! What a healthy pair of one kind measures, however many faulty ones are among them.
//!
//! A pair's *excess* is the logarithm of how many times slower than typical it is.

use std::f64::consts::LN_2;

use harness::{metric::Metric, stats::median};

use crate::row::{Layout, Pair};

/// Turns a median absolute deviation into a standard deviation.
pub(super) const MAD_TO_SIGMA: f64 = 1.4826;
/// A suspect costs only a measurement, so this is few.
const SIGMAS: f64 = 3.0;
/// The share of runs in which disturbances alone may confirm a suspect.
const FALSE_ALARMS: f64 = 1e-6;
/// In ranking hosts, no pair counts as worse than this, or one dead-slow link would decide.
const WORST_COUNTED: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub metric: Metric,
    pub typical: f64,
    /// The standard deviation of a healthy pair's excess.
    pub(super) spread: f64,
    /// The least steady excess that is a fault.
    pub(super) least: f64,
    /// The excess from which one figure makes a pair a suspect.
    pub(super) margin: f64,
    /// How often a suspect must be slow again, for disturbances not to confirm any of so many pairs.
    pub(super) fewest_turns: usize,
}

impl Norm {
    pub(super) fn of(
        metric: Metric,
        figures: &[(Pair, f64)],
        layout: &Layout,
        sensitivity: f64,
    ) -> Option<Self> {
        let costs = Vec::from_iter(figures.iter().map(|&(_, value)| metric.cost(value).ln()));
        let anchor = best_quartile(&mut costs.clone())?;
        let is_better = better_hosts(figures, &costs, anchor, layout);
        let is_among = |pair: Pair| {
            pair.ranks()
                .iter()
                .all(|&rank| is_better[layout.host(rank)])
        };
        let among = figures.iter().zip(&costs).filter(|(it, _)| is_among(it.0));
        let mut healthy = Vec::from_iter(among.map(|(_, &cost)| cost));
        if healthy.len() < 2 || !layout.crosses_hosts(figures[0].0) {
            healthy = costs;
        }
        // Latency has more room, as it differs with the number of switches on the way.
        let (near, least, most) = match metric {
            Metric::Bandwidth => (-0.7f64.ln(), -(1.0 - sensitivity).ln(), LN_2),
            Metric::Latency => (LN_2, LN_2, 2.0 * LN_2),
        };
        // A split in two spoils more pairs than a median bears, even among those hosts.
        let (limit, among_better) = (best_quartile(&mut healthy)? + near, healthy.len());
        healthy.retain(|&cost| cost <= limit);
        let disturbed = (1.0 - healthy.len() as f64 / among_better as f64).clamp(0.01, 0.2);
        let centre = middle(&mut healthy)?;
        healthy
            .iter_mut()
            .for_each(|cost| *cost = (*cost - centre).abs());
        let spread = MAD_TO_SIGMA * middle(&mut healthy)?;
        Some(Self {
            metric,
            typical: metric.cost(centre.exp()),
            spread,
            least,
            fewest_turns: (FALSE_ALARMS / figures.len() as f64).log(disturbed).ceil() as usize,
            margin: (SIGMAS * spread).min(most).max(least),
        })
    }

    /// Where figures scatter, so do healthy connections, and steadily. Repeating one does not average
    /// that out, so it needs up to twice the loss.
    pub(super) fn for_one_link(mut self) -> Self {
        if self.metric == Metric::Bandwidth {
            self.least += (SIGMAS * self.spread).min(self.least);
        }
        self
    }

    pub fn slowdown(&self, value: f64) -> f64 {
        self.metric.cost(value) / self.metric.cost(self.typical)
    }

    pub(super) fn excess(&self, value: f64) -> f64 {
        self.slowdown(value).ln()
    }
}

fn best_quartile(costs: &mut [f64]) -> Option<f64> {
    let index = costs.len().checked_sub(1)? / 4;
    Some(*costs.select_nth_unstable_by(index, f64::total_cmp).1)
}

/// The median, without sorting a million values.
pub(super) fn middle(values: &mut [f64]) -> Option<f64> {
    match values.len() {
        0..64 => median(values),
        count => Some(*values.select_nth_unstable_by(count / 2, f64::total_cmp).1),
    }
}

/// By host, whether it is among the better majority. One bad host of four spoils half the pairs, so
/// the pairs' own median would hide a small loss.
fn better_hosts(figures: &[(Pair, f64)], costs: &[f64], anchor: f64, layout: &Layout) -> Vec<bool> {
    let mut sums = vec![(0.0, 0.0); layout.hosts()];
    for ((pair, _), cost) in figures.iter().zip(costs) {
        for rank in pair.ranks() {
            let (sum, count) = &mut sums[layout.host(rank)];
            (*sum, *count) = (*sum + (cost - anchor).min(WORST_COUNTED), *count + 1.0);
        }
    }
    let mut means = Vec::from_iter(sums.iter().filter(|it| it.1 > 0.0).map(|it| it.0 / it.1));
    means.sort_unstable_by(f64::total_cmp);
    let limit = means.get(means.len() / 2).copied().unwrap_or(0.0);
    sums.iter()
        .map(|(sum, count)| sum / count <= limit)
        .collect()
}
