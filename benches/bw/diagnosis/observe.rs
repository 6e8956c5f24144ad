//! Which pairs have a symptom, which do not, and which say nothing about it.

use std::collections::{HashMap, HashSet};

use harness::{metric::Metric, schema::bw::Fault};

use super::{
    Evidence, Retest, Symptom,
    blame::{Observation, State},
    norm::{Norm, middle},
};
use crate::row::{Pair, Row};

/// A direction this many times slower than its opposite also delays the opposite's acknowledgements.
const STARVES_ACKNOWLEDGEMENTS: f64 = 8.0;

/// The median of fewer pairs than this is itself noisy.
const SHORT_LINE: usize = 8;

/// Well above a few of TCP's retransmission timeouts, and a virtual machine's pauses.
const LEAST_STALL_S: f32 = 2.0;

impl Evidence {
    /// Of the pairs between hosts, or of those within one.
    pub fn norm(&self, metric: Metric, across_hosts: bool) -> Option<Norm> {
        let figures = Vec::from_iter(self.figures(metric, across_hosts));
        self.norm_of(metric, figures)
    }

    /// A few figures that were cut short and beat all the others may come from a link's burst.
    fn norm_of(&self, metric: Metric, mut figures: Vec<(Pair, f64)>) -> Option<Norm> {
        let reduced = self.rows.iter().filter(|(_, row)| row.is_cut_short(metric));
        let reduced = HashSet::<Pair>::from_iter(reduced.map(|(&pair, _)| pair));
        if !reduced.is_empty() && 2 * reduced.len() <= figures.len() {
            let whole = figures.iter().filter(|it| !reduced.contains(&it.0));
            let best = whole.map(|it| it.1).fold(0.0, f64::max);
            figures.retain(|&(_, figure)| figure <= best);
        }
        Norm::of(metric, &figures, &self.layout, self.sensitivity)
    }

    /// Whether a rank has a finding of its own, which accounts for all its pairs.
    pub(super) fn is_out(&self, rank: usize) -> bool {
        self.gone.contains_key(&rank)
            || self.unlaunched.contains_key(&rank)
            || self
                .surveys
                .0
                .get(rank)
                .is_some_and(|it| it.offline.is_some())
    }

    fn has_link_drop(&self, pair: Pair) -> bool {
        (pair.ranks().iter()).any(|rank| self.link_drops.contains_key(rank))
    }

    /// Whether every link of this host's that was tried is down.
    pub(super) fn is_isolated(&self, host: usize) -> bool {
        let is_own = |pair: Pair| {
            self.layout.crosses_hosts(pair)
                && pair.ranks().iter().any(|&it| self.layout.host(it) == host)
        };
        let mut rows = self.rows.iter().filter(|(pair, _)| is_own(**pair));
        rows.all(|(_, row)| matches!(row.fault, Some(Fault::Unreachable(_))))
            && !self.sound_links.iter().any(|&pair| is_own(pair))
    }

    fn rows_of_kind(&self, across_hosts: bool) -> impl Iterator<Item = (Pair, &Row)> {
        let is_in = Vec::from_iter((0..self.layout.ranks()).map(|rank| !self.is_out(rank)));
        let has_kind = across_hosts || self.layout.hosts() < self.layout.ranks();
        let rows = self
            .rows
            .iter()
            .take_while(move |_| has_kind)
            .map(|(&pair, row)| (pair, row));
        rows.filter(move |(pair, row)| {
            let counts =
                is_in[pair.src] && is_in[pair.dst] || matches!(row.fault, Some(Fault::Corrupt(_)));
            counts && self.layout.crosses_hosts(*pair) == across_hosts
        })
    }

    /// A pair with a fault has a finding already, so it is compared with nothing.
    pub(super) fn figures(
        &self,
        metric: Metric,
        across_hosts: bool,
    ) -> impl Iterator<Item = (Pair, f64)> {
        let sound = self
            .rows_of_kind(across_hosts)
            .filter(|(_, row)| row.fault.is_none());
        sound.filter_map(move |(pair, row)| Some((pair, row.figure(metric)?)))
    }

