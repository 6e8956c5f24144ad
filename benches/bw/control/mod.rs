//! Who measures when. It does no I/O of its own: [`Ranks`] carries its orders.

mod binding;
mod coordinator;
mod steps;

use std::time::Duration;

pub use self::coordinator::Coordinator;
use crate::{
    order::{Answer, Order},
    protocol::Absence,
};

/// Why a coordinator stops early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    TimeLimit,
    Interrupted,
    /// A measurement went on far beyond its time, although its ranks still answer.
    Stuck,
    /// This rank is no longer the leader.
    Deposed,
}

/// A coordinator's way to the ranks.
pub trait Ranks {
    /// Sends all orders at once, and waits for their answers. An absent rank has none. `takes` is about
    /// how long the work should last.
    fn ask(
        &mut self,
        orders: Vec<(usize, Order)>,
        takes: Duration,
    ) -> Result<Vec<Option<Answer>>, Halt>;

    /// Waits until each rank has shown that it is there, or is absent.
    fn call_roll(&mut self) -> Result<(), Halt>;

    /// The ranks that were given up since the last call.
    fn take_absences(&mut self) -> Vec<(usize, Absence)>;

    /// Whether the coordinator is one of the ranks, and so may be lost or cut off.
    fn is_among_them(&self) -> bool;
}
