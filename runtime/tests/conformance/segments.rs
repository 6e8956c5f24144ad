//! Allocation, bounds and release.

use std::thread;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside::{Error, Group, Job, Strided};

use crate::support::{
    Checked, assert_fails, assert_same, behaviours, local, next, noise, on_threads, previous,
};

behaviours![
    each_allocation_is_zeroed_separate_and_usable_at_once,
    a_segment_at_the_address_of_a_released_one_gets_its_own_puts,
    elements_may_be_any_plain_type,
    ranks_that_allocate_differently_all_get_an_error,
    an_allocation_that_cannot_be_had_is_an_error,
    an_access_out_of_range_fails_at_the_caller_and_changes_nothing,
    release_drains_what_is_in_flight,
    a_release_that_races_with_transfers_ends_each_one_cleanly,
    a_released_segment_refuses_every_access,
    ranks_that_release_different_segments_all_get_an_error,
];

fn each_allocation_is_zeroed_separate_and_usable_at_once(job: &Job) -> Checked {
    for _ in 0..3 {
        let all: Group<_> = (0..6).map(|n| job.alloc::<u64>(1 + 700 * n)).collect();
        let segments = all.wait()?;
        for (mark, segment) in (1..).zip(&segments) {
            let remote = segment.at(next(job));
            assert!(remote.get(0, segment.len()).wait()? == vec![0; segment.len()]);
            remote.put(0, &vec![mark; segment.len()]).wait()?;
        }
        job.barrier().wait()?;
        for (mark, segment) in (1..).zip(segments) {
            assert!(local(&segment, 0, segment.len()) == vec![mark; segment.len()]);
            segment.release().wait()?;
        }
    }
    let empty = job.alloc::<u32>(0).wait()?;
    assert!(empty.is_empty());
    empty.at(next(job)).put(0, &[]).wait()?;
    assert_eq!(empty.at(next(job)).get(0, 0).wait()?, [0; 0]);
    Ok(empty.release().wait()?)
}

/// Providers cache registrations by address.
fn a_segment_at_the_address_of_a_released_one_gets_its_own_puts(job: &Job) -> Checked {
    for mark in 1..=4 {
        let word = job.alloc::<u64>(1).wait()?;
        word.at(next(job)).put(0, &[mark]).wait()?;
        job.barrier().wait()?;
        assert_eq!(local(&word, 0, 1), [mark]);
        word.release().wait()?;
    }
    Ok(())
}

fn elements_may_be_any_plain_type(job: &Job) -> Checked {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(64))]
    struct Line([u64; 8]);

    let lines = job.alloc::<Line>(400).wait()?;
    let colours = job.alloc::<[u8; 3]>(5).wait()?;
    assert!(lines.as_ptr().is_aligned());
    let to = next(job);
    for count in [1, 300] {
        let sent = vec![Line([count as u64; 8]); count];
        lines.at(to).put(2, &sent).wait()?;
        let back = lines.at(to).get(2, count).wait()?;
        assert!(back == sent && back.as_ptr().is_aligned());
    }
    colours.at(to).put(3, &[[1, 2, 3]]).wait()?;
    assert_eq!(colours.at(to).get_one(3).wait()?, [1, 2, 3]);
    assert_eq!(
        colours.at(to).get(2, 3).wait()?,
        [[0; 3], [1, 2, 3], [0; 3]]
    );
    lines.release().wait()?;
    Ok(colours.release().wait()?)
}

fn ranks_that_allocate_differently_all_get_an_error(job: &Job) -> Checked {
    if job.size() > 1 {
        let uneven = job.alloc::<u8>(100 + job.rank() / (job.size() - 1));
        assert_fails!(uneven.wait(), Error::Mismatch(_));
        let other_type = match job.rank() {
            0 => job.alloc::<u64>(1).wait().map(drop),
            _ => job.alloc::<u8>(8).wait().map(drop),
        };
        assert_fails!(other_type, Error::Mismatch(_));
        let same_size = match job.rank() {
            0 => job.alloc::<u64>(1).wait().map(drop),
            _ => job.alloc::<f64>(1).wait().map(drop),
        };
        assert_fails!(same_size, Error::Mismatch(text) if text.contains("alloc of f64"));
    }
    let segment = job.alloc::<usize>(1).wait()?;
    segment.at(next(job)).put(0, &[job.rank()]).wait()?;
    job.barrier().wait()?;
    assert_eq!(local(&segment, 0, 1), [previous(job)]);
    Ok(segment.release().wait()?)
}

fn an_allocation_that_cannot_be_had_is_an_error(job: &Job) -> Checked {
    for len in [usize::MAX, usize::MAX / 8, 1 << 55] {
        assert!(job.alloc::<u64>(len).wait().is_err(), "{len}");
    }
    let only_one_rank_overreaches = if job.rank() == 0 { usize::MAX } else { 1 };
    assert!(job.alloc::<u64>(only_one_rank_overreaches).wait().is_err());
    Ok(job.barrier().wait()?)
}

