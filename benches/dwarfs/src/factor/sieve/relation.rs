//! A relation: a square that is congruent to a product of small primes.

use num_bigint::{BigInt, BigUint, Sign};
use num_traits::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::base::Base;
use super::family::Family;
use crate::deadline::Deadline;
use crate::factor::{primes, rho};

/// Factors are numbered: −1, then 2, then the odd primes of the base.
pub const MINUS_ONE: u32 = 0;
pub const TWO: u32 = 1;
pub const FIRST_ODD: u32 = 2;

/// `root`² ≡ the product of the factors and the large primes, modulo n.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relation {
    pub root: BigUint,
    /// Factors by number, each as often as it divides.
    pub factors: Vec<u32>,
    /// Primes beyond the base, or 1 in their place.
    pub large: [u32; 2],
}

impl Relation {
    /// The relation at one position of a polynomial, if its value there is smooth enough.
    /// `divisors` says where in the base the primes stand that have a root at that position.
    pub fn at(
        base: &Base,
        family: &Family,
        member: u32,
        position: u32,
        divisors: Vec<usize>,
    ) -> Option<Self> {
        let x = i64::from(position) - base.parameters.interval as i64 / 2;
        let (_, root) = family.linear_form(member, x).into_parts();
        let value = BigInt::from(&root * &root) - BigInt::from(base.discriminant.clone());
        let (sign, mut rest) = value.into_parts();
        let twos = rest.trailing_zeros()?;
        rest >>= twos;
        rest /= &family.leading;

        let number = |i: usize| FIRST_ODD + i as u32;
        let mut factors = Vec::with_capacity(48);
        factors.extend((sign == Sign::Minus).then_some(MINUS_ONE));
        factors.extend((0..twos).map(|_| TWO));
        factors.extend(family.factors.iter().copied().map(number));
        for &i in divisors.iter().chain(&family.factors) {
            while primes::residue(&rest, base.primes[i]) == 0 {
                rest /= base.primes[i];
                factors.push(number(i));
            }
        }
        let large = large_primes(base, &rest)?;
        Some(Self {
            root,
            factors,
            large,
        })
    }
}

fn large_primes(base: &Base, cofactor: &BigUint) -> Option<[u32; 2]> {
    let word = cofactor
        .to_u64()
        .filter(|&word| word <= base.cofactor_bound)?;
    if word <= base.large_bound {
        return Some([1, word as u32]);
    }
    // No prime of the base divides it, so below the square of the largest it is prime.
    let largest = u64::from(*base.primes.last()?);
    if word < largest * largest || passes_fermat(word) {
        return None;
    }
    let first =
        rho::divisor_within(cofactor, 4 * word.isqrt().isqrt(), Deadline::NEVER)?.to_u64()?;
    let pair = [first, word / first];
    pair.iter()
        .all(|&p| p <= base.large_bound)
        .then(|| pair.map(|p| p as u32))
}

/// True of every prime, and of so few composites that losing their relations is no matter.
fn passes_fermat(odd: u64) -> bool {
    let step = |power: u128, bit: u32| {
        let square = power * power % u128::from(odd);
        (square << (odd >> bit & 1)) % u128::from(odd)
    };
    (0..=odd.ilog2()).rev().fold(1, step) == 2
}
