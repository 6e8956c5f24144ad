//! Finds the pairs that stand out, has them measured again, and names what is at fault.
//!
//! For each symptom in turn, `observe` says which pairs have it, and `blame` explains those by as few
//! groups, hosts and links as will do. A `trial` then confirms or clears each explanation.

mod blame;
mod finding;
mod norm;
mod observe;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use harness::metric::Metric;

use self::blame::{Direction, End, Site};
pub use self::{
    finding::Diagnosis,
    norm::Norm,
    trial::{Trial, Verdicts},
};
use crate::{
    row::{CpuWait, Layout, Pair, Row, Rows},
    schedule::Schedule,
    survey::Surveys,
};

/// How many of a case's pairs must be confirmed: the worst, the mildest and the middle one.
const SAMPLES: usize = 3;

/// Each explains the later ones on the same pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symptom {
    Reach,
    Mtu,
    Data,
    Loss,
    Slow(Metric),
    /// A step took seconds longer than it was given, as when a link comes and goes.
    Stall,
}

impl Symptom {
    const ALL: [Self; 7] = [
        Self::Reach,
        Self::Mtu,
        Self::Data,
        Self::Loss,
        Self::Slow(Metric::Bandwidth),
        Self::Slow(Metric::Latency),
        Self::Stall,
    ];

