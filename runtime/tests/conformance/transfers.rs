//! Every form of put and get.

use std::thread;

use farside::{Job, Op, Remote, Segment, Strided};

use crate::support::{
    A_WHILE, Checked, assert_same, behaviours, local, next, noise, on_threads, previous,
    without_polling_until,
};

behaviours![
    every_form_moves_exactly_its_bytes,
    a_finished_put_is_visible_to_a_third_rank,
    a_flag_that_is_read_brings_the_data_before_it,
    a_rank_that_never_polls_still_serves_others,
    a_borrowed_source_may_change_once_the_call_returns,
    strided_transfers_touch_only_their_elements,
    indexed_transfers_keep_the_order_of_their_indices,
    signalled_data_is_in_place_before_its_signal,
    a_signal_wakes_each_sleeper_at_its_own_count,
];

const SIZES: [usize; 11] = [0, 1, 7, 8, 65, 1000, 4097, 8192, 8193, 70_001, 1 << 20];
const LARGEST: usize = SIZES[SIZES.len() - 1];

type Put = fn(Remote<'_, u8>, usize, &[u8], &Segment<u8>) -> Checked;
type Get = fn(Remote<'_, u8>, usize, usize, &Segment<u8>) -> Checked<Vec<u8>>;

/// Borrowed, owned, and segment to segment.
const FORMS: [(Put, Get); 3] = [
    (
        |remote, offset, data, _| Ok(remote.put(offset, data).wait()?),
        |remote, offset, len, _| Ok(remote.get(offset, len).wait()?),
    ),
    (
        |remote, offset, data, _| {
            let buffer = data.to_vec();
            let address = buffer.as_ptr();
            let returned = remote.put_owned(offset, buffer).wait()?;
            assert!(returned.as_ptr() == address && returned == data);
            Ok(())
        },
        |remote, offset, len, _| {
            let buffer = vec![0xEE; len];
            let address = buffer.as_ptr();
            let returned = remote.get_into(offset, buffer).wait()?;
            assert_eq!(returned.as_ptr(), address);
            Ok(returned)
        },
    ),
    (
        |remote, offset, data, scratch| {
            scratch.write(3, data)?;
            Ok(remote.put_from(offset, scratch, 3..3 + data.len()).wait()?)
        },
        |remote, offset, len, scratch| {
            remote.get_to(offset, scratch, 5..5 + len).wait()?;
            Ok(local(scratch, 5, len))
        },
    ),
];

fn every_form_moves_exactly_its_bytes(job: &Job) -> Checked {
    const SLOT: usize = LARGEST + 32;
    let target = job.alloc::<u8>(job.size() * SLOT).wait()?;
    let scratch = job.alloc::<u8>(SLOT + 8).wait()?;
    let base = job.rank() * SLOT;
    for rank in 0..job.size() {
        let mut expected = vec![0; SLOT];
        for (turn, len) in SIZES.into_iter().enumerate() {
            for (form, (put, _)) in FORMS.into_iter().enumerate() {
                let (offset, data) = (1 + (turn + form) % 9, noise(3 * turn + form, len));
                put(target.at(rank), base + offset, data, &scratch)?;
                expected[offset..][..len].copy_from_slice(data);

                let (_, get) = FORMS[(turn + form) % FORMS.len()];
                let with_margins = get(target.at(rank), base, len + 16, &scratch)?;
                assert_same(&with_margins, &expected[..len + 16]);
                let exactly = get(target.at(rank), base + offset, len, &scratch)?;
                assert_same(&exactly, data);
            }
        }
        assert_eq!(target.at(rank).get_one(base + 9).wait()?, expected[9]);
    }
    scratch.release().wait()?;
    Ok(target.release().wait()?)
}

/// The news goes from the writer to the reader, and never through the rank that was written to.
fn a_finished_put_is_visible_to_a_third_rank(job: &Job) -> Checked {
    let data = job.alloc::<u8>(LARGEST).wait()?;
    let turns = job.alloc::<u64>(2).wait()?;
    let (written_by_me, written_for_me) = (previous(job), (job.rank() + 2 * job.size() - 2));
    for (turn, len) in (1..).zip(SIZES.into_iter().cycle().take(3 * SIZES.len())) {
        let bytes = noise(turn as usize, len);
        data.at(written_by_me).put(0, bytes).wait()?;
        drop(turns.at(next(job)).put_signal(0, &[], &turns, 0));

        turns.signalled(0, turn).wait()?;
        let found = data.at(written_for_me % job.size()).get(0, len).wait()?;
        assert_same(&found, bytes);
        drop(turns.at(previous(job)).put_signal(0, &[], &turns, 1));
        turns.signalled(1, turn).wait()?;
    }
    turns.release().wait()?;
    Ok(data.release().wait()?)
}

/// Only a processor with weak memory order could fail it for lack of a fence.
fn a_flag_that_is_read_brings_the_data_before_it(job: &Job) -> Checked {
    const ROUNDS: u64 = 50;
    let (data, flag) = (job.alloc::<u64>(64).wait()?, job.alloc::<u64>(1).wait()?);
    on_threads(2, |thread| {
        if thread == 0 {
            for round in 1..=ROUNDS {
                data.at(next(job)).put(0, &[round; 64]).wait()?;
                flag.at(next(job)).put(0, &[round]).wait()?;
            }
        } else {
            without_polling_until(|| {
                let raised = local(&flag, 0, 1)[0];
                assert!(local(&data, 0, 64).iter().all(|&round| round >= raised));
                raised == ROUNDS
            });
        }
        Ok(())
    });
    data.release().wait()?;
    Ok(flag.release().wait()?)
}

fn a_rank_that_never_polls_still_serves_others(job: &Job) -> Checked {
    let data = job.alloc::<u8>(LARGEST).wait()?;
    let words = job.alloc::<u64>(2).wait()?;
    let bytes = noise(9, LARGEST);
    if job.rank() == 0 {
        thread::sleep(A_WHILE);
        for rank in 0..job.size() {
            data.at(rank).put(0, bytes).wait()?;
            assert_same(&data.at(rank).get(0, LARGEST).wait()?, bytes);
            assert_eq!(words.at(rank).atomic(1).fetch_add(3).wait()?, 0);
            words.at(rank).put(0, &[1]).wait()?;
        }
    }
    without_polling_until(|| local(&words, 0, 1) == [1]);
    assert_same(&local(&data, 0, LARGEST), bytes);
    assert_eq!(local(&words, 1, 1), [3]);
    words.release().wait()?;
    Ok(data.release().wait()?)
}

fn a_borrowed_source_may_change_once_the_call_returns(job: &Job) -> Checked {
    let data = job.alloc::<u8>(SIZES.iter().sum()).wait()?;
    let expected = noise(4, data.len());
    let mut offset = 0;
    let puts = SIZES.map(|len| {
        let mut source = expected[offset..][..len].to_vec();
        let put = data.at(next(job)).put(offset, &source);
        source.fill(0);
        offset += len;
        put
    });
    puts.into_iter().try_for_each(Op::wait)?;
    job.barrier().wait()?;
    assert_same(&local(&data, 0, data.len()), expected);
    Ok(data.release().wait()?)
}

/// Puts values at `indices` by way of `put`, checks the whole segment, and reads them with `get`.
fn check_scattered(
    job: &Job,
    indices: &[usize],
    put: impl Fn(Remote<'_, u32>, &[u32]) -> Op<()>,
    get: impl Fn(Remote<'_, u32>) -> Op<Vec<u32>>,
) -> Checked {
    let len = indices.iter().max().map_or(1, |last| last + 1);
    let segment = job.alloc::<u32>(len).wait()?;
    let values: Vec<u32> = (1..).take(indices.len()).collect();
    let mut expected = vec![0; len];
    for (&index, &value) in indices.iter().zip(&values) {
        expected[index] = value;
    }
    put(segment.at(next(job)), &values).wait()?;
    assert!(segment.at(next(job)).get(0, len).wait()? == expected);
    job.barrier().wait()?;
    for rank in 0..job.size() {
        assert!(get(segment.at(rank)).wait()? == values);
    }
    Ok(segment.release().wait()?)
}

fn strided_transfers_touch_only_their_elements(job: &Job) -> Checked {
    type CountsAndStrides = &'static [(usize, usize)];
    let shapes: [(usize, usize, CountsAndStrides); 7] = [
        (2, 5, &[]),
        (7, 1, &[(40, 50)]),
        (1, 3, &[(4, 10), (5, 100)]),
        (0, 4, &[(6, 4), (2, 24)]),
        (3, 2, &[(2500, 3)]),
        (5, 3000, &[(3, 3001)]),
        (0, 4, &[(0, 8)]),
    ];
    for (offset, run, dimensions) in shapes {
        let mut shape = Strided::new(offset, run);
        let mut indices: Vec<usize> = (offset..offset + run).collect();
        for &(count, stride) in dimensions {
            shape = shape.repeat(count, stride);
            let copy = |n| indices.iter().map(move |index| index + n * stride);
            indices = (0..count).flat_map(copy).collect();
        }
        check_scattered(
            job,
            &indices,
            |remote, values| remote.put_strided(shape.clone(), values),
            |remote| match offset % 2 {
                0 => remote.get_strided(shape.clone()),
                _ => remote.get_strided_into(shape.clone(), vec![!0; indices.len()]),
            },
        )?;
    }
    Ok(())
}

fn indexed_transfers_keep_the_order_of_their_indices(job: &Job) -> Checked {
    let mut shuffled: Vec<usize> = (0..4000).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut shuffled);
    for indices in [&[][..], &[6], &[3, 4, 5, 0, 1, 9], &shuffled[..2500]] {
        check_scattered(
            job,
            indices,
            |remote, values| remote.put_indexed(indices, values),
            |remote| remote.get_indexed(indices),
        )?;
    }
    Ok(())
}

fn signalled_data_is_in_place_before_its_signal(job: &Job) -> Checked {
    let data = job.alloc::<u8>(SIZES.iter().sum()).wait()?;
    let signals = job.alloc::<u64>(SIZES.len()).wait()?;
    let expected = noise(6, data.len());
    let ranges = SIZES.iter().scan(0, |end, len| {
        *end += len;
        Some(*end - len..*end)
    });
    let ranges: Vec<_> = ranges.enumerate().collect();
    for (index, range) in ranges.iter().rev().cloned() {
        let remote = data.at(next(job));
        drop(remote.put_signal(range.start, &expected[range], &signals, index));
    }
    for (index, range) in ranges.into_iter().rev() {
        assert_eq!(signals.signalled(index, 1).wait()?, 1);
        assert_same(&local(&data, range.start, range.len()), &expected[range]);
    }
    signals.release().wait()?;
    Ok(data.release().wait()?)
}

fn a_signal_wakes_each_sleeper_at_its_own_count(job: &Job) -> Checked {
    const SLEEPERS: usize = 4;
    let signals = job.alloc::<u64>(2).wait()?;
    assert_eq!(signals.signalled(0, 0).wait()?, 0);
    job.barrier().wait()?;
    on_threads(SLEEPERS + 1, |number| {
        if number > 0 {
            assert!(signals.signalled(0, number as u64).wait()? >= number as u64);
            return Ok(());
        }
        for _ in 0..SLEEPERS {
            thread::sleep(A_WHILE / 2);
            let remote = signals.at(next(job));
            remote.put_signal(1, &[9], &signals, 0).wait()?;
        }
        Ok(())
    });
    assert_eq!(local(&signals, 0, 2), [SLEEPERS as u64, 9]);
    Ok(signals.release().wait()?)
}
