//! Pollard's rho with Brent's cycle finding, in Montgomery arithmetic on a few words.

use bytemuck::{Pod, Zeroable};
use num_bigint::BigUint;
use num_integer::Integer;
use num_traits::One;

use crate::deadline::Deadline;
use crate::factor::primes;

/// Limbs enough for the largest number accepted.
const MAX_WORDS: usize = 6;
type Limbs = [u64; MAX_WORDS];

/// An odd number to walk modulo, laid out as `walk.cu` reads it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Modulus {
    words: Limbs,
    /// −1/n modulo 2⁶⁴.
    inverse: u64,
    length: u64,
}

/// The sequence x → x² + increment, laid out as `walk.cu` reads it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Walk {
    position: Limbs,
    /// The position when `steps` was last a power of two.
    anchor: Limbs,
    increment: u64,
    steps: u64,
}

/// What came of some steps of a walk.
#[derive(Debug, PartialEq)]
pub enum WalkOutcome {
    Nothing,
    Divisor(BigUint),
    /// The walk closed modulo every prime factor in the same step, and is of no more use.
    Closed,
}

impl Modulus {
    pub fn new(n: &BigUint) -> Self {
        let digits = n.to_u64_digits();
        let mut words = Limbs::default();
        words[..digits.len()].copy_from_slice(&digits);
        Self {
            words,
            inverse: primes::word_inverse(words[0]).wrapping_neg(),
            length: digits.len() as u64,
        }
    }

    /// (a × b + addend) / 2^(64 L), for a, b and the addend below the modulus.
    #[inline(always)]
    fn multiply_add<const L: usize>(&self, a: &[u64; L], b: &[u64; L], addend: u64) -> [u64; L] {
        let mut sum = [0; L];
        sum[0] = addend;
        let mut top = 0;
        for &digit in b {
            let (low, mut carry) = wide(a[0], digit, sum[0], 0);
            let multiple = low.wrapping_mul(self.inverse);
            let (_, mut reduction_carry) = wide(self.words[0], multiple, low, 0);
            for i in 1..L {
                let word;
                (word, carry) = wide(a[i], digit, sum[i], carry);
                (sum[i - 1], reduction_carry) =
                    wide(self.words[i], multiple, word, reduction_carry);
            }
            (sum[L - 1], top) = wide(top, 1, carry, reduction_carry);
        }
        let (reduced, borrowed) = subtract(&sum, &low_words(&self.words));
        select(borrowed && top == 0, &sum, &reduced)
    }
}

#[inline(always)]
fn wide(a: u64, b: u64, c: u64, d: u64) -> (u64, u64) {
    let sum = u128::from(a) * u128::from(b) + u128::from(c) + u128::from(d);
    (sum as u64, (sum >> 64) as u64)
}

#[inline(always)]
fn subtract<const L: usize>(a: &[u64; L], b: &[u64; L]) -> ([u64; L], bool) {
    let mut difference = [0; L];
    let mut borrow = false;
    for i in 0..L {
        let (word, first) = a[i].overflowing_sub(b[i]);
        let (word, second) = word.overflowing_sub(borrow.into());
        (difference[i], borrow) = (word, first | second);
    }
    (difference, borrow)
}

#[inline(always)]
fn select<const L: usize>(first: bool, a: &[u64; L], b: &[u64; L]) -> [u64; L] {
    std::array::from_fn(|i| std::hint::select_unpredictable(first, a[i], b[i]))
}

#[inline(always)]
fn low_words<const L: usize>(words: &Limbs) -> [u64; L] {
    std::array::from_fn(|i| words[i])
}

impl Walk {
    /// A walk of its own for each seed.
    pub fn new(modulus: &Modulus, seed: u64) -> Self {
        let bound = match modulus.length {
            1 => modulus.words[0],
            _ => u64::MAX,
        };
        let mut random = fastrand::Rng::with_seed(seed);
        let mut walk = Self::zeroed();
        walk.position[0] = random.u64(..bound);
        walk.increment = random.u64(1..bound);
        walk
    }

