//! What the other ranks see when one dies, freezes, leaves, or is merely busy.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{process, thread};

use farside::{
    Array, Distribution, Error, Group, Job, MAX_MEDIUM, Mailbox, Object, Op, Reduction, RmaContext,
    Rpc, Segment, Team, UniqueSegment,
};
use rustix::process::Signal;

use crate::batches::relay;
use crate::calls::{BOUNCE, DOUBLE, HELD, MIRROR, text};
use crate::messages::NOTE;
use crate::objects::{ADD, VERIFY, counter};
use crate::setup::Setup;
use crate::support::{
    A_WHILE, Checked, Process, TOKIO, assert_fails, assert_same, local, next, noise, on_threads,
};
use crate::teams::make_busy;

const VICTIM: usize = 1;
const PEER_TIMEOUT: Duration = Duration::from_secs(2);
/// So long that only the launcher's report can end a wait before the test's deadline.
const NO_TIMEOUT: Duration = Duration::from_secs(3600);
const LEN: usize = 1 << 20;

pub fn killed(setup: &Setup) {
    lose_a_rank(setup, NO_TIMEOUT, |victim| victim.signal(Signal::KILL));
}

pub fn stopped(setup: &Setup) {
    // Adapters may be emulated.
    let slowness = if setup.is_adapter() { 5 } else { 1 };
    lose_a_rank(setup, slowness * PEER_TIMEOUT, Process::stop);
}

#[track_caller]
fn assert_names_the_victim<T>(job: &Job, outcome: farside::Result<T>) {
    let error = outcome.err().expect("a wait on a failed rank succeeded");
    let host = job.place(VICTIM).unwrap().host;
    assert_eq!(error.failed_rank(), Some(VICTIM), "{error}");
    let words = format!("rank {VICTIM} on {host}");
    assert!(error.to_string().contains(&words), "{error}");
}

fn until_it_fails<T>(attempt: impl Fn() -> farside::Result<T>) -> farside::Result<()> {
    loop {
        attempt()?;
        thread::sleep(Duration::from_millis(1));
    }
}

/// What all ranks make before one fails, each on a team of its own.
struct Shared {
    object: Object<AtomicU64>,
    mailbox: Mailbox<u32>,
    array: Array<u8>,
    team: Team,
    busy: Team,
}

impl Shared {
    fn new(job: &Job) -> farside::Result<Self> {
        let team = || job.world().split(0, 0).wait();
        Ok(Self {
            object: counter(&team()?)?,
            mailbox: relay(&team()?)?.0,
            array: Array::new(&team()?, job.size(), Distribution::Block).wait()?,
            team: team()?,
            busy: make_busy(team()?)?,
        })
    }
}

/// Every kind of wait, each on a thread of its own. None can end while the victim lives.
fn wait_in_every_way(job: &Job, data: &Segment<u8>, words: &Segment<u64>, shared: &Shared) {
    let (bytes, word) = (data.at(VICTIM), words.at(VICTIM).atomic(1));
    let held = || job.call(VICTIM, HELD, &0);
    let send = || job.request_medium(VICTIM, NOTE, &[], noise(0, MAX_MEDIUM));
    let waits: [&(dyn Fn() -> farside::Result<()> + Sync); 24] = [
        &|| job.spin_until(|| false),
        &|| {
            let context = RmaContext::new(job);
            until_it_fails(|| context.put(bytes, 0, &[1]).and_then(|()| context.quiet()))
        },
        &|| shared.busy.barrier().wait(),
        &|| TOKIO.block_on(job.until(|| false)),
        &|| {
            Group::from_iter([held(), held()])
                .wait_any()
                .unwrap()
                .1
                .map(drop)
        },
        &|| shared.mailbox.clone().finish().wait(),
        &|| {
            shared
                .team
                .all_reduce_in_place(vec![1_u8; LEN], Reduction::sum())
                .wait()
                .map(drop)
        },
        &|| until_it_fails(|| shared.object.call(VICTIM, ADD, &1).wait()),
        &|| until_it_fails(|| shared.array.gather(&[0, VICTIM]).wait()),
        &|| until_it_fails(|| job.call_bulk(VICTIM, VERIFY, &0, noise(0, LEN)).wait()),
        &|| held().wait().map(drop),
        &|| held().wait_timeout(NO_TIMEOUT).unwrap().map(drop),
        &|| TOKIO.block_on(held()).map(drop),
        &|| futures::executor::block_on(held()).map(drop),
        &|| job.wait_on(VICTIM, || false),
        &|| job.wait_until(|| false),
        &|| words.signalled(0, 1).wait().map(drop),
        &|| job.barrier().wait(),
        &|| until_it_fails(|| job.poll()),
        &|| until_it_fails(|| bytes.put(0, noise(0, LEN)).wait()),
        &|| until_it_fails(|| bytes.get(0, LEN).wait()),
        &|| until_it_fails(|| word.fetch_add(1).wait()),
        &|| until_it_fails(|| send().wait()),
        &|| until_it_fails(|| job.call(VICTIM, MIRROR, &text(50_000)).wait()),
    ];
    on_threads(waits.len(), |number| {
        assert_names_the_victim(job, waits[number]());
        Ok(())
    });
}

