//! One simulated rank: a real runtime, whose threads and tasks run one step at a time.
//!
//! Nothing runs unless it would have been woken, so a missed wake-up leaves the rank stuck.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use farside_common::locked;
use fastrand::Rng;
use futures::FutureExt;
use futures::future::RemoteHandle;

use super::launcher::LauncherAnswer;
use crate::os::event::nanoseconds;
use crate::os::simulated::{readable_at, time};
use crate::progress::{ProgressThread, Service, ThreadState};
use crate::runtime::{Handlers, Parts, Runtime, Watchdog};
use crate::setup::LauncherRequest;
use crate::{Builder, Job, Result};

const NEVER: u64 = u64::MAX;

type BoxedTask = Pin<Box<dyn Future<Output = ()> + Send>>;

thread_local! {
    /// When the task that has just been polled wants to run again.
    static ALARM: Cell<u64> = const { Cell::new(NEVER) };
}

/// Stays away from the runtime for so many nanoseconds.
pub(super) fn compute(nanoseconds: u64) -> impl Future<Output = ()> {
    let end = time() + nanoseconds;
    poll_fn(move |_| match time() < end {
        true => {
            ALARM.set(end);
            Poll::Pending
        }
        false => Poll::Ready(()),
    })
}

/// Starts tasks on a rank. Each acts as a thread of its own would, and so has its own lane.
#[derive(Clone, Default)]
pub(super) struct Executor(Arc<Mutex<Vec<BoxedTask>>>);

impl Executor {
    pub fn spawn<T: Send>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> RemoteHandle<T> {
        let (task, result) = task.remote_handle();
        locked(&self.0).push(Box::pin(task));
        result
    }
}

struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct RunningTask {
    future: BoxedTask,
    flag: Arc<WakeFlag>,
    alarm: u64,
    place: usize,
}

impl RunningTask {
    fn ready_at(&self) -> u64 {
        if self.flag.0.load(Relaxed) {
            0
        } else {
            self.alarm
        }
    }

    /// Says whether it has ended.
    fn step(&mut self) -> bool {
        ThreadState::with(|thread| thread.set_place(self.place));
        self.flag.0.store(false, Relaxed);
        let waker = Waker::from(self.flag.clone());
        let polled = self.future.as_mut().poll(&mut Context::from_waker(&waker));
        self.alarm = ALARM.replace(NEVER);
        polled.is_ready()
    }
}

/// One of the runtime's threads, and when its sleep times out. `None` once it has ended.
struct RunningService<S>(S, Option<u64>);

impl<S: Service> RunningService<S> {
    fn ready_at(&self) -> u64 {
        (self.1).map_or(NEVER, |timeout| {
            timeout.min(readable_at(self.0.descriptors()))
        })
    }

    fn step(&mut self) {
        let longest = self.0.step();
        self.1 = longest.map(|longest| time().saturating_add(nanoseconds(longest)));
    }
}

pub(super) struct SimulatedRank {
    runtime: &'static Runtime,
    progress_thread: RunningService<ProgressThread<'static>>,
    watchdog: RunningService<Watchdog>,
    executor: Executor,
    tasks: Vec<RunningTask>,
    tasks_started: usize,
    requests: Receiver<LauncherRequest>,
    answers: VecDeque<LauncherAnswer>,
    main: RemoteHandle<Result<()>>,
    result: Option<Result<()>>,
    ready_at: u64,
    frozen_until: u64,
}

impl SimulatedRank {
    pub fn new<F: Future<Output = Result<()>> + Send + 'static>(
        builder: Builder,
        parts: impl FnOnce(Handlers) -> Parts,
        main: impl FnOnce(Job, Executor) -> F,
    ) -> Self {
        let executor = Executor::default();
        let spawned = executor.0.clone();
        let builder = builder.spawner(move |task| locked(&spawned).push(task));
        let (runtime, requests) = Runtime::new(parts(builder.into_handlers()), None).unwrap();
        Self {
            runtime,
            progress_thread: RunningService(ProgressThread::new(runtime.progress()), Some(0)),
            watchdog: RunningService(Watchdog::new(runtime, None).unwrap(), Some(0)),
            main: executor.spawn(main(Job::new(runtime), executor.clone())),
            executor,
            tasks: Vec::new(),
            tasks_started: 0,
            requests,
            answers: VecDeque::new(),
            result: None,
            ready_at: 0,
            frozen_until: 0,
        }
    }

    /// When it next has a step to take, unless news comes first.
    pub fn ready_at(&self) -> u64 {
        self.ready_at.max(self.frozen_until)
    }

    /// By the number that [`Self::step`] gives each.
    fn times(&self) -> impl Iterator<Item = u64> {
        let answers = if self.answers.is_empty() { NEVER } else { 0 };
        let threads = [
            self.progress_thread.ready_at(),
            self.watchdog.ready_at(),
            answers,
        ];
        (threads.into_iter()).chain(self.tasks.iter().map(RunningTask::ready_at))
    }

    /// Call it after anything that may have woken one of its threads.
    pub fn look_again(&mut self) {
        for future in std::mem::take(&mut *locked(&self.executor.0)) {
            self.tasks.push(RunningTask {
                future,
                flag: Arc::new(WakeFlag(true.into())),
                alarm: NEVER,
                place: self.tasks_started,
            });
            self.tasks_started += 1;
        }
        self.ready_at = self.times().min().unwrap_or(NEVER);
    }

    /// Runs one of the threads or tasks that are ready, and returns its number.
    pub fn step(&mut self, random: &mut Rng) -> usize {
        let ready = self.times().enumerate().filter(|&(_, at)| at <= time());
        let (chosen, _) = random
            .choice(ready.collect::<Vec<_>>())
            .expect("one is ready");
        match chosen {
            0 => self.progress_thread.step(),
            1 => self.watchdog.step(),
            2 => self.answers.pop_front().expect("it was ready")(self.runtime),
            _ if self.tasks[chosen - 3].step() => {
                self.tasks.remove(chosen - 3);
                self.result = self
                    .result
                    .take()
                    .or_else(|| (&mut self.main).now_or_never());
            }
            _ => {}
        }
        self.look_again();
        chosen
    }

    pub fn take_requests(&self) -> Vec<LauncherRequest> {
        self.requests.try_iter().collect()
    }

    pub fn hear(&mut self, answer: LauncherAnswer) {
        self.answers.push_back(answer);
        self.ready_at = 0;
    }

    pub fn freeze(&mut self, until: u64) {
        self.frozen_until = self.frozen_until.max(until);
    }

    /// Its endpoints go, as they would with its process. Returns the agreements that it had entered.
    pub fn kill(&mut self) -> Vec<u64> {
        self.freeze(NEVER);
        self.runtime.progress().close();
        self.runtime.votes()
    }

    /// Whether it is dead, or frozen for good.
    pub fn is_gone(&self) -> bool {
        self.frozen_until == NEVER
    }

    pub fn has_ended(&self) -> bool {
        self.result.is_some() || self.is_gone()
    }

    pub fn stall_report(&self) -> Vec<String> {
        self.runtime.stall_report()
    }

    /// Frees what it holds, and gives what its program returned.
    pub fn end(mut self) -> Option<Result<()>> {
        self.runtime.close();
        self.progress_thread.step();
        drop(std::mem::take(&mut *locked(&self.executor.0)));
        self.result
    }
}