    /// Takes `steps` steps, or fewer if they reveal something.
    pub fn advance(&mut self, n: &BigUint, modulus: &Modulus, steps: u64) -> WalkOutcome {
        let before = *self;
        let product = match modulus.length {
            1 => self.distances::<1>(modulus, steps),
            2 => self.distances::<2>(modulus, steps),
            3 => self.distances::<3>(modulus, steps),
            4 => self.distances::<4>(modulus, steps),
            5 => self.distances::<5>(modulus, steps),
            _ => self.distances::<MAX_WORDS>(modulus, steps),
        };
        let common = product.gcd(n);
        if common.is_one() {
            WalkOutcome::Nothing
        } else if common != *n {
            WalkOutcome::Divisor(common)
        } else if steps == 1 {
            WalkOutcome::Closed
        } else {
            // All the factors turned up within these steps, but perhaps not in the same half.
            *self = before;
            match self.advance(n, modulus, steps / 2) {
                WalkOutcome::Nothing => self.advance(n, modulus, steps - steps / 2),
                outcome => outcome,
            }
        }
    }

    /// The product of each new position's distance from the anchor, so that one gcd serves all.
    fn distances<const L: usize>(&mut self, modulus: &Modulus, steps: u64) -> BigUint {
        let (mut position, mut anchor) = (low_words::<L>(&self.position), low_words(&self.anchor));
        let mut product = [0; L];
        product[0] = 1;
        for step in self.steps..self.steps + steps {
            if step & step.wrapping_sub(1) == 0 {
                anchor = position;
            }
            position = modulus.multiply_add(&position, &position, self.increment);
            let (ahead, is_behind) = subtract(&position, &anchor);
            let distance = select(is_behind, &subtract(&anchor, &position).0, &ahead);
            product = modulus.multiply_add(&product, &distance, 0);
        }
        self.position[..L].copy_from_slice(&position);
        self.anchor[..L].copy_from_slice(&anchor);
        self.steps += steps;
        BigUint::from_bytes_le(product.map(u64::to_le_bytes).as_flattened())
    }
}

/// How far to go before the next gcd: far enough to hide its cost, yet little past the goal.
pub fn stride(steps_so_far: u64) -> u64 {
    (steps_so_far / 4).clamp(256, 8192)
}

/// One thread's search for a divisor of an odd composite: a walk, replaced whenever it closes.
pub struct WalkSearch<'a> {
    n: &'a BigUint,
    modulus: Modulus,
    seeds: fastrand::Rng,
    walk: Walk,
    /// Steps taken, over all its walks.
    pub steps: u64,
}

impl<'a> WalkSearch<'a> {
    pub fn new(n: &'a BigUint, seed: u64) -> Self {
        let modulus = Modulus::new(n);
        let mut seeds = fastrand::Rng::with_seed(seed);
        let walk = Walk::new(&modulus, seeds.u64(..));
        Self {
            n,
            modulus,
            seeds,
            walk,
            steps: 0,
        }
    }

    /// Walks on for at most a few hundred microseconds.
    pub fn advance(&mut self) -> Option<BigUint> {
        let steps = stride(self.walk.steps);
        self.steps += steps;
        match self.walk.advance(self.n, &self.modulus, steps) {
            WalkOutcome::Divisor(divisor) => return Some(divisor),
            WalkOutcome::Closed => self.walk = Walk::new(&self.modulus, self.seeds.u64(..)),
            WalkOutcome::Nothing => {}
        }
        None
    }
}

/// A proper divisor of an odd number, if about `steps` steps find one before the deadline.
pub fn divisor_within(n: &BigUint, steps: u64, deadline: Deadline) -> Option<BigUint> {
    let mut search = WalkSearch::new(n, 0);
    let step = || (search.steps < steps && !deadline.has_passed()).then(|| search.advance());
    std::iter::from_fn(step).find_map(|found| found)
}