fn lose_a_rank(setup: &Setup, peer_timeout: Duration, strike: fn(Process)) {
    setup.run(setup.ranks().keep_going(true), || {
        let job = crate::start(setup.builder().peer_timeout(peer_timeout))?;
        let (data, words) = (job.alloc(LEN).wait()?, job.alloc(2).wait()?);
        let (victim, shared) = (Process::of(&job, VICTIM)?, Shared::new(&job)?);
        job.quiesce().wait()?;
        if job.rank() == VICTIM {
            thread::spawn(move || {
                thread::sleep(5 * A_WHILE);
                strike(victim);
            });
            return Ok(job.wait_until(|| false)?);
        }
        wait_in_every_way(&job, &data, &words, &shared);

        assert_names_the_victim(&job, job.failure(VICTIM).map_or(Ok(()), Err));
        assert_names_the_victim(&job, job.request_short(VICTIM, NOTE, &[]).wait());
        assert_names_the_victim(&job, job.ready(VICTIM).wait());
        assert_names_the_victim(&job, data.at(VICTIM).get_one(0).wait());
        assert_names_the_victim(&job, job.alloc::<u8>(1).wait());
        assert_names_the_victim(&job, job.quiesce().wait());
        survivors_go_on(&job, &data)?;
        assert_names_the_victim(&job, job.finish().wait());
        Ok(())
    });
}

fn survivors_go_on(job: &Job, data: &Segment<u8>) -> Checked {
    let alive: Vec<_> = (0..job.size()).filter(|&rank| rank != VICTIM).collect();
    let team = job.world().subteam(&alive).wait()?;
    let partner = alive[(team.rank() + 1) % team.size()];
    assert_eq!(job.failure(partner), None);
    assert_eq!(job.call(partner, BOUNCE, &3).wait()?, 3);
    data.at(partner).put(0, noise(partner, LEN)).wait()?;
    let count = team.all_reduce(&[1], Reduction::sum()).wait()?;
    assert_eq!(count, [alive.len()]);
    assert_same(&local(data, 0, LEN), noise(job.rank(), LEN));
    let left = job.world().shrink().wait()?;
    assert_eq!(left.members(), alive);
    work_on(job, &left)
}

/// Native TCP may lose the first packets between two ranks that connect to each other at once, if
/// either has had a connection close.
pub fn survivors_meet(setup: &Setup) {
    const SURVIVORS: usize = 16;
    setup.run(setup.ranks_of(SURVIVORS + 8).keep_going(true), || {
        let job = crate::start(setup.builder().peer_timeout(5 * PEER_TIMEOUT))?;
        let call = |rank| job.call(rank, DOUBLE, &1);
        let victims = SURVIVORS..job.size();
        if victims.contains(&job.rank()) {
            // It fails if another victim has left it sooner.
            let _ = job.barrier().wait();
            process::exit(0);
        }
        Group::from_iter(victims.clone().map(call)).wait()?;
        let _ = job.barrier().wait();
        for victim in victims {
            assert_fails!(job.wait_on(victim, || false), Error::Lost { .. });
        }
        assert_eq!(
            Group::from_iter((0..SURVIVORS).map(call)).wait()?,
            [2; SURVIVORS]
        );
        assert_fails!(job.finish().wait(), Error::Lost { .. });
        assert!((0..SURVIVORS).all(|rank| job.failure(rank).is_none()));
        Ok(())
    });
}

pub fn deserting(setup: &Setup) {
    setup.run(setup.ranks().keep_going(true), || {
        let job = crate::start(setup.builder().peer_timeout(NO_TIMEOUT))?;
        if job.rank() == VICTIM {
            process::exit(0);
        }
        assert_fails!(job.finish().wait(), Error::Lost { rank: VICTIM, .. });
        Ok(())
    });
}

/// One rank stays away from the runtime, and an async handler on another stays unfinished, both for
/// longer than the timeout.
pub fn computing(setup: &Setup) {
    setup.run(setup.ranks(), || {
        let job = crate::start(setup.builder().peer_timeout(PEER_TIMEOUT / 2))?;
        let mut held = job.call(next(&job), HELD, &1);
        if job.rank() == VICTIM {
            thread::sleep(PEER_TIMEOUT);
        }
        job.barrier().wait()?;
        assert!(held.test().is_none());
        job.send(next(&job), crate::calls::OPEN, &1).wait()?;
        assert_eq!(held.wait()?, 1);
        assert_eq!(job.call(VICTIM, DOUBLE, &2).wait()?, 4);
        Ok(job.finish().wait()?)
    });
}

