use num_bigint::BigUint;

use super::{
    method::{Collector, Decision, Method},
    number, primes,
    reduction::factorise,
    rho::{self, PollardRho},
    sieve::QuadraticSieve,
};
use crate::deadline::Deadline;
use crate::input::InputFile;

pub fn big(digits: &str) -> BigUint {
    digits.parse().unwrap()
}

/// A prime of exactly this many bits.
pub fn prime(bits: u64, random: &mut fastrand::Rng) -> BigUint {
    let draw = || (1..bits).fold(big("1"), |n, _| n * 2u32 + random.u32(..2));
    std::iter::repeat_with(draw).find(primes::is_prime).unwrap()
}

/// What a job of one thread does, without the job.
fn split_alone<M: Method>(n: &BigUint) -> BigUint {
    let method = M::new(n);
    let (mut worker, mut collector) = (method.searcher(None, 1).unwrap(), method.collector());
    for _ in 0..100_000 {
        let mut finds = Vec::new();
        worker(&mut finds).unwrap();
        finds.into_iter().for_each(|find| collector.add(find));
        if collector.has_enough()
            && let Decision::Divisor(divisor) = collector.decide(Deadline::NEVER).unwrap()
        {
            return divisor;
        }
    }
    panic!("no divisor of {n}");
}

fn factors_by<M: Method>(n: &BigUint) -> Vec<BigUint> {
    let split = |part: &BigUint| {
        Ok::<_, ()>(M::shortcut(part, Deadline::NEVER).unwrap_or_else(|| split_alone::<M>(part)))
    };
    factorise(n, split).unwrap()
}

fn assert_recovers<M: Method>(mut factors: Vec<BigUint>) {
    factors.sort();
    assert_eq!(factors_by::<M>(&factors.iter().product()), factors);
}

#[test]
fn small_numbers_factor_as_by_trial_division() {
    // The second range straddles the square of the largest prime that is tried.
    for n in (1..400u32).chain(1_062_900..1_065_100) {
        let (mut rest, mut expected) = (n, Vec::new());
        for divisor in 2..=n.isqrt() {
            while rest % divisor == 0 {
                rest /= divisor;
                expected.push(BigUint::from(divisor));
            }
        }
        expected.extend((rest > 1).then(|| rest.into()));
        assert_eq!(factors_by::<QuadraticSieve>(&n.into()), expected);
        assert_eq!(factors_by::<PollardRho>(&n.into()), expected);
    }
}

#[test]
fn primality_agrees_with_the_list_and_sees_through_pseudoprimes() {
    let tested: Vec<u32> = (0..2000u32)
        .filter(|&n| primes::is_prime(&n.into()))
        .collect();
    assert_eq!((tested.len(), tested), (303, primes::below(2000)));
    // The least strong pseudoprimes to the first 4, 9, 12 and 13 primes.
    for n in [
        "3215031751",
        "3825123056546413051",
        "318665857834031151167461",
        "3317044064679887385961981",
    ] {
        assert!(!primes::is_prime(&big(n)), "{n}");
    }
    assert!(primes::is_prime(&(big("2").pow(255) - 19u32)));
}

#[test]
fn exactly_the_squares_have_square_roots() {
    for p in [3, 5, 17, 97, 257, 1031] {
        for a in 0..p {
            let squared = primes::square_root(a, p).map(|root| root * root % p);
            assert_eq!(
                squared,
                (0..p).map(|x| x * x % p).find(|&square| square == a)
            );
        }
    }
}

#[test]
fn primes_powers_and_small_factors_need_no_search() {
    let random = &mut fastrand::Rng::with_seed(1);
    let (large, medium, small) = (prime(330, random), prime(110, random), big("1031"));
    for mut factors in [
        vec![large],
        vec![medium.clone(); 3],
        vec![small; 33],
        vec![big("2"); 332],
        vec![
            big("2"),
            big("3"),
            big("3"),
            big("1021"),
            medium.clone(),
            medium,
        ],
    ] {
        factors.sort();
        let searched = |part: &BigUint| Err(part.clone());
        assert_eq!(factorise(&factors.iter().product(), searched), Ok(factors));
    }
}

