//! Handles as futures.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::{panic, thread};

use farside::{Job, Segment};
use futures::future::join_all;
use tokio::runtime;
use tokio::time::timeout;

use crate::calls::{BOUNCE, DOUBLE, HELD, OPEN};
use crate::setup::Setup;
use crate::support::{
    A_WHILE, Checked, TOKIO, Tally, assert_same, behaviours, next, noise, on_threads,
    without_polling_until,
};

behaviours![
    tasks_run_on_a_current_thread_tokio,
    tasks_run_on_a_multi_thread_tokio,
    tasks_run_on_another_executor,
    executors_and_blocking_threads_work_side_by_side,
    a_pending_handle_leaves_its_executor_free,
    the_latest_waker_is_woken_with_no_further_polling,
    a_handle_outlives_the_runtime_that_first_polled_it,
];

const TASKS: usize = 6;
const SLOT: usize = 20_000;

async fn task(job: Job, data: Segment<u8>, number: usize) -> Checked {
    let offset = (job.rank() * TASKS + number) * SLOT;
    for (turn, len) in [8, 300, SLOT].repeat(3).into_iter().enumerate() {
        let (rank, bytes) = ((number + turn) % job.size(), noise(number + turn, len));
        data.at(rank).put(offset, bytes).await?;
        assert_same(&data.at(rank).get(offset, len).await?, bytes);
        assert_eq!(job.call(rank, DOUBLE, &21).await?, 42);
    }
    assert_eq!(job.call(next(&job), BOUNCE, &2).await?, 2);
    Ok(())
}

/// One rank comes late, so that the others' executors have gone to sleep.
async fn all_tasks<F: Future>(job: &Job, spawn: impl Fn(Job, Segment<u8>, usize) -> F) -> Checked {
    if job.rank() == 0 {
        thread::sleep(A_WHILE);
    }
    let data = job.alloc(job.size() * TASKS * SLOT).await?;
    join_all((0..TASKS).map(|number| spawn(job.clone(), data.clone(), number))).await;
    Ok(data.release().await?)
}

async fn spawned_tasks(job: &Job) -> Checked {
    all_tasks(job, |job, data, n| tokio::spawn(task(job, data, n))).await
}

fn current_thread() -> runtime::Runtime {
    let mut builder = runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

fn tasks_run_on_a_current_thread_tokio(job: &Job) -> Checked {
    current_thread().block_on(spawned_tasks(job))
}

fn tasks_run_on_a_multi_thread_tokio(job: &Job) -> Checked {
    TOKIO.block_on(spawned_tasks(job))
}

/// A job of its own, since the reactor of any earlier runtime that still lives would serve.
pub fn tokio_without_io(setup: &Setup) {
    static REFUSALS: Tally = Tally::new();
    setup.run(setup.ranks(), || {
        let other_panic = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            match panic.to_string().contains("IO is disabled") {
                true => REFUSALS.add(1),
                false => other_panic(panic),
            }
        }));
        let job = crate::start(setup.builder().lanes(3))?;
        let words = job.alloc::<u64>(1).wait()?;
        let bare = || {
            runtime::Builder::new_current_thread()
                .enable_time()
                .build()
                .unwrap()
        };
        let runtimes = [bare(), bare()];
        for (earlier, runtime) in runtimes.iter().enumerate() {
            while REFUSALS.get() <= earlier as u64 {
                let rest = async { timeout(A_WHILE, words.signalled(0, 1)).await };
                assert!(runtime.block_on(rest).is_err());
            }
        }
        runtimes[0].block_on(spawned_tasks(&job))?;
        assert_eq!(REFUSALS.get(), 2);
        Ok(job.finish().wait()?)
    });
}

fn tasks_run_on_another_executor(job: &Job) -> Checked {
    futures::executor::block_on(all_tasks(job, task))
}

fn executors_and_blocking_threads_work_side_by_side(job: &Job) -> Checked {
    let data = job.alloc(job.size() * TASKS * SLOT).wait()?;
    on_threads(TASKS, |number| {
        let task = task(job.clone(), data.clone(), number);
        match number {
            0 | 1 => current_thread().block_on(task),
            2 => TOKIO.block_on(task),
            3 => futures::executor::block_on(task),
            _ => (0..30).try_for_each(|n| {
                assert_eq!(job.call(next(job), DOUBLE, &n).wait()?, 2 * n);
                Ok(())
            }),
        }
    });
    Ok(data.release().wait()?)
}

/// The call ends only after a timer on the same thread has fired.
fn a_pending_handle_leaves_its_executor_free(job: &Job) -> Checked {
    current_thread().block_on(async {
        let (answer, opened) = tokio::join!(job.call(next(job), HELD, &3), async {
            tokio::time::sleep(A_WHILE).await;
            job.send(next(job), OPEN, &1).await
        });
        assert_eq!((answer?, opened?), (3, ()));
        Ok(())
    })
}

impl Wake for Tally {
    fn wake(self: Arc<Self>) {
        self.add(1);
    }
}

fn the_latest_waker_is_woken_with_no_further_polling(job: &Job) -> Checked {
    let mut held = job.call(next(job), HELD, &3);
    let wakes = Arc::new(Tally::new());
    let waker = Waker::from(wakes.clone());
    let mut poll = |waker| Pin::new(&mut held).poll(&mut Context::from_waker(waker));
    assert!(poll(Waker::noop()).is_pending());
    let mut seen = wakes.get();
    assert!(poll(&waker).is_pending());
    drop(job.send(next(job), OPEN, &1));
    loop {
        without_polling_until(|| wakes.get() > seen);
        seen = wakes.get();
        if let std::task::Poll::Ready(answer) = poll(&waker) {
            assert_eq!(answer?, 3);
            return Ok(());
        }
    }
}

fn a_handle_outlives_the_runtime_that_first_polled_it(job: &Job) -> Checked {
    let mut held = job.call(next(job), HELD, &3);
    let first = current_thread().block_on(async { tokio::time::timeout(A_WHILE, &mut held).await });
    assert!(first.is_err());
    drop(job.send(next(job), OPEN, &1));
    assert_eq!(current_thread().block_on(held)?, 3);
    Ok(())
}
