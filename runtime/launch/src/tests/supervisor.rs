use std::time::Duration;

use crate::Ending::{self, Exited, Killed};
use crate::os::signals::{SIGINT, SIGKILL, SIGTERM};
use crate::protocol::HostOrder;
use crate::supervisor::{BarrierTimeouts, Supervisor};

fn at(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

fn three_ranks(keep_going: bool) -> Supervisor {
    let timeouts = BarrierTimeouts {
        late: at(300_000),
        frozen: at(30_000),
    };
    let hosts = ["a", "b", "c"].map(String::from);
    let mut job = Supervisor::new(hosts.into(), keep_going, timeouts);
    (0..3).for_each(|rank| job.request(rank, "cmd=init pmi_version=1", at(0)));
    job
}

fn finish(job: &mut Supervisor, rank: usize, code: i32, ms: u64) {
    job.request(rank, "cmd=finalize", at(ms));
    job.ended(rank, Exited(code), at(ms));
}

fn signals_at(job: &mut Supervisor, ms: u64) -> Vec<i32> {
    job.tick(at(ms));
    let signal = |order| match order {
        HostOrder::Signal(signal) => Some(signal),
        _ => None,
    };
    job.take_broadcasts()
        .into_iter()
        .filter_map(signal)
        .collect()
}

fn verdict(job: Supervisor) -> (u8, String) {
    let outcome = job.outcome();
    let failure = outcome.failure().map(ToString::to_string);
    (outcome.exit_code(), failure.unwrap_or_default())
}

#[test]
fn survivors_get_time_then_sigterm_then_sigkill() {
    let mut job = three_ranks(false);
    job.ended(1, Exited(0), at(1000));
    assert_eq!(signals_at(&mut job, 2499), []);
    assert_eq!(signals_at(&mut job, 2500), [SIGTERM]);
    job.ended(0, Killed(SIGTERM), at(2501));
    assert_eq!(signals_at(&mut job, 4000), [SIGKILL]);
    assert!(!job.has_given_up());
    job.tick(at(7000));
    assert!(job.has_given_up());
    assert_eq!(
        verdict(job),
        (1, "rank 1 on b exited without calling finish()".into())
    );
}

#[test]
fn a_status_after_finishing_disturbs_nobody() {
    let mut job = three_ranks(false);
    finish(&mut job, 1, 1, 10);
    finish(&mut job, 2, 3, 10);
    job.tick(at(60_000));
    assert!(job.take_broadcasts().is_empty());
    finish(&mut job, 0, 0, 60_000);
    assert_eq!(verdict(job), (3, String::new()));
}

#[test]
fn a_killed_rank_is_blamed_before_one_that_noticed_and_a_3_comes_through() {
    let mut job = three_ranks(true);
    job.ended(0, Exited(1), at(1000));
    job.ended(2, Killed(SIGKILL), at(1010));
    assert_eq!(signals_at(&mut job, 60_000), []);
    finish(&mut job, 1, 3, 60_000);
    assert_eq!(
        verdict(job),
        (3, "rank 2 on c was killed by signal 9 (SIGKILL)".into())
    );
}

#[test]
fn survivors_that_crash_are_named_unless_all_died_alike() {
    let first = "rank 1 on b was killed by signal 9 (SIGKILL)";
    let second = "; then rank 0 on a was killed by signal 11 (SIGSEGV)";
    let third = ", and signals killed 1 more";
    for (later, sequel) in [
        ([Killed(SIGKILL), Exited(1)], String::new()),
        ([Killed(11), Exited(1)], second.into()),
        ([Killed(11), Killed(6)], format!("{second}{third}")),
    ] {
        let mut job = three_ranks(true);
        job.ended(1, Killed(SIGKILL), at(1000));
        job.ended(0, later[0].clone(), at(2000));
        job.ended(2, later[1].clone(), at(3000));
        assert_eq!(verdict(job), (1, format!("{first}{sequel}")));
    }
}

#[test]
fn a_frozen_rank_is_ended_and_blamed_once_the_others_have_left() {
    let mut job = three_ranks(true);
    job.paused(2, true, at(100));
    job.ended(0, Exited(1), at(5000));
    assert_eq!(signals_at(&mut job, 9000), []);
    finish(&mut job, 1, 0, 9000);
    assert_eq!(signals_at(&mut job, 10_500), [SIGKILL]);
    job.ended(2, Killed(SIGKILL), at(10_501));
    assert_eq!(verdict(job), (1, format!("rank 2 on c {}", Ending::Frozen)));
}

#[test]
fn a_job_that_is_paused_as_a_whole_is_left_alone() {
    let mut job = three_ranks(false);
    (0..3).for_each(|rank| job.paused(rank, true, at(100)));
    assert_eq!(signals_at(&mut job, 600_000), []);
}

#[test]
fn an_interrupt_is_passed_on_and_a_second_one_kills() {
    let mut job = three_ranks(true);
    job.interrupt(SIGINT, at(100));
    job.interrupt(SIGINT, at(101));
    assert_eq!(signals_at(&mut job, 102), [SIGINT]);
    job.interrupt(SIGINT, at(1000));
    assert_eq!(signals_at(&mut job, 1000), [SIGKILL]);
    (0..3).for_each(|rank| job.ended(rank, Killed(SIGKILL), at(1001)));
    assert_eq!(verdict(job), (130, String::new()));
}

#[test]
fn a_rank_that_holds_up_a_barrier_is_named_and_killed() {
    for (is_frozen, limit, how) in [
        (true, 30_000, "was stopped by a signal and never continued"),
        (
            false,
            300_000,
            "did not join the job within 5m (FARSIDE_START_TIMEOUT)",
        ),
    ] {
        let mut job = three_ranks(true);
        // The time taken by an earlier barrier does not count.
        (0..3).for_each(|rank| job.request(rank, "cmd=barrier_in", at(rank as u64)));
        job.paused(1, is_frozen, at(500));
        job.request(0, "cmd=barrier_in", at(1000));
        job.request(2, "cmd=barrier_in", at(2000));
        job.take_answers();
        job.tick(at(limit + 999));
        assert_eq!(job.take_answers(), []);
        assert_eq!(signals_at(&mut job, limit + 1000), []);
        assert_eq!(job.take_answers().len(), 2);
        finish(&mut job, 0, 1, limit + 1001);
        finish(&mut job, 2, 1, limit + 1001);
        assert_eq!(signals_at(&mut job, limit + 1002), [SIGKILL]);
        assert_eq!(verdict(job), (1, format!("rank 1 on b {how}")));
    }
}

#[test]
fn a_rank_that_gives_up_on_a_peer_is_named_with_it() {
    let mut job = three_ranks(false);
    job.unreachable(0, 2);
    job.ended(0, Exited(1), at(1000));
    let how = "exited with status 1 after rank 2 on c became unreachable";
    let told = job.take_broadcasts();
    assert!(matches!(&told[..], [HostOrder::Death(0, told)] if told.ends_with(how)));
    assert_eq!(verdict(job), (1, format!("rank 0 on a {how}")));
}