    /// None are given if no pair has the symptom.
    pub(super) fn observe(
        &self,
        symptom: Symptom,
        across_hosts: bool,
        is_explained: impl Fn(Pair) -> bool,
    ) -> (Vec<Observation>, Option<Norm>) {
        if let Symptom::Slow(metric) = symptom {
            let mut figures = Vec::from_iter(self.figures(metric, across_hosts));
            figures.retain(|&(pair, _)| !is_explained(pair));
            let norm = self.norm_of(metric, figures.clone());
            return (
                norm.map_or(Vec::new(), |it| self.observe_slowness(&figures, &it)),
                norm,
            );
        }
        let has = |row: &Row| match (symptom, &row.fault) {
            (Symptom::Reach, Some(Fault::Unreachable(_)))
            | (Symptom::Mtu, Some(Fault::Mtu(_)))
            | (Symptom::Data, Some(Fault::Corrupt(_))) => Some(true),
            (Symptom::Reach, _) => Some(false),
            (_, Some(_)) => None,
            (Symptom::Loss, None) => row.latency_us.map(|_| row.is_lossy),
            (Symptom::Stall, None) => row
                .has_any_figure()
                .then_some(row.overrun_s > LEAST_STALL_S),
            (_, None) => Some(false),
        };
        if !self
            .rows_of_kind(across_hosts)
            .any(|(_, row)| has(row) == Some(true))
        {
            return (Vec::new(), None);
        }
        let observe = |(pair, row): (Pair, &Row)| {
            let is_bad = match symptom {
                Symptom::Loss | Symptom::Stall if is_explained(pair) => return None,
                Symptom::Stall if !across_hosts || self.has_link_drop(pair) => return None,
                Symptom::Stall => {
                    has(row)? || self.rows.get(&pair.reversed()).and_then(has) == Some(true)
                }
                Symptom::Loss => {
                    let both = [pair, pair.reversed()];
                    (has(row)? || self.rows.get(&both[1]).is_some_and(|it| it.is_lossy))
                        && !both
                            .iter()
                            .any(|&it| self.retest(it, symptom) == Some(Retest::Cleared))
                }
                _ => has(row)?,
            };
            let state = if is_bad { State::Bad } else { State::Good };
            Some(Observation { pair, state })
        };
        let mut observations = Vec::from_iter(self.rows_of_kind(across_hosts).filter_map(observe));
        if let Symptom::Reach | Symptom::Mtu = symptom {
            let counts = |pair: &&Pair| {
                self.layout.crosses_hosts(**pair) == across_hosts
                    && !pair.ranks().iter().any(|&rank| self.is_out(rank))
            };
            let (sound, state) = (self.sound_links.iter().filter(counts), State::Good);
            observations.extend(sound.map(|&pair| Observation { pair, state }));
        }
        (observations, None)
    }

    /// The observations without the pairs that a busy processor explains, and then with only those as
    /// bad. Each is explained by itself, so that a busy host hides no fault on its links.
    pub(super) fn split_off_busy(
        &self,
        symptom: Symptom,
        mut observations: Vec<Observation>,
    ) -> impl Iterator<Item = Vec<Observation>> {
        let is_busy = |it: &Observation| {
            it.state != State::Good && self.wait_behind(it.pair, symptom).is_some()
        };
        let busy = observations.iter().any(is_busy).then(|| {
            let state = |it| if is_busy(it) { State::Bad } else { State::Good };
            let alone = |it| Observation {
                state: state(it),
                ..*it
            };
            observations.iter().map(alone).collect()
        });
        observations.retain(|it| !is_busy(it));
        std::iter::once(observations).chain(busy)
    }

    fn observe_slowness(&self, figures: &[(Pair, f64)], norm: &Norm) -> Vec<Observation> {
        let mut excesses =
            Vec::from_iter(figures.iter().map(|&(pair, it)| (pair, norm.excess(it))));
        let mut levels = vec![[None; 2]; self.layout.hosts()];
        if norm.metric == Metric::Bandwidth {
            let choking = STARVES_ACKNOWLEDGEMENTS.ln();
            let choked = HashMap::<Pair, f64>::from_iter(
                excesses.iter().copied().filter(|it| it.1 > choking),
            );
            excesses.retain(|(pair, excess)| {
                choked.is_empty()
                    || choked
                        .get(&pair.reversed())
                        .is_none_or(|back| back - excess < choking)
            });
            if figures
                .first()
                .is_some_and(|it| self.layout.crosses_hosts(it.0))
            {
                levels = self.slow_lines(&excesses, norm);
            }
        }
        let observe = |(pair, excess): (Pair, f64)| {
            let [from, to] = pair.ranks().map(|rank| self.layout.host(rank));
            let level = levels[from][0]
                .into_iter()
                .chain(levels[to][1])
                .reduce(f64::max);
            let state = match (self.retest(pair, Symptom::Slow(norm.metric)), level) {
                (Some(Retest::Cleared), _) => State::Good,
                (Some(Retest::Confirmed), _) => State::Bad,
                _ if excess > norm.margin => State::Bad,
                (_, Some(level)) if excess > level / 2.0 => State::Bad,
                (_, Some(level)) if excess > level - 2.5 * norm.spread => State::Doubtful,
                _ => State::Good,
            };
            Observation { pair, state }
        };
        excesses.into_iter().map(observe).collect()
    }

    /// By host, the median excess of what it sends and of what it receives, where that is slow. A whole
    /// row that agrees shows a loss that no one pair would.
    fn slow_lines(&self, excesses: &[(Pair, f64)], norm: &Norm) -> Vec<[Option<f64>; 2]> {
        let mut lines = vec![[Vec::new(), Vec::new()]; self.layout.hosts()];
        for &(pair, excess) in excesses {
            lines[self.layout.host(pair.src)][0].push(excess);
            lines[self.layout.host(pair.dst)][1].push(excess);
        }
        let levels = |lines: [Vec<f64>; 2]| {
            let is_short = lines[0].len() < SHORT_LINE;
            let levels = lines.map(|mut line| middle(&mut line).filter(|_| line.len() > 1));
            let is_slow = |level: f64| level > 0.6 * norm.least;
            // In a short line, half of that is enough beside a slow opposite direction.
            let is_either = is_short && levels.into_iter().flatten().any(is_slow);
            levels.map(|level| level.filter(|&it| is_slow(it) || is_either && is_slow(2.0 * it)))
        };
        lines.into_iter().map(levels).collect()
    }
}
