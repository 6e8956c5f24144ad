//! What the sieve and rho have in common: threads search on their own, and rank 0 tallies the finds.

use anyhow::Result;
use farside::Rpc;
use num_bigint::BigUint;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::gpu::Gpu;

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
    /// Whether there is a sum of work that can be dealt out by weight.
    const DIVISIBLE: bool;

    /// A divisor that is not worth sharing the search for. It must be the same on every rank.
    fn shortcut(_n: &BigUint) -> Option<BigUint> {
        None
    }

    fn new(n: &BigUint) -> Self;

    /// One thread's search. Different seeds give different finds.
    fn worker<'a>(&'a self, gpu: Option<&'a Gpu>, seed: u64) -> Result<Worker<'a, Self::Find>>;

    fn tally(&self) -> impl Tally<Self::Find>;
}

/// Each call works a little, appends what it finds, and returns the units of work done.
pub type Worker<'a, F> = Box<dyn FnMut(&mut Vec<F>) -> Result<u64> + 'a>;

#[derive(Serialize, Deserialize)]
pub struct Finds<F> {
    /// The round in which they were found.
    pub round: u64,
    pub finds: Vec<F>,
}

/// Rank 0's account of the finds.
pub trait Tally<F>: Send {
    fn add(&mut self, find: F);

    /// Whether the workers should stop for a verdict.
    fn has_enough(&self) -> bool;

    /// A line on how far the search is.
    fn news(&self) -> String;

    fn verdict(&mut self) -> Result<Verdict>;
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Divisor(BigUint),
    /// The work done so far should grow by about this factor.
    Grow(f64),
}
