//! The parts of the launcher that need no process. `tests/launch` runs the whole.

mod hosts;
mod supervisor;

use proptest::test_runner::{Config, RngSeed};

use super::bind::share;

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    }
}

#[test]
fn shares_of_cores_are_disjoint_and_complete_until_ranks_outnumber_them() {
    let cores = [2, 3, 8, 9, 10, 11, 20];
    for count in 1..=cores.len() {
        let shares: Vec<_> = (0..count)
            .map(|index| share(&cores, index, count))
            .collect();
        assert!(shares.iter().all(|share| !share.is_empty()));
        assert_eq!(shares.concat(), cores);
    }
    let oversubscribed: Vec<_> = (0..5).map(|index| share(&[4, 6], index, 5)).collect();
    assert_eq!(oversubscribed, [[4], [6], [4], [6], [4]]);
}
