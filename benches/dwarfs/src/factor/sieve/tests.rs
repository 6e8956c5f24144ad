use std::collections::BTreeSet;

use num_bigint::{BigInt, BigUint};

use super::{
    base::Base,
    cpu::CpuSiever,
    family::Family,
    matrix::SparseMatrix,
    parameters::{BLOCK, LANES, Parameters},
    pool::Pool,
    relation::{FIRST_ODD, MINUS_ONE, Relation, TWO},
};
use crate::deadline::Deadline;
use crate::factor::{
    primes,
    tests::{big, prime},
};

fn semiprime(bits: u64) -> BigUint {
    let random = &mut fastrand::Rng::with_seed(bits);
    prime(bits / 2, random) * prime(bits / 2 + 1, random)
}

fn assert_holds(base: &Base, relation: &Relation) {
    let factors = relation.factors.iter().map(|&factor| match factor {
        MINUS_ONE => -1,
        TWO => 2,
        _ => i64::from(base.primes[(factor - FIRST_ODD) as usize]),
    });
    let product: BigInt = factors.chain(relation.large.map(i64::from)).product();
    let square = BigInt::from(relation.root.pow(2));
    assert_eq!(square - BigInt::from(base.discriminant.clone()), product);
}

#[test]
fn every_size_has_settings_that_the_loops_can_take() {
    for bits in 0..400 {
        let Parameters {
            primes,
            unsieved,
            interval,
            ..
        } = Parameters::for_bits(bits);
        assert!(primes % LANES == 0 && unsieved <= LANES && interval % interval.min(BLOCK) == 0);
    }
}

#[test]
fn every_members_roots_are_roots() {
    for bits in [66, 97, 130, 131, 132, 133] {
        let base = Base::new(&semiprime(bits), Parameters::for_bits(bits));
        let family = Family::draw(&base, &mut fastrand::Rng::with_seed(0));
        let discriminant = BigInt::from(base.discriminant.clone());
        let centre = base.parameters.interval as i64 / 2;
        for member in 0..family.members() {
            for (i, &p) in base
                .primes
                .iter()
                .enumerate()
                .filter(|(i, _)| family.logs[*i] > 0)
            {
                let signs = family.shifts.iter().enumerate();
                let shift: u32 = signs
                    .map(|(sign, shifts)| (member >> sign & 1) * shifts[i])
                    .sum();
                let roots = family.roots.each_ref().map(|roots| (roots[i] + shift) % p);
                assert_eq!(roots[0] == roots[1], base.square_roots[i] == 0);
                for root in roots {
                    let y = family.linear_form(member, i64::from(root) - centre);
                    let value = (&y * &y - &discriminant).into_parts().1;
                    assert_eq!(value % (&family.leading * 4u32 * p), BigUint::ZERO);
                }
            }
        }
    }
}

#[test]
fn two_large_primes_combine_into_a_divisor() {
    let n = semiprime(140);
    let parameters = Parameters {
        two_large: true,
        allowance: 6,
        ..Parameters::for_bits(140)
    };
    let base = Base::new(&n, parameters);
    let (mut siever, mut pool) = (CpuSiever::new(&base, 0), Pool::new(&base));
    let mut by_large_primes = [0; 3];
    while pool.progress() < 1.0 {
        let mut found = Vec::new();
        siever.sieve(&mut found);
        for relation in found {
            assert_holds(&base, &relation);
            by_large_primes[relation.large.iter().filter(|&&large| large > 1).count()] += 1;
            pool.insert(relation.clone());
            let progress = pool.progress();
            pool.insert(relation);
            assert_eq!(pool.progress(), progress, "a duplicate is no cycle");
        }
    }
    assert!(
        by_large_primes.iter().all(|&count| count > 100),
        "{by_large_primes:?}"
    );
    let divisor = pool.divisor(Deadline::NEVER).unwrap();
    assert!(primes::is_prime(&divisor) && n % divisor == BigUint::ZERO);
    assert!(pool.progress() < 1.0, "a pool that was tried wants more");
}

#[test]
fn the_largest_size_yields_true_relations() {
    let n = big("10").pow(100) - 797u32;
    let base = Base::new(&n, Parameters::for_bits(n.bits()));
    let (mut siever, mut found) = (CpuSiever::new(&base, 0), Vec::new());
    (0..60).for_each(|_| siever.sieve(&mut found));
    assert!(!found.is_empty());
    found
        .iter()
        .for_each(|relation| assert_holds(&base, relation));
}

#[test]
fn dependencies_add_up_to_zero() {
    let mut random = fastrand::Rng::with_seed(0);
    for rows in [30, 200, 420, 450, 500, 700, 1000, 3000] {
        // As with primes, low rows are much the denser.
        let mut row = || (rows as f64).powf(random.f64()) as u32;
        let columns: Vec<Vec<u32>> = (0..rows + 40)
            .map(|_| {
                BTreeSet::from_iter((0..30).map(|_| row()))
                    .into_iter()
                    .collect()
            })
            .collect();
        let matrix = SparseMatrix::new(&columns, rows);
        if rows == 3000 {
            let passed = Deadline::after(std::time::Duration::ZERO);
            assert_eq!(matrix.dependencies(passed).count(), 0);
        }
        let sets: BTreeSet<Vec<usize>> = matrix.dependencies(Deadline::NEVER).collect();
        assert!(
            sets.len() >= 30,
            "{} dependencies with {rows} rows",
            sets.len()
        );
        for set in sets {
            let mut is_odd = vec![false; rows];
            set.iter()
                .flat_map(|&i| &columns[i])
                .for_each(|&row| is_odd[row as usize] ^= true);
            assert!(!is_odd.contains(&true));
        }
    }
}
