//! Mismatches, panics, cut links and lost ranks end in an error on every member.

use super::*;
use crate::Error;
use farside_common::error;

fn random_call(random: &mut fastrand::Rng, size: usize) -> Call {
    Call {
        kind: KINDS[random.usize(..KINDS.len())],
        root: random.usize(..size),
        len: [1, 2, 90, 1500][random.usize(..4)],
    }
}

fn assert_usable(simulation: &mut Simulation) {
    let call = Call {
        kind: Kind::Sum,
        root: 0,
        len: 2,
    };
    let outcomes = call.enter_everywhere(simulation);
    simulation.settle();
    call.check(&outcomes);
    assert!(simulation.is_clean());
}

#[test]
fn any_mismatch_is_an_error_everywhere_and_the_team_goes_on() {
    for seed in 0..1200 {
        let size = 2 + seed as usize % 11;
        let mut simulation = Simulation::mixed(size, seed);
        let usual = random_call(&mut simulation.random, size);
        let mut odd = usual;
        match seed % 3 {
            0 => odd.kind = KINDS[(usual.kind as usize + simulation.random.usize(1..16)) % 16],
            1 => odd.root = usual.root + 1,
            _ => odd.len = 1501 - usual.len,
        }
        let odd_ranks = simulation.random.usize(1..(1 << size) - 1);
        let call = |rank: usize| {
            if odd_ranks >> rank & 1 == 1 {
                odd
            } else {
                usual
            }
        };
        let outcomes = simulation
            .everyone(|simulation, rank| call(rank).enter(simulation, &simulation.worlds[rank]));
        simulation.settle();
        for (rank, outcome) in outcomes.iter().enumerate() {
            match outcome.take() {
                Err(Error::Mismatch(_)) => {}
                Err(Error::NoSuchRank { .. }) if call(rank).root == size => {}
                other => panic!("seed {seed}, rank {rank}: {other:?}"),
            }
        }
        assert_usable(&mut simulation);
    }
}

#[test]
fn a_mismatch_names_both_calls() {
    let mut simulation = Simulation::new(5, 0);
    let outcomes = simulation.everyone(|simulation, rank| {
        let kind = if rank == 3 {
            Kind::Broadcast
        } else {
            Kind::Gather
        };
        Call {
            kind,
            root: 1,
            len: 2,
        }
        .enter(simulation, &simulation.worlds[rank])
    });
    simulation.settle();
    let text = "rank 0 entered gather of 2 x u64 with root 1 \
                where rank 3 entered broadcast of 2 x u64 with root 1";
    for outcome in outcomes {
        assert_eq!(outcome.take(), Err(Error::Mismatch(text.into())));
    }
}

#[test]
fn barriers_fail_exactly_when_two_names_differ() {
    let size = 5;
    for choice in 0..3_u64.pow(size) {
        let name = |rank: usize| Some(choice / 3_u64.pow(rank as u32) % 3).filter(|&name| name > 0);
        let mut simulation = Simulation::new(size as usize, choice);
        let outcomes = simulation.everyone(|simulation, rank| {
            let name = name(rank);
            simulation.enter(
                &simulation.worlds[rank],
                Signature::new("barrier"),
                move |collective| async move { schedule::barrier(&collective, name).await },
            )
        });
        simulation.settle();
        let given = |wanted| (0..size as usize).any(|rank| name(rank) == Some(wanted));
        for outcome in outcomes {
            assert_eq!(outcome.take().is_err(), given(1) && given(2), "{choice}");
        }
    }
}

#[test]
fn a_panic_on_one_rank_is_an_error_on_all() {
    for (size, len, culprit) in [(2, 1, 0), (7, 1, 4), (2, 200, 1), (7, 200, 6)] {
        let mut simulation = Simulation::new(size, 0);
        let outcomes = simulation.everyone(|simulation, rank| {
            let reduction = Reduction::with(move |a: u64, b| {
                assert!(rank != culprit, "no sum today");
                a + b
            });
            simulation.enter(
                &simulation.worlds[rank],
                Signature::new("sum"),
                move |collective| async move {
                    schedule::all_reduce(&collective, vec![1; len], &reduction).await
                },
            )
        });
        simulation.settle();
        let text = format!("handler `reduction` failed on rank {culprit}: no sum today");
        for outcome in outcomes {
            assert_eq!(outcome.take().unwrap_err().to_string(), text);
        }
        assert_usable(&mut simulation);
    }
}

