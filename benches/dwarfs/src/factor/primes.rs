//! Lists of primes, tests of primality, and arithmetic modulo a prime that fits a word.

use num_bigint::BigUint;
use num_traits::One;

/// Every prime below `bound`, in order.
pub fn below(bound: u32) -> Vec<u32> {
    let bound = bound as usize;
    let mut odd_is_composite = vec![false; bound / 2];
    let mut primes = Vec::from_iter((bound > 2).then_some(2));
    for odd in (3..bound).step_by(2) {
        if !odd_is_composite[odd / 2] {
            primes.push(odd as u32);
            for multiple in (odd * odd..bound).step_by(2 * odd) {
                odd_is_composite[multiple / 2] = true;
            }
        }
    }
    primes
}

/// Miller and Rabin's test. The primes up to 41 as bases prove the answer below 3.3 × 10²⁴, and a
/// larger composite survives each of the 32 random bases with a chance of at most a quarter.
pub fn is_prime(n: &BigUint) -> bool {
    let small = below(42).into_iter().map(BigUint::from);
    if n.bits() < 2 || !n.bit(0) || small.clone().any(|prime| prime == *n) {
        return small.into_iter().any(|prime| prime == *n);
    }
    let minus_one = n - 1u32;
    let twos = minus_one.trailing_zeros().unwrap_or(0);
    let odd_part = &minus_one >> twos;
    let mut random = fastrand::Rng::with_seed(low_word(n));
    let further = (0..if n.bits() > 81 { 32 } else { 0 }).map(|_| random.u64(43..).into());
    small.chain(further).all(|base| {
        let first = base.modpow(&odd_part, n);
        first.is_one()
            || std::iter::successors(Some(first), |x| Some(x * x % n))
                .take(twos as usize)
                .any(|x| x == minus_one)
    })
}

/// The number modulo 2⁶⁴.
pub fn low_word(n: &BigUint) -> u64 {
    n.iter_u64_digits().next().unwrap_or(0)
}

/// `n` modulo `modulus`, without the allocation that `%` makes.
pub fn residue(n: &BigUint, modulus: u32) -> u32 {
    let fold = |rest: u64, digit| (rest << 32 | u64::from(digit)) % u64::from(modulus);
    n.iter_u32_digits().rev().fold(0, fold) as u32
}

/// The inverse of an odd number modulo 2⁶⁴. Each of Newton's steps doubles the right bits.
pub fn word_inverse(odd: u64) -> u64 {
    (0..5).fold(odd, |x, _| {
        x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x)))
    })
}

pub fn multiply(a: u32, b: u32, modulus: u32) -> u32 {
    (u64::from(a) * u64::from(b) % u64::from(modulus)) as u32
}

pub fn power(mut base: u32, mut exponent: u32, modulus: u32) -> u32 {
    let mut result = 1;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result = multiply(result, base, modulus);
        }
        base = multiply(base, base, modulus);
        exponent >>= 1;
    }
    result
}

pub fn is_square(a: u32, odd_prime: u32) -> bool {
    power(a, odd_prime / 2, odd_prime) <= 1
}

/// A square root of `a` modulo an odd prime, if it has one (Tonelli and Shanks).
pub fn square_root(a: u32, prime: u32) -> Option<u32> {
    let times = |a, b| multiply(a, b, prime);
    let log_of_order = |x| {
        std::iter::successors(Some(x), |&x| Some(times(x, x)))
            .take_while(|&x| x > 1)
            .count() as u32
    };
    let mut twos = (prime - 1).trailing_zeros();
    let odd_part = (prime - 1) >> twos;
    let half_power = power(a, odd_part / 2, prime);
    // root² = a × error throughout, and each round lowers the order of the error.
    let mut root = times(half_power, a);
    let mut error = times(half_power, root);
    if error <= 1 {
        return Some(root);
    }
    if log_of_order(error) == twos {
        return None;
    }
    let non_square = (2..prime).find(|&z| !is_square(z, prime))?;
    let mut generator = power(non_square, odd_part, prime);
    while error != 1 {
        let order = log_of_order(error);
        let correction = power(generator, 1 << (twos - order - 1), prime);
        generator = times(correction, correction);
        root = times(root, correction);
        error = times(error, generator);
        twos = order;
    }
    Some(root)
}