    /// A finding's `metric`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reach => "reach",
            Self::Mtu => "mtu",
            Self::Data => "data",
            Self::Loss | Self::Stall => "loss",
            Self::Slow(metric) => metric.name(),
        }
    }

    /// The others show in a round trip, which takes both directions.
    fn has_direction(self) -> bool {
        matches!(self, Self::Data | Self::Slow(Metric::Bandwidth))
    }

    pub fn needs_retest(self) -> bool {
        matches!(self, Self::Loss | Self::Slow(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retest {
    Cleared,
    Confirmed,
    /// It was slow again, but no more so than its wait for a processor explains.
    Busy(CpuWait),
    /// It could not be measured again.
    Unknown,
}

/// Pairs with one symptom and one explanation.
#[derive(Clone)]
struct Case {
    symptom: Symptom,
    site: Site,
    /// The worst first.
    pairs: Vec<Pair>,
    /// For slowness.
    norm: Option<Norm>,
}

impl Case {
    /// The hosts that do badly with most others, if that is its explanation.
    fn whole_hosts(&self) -> Option<(&[usize], Direction)> {
        match &self.site {
            Site::Node {
                owner: End::Host(host),
                direction,
                partners,
                of,
            } if 2 * partners > *of => Some((std::slice::from_ref(host), *direction)),
            Site::Group {
                hosts,
                direction,
                toward: None,
                ..
            } => Some((hosts, *direction)),
            _ => None,
        }
    }
}

/// Everything that a run has learned.
#[derive(Debug, Default)]
pub struct Evidence {
    pub layout: Layout,
    pub surveys: Surveys,
    /// The racks and switches of `--groups`, with their hosts in order.
    pub groups: Vec<(String, Vec<usize>)>,
    /// The least steady loss of bandwidth that counts, as a fraction.
    pub sensitivity: f64,
    /// A row for each scheduled pair, measured or not.
    pub rows: Rows,
    /// Pairs without a row that passed the survey, if any other failed it.
    pub sound_links: Vec<Pair>,
    /// The ranks that dropped out, and why.
    pub gone: BTreeMap<usize, String>,
    /// The ranks that never started, and why.
    pub unlaunched: BTreeMap<usize, String>,
    /// How often each of these ranks' interfaces has lost its carrier since the start.
    pub link_drops: BTreeMap<usize, u32>,
    /// The coordinator has lost touch with most ranks.
    pub is_cut_off: bool,
    pub retests: HashMap<(Pair, Symptom), Retest>,
    /// Each pair's MB/s in a bisection.
    pub together: BTreeMap<Pair, f64>,
}

impl Evidence {
    /// Gives each pair of `present` ranks the fault that the surveys found, unless it has one. A
    /// schedule of few pairs may leave a dead host out, or give it one partner to share the blame with,
    /// so the other surveyed links count too.
    pub fn add_survey(
        &mut self,
        schedule: &Schedule,
        surveys: &Surveys,
        present: impl Fn(usize) -> bool,
    ) {
        if !surveys.has_failure() {
            return;
        }
        let fault = |pair: Pair| {
            surveys
                .fault(pair)
                .filter(|_| pair.ranks().into_iter().all(&present))
        };
        for (&pair, row) in &mut self.rows {
            row.fault = row.fault.take().or_else(|| fault(pair));
        }
        if schedule.has_all_pairs() {
            return;
        }
        self.sound_links.clear();
        let links =
            |src| (schedule.neighbours(src).into_iter()).map(move |dst| Pair::new(src, dst));
        for pair in (0..schedule.ranks).flat_map(links) {
            match fault(pair) {
                _ if self.rows.contains_key(&pair) => {}
                None => self.sound_links.push(pair),
                fault => self.rows.entry(pair).or_default().fault = fault,
            }
        }
    }

    /// What to measure again next. The verdicts may change what is suspected.
    pub fn trials(&self) -> Vec<Trial> {
        let cases = self.cases();
        let controls =
            Metric::ALL.map(|metric| [false, true].map(|kind| self.controls(&cases, metric, kind)));
        let trial = |case: &Case| {
            let (pairs, is_inner) = self.untried(case, &cases)?;
            let controls = match case.symptom {
                Symptom::Slow(metric) => {
                    &controls[metric as usize][usize::from(self.layout.crosses_hosts(pairs[0]))][..]
                }
                _ => &[],
            };
            Some(Trial::new(self, case, (pairs, is_inner), controls))
        };
        cases.iter().filter_map(trial).collect()
    }

    pub fn accept(&mut self, verdicts: Verdicts) {
        let Verdicts {
            symptom,
            retests,
            alone,
        } = verdicts;
        (self.retests).extend(retests.into_iter().map(|(pair, it)| ((pair, symptom), it)));
        for (pair, figure) in alone {
            if let (Symptom::Slow(metric), Some(row)) = (symptom, self.rows.get_mut(&pair)) {
                row.alone.get_or_insert_default().keep_best(metric, figure);
            }
        }
    }

    pub fn diagnose(&self) -> Diagnosis {
        Diagnosis::new(self, &self.cases())
    }

    /// Whether a figure stood out at first, but not when it, or others like it, were measured again.
    pub fn is_cleared(&self, pair: Pair, norm: &Norm) -> bool {
        self.retest(pair, Symptom::Slow(norm.metric)) == Some(Retest::Cleared)
            && self.excess(pair, norm) > norm.margin
    }

    fn retest(&self, pair: Pair, symptom: Symptom) -> Option<Retest> {
        self.retests.get(&(pair, symptom)).copied()
    }

    fn excess(&self, pair: Pair, norm: &Norm) -> f64 {
        (self.rows[&pair].figure(norm.metric)).map_or(0.0, |figure| norm.excess(figure))
    }

    fn cases(&self) -> Vec<Case> {
        let mut cases = Vec::new();
        for (symptom, across_hosts) in Symptom::ALL
            .into_iter()
            .flat_map(|it| [(it, true), (it, false)])
        {
            let explained = Explained::by(&cases, &self.layout);
            let (observations, norm) = self.observe(symptom, across_hosts, |it| explained.has(it));
            let parts = self.split_off_busy(symptom, observations);
            for (site, mut pairs) in parts.flat_map(|it| blame::blame(self, symptom, it)) {
                if let Some(norm) = &norm {
                    pairs.sort_by_cached_key(|&pair| (-1e6 * self.excess(pair, norm)) as i64);
                }
                cases.push(Case {
                    symptom,
                    site,
                    pairs,
                    norm,
                });
            }
        }
        cases
    }

    /// Typical pairs that no case holds, to measure by turns with the suspects.
    fn controls(&self, cases: &[Case], metric: Metric, across_hosts: bool) -> Vec<Pair> {
        let is_it = |case: &&Case| {
            case.symptom == Symptom::Slow(metric)
                && self.layout.crosses_hosts(case.pairs[0]) == across_hosts
        };
        let Some(norm) = cases.iter().find(is_it).and_then(|case| case.norm) else {
            return Vec::new();
        };
        let explained = Explained::by(cases, &self.layout);
        let figures = self.figures(metric, across_hosts);
        let typical = figures.filter(|&(_, figure)| norm.excess(figure).abs() < norm.margin);
        let mut typical = Vec::from_iter(
            typical.map(|(pair, it)| (explained.has(pair), norm.excess(it).abs(), pair)),
        );
        typical.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let is_all_held = typical.first().is_some_and(|first| first.0);
        let usable = typical.into_iter().take_while(|it| it.0 == is_all_held);
        usable
            .take(if is_all_held { 1 } else { 5 })
            .map(|it| it.2)
            .collect()
    }

    /// The pairs that a trial of this case would draw from, if it needs one, and whether they are
    /// its inner ones.
    fn untried(&self, case: &Case, all: &[Case]) -> Option<(Vec<Pair>, bool)> {
        if !case.symptom.needs_retest() || self.busy(case).is_some() {
            return None;
        }
        let retest = |pair: &Pair| self.retest(*pair, case.symptom);
        let confirmed = case
            .pairs
            .iter()
            .filter(|it| retest(it) == Some(Retest::Confirmed));
        let open = Vec::from_iter(case.pairs.iter().copied().filter(|it| retest(it).is_none()));
        if confirmed.count() < SAMPLES && !open.is_empty() {
            return Some((open, false));
        }
        let is_open =
            |pairs: &Vec<Pair>| !pairs.is_empty() && pairs.iter().all(|it| retest(it).is_none());
        self.inner_pairs(case, all)
            .find(is_open)
            .map(|it| (it, true))
    }

    /// Hosts that are each slow and a group behind one slow uplink differ only in the pairs among them,
    /// so those are measured again too: within a group whose loss is small beside the noise, and between
    /// this case's hosts and those of a few like it.
    fn inner_pairs(&self, case: &Case, all: &[Case]) -> impl Iterator<Item = Vec<Pair>> {
        let mut sets = Vec::new();
        if let (Some(norm), Some((hosts, direction))) = (case.norm, case.whole_hosts()) {
            let level = |case: &Case| self.excess(case.pairs[case.pairs.len() / 2], &norm);
            let is_like = |it: &&Case| {
                it.norm == case.norm
                    && it.site != case.site
                    && (level(it) - level(case)).abs() < norm.margin.max(level(case) / 4.0)
                    && self.has_confirmed_pair(it)
            };
            let others = all.iter().filter(is_like).filter_map(Case::whole_hosts);
            let mut others = Vec::from_iter(others.filter(|it| it.1 == direction).map(|it| it.0));
            others.sort_by_key(|hosts| Reverse(hosts.len()));
            others.truncate(SAMPLES);
            others.extend((level(case) < 6.0 * norm.spread).then_some(hosts));
            let ranks = |hosts: &[usize]| {
                Vec::from_iter(hosts.iter().flat_map(|&it| self.layout.ranks_on(it)))
            };
            let between = |others: &[usize]| {
                let (mut from, mut to) = (ranks(hosts), ranks(others));
                if direction == Direction::Receive {
                    std::mem::swap(&mut from, &mut to);
                }
                let pairs = from
                    .iter()
                    .flat_map(|&src| to.iter().map(move |&dst| Pair::new(src, dst)));
                let has_figure =
                    |row: &Row| row.fault.is_none() && row.figure(norm.metric).is_some();
                let is_measured = |it: &Pair| {
                    self.layout.crosses_hosts(*it) && self.rows.get(it).is_some_and(has_figure)
                };
                Vec::from_iter(pairs.filter(is_measured))
            };
            sets.extend(others.into_iter().map(between));
        }
        sets.into_iter()
    }

    fn has_confirmed_pair(&self, case: &Case) -> bool {
        (case.pairs.iter()).any(|&pair| self.retest(pair, case.symptom) == Some(Retest::Confirmed))
    }

    fn busy(&self, case: &Case) -> Option<CpuWait> {
        (case.pairs.iter()).find_map(|&pair| self.wait_behind(pair, case.symptom))
    }

    /// The wait for a processor that explains a pair's symptom, if measuring it again showed one.
    fn wait_behind(&self, pair: Pair, symptom: Symptom) -> Option<CpuWait> {
        match self.retest(pair, symptom)? {
            Retest::Busy(wait) => Some(wait),
            _ => None,
        }
    }

    fn is_confirmed(&self, case: &Case, all: &[Case]) -> bool {
        match case.symptom {
            // Measuring again would neither confirm nor clear what comes and goes.
            Symptom::Stall => false,
            symptom if symptom.needs_retest() => {
                self.has_confirmed_pair(case) && self.untried(case, all).is_none()
            }
            _ => true,
        }
    }
}

/// The pairs that some cases account for, in either direction.
struct Explained<'a> {
    layout: &'a Layout,
    hosts: Vec<bool>,
    groups: Vec<&'a [usize]>,
    pairs: HashSet<Pair>,
}

impl<'a> Explained<'a> {
    fn by(cases: &'a [Case], layout: &'a Layout) -> Self {
        let (mut hosts, mut groups, mut pairs) =
            (vec![false; layout.hosts()], Vec::new(), HashSet::new());
        for case in cases {
            match case
                .whole_hosts()
                .filter(|_| layout.crosses_hosts(case.pairs[0]))
            {
                Some((&[host], _)) => hosts[host] = true,
                Some((hosts, _)) => groups.push(hosts),
                _ => pairs.extend(case.pairs.iter().flat_map(|&pair| [pair, pair.reversed()])),
            }
        }
        Self {
            layout,
            hosts,
            groups,
            pairs,
        }
    }

    fn has(&self, pair: Pair) -> bool {
        let [from, to] = pair.ranks().map(|rank| self.layout.host(rank));
        let crosses = |hosts: &&[usize]| {
            hosts.binary_search(&from).is_ok() != hosts.binary_search(&to).is_ok()
        };
        from != to && (self.hosts[from] || self.hosts[to] || self.groups.iter().any(crosses))
            || !self.pairs.is_empty() && self.pairs.contains(&pair)
    }
}
