//! The coordinator's end of the protocol: it finds a route to each rank, repeats its requests until
//! they are answered, and gives up the ranks that stay silent.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Body, Packet, Request, TICKS_PER_TIMEOUT, Term};
use crate::order::{Answer, Order};

/// A rank that misses a tick is sought through 2 relays, then 4, and so on up to this many.
const MOST_RELAYS: usize = 256;

/// Why a rank is out of the run.
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    Silent,
    /// As the launcher tells it.
    Dead(String),
}

struct Peer {
    route: Vec<usize>,
    /// The ticks since its last packet.
    misses: u32,
    serial: u64,
    unanswered: Option<Request>,
    answer: Option<Answer>,
    relays_tried: usize,
}

pub struct Leader {
    term: Term,
    may_relay: bool,
    /// What a rank with nothing to answer is sent at each tick.
    idle: Request,
    /// The ranks that are not given up.
    peers: BTreeMap<usize, Peer>,
    unanswered: usize,
    absences: Vec<(usize, Absence)>,
    /// A rank that was just found may lead to more, so none is given up until that has been tried.
    ticks_since_new_route: u32,
    latest_round: u64,
    is_refused: bool,
    outbox: Vec<Packet>,
}

impl Leader {
    /// For a launcher, which has a channel to each of `ranks` and is none of them.
    pub fn of_launcher(ranks: &[usize]) -> Self {
        let term = Term {
            round: 0,
            leader: usize::MAX,
        };
        Self::new(term, ranks, false)
    }

    pub(super) fn new(term: Term, ranks: &[usize], may_relay: bool) -> Self {
        let peer = |rank| Peer {
            route: vec![term.leader, rank],
            misses: 0,
            serial: 0,
            unanswered: None,
            answer: None,
            relays_tried: rank,
        };
        Self {
            term,
            may_relay,
            idle: Request::Ping,
            peers: ranks.iter().map(|&rank| (rank, peer(rank))).collect(),
            unanswered: 0,
            absences: Vec::new(),
            ticks_since_new_route: 0,
            latest_round: term.round,
            is_refused: false,
            outbox: Vec::new(),
        }
    }

    /// It replaces any order that the rank has not answered.
    pub fn order(&mut self, rank: usize, order: Order) {
        self.request(rank, Request::Work(order));
    }

    /// Asks every rank for a sign of life.
    pub fn call_roll(&mut self) {
        self.request_of_all(&Request::Ping);
    }

    pub(super) fn request_of_all(&mut self, request: &Request) {
        for rank in Vec::from_iter(self.present()) {
            self.request(rank, request.clone());
        }
    }

    fn request(&mut self, rank: usize, request: Request) {
        if let Some(peer) = self.peers.get_mut(&rank) {
            (peer.serial, peer.answer) = (peer.serial + 1, None);
            self.unanswered += usize::from(peer.unanswered.replace(request).is_none());
            self.outbox
                .push(peer.packet((self.term, &self.idle), peer.route.clone()));
        }
    }

    /// Whether every rank has answered or is given up.
    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    pub fn take_answer(&mut self, rank: usize) -> Option<Answer> {
        self.peers.get_mut(&rank)?.answer.take()
    }

    pub fn take_absences(&mut self) -> Vec<(usize, Absence)> {
        std::mem::take(&mut self.absences)
    }

    pub fn take_packets(&mut self) -> Vec<Packet> {
        std::mem::take(&mut self.outbox)
    }

    pub fn receive(&mut self, packet: Packet) {
        let route = packet.way_back();
        let Some(peer) = self.peers.get_mut(&packet.route[0]) else {
            return;
        };
        self.latest_round = self.latest_round.max(packet.term.round);
        let Body::Reply(serial, answer) = packet.body else {
            self.is_refused |= packet.term == self.term;
            return;
        };
        if packet.term != self.term && !matches!(self.idle, Request::Vote) {
            return;
        }
        if peer.misses > 1 && peer.route != route {
            self.ticks_since_new_route = 0;
        }
        if peer.misses > 1 || route.len() < peer.route.len() {
            peer.route = route;
        }
        peer.misses = 0;
        if serial == peer.serial && answer.is_some() && peer.unanswered.take().is_some() {
            peer.answer = answer;
            self.unanswered -= 1;
        }
    }

    pub fn tick(&mut self) {
        self.ticks_since_new_route += 1;
        let patience = match self.ticks_since_new_route > TICKS_PER_TIMEOUT / 2 {
            true => TICKS_PER_TIMEOUT,
            false => 3 * TICKS_PER_TIMEOUT,
        };
        let silent = self.peers.iter().filter(|(_, it)| it.misses >= patience);
        for rank in Vec::from_iter(silent.map(|(&rank, _)| rank)) {
            self.give_up(rank, Absence::Silent);
        }
        let own = self.term.leader;
        let is_relay = |(rank, peer): &(&usize, &Peer)| peer.misses == 0 && **rank != own;
        let relays = self
            .peers
            .iter()
            .filter(|_| self.may_relay)
            .filter(is_relay);
        let relays = Vec::from_iter(relays.map(|(_, peer)| peer.route.clone()));
        for (&rank, peer) in &mut self.peers {
            let mut routes = vec![peer.route.clone()];
            if peer.misses > 0 {
                routes.extend((peer.route.len() > 2).then(|| vec![own, rank]));
                let count = (1 << peer.misses.min(MOST_RELAYS.ilog2())).min(relays.len());
                let turn = (peer.relays_tried..).take(count);
                let turn = turn.map(|index| &relays[index % relays.len()]);
                let usable = turn.filter(|route| !route.contains(&rank));
                routes.extend(usable.map(|route| [&route[..], &[rank]].concat()));
                peer.relays_tried += count;
            }
            peer.misses += 1;
            let packets = routes
                .into_iter()
                .map(|it| peer.packet((self.term, &self.idle), it));
            self.outbox.extend(packets);
        }
    }

    pub fn give_up(&mut self, rank: usize, absence: Absence) {
        if let Some(peer) = self.peers.remove(&rank) {
            self.unanswered -= usize::from(peer.unanswered.is_some());
            self.absences.push((rank, absence));
        }
    }

    /// Lets the ranks go: the farthest first, while their relays are still there.
    pub fn dismiss(&mut self) {
        let mut routes = Vec::from_iter(self.peers.values().map(|peer| peer.route.clone()));
        routes.sort_by_key(|route| Reverse(route.len()));
        let leave = |route| Packet::new(route, self.term, Body::Leave);
        self.outbox.extend(routes.into_iter().map(leave));
    }

    pub(super) fn present(&self) -> impl Iterator<Item = usize> {
        self.peers.keys().copied()
    }

    pub(super) fn answered(&self) -> impl Iterator<Item = usize> {
        let answered = self.peers.iter().filter(|(_, it)| it.answer.is_some());
        answered.map(|(&rank, _)| rank)
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused
    }

    pub(super) fn term(&self) -> Term {
        self.term
    }

    pub(super) fn seek_votes(&mut self) {
        self.idle = Request::Vote;
        self.request_of_all(&Request::Vote);
    }

    /// Starts a term that is later than any that the voters know.
    pub(super) fn begin_term(&mut self) {
        (self.term.round, self.idle) = (self.latest_round + 1, Request::Ping);
        self.call_roll();
    }
}

impl Peer {
    fn packet(&self, (term, idle): (Term, &Request), route: Vec<usize>) -> Packet {
        let body = match &self.unanswered {
            Some(request) => Body::Request(self.serial, request.clone()),
            None => Body::Request(0, idle.clone()),
        };
        Packet::new(route, term, body)
    }
}
