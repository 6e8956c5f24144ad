//! Carries a coordinator's orders to the ranks and their answers back, around cut links.
//!
//! It does no I/O and reads no clock. Its owner delivers packets, which may be lost, repeated or late,
//! and calls `tick` [`TICKS_PER_TIMEOUT`] times in a peer timeout. Where the launcher coordinates, it
//! has a [`Leader`] and each rank a [`Follower`]. Otherwise each rank is a [`Member`].

mod follower;
mod leader;
mod member;
#[cfg(test)]
pub mod simulated;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::{
    follower::{Follower, Ticket},
    leader::{Absence, Leader},
    member::{Member, Role},
};
use crate::order::{Answer, Order};

pub const TICKS_PER_TIMEOUT: u32 = 10;

/// The period of one leader. A later one supersedes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    round: u64,
    leader: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packet {
    /// From the sender, through any relays, to the receiver.
    route: Vec<usize>,
    /// The place in the route that it travels to.
    hop: usize,
    term: Term,
    body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Body {
    /// With its serial number. It is repeated at every tick until it is answered.
    Request(u64, Request),
    /// With the request's number. Without an answer it is a sign of life.
    Reply(u64, Option<Answer>),
    /// The receiver's term is over.
    Refusal,
    /// The report has been written.
    Leave,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Request {
    Ping,
    /// Answered by those who have lost their leader. It binds them to nothing, so that a rank with few
    /// links cannot draw others away from a leader that works.
    Vote,
    Work(Order),
    /// Those who answer follow no other leader ever again.
    Commit,
}

impl Packet {
    fn new(route: Vec<usize>, term: Term, body: Body) -> Self {
        Self {
            route,
            hop: 1,
            term,
            body,
        }
    }

    /// Whom to hand it to.
    pub fn next_hop(&self) -> usize {
        self.route[self.hop]
    }

    fn has_arrived(&self) -> bool {
        self.hop + 1 == self.route.len()
    }

    fn way_back(&self) -> Vec<usize> {
        self.route.iter().rev().copied().collect()
    }
}
