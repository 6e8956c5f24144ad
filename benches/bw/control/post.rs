//! Gets orders to ranks, around a cut link if need be.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use farside::{Error, Job, Op};

use super::office::{self, Order, Outcome, outcome};
use crate::row::Layout;

const STEWARDS: usize = 4;
/// How long the last order of a run may take. A rank that misses it finds out by itself.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// The ranks that keep the results, pass orders on, and conduct, the lowest first. They are on as
/// many hosts as can be.
pub fn stewards(layout: &Layout) -> BTreeSet<usize> {
    let mut hosts = HashSet::new();
    let firsts = (0..layout.ranks()).filter(|&rank| hosts.insert(layout.host(rank)));
    let mut chosen = BTreeSet::from(harness::KEEPERS);
    for rank in firsts.chain(0..layout.ranks()) {
        if chosen.len() < STEWARDS {
            chosen.insert(rank);
        }
    }
    chosen
}

pub struct Post {
    job: Job,
    pub stewards: BTreeSet<usize>,
    /// The steward that reaches a rank which this one does not.
    detours: HashMap<usize, usize>,
}

impl Post {
    pub fn new(job: &Job, stewards: BTreeSet<usize>) -> Self {
        Self {
            job: job.clone(),
            stewards,
            detours: HashMap::new(),
        }
    }

    /// Whether a rank is known to have died, and not just to be silent.
    pub fn is_dead(&self, rank: usize) -> bool {
        matches!(self.job.failure(rank), Some(Error::Lost { .. }))
    }

    /// Sends all orders at once, so that failures cost one peer timeout together.
    pub fn ask(&mut self, orders: &[(usize, Order)]) -> Vec<Outcome> {
        let sent: Vec<_> = orders
            .iter()
            .map(|(rank, order)| self.send(*rank, order))
            .collect();
        let mut outcomes: Vec<_> = sent.into_iter().map(outcome).collect();

        let ranks = orders.iter().map(|&(rank, _)| rank).enumerate();
        let silent = ranks.filter(|&(index, rank)| outcomes[index].is_err() && !self.is_dead(rank));
        let probes: Vec<_> = silent
            .map(|(index, rank)| (index, self.probe(rank)))
            .collect();
        let mut sent_again = Vec::new();
        for (index, probes) in probes {
            let (rank, order) = &orders[index];
            let mut answered = probes
                .into_iter()
                .filter_map(|(via, probe)| outcome(probe).ok().and(Some(via)));
            if let Some(via) = answered.next() {
                self.detours.insert(*rank, via);
                sent_again.push((index, self.send(*rank, order)));
            }
        }
        for (index, sent) in sent_again {
            outcomes[index] = outcome(sent);
        }
        outcomes
    }

    /// Sends the last order of a run: first by detour, as a steward that has it may exit.
    pub fn tell_finally(&self, ranks: impl Iterator<Item = usize>, order: &Order) {
        let (far, near): (Vec<_>, Vec<_>) = ranks.partition(|rank| self.detours.contains_key(rank));
        for ranks in [far, near] {
            let sent: Vec<_> = ranks
                .into_iter()
                .map(|rank| self.send(rank, order))
                .collect();
            let deadline = Instant::now() + LAST_WAIT;
            for mut sent in sent {
                drop(sent.wait_timeout(deadline.saturating_duration_since(Instant::now())));
            }
        }
    }

    fn send(&self, rank: usize, order: &Order) -> Op<Outcome> {
        match self.detours.get(&rank) {
            Some(&via) => self.forward(via, rank, order),
            None => office::send(&self.job, rank, order),
        }
    }

    fn forward(&self, via: usize, rank: usize, order: &Order) -> Op<Outcome> {
        office::send(
            &self.job,
            via,
            &Order::Forward(rank, Box::new(order.clone())),
        )
    }

    fn probe(&self, rank: usize) -> Vec<(usize, Op<Outcome>)> {
        let others = self
            .stewards
            .iter()
            .filter(|via| ![rank, self.job.rank()].contains(via));
        others
            .map(|&via| (via, self.forward(via, rank, &Order::Ping)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::samples::layout;

    #[test]
    fn stewards_are_spread_over_hosts() {
        let chosen = |hosts, per_host| Vec::from_iter(stewards(&layout(hosts, per_host)));
        assert_eq!(chosen(2, 1), [0, 1]);
        assert_eq!(chosen(1, 9), [0, 1, 2, 3]);
        assert_eq!(chosen(2, 4), [0, 1, 2, 4]);
        assert_eq!(chosen(5, 8), [0, 1, 8, 16]);
    }
}
