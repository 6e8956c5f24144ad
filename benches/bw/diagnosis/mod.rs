//! Finds the pairs that stand out, has them measured again, and names the host or link at fault.

mod blame;
mod finding;
mod norm;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use blame::FaultSite;
use norm::Norm;

use harness::{
    metric::Metric,
    schema::bw::{Fault, Finding},
};

use crate::row::{Layout, Pair, Rows};

/// How many of a finding's pairs are measured again: the worst, the mildest and the middle one.
const SAMPLES: usize = 3;
/// How often a suspect must be slow alone.
const TRIES: usize = 3;
/// Once is enough for a slowdown this large that comes out the same, give or take `AGREEMENT`.
const GROSS: f64 = 8.0;
const AGREEMENT: f64 = 0.1;
/// A direction this much slower than its opposite also delays the opposite's acknowledgements.
const STARVES_ACKNOWLEDGEMENTS: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retest {
    Cleared,
    Confirmed,
    /// It could not be measured again.
    Unknown,
}

/// One slow pair, to be measured again.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    pub pair: Pair,
    pub norm: Norm,
    figure: f64,
}

impl Suspect {
    /// Measures the suspect alternately with a healthy pair, so that a disturbance of the whole
    /// machine or network is not held against it.
    pub fn retry(&self, mut measure_alone: impl FnMut(Pair) -> Option<f64>) -> Retest {
        for _ in 0..TRIES {
            let Some(again) = measure_alone(self.pair) else {
                return Retest::Unknown;
            };
            if !self.norm.is_outlier(again) {
                return Retest::Cleared;
            }
            let control = measure_alone(self.norm.control).unwrap_or(self.norm.typical);
            if !self.norm.is_outlier_beside(again, control) {
                return Retest::Cleared;
            }
            if self.norm.slowdown(again) > GROSS && (again / self.figure - 1.0).abs() < AGREEMENT {
                break;
            }
        }
        Retest::Confirmed
    }
}

/// Slow pairs with one explanation, the worst first.
struct OutlierGroup {
    site: FaultSite,
    pairs: Vec<Pair>,
    norm: Norm,
}

/// Everything that a run has learned.
#[derive(Debug, Default)]
pub struct Evidence {
    pub layout: Layout,
    /// A row for each scheduled pair, measured or not.
    pub rows: Rows,
    /// The ranks that dropped out, and why.
    pub gone: BTreeMap<usize, String>,
    pub retests: HashMap<(Pair, Metric), Retest>,
}

