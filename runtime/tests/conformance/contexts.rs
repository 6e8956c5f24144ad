//! Operations without handles, their order, and memory that the runtime does not own.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use farside::{AtomicOp, Error, Job, MAX_MEDIUM, RmaContext, Segment};

use crate::support::{
    Checked, assert_fails, assert_same, behaviours, local, next, noise, on_threads, previous,
    without_polling_until,
};

behaviours![
    threads_share_a_context_and_lose_no_update,
    a_burst_shares_few_packets,
    a_long_run_of_updates_is_seen_after_each_way_of_ending_it,
    a_fence_orders_puts_of_every_size_in_either_kind_of_segment,
    a_signal_follows_its_data,
    writes_leave_and_land_while_no_one_polls,
    raw_transfers_in_flight_end_by_quiet,
    registered_memory_takes_every_operation,
    a_context_checks_its_arguments,
];

const LENGTHS: [usize; 8] = [1, 8, 300, MAX_MEDIUM, 9000, 40_000, 70_000, (1 << 20) + 13];
const LONGEST: usize = (1 << 20) + 16;

/// Runs `check` on an allocated segment and on a registered one, of `len` bytes each.
fn on_both_kinds(job: &Job, len: usize, check: impl Fn(&Segment<u8>) -> Checked) -> Checked {
    let mut words = vec![0_u64; len.div_ceil(8)];
    // SAFETY: the vector is left alone until the segment has been released.
    let registered = unsafe { job.world().register(words.as_mut_ptr().cast(), len) }.wait()?;
    for segment in [job.alloc(len).wait()?, registered] {
        check(&segment)?;
        segment.release().wait()?;
    }
    Ok(())
}

fn own_word(segment: &Segment<u8>, offset: usize) -> &AtomicU64 {
    // SAFETY: it is aligned, lives as long as the segment, and is only used atomically.
    unsafe { AtomicU64::from_ptr(segment.as_ptr().add(offset).cast()) }
}

fn threads_share_a_context_and_lose_no_update(job: &Job) -> Checked {
    const THREADS: usize = 3;
    const EACH: usize = 3000;
    on_both_kinds(job, 8 * (1 + THREADS * job.size()), |segment| {
        let context = RmaContext::new(job);
        on_threads(THREADS, |thread| {
            let own = 8 * (1 + job.rank() * THREADS + thread);
            for nth in 1..=EACH {
                for rank in 0..job.size() {
                    context.update(segment.at(rank).atomic_at(0), AtomicOp::Add(1_u32))?;
                    context.update(segment.at(rank).atomic_at(own), AtomicOp::Add(0.5_f64))?;
                }
                if nth % 1000 == 0 {
                    context.quiet()?;
                    let seen: f64 = segment.at(next(job)).atomic_at(own).load().wait()?;
                    assert_eq!(seen, nth as f64 / 2.0);
                }
            }
            Ok(())
        });
        job.barrier().wait()?;
        assert_eq!(
            own_word(segment, 0).load(Acquire),
            (EACH * THREADS * job.size()) as u64
        );
        Ok(())
    })
}

fn a_burst_shares_few_packets(job: &Job) -> Checked {
    const UPDATES: u64 = 20_000;
    on_both_kinds(job, 8, |segment| {
        let (context, before) = (RmaContext::new(job), job.counters().packets_sent);
        if job.rank() == 0 && job.info().coalesce {
            let word = segment.at(job.size() - 1).atomic_at(0);
            (0..UPDATES).try_for_each(|_| context.update(word, AtomicOp::Add(1_u64)))?;
            context.quiet()?;
            assert_eq!(word.load().wait()?, UPDATES);
            // Emulation may be so slow that there are no bursts.
            let packets = job.counters().packets_sent - before;
            assert!(
                packets < UPDATES / 4
                    || std::env::var_os("FARSIDE_TEST_DEADLINE").is_some()
                    || is_on_adapter(job),
                "{packets}"
            );
        }
        Ok(())
    })
}

