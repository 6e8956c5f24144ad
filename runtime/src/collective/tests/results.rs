//! What the schedules deliver, and at what cost.

use super::*;

#[test]
fn every_kind_is_right_for_every_small_team_with_all_in_flight_at_once() {
    for size in 1..=19 {
        let mut simulation = Simulation::new(size, size as u64);
        let mut entered = Vec::new();
        for kind in KINDS {
            for len in [0, 1, 2, 7, 64, 65, 301] {
                let root = simulation.random.usize(..size);
                let call = Call { kind, root, len };
                entered.push((call, call.enter_everywhere(&mut simulation)));
            }
        }
        simulation.settle();
        for (call, outcomes) in entered {
            call.check(&outcomes);
        }
        assert!((0..size).all(|rank| simulation.mailbox(rank).is_empty()));
    }
}

#[test]
fn every_kind_is_right_on_a_thousand_ranks() {
    let mut simulation = Simulation::new(1000, 1);
    let short = KINDS.map(|kind| (kind, 1));
    for (kind, len) in short
        .into_iter()
        .chain([(Kind::Broadcast, 2500), (Kind::Compose, 600)])
    {
        let call = Call {
            kind,
            root: 617,
            len,
        };
        let outcomes = call.enter_everywhere(&mut simulation);
        simulation.settle();
        call.check(&outcomes);
    }
}

/// The steps that `call` takes when all enter at once, and what each rank sends.
fn cost(call: Call, size: usize) -> (usize, Vec<simulation::Tally>) {
    let simulation = Simulation::new(size, 0);
    let enter = |world| call.enter(&simulation, world);
    let outcomes: Vec<_> = simulation.worlds.iter().map(enter).collect();
    let steps = simulation.count_steps();
    call.check(&outcomes);
    (steps, simulation.tallies())
}

#[test]
fn two_ranks_swap_one_message() {
    for kind in KINDS {
        let (steps, sent) = cost(
            Call {
                kind,
                root: 1,
                len: 4,
            },
            2,
        );
        assert_eq!([sent[0].messages, sent[1].messages], [1, 1], "{kind:?}");
        assert_eq!(steps, if kind == Kind::Compose { 2 } else { 1 }, "{kind:?}");
    }
}

#[test]
fn small_data_takes_a_logarithmic_number_of_steps() {
    let (size, levels) = (250, 8);
    for kind in KINDS {
        let (steps, _) = cost(
            Call {
                kind,
                root: 77,
                len: 1,
            },
            size,
        );
        // One word from each of many ranks is no longer small, and goes between two waves.
        let rides_the_wave = matches!(
            kind,
            Kind::Barrier | Kind::Broadcast | Kind::Sum | Kind::Compose
        );
        let limit = if rides_the_wave {
            2 * levels
        } else {
            5 * levels
        };
        assert!(steps <= limit, "{kind:?} took {steps} steps");
    }
}

#[test]
fn no_rank_sends_large_data_more_than_a_few_times() {
    let len = 1024;
    for size in [16, 23] {
        let pairing = usize::from(size == 23);
        for (kind, copies) in [
            (Kind::Broadcast, 2),
            (Kind::Sum, 2 + pairing),
            (Kind::Gather, size - 1),
            (Kind::AllGather, size - 1),
            (Kind::Scatter, size - 1),
            (Kind::AllToAll, size - 1),
        ] {
            let (_, sent) = cost(Call { kind, root: 5, len }, size);
            let most = sent.iter().map(|tally| tally.bytes).max().unwrap();
            assert!(
                most <= copies * len * 8 + 64,
                "{kind:?} on {size}: {most} bytes"
            );
        }
    }
}

#[test]
fn floats_sum_to_the_same_bits_everywhere_in_any_order_of_delivery() {
    for len in [3, 200] {
        let mut results = Vec::new();
        for seed in 0..4 {
            let mut simulation = Simulation::new(13, seed);
            let outcomes = simulation.everyone(|simulation, rank| {
                let data = (0..len).map(|i| 1.0 / value(rank, i) as f64).collect();
                simulation.enter(
                    &simulation.worlds[rank],
                    Signature::new("sum"),
                    |collective| async move {
                        schedule::all_reduce(&collective, data, &Reduction::<f64>::sum()).await
                    },
                )
            });
            simulation.settle();
            results.extend(outcomes.iter().map(|outcome| outcome.take().unwrap()));
        }
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

#[test]
fn split_orders_by_key_and_the_new_teams_work_side_by_side() {
    let size = 100;
    let mut simulation = Simulation::new(size, 3);
    let outcomes = simulation.everyone(|simulation, rank| {
        let (colour, key) = (rank as u64 % 3, (size - rank) as u64 / 10);
        simulation.enter(
            &simulation.worlds[rank],
            Signature::new("split"),
            move |collective| async move {
                schedule::split(&collective, colour, key)
                    .await
                    .map(Arc::new)
            },
        )
    });
    simulation.settle();
    let teams: Vec<_> = outcomes.iter().map(|team| team.take().unwrap()).collect();
    let call = Call {
        kind: Kind::Compose,
        root: 0,
        len: 70,
    };
    let in_teams = simulation.everyone(|simulation, rank| call.enter(simulation, &teams[rank]));
    let in_world = call.enter_everywhere(&mut simulation);
    simulation.settle();
    call.check(&in_world);
    for (rank, team) in teams.iter().enumerate() {
        let mut members: Vec<_> = (rank % 3..size).step_by(3).collect();
        members.sort_by_key(|&member| ((size - member) / 10, member));
        assert_eq!(*team.members, members);
        assert_eq!(members[team.rank], rank);
        assert_eq!(
            in_teams[rank].take(),
            Ok(call.expected(team.rank, members.len()))
        );
    }
}
