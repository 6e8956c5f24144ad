//! Handlers that do not return until the test lets them.

use std::{fs, thread};

use farside::{Builder, Job, Op, Rpc, Segment};

use crate::setup::Setup;
use crate::support::{A_WHILE, Checked, Tally, without_polling_until};

const CALLER: usize = 0;
const TARGET: usize = 1;
/// The most handlers that may hold the runtime's threads while a rank still serves.
const LIMIT: u64 = 63;

/// Returns once so many have been released.
const BLOCK: Rpc<u64, ()> = Rpc::new("block");
const RELEASE: Rpc<(), ()> = Rpc::new("release");
/// Answers how many are blocked.
const BLOCKED: Rpc<(), u64> = Rpc::new("blocked");

static ENTERED: Tally = Tally::new();
static LEFT: Tally = Tally::new();
static RELEASED: Tally = Tally::new();

fn start(builder: Builder) -> Checked<(Job, Segment<u64>)> {
    let block = |_: &_, releases| {
        ENTERED.add(1);
        without_polling_until(|| RELEASED.get() >= releases);
        LEFT.add(1);
    };
    let job = (builder.on(BLOCK, block))
        .on(RELEASE, |_, ()| RELEASED.add(1))
        .on(BLOCKED, |_, ()| ENTERED.get() - LEFT.get())
        .start()?;
    let words = job.alloc(1 << 17).wait()?;
    Ok((job, words))
}

fn progress_threads() -> usize {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    names.filter(|it| it.starts_with("farside-prog")).count()
}

/// Blocks `count` handlers at the target, uses it in every way meanwhile, and releases them.
fn use_blocked_target(job: &Job, words: &Segment<u64>, round: u64, count: u64) -> Checked {
    let blocked: Vec<_> = (0..count)
        .map(|_| job.call(TARGET, BLOCK, &round))
        .collect();
    while job.call(TARGET, BLOCKED, &()).wait()? < count {}
    let remote = words.at(TARGET);
    for len in [1, words.len()] {
        remote.put(0, &vec![round; len]).wait()?;
        assert_eq!(remote.get_one(len - 1).wait()?, round);
    }
    assert_eq!(remote.atomic(0).fetch_add(1).wait()?, round);
    // By now the target has gone to sleep again.
    thread::sleep(A_WHILE);
    assert_eq!(job.call(TARGET, BLOCKED, &()).wait()?, count);
    job.call(TARGET, RELEASE, &()).wait()?;
    Ok(blocked.into_iter().try_for_each(Op::wait)?)
}

pub fn long_handlers_delay_no_one(setup: &Setup) {
    type PassTime = fn(&Job, &(dyn Fn() -> bool + Sync)) -> Checked;
    let ways: [PassTime; 3] = [
        |_, is_over| {
            without_polling_until(is_over);
            Ok(())
        },
        |job, is_over| Ok(job.wait_until(is_over)?),
        |job, is_over| {
            while !is_over() {
                job.poll()?;
            }
            Ok(())
        },
    ];
    setup.run(setup.ranks_of(2), || {
        let (job, words) = start(setup.builder())?;
        let mut round = 0;
        for pass_time in ways {
            for count in [1, 5, LIMIT] {
                round += 1;
                job.barrier().wait()?;
                match job.rank() {
                    CALLER => use_blocked_target(&job, &words, round, count)?,
                    _ => pass_time(&job, &|| RELEASED.get() >= round)?,
                }
            }
        }
        job.barrier().wait()?;
        without_polling_until(|| progress_threads() <= 2);
        job.finish().wait()?;
        without_polling_until(|| progress_threads() == 0);
        Ok(())
    });
}

pub fn handlers_past_the_thread_limit_wait(setup: &Setup) {
    const COUNT: u64 = LIMIT + 10;
    setup.run(setup.ranks_of(2), || {
        let (job, _) = start(setup.builder())?;
        job.barrier().wait()?;
        if job.rank() == CALLER {
            // By now the target's own thread has stopped polling.
            job.wait_until(|| RELEASED.get() == 1)?;
            let blocked: Vec<_> = (0..COUNT).map(|_| job.call(TARGET, BLOCK, &1)).collect();
            blocked.into_iter().try_for_each(Op::wait)?;
        } else {
            drop(job.send(CALLER, RELEASE, &()));
            without_polling_until(|| ENTERED.get() > LIMIT);
            thread::sleep(A_WHILE);
            assert_eq!(ENTERED.get(), LIMIT + 1);
            assert_eq!(progress_threads() as u64, LIMIT + 1);
            RELEASED.add(1);
            without_polling_until(|| LEFT.get() == COUNT);
        }
        Ok(job.finish().wait()?)
    });
}
