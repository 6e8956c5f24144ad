//! `quadratic_sieve`: the self-initialising quadratic sieve, with one or two large primes.

mod base;
mod cpu;
mod cuda;
mod family;
mod lanczos;
mod machine;
mod matrix;
mod parameters;
mod pool;
mod relation;
#[cfg(test)]
mod tests;

use anyhow::Result;
use farside::Rpc;
use num_bigint::BigUint;

pub use self::cuda::KERNEL;
use self::{base::Base, parameters::Parameters, pool::Pool, relation::Relation};
use super::method::{Collector, Decision, Finds, Method, Searcher};
use super::rho;
use crate::{deadline::Deadline, gpu::Gpu};

/// Smaller numbers have too few polynomials, and rho splits them in about a millisecond.
const MIN_BITS: u64 = 65;

pub struct QuadraticSieve(Base);

impl Method for QuadraticSieve {
    type Find = Relation;
    const FINDS: Rpc<Finds<Relation>, ()> = Rpc::new("sieve.relations");
    const STOP: Rpc<u64, ()> = Rpc::new("sieve.stop");
    const UNIT: &'static str = "polynomials";
    const GENERATED_DIGITS: u32 = 30;
    const DIVISIBLE: bool = true;

    /// The sieve takes as long for a small factor as for a large one, so rho gets a try first, for
    /// about a thousandth of the time that one core would sieve.
    fn shortcut(n: &BigUint, deadline: Deadline) -> Option<BigUint> {
        let steps = match n.bits() {
            ..MIN_BITS => u64::MAX,
            bits => 1 << (bits / 13),
        };
        rho::divisor_within(n, steps, deadline)
    }

    fn new(n: &BigUint) -> Self {
        Self(Base::new(n, Parameters::for_bits(n.bits())))
    }

    fn searcher<'a>(&'a self, gpu: Option<&'a Gpu>, seed: u64) -> Result<Searcher<'a, Relation>> {
        if let Some(gpu) = gpu {
            let mut siever = cuda::GpuSiever::new(gpu, &self.0, seed)?;
            return Ok(Box::new(move |found| siever.sieve(found)));
        }
        let mut siever = cpu::CpuSiever::new(&self.0, seed);
        Ok(Box::new(move |found| {
            siever.sieve(found);
            Ok(1)
        }))
    }

    fn collector(&self) -> impl Collector<Relation> {
        Pool::new(&self.0)
    }
}

impl Collector<Relation> for Pool<'_> {
    fn add(&mut self, relation: Relation) {
        self.insert(relation);
    }

    fn has_enough(&self) -> bool {
        self.progress() >= 1.0
    }

    fn status(&self) -> String {
        format!(
            "sieving: {:.1}% of the relations needed",
            100.0 * self.progress()
        )
    }

    fn decide(&mut self, deadline: Deadline) -> Result<Decision> {
        let divisor = self.has_enough().then(|| self.divisor(deadline));
        Ok(match divisor.flatten() {
            Some(divisor) => Decision::Divisor(divisor),
            // Cycles grow with about the square of the sieving at most, so this seldom overshoots.
            None => Decision::Grow(self.progress().sqrt().recip()),
        })
    }
}
