//! How a job starts and ends.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use farside::{Builder, Error, Group, Job, RequestId, Rpc};

use crate::calls::{self, BOUNCE, DOUBLE, text};
use crate::flow::{RELAY, RELAYED};
use crate::messages::{NOTE, NOTES};
use crate::setup::{Setup, rank_before_start};
use crate::support::{A_WHILE, Checked, ON_PURPOSE, Tally, assert_fails, next, noise, on_threads};

const FAREWELL: Rpc<String, ()> = Rpc::new("farewell");

static FAREWELLS: Tally = Tally::new();

pub fn register(builder: Builder) -> Builder {
    builder.on(FAREWELL, |_, words| FAREWELLS.add(words.len() as u64))
}

/// The end of every `behaviours` job.
pub fn finishing_delivers_what_was_sent_and_ends_everything(job: &Job) -> Checked {
    let words = job.alloc::<u64>(1 << 16).wait()?;
    let never_signalled = words.signalled(0, 1);
    let waiter = job.clone();
    let never_satisfied = thread::spawn(move || waiter.wait_until(|| false));
    if job.rank() == 0 {
        thread::sleep(A_WHILE);
    }
    let to = next(job);
    let last_get = words.at(to).get(0, words.len());
    let last_call = job.call(to, BOUNCE, &3);
    drop(job.send(to, FAREWELL, &text(100_000)));
    drop(job.send(to, RELAY, &4));
    drop(job.request_medium(to, NOTE, &[], noise(0, 100)));
    let last_sum = job
        .world()
        .all_reduce(&vec![1u64; 1 << 19], farside::Reduction::sum());
    let last_barriers: Group = (0..500).map(|_| job.barrier()).collect();
    job.finish().wait()?;

    last_barriers.wait()?;
    assert!(last_sum.wait()?.iter().all(|&sum| sum == job.size() as u64));
    let handled = [&FAREWELLS, &RELAYED, &NOTES].map(Tally::get);
    assert_eq!(handled, [100_000, 5, 1]);
    assert_eq!((last_get.wait()?.len(), last_call.wait()?), (1 << 16, 3));
    for outcome in [
        never_signalled.wait().map(drop),
        never_satisfied.join().unwrap(),
        job.request_short(to, NOTE, &[]).wait(),
        job.call(job.rank(), DOUBLE, &1).wait().map(drop),
        words.at(to).put(0, &[1]).wait(),
        words.at(to).atomic(0).load().wait().map(drop),
        job.alloc::<u8>(1).wait().map(drop),
        job.barrier().wait(),
        job.quiesce().wait(),
        job.poll(),
    ] {
        assert_fails!(outcome, Error::Finished);
    }
    Ok(())
}

pub fn uncollected_error(setup: &Setup) {
    setup.run(setup.ranks_of(2), || {
        let job = crate::start(setup.builder())?;
        let words = job.alloc::<u64>(1).wait()?;
        let bad_put = words.at(next(&job)).put(1, &[1]);
        if job.rank() == 0 {
            assert_fails!(bad_put.wait(), Error::OutOfRange { .. });
            job.finish().wait()?;
        } else {
            drop(bad_put);
            assert_fails!(job.finish().wait(), Error::OutOfRange { .. });
        }
        Ok(())
    });
}

/// No caller waits for these handlers, so their own rank hears of the panic when it finishes.
pub fn unheard_panic(setup: &Setup) {
    const PANIC: RequestId = RequestId::new("panic");
    setup.run(setup.ranks_of(2), || {
        let builder = setup.builder();
        let job = crate::start(builder.on_request(PANIC, |_, _, _| panic!("{ON_PURPOSE}")))?;
        for handler in [PANIC, NOTE, PANIC, PANIC, NOTE] {
            drop(job.request_short(next(&job), handler, &[]));
        }
        job.quiesce().wait()?;
        assert_eq!((NOTES.get(), job.counters().handler_panics), (2, 3));
        assert_fails!(job.finish().wait(), Error::Handler { rank, .. } if rank == job.rank());
        Ok(())
    });
}

pub fn disagreeing(setup: &Setup) {
    setup.run(setup.ranks(), || {
        let mut builder = setup.builder();
        if rank_before_start() == 1 {
            builder = builder.on_request(RequestId::new("only on rank 1"), |_, _, _| {});
        }
        let refused = crate::start(builder);
        assert_fails!(refused, Error::Mismatch(why) if why.contains("only on rank 1"));
        Ok(())
    });
}

