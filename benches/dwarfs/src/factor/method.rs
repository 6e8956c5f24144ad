//! What the sieve and rho share: threads search on their own, and rank 0 collects the finds.

use anyhow::Result;
use farside::Rpc;
use num_bigint::BigUint;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{deadline::Deadline, gpu::Gpu};

/// A way to split one odd composite that is no perfect power.
pub trait Method: Sync + Sized + 'static {
    type Find: Serialize + DeserializeOwned + Send + 'static;
    /// The message that takes finds to rank 0.
    const FINDS: Rpc<Finds<Self::Find>, ()>;
    /// The message with which rank 0 ends a round.
    const STOP: Rpc<u64, ()>;
    const UNIT: &'static str;
    /// The length of each factor of a generated number.
    const GENERATED_DIGITS: u32;
    /// Whether there is a sum of work that can be split by weight.
    const DIVISIBLE: bool;

    /// A divisor that is not worth sharing the search for. It must be the same on every rank
    /// that is within the deadline.
    fn shortcut(_n: &BigUint, _deadline: Deadline) -> Option<BigUint> {
        None
    }

    fn new(n: &BigUint) -> Self;

    /// One thread's search. Different seeds give different finds.
    fn searcher<'a>(&'a self, gpu: Option<&'a Gpu>, seed: u64) -> Result<Searcher<'a, Self::Find>>;

    fn collector(&self) -> impl Collector<Self::Find>;
}

/// Each call works a little, appends what it finds, and returns the units of work done.
pub type Searcher<'a, F> = Box<dyn FnMut(&mut Vec<F>) -> Result<u64> + 'a>;

#[derive(Serialize, Deserialize)]
pub struct Finds<F> {
    /// The round in which they were found.
    pub round: u64,
    pub finds: Vec<F>,
}

/// Gathers the finds on rank 0.
pub trait Collector<F>: Send {
    fn add(&mut self, find: F);

    /// Whether the workers should stop for [`Self::decide`].
    fn has_enough(&self) -> bool;

    /// A line on how far the search is.
    fn status(&self) -> String;

    /// Past the deadline it may ask for more work, where it could have had a divisor.
    fn decide(&mut self, deadline: Deadline) -> Result<Decision>;
}

#[derive(Serialize, Deserialize)]
pub enum Decision {
    Divisor(BigUint),
    /// The work done so far should grow by about this factor.
    Grow(f64),
}
