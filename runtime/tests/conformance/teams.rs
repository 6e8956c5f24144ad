//! Teams and collectives over real transports. The schedules have their own tests at every size.

use std::thread;

use farside::{Error, Group, Job, Reduction, Team};

use crate::support::{
    A_WHILE, Checked, assert_fails, assert_same, behaviours, local, next, noise, on_threads,
    without_polling_until,
};

behaviours![
    busy_teams_stay_right_through_every_kind_of_collective,
    every_collective_is_right_for_small_and_large_data,
    teams_number_their_own_members,
    teams_work_at_once_from_several_threads,
    no_rank_leaves_a_barrier_before_all_have_entered,
    a_collective_advances_though_nobody_polls_it,
    many_collectives_may_be_in_flight,
    small_and_large_collectives_may_alternate_in_flight,
    floats_sum_to_the_same_bits_on_any_team_and_at_any_small_length,
    a_mismatch_fails_on_every_member_and_the_team_goes_on,
];

/// On one host the team then has its shared-memory barrier.
pub fn make_busy(team: Team) -> farside::Result<Team> {
    (0..30)
        .try_for_each(|_| team.barrier().wait())
        .map(|()| team)
}

/// They get their barriers with collectives in flight.
fn busy_teams_stay_right_through_every_kind_of_collective(job: &Job) -> Checked {
    let teams = [job.rank() / 2, 0].map(|colour| {
        job.world()
            .split(colour, job.size() - job.rank())
            .wait()
            .unwrap()
    });
    on_threads(teams.len(), |nth| {
        let team = &teams[nth];
        let sum = |step: usize| match step % 7 {
            3 => team.all_reduce(&[step; 100], Reduction::sum()),
            _ => team.all_reduce(&[step], Reduction::sum()),
        };
        for first in (0..60).step_by(4) {
            let sums = farside::Group::from_iter((first..first + 4).map(sum)).wait()?;
            assert!(
                sums.iter()
                    .map(|it| it[0])
                    .eq((first..first + 4).map(|it| it * team.size()))
            );
        }
        if team.size() > 1 {
            let odd = team.all_reduce(&vec![1; 1 + team.rank().min(1)], Reduction::sum());
            assert_fails!(odd.wait(), Error::Mismatch(_));
        }
        Ok(team.barrier().wait()?)
    });
    Ok(())
}

fn check_collectives(team: &Team, len: usize) -> Checked {
    let (me, size, root) = (team.rank(), team.size(), team.size() / 2);
    let from = |rank| noise(rank, len);
    let all = (0..size).map(from).collect::<Vec<_>>().concat();

    assert_same(&team.broadcast(root, from(me)).wait()?, from(root));
    assert_same(&team.all_gather(from(me)).wait()?, &all);
    assert_same(&team.scatter(root, &all).wait()?, from(me));
    let gathered = team.gather(root, from(me)).wait()?;
    assert!(gathered == (me == root).then_some(all));

    let letter = |from: usize, to: usize| noise(from * size + to, len);
    let sent: Vec<_> = (0..size).map(|to| letter(me, to)).collect();
    let expected: Vec<_> = (0..size).map(|from| letter(from, me)).collect();
    assert_same(&team.all_to_all(&sent.concat()).wait()?, &expected.concat());

    let count = len.min(40_000) as u64 / 8;
    let numbers: Vec<u64> = (0..count).map(|n| n + me as u64).collect();
    let sum_of_ranks = (size * (size - 1) / 2) as u64;
    let sums = (0..count).map(|n| n * size as u64 + sum_of_ranks);
    let summed = team.all_reduce(&numbers, Reduction::sum()).wait()?;
    assert!(summed.into_iter().eq(sums));

    // Writing digits side by side is associative but not commutative.
    let append = Reduction::with(|[a, shift]: [u64; 2], [b, by]| [a * by + b, shift * by]);
    let digits = team.reduce(root, &[[me as u64 + 1, 10]], append).wait()?;
    let in_order = (1..=size as u64).fold(0, |number, digit| 10 * number + digit);
    assert_eq!(
        digits.map(|all| all[0][0]),
        (me == root).then_some(in_order)
    );
    Ok(())
}

fn every_collective_is_right_for_small_and_large_data(job: &Job) -> Checked {
    let sizes = [0, 1, 1000, 8192, 300_001];
    sizes
        .into_iter()
        .try_for_each(|len| check_collectives(&job.world(), len))
}

fn teams_number_their_own_members(job: &Job) -> Checked {
    let backwards = job.size() - job.rank();
    let half = job.world().split(job.rank() % 2, backwards).wait()?;
    let alike = (0..job.size()).filter(|rank| rank % 2 == job.rank() % 2);
    assert_eq!(half.members(), alike.rev().collect::<Vec<_>>());
    assert_eq!(half.rank_of(job.rank()), Some(half.rank()));
    check_collectives(&half, 100)?;
    check_collectives(&half.split(0, job.rank()).wait()?, 100)?;

    if job.rank() > 0 {
        let others: Vec<_> = (1..job.size()).collect();
        check_collectives(&job.world().subteam(&others).wait()?, 100)?;
    }
    Ok(())
}

