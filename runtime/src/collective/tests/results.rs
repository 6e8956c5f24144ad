//! What the schedules deliver, and at what cost.

use super::*;

#[test]
fn every_kind_is_right_for_every_small_team_with_all_in_flight_at_once() {
    for seed in 0..95 {
        let size = 1 + seed as usize % 19;
        let mut simulation = Simulation::mixed(size, seed);
        let mut entered = Vec::new();
        for kind in KINDS {
            let long = if size <= 6 { 9001 } else { 301 };
            for len in [0, 1, 2, 7, 64, 65, 129, long] {
                let root = simulation.random.usize(..size);
                let call = Call { kind, root, len };
                entered.push((call, call.enter_everywhere(&mut simulation)));
            }
        }
        simulation.settle();
        for (call, outcomes) in entered {
            call.check(&outcomes);
        }
        assert!(simulation.is_clean(), "seed {seed}");
    }
}

#[test]
fn every_kind_is_right_on_a_thousand_ranks() {
    let mut simulation = Simulation::new(1000, 1);
    // All-to-all-v has a million streams.
    let short = KINDS.into_iter().filter(|&it| it != Kind::AllToAllV);
    for (kind, len) in
        (short.map(|kind| (kind, 1))).chain([(Kind::Broadcast, 2500), (Kind::Compose, 600)])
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
    cost_in(call, Simulation::new(size, 0))
}

fn cost_in(call: Call, mut simulation: Simulation) -> (usize, Vec<simulation::Tally>) {
    let enter = |world| call.enter(&simulation, world);
    let outcomes: Vec<_> = simulation.worlds.iter().map(enter).collect();
    let steps = simulation.count_steps();
    call.check(&outcomes);
    (steps, simulation.tallies())
}

#[test]
fn two_ranks_swap_one_message() {
    for kind in KINDS.into_iter().take(9) {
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
    for kind in KINDS.into_iter().take(9) {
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
                most <= copies * (len * 8 + 256),
                "{kind:?} on {size}: {most} bytes"
            );
        }
    }
}

#[test]
fn data_crosses_to_each_host_once_and_small_values_are_combined_before_they_do() {
    let hosts = || Simulation::on_hosts((0..24).map(|rank| rank % 3).collect(), u64::MAX, 0);
    for (kind, len, words) in [
        (Kind::Sum, 1, 4),
        (Kind::BroadcastInPlace, 3000, 2 * 3000),
        (Kind::AllGather, 3000, 2 * 24 * 3000),
    ] {
        let (_, sent) = cost_in(Call { kind, root: 5, len }, hosts());
        let crossed: usize = sent.iter().map(|tally| tally.remote_bytes).sum();
        assert!(
            crossed <= 8 * words * 102 / 100,
            "{kind:?}: {crossed} bytes"
        );
    }
}

#[test]
fn floats_sum_to_the_same_bits_everywhere_in_any_order_of_delivery_and_on_any_hosts() {
    for (size, len) in [5, 8, 13, 22]
        .into_iter()
        .flat_map(|it| [(it, 3), (it, 60), (it, 100), (it, 200)])
    {
        let mut results = Vec::new();
        for seed in 0..16 {
            let mut simulation = Simulation::mixed(size, seed);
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