fn an_access_out_of_range_fails_at_the_caller_and_changes_nothing(job: &Job) -> Checked {
    const LEN: usize = 10;
    let segment = job.alloc::<u64>(LEN).wait()?;
    for remote in [segment.at(job.rank()), segment.at(next(job))] {
        for at in [LEN - 1, LEN + 1, usize::MAX / 8 + 1, usize::MAX] {
            let (pair, beyond) = ([1, 1], at.max(LEN));
            let column = || Strided::new(0, 1).repeat(2, beyond);
            for outcome in [
                remote.put(at, &pair).wait(),
                remote.put_owned(at, pair.into()).wait().map(drop),
                remote.put_from(at, &segment, 0..2).wait(),
                remote
                    .put_from(0, &segment, beyond - 1..beyond.max(LEN + 1))
                    .wait(),
                remote.put_strided(column(), &pair).wait(),
                remote.put_indexed(&[0, beyond], &pair).wait(),
                remote.put_signal(at, &pair, &segment, 0).wait(),
                remote.put_signal(0, &pair, &segment, beyond).wait(),
                remote.get(at, 2).wait().map(drop),
                remote.get(1, beyond).wait().map(drop),
                remote.get_one(beyond).wait().map(drop),
                remote.get_into(at, pair.into()).wait().map(drop),
                remote.get_to(at, &segment, 0..2).wait(),
                remote
                    .get_to(0, &segment, beyond - 1..beyond.max(LEN + 1))
                    .wait(),
                remote.get_strided(column()).wait().map(drop),
                remote.get_indexed(&[0, beyond]).wait().map(drop),
                remote.atomic(beyond).fetch_add(1).wait().map(drop),
                segment.signalled(beyond, 0).wait().map(drop),
                segment.read(at, &mut [0; 2]),
                segment.write(at, &pair),
            ] {
                assert_fails!(outcome, Error::OutOfRange { len: LEN, .. });
            }
        }
        let uneven = remote.put_indexed(&[0, 1], &[1]);
        assert_fails!(uneven.wait(), Error::Invalid(_));
        let uneven = remote.put_strided(Strided::new(0, 2).repeat(2, 4), &[1; 3]);
        assert_fails!(uneven.wait(), Error::Invalid(_));
        let endless = Strided::new(0, 2).repeat(usize::MAX, 0).repeat(4, 0);
        assert!(remote.get_strided(endless).wait().is_err());
    }
    let nobody = segment.at(job.size());
    assert_fails!(nobody.put(0, &[1]).wait(), Error::NoSuchRank { .. });
    assert_fails!(nobody.get(0, 0).wait(), Error::NoSuchRank { .. });
    assert_fails!(nobody.atomic(0).load().wait(), Error::NoSuchRank { .. });
    assert_fails!(job.place(job.size()), Error::NoSuchRank { .. });

    job.quiesce().wait()?;
    assert_eq!(local(&segment, 0, LEN), [0; LEN]);
    Ok(segment.release().wait()?)
}

fn release_drains_what_is_in_flight(job: &Job) -> Checked {
    const LEN: usize = 1 << 20;
    let (source, kept) = (job.alloc(2 * LEN).wait()?, job.alloc(LEN).wait()?);
    source.write(0, noise(8, LEN))?;
    job.barrier().wait()?;

    let remote = source.at(next(job));
    let gets = [8, 5000, LEN].map(|len| (len, remote.get(0, len)));
    let puts = [8, 5000, LEN].map(|len| remote.put(LEN, noise(0, len)));
    let copy = kept.at(next(job)).put_from(0, &source, 0..LEN);
    source.release().wait()?;

    assert_same(&local(&kept, 0, LEN), noise(8, LEN));
    for (len, get) in gets {
        assert_same(&get.wait()?, noise(8, len));
    }
    puts.into_iter().chain([copy]).collect::<Group>().wait()?;
    Ok(kept.release().wait()?)
}

/// Each pause is a lull in which the release may get further.
fn a_release_that_races_with_transfers_ends_each_one_cleanly(job: &Job) -> Checked {
    const LEN: usize = 100_000;
    for pause in [2, 4, 8].map(Duration::from_millis) {
        let segment = job.alloc::<u8>(LEN).wait()?;
        on_threads(2, |number| {
            if number == 0 {
                return Ok(segment.clone().release().wait()?);
            }
            let (remote, bytes) = (segment.at(next(job)), noise(3, LEN));
            let refusal = (1..).find_map(|turn| {
                let put = remote.put(0, bytes).wait();
                let found = put.and_then(|()| remote.get(0, LEN).wait());
                thread::sleep(pause * turn);
                found.map(|found| assert_same(&found, bytes)).err()
            });
            assert_eq!(refusal, Some(Error::Released));
            Ok(())
        });
    }
    Ok(())
}

fn a_released_segment_refuses_every_access(job: &Job) -> Checked {
    let segment = job.alloc::<u64>(4).wait()?;
    let (stale, never_signalled) = (segment.clone(), segment.signalled(0, 1));
    segment.release().wait()?;
    let successor = job.alloc::<u64>(4).wait()?;
    for rank in [job.rank(), next(job)] {
        let (remote, live) = (stale.at(rank), successor.at(rank));
        for outcome in [
            remote.put(0, &[1]).wait(),
            remote.get_one(0).wait().map(drop),
            remote.atomic(0).store(1).wait(),
            live.put_from(0, &stale, 0..1).wait(),
            live.get_to(0, &stale, 0..1).wait(),
            live.put_signal(0, &[1], &stale, 0).wait(),
            stale.signalled(0, 0).wait().map(drop),
            stale.read(0, &mut [0]),
            stale.write(0, &[1]),
        ] {
            assert_fails!(outcome, Error::Released);
        }
    }
    assert_fails!(never_signalled.wait(), Error::Released);
    stale.release().wait()?;
    job.quiesce().wait()?;
    assert_eq!(local(&successor, 0, 4), [0; 4]);
    Ok(successor.release().wait()?)
}

fn ranks_that_release_different_segments_all_get_an_error(job: &Job) -> Checked {
    let pair = [job.alloc::<u8>(1).wait()?, job.alloc::<u8>(1).wait()?];
    if job.size() > 1 {
        let differs = pair[job.rank() % 2].clone().release();
        assert_fails!(differs.wait(), Error::Mismatch(_));
    }
    for segment in pair {
        assert_eq!(segment.at(next(job)).get_one(0).wait()?, 0);
        segment.release().wait()?;
    }
    Ok(())
}
