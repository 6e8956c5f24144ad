//! The factor base: the primes that can divide a sieved value, and what is fixed for each.

use num_bigint::BigUint;
use num_traits::ToPrimitive;

use super::parameters::Parameters;
use crate::factor::primes;

/// Everything about sieving one number that no polynomial changes. Every rank derives the same.
pub struct Base {
    pub n: BigUint,
    /// A small multiple of `n` that is 0 or 1 modulo 4: b² − 4ac of every polynomial.
    pub discriminant: BigUint,
    pub parameters: Parameters,
    /// The odd primes modulo which the discriminant is a square.
    pub primes: Vec<u32>,
    /// The discriminant's square root modulo each.
    pub square_roots: Vec<u32>,
    /// Each prime's inverse modulo 2³².
    pub inverses: Vec<u32>,
    /// 2³² / p. A word is a multiple of p just if its product with the inverse is at most this.
    pub quotients: Vec<u32>,
    pub logs: Vec<u8>,
    /// The largest prime that a relation may hold.
    pub large_bound: u64,
    /// The most that may be left of a value once the base is divided out.
    pub cofactor_bound: u64,
}

impl Base {
    pub fn new(n: &BigUint, parameters: Parameters) -> Self {
        let discriminant = n * multiplier(n);
        // Half of all primes qualify; the bound is far beyond where enough of them have.
        let count = parameters.primes as f64;
        let bound = 3.0 * count * (3.0 * count).ln() + 2000.0;
        let (primes, square_roots): (Vec<u32>, Vec<u32>) = primes::below(bound as u32)[1..]
            .iter()
            .filter_map(|&p| {
                Some((
                    p,
                    primes::square_root(primes::residue(&discriminant, p), p)?,
                ))
            })
            .take(parameters.primes)
            .unzip();
        let largest = u64::from(primes[primes.len() - 1]);
        let large_bound = (largest * parameters.large_multiple).min(u32::MAX.into());
        let cofactor_bound = match parameters.two_large {
            // Nearer to the bound squared, few cofactors split into two primes that both fit.
            true => (large_bound as f64).powf(1.72) as u64,
            false => large_bound,
        };
        let each = |f: fn(u32) -> u32| primes.iter().map(move |&p| f(p));
        Self {
            n: n.clone(),
            discriminant,
            parameters,
            inverses: each(|p| primes::word_inverse(p.into()) as u32).collect(),
            quotients: each(|p| u32::MAX / p).collect(),
            logs: primes
                .iter()
                .map(|&p| f64::from(p).log2().round() as u8)
                .collect(),
            primes,
            square_roots,
            large_bound,
            cofactor_bound,
        }
    }

    /// The leading coefficient that keeps a polynomial smallest over the interval.
    pub fn ideal_leading(&self) -> f64 {
        (2.0 * real(&self.discriminant)).sqrt() / self.parameters.interval as f64
    }

    /// What a position's byte starts at, so that its top bit is set once it deserves a look.
    pub fn starting_byte(&self) -> u8 {
        let largest_value = real(&self.discriminant) / (4.0 * self.ideal_leading());
        let wanted = (largest_value / self.cofactor_bound as f64).log2() as u32;
        128 - wanted
            .saturating_sub(self.parameters.allowance)
            .clamp(1, 128) as u8
    }

    /// Multiplies each value by its factor and by 2⁻³², modulo its prime (Montgomery's product).
    #[inline(always)]
    pub fn multiply(&self, values: &mut [u32], factors: impl Iterator<Item = u32>) {
        let moduli = self.primes.iter().zip(&self.inverses);
        for ((value, factor), (&p, &inverse)) in values.iter_mut().zip(factors).zip(moduli) {
            let product = u64::from(*value) * u64::from(factor);
            let multiple = u64::from((product as u32).wrapping_mul(inverse)) * u64::from(p);
            *value = difference((product >> 32) as u32, (multiple >> 32) as u32, p);
        }
    }
}

/// a − b modulo p, for a below p and b at most p.
#[inline(always)]
pub fn difference(a: u32, b: u32, p: u32) -> u32 {
    let wrapped = a.wrapping_sub(b);
    wrapped.min(wrapped.wrapping_add(p))
}

pub fn real(n: &BigUint) -> f64 {
    n.to_f64().unwrap_or(f64::INFINITY)
}

/// The multiple of `n` whose values small primes divide most, for their size (Knuth, Schroeppel).
fn multiplier(n: &BigUint) -> u32 {
    let n_modulo_8 = primes::residue(n, 8);
    let mut scored: Vec<(u32, f64)> = (1..100u32)
        .filter(|k| [4, 9, 25, 49].iter().all(|square| k % square != 0))
        .map(|k| match k * n_modulo_8 % 8 {
            1 => (k, 2.0),
            5 => (k, 0.0),
            _ => (4 * k, 0.5),
        })
        .map(|(k, twos)| (k, twos * 2f64.ln() - f64::from(k).ln() / 2.0))
        .collect();
    for &p in &primes::below(400)[1..] {
        let mut roots = vec![0.0; p as usize];
        roots[0] = 1.0 / f64::from(p);
        for x in 1..=p / 2 {
            roots[(x * x % p) as usize] = 2.0 / f64::from(p - 1);
        }
        let (residue, log) = (primes::residue(n, p), f64::from(p).ln());
        for (k, score) in &mut scored {
            *score += roots[(*k * residue % p) as usize] * log;
        }
    }
    // Scores are rounded so that hosts whose logarithms differ in the last bit still agree.
    let best = scored
        .iter()
        .max_by_key(|(_, score)| (score * 1024.0) as i64);
    best.map_or(4, |&(k, _)| k)
}
