//! Self-initialisation: the polynomials ax² + bx + c that share one leading coefficient.
//!
//! With y = 2ax + b, a polynomial's value is (y² − discriminant) / 4a. As a is a product of s primes
//! of the base, b is a sum of s terms whose signs are free, and changing one sign moves every root
//! by an amount worked out once.

use num_bigint::{BigInt, BigUint};

use super::base::{Base, difference, real};
use super::parameters::SLACK;
use crate::{factor::primes, vectors::vectorised};

/// Smaller primes in a leading coefficient make more members, but are then lost to the sieve.
const FACTOR_BITS: f64 = 10.5;

pub struct Family {
    pub leading: BigUint,
    /// Where the leading coefficient's primes stand in the base.
    pub factors: Vec<usize>,
    /// Member 0's b.
    first_middle: BigInt,
    /// What b loses when a sign turns negative.
    doubled_terms: Vec<BigInt>,
    /// For each prime, the first two positions at which it divides member 0.
    pub roots: [Vec<u32>; 2],
    /// For each sign, what those positions gain when it turns negative.
    pub shifts: Vec<Vec<u32>>,
    /// The base's logarithms, with 0 for the leading coefficient's primes, whose roots are void.
    pub logs: Vec<u8>,
}

impl Family {
    /// A family drawn at random. There are so many that workers need not agree on who takes which.
    pub fn draw(base: &Base, random: &mut fastrand::Rng) -> Self {
        let factors = draw_factors(base, random);
        let leading: BigUint = factors.iter().map(|&i| base.primes[i]).product();
        let mut logs = base.logs.clone();
        let (mut middle, mut doubled_terms, mut weights) = (BigUint::ZERO, vec![], vec![]);
        for &i in &factors {
            let q = base.primes[i];
            let others = &leading / q;
            let inverse = primes::power(primes::residue(&others, q), q - 2, q);
            let weight = primes::multiply(base.square_roots[i], inverse, q);
            let term = others * weight;
            middle += &term;
            doubled_terms.push(BigInt::from(term << 1));
            weights.push((q, weight));
            logs[i] = 0;
        }
        // b² must match the discriminant modulo 4 as well as modulo a.
        let adds_leading = middle.bit(0) != base.discriminant.bit(0);
        if adds_leading {
            middle += &leading;
        }
        let (roots, mut shifts) = vectorised(
            #[inline(always)]
            || roots_and_shifts(base, &weights, adds_leading),
        );
        // Turning every sign would only mirror a member, so the last is fixed.
        shifts.pop();
        Self {
            leading,
            factors,
            first_middle: middle.into(),
            doubled_terms,
            roots,
            shifts,
            logs,
        }
    }

    /// How many polynomials it has. Bit j of a member's number says that sign j is negative.
    pub fn members(&self) -> u32 {
        1 << self.shifts.len()
    }

    /// [u, v] such that a position deserves dividing if the bits found there, beyond the sieve's
    /// threshold, reach log₂ |ux² − v|. That is the value's size, for any member, suitably scaled.
    pub fn size_gauge(&self, base: &Base) -> [f64; 2] {
        let granted = u32::from(128 - base.starting_byte()) + SLACK;
        let scale = base.cofactor_bound as f64 * f64::from(granted).exp2();
        let leading = real(&self.leading);
        [leading, real(&base.discriminant) / (4.0 * leading)].map(|term| term / scale)
    }

    /// 2ax + b for one member.
    pub fn linear_form(&self, member: u32, x: i64) -> BigInt {
        let mut y = BigInt::from(self.leading.clone()) * (2 * x) + &self.first_middle;
        for (sign, term) in self.doubled_terms.iter().enumerate() {
            if member >> sign & 1 == 1 {
                y -= term;
            }
        }
        y
    }
}