/// Every thread that could poll is in a handler, and the probes queue behind many packets.
pub fn busy_in_handlers(setup: &Setup) {
    const SLOW: Rpc<(), ()> = Rpc::new("slow");
    setup.run(setup.ranks_of(2), || {
        let builder = setup.builder().peer_timeout(PEER_TIMEOUT / 2);
        let job = crate::start(builder.on(SLOW, |_, ()| thread::sleep(PEER_TIMEOUT)))?;
        job.barrier().wait()?;
        if job.rank() != VICTIM {
            let slow = [job.call(VICTIM, SLOW, &()), job.call(VICTIM, SLOW, &())];
            for _ in 0..job.info().credits {
                thread::sleep(A_WHILE / 4);
                drop(job.request_short(VICTIM, NOTE, &[]));
            }
            slow.into_iter().try_for_each(Op::wait)?;
        }
        Ok(job.finish().wait()?)
    });
}

/// Two of six ranks freeze, and thaw once they are left out. One survivor goes straight to `finish`.
pub fn regrouping(setup: &Setup) {
    setup.run(setup.ranks_of(6).keep_going(true), || {
        let job = crate::start(setup.builder().peer_timeout(PEER_TIMEOUT))?;
        let old = job.alloc::<u64>(1).wait()?;
        let frozen = [Process::of(&job, 0)?, Process::of(&job, 4)?];
        job.barrier().wait()?;
        match job.rank() {
            0 => frozen[0].signal(Signal::STOP),
            4 => frozen[1].signal(Signal::STOP),
            _ => {}
        }
        if job.rank() % 4 == 0 {
            assert_fails!(job.world().shrink().wait(), Error::LeftOut(_));
            assert_fails!(job.finish().wait(), Error::Unreachable { .. });
            return Ok(());
        }
        match job.rank() {
            // It never enters the barrier, and waits for a rank that does.
            1 => assert_fails!(
                old.signalled_by(5, 0, 1).wait(),
                Error::Unreachable { rank: 0 | 4, .. }
            ),
            _ => assert_fails!(job.barrier().wait(), Error::Unreachable { rank: 0 | 4, .. }),
        }
        if job.rank() == 3 {
            // It never ends, which a `finish` that fails does not wait for.
            drop(job.call(5, HELD, &0));
        }
        if job.rank() != 3 {
            let team = job.world().shrink().wait()?;
            assert_eq!(team.members(), [1, 2, 5]);
            // Rank 3 serves from `finish`, however long the others take.
            thread::sleep(PEER_TIMEOUT);
            assert_eq!(job.call(3, DOUBLE, &2).wait()?, 4);
            work_on(&job, &team)?;
            team.release(old).wait()?;
        }
        if job.rank() == 1 {
            frozen.iter().for_each(|it| it.signal(Signal::CONT));
        }
        assert_fails!(job.finish().wait(), Error::Unreachable { .. });
        Ok(())
    });
}

/// A rank waits in a sound team's barrier for one that has gone to shrink the world.
pub fn turning_away(setup: &Setup) {
    setup.run(setup.ranks_of(3).keep_going(true), || {
        let job = crate::start(setup.builder().peer_timeout(PEER_TIMEOUT))?;
        let pair = make_busy(job.world().split((job.rank() == VICTIM).into(), 0).wait()?)?;
        let victim = Process::of(&job, VICTIM)?;
        match job.rank() {
            VICTIM => return Ok(job.wait_until(|| false)?),
            0 => {
                pair.barrier().wait()?;
                victim.signal(Signal::KILL);
                assert_names_the_victim(&job, pair.barrier().wait());
            }
            _ => assert_names_the_victim(
                &job,
                pair.barrier()
                    .wait()
                    .and_then(|()| job.wait_until(|| false)),
            ),
        }
        let survivors = make_busy(job.world().shrink().wait()?)?;
        assert_eq!(
            survivors
                .all_reduce(&[job.rank()], Reduction::sum())
                .wait()?,
            [2]
        );
        assert_names_the_victim(&job, job.finish().wait());
        Ok(())
    });
}

fn work_on(job: &Job, team: &Team) -> Checked {
    let (bytes, words) = (team.alloc::<u8>(LEN).wait()?, team.alloc::<u64>(2).wait()?);
    let after = |steps: usize| team.members()[(team.rank() + steps) % team.size()];
    drop(words.at(after(1)).atomic(1).fetch_add(3));
    drop(
        bytes
            .at(after(1))
            .put_signal(0, noise(after(1), LEN), &words, 0),
    );
    words.signalled_by(after(team.size() - 1), 0, 1).wait()?;
    assert_same(&local(&bytes, 0, LEN), noise(job.rank(), LEN));
    team.quiesce().wait()?;
    assert_eq!(local(&words, 0, 2), [1, 3]);
    let (object, (mut mailbox, visits)) = (counter(team)?, relay(team)?);
    assert_eq!(
        object
            .call((team.rank() + 1) % team.size(), ADD, &2)
            .wait()?,
        2
    );
    mailbox.push((team.rank() + 1) % team.size(), 5).wait()?;
    mailbox.release().wait()?;
    assert_eq!(visits.load(SeqCst), 5);
    let mut view = UniqueSegment::<u8>::new(team, LEN)
        .wait()?
        .into_local()
        .wait()?;
    view.fill(1);
    assert!(team.scan(&view[..], Reduction::sum()).wait()? == vec![1 + team.rank() as u8; LEN]);
    bytes.release().wait()?;
    Ok(team.release(words).wait()?)
}