fn teams_work_at_once_from_several_threads(job: &Job) -> Checked {
    let shifted = |by| job.world().split(0, (job.rank() + by) % job.size());
    let teams = (0..3).map(shifted).collect::<Group<_>>().wait()?;
    on_threads(teams.len(), |number| {
        check_collectives(&teams[number], 20_000 + number)
    });
    Ok(())
}

fn no_rank_leaves_a_barrier_before_all_have_entered(job: &Job) -> Checked {
    let entered = job.alloc::<usize>(job.size()).wait()?;
    for round in 1..=12 {
        if round <= job.size() && round - 1 == job.rank() {
            thread::sleep(A_WHILE / 2);
        }
        let announce = |rank| entered.at(rank).put(job.rank(), &[round]);
        (0..job.size()).map(announce).collect::<Group>().wait()?;
        job.barrier().wait()?;
        let rounds = local(&entered, 0, job.size());
        assert!(rounds.iter().all(|&theirs| theirs >= round), "{rounds:?}");
    }
    Ok(entered.release().wait()?)
}

fn a_collective_advances_though_nobody_polls_it(job: &Job) -> Checked {
    let done = job.alloc::<u8>(1).wait()?;
    let gathered = job.world().all_gather(noise(0, 100_000));
    drop(job.barrier());
    let last = job.barrier();
    if job.rank() == job.size() - 1 {
        assert_eq!(gathered.wait()?.len(), job.size() * 100_000);
        last.wait()?;
        for rank in 0..job.size() {
            done.at(rank).put(0, &[1]).wait()?;
        }
    }
    without_polling_until(|| local(&done, 0, 1) == [1]);
    Ok(done.release().wait()?)
}

fn many_collectives_may_be_in_flight(job: &Job) -> Checked {
    let world = job.world();
    let start = |n: usize| world.broadcast(n % job.size(), &[n * 100 + job.rank()]);
    let broadcasts: Vec<_> = (0..100).map(start).collect();
    for (n, broadcast) in broadcasts.into_iter().enumerate().rev() {
        assert_eq!(broadcast.wait()?, [n * 100 + n % job.size()]);
    }
    Ok(())
}

fn small_and_large_collectives_may_alternate_in_flight(job: &Job) -> Checked {
    let (world, size) = (job.world(), job.size());
    let len = |n: usize| [1, 3, 48, 49, 0, 2000, 7][n % 7];
    let start = |n: usize| {
        if n % 50 == job.rank() {
            thread::sleep(A_WHILE / 4);
        }
        drop(job.barrier());
        world.all_reduce(&vec![(n + job.rank()) as u8; len(n)], Reduction::sum())
    };
    let sums = (0..200).map(start).collect::<Group<_>>().wait()?;
    for (n, sum) in sums.into_iter().enumerate() {
        assert_eq!(sum, vec![(n * size + size * (size - 1) / 2) as u8; len(n)]);
    }
    Ok(())
}

/// On one host the world's smallest sums take another way than the rest.
fn floats_sum_to_the_same_bits_on_any_team_and_at_any_small_length(job: &Job) -> Checked {
    let (world, mut random) = (job.world(), fastrand::Rng::with_seed(job.rank() as u64));
    let twin = world.split(0, 0).wait()?;
    let numbers: Vec<f32> = (0..120).map(|_| 1.0 / random.f32()).collect();
    let expected = twin.all_reduce(&numbers, Reduction::sum()).wait()?;
    for len in [1, 12, 120] {
        let sums = numbers
            .chunks(len)
            .map(|part| world.all_reduce(part, Reduction::sum()));
        assert_eq!(sums.collect::<Group<_>>().wait()?.concat(), expected);
    }
    Ok(())
}

fn a_mismatch_fails_on_every_member_and_the_team_goes_on(job: &Job) -> Checked {
    let (world, odd_one) = (job.world(), next(job) == 0);
    match odd_one {
        true => world.barrier().wait()?,
        false => world.named_barrier(7).wait()?,
    }
    if job.size() > 1 {
        let name = world.named_barrier(7 + u64::from(odd_one));
        assert_fails!(name.wait(), Error::Mismatch(_));
        let root = world.broadcast(usize::from(odd_one), &[1_u8]);
        assert_fails!(root.wait(), Error::Mismatch(_));
        let sum = world.all_reduce(&[1_u8, 2][usize::from(odd_one)..], Reduction::sum());
        assert_fails!(sum.wait(), Error::Mismatch(why) if why.contains("2 x u8"));
        let call = if odd_one {
            job.quiesce()
        } else {
            job.barrier()
        };
        assert_fails!(call.wait(), Error::Mismatch(why) if why.contains("quiesce"));
    }
    check_collectives(&world, 10)
}
