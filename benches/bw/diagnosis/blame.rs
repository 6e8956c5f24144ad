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
pub enum Party {
    Host(usize),
    Rank(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Culprit {
    Node(Party, Direction),
    /// One direction between two hosts, or between two ranks of one host.
    Link(Party, Party),
}

pub type Blame = BTreeMap<Culprit, Vec<Pair>>;

/// `measured` holds the pairs of one kind, across hosts or within them, and includes `bad`.
pub fn blame(mut bad: BTreeSet<Pair>, mut measured: Vec<Pair>, layout: &Layout) -> Blame {
    let mut blame = Blame::new();
    for whole_hosts in [true, false] {
        while let Some((party, direction)) = worst_line(&bad, &measured, layout, whole_hosts) {
            let in_line = |pair: &Pair| {
                lines(*pair, layout, whole_hosts).any(|line| line == (party, direction))
            };
            let mut pairs: Vec<Pair> = bad.iter().copied().filter(in_line).collect();
            bad.retain(|pair| !in_line(pair));
            measured.retain(|pair| !in_line(pair));
            let other_half = [Direction::Send, Direction::Receive]
                .into_iter()
                .find_map(|other| blame.remove(&Culprit::Node(party, other)));
            let direction = if other_half.is_some() {
                Direction::Both
            } else {
                direction
            };
            pairs.extend(other_half.into_iter().flatten());
            blame.insert(Culprit::Node(party, direction), pairs);
        }
    }
    blame.extend(links(bad, layout));
    blame
}

/// Blames each pair on its link alone.
pub fn links(bad: impl IntoIterator<Item = Pair>, layout: &Layout) -> Blame {
    let mut blame = Blame::new();
    for pair in bad {
        let [from, to] = ends(pair, layout);
        blame.entry(Culprit::Link(from, to)).or_default().push(pair);
    }
    blame
}

fn ends(pair: Pair, layout: &Layout) -> [Party; 2] {
    pair.ranks().map(|rank| match layout.crosses_hosts(pair) {
        true => Party::Host(layout.host(rank)),
        false => Party::Rank(rank),
    })
}

/// The row and column that a pair lies in. Within a host they are one block.
fn lines(
    pair: Pair,
    layout: &Layout,
    whole_hosts: bool,
) -> impl Iterator<Item = (Party, Direction)> {
    let [from, to] = pair.ranks().map(|rank| match whole_hosts {
        true => Party::Host(layout.host(rank)),
        false => Party::Rank(rank),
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
struct Tally {
    bad: usize,
    measured: usize,
    links: BTreeSet<[Party; 2]>,
}

impl Tally {
    fn share(&self) -> f64 {
        self.bad as f64 / self.measured as f64
    }
}

fn worst_line(
    bad: &BTreeSet<Pair>,
    measured: &[Pair],
    layout: &Layout,
    whole_hosts: bool,
) -> Option<(Party, Direction)> {
    let mut tallies: BTreeMap<_, Tally> = BTreeMap::new();
    for &pair in bad {
        for line in lines(pair, layout, whole_hosts) {
            let tally = tallies.entry(line).or_default();
            tally.bad += 1;
            tally.links.insert(ends(pair, layout));
        }
    }
    // Trouble on a single link cannot be put down to either end.
    tallies.retain(|_, tally| tally.links.len() > 1);
    if tallies.is_empty() {
        return None;
    }
    for line in measured
        .iter()
        .flat_map(|&pair| lines(pair, layout, whole_hosts))
    {
        tallies.entry(line).and_modify(|tally| tally.measured += 1);
    }
    let mostly_bad = tallies
        .into_iter()
        .filter(|(_, tally)| tally.share() >= MOST);
    let worst =
        mostly_bad.max_by(|(_, a), (_, b)| a.share().total_cmp(&b.share()).then(a.bad.cmp(&b.bad)));
    worst.map(|(line, _)| line)
}