/// Distinct primes of the base whose product is near the ideal leading coefficient.
fn draw_factors(base: &Base, random: &mut fastrand::Rng) -> Vec<usize> {
    let primes = &base.primes;
    let ideal = base.ideal_leading();
    let usual_bits = f64::from(primes[primes.len() / 3]).log2().min(FACTOR_BITS);
    let count = ((ideal.log2() / usual_bits).ceil() as usize).max(3);
    let place = |size: f64| primes.partition_point(|&p| f64::from(p) < size);
    let mut factors: Vec<usize> = Vec::with_capacity(count);
    let mut missing = ideal;
    // Each draw aims at what is still missing, and the last has little freedom.
    for left in (1..=count).rev() {
        let centre = place(missing.powf(1.0 / left as f64)).min(primes.len() - 1);
        let mut reach = if left == 1 { 1 } else { centre / 3 + 6 };
        let chosen = loop {
            let i = random.usize(centre.saturating_sub(reach)..primes.len().min(centre + reach));
            if base.square_roots[i] != 0 && !factors.contains(&i) {
                break i;
            }
            reach += 1;
        };
        missing /= f64::from(primes[chosen]);
        factors.push(chosen);
    }
    factors
}

/// Modulo every prime at once: sign j's shift, weight / q, and the roots (±√d − b) / 2a.
/// One inversion of the product of the q serves for all of them.
#[inline(always)]
fn roots_and_shifts(
    base: &Base,
    weights: &[(u32, u32)],
    adds_leading: bool,
) -> ([Vec<u32>; 2], Vec<Vec<u32>>) {
    let montgomery_ones: Vec<u32> = (base.primes.iter().zip(&base.quotients))
        .map(|(&p, &quotient)| (p * quotient).wrapping_neg())
        .collect();
    let mut product = montgomery_ones.clone();
    let mut shifts = Vec::with_capacity(weights.len());
    for &(q, _) in weights {
        shifts.push(product.clone());
        base.multiply(&mut product, repeat_for(base, q));
    }
    let mut inverse = invert(base, product, &montgomery_ones);
    base.multiply(&mut inverse, repeat_for(base, 1));

    let mut spread = base.square_roots.clone();
    let doubled_centre = base.parameters.interval as u32 - u32::from(adds_leading);
    let mut centre = montgomery_ones;
    base.multiply(&mut centre, repeat_for(base, doubled_centre));
    for (shift, &(q, weight)) in shifts.iter_mut().zip(weights).rev() {
        base.multiply(shift, inverse.iter().copied());
        base.multiply(&mut inverse, repeat_for(base, q));
        base.multiply(&mut spread, shift.iter().copied());
        base.multiply(shift, repeat_for(base, weight));
        for ((centre, &shift), &p) in centre.iter_mut().zip(&*shift).zip(&base.primes) {
            *centre = difference(*centre, shift, p);
        }
    }
    let halve = |x: u32, p: u32| (x + (x & 1) * p) / 2;
    for ((centre, spread), &p) in centre.iter_mut().zip(&mut spread).zip(&base.primes) {
        let (low, high) = (
            difference(*centre, *spread, p),
            difference(*centre, p - *spread, p),
        );
        (*centre, *spread) = (halve(low, p), halve(high, p));
    }
    ([centre, spread], shifts)
}

/// The same factor for every prime. Unlike `repeat`, it leaves the loop fit for vectors.
#[inline(always)]
fn repeat_for(base: &Base, factor: u32) -> impl Iterator<Item = u32> {
    (0..base.primes.len()).map(move |_| factor)
}

/// Raises each value, in Montgomery's form, to the power p − 2.
#[inline(always)]
fn invert(base: &Base, mut squares: Vec<u32>, ones: &[u32]) -> Vec<u32> {
    let mut powers = ones.to_vec();
    let mut copy = squares.clone();
    for bit in 0..=base.primes[base.primes.len() - 1].ilog2() {
        let factors = (base.primes.iter().zip(&squares).zip(ones))
            .map(|((&p, &square), &one)| if (p - 2) >> bit & 1 == 1 { square } else { one });
        base.multiply(&mut powers, factors);
        copy.copy_from_slice(&squares);
        base.multiply(&mut squares, copy.iter().copied());
    }
    powers
}
