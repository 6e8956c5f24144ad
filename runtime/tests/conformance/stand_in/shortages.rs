//! A rank that is short of memory for a while fails at most the operation at hand, and blames no peer.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use farside::{Error, Group, Job, ReplyId, RequestId, Segment};
use rustix::process::Signal;

use super::counter;
use crate::calls::{DOUBLE, MIRROR, text};
use crate::messages::{NOTE, NOTES};
use crate::setup::Setup;
use crate::support::{A_WHILE, Checked, Process, assert_fails, assert_same, local, next, noise};

const LONG: usize = 100_000;

/// Runs `attempt` while every call of one kind gives `FI_ENOMEM`.
fn refusing<T>(kind: &str, attempt: impl FnOnce() -> T) -> T {
    let fault = counter(&format!("refuse_{kind}"));
    fault.store(u64::MAX, SeqCst);
    let outcome = attempt();
    assert!(fault.swap(0, SeqCst) < u64::MAX, "no {kind} were refused");
    outcome
}

/// Runs `attempt` while the next few calls of one kind give `FI_ENOMEM`.
fn refusing_a_few<T>(kind: &str, attempt: impl FnOnce() -> T) -> T {
    let fault = counter(&format!("refuse_{kind}"));
    fault.store(5, SeqCst);
    let outcome = attempt();
    assert_eq!(fault.load(SeqCst), 0);
    outcome
}

pub fn a_refused_transfer_fails_alone(setup: &Setup) {
    setup.run(setup.ranks_of(2), || {
        let job = crate::start(setup.builder())?;
        let data = job.alloc::<u8>(3 << 20).wait()?;
        let signals = job.alloc::<u64>(1).wait()?;
        let (remote, bytes) = (data.at(1), |len| noise(0, len));
        let get = |len| (remote.get(0, len).wait()).map(|got| assert_same(&got, bytes(len)));
        let transfers: [&dyn Fn() -> farside::Result<()>; 9] = [
            &|| remote.put(0, bytes(9000)).wait(),
            &|| remote.put(0, bytes(20_000)).wait(),
            &|| remote.put_from(0, &data, 0..LONG).wait(),
            &|| remote.put_owned(0, bytes(LONG).to_vec()).wait().map(drop),
            &|| remote.put(0, bytes(3 << 20)).wait(),
            &|| get(2000),
            &|| get(3 << 20),
            &|| remote.put_signal(0, bytes(LONG), &signals, 0).wait(),
            &|| job.request_long(1, NOTE, &[], bytes(LONG), &data, 0).wait(),
        ];
        for transfer in transfers.iter().filter(|_| job.rank() == 0) {
            assert_fails!(refusing("transfers", transfer), Error::System(why)
                if why.contains("rank 0 is short of memory"));
            assert_eq!(job.failure(1), None);
            transfer()?;
        }
        job.quiesce().wait()?;
        if job.rank() == 1 {
            assert_eq!((local(&signals, 0, 1)[0], NOTES.get()), (1, 1));
        }
        data.release().wait()?;
        Ok(job.finish().wait()?)
    });
}

/// No handle could be told of their failure.
pub fn refused_packets_and_replies_wait(setup: &Setup) {
    const FETCH: RequestId = RequestId::new("fetch");
    const FETCHED: ReplyId = ReplyId::new("fetched");
    setup.run(setup.ranks_of(2), || {
        let builder = (setup.builder().segment(LONG))
            .on_request(FETCH, |context, _, reply| {
                let segment = context.job().segment().unwrap();
                counter("refuse_transfers").store(5, SeqCst);
                (reply.long(FETCHED, &[], noise(0, LONG), segment, 0)).unwrap();
            })
            .on_reply(FETCHED, |_, _| NOTES.add(1));
        let job = crate::start(builder)?;
        job.barrier().wait()?;
        if job.rank() == 0 {
            let (call, long) = (|| job.call(1, DOUBLE, &2).wait(), text(50_000));
            assert_eq!(refusing_a_few("packets", call)?, 4);
            let mirrored = job.call(1, MIRROR, &long).wait()?;
            let call = || job.call(1, MIRROR, &long).wait();
            assert!(refusing_a_few("packets", call)? == mirrored);

            job.request_short(1, FETCH, &[]).wait()?;
            NOTES.collect(&job, 1)?;
            assert_same(&local(job.segment().unwrap(), 0, LONG), noise(0, LONG));
        }
        job.quiesce().wait()?;
        assert_eq!(counter("refuse_transfers").load(SeqCst), 0);
        Ok(job.finish().wait()?)
    });
}

pub fn a_refused_registration_fails_alone(setup: &Setup) {
    setup.run(setup.ranks(), || {
        let job = crate::start(setup.builder())?;
        let alloc = || job.alloc::<u8>(1 << 20).wait();
        match job.rank() {
            0 => assert_fails!(refusing("registrations", alloc), Error::Network(why)
                if why.contains("ulimit -l")),
            _ => assert_fails!(alloc(), Error::System(why) if why.starts_with("rank 0 on")),
        }
        let data = alloc()?;
        data.at(next(&job)).put(0, noise(0, LONG)).wait()?;
        job.barrier().wait()?;
        assert_same(&local(&data, 0, LONG), noise(0, LONG));
        Ok(job.finish().wait()?)
    });
}

/// It needs a provider that reports delivery, where a write holds its buffer until it has landed.
pub fn puts_wait_for_a_pool_that_cannot_grow(setup: &Setup) {
    setup.run(setup.ranks_of(4), || {
        let job = crate::start(setup.builder())?;
        let data = job.alloc::<u8>(1 << 20).wait()?;
        let busy = [Process::of(&job, 1)?, Process::of(&job, 2)?];
        if job.rank() == 0 {
            outgrow_the_pool(&job, &data, busy)?;
        }
        job.barrier().wait()?;
        if job.rank() > 0 {
            assert_same(&local(&data, 0, 1 << 20), noise(0, 1 << 20));
        }
        Ok(job.finish().wait()?)
    });
}

/// Two stopped ranks hold all the staging buffers, so a put to a third has to register more.
fn outgrow_the_pool(job: &Job, data: &Segment<u8>, busy: [Process; 2]) -> Checked {
    let puts = |rank| {
        let pieces = noise(0, 1 << 20).chunks(64 << 10).enumerate();
        Group::from_iter(pieces.map(|(nth, piece)| data.at(rank).put(nth << 16, piece)))
    };
    (1..4).try_for_each(|rank| data.at(rank).put(0, &[0]).wait())?;
    busy.into_iter().for_each(Process::stop);
    let held = [puts(1), puts(2)];
    // They wait for the buffers that the others give back.
    refusing("registrations", || {
        let waiting = puts(3);
        thread::sleep(A_WHILE);
        busy.into_iter().for_each(|it| it.signal(Signal::CONT));
        waiting.wait()
    })?;
    held.into_iter().try_for_each(|it| it.wait().map(drop))?;
    assert!((1..4).all(|rank| job.failure(rank).is_none()));
    Ok(())
}
