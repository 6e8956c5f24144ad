//! The operations that a team's members enter together.
//!
//! [`schedule`] says who sends what to whom. Each schedule is a future that the [`MatchTable`] resumes
//! whenever a message arrives for it, so it advances whether or not anyone holds its handle. A
//! [`Collective`] ties the two together and spreads failures. On one host, the [`small`] ones try the
//! [`SharedBarrier`] first.

pub(crate) mod agreement;
mod barrier;
mod communicator;
mod counts;
mod exchange;
mod hierarchy;
mod instance;
mod matching;
mod partials;
mod reduction;
mod roll_call;
pub(crate) mod schedule;
mod signature;
pub(crate) mod small;
pub(crate) mod termination;
#[cfg(test)]
mod tests;
mod wire;

pub(crate) use barrier::{Contribution, SharedBarrier, WaitingBarriers, set_up};
pub(crate) use communicator::Communicator;
pub(crate) use counts::MessageCounts;
pub(crate) use exchange::{ExchangeMemory, Exposure, RemoteWrite};
pub(crate) use instance::{Collective, Network};
pub(crate) use matching::{MatchTable, Presence, Unended};
pub use reduction::{Reducible, Reduction};
pub(crate) use roll_call::{RollCalls, say_of};
pub(crate) use signature::Signature;
pub(crate) use wire::{Abort, Key, digest};
