//! The launcher as simulated ranks see it: it answers late, may be stopped, and reports deaths.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::Error;
use crate::os::simulated::time;
use crate::runtime::Runtime;
use crate::setup::{Address, LauncherRequest, OnAnswer};

/// In nanoseconds.
const LONGEST_DELAY: u64 = 300_000;

/// What the threads that listen to the launcher would do on hearing from it.
pub(super) type LauncherAnswer = Box<dyn FnOnce(&'static Runtime)>;

pub(super) struct SimulatedLauncher {
    /// By rank and lane.
    addresses: Vec<Vec<Address>>,
    random: Rng,
    /// By time and order of asking, each with its rank.
    answers: BTreeMap<(u64, usize), (usize, LauncherAnswer)>,
    asked: usize,
    stopped_until: u64,
    in_fence: Vec<(usize, OnAnswer)>,
    /// A rank has died or left, so no fence can end.
    is_broken: bool,
}

impl SimulatedLauncher {
    pub fn new(addresses: Vec<Vec<Address>>, random: Rng) -> Self {
        Self {
            addresses,
            random,
            answers: BTreeMap::new(),
            asked: 0,
            stopped_until: 0,
            in_fence: Vec::new(),
            is_broken: false,
        }
    }

    fn answer(&mut self, rank: usize, answer: impl FnOnce(&'static Runtime) + 'static) {
        self.asked += 1;
        let due = time() + self.random.u64(..LONGEST_DELAY);
        self.answers
            .insert((due, self.asked), (rank, Box::new(answer)));
    }

    pub fn serve(&mut self, rank: usize, request: LauncherRequest) {
        match request {
            LauncherRequest::Abort(..) | LauncherRequest::AllGather(..) => {
                unreachable!("no simulated program asks for it")
            }
            LauncherRequest::Lookup(peer) => {
                let addresses = self.addresses[peer].clone();
                self.answer(rank, move |runtime| runtime.look_up(peer, || Ok(addresses)));
            }
            LauncherRequest::Fence(done) => self.in_fence.push((rank, done)),
            LauncherRequest::Finalize(done) => {
                self.is_broken = true;
                self.answer(rank, |_| done(Ok(())));
            }
        }
        self.end_fence();
    }

    fn end_fence(&mut self) {
        if self.is_broken || self.in_fence.len() == self.addresses.len() {
            let refusal = self
                .is_broken
                .then(|| Error::Launch("a rank has left".into()));
            for (rank, done) in std::mem::take(&mut self.in_fence) {
                let outcome = refusal.clone().map_or(Ok(()), Err);
                self.answer(rank, |_| done(outcome));
            }
        }
    }

    pub fn report_death(&mut self, dead: usize, votes: &[u64]) {
        for rank in (0..self.addresses.len()).filter(|&rank| rank != dead) {
            let votes = votes.to_vec();
            self.answer(rank, move |runtime| {
                (votes.into_iter()).for_each(|it| runtime.failures().record_vote(dead, Some(it)));
                runtime.fail_rank(dead, runtime.topology().lost(dead, "it was killed".into()));
            });
        }
        self.is_broken = true;
        self.end_fence();
    }

    pub fn stop(&mut self, until: u64) {
        if self.stopped_until == 0 {
            self.stopped_until = until;
        }
    }

    pub fn next_answer(&self) -> Option<u64> {
        Some(self.stopped_until.max(self.answers.first_key_value()?.0.0))
    }

    pub fn take_answer(&mut self) -> (usize, LauncherAnswer) {
        self.answers.pop_first().expect("an answer is due").1
    }
}
