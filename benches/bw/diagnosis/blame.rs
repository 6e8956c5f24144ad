//! Explains a set of bad pairs by as few hosts, ranks and links as will do.

use std::collections::{BTreeMap, BTreeSet};

use crate::row::{Layout, Pair};

/// The share of a row or column that must be bad for its owner to be blamed.
const MOST: f64 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Send,
    Receive,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostOrRank {
    Host(usize),
    Rank(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultSite {
    Node(HostOrRank, Direction),
    /// One direction between two hosts, or between two ranks of one host.
    Link(HostOrRank, HostOrRank),
}

pub type Attribution = BTreeMap<FaultSite, Vec<Pair>>;

/// `measured` holds the pairs of one kind, across hosts or within them, and includes `bad`.
pub fn blame(mut bad: BTreeSet<Pair>, mut measured: Vec<Pair>, layout: &Layout) -> Attribution {
    let mut blame = Attribution::new();
    for whole_hosts in [true, false] {
        while let Some((owner, direction)) = worst_line(&bad, &measured, layout, whole_hosts) {
            let in_line = |pair: &Pair| {
                lines(*pair, layout, whole_hosts).any(|line| line == (owner, direction))
            };
            let mut pairs: Vec<Pair> = bad.iter().copied().filter(in_line).collect();
            bad.retain(|pair| !in_line(pair));
            measured.retain(|pair| !in_line(pair));
            let other_half = [Direction::Send, Direction::Receive]
                .into_iter()
                .find_map(|other| blame.remove(&FaultSite::Node(owner, other)));
            let direction = if other_half.is_some() {
                Direction::Both
            } else {
                direction
            };
            pairs.extend(other_half.into_iter().flatten());
            blame.insert(FaultSite::Node(owner, direction), pairs);
        }
    }
    blame.extend(links(bad, layout));
    blame
}

/// Blames each pair on its link alone.
pub fn links(bad: impl IntoIterator<Item = Pair>, layout: &Layout) -> Attribution {
    let mut blame = Attribution::new();
    for pair in bad {
        let [from, to] = ends(pair, layout);
        blame
            .entry(FaultSite::Link(from, to))
            .or_default()
            .push(pair);
    }
    blame
}

fn ends(pair: Pair, layout: &Layout) -> [HostOrRank; 2] {
    pair.ranks().map(|rank| match layout.crosses_hosts(pair) {
        true => HostOrRank::Host(layout.host(rank)),
        false => HostOrRank::Rank(rank),
    })
}

/// The row and column that a pair lies in. Within a host they are one block.
fn lines(
    pair: Pair,
    layout: &Layout,
    whole_hosts: bool,
) -> impl Iterator<Item = (HostOrRank, Direction)> {
    let [from, to] = pair.ranks().map(|rank| match whole_hosts {
        true => HostOrRank::Host(layout.host(rank)),
        false => HostOrRank::Rank(rank),
    });
    let lines = match from == to {
        true => [Some((from, Direction::Both)), None],
        false => [
            Some((from, Direction::Send)),
            Some((to, Direction::Receive)),
        ],
    };
    lines.into_iter().flatten()
}

#[derive(Default)]
struct PairCounts {
    bad: usize,
    measured: usize,
    links: BTreeSet<[HostOrRank; 2]>,
}

impl PairCounts {
    fn share(&self) -> f64 {
        self.bad as f64 / self.measured as f64
    }
}

fn worst_line(
    bad: &BTreeSet<Pair>,
    measured: &[Pair],
    layout: &Layout,
    whole_hosts: bool,
) -> Option<(HostOrRank, Direction)> {
    let mut by_line: BTreeMap<_, PairCounts> = BTreeMap::new();
    for &pair in bad {
        for line in lines(pair, layout, whole_hosts) {
            let counts = by_line.entry(line).or_default();
            counts.bad += 1;
            counts.links.insert(ends(pair, layout));
        }
    }
    // Trouble on a single link cannot be put down to either end.
    by_line.retain(|_, counts| counts.links.len() > 1);
    if by_line.is_empty() {
        return None;
    }
    for line in measured
        .iter()
        .flat_map(|&pair| lines(pair, layout, whole_hosts))
    {
        by_line
            .entry(line)
            .and_modify(|counts| counts.measured += 1);
    }
    let mostly_bad = by_line
        .into_iter()
        .filter(|(_, counts)| counts.share() >= MOST);
    let worst =
        mostly_bad.max_by(|(_, a), (_, b)| a.share().total_cmp(&b.share()).then(a.bad.cmp(&b.bad)));
    worst.map(|(line, _)| line)
}
