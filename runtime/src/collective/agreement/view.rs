//! What a member knows of its team's failures, and the team that would be left if that were all.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The search for the largest team looks at this many cuts, and then takes the best that it has.
const SEARCH_BUDGET: usize = 1 << 20;

type Cut = (usize, usize);

/// It only grows. Its ranks are the team's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct View {
    cuts: BTreeSet<Cut>,
    /// Members that have ended the agreement with an error, and may still run.
    withdrawn: BTreeSet<usize>,
    /// Members that are dead, or whose program has ended.
    gone: BTreeSet<usize>,
    /// Those of them that never entered the agreement, and so are in no other side's majority.
    abstained: BTreeSet<usize>,
}

impl View {
    pub fn add_cut(&mut self, one: usize, other: usize) {
        self.cuts.insert((one.min(other), one.max(other)));
    }

    pub fn add_withdrawn(&mut self, rank: usize) {
        self.withdrawn.insert(rank);
    }

    pub fn add_gone(&mut self, rank: usize, may_have_voted: bool) {
        self.gone.insert(rank);
        self.abstained.extend((!may_have_voted).then_some(rank));
    }

    /// Says whether `other` had anything new.
    pub fn merge(&mut self, other: &Self) -> bool {
        let before = self.len();
        self.cuts.extend(&other.cuts);
        self.withdrawn.extend(&other.withdrawn);
        self.gone.extend(&other.gone);
        self.abstained.extend(&other.abstained);
        self.len() > before
    }

    fn len(&self) -> usize {
        self.cuts.len() + self.withdrawn.len() + self.gone.len() + self.abstained.len()
    }

    pub fn is_cut(&self, one: usize, other: usize) -> bool {
        self.cuts.contains(&(one.min(other), one.max(other)))
    }

    pub fn is_out(&self, rank: usize) -> bool {
        self.gone.contains(&rank) || self.withdrawn.contains(&rank)
    }

    /// The most members with no cut between any two, in order. Of equals, it keeps the lowest ranks.
    pub fn largest_team(&self, size: usize) -> Vec<usize> {
        let matters = |&(one, other): &Cut| {
            one != other && other < size && !self.is_out(one) && !self.is_out(other)
        };
        let cuts: Vec<Cut> = self.cuts.iter().copied().filter(matters).collect();
        let (mut best, mut budget) = (None, SEARCH_BUDGET);
        cover(cuts, BTreeSet::new(), &mut best, &mut budget);
        let removed = best.unwrap_or_default();
        (0..size)
            .filter(|it| !self.is_out(*it) && !removed.contains(it))
            .collect()
    }

    /// Whether `team` shares a member with every other team that could be decided on and be used.
    pub fn is_quorum(&self, team: &[usize], size: usize) -> bool {
        let counted = || (0..size).filter(|rank| !self.abstained.contains(rank));
        let has_lowest = team.first().copied() == counted().next();
        let has_everyone = team.len() == (0..size).filter(|it| !self.gone.contains(it)).count();
        has_everyone || 2 * team.len() + usize::from(has_lowest) > counted().count()
    }
}

/// Finds the fewest ranks to add to `removed` so that none of `cuts` is left: a vertex cover. The
/// rank with the most cuts is removed, or else all that it is cut from are.
fn cover(
    mut cuts: Vec<Cut>,
    mut removed: BTreeSet<usize>,
    best: &mut Option<BTreeSet<usize>>,
    budget: &mut usize,
) {
    let mut alternatives = Vec::new();
    while let Some(worst) = most_cut(&cuts) {
        *budget = budget.saturating_sub(cuts.len());
        if *budget > 0 {
            let other_end = |&(one, other): &Cut| {
                (one == worst)
                    .then_some(other)
                    .or((other == worst).then_some(one))
            };
            let mut instead = removed.clone();
            instead.extend(cuts.iter().filter_map(other_end));
            alternatives.push((cuts.clone(), instead));
        }
        removed.insert(worst);
        cuts.retain(|&(one, other)| one != worst && other != worst);
    }
    let is_better = |it: &BTreeSet<usize>| {
        removed.len() < it.len() || removed.len() == it.len() && removed > *it
    };
    if best.as_ref().is_none_or(is_better) {
        *best = Some(removed);
    }
    for (mut cuts, removed) in alternatives {
        if *budget > 0 && best.as_ref().is_none_or(|it| removed.len() <= it.len()) {
            cuts.retain(|(one, other)| !removed.contains(one) && !removed.contains(other));
            cover(cuts, removed, best, budget);
        }
    }
}

/// Of equals, the highest.
fn most_cut(cuts: &[Cut]) -> Option<usize> {
    let mut ends: Vec<usize> = cuts.iter().flat_map(|&(one, other)| [one, other]).collect();
    ends.sort_unstable();
    (ends.chunk_by(usize::eq).max_by_key(|run| run.len())).map(|run| run[0])
}
