//! Handles, and what becomes of an operation whose handle is given up.
//!
//! `make test-valgrind` runs those named `in_flight`.

use std::time::Duration;
use std::{future, mem, thread};

use farside::{Error, Group, Job, Op};

use crate::calls::{DOUBLE, HELD, MIRROR, OPEN, text};
use crate::support::{
    A_WHILE, Checked, TOKIO, assert_fails, assert_same, behaviours, local, next, noise,
};

behaviours![
    a_handle_can_be_tested_timed_out_and_then_waited_for,
    a_handle_may_move_to_another_thread,
    a_group_keeps_its_order_and_waits_for_all,
    handles_dropped_in_flight_cancel_nothing,
    handles_leaked_in_flight_cancel_nothing,
    handles_timed_out_in_flight_cancel_nothing,
    handles_that_lose_a_select_in_flight_cancel_nothing,
    a_segment_dropped_in_flight_stays_usable_by_others,
];

/// Losing one of these traits would break programs.
const _: () = {
    use farside::*;
    const fn shared<T: Send + Sync + Unpin + std::fmt::Debug>() {}
    const fn cloned<T: Send + Sync + Unpin + std::fmt::Debug + Clone>() {}
    shared::<(Builder, Op<u8>, Group<u8>, Message<'_>, Reply<'_>)>();
    cloned::<(Job, Team, Context, Error, Info, Place, Counters, WaitMode)>();
    cloned::<(
        Segment<u8>,
        Remote<'_, u8>,
        Atomic<'_, u32>,
        Strided,
        Reduction<u8>,
    )>();
    cloned::<(Rpc<std::rc::Rc<u8>, ()>, RequestId, ReplyId)>();
};

fn a_handle_can_be_tested_timed_out_and_then_waited_for(job: &Job) -> Checked {
    let mut held = job.call(next(job), HELD, &5);
    assert!(held.test().is_none());
    assert!(held.wait_timeout(Duration::ZERO).is_none());
    assert!(held.wait_timeout(A_WHILE).is_none());
    job.send(next(job), OPEN, &1).wait()?;
    assert_eq!(held.wait_timeout(Duration::MAX), Some(Ok(5)));

    let mut tested = job.call(next(job), DOUBLE, &4);
    let answer = std::iter::repeat_with(|| tested.test()).flatten().next();
    assert_eq!(answer, Some(Ok(8)));
    assert_ne!(tested.test(), Some(Ok(8)), "a result is given only once");
    Ok(())
}

fn a_handle_may_move_to_another_thread(job: &Job) -> Checked {
    for number in 0..8 {
        let start = || job.call(next(job), DOUBLE, &number);
        let orphan = thread::scope(|scope| scope.spawn(start).join().unwrap());
        assert_eq!(orphan.wait()?, 2 * number);
        let sent_away = start();
        let answer = thread::spawn(|| sent_away.wait()).join().unwrap();
        assert_eq!(answer?, 2 * number);
    }
    Ok(())
}

fn a_group_keeps_its_order_and_waits_for_all(job: &Job) -> Checked {
    assert_eq!(Group::<u8>::new().wait()?, [0; 0]);
    let double = |n: u64| job.call(n as usize % job.size(), DOUBLE, &n);
    let mut group = Group::new();
    group.push(double(0));
    group.extend((1..50).map(double));
    assert_eq!((group.len(), group.is_empty()), (50, false));
    assert!(TOKIO.block_on(group)?.into_iter().eq((0..100).step_by(2)));

    let data = job.alloc::<u8>(1 << 20).wait()?;
    let (remote, bytes) = (data.at(next(job)), noise(2, 1 << 20));
    let one_bad = [remote.put(1, bytes), remote.put(0, bytes)];
    assert_fails!(Group::from_iter(one_bad).wait(), Error::OutOfRange { .. });
    job.barrier().wait()?;
    assert_same(&local(&data, 0, data.len()), bytes);
    Ok(data.release().wait()?)
}

trait Fate {
    fn befall<T: Send + 'static>(op: Op<T>);
}

/// Starts every form that holds a buffer, gives each handle up, and checks that all took effect.
fn abandon<F: Fate>(job: &Job) -> Checked {
    const LARGE: usize = 200_000;
    let source = job.alloc::<u8>(LARGE).wait()?;
    let target = job.alloc::<u8>(5 * LARGE).wait()?;
    let count = job.alloc::<u64>(2).wait()?;
    let (near, to) = (job.rank(), next(job));
    for (turn, len) in (1..).zip([24, 5000, LARGE]) {
        let bytes = noise(len, len);
        source.write(0, bytes)?;
        job.barrier().wait()?;

        F::befall(target.at(to).put(0, bytes));
        F::befall(target.at(to).put_owned(LARGE, bytes.to_vec()));
        F::befall(target.at(to).put_from(2 * LARGE, &source, 0..len));
        F::befall(target.at(to).put_signal(3 * LARGE, bytes, &count, 0));
        F::befall(source.at(to).get_to(0, &target, 4 * LARGE..4 * LARGE + len));
        F::befall(source.at(to).get(0, len));
        F::befall(source.at(to).get_into(0, vec![0; len]));
        F::befall(source.at(to).get_indexed(&[3, 1, 20]));
        F::befall(count.at(to).atomic(1).fetch_add(1));
        F::befall(count.signalled(0, turn));
        F::befall(job.call(to, MIRROR, &text(len)));
        F::befall(job.world().all_gather(bytes));
        // Memory that was freed too early would be handed out again here.
        let bystanders = vec![vec![0xAB_u8; len]; 8];

        job.quiesce().wait()?;
        for slot in 0..5 {
            assert_same(&local(&target, slot * LARGE, len), bytes);
        }
        assert_eq!(count.at(near).get(0, 2).wait()?, [turn, turn]);
        assert!(bystanders == vec![vec![0xAB; len]; 8]);
    }
    let releases = [source.release(), target.release(), count.release()];
    Ok(Group::from_iter(releases).wait().map(drop)?)
}

macro_rules! fates {
    ($($name:ident: |$op:pat_param| $fate:expr;)*) => {$(
        fn $name(job: &Job) -> Checked {
            struct This;
            impl Fate for This {
                fn befall<T: Send + 'static>($op: Op<T>) {
                    $fate
                }
            }
            abandon::<This>(job)
        }
    )*};
}

fates! {
    handles_dropped_in_flight_cancel_nothing: |op| drop(op);
    handles_leaked_in_flight_cancel_nothing: |op| mem::forget(op);
    handles_timed_out_in_flight_cancel_nothing: |mut op| {
        op.wait_timeout(Duration::from_micros(1)).transpose().unwrap();
    };
    handles_that_lose_a_select_in_flight_cancel_nothing: |op| TOKIO.block_on(async {
        tokio::select! {
            biased;
            result = op => drop(result.unwrap()),
            () = future::ready(()) => {}
        }
    });
}

fn a_segment_dropped_in_flight_stays_usable_by_others(job: &Job) -> Checked {
    const LEN: usize = 100_000;
    let (source, target) = (job.alloc(LEN).wait()?, job.alloc(LEN).wait()?);
    source.write(0, noise(5, LEN))?;
    let copy = target.at(next(job)).put_from(0, &source, 0..LEN);
    let kept = (job.rank() == 0).then_some(source);
    copy.wait()?;
    job.barrier().wait()?;
    assert_same(&local(&target, 0, LEN), noise(5, LEN));
    if let Some(source) = kept {
        assert_same(&source.at(next(job)).get(0, LEN).wait()?, noise(5, LEN));
    }
    Ok(target.release().wait()?)
}