#[test]
fn the_sieve_splits_semiprimes_of_every_size() {
    let random = &mut fastrand::Rng::with_seed(2);
    for bits in (66..90)
        .cycle()
        .take(72)
        .chain((90..140).step_by(2))
        .chain([160])
    {
        assert_recovers::<QuadraticSieve>(vec![
            prime(bits / 2, random),
            prime(bits - bits / 2, random),
        ]);
    }
}

#[test]
fn the_sieve_takes_many_repeated_and_uneven_factors() {
    let random = &mut fastrand::Rng::with_seed(3);
    for shape in [
        &[(40, 1), (41, 1), (42, 1)][..],
        &[(36, 2), (50, 1)],
        &[(40, 4), (38, 4)],
        &[(20, 1), (300, 1)],
    ] {
        let powers = shape
            .iter()
            .flat_map(|&(bits, times)| vec![prime(bits, random); times]);
        assert_recovers::<QuadraticSieve>(powers.collect());
    }
    // A factor that lies in the factor base, or could pass for a large prime.
    for small in ["1031", "10007"] {
        let other = prime(110, random);
        let divisor = split_alone::<QuadraticSieve>(&(big(small) * &other));
        assert!([big(small), other].contains(&divisor));
    }
}

#[test]
fn rho_works_at_every_length_up_to_full_words() {
    let random = &mut fastrand::Rng::with_seed(4);
    for bits in [40, 64, 65, 128, 129, 192, 256, 320, 332] {
        // The largest product of this length, where Montgomery's sums overflow the words.
        let small = prime(20, random);
        let downward = std::iter::successors(Some(big("2").pow(bits) / &small), |n| Some(n - 1u32));
        assert_recovers::<PollardRho>(vec![
            small.clone(),
            downward.into_iter().find(primes::is_prime).unwrap(),
        ]);
    }
    assert_eq!(
        rho::divisor_within(&prime(100, random), 1000, Deadline::NEVER),
        None
    );
}

fn read(text: &str) -> Result<BigUint, String> {
    number::parse(InputFile::new(text).lines().unwrap()).map_err(|error| error.to_string())
}

#[test]
fn a_number_is_read_however_it_was_saved() {
    for text in ["1649", "\u{feff}1649\r\n", "\n# n\n  +001649\t# it\n\n"] {
        assert_eq!(read(text), Ok(big("1649")), "{text:?}");
    }
    assert_eq!(read(&"9".repeat(100)), Ok(big("10").pow(100) - 1u32));
}

#[test]
fn what_is_no_number_is_refused_with_its_cause() {
    for (text, cause) in [
        ("# none\n", "holds no number"),
        (
            "\n12x",
            "line 2: expected one positive whole number in decimal digits, found 'x'",
        ),
        ("-15", "found '-'"),
        ("1.5e9", "found '.'"),
        ("1_649", "found '_'"),
        ("17 97", "found ' '"),
        ("00", "from 1 up"),
        ("+", "from 1 up"),
        ("17\n97", "line 2: there is more after the number on line 1"),
        (&"1".repeat(101), "101 digits, and the limit is 100"),
    ] {
        let message = read(text).unwrap_err();
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn a_generated_number_has_factors_of_the_lengths_asked_for() {
    let factors = factors_by::<PollardRho>(&number::semiprime([1, 40], 5).unwrap());
    let lengths: Vec<usize> = factors
        .iter()
        .map(|factor| factor.to_string().len())
        .collect();
    assert_eq!(lengths, [1, 40]);
    for digits in [[0, 8], [50, 51], [u32::MAX, 2]] {
        assert!(number::semiprime(digits, 0).is_err());
    }
}

#[test]
fn the_check_rejects_wrong_and_unfinished_answers() {
    let check = |factors: &[u32]| {
        number::check(
            &big("60"),
            &Vec::from_iter(factors.iter().map(|&f| f.into())),
        )
    };
    assert!(check(&[2, 2, 3, 5]).is_ok());
    for wrong in [&[2, 3, 5][..], &[3, 4, 5], &[1, 2, 2, 3, 5]] {
        assert!(check(wrong).is_err(), "{wrong:?}");
    }
}
