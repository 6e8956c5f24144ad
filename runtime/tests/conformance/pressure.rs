//! Programs that would fill the memory, and the limits that stop them without a hang or a loss.

use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use farside::{Builder, Error, Group, Job, MAX_MEDIUM, Reduction, Rpc};
use rustix::process::Signal;
use tokio::sync::Semaphore;

use crate::calls::{DOUBLE, MIRROR, text};
use crate::messages::{NOTE, NOTES};
use crate::setup::Setup;
use crate::support::{
    A_WHILE, Process, Stderr, Tally, assert_fails, local, noise, without_polling_until,
};

/// Answers with so many bytes.
const FETCH: Rpc<usize, String> = Rpc::new("fetch");
const FETCH_IN_TASK: Rpc<usize, String> = Rpc::new("fetch in a task");
/// Keeps its argument for a moment.
const DWELL: Rpc<String, ()> = Rpc::new("dwell");
/// Waits for the gate, which one with an empty argument opens.
const GATED: Rpc<String, ()> = Rpc::new("gated");
/// Calls itself so many times over.
const DESCEND: Rpc<(u32, String), u32> = Rpc::new("descend");
const LOCK: Rpc<String, ()> = Rpc::new("lock");

static ENDED: Tally = Tally::new();
static WAITING: Tally = Tally::new();
static GATE: Semaphore = Semaphore::const_new(0);
static WANTED: Mutex<()> = Mutex::new(());

const MIB: usize = 1 << 20;
const PIECE: usize = 64 << 10;

fn start(builder: Builder) -> farside::Result<Job> {
    let builder = builder
        .on(FETCH, |_, len| "x".repeat(len))
        .on_async(FETCH_IN_TASK, |_, len| async move {
            tokio::time::sleep(10 * A_WHILE).await;
            "x".repeat(len)
        })
        .on_async(DWELL, |_, argument| async move {
            tokio::time::sleep(10 * A_WHILE).await;
            ENDED.add(u64::from(!argument.is_empty()));
        })
        .on_async(GATED, |_, argument| async move {
            WAITING.add(1);
            GATE.add_permits(argument.is_empty().into());
            drop(GATE.acquire().await);
            ENDED.add(1);
        })
        .on_async(DESCEND, |context, (depth, ballast)| async move {
            let (job, Some(depth)) = (context.job(), depth.checked_sub(1)) else {
                return 0;
            };
            1 + job
                .call(job.rank(), DESCEND, &(depth, ballast))
                .await
                .unwrap()
        })
        .on(LOCK, |_, _| {
            drop(WANTED.lock());
            ENDED.add(1);
        });
    crate::start(builder)
}

/// `VmRSS` or `VmHWM`, in bytes.
fn memory(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
        << 10
}

/// Each flood begins while its receiver is stopped, and would pass the bound if nothing paced it.
pub fn flooded(setup: &Setup) {
    const BOUND: usize = 150 * MIB;
    setup.run(setup.ranks_of(2).deadline(Duration::from_secs(180)), || {
        let job = start(setup.builder())?;
        let (bytes, words) = (job.alloc::<u8>(MIB).wait()?, job.alloc::<u64>(1).wait()?);
        let (receiver, piece) = (Process::of(&job, 1)?, "x".repeat(PIECE));
        let floods: [(usize, &dyn Fn()); 7] = [
            (300, &|| drop(bytes.at(1).put_owned(0, vec![1; MIB]))),
            (300, &|| drop(bytes.at(1).get_into(0, vec![1; MIB]))),
            (1_500_000, &|| drop(job.request_short(1, NOTE, &[]))),
            (1_000_000, &|| drop(words.at(1).atomic(0).fetch_add(1))),
            (5000, &|| drop(job.call(1, FETCH, &PIECE))),
            (5000, &|| drop(job.call(1, FETCH_IN_TASK, &PIECE))),
            (5000, &|| job.send(1, DWELL, &piece).wait().unwrap()),
        ];
        let before = memory("VmRSS");
        for (nth, (count, start)) in floods.into_iter().enumerate() {
            if job.rank() == 0 {
                receiver.stop();
                thread::scope(|scope| {
                    scope.spawn(|| (thread::sleep(10 * A_WHILE), receiver.signal(Signal::CONT)));
                    (0..count).for_each(|_| start());
                });
            }
            job.quiesce().wait()?;
            let rise = memory("VmHWM") - before;
            assert!(rise < BOUND, "flood {nth} took {} MiB", rise / MIB);
        }
        if job.rank() == 1 {
            assert_eq!((NOTES.get(), ENDED.get()), (1_500_000, 5000));
            assert_eq!(local(&words, 0, 1), [1_000_000]);
            thread::sleep(20 * A_WHILE);
        }
        for _ in 0..5000 {
            job.world().broadcast(0, noise(0, PIECE)).wait()?;
        }
        for _ in 0..5000 {
            drop(job.world().all_reduce(&[1u64; PIECE / 8], Reduction::sum()));
        }
        job.quiesce().wait()?;
        let rise = memory("VmHWM") - before;
        assert!(rise < BOUND, "collectives took {} MiB", rise / MIB);
        without_polling_until(|| memory("VmRSS") < before + BOUND / 4);

        let calls: Group<_> = (0..100).map(|_| job.call(1, MIRROR, &text(MIB))).collect();
        assert_eq!(calls.wait()?.len(), 100);
        Ok(job.finish().wait()?)
    });
}

