//! Sets a run's figures beside a saved result's, and says which found no counterpart.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{CheckedCommand, End, Figure, Judgement, Quantity, Subject};
use crate::{
    document::{RawRow, distinct, share_hosts, some_of},
    identify::identify,
    metric::Metric,
    units::{count, counted},
};

/// The figures of one result that a baseline is about. Tails vary too much from run to run.
pub(super) struct Comparable {
    figures: Vec<Figure>,
    /// Each rank's host, and its place among the ranks there.
    places: BTreeMap<usize, (String, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Matching {
    ByHost,
    /// For other hosts altogether: one baseline serves all hosts of a type.
    ByRank,
}

/// What must agree for two ends to be the same: a host and a place on it, or only a rank.
type EndKey<'a> = (&'a str, usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SubjectKey<'a> {
    Size(&'a str),
    Pair([EndKey<'a>; 2]),
}

impl Comparable {
    pub fn new(mut figures: Vec<Figure>, rank_hosts: &[String]) -> Self {
        figures.retain(|figure| figure.quantity != Quantity::Tail);
        let mut hosts = BTreeMap::from_iter(rank_hosts.iter().enumerate());
        let ends = figures.iter().flat_map(|figure| figure.subject.ends());
        hosts.extend(ends.map(|end| (end.rank, &end.host)));
        let mut seen = HashMap::new();
        let place = |(rank, host): (usize, &String)| {
            let ranks = seen.entry(host.clone()).or_insert(0);
            *ranks += 1;
            (rank, (host.to_ascii_lowercase(), *ranks))
        };
        let places = hosts.into_iter().map(place).collect();
        Self { figures, places }
    }

    /// Reads a result, which must have measured the same thing.
    pub fn read(path: &Path, checked: &CheckedCommand) -> Result<Self> {
        #[derive(Deserialize)]
        struct SavedRows {
            rows: Vec<RawRow>,
        }
        // The launcher reads it, and then the writer, which a pipe would not allow.
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        let bytes = fs::read(path)?;
        let saved = identify(&bytes)?;
        ensure!(
            saved.command == checked.command,
            "it is a result of {}, not of {}",
            saved.command,
            checked.command
        );
        for (name, now) in &checked.settings {
            let then = &saved.meta["settings"][name];
            ensure!(
                then.is_null() || then == now,
                "it was measured with {name}={then} and this run has {name}={now}, \
                 so their figures do not compare"
            );
        }
        let SavedRows { rows } =
            serde_json::from_slice(saved.json).context("its rows are damaged")?;
        let figures = rows.iter().flat_map(|row| (checked.figures)(&row.fields()));
        let rank_hosts = Vec::deserialize(&saved.meta["rank_hosts"]).unwrap_or_default();
        let baseline = Self::new(figures.collect(), &rank_hosts);
        ensure!(!baseline.figures.is_empty(), "it holds no measurement");
        Ok(baseline)
    }

    /// Holds this run to `baseline`.
    pub fn compare(&self, baseline: &Self, tolerance: f64, judgement: &mut Judgement) {
        let hosts = [self, baseline].map(|it| it.places.values().map(|(host, _)| host));
        let matching = if share_hosts(hosts) {
            Matching::ByHost
        } else {
            Matching::ByRank
        };
        let now = Index::new(self, matching, "this run");
        let then = Index::new(baseline, matching, "the baseline");

        let source = format!("by over {:.1}% the baseline's", tolerance * 100.0);
        let mut compared = 0;
        for figure in &self.figures {
            if let Some(earlier) = then.counterpart(&now, figure) {
                compared += 1;
                (judgement.missed).extend(figure.miss(&source, earlier, tolerance));
            }
        }
        if compared == 0 {
            let nothing = "--baseline: it has none of the figures that were measured";
            judgement.missed.push(nothing.to_owned());
        } else if matching == Matching::ByRank && now.noun() == "pair" {
            let by_rank =
                "--baseline: it has no pair of these hosts, so its pairs are matched by rank";
            judgement.not_compared.push(by_rank.to_owned());
        }
        judgement.not_compared.extend(then.gaps(&now));
        judgement.not_compared.extend(now.gaps(&then));
    }
}

/// A result's figures, by what they must share with the other result's.
struct Index<'a> {
    result: &'a Comparable,
    matching: Matching,
    name: &'static str,
    values: HashMap<(SubjectKey<'a>, Metric), f64>,
}

impl<'a> Index<'a> {
    fn new(result: &'a Comparable, matching: Matching, name: &'static str) -> Self {
        let mut index = Self {
            result,
            matching,
            name,
            values: HashMap::new(),
        };
        let entry = |figure: &'a Figure| (index.figure_key(figure), figure.value);
        index.values = result.figures.iter().map(entry).collect();
        index
    }

    fn end_key(&self, end: &End) -> EndKey<'a> {
        let (host, place) = &self.result.places[&end.rank];
        match self.matching {
            Matching::ByHost => (host, *place),
            Matching::ByRank => ("", end.rank),
        }
    }

    fn key(&self, subject: &'a Subject) -> SubjectKey<'a> {
        match subject {
            Subject::Size(words) => SubjectKey::Size(words),
            Subject::Pair(ends) => SubjectKey::Pair(ends.each_ref().map(|end| self.end_key(end))),
        }
    }

    fn figure_key(&self, figure: &'a Figure) -> (SubjectKey<'a>, Metric) {
        (self.key(&figure.subject), figure.quantity.metric())
    }

    /// This result's value for a figure of `other`.
    fn counterpart(&self, other: &Self, figure: &'a Figure) -> Option<f64> {
        self.values.get(&other.figure_key(figure)).copied()
    }

    fn subjects(&self) -> impl Iterator<Item = &'a Subject> + use<'a> {
        // The figures of a row are neighbours.
        let rows = self.result.figures.chunk_by(|a, b| a.subject == b.subject);
        rows.map(|row| &row[0].subject)
    }

    fn noun(&self) -> &'static str {
        match self.subjects().next() {
            Some(Subject::Pair(_)) => "pair",
            _ => "size",
        }
    }

    /// Sentences on what `other` has and this result lacks: whole hosts and ranks, then single
    /// pairs or sizes, then one metric of those that both have.
    fn gaps(&self, other: &Self) -> Vec<String> {
        let ends = self.subjects().flat_map(Subject::ends);
        let ends: HashSet<_> = ends.map(|end| self.end_key(end)).collect();
        let hosts: HashSet<_> = ends.iter().map(|&(host, _)| host).collect();
        let is_absent = |end: &&End| !ends.contains(&other.end_key(end));
        let has = |subject, metric| self.values.contains_key(&(other.key(subject), metric));
        let (shared, lacking): (Vec<_>, Vec<_>) = (other.subjects())
            .partition(|subject| Metric::ALL.into_iter().any(|metric| has(subject, metric)));
        let (of_absent, single): (Vec<_>, Vec<_>) = (lacking.into_iter())
            .partition(|subject| subject.ends().iter().any(|end| is_absent(&end)));

        let absent = of_absent.iter().flat_map(|subject| subject.ends());
        let absent: BTreeSet<_> = (absent.filter(is_absent))
            .map(|end| (end.rank, &end.host, hosts.contains(other.end_key(end).0)))
            .collect();
        let absent = Vec::from_iter(absent.into_iter().map(|end| match end {
            (rank, host, true) => format!("rank {rank} ({host})"),
            (_, host, false) => host.clone(),
        }));
        let list = |subjects: &[&Subject]| {
            some_of(&Vec::from_iter(subjects.iter().map(ToString::to_string)))
        };
        let mut gaps = vec![
            ("figure", of_absent.len(), some_of(distinct(&absent))),
            ("figure", single.len(), list(&single)),
        ];
        let total = other.subjects().count();
        for metric in Metric::ALL {
            let mut without = shared.clone();
            without.retain(|subject| {
                !has(subject, metric) && other.values.contains_key(&(other.key(subject), metric))
            });
            let names = if without.len() == total {
                "any of them".to_owned()
            } else {
                list(&without)
            };
            gaps.push((metric.name(), without.len(), names));
        }
        let all = counted(total, other.noun());
        let sentence = |(what, number, names): (&str, usize, String)| {
            let (number, owner, lacker) = (count(number as u64), other.name, self.name);
            format!(
                "--baseline: not compared, {number} of {owner}'s {all}: \
                 {lacker} has no {what} for {names}"
            )
        };
        gaps.retain(|&(_, number, _)| number > 0);
        gaps.into_iter().map(sentence).collect()
    }
}