fn a_long_run_of_updates_is_seen_after_each_way_of_ending_it(job: &Job) -> Checked {
    const UPDATES: u64 = 3001;
    let (segment, context) = (job.alloc::<u64>(1).wait()?, RmaContext::new(job));
    let word = segment.at(next(job)).atomic(0);
    let endings: [&dyn Fn() -> farside::Result<u64>; 3] = [
        &|| context.quiet().and_then(|()| word.load().wait()),
        &|| job.quiesce().wait().and_then(|()| word.load().wait()),
        &|| {
            context.fence();
            context.fetch(word, AtomicOp::Load)
        },
    ];
    for (round, ending) in (1..).zip(endings) {
        (0..UPDATES).try_for_each(|_| context.update(word, AtomicOp::Add(1)))?;
        assert_eq!(ending()?, round * UPDATES);
    }
    Ok(segment.release().wait()?)
}

fn is_on_adapter(job: &Job) -> bool {
    (job.info().provider.as_deref()).is_some_and(|it| it.starts_with("verbs"))
}

fn a_fence_orders_puts_of_every_size_in_either_kind_of_segment(job: &Job) -> Checked {
    on_both_kinds(job, LONGEST, |data| {
        on_both_kinds(job, 8, |flag| {
            let (context, to) = (RmaContext::new(job), next(job));
            for (round, len) in (1_u64..).zip(LENGTHS) {
                context.put(
                    data.at(to),
                    0,
                    noise(99, LENGTHS[LENGTHS.len() - round as usize]),
                )?;
                context.fence();
                context.put(data.at(to), 0, noise(job.rank() + len, len))?;
                context.fence();
                match round % 2 {
                    0 => context.put(flag.at(to), 0, &round.to_ne_bytes())?,
                    _ => context.update(flag.at(to).atomic_at(0), AtomicOp::Swap(round))?,
                }
                let word = own_word(flag, 0);
                job.spin_until(|| word.load(Acquire) == round)?;
                assert_same(&local(data, 0, len), noise(previous(job) + len, len));
                job.barrier().wait()?;
            }
            // Many packets of one word, each of which must land after the last.
            for value in 0..300_u64 {
                context.update(
                    flag.at(to).atomic_at(0),
                    AtomicOp::CompareAndSwap {
                        expected: 8 + value,
                        new: 9 + value,
                    },
                )?;
                context.fence();
            }
            assert_eq!(
                context.fetch(flag.at(to).atomic_at::<u64>(0), AtomicOp::Load)?,
                308
            );
            Ok(context.quiet()?)
        })
    })
}

fn a_signal_follows_its_data(job: &Job) -> Checked {
    on_both_kinds(job, LONGEST, |data| {
        on_both_kinds(job, 8, |signals| {
            let (context, to) = (RmaContext::new(job), next(job));
            for (round, len) in (1..).zip([0].into_iter().chain(LENGTHS)) {
                let (signal, bytes) = (signals.at(to).atomic_at(0), noise(job.rank() + len, len));
                context.put_signal((data.at(to), 3), bytes, signal, AtomicOp::Add(1_u64))?;
                let word = own_word(signals, 0);
                job.spin_until(|| word.load(Acquire) == round)?;
                assert_same(&local(data, 3, len), noise(previous(job) + len, len));
                job.barrier().wait()?;
            }
            Ok(context.quiet()?)
        })
    })
}

fn writes_leave_and_land_while_no_one_polls(job: &Job) -> Checked {
    on_both_kinds(job, 8, |segment| {
        let context = RmaContext::new(job);
        (0..5000).try_for_each(|_| {
            context.update(segment.at(next(job)).atomic_at(0), AtomicOp::Add(2_u64))
        })?;
        drop(context);
        without_polling_until(|| own_word(segment, 0).load(Acquire) == 10_000);
        Ok(())
    })
}