/// The queue cannot move until the dropping thread lets go of its lock.
pub fn dropping_under_a_lock(setup: &Setup) {
    setup.run(setup.ranks_of(1), || {
        let (job, piece) = (start(setup.builder())?, "x".repeat(PIECE));
        let held = WANTED.lock();
        (0..1600).for_each(|_| drop(job.send(0, LOCK, &piece)));
        assert_eq!(ENDED.get(), 0);
        drop(held);
        job.quiesce().wait()?;
        assert_eq!(ENDED.get(), 1600);
        Ok(job.finish().wait()?)
    });
}

pub fn discarding(setup: &Setup) {
    setup.run(setup.ranks_of(2), || {
        let (job, stderr) = (start(setup.builder())?, Stderr::capture());
        let (bytes, receiver) = (job.alloc::<u8>(8 * MIB).wait()?, Process::of(&job, 1)?);
        if job.rank() == 0 {
            receiver.stop();
            (0..140).for_each(|_| drop(bytes.at(1).put_from(0, &bytes, 0..8 * MIB)));
            assert_eq!(stderr.lines_with("the queue for rank 1 is full").len(), 1);
            receiver.signal(Signal::CONT);
        }
        let outcome = job.quiesce().wait();
        let puts = job.world().broadcast(0, &[job.counters().puts]).wait()?[0];
        assert!((120..140).contains(&puts), "{puts}");
        assert_fails!(outcome, Error::Discarded { count, .. } if count == 140 - puts);
        job.quiesce().wait()?;
        match job.rank() {
            0 => assert_fails!(job.finish().wait(), Error::Full { rank: 1, .. }),
            _ => job.finish().wait()?,
        }
        Ok(())
    });
}

/// Handlers that need more of their kind than the budget holds.
pub fn past_the_task_budget(setup: &Setup) {
    const COUNT: u64 = 700;
    setup.run(setup.ranks_of(2), || {
        let (job, stderr) = (start(setup.builder())?, Stderr::capture());
        let (receiver, piece) = (Process::of(&job, 1)?, "x".repeat(PIECE));
        if job.rank() == 0 {
            let mut gated: Group = (0..COUNT).map(|_| job.call(1, GATED, &piece)).collect();
            gated.push(job.call(1, GATED, &String::new()));
            // These pass the calls that wait at this rank.
            assert_eq!(job.call(1, DOUBLE, &4).wait()?, 8);
            job.request_medium(1, NOTE, &[], noise(0, MAX_MEDIUM))
                .wait()?;
            let depth = job.call(0, DESCEND, &(COUNT as u32, piece)).wait()?;
            assert_eq!(u64::from(depth), COUNT);
            gated.wait()?;
            job.barrier().wait()?;

            // A program may shed load here too.
            let piece = "x".repeat(PIECE);
            receiver.stop();
            let is_full = |_: &usize| {
                matches!(
                    job.send(1, DWELL, &piece).test(),
                    Some(Err(Error::Full { .. }))
                )
            };
            assert!((1000..1200).contains(&(0..1200).find(is_full).unwrap()));
            let mut room = job.ready(1);
            assert!(room.test().is_none());
            receiver.signal(Signal::CONT);
            room.wait()?;
        } else {
            NOTES.collect(&job, 1)?;
            assert!(
                WAITING.get() < COUNT && ENDED.get() == 0,
                "nothing waited at its sender"
            );
            ENDED.collect(&job, COUNT as usize + 1)?;
            job.barrier().wait()?;
        }
        job.finish().wait()?;
        assert_eq!(stderr.lines_with("so more are admitted").len(), job.rank());
        Ok(())
    });
}

/// What cannot be withdrawn is refused at the limit, and a flush is paced long before.
pub fn batches_to_a_stopped_rank(setup: &Setup) {
    setup.run(setup.ranks_of(2).keep_going(true), || {
        let job = crate::start(setup.builder())?;
        let mut mailbox = farside::Mailbox::<[u8; 4096]>::new(&job.world(), |_, _, _| {}).wait()?;
        let peer = crate::support::Process::of(&job, 1)?;
        if job.rank() == 0 {
            peer.stop();
            let mut is_paced = || {
                drop(mailbox.push(1, [0; 4096]));
                mailbox.flush().test().is_none()
            };
            assert!((0..1000).any(|_| is_paced()));
            // Its pages are never touched.
            let call = || job.call_bulk(1, crate::objects::VERIFY, &0, vec![0; 600 << 20]);
            let refusal = |mut call: farside::Op<_>| {
                call.test().map_or_else(
                    || {
                        call.cancel();
                        None
                    },
                    Result::err,
                )
            };
            assert_eq!([(); 2].map(|()| refusal(call())), [None, None]);
            assert_fails!(call().wait(), Error::Full { rank: 1, .. });
            peer.signal(rustix::process::Signal::KILL);
        }
        assert_fails!(job.finish().wait(), Error::Lost { rank: 1, .. });
        Ok(())
    });
}
