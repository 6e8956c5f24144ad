//! Uneven segments, global pointers, halos, and computing in place.

use std::thread;
use std::time::Duration;

use farside::{Error, GlobalPtr, Job, Strided, UniqueSegment};
use rustix::process::Signal;

use crate::setup::Setup;
use crate::support::{
    A_WHILE, Checked, Process, assert_fails, assert_same, behaviours, local, next, noise, previous,
};

behaviours![
    each_part_has_its_own_bounds,
    a_global_pointer_is_checked_at_each_use,
    a_face_lands_in_a_halo_before_its_signal,
    a_view_waits_for_late_puts,
];

fn each_part_has_its_own_bounds(job: &Job) -> Checked {
    let len = |rank| 20_000 * rank;
    let bytes = job.world().alloc_v::<u8>(len(job.rank())).wait()?;
    let (theirs, end) = (bytes.at(next(job)), len(next(job)));
    assert_eq!((bytes.len(), theirs.len()), (len(job.rank()), end));
    theirs.put(0, noise(1, end)).wait()?;
    assert_fails!(theirs.put(end, &[1]).wait(), Error::OutOfRange { len, .. } if len == end);
    assert_fails!(
        theirs.get_strided(Strided::new(0, 1).repeat(2, end)).wait(),
        Error::OutOfRange { .. }
    );
    assert_fails!(
        job.request_long(next(job), crate::messages::NOTE, &[], &[1], &bytes, end)
            .wait(),
        Error::OutOfRange { .. }
    );
    job.barrier().wait()?;
    assert_same(&local(&bytes, 0, bytes.len()), noise(1, bytes.len()));
    Ok(bytes.release().wait()?)
}

fn a_global_pointer_is_checked_at_each_use(job: &Job) -> Checked {
    let (words, links) = (
        job.alloc::<u64>(2).wait()?,
        job.alloc::<GlobalPtr<u64>>(2).wait()?,
    );
    let private = job
        .world()
        .split(job.rank(), 0)
        .wait()?
        .alloc::<u64>(1)
        .wait()?;
    links.write(
        0,
        &[words.pointer(job.rank(), 1), private.pointer(job.rank(), 0)],
    )?;
    job.barrier().wait()?;
    let [theirs, foreign] = links.at(next(job)).get(0, 2).wait()?[..] else {
        unreachable!()
    };
    theirs.put(job, &[5]).wait()?;
    assert_eq!(theirs.offset_by(-1).get(job, 2).wait()?, [0, 5]);
    assert_eq!(
        theirs
            .segment(job)?
            .at(theirs.rank())
            .atomic(theirs.offset())
            .fetch_add(1)
            .wait()?,
        5
    );

    let refusal = |pointer: GlobalPtr<u64>| pointer.put(job, &[1]).wait().unwrap_err().to_string();
    assert!(refusal(GlobalPtr::null()).contains("is null"));
    assert!(refusal(theirs.offset_by(-2)).contains("do not fit"));
    assert!(refusal(words.pointer(job.size(), 0)).contains("there is no rank"));
    assert!(refusal(bytemuck::cast(links.pointer(0, 0))).contains("does not hold `u64`"));
    assert!(job.size() == 1 || refusal(foreign).contains("has no part in"));
    let mut of_another_job: [u32; 6] = bytemuck::cast(theirs);
    of_another_job[5] ^= 1;
    assert!(refusal(bytemuck::cast(of_another_job)).contains("another job"));
    words.release().wait()?;
    assert_fails!(theirs.put(job, &[1]).wait(), Error::Released);
    private.release().wait()?;
    Ok(links.release().wait()?)
}

