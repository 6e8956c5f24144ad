//! The calls that depend on one rank, one team or one segment, and cancelling.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use farside::{Builder, Error, Group, Job, Rpc};

use crate::calls::{HELD, OPEN};
use crate::messages::{NOTE, NOTES};
use crate::support::{
    A_WHILE, Checked, Tally, assert_fails, assert_same, behaviours, local, next, noise, previous,
};

behaviours![
    a_signal_ends_exactly_the_waits_that_it_satisfies,
    any_change_of_a_word_ends_a_wait_for_it,
    a_team_quiesces_while_other_ranks_have_calls_unfinished,
    a_team_releases_a_segment_under_unrelated_traffic,
    a_teams_segment_has_no_part_elsewhere,
    a_team_without_failures_shrinks_to_itself,
    a_cancelled_call_drops_its_handler_and_the_calls_of_that,
];

/// Calls itself on the next rank so many times, and then never ends.
const NEVER: Rpc<u32, ()> = Rpc::new("never");

static BEGUN: Tally = Tally::new();
static DROPPED: Tally = Tally::new();

pub fn register(builder: Builder) -> Builder {
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPPED.add(1);
        }
    }
    builder.on_async(NEVER, |context, hops| async move {
        let (_counted, job) = (Counted, context.job());
        BEGUN.add(1);
        match hops.checked_sub(1) {
            Some(hops) => job.call(next(job), NEVER, &hops).await.unwrap(),
            None => pending().await,
        }
    })
}

fn a_signal_ends_exactly_the_waits_that_it_satisfies(job: &Job) -> Checked {
    let words = job.alloc::<u64>(3).wait()?;
    let wait = |index, count| words.signalled_by(previous(job), index, count);
    let (low, mut high, mut other) = ([wait(1, 1), wait(1, 2), wait(1, 2)], wait(1, 3), wait(0, 1));
    job.barrier().wait()?;
    for _ in 0..2 {
        words.at(next(job)).put_signal(2, &[9], &words, 1).wait()?;
    }
    assert_eq!(Group::from_iter(low).wait()?[1..], [2, 2]);
    assert!(high.test().is_none() && other.test().is_none());
    assert_fails!(
        words.signalled_by(job.size(), 0, 1).wait(),
        Error::NoSuchRank { .. }
    );
    words.release().wait()?;
    assert_fails!(high.wait(), Error::Released);
    Ok(())
}

fn any_change_of_a_word_ends_a_wait_for_it(job: &Job) -> Checked {
    let words = job.alloc::<u64>(4).wait()?;
    let changes: Group<_> = (0..3).map(|index| words.changed(index, 0)).collect();
    let mut unchanged = words.changed(3, 0);
    job.barrier().wait()?;
    thread::sleep(A_WHILE);
    words.at(next(job)).atomic(0).fetch_add(5).wait()?;
    words.at(next(job)).put(1, &[6]).wait()?;
    words.write(2, &[7])?;
    assert_eq!(changes.wait()?, [5, 6, 7]);
    assert_eq!(words.changed(0, 0).wait()?, 5);
    assert!(unchanged.wait_timeout(A_WHILE).is_none());
    Ok(words.release().wait()?)
}

fn a_team_quiesces_while_other_ranks_have_calls_unfinished(job: &Job) -> Checked {
    let (last, is_last) = (job.size() - 1, next(job) == 0);
    let team = job.world().split(is_last.into(), 0).wait()?;
    let held = (!is_last).then(|| job.call(last, HELD, &1));
    for &member in team.members() {
        (0..50).for_each(|_| drop(job.request_short(member, NOTE, &[])));
    }
    team.quiesce().wait()?;
    assert_eq!(NOTES.get(), 50 * team.size() as u64);
    NOTES.collect(job, 50 * team.size())?;
    job.barrier().wait()?;
    if let Some(held) = held {
        job.send(last, OPEN, &1).wait()?;
        held.wait()?;
    }
    Ok(())
}

fn a_team_releases_a_segment_under_unrelated_traffic(job: &Job) -> Checked {
    const LEN: usize = 200_000;
    let (doomed, other) = (job.alloc::<u8>(2 * LEN).wait()?, job.alloc::<u8>(1).wait()?);
    let (kept, is_over) = (doomed.clone(), AtomicBool::new(false));
    let held = job.call(next(job), HELD, &1);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                other.at(next(job)).put(0, &[1]).wait().unwrap();
                thread::yield_now();
            }
        });
        let mut put = doomed.at(next(job)).put(0, noise(1, LEN));
        drop(job.request_long(next(job), NOTE, &[], noise(2, 100), &doomed, LEN));
        let released = job.world().release(doomed).wait();
        is_over.store(true, SeqCst);
        released.unwrap();
        assert_eq!((put.test(), NOTES.get()), (Some(Ok(())), 1));
    });
    assert_fails!(kept.at(next(job)).get_one(0).wait(), Error::Released);
    NOTES.collect(job, 1)?;
    job.barrier().wait()?;
    job.send(next(job), OPEN, &1).wait()?;
    held.wait()?;
    Ok(other.release().wait()?)
}

fn a_teams_segment_has_no_part_elsewhere(job: &Job) -> Checked {
    let half = job
        .world()
        .split(job.rank() % 2, job.size() - job.rank())
        .wait()?;
    let len = 50_000 + job.rank() % 2;
    let (bytes, words) = (half.alloc::<u8>(len).wait()?, half.alloc::<u64>(1).wait()?);
    let partner = half.members()[(half.rank() + 1) % half.size()];
    (bytes
        .at(partner)
        .put_signal(0, noise(partner, len), &words, 0))
    .wait()?;
    words.signalled(0, 1).wait()?;
    assert_same(&local(&bytes, 0, len), noise(job.rank(), len));
    if job.size() > 1 {
        let stranger = (0..job.size())
            .find(|&it| half.rank_of(it).is_none())
            .unwrap();
        let put = bytes.at(stranger).put(0, &[1]).wait();
        assert_fails!(put, Error::Invalid(text) if text.contains("has no part"));
        assert_fails!(job.world().release(words.clone()).wait(), Error::Invalid(_));
    }
    bytes.release().wait()?;
    Ok(half.release(words).wait()?)
}

fn a_team_without_failures_shrinks_to_itself(job: &Job) -> Checked {
    let reversed = job.world().split(0, job.size() - job.rank()).wait()?;
    for _ in 0..2 {
        let team = reversed.shrink().wait()?;
        assert_eq!(team.all_gather(&[job.rank()]).wait()?, reversed.members());
    }
    Ok(())
}

fn a_cancelled_call_drops_its_handler_and_the_calls_of_that(job: &Job) -> Checked {
    let call = job.call(next(job), NEVER, &2);
    BEGUN.collect(job, 3)?;
    job.barrier().wait()?;
    call.cancel();
    // This cancellation comes before its handler waits.
    job.call(next(job), NEVER, &0).cancel();
    job.quiesce().wait()?;
    BEGUN.collect(job, 1)?;
    DROPPED.collect(job, 4)
}
