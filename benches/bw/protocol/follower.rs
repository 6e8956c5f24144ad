//! A rank's end of the protocol: each order is carried out once, for the latest leader.

use super::{Body, Packet, Request, TICKS_PER_TIMEOUT, Term};
use crate::order::{Answer, Order};

/// After so many ticks without its leader, a rank votes for any other.
const VOTES_AFTER: u32 = TICKS_PER_TIMEOUT * 8 / 10;

/// Names an order that is being carried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(Term, u64);

#[derive(Default)]
pub struct Follower {
    term: Term,
    way_back: Vec<usize>,
    silence: u32,
    ticket: Ticket,
    answer: Option<Answer>,
    is_committed: bool,
    may_leave: bool,
    outbox: Vec<Packet>,
}

impl Follower {
    pub(super) fn of(term: Term) -> Self {
        Self {
            term,
            ..Self::default()
        }
    }

    /// Gives an order that is new. Its answer goes to [`Self::complete`].
    pub fn receive(&mut self, packet: Packet) -> Option<(Ticket, Order)> {
        let (way_back, term) = (packet.way_back(), packet.term);
        let (serial, request) = match packet.body {
            Body::Request(serial, request) => (serial, request),
            Body::Leave => {
                self.may_leave = true;
                return None;
            }
            Body::Reply(..) | Body::Refusal => return None,
        };
        if let Request::Vote = request {
            let is_free = self.silence >= VOTES_AFTER && !self.is_committed;
            let vote = Body::Reply(serial, is_free.then_some(Answer::Done));
            self.outbox.push(Packet::new(way_back, self.term, vote));
            return None;
        }
        if term < self.term {
            self.outbox.push(Packet::new(way_back, term, Body::Refusal));
            return None;
        }
        if self.is_committed && term != self.term {
            return None;
        }
        (self.term, self.way_back, self.silence) = (term, way_back, 0);
        self.is_committed |= matches!(request, Request::Commit);
        let ticket = Ticket(term, serial);
        let answer = match request {
            Request::Work(order) if ticket > self.ticket => {
                (self.ticket, self.answer) = (ticket, None);
                return Some((ticket, order));
            }
            Request::Work(_) => self.answer.clone().filter(|_| ticket == self.ticket),
            _ => Some(Answer::Done),
        };
        self.reply(serial, answer);
        None
    }

    pub fn complete(&mut self, ticket: Ticket, answer: Answer) {
        if ticket == self.ticket && ticket.0 == self.term {
            self.answer = Some(answer.clone());
            self.reply(ticket.1, Some(answer));
        }
    }

    fn reply(&mut self, serial: u64, answer: Option<Answer>) {
        let (route, body) = (self.way_back.clone(), Body::Reply(serial, answer));
        self.outbox.push(Packet::new(route, self.term, body));
    }

    pub fn take_packets(&mut self) -> Vec<Packet> {
        std::mem::take(&mut self.outbox)
    }

    pub fn may_leave(&self) -> bool {
        self.may_leave
    }

    pub(super) fn pass(&mut self, ticks: u32) {
        self.silence += ticks;
    }

    /// The ticks since it last heard from its leader.
    pub(super) fn silence(&self) -> u32 {
        self.silence
    }

    pub(super) fn term(&self) -> Term {
        self.term
    }

    pub(super) fn is_committed(&self) -> bool {
        self.is_committed
    }
}
