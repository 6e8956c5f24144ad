//! Observations as a directed graph of hosts or of ranks, from which explanations take their edges.

use std::{collections::BTreeSet, ops::Range};

use super::{Direction, End, Observation, Site, State};
use crate::row::Pair;

/// The share of an edge's pairs that must agree, where hosts have several ranks.
const MOST: f64 = 0.6;

struct Edge {
    ends: [usize; 2],
    state: State,
    observations: Range<usize>,
    is_open: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub all: usize,
    pub good: usize,
    pub bad: usize,
}

impl Tally {
    pub fn add(&mut self, state: State) {
        self.all += 1;
        self.good += usize::from(state == State::Good);
        self.bad += usize::from(state == State::Bad);
    }

    pub fn not_good(self) -> usize {
        self.all - self.good
    }

    /// Also of no edges at all.
    pub fn is_mostly_not_bad(self) -> bool {
        2 * self.bad < self.all.max(1)
    }

    pub fn is_nearly_all_bad(self) -> bool {
        self.all > 0 && 4 * self.not_good() >= 3 * self.all
    }
}

impl FromIterator<State> for Tally {
    fn from_iter<I: IntoIterator<Item = State>>(states: I) -> Self {
        let mut tally = Self::default();
        states.into_iter().for_each(|state| tally.add(state));
        tally
    }
}

pub struct Graph {
    observations: Vec<Observation>,
    edges: Vec<Edge>,
    /// By end, indices into `edges`.
    incident: Vec<Vec<usize>>,
    end: fn(usize) -> End,
    blamed: BTreeSet<usize>,
    cases: Vec<(Site, Vec<Pair>)>,
}

impl Graph {
    pub fn new(
        mut observations: Vec<Observation>,
        end_of: impl Fn(usize) -> usize,
        end: fn(usize) -> End,
    ) -> Self {
        let ends = |it: &Observation| [end_of(it.pair.src), end_of(it.pair.dst)];
        observations.sort_by_key(ends);
        let (mut edges, mut incident, mut start) = (Vec::new(), Vec::<Vec<usize>>::new(), 0);
        for run in observations.chunk_by(|a, b| ends(a) == ends(b)) {
            let tally = Tally::from_iter(run.iter().map(|it| it.state));
            let is_most = |count: usize| count as f64 > MOST * tally.all as f64;
            let state = match (is_most(tally.bad), is_most(tally.not_good())) {
                (true, _) => State::Bad,
                (_, true) => State::Doubtful,
                _ => State::Good,
            };
            let ends @ [from, to] = ends(&run[0]);
            incident.resize(incident.len().max(from.max(to) + 1), Vec::new());
            incident[from].push(edges.len());
            incident[to].extend((from != to).then_some(edges.len()));
            let observations = start..start + run.len();
            start = observations.end;
            edges.push(Edge {
                ends,
                state,
                observations,
                is_open: true,
            });
        }
        let cases = Vec::new();
        Self {
            observations,
            edges,
            incident,
            end,
            blamed: BTreeSet::new(),
            cases,
        }
    }

    /// One more than the highest end.
    pub fn size(&self) -> usize {
        self.incident.len()
    }

    pub fn ends(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size()).filter(|&end| !self.incident[end].is_empty())
    }

    pub fn end(&self, end: usize) -> End {
        (self.end)(end)
    }

    /// The other end and the state of each edge in that direction which is not explained yet.
    pub fn line(&self, end: usize, direction: Direction) -> impl Iterator<Item = (usize, State)> {
        let edges = self
            .incident
            .get(end)
            .into_iter()
            .flatten()
            .map(|&it| &self.edges[it]);
        let open = edges.filter(move |edge| edge.is_open && direction.holds(end, edge.ends));
        open.map(move |edge| (edge.ends[0] + edge.ends[1] - end, edge.state))
    }

    pub fn tally(&self, end: usize, direction: Direction, counts: impl Fn(usize) -> bool) -> Tally {
        let line = self
            .line(end, direction)
            .filter(|&(partner, _)| counts(partner));
        line.map(|(_, state)| state).collect()
    }

    /// Puts the edges at `ends` that `holds` picks down to a site.
    pub fn blame(&mut self, site: Site, ends: &[usize], holds: impl Fn([usize; 2]) -> bool) {
        let mut pairs = Vec::new();
        self.blamed.extend(ends);
        for &index in ends
            .iter()
            .filter_map(|&end| self.incident.get(end))
            .flatten()
        {
            let edge = &mut self.edges[index];
            if holds(edge.ends) && std::mem::take(&mut edge.is_open) {
                let observations = self.observations[edge.observations.clone()].iter();
                pairs.extend(
                    observations
                        .filter(|it| it.state != State::Good)
                        .map(|it| it.pair),
                );
            }
        }
        self.cases
            .extend((!pairs.is_empty()).then_some((site, pairs)));
    }

    pub fn is_blamed(&self, end: usize) -> bool {
        self.blamed.contains(&end)
    }

    /// With no good edge to compare with, no host is worse than another.
    pub fn blame_network(&mut self) {
        let ends = Vec::from_iter(self.ends());
        if ends.len() > 2 && self.edges.iter().all(|edge| edge.state == State::Bad) {
            self.blame(Site::Network, &ends, |_| true);
        }
    }

    /// Blames each host most of whose own pairs are bad, if it has several.
    pub fn blame_loops(&mut self) {
        let is_bad = |edge: &&Edge| edge.state == State::Bad && edge.observations.len() > 1;
        let hosts = self
            .edges
            .iter()
            .filter(is_bad)
            .map(|it| (it.ends[0], it.observations.len()));
        for (host, pairs) in Vec::from_iter(hosts) {
            let (owner, direction) = (self.end(host), Direction::Both);
            let site = Site::Node {
                owner,
                direction,
                partners: pairs,
                of: pairs,
            };
            self.blame(site, &[host], |_| true);
        }
    }

    fn observations_of(&self, wanted: impl Fn(&Edge) -> bool) -> Vec<Observation> {
        let edges = self.edges.iter().filter(|edge| wanted(edge));
        edges
            .flat_map(|it| &self.observations[it.observations.clone()])
            .copied()
            .collect()
    }

    /// The observations of the bad edges, and the others.
    pub fn split_bad_edges(self) -> (Vec<Observation>, Vec<Observation>) {
        let is_bad = |edge: &Edge| edge.state == State::Bad;
        let of = |bad| self.observations_of(|edge| edge.is_open && is_bad(edge) == bad);
        (of(true), of(false))
    }

    pub fn take_cases(&mut self) -> Vec<(Site, Vec<Pair>)> {
        std::mem::take(&mut self.cases)
    }

    /// The observations that no case has taken.
    pub fn into_rest(self) -> Vec<Observation> {
        self.observations_of(|edge| edge.is_open)
    }
}
