//! Sieving on one processor thread.

use std::ops::Range;

use super::base::{Base, difference};
use super::family::Family;
use super::machine::{self, PrimeRun, SPILL};
use super::parameters::{BLOCK, LANES};
use super::relation::Relation;
use crate::vectors::vectorised;

/// Sieves one polynomial after another, drawing a new family when one is used up.
pub struct CpuSiever<'a> {
    base: &'a Base,
    random: fastrand::Rng,
    family: Family,
    size_gauge: [f64; 2],
    /// Members of the family sieved so far. They go in Gray code order, one sign apart.
    done: u32,
    roots: [Vec<u32>; 2],
    positions: [Vec<u32>; 2],
    bytes: Vec<u8>,
    starting_byte: u8,
    /// The primes sieved a block at a time, and those sieved over the whole interval.
    block_runs: Vec<(Range<usize>, u32)>,
    interval_runs: Vec<(Range<usize>, u32)>,
}

impl<'a> CpuSiever<'a> {
    pub fn new(base: &'a Base, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let family = Family::draw(base, &mut random);
        let (unsieved, interval) = (base.parameters.unsieved, base.parameters.interval);
        let blocked = base.primes.partition_point(|&p| (p as usize) < BLOCK / 2);
        Self {
            base,
            random,
            done: 0,
            roots: family.roots.clone(),
            positions: family.roots.clone(),
            size_gauge: family.size_gauge(base),
            family,
            bytes: vec![0; interval + SPILL],
            starting_byte: base.starting_byte(),
            block_runs: runs(base, unsieved..blocked, interval.min(BLOCK)),
            interval_runs: runs(base, blocked..base.primes.len(), interval),
        }
    }

    /// Sieves the next polynomial and hands over its relations.
    pub fn sieve(&mut self, found: &mut Vec<Relation>) {
        if self.done == self.family.members() {
            self.family = Family::draw(self.base, &mut self.random);
            self.roots.clone_from(&self.family.roots);
            self.size_gauge = self.family.size_gauge(self.base);
            self.done = 0;
        }
        let member = self.done ^ (self.done >> 1);
        vectorised(
            #[inline(always)]
            || {
                if self.done > 0 {
                    let sign = self.done.trailing_zeros();
                    self.turn(sign as usize, member >> sign & 1 == 1);
                }
                self.add_logs();
                self.harvest(member, found);
            },
        );
        self.done += 1;
    }

    #[inline(always)]
    fn turn(&mut self, sign: usize, negative: bool) {
        for roots in &mut self.roots {
            let steps = self.family.shifts[sign].iter().zip(&self.base.primes);
            for (root, (&shift, &p)) in roots.iter_mut().zip(steps) {
                *root = difference(*root, if negative { p - shift } else { shift }, p);
            }
        }
    }

    #[inline(always)]
    fn add_logs(&mut self) {
        let interval = self.base.parameters.interval;
        let block = interval.min(BLOCK);
        self.positions.clone_from(&self.roots);
        let mut sweep = |bytes: &mut [u8], runs: &[(Range<usize>, u32)]| {
            for (primes, hits) in runs {
                let [firsts, seconds] = &mut self.positions;
                let run = PrimeRun {
                    primes: &self.base.primes[primes.clone()],
                    logs: &self.family.logs[primes.clone()],
                    positions: [&mut firsts[primes.clone()], &mut seconds[primes.clone()]],
                };
                machine::add_logs(bytes, run, *hits);
            }
        };
        // A block spills into the next one, which is filled only afterwards.
        for start in (0..interval).step_by(block) {
            let bytes = &mut self.bytes[start..start + block + SPILL];
            bytes.fill(self.starting_byte);
            sweep(bytes, &self.block_runs);
        }
        sweep(&mut self.bytes, &self.interval_runs);
    }

    #[inline(always)]
    fn harvest(&self, member: u32, found: &mut Vec<Relation>) {
        const STRETCH: usize = 128;
        let (stretches, _) = self.bytes[..self.base.parameters.interval].as_chunks::<STRETCH>();
        for (index, stretch) in stretches.iter().enumerate() {
            if stretch.iter().fold(0, |any, byte| any | byte) < 128 {
                continue;
            }
            for (group, bytes) in stretch.as_chunks::<8>().0.iter().enumerate() {
                for bit in set_bits(u64::from_le_bytes(*bytes) & 0x8080_8080_8080_8080) {
                    let position = (index * STRETCH + group * 8 + bit / 8) as u32;
                    if self.is_promising(position) {
                        found.extend(self.relation(member, position));
                    }
                }
            }
        }
    }

    /// The second look, which counts the unsieved primes and the value's real size.
    #[inline(always)]
    fn is_promising(&self, position: u32) -> bool {
        let unsieved = self.dividing(0, position) & ((1 << self.base.parameters.unsieved) - 1);
        let mut bits = u32::from(self.bytes[position as usize] - 128);
        for i in set_bits(unsieved) {
            bits += u32::from(self.family.logs[i]);
        }
        let x = f64::from(position) - (self.base.parameters.interval / 2) as f64;
        let [curvature, depth] = self.size_gauge;
        (curvature * x * x - depth).abs() <= (1u64 << bits.min(63)) as f64
    }

    #[inline(always)]
    fn relation(&self, member: u32, position: u32) -> Option<Relation> {
        let mut divisors = Vec::with_capacity(LANES);
        for first in (0..self.base.primes.len()).step_by(LANES) {
            divisors.extend(set_bits(self.dividing(first, position)).map(|i| first + i));
        }
        Relation::at(self.base, &self.family, member, position, divisors)
    }

    /// A bit for each of `LANES` primes from `first` on that divides the value at `position`.
    #[inline(always)]
    fn dividing(&self, first: usize, position: u32) -> u64 {
        let lanes = first..first + LANES;
        let primes = &self.base.primes[lanes.clone()];
        let inverses = &self.base.inverses[lanes.clone()];
        let quotients = &self.base.quotients[lanes.clone()];
        let (firsts, seconds) = (&self.roots[0][lanes.clone()], &self.roots[1][lanes]);
        let mut mask = 0u32;
        for i in 0..LANES {
            let scaled = |root: u32| (position + primes[i] - root).wrapping_mul(inverses[i]);
            mask |= u32::from(scaled(firsts[i]).min(scaled(seconds[i])) <= quotients[i]) << i;
        }
        mask.into()
    }
}

#[inline(always)]
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then_some(word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// Groups primes by how often each root is sure to hit a stretch of `length`.
fn runs(base: &Base, primes: Range<usize>, length: usize) -> Vec<(Range<usize>, u32)> {
    let hits = |p: u32| length as u32 / p;
    let mut start = primes.start;
    base.primes[primes]
        .chunk_by(|&p, &q| hits(p) == hits(q))
        .map(|run| {
            start += run.len();
            (start - run.len()..start, hits(run[0]))
        })
        .collect()
}
