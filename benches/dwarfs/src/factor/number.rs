//! The number to factor: reading it, making one up, and checking its factors.

use anyhow::{Result, bail, ensure};
use num_bigint::BigUint;

use super::primes;

pub const MAX_DIGITS: usize = 100;

/// The one decimal number on some numbered lines.
pub fn parse<'a>(mut lines: impl Iterator<Item = (usize, &'a str)>) -> Result<BigUint> {
    let Some((line, text)) = lines.next() else {
        bail!("it holds no number");
    };
    let digits = text.strip_prefix('+').unwrap_or(text);
    if let Some(stray) = digits.chars().find(|c| !c.is_ascii_digit()) {
        bail!("line {line}: expected one positive whole number in decimal digits, found {stray:?}");
    }
    let digits = digits.trim_start_matches('0');
    ensure!(
        !digits.is_empty(),
        "line {line}: only a number from 1 up can be factored"
    );
    ensure!(
        digits.len() <= MAX_DIGITS,
        "line {line}: the number has {} digits, and the limit is {MAX_DIGITS}",
        digits.len()
    );
    if let Some((extra, _)) = lines.next() {
        bail!("line {extra}: there is more after the number on line {line}; give one, on one line");
    }
    Ok(digits.parse()?)
}

/// The product of two random primes of the given lengths.
pub fn semiprime(digits: [u32; 2], seed: u64) -> Result<BigUint> {
    ensure!(
        !digits.contains(&0) && digits[0].saturating_add(digits[1]) as usize <= MAX_DIGITS,
        "--left_digits and --right_digits must be at least 1 each, and at most {MAX_DIGITS} together"
    );
    let mut random = fastrand::Rng::with_seed(seed);
    let prime = |length: u32| loop {
        let first = BigUint::from(random.u32(1..10));
        let candidate = (1..length).fold(first, |number, _| number * 10u32 + random.u32(..10));
        if primes::is_prime(&candidate) {
            break candidate;
        }
    };
    Ok(digits.map(prime).iter().product())
}

pub fn check(n: &BigUint, factors: &[BigUint]) -> Result<()> {
    let product: BigUint = factors.iter().product();
    ensure!(
        product == *n,
        "the factors multiply to {product}, not to {n}"
    );
    match factors.iter().find(|factor| !primes::is_prime(factor)) {
        Some(factor) => bail!("the factor {factor} is not prime"),
        None => Ok(()),
    }
}
