//! A rank that follows, relays, and stands for leader when it has lost its own.
//!
//! A leader needs a quorum to be elected, to stay, and to write the report. Two quorums overlap, and
//! a rank commits to one leader only, so there are never two reports.

use std::collections::{BTreeSet, VecDeque};

use super::{Absence, Body, Follower, Leader, Packet, Request, TICKS_PER_TIMEOUT, Term, Ticket};
use crate::order::{Answer, Order};

/// Longer than a leader seeks a rank, so that none stands while it is still sought.
const STANDS_AFTER: u32 = TICKS_PER_TIMEOUT + 2;
/// The ticks that a candidate has to find a quorum.
const CANDIDACY: u32 = 2 * TICKS_PER_TIMEOUT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Follower,
    /// With the ticks since it stood.
    Candidate(u32),
    Leader,
    /// It has asked the ranks to commit.
    Committing,
    /// A quorum has, so this rank writes the report.
    Reporter,
    /// Another rank has written it.
    Dismissed,
    /// It reaches no quorum.
    CutOff,
}

pub struct Member {
    rank: usize,
    /// The ranks that take part, less those known to be dead.
    electorate: BTreeSet<usize>,
    dead: Vec<(usize, String)>,
    role: Role,
    follower: Follower,
    leader: Option<Leader>,
    orders: Vec<(Ticket, Order)>,
    outbox: Vec<Packet>,
}

impl Member {
    /// All members must be given the same `electorate` and `first_leader`.
    pub fn new(rank: usize, electorate: &[usize], first_leader: usize) -> Self {
        let term = Term {
            round: 0,
            leader: first_leader,
        };
        let leads = rank == first_leader;
        Self {
            rank,
            electorate: electorate.iter().copied().collect(),
            dead: Vec::new(),
            role: if leads { Role::Leader } else { Role::Follower },
            follower: Follower::of(term),
            leader: leads.then(|| Leader::new(term, electorate, true)),
            orders: Vec::new(),
            outbox: Vec::new(),
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// While it is the elected leader.
    pub fn leader(&mut self) -> Option<&mut Leader> {
        let is_elected = matches!(self.role, Role::Leader | Role::Committing | Role::Reporter);
        self.leader.as_mut().filter(|_| is_elected)
    }

    /// Asks the ranks for the right to write the report.
    pub fn commit(&mut self) {
        if let (Role::Leader, Some(leader)) = (self.role, &mut self.leader) {
            leader.request_of_all(&Request::Commit);
            self.role = Role::Committing;
        }
    }

    pub fn receive(&mut self, mut packet: Packet) {
        if !packet.has_arrived() {
            packet.hop += 1;
            return self.outbox.push(packet);
        }
        match (&packet.body, &mut self.leader) {
            (Body::Reply(..) | Body::Refusal, Some(leader)) => leader.receive(packet),
            _ => self.orders.extend(self.follower.receive(packet)),
        }
        self.review();
    }

    pub fn complete(&mut self, ticket: Ticket, answer: Answer) {
        self.follower.complete(ticket, answer);
    }

    /// The launcher has seen this rank die.
    pub fn note_death(&mut self, rank: usize, cause: String) {
        if !self.electorate.remove(&rank) {
            return;
        }
        if rank == self.follower.term().leader {
            self.follower.pass(STANDS_AFTER);
        }
        if let Some(leader) = &mut self.leader {
            leader.give_up(rank, Absence::Dead(cause.clone()));
        }
        self.dead.push((rank, cause));
        self.review();
    }

    pub fn tick(&mut self) {
        self.follower.pass(1);
        if let Some(leader) = &mut self.leader {
            leader.tick();
        }
        // The lowest ranks stand first, so that few stand at once.
        let turn = (1 + self.electorate.range(..self.rank).count()).ilog2();
        match self.role {
            Role::Follower if self.follower.silence() < STANDS_AFTER + turn => {}
            Role::Follower if self.follower.is_committed() => self.role = Role::Dismissed,
            Role::Follower => self.stand(),
            Role::Candidate(CANDIDACY..) => self.step_down(Role::CutOff),
            Role::Candidate(ticks) => self.role = Role::Candidate(ticks + 1),
            _ => {}
        }
        self.review();
    }

    /// The packets for other ranks. Those to itself are delivered here.
    pub fn take_packets(&mut self) -> Vec<Packet> {
        let mut own = VecDeque::new();
        loop {
            let leader = self.leader.iter_mut().flat_map(Leader::take_packets);
            for packet in leader.chain(self.follower.take_packets()) {
                match packet.next_hop() == self.rank {
                    true => own.push_back(packet),
                    false => self.outbox.push(packet),
                }
            }
            match own.pop_front() {
                Some(packet) => self.receive(packet),
                None => return std::mem::take(&mut self.outbox),
            }
        }
    }

    /// The new orders for this rank. Call it after [`Self::take_packets`].
    pub fn take_orders(&mut self) -> Vec<(Ticket, Order)> {
        std::mem::take(&mut self.orders)
    }

    fn stand(&mut self) {
        let term = Term {
            leader: self.rank,
            ..self.follower.term()
        };
        let dead = self.dead.iter().map(|&(rank, _)| rank);
        let ranks = Vec::from_iter(self.electorate.iter().copied().chain(dead));
        let mut leader = Leader::new(term, &ranks, true);
        for (rank, cause) in &self.dead {
            leader.give_up(*rank, Absence::Dead(cause.clone()));
        }
        leader.seek_votes();
        (self.role, self.leader) = (Role::Candidate(0), Some(leader));
    }

    fn step_down(&mut self, role: Role) {
        (self.role, self.leader) = (role, None);
    }

    fn review(&mut self) {
        let Some(leader) = &self.leader else {
            if self.follower.may_leave() {
                self.role = Role::Dismissed;
            }
            return;
        };
        let is_superseded = leader.is_refused() || self.follower.term() > leader.term();
        match self.role {
            Role::Reporter => {}
            _ if self.follower.may_leave() => self.step_down(Role::Dismissed),
            Role::Candidate(_) if self.follower.silence() == 0 => self.step_down(Role::Follower),
            Role::Candidate(_) if self.is_quorum(leader.answered()) => {
                self.leader.iter_mut().for_each(Leader::begin_term);
                self.role = Role::Leader;
            }
            Role::Candidate(_) => {}
            Role::Committing if self.is_quorum(leader.answered()) => self.role = Role::Reporter,
            // Once it has asked, some have committed, and only this leader can use their word.
            Role::Leader if is_superseded => self.step_down(Role::Follower),
            _ if !self.is_quorum(leader.present()) => self.step_down(Role::CutOff),
            _ => {}
        }
    }

    /// More than half, or half with the lowest rank.
    fn is_quorum(&self, ranks: impl Iterator<Item = usize>) -> bool {
        let lowest = self.electorate.first().copied();
        let weight = |rank| 2 + usize::from(Some(rank) == lowest);
        ranks.map(weight).sum::<usize>() > self.electorate.len()
    }
}
