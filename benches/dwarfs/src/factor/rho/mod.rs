//! `factorization_montecarlo`: every thread takes a rho walk of its own, and the first finder wins.

mod cuda;
mod walk;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use farside::Rpc;
use num_bigint::BigUint;

pub use walk::divisor_within;

pub use self::cuda::KERNEL;
use super::method::{Collector, Decision, Finds, Method, Searcher};
use crate::{deadline::Deadline, gpu::Gpu};

/// Nothing tells beforehand whether a number has a factor within rho's reach.
const TIME_LIMIT: Duration = Duration::from_secs(600);

pub struct PollardRho(BigUint);

impl Method for PollardRho {
    type Find = BigUint;
    const FINDS: Rpc<Finds<BigUint>, ()> = Rpc::new("rho.divisors");
    const STOP: Rpc<u64, ()> = Rpc::new("rho.stop");
    const UNIT: &'static str = "steps";
    const GENERATED_DIGITS: u32 = 15;
    const DIVISIBLE: bool = false;

    fn new(n: &BigUint) -> Self {
        Self(n.clone())
    }

    fn searcher<'a>(&'a self, gpu: Option<&'a Gpu>, seed: u64) -> Result<Searcher<'a, BigUint>> {
        if let Some(gpu) = gpu {
            let mut walks = cuda::Walks::new(gpu, &self.0, seed)?;
            return Ok(Box::new(move |divisors| walks.advance(divisors)));
        }
        let mut search = walk::WalkSearch::new(&self.0, seed);
        Ok(Box::new(move |divisors| {
            let before = search.steps;
            divisors.extend(search.advance());
            Ok(search.steps - before)
        }))
    }

    fn collector(&self) -> impl Collector<BigUint> {
        Race {
            n: &self.0,
            give_up_at: Instant::now() + TIME_LIMIT,
            winner: None,
        }
    }
}

struct Race<'a> {
    n: &'a BigUint,
    give_up_at: Instant,
    winner: Option<BigUint>,
}

impl Collector<BigUint> for Race<'_> {
    fn add(&mut self, divisor: BigUint) {
        self.winner.get_or_insert(divisor);
    }

    fn has_enough(&self) -> bool {
        self.winner.is_some() || Instant::now() >= self.give_up_at
    }

    fn status(&self) -> String {
        let left = self.give_up_at.saturating_duration_since(Instant::now());
        format!("no divisor yet; rho gives up in {} s", left.as_secs())
    }

    fn decide(&mut self, _: Deadline) -> Result<Decision> {
        match self.winner.take() {
            Some(divisor) => Ok(Decision::Divisor(divisor)),
            // The run's own deadline has ended the round.
            None if Instant::now() < self.give_up_at => Ok(Decision::Grow(1.0)),
            None => bail!(
                "Pollard's rho found no factor of {} in {} minutes. It suits factors of up to \
                 about 20 digits; use -c quadratic_sieve",
                self.n,
                TIME_LIMIT.as_secs() / 60
            ),
        }
    }
}
