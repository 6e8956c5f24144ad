//! Waiting for any of a group, for each, for a while, and for a condition.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use farside::{Error, Group, Job};
use futures::executor::block_on;

use crate::calls::DOUBLE;
use crate::messages::{NOTE, NOTES};
use crate::support::{A_WHILE, Checked, ON_PURPOSE, TOKIO, assert_fails, behaviours, next};

behaviours![
    a_group_gives_any_result_as_it_comes,
    a_group_gives_each_result_and_outlasts_a_timeout,
    a_task_awaits_a_condition,
];

fn a_group_gives_any_result_as_it_comes(job: &Job) -> Checked {
    let words = job.alloc::<u64>(1).wait()?;
    let mut group: Group<u64> = [words.signalled(0, 1)].into_iter().collect();
    // Another thread's operations may be on another lane.
    let from_a_thread = thread::scope(|scope| {
        scope
            .spawn(|| job.call(next(job), DOUBLE, &1))
            .join()
            .unwrap()
    });
    group.push(from_a_thread);
    assert_eq!(group.wait_any(), Some((1, Ok(2))));
    assert!(group.wait_timeout(A_WHILE).is_none());
    group.extend((2..200).map(|it| job.call(next(job), DOUBLE, &it)));
    let mut taken: Vec<_> = (2..200)
        .map(|it| match it % 3 {
            0 => group.wait_any(),
            1 => TOKIO.block_on(group.await_any()),
            _ => block_on(group.await_any()),
        })
        .collect();
    taken.sort_by_key(|it| it.as_ref().map(|it| it.0));
    assert!(
        taken
            .into_iter()
            .eq((2..200).map(|it| Some((it, Ok(2 * it as u64)))))
    );
    group.push(job.call(job.size(), DOUBLE, &1));
    assert!(matches!(
        group.wait_any(),
        Some((200, Err(Error::NoSuchRank { .. })))
    ));
    assert_eq!(group.len(), 1);
    job.barrier().wait()?;
    drop(words.at(next(job)).put_signal(0, &[], &words, 0));
    assert_eq!(
        (group.wait_any(), group.wait_any()),
        (Some((0, Ok(1))), None)
    );
    Ok(words.release().wait()?)
}

fn a_group_gives_each_result_and_outlasts_a_timeout(job: &Job) -> Checked {
    let calls =
        || Group::from_iter([0, job.size(), next(job)].map(|rank| job.call(rank, DOUBLE, &4)));
    for results in [calls().wait_each(), TOKIO.block_on(calls().await_each())] {
        assert!(matches!(
            results[..],
            [Ok(8), Err(Error::NoSuchRank { .. }), Ok(8)]
        ));
    }
    let words = job.alloc::<u64>(1).wait()?;
    let mut group = Group::from_iter([job.call(0, DOUBLE, &3), words.signalled(0, 1)]);
    assert!(group.wait_timeout(A_WHILE).is_none());
    words.at(job.rank()).put_signal(0, &[], &words, 0).wait()?;
    assert_eq!(
        (group.wait_timeout(1000 * A_WHILE), group.len()),
        (Some(Ok(vec![6, 1])), 0)
    );
    Ok(words.release().wait()?)
}

fn a_task_awaits_a_condition(job: &Job) -> Checked {
    let (noted, flag) = (
        job.until(|| NOTES.get() == 1),
        Arc::new(AtomicBool::new(false)),
    );
    let seen = flag.clone();
    let mut flagged = job.world().until(move || seen.load(SeqCst));
    assert!(flagged.wait_timeout(A_WHILE).is_none());
    job.request_short(next(job), NOTE, &[]).wait()?;
    TOKIO.block_on(noted)?;
    flag.store(true, SeqCst);
    block_on(flagged)?;
    assert_fails!(
        job.until(|| panic!("{ON_PURPOSE}")).wait(),
        Error::Handler { .. }
    );
    drop(job.until(|| false));
    NOTES.collect(job, 1)
}
