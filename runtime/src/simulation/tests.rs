//! Many seeds. `FARSIDE_TEST_SEED=7` runs one, and `FARSIDE_TEST_SEED=5000..9000` others.

use std::ops::Range;
use std::thread;

use super::{Faults, Incident, PEER_TIMEOUT, START, Simulation, Trace};
use crate::Error;
use crate::os::event::nanoseconds;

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
                Some(Err(Error::Unreachable { cause, .. } | Error::LeftOut(cause))) => {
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

/// Gives the time from the last fault to the end of the last survivor, in peer timeouts.
fn check_recovery(seed: u64, trace: &Trace) -> f64 {
    let context = format!("FARSIDE_TEST_SEED={seed}, {:?}", trace.incidents);
    for (rank, result) in trace
        .results
        .iter()
        .enumerate()
        .filter(|it| !trace.is_gone[it.0])
    {
        match result {
            Some(
                Ok(()) | Err(Error::Lost { .. } | Error::Unreachable { .. } | Error::LeftOut(_)),
            ) => {}
            // It thawed in the launcher's last barrier, which the others had left.
            Some(Err(Error::Launch(_)))
                if trace
                    .incidents
                    .iter()
                    .any(|it| matches!(it.1, Incident::Freeze(frozen, _) if frozen == rank)) => {}
            other => panic!("{context}: rank {rank}: {other:?}"),
        }
    }
    let teams = || (trace.recovery.teams.iter()).filter(|it| !trace.is_gone[it.rank]);
    for (one, other) in teams().flat_map(|one| teams().map(move |other| (one, other))) {
        let is_same_shrink = one.lineage == other.lineage;
        assert!(
            !is_same_shrink || one.members == other.members,
            "{context}: {one:?}, {other:?}"
        );
    }
    // A rank that thaws is news to the others, and to itself.
    let end_of = |&(time, incident): &(u64, Incident)| match incident {
        Incident::Freeze(_, length) => time.checked_add(length).unwrap_or(time).min(trace.ended_at),
        _ => time,
    };
    let last_fault = trace.incidents.iter().map(end_of).max().unwrap_or(START);
    let timeouts = |nanos: u64| nanos as f64 / nanoseconds(PEER_TIMEOUT) as f64;
    for &[began, ended] in &trace.recovery.waits {
        let late = timeouts(ended.saturating_sub(began.max(last_fault)));
        assert!(late <= 3.0, "{context}: a wait took {late} peer timeouts");
    }
    timeouts(trace.ended_at - last_fault)
}

#[test]
fn after_kills_freezes_and_cuts_survivors_agree_on_one_team_and_none_waits_for_long() {
    let seeds = seeds(0..700);
    let share = |half| {
        let each = seeds.clone().skip(half).step_by(2).map(|seed| {
            let trace = simulate(seed, Faults::KillsFreezesAndCuts);
            (
                check_recovery(seed, &trace),
                seed,
                trace.recovery.workers > 0,
            )
        });
        each.collect::<Vec<_>>()
    };
    let mut runs = thread::scope(|scope| {
        let other = scope.spawn(|| share(1));
        [share(0), other.join().unwrap()].concat()
    });
    runs.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (count, regrouped) = (runs.len(), runs.iter().filter(|it| it.2).count());
    let (median, (worst, seed, _)) = (runs[count / 2].0, runs[count - 1]);
    let late = runs.iter().filter(|it| it.0 > 3.0).count();
    println!(
        "{count} runs, of which {regrouped} worked on a shrunk team. All had ended {median:.2} peer \
         timeouts after the last fault in the median, and {worst:.2} at worst (seed {seed}); {late} took over 3"
    );
    assert_eq!(late, 0, "FARSIDE_TEST_SEED={seed}");
    assert!(
        count < 50 || regrouped > count / 4,
        "only {regrouped} runs regrouped"
    );
}
