//! When a call may block its thread: waits under tokio, and `poll` between pieces of work.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, panic, thread};

use farside::{Group, Job, Rpc, WaitMode};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{self, LocalSet};
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::setup::Setup;
use crate::support::{A_WHILE, Checked, ON_PURPOSE, Tally, next};

/// An async handler, which calls back so many times.
const BOUNCE: Rpc<u32, u32> = Rpc::new("bounce");

static BOUNCES: Tally = Tally::new();
static WARNINGS: Tally = Tally::new();

struct Warnings;

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("farside::progress") && *metadata.level() == Level::WARN
    }
    fn event(&self, _: &Event<'_>) {
        WARNINGS.add(1);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn one_worker() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
}

fn start_in(runtime: &Runtime, builder: farside::Builder) -> Checked<Job> {
    tracing::subscriber::set_global_default(Warnings).unwrap();
    let _inside = runtime.enter();
    let builder = builder.on_async(BOUNCE, |context, count: u32| async move {
        BOUNCES.add(1);
        let Some(less) = count.checked_sub(1) else {
            return 0;
        };
        let back = context.job().call(context.sender(), BOUNCE, &less);
        1 + back.wait().unwrap()
    });
    Ok(builder.start()?)
}

fn in_task(runtime: &Runtime, job: &Job, work: fn(&Job) -> Checked) -> Checked {
    let job = job.clone();
    let task = runtime.spawn(async move { work(&job) });
    runtime.block_on(task).unwrap()
}

/// Each wait ends only after an async handler has run on its own rank's only worker.
fn wait_on_the_only_worker(setup: &Setup, mode: WaitMode) {
    setup.run(setup.ranks_of(2), || {
        let runtime = one_worker();
        let job = start_in(&runtime, setup.builder().wait(mode))?;
        let waits: [fn(&Job) -> Checked; 5] = [
            |job| {
                assert_eq!(job.call(next(job), BOUNCE, &3).wait()?, 3);
                Ok(())
            },
            |job| {
                let mut call = job.call(job.rank(), BOUNCE, &0);
                assert_eq!(call.wait_timeout(Duration::from_secs(15)), Some(Ok(0)));
                Ok(())
            },
            |job| {
                let calls: Group<_> = (1..4).map(|n| job.call(next(job), BOUNCE, &n)).collect();
                assert_eq!(calls.wait()?, [1, 2, 3]);
                Ok(job.quiesce().wait()?)
            },
            |job| {
                let before = BOUNCES.get();
                drop(job.call(job.rank(), BOUNCE, &0));
                Ok(job.wait_until(|| BOUNCES.get() > before)?)
            },
            |job| {
                drop(job.call(job.rank(), BOUNCE, &0));
                Ok(job.finish().wait()?)
            },
        ];
        for wait in waits {
            in_task(&runtime, &job, wait)?;
        }
        assert_eq!(WARNINGS.get(), 0);
        Ok(())
    });
}

pub fn waits_free_their_tokio_worker(setup: &Setup) {
    for mode in [WaitMode::Adaptive, WaitMode::Spin, WaitMode::Sleep] {
        wait_on_the_only_worker(setup, mode);
    }
}

fn long_wait(job: &Job) -> Checked {
    let began = Instant::now();
    Ok(job.wait_until(|| began.elapsed() > A_WHILE)?)
}

/// Any panic ends the rank, even one that is caught.
pub fn waits_warn_only_where_they_stop_tasks(setup: &Setup) {
    setup.run(setup.ranks_of(1), || {
        let (multi, single) = (one_worker(), Builder::new_current_thread().build().unwrap());
        let job = start_in(&multi, setup.builder())?;
        let wait = || {
            let job = job.clone();
            move || long_wait(&job)
        };
        let future = || {
            let wait = wait();
            async move { wait() }
        };
        for runtime in [&multi, &single] {
            runtime.block_on(runtime.spawn_blocking(wait())).unwrap()?;
            runtime.handle().block_on(future())?;
            let _inside = runtime.enter();
            long_wait(&job)?;
        }
        multi.block_on(future())?;
        LocalSet::new().block_on(&multi, future())?;
        let spawned_locally = || async { task::spawn_local(future()).await.unwrap() };
        LocalSet::new().block_on(&multi, spawned_locally())?;
        in_task(&multi, &job, |job| task::block_in_place(|| long_wait(job)))?;
        in_task(&multi, &job, |job| long_wait(job).and(long_wait(job)))?;
        assert_eq!(WARNINGS.get(), 0);

        single.block_on(future())?;
        assert_eq!(WARNINGS.get(), 1);
        single.block_on(single.spawn(future())).unwrap()?;
        LocalSet::new().block_on(&single, spawned_locally())?;
        single.block_on(async {
            let _inside = multi.enter();
            long_wait(&job)
        })?;
        assert_eq!(WARNINGS.get(), 1);

        // A condition's panic still reaches its task.
        let (inner, began) = (job.clone(), Instant::now());
        let condition = move || began.elapsed() > A_WHILE && panic::panic_any(ON_PURPOSE);
        let task = multi.spawn(async move { inner.wait_until(condition) });
        assert!(multi.block_on(task).unwrap_err().is_panic());
        Ok(job.finish().wait()?)
    });
}

/// How often the calling thread has gone to sleep.
fn sleeps() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let mut lines = status.lines();
    let count = lines.find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

pub fn polling_between_irregular_work_does_not_sleep(setup: &Setup) {
    const PIECES: u64 = 20_000;
    setup.run(setup.ranks_of(1), || {
        let (job, is_over) = (setup.builder().lanes(1).start()?, AtomicBool::new(false));
        let slept = thread::scope(|scope| -> Checked<u64> {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    job.poll().unwrap();
                }
            });
            let before = sleeps();
            for item in 0..20 * PIECES {
                if item.is_multiple_of(20) {
                    let began = Instant::now();
                    while began.elapsed() < Duration::from_micros(5) {}
                }
                job.poll()?;
            }
            is_over.store(true, SeqCst);
            Ok(sleeps() - before)
        })?;
        assert!(slept < 10, "it slept {slept} times");
        Ok(job.finish().wait()?)
    });
}