impl Evidence {
    /// The pairs to measure again next. Their retests may change what is suspected.
    pub fn suspects(&self) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        for OutlierGroup { pairs, norm, .. } in self.outlier_groups() {
            let (confirmed, open): (Vec<Pair>, Vec<Pair>) = pairs
                .into_iter()
                .partition(|&pair| self.is_confirmed(pair, norm.metric));
            let open: Vec<Pair> = open
                .into_iter()
                .filter(|&pair| {
                    !self.lost_a_rank(pair) && !self.retests.contains_key(&(pair, norm.metric))
                })
                .collect();
            let wanted = SAMPLES.saturating_sub(confirmed.len()).min(open.len());
            for sample in 0..wanted {
                let pair = open[sample * (open.len() - 1) / (wanted - 1).max(1)];
                suspects.extend(self.rows[&pair].figure(norm.metric).map(|figure| Suspect {
                    pair,
                    norm,
                    figure,
                }));
            }
        }
        suspects
    }

    pub fn findings(&self) -> Vec<Finding> {
        let slow = self.outlier_groups().into_iter().map(|group| {
            let metric = group.norm.metric;
            let confirmed = group
                .pairs
                .iter()
                .any(|&pair| self.is_confirmed(pair, metric));
            finding::slow(group, confirmed, &self.rows, &self.layout)
        });
        self.deaths().chain(self.faults()).chain(slow).collect()
    }

    fn lost_a_rank(&self, pair: Pair) -> bool {
        pair.ranks().iter().any(|rank| self.gone.contains_key(rank))
    }

    pub fn is_cleared(&self, pair: Pair, metric: Metric) -> bool {
        self.retests.get(&(pair, metric)) == Some(&Retest::Cleared)
    }

    fn is_confirmed(&self, pair: Pair, metric: Metric) -> bool {
        self.retests.get(&(pair, metric)) == Some(&Retest::Confirmed)
    }

    /// A pair with a fault has a finding already, so it is compared with nothing.
    fn figures(&self, metric: Metric, across_hosts: bool) -> impl Iterator<Item = (Pair, f64)> {
        let sound = self.rows.iter().filter(|(_, row)| row.fault.is_none());
        let of_kind =
            sound.filter(move |(pair, _)| self.layout.crosses_hosts(**pair) == across_hosts);
        of_kind.filter_map(move |(&pair, row)| Some((pair, row.figure(metric)?)))
    }

    pub fn norm(&self, metric: Metric, across_hosts: bool) -> Option<Norm> {
        Norm::of(metric, self.figures(metric, across_hosts))
    }

    fn outlier_groups(&self) -> Vec<OutlierGroup> {
        let mut outlier_groups = Vec::new();
        let mut narrow = BTreeSet::new();
        for (metric, across_hosts) in [Metric::Bandwidth, Metric::Latency]
            .into_iter()
            .flat_map(|metric| [(metric, true), (metric, false)])
        {
            let Some(norm) = self.norm(metric, across_hosts) else {
                continue;
            };
            let slowdowns: BTreeMap<Pair, f64> = self
                .figures(metric, across_hosts)
                .filter(|&(pair, value)| norm.is_outlier(value) && !self.is_cleared(pair, metric))
                .map(|(pair, value)| (pair, norm.slowdown(value)))
                .collect();
            // A round trip takes both directions, so a narrow one explains the latency of both.
            let has_other_cause = |pair: &Pair| match metric {
                Metric::Latency => narrow.contains(pair) || narrow.contains(&pair.reversed()),
                Metric::Bandwidth => slowdowns
                    .get(&pair.reversed())
                    .is_some_and(|back| back / slowdowns[pair] > STARVES_ACKNOWLEDGEMENTS),
            };
            let bad: BTreeSet<Pair> = slowdowns
                .keys()
                .copied()
                .filter(|pair| !has_other_cause(pair))
                .collect();
            if metric == Metric::Bandwidth {
                narrow.extend(bad.iter().copied());
            }
            let measured = self
                .figures(metric, across_hosts)
                .map(|(pair, _)| pair)
                .collect();
            for (site, mut pairs) in blame::blame(bad, measured, &self.layout) {
                pairs.sort_by(|a, b| slowdowns[b].total_cmp(&slowdowns[a]));
                outlier_groups.push(OutlierGroup { site, pairs, norm });
            }
        }
        outlier_groups
    }

    fn deaths(&self) -> impl Iterator<Item = Finding> {
        let mut by_host: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for &rank in self.gone.keys() {
            by_host
                .entry(self.layout.host(rank))
                .or_default()
                .push(rank);
        }
        by_host.into_values().map(|ranks| {
            let missed = self
                .rows
                .iter()
                .filter(|(_, row)| row.fault.is_some())
                .map(|(&pair, _)| pair);
            let pairs = missed
                .filter(|pair| pair.ranks().iter().any(|rank| ranks.contains(rank)))
                .collect();
            let cause = &self.gone[&ranks[0]];
            finding::dead(ranks, cause, pairs, &self.layout)
        })
    }

    fn faults(&self) -> impl Iterator<Item = Finding> {
        let (mut cut, mut corrupt) = (Vec::new(), Vec::new());
        for (&pair, row) in &self.rows {
            match row.fault {
                Some(Fault::Unreachable(_)) if !self.lost_a_rank(pair) => cut.push(pair),
                Some(Fault::Corrupt(_)) => corrupt.push(pair),
                _ => {}
            }
        }
        let links = [cut, corrupt]
            .into_iter()
            .flat_map(|pairs| blame::links(pairs, &self.layout).into_values());
        links.filter_map(|pairs| {
            let fault = self.rows[&pairs[0]].fault.as_ref()?;
            Some(finding::fault(pairs, fault, &self.layout))
        })
    }
}
