//! Delivers requests, through a replica where the direct link is cut.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use farside::{Error, Job, Op};

use super::handler::{self, CallResult, Request, outcome};
use crate::row::Layout;

const REPLICAS: usize = 4;
/// How long the last request of a run may take. A rank that misses it finds out by itself.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// The ranks that keep the results, relay requests, and may coordinate, the lowest first. They
/// are spread over as many hosts as possible.
pub fn replicas(layout: &Layout) -> BTreeSet<usize> {
    let mut hosts = HashSet::new();
    let firsts = (0..layout.ranks()).filter(|&rank| hosts.insert(layout.host(rank)));
    let mut chosen = BTreeSet::from(harness::RESULT_WRITERS);
    for rank in firsts.chain(0..layout.ranks()) {
        if chosen.len() < REPLICAS {
            chosen.insert(rank);
        }
    }
    chosen
}

pub struct Relay {
    job: Job,
    pub replicas: BTreeSet<usize>,
    /// The replica that reaches a rank which this one does not.
    routes: HashMap<usize, usize>,
}

impl Relay {
    pub fn new(job: &Job, replicas: BTreeSet<usize>) -> Self {
        Self {
            job: job.clone(),
            replicas,
            routes: HashMap::new(),
        }
    }

    /// Whether a rank is known to have died, and not just to be silent.
    pub fn is_dead(&self, rank: usize) -> bool {
        matches!(self.job.failure(rank), Some(Error::Lost { .. }))
    }

    /// Sends all requests at once, so that failures cost one peer timeout together.
    pub fn ask(&mut self, requests: &[(usize, Request)]) -> Vec<CallResult> {
        let sent: Vec<_> = requests
            .iter()
            .map(|(rank, request)| self.send(*rank, request))
            .collect();
        let mut outcomes: Vec<_> = sent.into_iter().map(outcome).collect();

        let ranks = requests.iter().map(|&(rank, _)| rank).enumerate();
        let silent = ranks.filter(|&(index, rank)| outcomes[index].is_err() && !self.is_dead(rank));
        let probes: Vec<_> = silent
            .map(|(index, rank)| (index, self.probe(rank)))
            .collect();
        let mut sent_again = Vec::new();
        for (index, probes) in probes {
            let (rank, request) = &requests[index];
            let mut answered = probes
                .into_iter()
                .filter_map(|(via, probe)| outcome(probe).ok().and(Some(via)));
            if let Some(via) = answered.next() {
                self.routes.insert(*rank, via);
                sent_again.push((index, self.send(*rank, request)));
            }
        }
        for (index, sent) in sent_again {
            outcomes[index] = outcome(sent);
        }
        outcomes
    }

    /// Sends the last request of a run: the relayed ones first, as a replica that has it may exit.
    pub fn send_last(&self, ranks: impl Iterator<Item = usize>, request: &Request) {
        let (relayed, direct): (Vec<_>, Vec<_>) =
            ranks.partition(|rank| self.routes.contains_key(rank));
        for ranks in [relayed, direct] {
            let sent: Vec<_> = ranks
                .into_iter()
                .map(|rank| self.send(rank, request))
                .collect();
            let deadline = Instant::now() + LAST_WAIT;
            for mut sent in sent {
                drop(sent.wait_timeout(deadline.saturating_duration_since(Instant::now())));
            }
        }
    }

    fn send(&self, rank: usize, request: &Request) -> Op<CallResult> {
        match self.routes.get(&rank) {
            Some(&via) => self.forward(via, rank, request),
            None => handler::send(&self.job, rank, request),
        }
    }

    fn forward(&self, via: usize, rank: usize, request: &Request) -> Op<CallResult> {
        handler::send(
            &self.job,
            via,
            &Request::Forward(rank, Box::new(request.clone())),
        )
    }

    fn probe(&self, rank: usize) -> Vec<(usize, Op<CallResult>)> {
        let others = self
            .replicas
            .iter()
            .filter(|via| ![rank, self.job.rank()].contains(via));
        others
            .map(|&via| (via, self.forward(via, rank, &Request::Ping)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::samples::layout;

    #[test]
    fn replicas_are_spread_over_hosts() {
        let chosen = |hosts, per_host| Vec::from_iter(replicas(&layout(hosts, per_host)));
        assert_eq!(chosen(2, 1), [0, 1]);
        assert_eq!(chosen(1, 9), [0, 1, 2, 3]);
        assert_eq!(chosen(2, 4), [0, 1, 2, 4]);
        assert_eq!(chosen(5, 8), [0, 1, 8, 16]);
    }
}