fn raw_transfers_in_flight_end_by_quiet(job: &Job) -> Checked {
    on_both_kinds(job, 2 * LONGEST + 8, |segment| {
        let (context, remote) = (RmaContext::new(job), segment.at(next(job)));
        for len in LENGTHS {
            let (sent, mut got, mut earlier) =
                (noise(job.rank() + len, len), vec![0; len], [0_u32; 3]);
            let word = remote.atomic_at(2 * LONGEST);
            context.update(word, AtomicOp::Swap(7_u32))?;
            context.fence();
            // SAFETY: each is left alone until the quiet after it.
            unsafe {
                context.put_nbi(remote, 0, sent.as_ptr(), len)?;
                context.fetch_nbi(word, AtomicOp::Add(1), &raw mut earlier[1])?;
                context.quiet()?;
                context.get_nbi(remote, 0, got.as_mut_ptr(), len)?;
                context.quiet()?;
                context.get(remote, 0, segment.as_ptr().add(LONGEST), len)?;
            }
            assert_same(&got, sent);
            assert_same(&local(segment, LONGEST, len), sent);
            assert_eq!(earlier, [0, 7, 0]);
        }
        Ok(())
    })
}

fn registered_memory_takes_every_operation(job: &Job) -> Checked {
    let len = 20_000 + job.rank();
    let mut words = vec![job.rank() as u64; len];
    // SAFETY: the vector is left alone until the segment has been released.
    let segment = unsafe { job.world().register(words.as_mut_ptr(), len) }.wait()?;
    let (signals, remote) = (job.alloc::<u64>(1).wait()?, segment.at(next(job)));
    assert_eq!(
        remote.get(0, remote.len()).wait()?,
        vec![next(job) as u64; 20_000 + next(job)]
    );
    assert_eq!(
        remote.as_ptr()?,
        (job.size() == 1).then_some(segment.as_ptr())
    );
    assert_eq!(signals.at(job.rank()).as_ptr()?, Some(signals.as_ptr()));
    remote.put(1, &[5; 19_999]).wait()?;
    assert_eq!(remote.atomic(19_999).fetch_add(1).wait()?, 5);
    assert_fails!(
        remote.put_signal(0, &[9; 1025], &signals, 0).wait(),
        Error::TooLarge { .. }
    );
    remote.put_signal(0, &[9; 1024], &signals, 0).wait()?;
    signals.signalled(0, 1).wait()?;
    segment.release().wait()?;
    assert_eq!([words[1023], words[1024], words[19_999]], [9, 5, 6]);

    let unaligned = words
        .as_mut_ptr()
        .cast::<u8>()
        .wrapping_add(usize::from(job.rank() == 0));
    // SAFETY: it is refused.
    let refusal = unsafe { job.world().register(unaligned, 8) }
        .wait()
        .unwrap_err();
    assert!(refusal.to_string().contains("multiple of 8"), "{refusal}");
    Ok(signals.release().wait()?)
}

fn a_context_checks_its_arguments(job: &Job) -> Checked {
    let (segment, context) = (job.alloc::<u8>(12).wait()?, RmaContext::new(job));
    let (remote, add) = (segment.at(next(job)), AtomicOp::Add(1_u64));
    assert_fails!(context.put(remote, 10, &[0; 3]), Error::OutOfRange { .. });
    assert_fails!(context.fetch(remote.atomic_at(4), add), Error::Invalid(_));
    // The first update maps a local peer's part, and later ones take a shorter way.
    context.update(remote.atomic_at(0), add)?;
    assert_fails!(context.update(remote.atomic_at(4), add), Error::Invalid(_));
    for offset in [8, usize::MAX - 7] {
        assert_fails!(
            context.update(remote.atomic_at(offset), add),
            Error::OutOfRange { .. }
        );
    }
    assert_fails!(
        context.update(segment.at(job.size()).atomic_at(0), add),
        Error::NoSuchRank { .. }
    );
    assert_fails!(
        context.put(segment.at(job.size()), 0, &[0]),
        Error::NoSuchRank { .. }
    );
    assert_fails!(segment.at(job.size()).as_ptr(), Error::NoSuchRank { .. });
    context.quiet()?;
    segment.clone().release().wait()?;
    assert_fails!(context.put(remote, 0, &[0]), Error::Released);
    assert_fails!(context.update(remote.atomic_at(0), add), Error::Released);
    Ok(())
}
