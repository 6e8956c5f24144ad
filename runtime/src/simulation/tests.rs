//! Many seeds. `FARSIDE_TEST_SEED=7` runs one, and `FARSIDE_TEST_SEED=5000..9000` others.

use std::ops::Range;
use std::thread;

use super::{Faults, Simulation, Trace};
use crate::Error;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("FARSIDE_TEST_SEED") else {
        return usual;
    };
    let number = |text: &str| {
        text.parse()
            .expect("FARSIDE_TEST_SEED is a number or a range")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn simulate(seed: u64, faults: Faults) -> Trace {
    let run = thread::spawn(move || Simulation::new(seed, faults).run());
    (run.join()).unwrap_or_else(|_| panic!("FARSIDE_TEST_SEED={seed} panicked"))
}

#[test]
fn healthy_ranks_finish_with_every_byte_right() {
    let check = |seed| {
        for (rank, result) in simulate(seed, Faults::None).results.into_iter().enumerate() {
            let result =
                result.unwrap_or_else(|| panic!("FARSIDE_TEST_SEED={seed}: rank {rank} is stuck"));
            result.unwrap_or_else(|error| panic!("FARSIDE_TEST_SEED={seed}: rank {rank}: {error}"));
        }
    };
    thread::scope(|scope| {
        for half in 0..2 {
            scope.spawn(move || seeds(0..2000).skip(half).step_by(2).for_each(check));
        }
    });
}

#[test]
fn a_lost_packet_fails_the_link_by_name_and_leaves_no_rank_stuck() {
    let (seeds, mut named) = (seeds(0..300), 0);
    for seed in seeds.clone() {
        for result in simulate(seed, Faults::Losses).results {
            match result {
                // The other rank may have given up before the launcher's last barrier.
                Some(Ok(()) | Err(Error::Launch(_))) => {}
                Some(Err(Error::Unreachable { cause, .. })) => {
                    named += usize::from(cause.contains("the link lost"));
                }
                other => panic!("FARSIDE_TEST_SEED={seed}: {other:?}"),
            }
        }
    }
    assert!(named >= seeds.count() / 2, "only {named} losses were named");
}

#[test]
fn runs_replay_exactly_with_and_without_kills_freezes_and_cuts() {
    let (mut lost, mut unreachable, mut digests) = (0, 0, std::collections::BTreeSet::new());
    let seeds = seeds(0..150);
    for seed in seeds.clone() {
        let faults = match seed % 5 {
            0 => Faults::None,
            _ => Faults::KillsFreezesAndCuts,
        };
        let trace = simulate(seed, faults);
        assert_eq!(simulate(seed, faults), trace, "FARSIDE_TEST_SEED={seed}");
        assert!(digests.insert(trace.digest), "two seeds gave one run");
        for result in trace.results {
            match result {
                Some(Err(Error::Lost { .. })) => lost += 1,
                Some(Err(Error::Unreachable { .. })) => unreachable += 1,
                _ => {}
            }
        }
    }
    assert!(
        seeds.count() < 50 || lost > 0 && unreachable > 0,
        "no failure was noticed"
    );
}
