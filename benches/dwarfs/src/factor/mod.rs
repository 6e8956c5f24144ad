//! Factoring a whole number into primes, by the quadratic sieve or by Pollard's rho.

mod method;
mod number;
mod primes;
mod reduction;
mod rho;
mod search;
mod sieve;
#[cfg(test)]
mod tests;

use std::time::Instant;

use anyhow::Result;
use farside::Builder;
use num_bigint::BigUint;
use serde_json::{Value, json};

use self::{method::Method, reduction::factorise, search::DivisorSearch};
pub use self::{rho::KERNEL as RHO_KERNEL, sieve::KERNEL as SIEVE_KERNEL};
use crate::{
    exchange::broadcast,
    executor::{Executor, WorkerThread},
    flags::ProblemSizes,
    input::InputFile,
    problem::Problem,
};

pub type Sieve = Factoring<sieve::QuadraticSieve>;
pub type Rho = Factoring<rho::PollardRho>;

pub struct Factoring<M: Method> {
    n: BigUint,
    search: DivisorSearch<M>,
    /// For the rating: the first split that the ranks will share, if there is any.
    typical: Option<M>,
}

impl<M: Method> Problem for Factoring<M> {
    const UNIT: &'static str = M::UNIT;
    type Input = BigUint;
    type Answer = Vec<BigUint>;

    fn read(file: &InputFile) -> Result<BigUint> {
        number::parse(file.lines()?)
    }

    fn generate(sizes: &ProblemSizes) -> Result<BigUint> {
        let digits = [sizes.left_digits, sizes.right_digits];
        let digits = digits.map(|given| given.unwrap_or(M::GENERATED_DIGITS));
        number::semiprime(digits, sizes.seed.unwrap_or(0))
    }

    fn listen(builder: Builder) -> Builder {
        DivisorSearch::<M>::listen(builder)
    }

    fn set_up(executor: &Executor, input: Option<BigUint>) -> Result<Self> {
        let search = DivisorSearch::new(executor.job())?;
        let n: BigUint = broadcast(executor.job(), input)?;
        let split =
            |part: &BigUint| M::shortcut(part, executor.deadline()).ok_or_else(|| part.clone());
        let hard_part = factorise(&n, split).err();
        executor.check_deadline()?;
        let typical = hard_part.as_ref().map(M::new);
        Ok(Self { n, search, typical })
    }

    fn sample(&self, thread: &mut WorkerThread, until: Instant) -> Result<()> {
        let Some(method) = &self.typical else {
            return Ok(());
        };
        let mut worker = method.searcher(thread.gpu(), thread.index() as u64)?;
        loop {
            let done = thread.compute(|| worker(&mut Vec::new()))?;
            thread.add_work(done as f64);
            if Instant::now() >= until {
                return Ok(());
            }
        }
    }

    fn reset(&mut self, _executor: &Executor) -> Result<()> {
        Ok(())
    }

    /// Every rank takes the same easy steps itself, so all arrive at the same hard ones.
    fn solve(&self, executor: &Executor) -> Result<Option<Vec<BigUint>>> {
        let factors = factorise(&self.n, |part| {
            let divisor = executor.compute(|| M::shortcut(part, executor.deadline()));
            executor.check_deadline()?;
            match divisor {
                Some(divisor) => Ok(divisor),
                None => self.search.divisor(executor, part),
            }
        })?;
        Ok((executor.job().rank() == 0).then_some(factors))
    }

    fn check(&self, factors: &Vec<BigUint>) -> Result<()> {
        number::check(&self.n, factors)
    }

    fn output(&self, factors: &Vec<BigUint>) -> Result<Vec<u8>> {
        let lines = factors.iter().map(|factor| format!("{factor}\n"));
        Ok(lines.collect::<String>().into_bytes())
    }

    /// As text, since few readers of JSON keep so many digits.
    fn describe(&self, factors: &Vec<BigUint>) -> Value {
        let factors: Vec<String> = factors.iter().map(BigUint::to_string).collect();
        json!({"number": self.n.to_string(), "factors": factors.join(" ")})
    }
}
