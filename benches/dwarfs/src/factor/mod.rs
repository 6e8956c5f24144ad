//! Factoring a whole number into primes, by the quadratic sieve or by Pollard's rho.

mod hunt;
mod method;
mod number;
mod primes;
mod reduction;
mod rho;
mod sieve;
#[cfg(test)]
mod tests;

use std::time::Instant;

use anyhow::Result;
use farside::Builder;
use num_bigint::BigUint;
use serde_json::{Value, json};

use self::{hunt::Hunt, method::Method, reduction::factorise};
use crate::{
    crew::{Crew, Hand},
    exchange::broadcast,
    flags::Sizes,
    input::InputFile,
    problem::Problem,
};

pub type Sieve = Factoring<sieve::QuadraticSieve>;
pub type Rho = Factoring<rho::PollardRho>;

pub struct Factoring<M: Method> {
    n: BigUint,
    hunt: Hunt<M>,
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

    fn generate(sizes: &Sizes) -> Result<BigUint> {
        let digits = [sizes.left_digits, sizes.right_digits];
        let digits = digits.map(|given| given.unwrap_or(M::GENERATED_DIGITS));
        number::semiprime(digits, sizes.seed.unwrap_or(0))
    }

    fn listen(builder: Builder) -> Builder {
        Hunt::<M>::listen(builder)
    }

    fn set_up(crew: &Crew, input: Option<BigUint>) -> Result<Self> {
        let hunt = Hunt::new(crew.job())?;
        let n: BigUint = broadcast(crew.job(), input)?;
        let typical = factorise(&n, |part| M::shortcut(part).ok_or_else(|| M::new(part))).err();
        Ok(Self { n, hunt, typical })
    }

    fn sample(&self, hand: &mut Hand, until: Instant) -> Result<()> {
        let Some(method) = &self.typical else {
            return Ok(());
        };
        let mut worker = method.worker(hand.gpu(), hand.index() as u64)?;
        loop {
            let done = hand.compute(|| worker(&mut Vec::new()))?;
            hand.did(done as f64);
            if Instant::now() >= until {
                return Ok(());
            }
        }
    }

    fn reset(&mut self, _crew: &Crew) -> Result<()> {
        Ok(())
    }

    /// Every rank takes the same easy steps itself, so all arrive at the same hard ones.
    fn solve(&self, crew: &Crew) -> Result<Option<Vec<BigUint>>> {
        let factors = factorise(&self.n, |part| match crew.compute(|| M::shortcut(part)) {
            Some(divisor) => Ok(divisor),
            None => self.hunt.divisor(crew, part),
        })?;
        Ok((crew.job().rank() == 0).then_some(factors))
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
