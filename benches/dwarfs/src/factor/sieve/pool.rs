//! The relations gathered so far, and the way from enough of them to a divisor.
//!
//! Each relation is an edge between its two large primes, with 1 for a missing one. Around a cycle
//! every large prime occurs twice, so a cycle is as good as a relation that has none. Cycles are
//! found as relations arrive, which leaves little to do once the sieving has stopped.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use num_bigint::BigUint;
use num_integer::Integer;
use num_traits::One;

use super::base::Base;
use super::matrix::SparseMatrix;
use super::relation::{FIRST_ODD, MINUS_ONE, Relation, TWO};
use crate::{deadline::Deadline, factor::primes};

/// Cycles wanted beyond the number of factors. Each gives a dependency, and half of those split n.
const SURPLUS: usize = 40;

/// A relation whose root and factors lie in the pool's words.
struct Kept {
    root: Range<usize>,
    factors: Range<usize>,
    large: [u32; 2],
}

pub struct Pool<'a> {
    base: &'a Base,
    relations: Vec<Kept>,
    /// One block for all relations: freeing them one by one would keep every rank waiting.
    words: Vec<u32>,
    /// The low words of their roots, since two polynomials can meet at one value.
    seen: HashSet<u64>,
    /// A spanning forest: each large prime's parent, and the relation that joins them.
    parents: HashMap<u32, (u32, usize)>,
    cycles: Vec<Vec<usize>>,
    /// For each cycle, the factors that it holds an odd number of times.
    odd_factors: Vec<Vec<u32>>,
    factor_is_used: Vec<bool>,
    wanted: usize,
}

impl<'a> Pool<'a> {
    pub fn new(base: &'a Base) -> Self {
        Self {
            base,
            relations: Vec::new(),
            words: Vec::new(),
            seen: HashSet::new(),
            parents: HashMap::new(),
            cycles: Vec::new(),
            odd_factors: Vec::new(),
            factor_is_used: vec![false; FIRST_ODD as usize + base.primes.len()],
            wanted: SURPLUS,
        }
    }

    /// The cycles found, as a share of those wanted.
    pub fn progress(&self) -> f64 {
        self.cycles.len() as f64 / self.wanted as f64
    }

    pub fn insert(&mut self, relation: Relation) {
        if !self.seen.insert(primes::low_word(&relation.root)) {
            return;
        }
        let edge = self.relations.len();
        let mut paths = relation.large.map(|prime| self.path_to_root(prime));
        self.keep(&relation);
        paths.sort_by_key(|path| (path.len(), path[0] == 1));
        let [short, long] = paths;
        if short.last() == long.last() {
            let shared = short
                .iter()
                .rev()
                .zip(long.iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            let apart = short[..short.len() - shared]
                .iter()
                .chain(&long[..long.len() - shared]);
            self.add_cycle(
                apart
                    .map(|prime| self.parents[prime].1)
                    .chain([edge])
                    .collect(),
            );
        } else {
            // One tree is hung from the other, by turning round the edges up to its old root.
            let mut link = (long[0], edge);
            for prime in short {
                if let Some((_, old_edge)) = self.parents.insert(prime, link) {
                    link = (prime, old_edge);
                }
            }
        }
    }

    fn keep(&mut self, relation: &Relation) {
        let start = self.words.len();
        self.words.extend(relation.root.iter_u32_digits());
        let middle = self.words.len();
        self.words.extend(&relation.factors);
        self.relations.push(Kept {
            root: start..middle,
            factors: middle..self.words.len(),
            large: relation.large,
        });
    }

    fn factors_of(&self, relation: usize) -> &[u32] {
        &self.words[self.relations[relation].factors.clone()]
    }

    fn path_to_root(&self, prime: u32) -> Vec<u32> {
        std::iter::successors(Some(prime), |prime| Some(self.parents.get(prime)?.0)).collect()
    }

    fn add_cycle(&mut self, cycle: Vec<usize>) {
        let mut factors: Vec<u32> = cycle
            .iter()
            .flat_map(|&i| self.factors_of(i))
            .copied()
            .collect();
        factors.sort_unstable();
        let odd: Vec<u32> = (factors.chunk_by(u32::eq))
            .filter_map(|equal| (equal.len() % 2 == 1).then_some(equal[0]))
            .collect();
        for &factor in &odd {
            let was_used = std::mem::replace(&mut self.factor_is_used[factor as usize], true);
            self.wanted += usize::from(!was_used);
        }
        self.cycles.push(cycle);
        self.odd_factors.push(odd);
    }

    /// A proper divisor of n. In the rare case that there is none yet, the pool wants more.
    pub fn divisor(&mut self, deadline: Deadline) -> Option<BigUint> {
        let matrix = SparseMatrix::new(&self.odd_factors, self.factor_is_used.len());
        let divisor = (matrix.dependencies(deadline)).find_map(|cycles| self.split(&cycles));
        self.wanted = self.cycles.len() + SURPLUS;
        divisor
    }

    /// Makes x² ≡ y² of cycles whose product is a square, and tries gcd(x + y, n).
    fn split(&self, cycles: &[usize]) -> Option<BigUint> {
        let base = self.base;
        let mut x = BigUint::one();
        let mut exponents = vec![0; self.factor_is_used.len()];
        let mut large = Vec::new();
        for &i in cycles.iter().flat_map(|&cycle| &self.cycles[cycle]) {
            let relation = &self.relations[i];
            x = x * BigUint::from_slice(&self.words[relation.root.clone()]) % &base.n;
            self.factors_of(i)
                .iter()
                .for_each(|&factor| exponents[factor as usize] += 1);
            large.extend(relation.large);
        }
        large.sort_unstable();
        let small = (0..).zip(exponents).flat_map(|(factor, exponent)| {
            let prime = match factor {
                MINUS_ONE => 1,
                TWO => 2,
                _ => base.primes[(factor - FIRST_ODD) as usize],
            };
            std::iter::repeat_n(prime, exponent / 2)
        });
        let mut y = BigUint::one();
        for prime in small.chain(large.into_iter().step_by(2)) {
            y *= prime;
            if y.bits() > 2 * base.n.bits() {
                y %= &base.n;
            }
        }
        Some((x + y).gcd(&base.n)).filter(|common| !common.is_one() && *common != base.n)
    }
}