fn a_face_lands_in_a_halo_before_its_signal(job: &Job) -> Checked {
    let (grid, arrivals) = (
        job.alloc::<u8>(300 * 300).wait()?,
        job.alloc::<u64>(1).wait()?,
    );
    let (theirs, data) = (grid.at(next(job)), |rank| noise(rank, 200 * 400));
    for (nth, width) in [1, 150].into_iter().enumerate() {
        let (to, from) = (
            Strided::new(303, width).repeat(200, 300),
            Strided::new(5, width).repeat(200, 400),
        );
        drop(theirs.put_strided_signal(to.clone(), data(job.rank()), from, &arrivals, 0));
        arrivals.signalled(0, nth as u64 + 1).wait()?;
        let face: Vec<_> = data(previous(job))
            .chunks(400)
            .flat_map(|row| &row[5..][..width])
            .copied()
            .collect();
        assert_same(&grid.at(job.rank()).get_strided(to).wait()?, &face);
        job.barrier().wait()?;
    }
    let put = |to, from| {
        theirs
            .put_strided_signal(to, &[1, 2], from, &arrivals, 0)
            .wait()
    };
    assert_fails!(
        put(Strided::new(0, 2), Strided::new(1, 2)),
        Error::OutOfRange { len: 2, .. }
    );
    assert_fails!(
        put(Strided::new(0, 3), Strided::new(0, 2)),
        Error::Invalid(_)
    );
    grid.release().wait()?;
    Ok(arrivals.release().wait()?)
}

const LEN: usize = 1 << 20;

fn a_view_waits_for_late_puts(job: &Job) -> Checked {
    let mut bytes = UniqueSegment::<u8>::new(&job.world(), LEN + 8).wait()?;
    for round in 0..3 {
        if job.rank() == round {
            thread::sleep(A_WHILE);
        }
        drop(bytes.at(next(job)).put(0, noise(round, LEN)));
        bytes.at(next(job)).put(LEN, &[round as u8]).cancel();
        let mut view = bytes.into_local().wait()?;
        assert_same(&view[..LEN], noise(round, LEN));
        view[LEN + 1] = 9;
        bytes = view.into_shared().wait()?;
        let end = bytes.at(next(job)).get(LEN, 2).wait()?;
        assert!(end[1] == 9 && end[0] <= round as u8);
    }
    Ok(bytes.release().wait()?)
}

/// A rank freezes with a handle and a pointer, is given up, and writes through both when it thaws.
pub fn thawing(setup: &Setup) {
    const TIMEOUT: Duration = Duration::from_secs(1);
    setup.run(setup.ranks_of(3).keep_going(true), || {
        let job = crate::start(setup.builder().peer_timeout(TIMEOUT))?;
        let (old, pointed) = (
            UniqueSegment::<u8>::new(&job.world(), LEN).wait()?,
            job.alloc::<u8>(LEN).wait()?,
        );
        let (frozen, pointer) = (Process::of(&job, 2)?, pointed.pointer(0, 0));
        if job.rank() == 2 {
            let ones = vec![1; LEN];
            let put = || [old.at(0).put(0, &ones), pointer.put(&job, &ones)];
            put().into_iter().try_for_each(|it| it.wait())?;
            job.barrier().wait()?;
            let in_flight = put();
            frozen.signal(Signal::STOP);
            // This thread may run on for a moment.
            thread::sleep(5 * A_WHILE);
            in_flight
                .into_iter()
                .chain(put())
                .for_each(|it| _ = it.wait());
            assert_fails!(old.into_local().wait(), Error::Unreachable { .. });
            return Ok(_ = job.finish().wait());
        }
        job.barrier().wait()?;
        let refused = old.into_local().wait_or_recover().unwrap_err();
        assert_eq!(refused.error.failed_rank(), Some(2));
        assert_same(
            &refused.buffer.unwrap(),
            &vec![u8::from(job.rank() == 0); LEN],
        );
        let team = job.world().shrink().wait()?;
        team.release(pointed).wait()?;
        assert_fails!(pointer.get(&job, 1).wait(), Error::Released);
        let view = UniqueSegment::<u8>::new(&team, LEN)
            .wait()?
            .into_local()
            .wait()?;
        frozen.signal(Signal::CONT);
        thread::sleep(TIMEOUT / 2);
        assert_same(&view, &vec![0; LEN]);
        view.release().wait()?;
        assert_fails!(job.finish().wait(), Error::Unreachable { .. });
        Ok(())
    });
}
