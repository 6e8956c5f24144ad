//! Runs work on a rank's threads, and measures how each spends its time.

use std::{
    mem, panic,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use farside::Job;
use harness::{Run, console::Console, lock};
use serde::{Deserialize, Serialize};

use crate::{deadline::Deadline, exchange::all_gather, gpu::Gpu, workers::Worker};

/// How often a thread looks for a failure. The progress thread serves peers in between, and
/// taking the lane back from it costs tens of microseconds.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Work done and seconds spent, by one thread or summed over a worker's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub work: f64,
    pub compute_s: f64,
    pub communicate_s: f64,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.work += other.work;
        self.compute_s += other.compute_s;
        self.communicate_s += other.communicate_s;
    }

    pub fn busy_s(&self) -> f64 {
        self.compute_s + self.communicate_s
    }
}

/// One of this rank's workers.
struct LocalWorker {
    worker: usize,
    gpu: Option<Gpu>,
    usage: Mutex<Usage>,
}

pub struct Executor {
    run: Run,
    workers: Vec<Worker>,
    local_workers: Vec<LocalWorker>,
    /// The job-wide number of this rank's first thread.
    first_thread: usize,
    rebalances: bool,
    deadline: Deadline,
    failed: AtomicBool,
    /// Each worker's planned share. They add up to 1.
    pub weights: Vec<f64>,
}

impl Executor {
    /// `gpus` are those of this rank's workers, in order. The weights start equal.
    pub fn new(
        run: Run,
        workers: Vec<Worker>,
        gpus: Vec<Gpu>,
        rebalances: bool,
        deadline: Deadline,
    ) -> Self {
        let (rank, mut gpus) = (run.job().rank(), gpus.into_iter());
        let mine = (0..workers.len()).filter(|&worker| workers[worker].rank == rank);
        let local_workers = mine.map(|worker| LocalWorker {
            worker,
            gpu: workers[worker].gpu.and_then(|_| gpus.next()),
            usage: Mutex::default(),
        });
        let earlier = workers.iter().filter(|worker| worker.rank < rank);
        Self {
            local_workers: local_workers.collect(),
            first_thread: earlier.map(|worker| worker.threads).sum(),
            weights: vec![1.0 / workers.len() as f64; workers.len()],
            failed: AtomicBool::new(false),
            rebalances,
            deadline,
            workers,
            run,
        }
    }

    pub fn job(&self) -> &Job {
        self.run.job()
    }

    pub fn console(&self) -> &Console {
        self.run.console()
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// [`Deadline::check`]. It must follow any step that may have given up, before its outcome is used.
    pub fn check_deadline(&self) -> Result<()> {
        self.deadline.check(self.job())
    }

    /// Those of the whole job.
    pub fn workers(&self) -> &[Worker] {
        &self.workers
    }

    /// How many there are in the whole job. A GPU counts as one.
    pub fn threads(&self) -> usize {
        self.workers.iter().map(|worker| worker.threads).sum()
    }

    /// Whether a worker may do more than its share.
    pub fn rebalances(&self) -> bool {
        self.rebalances
    }

    /// Runs `work` once on each of this rank's threads, the first of which is the caller.
    pub fn run<T: Send>(
        &self,
        work: impl Fn(&mut WorkerThread) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let work_at = |(index, local): (usize, &LocalWorker)| {
            self.run.bind_thread(index)?;
            let mut thread = WorkerThread {
                executor: self,
                local,
                index: self.first_thread + index,
                usage: Usage::default(),
                polled: Instant::now(),
            };
            let outcome = work(&mut thread);
            self.failed.fetch_or(outcome.is_err(), Relaxed);
            lock(&local.usage).add(thread.usage);
            outcome
        };
        let threads = self
            .local_workers
            .iter()
            .flat_map(|local| std::iter::repeat_n(local, self.workers[local.worker].threads));
        let mut threads = threads.enumerate();
        let first = threads.next().expect("every rank has a worker");
        thread::scope(|scope| {
            let start =
                |thread| thread::Builder::new().spawn_scoped(scope, move || work_at(thread));
            let others: Result<Vec<_>, _> = threads.map(start).collect();
            self.failed.fetch_or(others.is_err(), Relaxed);
            let others = others.context("cannot start a thread")?;
            let mine = work_at(first);
            let others = others.into_iter().map(|thread| thread.join());
            let others = others.map(|ended| ended.unwrap_or_else(|why| panic::resume_unwind(why)));
            [mine].into_iter().chain(others).collect()
        })
    }

    /// Charges a step outside [`run`](Self::run) to the rank's first worker.
    pub fn compute<T>(&self, step: impl FnOnce() -> T) -> T {
        let (result, seconds) = timed(step);
        lock(&self.local_workers[0].usage).compute_s += seconds;
        result
    }

    /// Every worker's usage since the last call. Collective.
    pub fn gather_usage(&self) -> Result<Vec<Usage>> {
        let take = |local: &LocalWorker| mem::take(&mut *lock(&local.usage));
        let mine: Vec<Usage> = self.local_workers.iter().map(take).collect();
        Ok(all_gather(self.job(), &mine)?.concat())
    }
}

/// One thread of a worker. Time outside `compute` and `communicate` counts as idle.
pub struct WorkerThread<'a> {
    executor: &'a Executor,
    local: &'a LocalWorker,
    index: usize,
    usage: Usage,
    polled: Instant,
}

impl<'a> WorkerThread<'a> {
    /// This thread's number in the whole job.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn worker(&self) -> usize {
        self.local.worker
    }

    /// This thread's planned share of all the work.
    pub fn weight(&self) -> f64 {
        self.executor.weights[self.worker()] / self.executor.workers[self.worker()].threads as f64
    }

    pub fn gpu(&self) -> Option<&'a Gpu> {
        self.local.gpu.as_ref()
    }

    pub fn compute<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let (result, seconds) = timed(step);
        self.usage.compute_s += seconds;
        result
    }

    pub fn communicate<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let (result, seconds) = timed(step);
        self.usage.communicate_s += seconds;
        result
    }

    /// Counts work, in the problem's unit.
    pub fn add_work(&mut self, amount: f64) {
        self.usage.work += amount;
    }

    /// Whether another thread or rank has failed or the time is up, so that there is no point in going on.
    pub fn abandoned(&mut self) -> bool {
        let is_due = self.polled.elapsed() >= POLL_INTERVAL;
        self.executor.failed.load(Relaxed)
            || self.executor.deadline.has_passed()
            || is_due && self.poll().is_err()
    }

    /// Takes the messages that have come. It fails if a rank has.
    pub fn poll(&mut self) -> Result<()> {
        let job = self.executor.job();
        self.polled = Instant::now();
        Ok(self.communicate(|| job.try_poll())?)
    }
}

fn timed<T>(step: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (step(), began.elapsed().as_secs_f64())
}