/// No tokio runtime exists in these ranks, and each registers its handlers in another order.
pub fn without_tokio(setup: &Setup) {
    setup.run(setup.ranks(), || {
        let mut modules = [calls::register, register];
        modules.rotate_left(rank_before_start() % 2);
        let job = modules[1](modules[0](setup.builder()))
            .spawner(|task| drop(thread::spawn(|| futures::executor::block_on(task))))
            .start()?;
        assert_eq!(job.call(next(&job), BOUNCE, &6).wait()?, 6);
        drop(job.send(next(&job), FAREWELL, &text(9)));
        futures::executor::block_on(job.finish())?;
        assert_eq!(FAREWELLS.get(), 9);
        Ok(())
    });
}

/// Threads send until they are refused, while their rank finishes. Each message whose handle ended
/// well is handled once, and no other is. A file carries the counts, as the job is over by then.
pub fn racing_finish(setup: &Setup) {
    const PLAIN: Rpc<(), ()> = Rpc::new("racing");
    const IN_TASK: Rpc<(), ()> = Rpc::new("racing in a task");
    const RACING: farside::RequestId = farside::RequestId::new("racing");
    static HANDLED: Tally = Tally::new();
    let directory = (!farside::launch::is_rank()).then(|| tempfile::tempdir().unwrap());
    let path = directory.as_ref().map_or(Path::new(""), |it| it.path());
    setup.run(setup.ranks_of(2).env("COUNTS", path), || {
        let builder = setup.builder().on(PLAIN, |_, ()| HANDLED.add(1));
        let builder = builder.on_request(RACING, |_, _, _| HANDLED.add(1));
        let job = crate::start(builder.on_async(IN_TASK, |_, ()| async { HANDLED.add(1) }))?;
        let (to, accepted) = (1 - job.rank(), Tally::new());
        let send = |way| match way {
            0 => job.send(to, PLAIN, &()),
            1 => job.send(to, IN_TASK, &()),
            2 => job.call(to, PLAIN, &()),
            _ => job.request_short(to, RACING, &[]),
        };
        let pause = |micros| thread::sleep(Duration::from_micros(fastrand::u64(..micros)));
        job.barrier().wait()?;
        on_threads(3, |thread| {
            if thread == 0 {
                pause(5000);
                return Ok(job.finish().wait()?);
            }
            loop {
                match send(fastrand::u8(..4)).wait() {
                    Err(Error::Finished) => return Ok(()),
                    sent => sent.map(|()| accepted.add(1))?,
                }
                pause(3000);
            }
        });
        let counts = Path::new(&env::var("COUNTS").unwrap()).to_owned();
        fs::write(
            counts.join(format!("accepted by {to}")),
            accepted.get().to_string(),
        )
        .unwrap();
        let handled = counts.join(format!("handled by {}", job.rank()));
        fs::write(handled, HANDLED.get().to_string()).unwrap();
        Ok(())
    });
    if directory.is_some() {
        let count =
            |what, rank| fs::read_to_string(path.join(format!("{what} by {rank}"))).unwrap();
        (0..2).for_each(|rank| assert_eq!(count("accepted", rank), count("handled", rank)));
    }
}

#[test]
fn an_abort_ends_every_rank_even_if_they_may_keep_going() {
    if farside::launch::is_rank() {
        let job = Job::builder().start().unwrap();
        job.barrier().wait().unwrap();
        if job.rank() == 1 {
            job.abort(7);
        }
        std::thread::sleep(std::time::Duration::from_secs(60));
        return;
    }
    let this_test = std::thread::current().name().unwrap().to_owned();
    let launch = farside::launch::Launch::new(std::env::current_exe().unwrap());
    let launch = launch
        .args([&this_test, "--exact"])
        .ranks(3)
        .keep_going(true);
    let outcome = launch
        .timeout(std::time::Duration::from_secs(30))
        .run()
        .unwrap();
    let failure = outcome.failure().unwrap().to_string();
    assert!(
        failure.contains("aborted the job with status 7"),
        "{failure}"
    );
    assert_eq!(outcome.exit_code(), 7);
}

#[test]
fn ranks_leave_together_from_inside_a_collective_and_none_has_failed() {
    farside::testing::Ranks::new(3).run(|| {
        let job = Job::builder().start().unwrap();
        let unmatched = (job.rank() == 1).then(|| job.barrier());
        job.leave().unwrap();
        assert!(unmatched.is_none_or(|barrier| barrier.wait().is_err()));
        assert_eq!(job.barrier().wait(), Err(farside::Error::Finished));
    });
}

/// It completes a barrier that all have entered, and does not wait for one that only rank 0 has.
pub fn finish_beside_barriers(setup: &Setup) {
    setup.run(setup.ranks(), || {
        let job = crate::start(setup.builder())?;
        let team = crate::teams::make_busy(job.world().split(0, 0).wait()?)?;
        let whole = team.barrier();
        let lone = (job.rank() == 0).then(|| team.barrier());
        job.finish().wait()?;
        whole.wait()?;
        if let Some(lone) = lone {
            assert_fails!(lone.wait(), Error::Finished);
        }
        Ok(())
    });
}
