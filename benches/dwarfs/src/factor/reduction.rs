//! From a number to its primes, leaving only the hard splits to the caller.

use num_bigint::BigUint;
use num_traits::One;

use super::primes;

const TRIAL_BOUND: u32 = 1 << 10;

/// The prime factors of a positive number, in order and each as often as it divides. `split` gives a
/// proper divisor of a composite that has no small factor and is no perfect power.
pub fn factorise<E>(
    n: &BigUint,
    mut split: impl FnMut(&BigUint) -> Result<BigUint, E>,
) -> Result<Vec<BigUint>, E> {
    let mut factors = Vec::new();
    let mut rest = n.clone();
    for prime in primes::below(TRIAL_BOUND) {
        while primes::residue(&rest, prime) == 0 {
            rest /= prime;
            factors.push(BigUint::from(prime));
        }
    }
    let mut pending = vec![(rest, 1)];
    while let Some((part, times)) = pending.pop() {
        if part.is_one() {
            continue;
        }
        if primes::is_prime(&part) {
            factors.extend(std::iter::repeat_n(part, times));
        } else if let Some((root, exponent)) = as_power(&part) {
            pending.push((root, times * exponent as usize));
        } else {
            let divisor = split(&part)?;
            pending.extend([(part / &divisor, times), (divisor, times)]);
        }
    }
    factors.sort();
    Ok(factors)
}

/// A root and its exponent, of a number without small factors.
fn as_power(n: &BigUint) -> Option<(BigUint, u32)> {
    let largest_exponent = n.bits() as u32 / TRIAL_BOUND.ilog2();
    (primes::below(largest_exponent + 1).into_iter())
        .map(|exponent| (n.nth_root(exponent), exponent))
        .find(|(root, exponent)| root.pow(*exponent) == *n)
}
