//! Explains the pairs that have a symptom by as few groups, hosts, ranks and links as will do.

mod graph;
mod groups;

use std::collections::{BTreeMap, BTreeSet};

use self::graph::Graph;
use super::{Evidence, Symptom};
use crate::row::Pair;

/// So many bad links with one end in common are no coincidence, however many of its links are good.
const MANY_PARTNERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Good,
    /// Within the noise of both a slow row's figure and the typical one.
    Doubtful,
    Bad,
}

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub pair: Pair,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Send,
    Receive,
    Both,
}

impl Direction {
    /// Whether what flows between `ends` is in this direction for `end`.
    pub fn holds(self, end: usize, ends: [usize; 2]) -> bool {
        self != Self::Receive && ends[0] == end || self != Self::Send && ends[1] == end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Host(usize),
    Rank(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    /// No two hosts are without the symptom.
    Network,
    /// Hosts, in order, that do well with each other.
    Group {
        hosts: Vec<usize>,
        direction: Direction,
        /// Those that they do badly with, unless that is all others.
        toward: Option<Vec<usize>>,
        /// The other side is as large.
        is_tie: bool,
    },
    /// It does badly with `partners` of the `of` hosts or ranks that say anything about it.
    Node {
        owner: End,
        direction: Direction,
        partners: usize,
        of: usize,
    },
    Link(End, End),
}

/// The observations are all between hosts, or all within them.
pub fn blame(
    evidence: &Evidence,
    symptom: Symptom,
    observations: Vec<Observation>,
) -> Vec<(Site, Vec<Pair>)> {
    if observations.iter().all(|it| it.state == State::Good) {
        return Vec::new();
    }
    let layout = &evidence.layout;
    let directions: &[_] = match symptom.has_direction() {
        true => &[Direction::Send, Direction::Receive],
        false => &[Direction::Both],
    };
    let across_hosts = layout.crosses_hosts(observations[0].pair);
    let mut hosts = Graph::new(observations, |rank| layout.host(rank), End::Host);
    if across_hosts {
        hosts.blame_network();
        groups::blame_named(&mut hosts, &evidence.groups, directions);
        groups::blame_clusters(&mut hosts, directions);
        blame_lines(&mut hosts, directions, is_mostly_bad);
        groups::blame_blocks(&mut hosts, directions);
        blame_lines(&mut hosts, directions, |bad, _| bad >= MANY_PARTNERS);
    } else {
        hosts.blame_loops();
    }
    let mut cases = hosts.take_cases();

    // A link between hosts is bad only if most of its pairs are. A few may share a rank instead.
    let (mut on_links, rest) = hosts.split_bad_edges();
    if rest.iter().any(|it| it.state == State::Bad) {
        let mut ranks = Graph::new(rest, |rank| rank, End::Rank);
        blame_lines(&mut ranks, directions, is_mostly_bad);
        cases.extend(ranks.take_cases());
        on_links.extend(ranks.into_rest());
    }

    let mut links = BTreeMap::<Site, Vec<Pair>>::new();
    for Observation { pair, .. } in on_links.into_iter().filter(|it| it.state == State::Bad) {
        let mut ends = pair.ranks().map(|rank| match across_hosts {
            true => End::Host(layout.host(rank)),
            false => End::Rank(rank),
        });
        // A link that is down has a finding for each direction.
        if !symptom.has_direction() && symptom != Symptom::Reach {
            ends.sort_unstable();
        }
        links
            .entry(Site::Link(ends[0], ends[1]))
            .or_default()
            .push(pair);
    }
    cases.extend(links);
    cases
}

/// Trouble on one link cannot be put down to either end, and on two of three it may be theirs.
fn is_mostly_bad(bad: usize, of: usize) -> bool {
    bad == of && bad >= 2 || 2 * bad > of && bad >= 3
}

/// Blames each row or column that `is_enough`, the worst first: taking its pairs away clears those
/// that they cross.
fn blame_lines(graph: &mut Graph, directions: &[Direction], is_enough: fn(usize, usize) -> bool) {
    let count = |graph: &Graph, (end, direction): (usize, Direction)| {
        let (mut bad, mut all) = (BTreeSet::new(), BTreeSet::new());
        for (partner, state) in graph.line(end, direction) {
            // What is wrong with a partner in one direction may be so in the other too.
            if state == State::Good || !graph.is_blamed(partner) || graph.is_blamed(end) {
                all.insert(partner);
                bad.extend((state != State::Good).then_some(partner));
            }
        }
        (bad.len(), all.len())
    };
    loop {
        let lines = graph
            .ends()
            .flat_map(|end| directions.iter().map(move |&it| (end, it)));
        // Most lines are ruled out by their edges alone, which are cheaper to count than partners.
        let is_worth_counting = |&(end, direction): &(usize, Direction)| {
            let tally = graph.tally(end, direction, |_| true);
            tally.not_good() >= 2 && (is_enough(tally.not_good(), tally.all / 2) || tally.all < 8)
        };
        let mut lines = Vec::from_iter(
            lines
                .filter(is_worth_counting)
                .map(|it| (it, count(graph, it))),
        );
        lines.retain(|&(_, (bad, of))| is_enough(bad, of));
        lines.sort_by(|(_, a), (_, b)| (b.0 * a.1).cmp(&(a.0 * b.1)).then(b.0.cmp(&a.0)));
        let Some(&(_, (worst, worst_of))) = lines.first() else {
            return;
        };
        for ((end, direction), first) in lines {
            let (partners, of) = count(graph, (end, direction));
            // One that has changed waits for the next pass, unless it is still among the worst.
            if is_enough(partners, of)
                && ((partners, of) == first || partners * worst_of >= worst * of)
            {
                let site = Site::Node {
                    owner: graph.end(end),
                    direction,
                    partners,
                    of,
                };
                graph.blame(site, &[end], |ends| direction.holds(end, ends));
            }
        }
    }
}