#[test]
fn a_link_cut_beforehand_fails_all_members_or_none() {
    let mut failures = 0;
    for seed in 0..500 {
        let size = 2 + seed as usize % 9;
        let mut simulation = Simulation::new(size, seed);
        let a = simulation.random.usize(..size);
        let b = (a + simulation.random.usize(1..size)) % size;
        simulation.cuts.push((a, b));
        let call = random_call(&mut simulation.random, size);
        let outcomes = call.enter_everywhere(&mut simulation);
        simulation.settle();
        let results: Vec<_> = outcomes.iter().map(Outcome::take).collect();
        failures += usize::from(results[0].is_err());
        for (rank, result) in results.iter().enumerate() {
            assert_eq!(result.is_ok(), results[0].is_ok(), "seed {seed}");
            match result {
                Ok(data) => assert_eq!(*data, call.expected(rank, size)),
                Err(Error::Unreachable { rank, host, .. }) => {
                    assert!([a, b].contains(rank) && *host == format!("host{rank}"));
                }
                Err(other) => panic!("seed {seed}: {other}"),
            }
        }
    }
    assert!(failures > 200);
}

#[test]
fn links_cut_at_any_moment_give_no_hang_and_no_wrong_data() {
    for seed in 0..500 {
        let size = 3 + seed as usize % 9;
        let mut simulation = Simulation::mixed(size, seed);
        let call = random_call(&mut simulation.random, size);
        let outcomes = call.enter_everywhere(&mut simulation);
        for _ in 0..3 {
            for _ in 0..simulation.random.usize(..3 * size) {
                simulation.step(|_| {});
            }
            let a = simulation.random.usize(..size);
            simulation
                .cuts
                .push((a, (a + simulation.random.usize(1..size)) % size));
        }
        simulation.settle();
        for (rank, outcome) in outcomes.iter().enumerate() {
            match outcome.take() {
                Ok(data) => assert_eq!(data, call.expected(rank, size), "seed {seed}"),
                Err(error) => assert!(error.failed_rank().is_some(), "seed {seed}: {error}"),
            }
        }
        assert_eq!(simulation.stray_writes, 0, "seed {seed}");
    }
}

#[test]
fn survivors_meet_even_if_they_learn_of_a_loss_at_different_times() {
    let mut simulation = Simulation::new(6, 0);
    let lost = error::lost(0, "host0".into(), "killed".into());
    let (everyone, survivors) = ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5]);
    let call = Call {
        kind: Kind::AllGather,
        root: 0,
        len: 30,
    };
    let enter = |simulation: &Simulation, rank: usize, list: &[usize]| {
        call.enter(
            simulation,
            &Arc::new(simulation.worlds[rank].subteam(list).unwrap()),
        )
    };
    let mut outcomes = Vec::new();
    for rank in survivors {
        let unaware = (rank > 3).then(|| enter(&simulation, rank, &everyone));
        simulation.tell(rank, 0, lost.clone());
        if let Some(attempt) = unaware {
            assert_eq!(attempt.take(), Err(lost.clone()));
        }
        outcomes.push(enter(&simulation, rank, &survivors));
        simulation.settle();
    }
    call.check(&outcomes);
}

#[test]
fn damaged_messages_never_cause_a_panic_and_closing_ends_every_wait() {
    for seed in 0..1500 {
        let size = 2 + seed as usize % 5;
        let mut simulation = Simulation::mixed(size, seed);
        let mut random = simulation.random.fork();
        let call = random_call(&mut random, size);
        let enter = |world| call.enter(&simulation, world);
        let outcomes: Vec<_> = simulation.worlds.iter().map(enter).collect();
        while simulation.step(|packet| match random.u8(..24) {
            0 => packet.data.resize(random.usize(..40), 0xff),
            1 => random.fill(&mut packet.data),
            2 => packet.envelope[random.usize(..4)] ^= 1 << random.u32(..64),
            3 => packet.envelope[3] = u64::from(u32::MAX - random.u32(..2)) << 32,
            _ => {}
        }) {}
        for (rank, outcome) in outcomes.iter().enumerate() {
            simulation.matching(rank).close();
            _ = outcome.take();
            assert!(simulation.matching(rank).is_empty());
        }
    }
}
