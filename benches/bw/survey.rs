//! What each rank finds before anything is measured: whom it reaches, and with how large a message.

use std::{collections::BTreeMap, ops::Range};

use harness::schema::bw::Fault;
use serde::{Deserialize, Serialize};

use crate::{row::Pair, schedule::Schedule};

/// The sizes that are tried in turn, each with the least common MTU that carries it in one frame.
pub const LADDER: [(usize, u32); 6] = [
    (400, 576),
    (1150, 1500),
    (1750, 2044),
    (3800, 4092),
    (8700, 9000),
    (20_000, 65_520),
];
/// With more failures than this, their causes lose the addresses, so that ranges merge.
const DETAILED_FAILURES: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub machine: usize,
    pub cores: Vec<usize>,
    pub interface: Option<String>,
    pub mtu: Option<u32>,
    /// Why the rank has no network.
    pub offline: Option<String>,
    failures: Vec<(Range<usize>, Failure)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    Unreachable(String),
    /// A small message passed, and so many rungs of the [`LADDER`] did.
    Ladder(usize),
}

impl Survey {
    pub fn set_failures(&mut self, failures: BTreeMap<usize, Failure>) {
        let is_brief = failures.len() > DETAILED_FAILURES;
        for (peer, mut failure) in failures {
            if let (Failure::Unreachable(cause), true) = (&mut failure, is_brief) {
                *cause = cause.rsplit(": ").next().unwrap_or_default().to_owned();
            }
            match self.failures.last_mut() {
                Some((peers, last)) if peers.end == peer && *last == failure => peers.end += 1,
                _ => self.failures.push((peer..peer + 1, failure)),
            }
        }
    }

    fn failure(&self, peer: usize) -> Option<&Failure> {
        let index = self.failures.partition_point(|(it, _)| it.end <= peer);
        let (peers, failure) = self.failures.get(index)?;
        peers.contains(&peer).then_some(failure)
    }
}

/// By rank; empty for a rank that never started.
#[derive(Clone, Debug, Default)]
pub struct Surveys(pub Vec<Survey>);

impl Surveys {
    /// One direction's lost message holds up the other's answers, so both ends' word counts.
    pub fn failure(&self, pair: Pair) -> Option<Failure> {
        let seen = |pair: Pair| self.0.get(pair.src)?.failure(pair.dst);
        match (seen(pair), seen(pair.reversed())) {
            (Some(cut @ Failure::Unreachable(_)), _) | (_, Some(cut @ Failure::Unreachable(_))) => {
                Some(cut.clone())
            }
            (Some(Failure::Ladder(one)), Some(Failure::Ladder(other))) => {
                Some(Failure::Ladder(*one.max(other)))
            }
            (one, other) => one.or(other).cloned(),
        }
    }

    pub fn has_failure(&self) -> bool {
        self.0.iter().any(|survey| !survey.failures.is_empty())
    }

    pub fn fault(&self, pair: Pair) -> Option<Fault> {
        Some(match self.failure(pair)? {
            Failure::Unreachable(cause) => Fault::Unreachable(cause),
            Failure::Ladder(rungs) => Fault::Mtu(ladder_cause(rungs)),
        })
    }

    /// The largest set of ranks that reach each other, if need be through others; and the one of them
    /// with the most working links.
    pub fn electorate(&self, schedule: &Schedule) -> (Vec<usize>, usize) {
        let links = |rank| {
            let neighbours = schedule.neighbours(rank).into_iter();
            neighbours.filter(move |&peer| self.failure(Pair::new(rank, peer)).is_none())
        };
        let (mut is_seen, mut largest) = (vec![false; self.0.len()], Vec::new());
        for first in 0..self.0.len() {
            let mut is_new = |rank: &usize| !std::mem::replace(&mut is_seen[*rank], true);
            let (mut members, mut next) = (Vec::from_iter(Some(first).filter(&mut is_new)), 0);
            while let Some(&rank) = members.get(next) {
                members.extend(links(rank).filter(&mut is_new));
                next += 1;
            }
            if members.len() > largest.len() {
                largest = members;
            }
        }
        largest.sort_unstable();
        let failures = |rank: &&usize| {
            self.0[**rank]
                .failures
                .iter()
                .map(|it| it.0.len())
                .sum::<usize>()
        };
        let leader = largest.iter().min_by_key(failures).copied().unwrap_or(0);
        (largest, leader)
    }
}

pub fn ladder_cause(rungs: usize) -> String {
    let size = |rung: usize| harness::units::count(LADDER[rung.min(LADDER.len() - 1)].0 as u64);
    match rungs.checked_sub(1) {
        Some(last) => format!(
            "messages of {} bytes pass, and those of {} do not",
            size(last),
            size(rungs)
        ),
        None => format!("messages of {} bytes do not pass", size(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Pairs;

    fn surveys(ranks: usize, is_cut: impl Fn(usize, usize) -> bool) -> Surveys {
        let survey = |rank| {
            let cut = (0..ranks).filter(|&peer| peer != rank && is_cut(rank, peer));
            let cause = |peer| Failure::Unreachable(format!("tried 10.0.0.{peer}: no answer"));
            let mut survey = Survey::default();
            survey.set_failures(cut.map(|peer| (peer, cause(peer))).collect());
            survey
        };
        Surveys((0..ranks).map(survey).collect())
    }

    #[test]
    fn the_largest_part_of_a_split_network_takes_part_under_its_best_linked_rank() {
        let electorate =
            |pairs, surveys: Surveys| surveys.electorate(&Schedule::plain(pairs, surveys.0.len()));
        for pairs in [Pairs::Stride, Pairs::One] {
            let without_first = surveys(6, |a, b| a.min(b) == 0);
            assert_eq!(electorate(pairs, without_first), (vec![1, 2, 3, 4, 5], 1));
        }
        let thirds = surveys(7, |a, b| (a / 2).min(2) != (b / 2).min(2));
        assert_eq!(electorate(Pairs::Stride, thirds), (vec![4, 5, 6], 4));
        let one_link = surveys(4, |a, b| a + b == 1);
        assert_eq!(electorate(Pairs::Stride, one_link), (vec![0, 1, 2, 3], 2));
        assert_eq!(
            electorate(Pairs::Stride, surveys(3, |_, _| true)),
            (vec![0], 0)
        );
    }

    #[test]
    fn a_rank_that_reaches_nobody_has_a_short_survey() {
        assert_eq!(surveys(100, |_, _| true).0[40].failures.len(), 2);
    }
}
