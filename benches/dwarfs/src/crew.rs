//! A rank's threads, and the account of how each spends its time.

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

use crate::{
    exchange::{agree, all_gather},
    gpu::Gpu,
    workers::Worker,
};

/// How often a thread looks for a failure. The runtime's own thread serves peers in between, and
/// taking that duty back from it costs tens of microseconds.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Work done and seconds spent, by one thread or summed over a worker's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub work: f64,
    pub compute_s: f64,
    pub communicate_s: f64,
}

impl Ledger {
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
struct Station {
    worker: usize,
    gpu: Option<Gpu>,
    ledger: Mutex<Ledger>,
}

pub struct Crew {
    run: Run,
    workers: Vec<Worker>,
    stations: Vec<Station>,
    /// The job-wide number of this rank's first thread.
    first_thread: usize,
    rebalances: bool,
    failed: AtomicBool,
    /// Each worker's planned share. They add up to 1.
    pub weights: Vec<f64>,
}

impl Crew {
    /// Opens this rank's GPUs. The weights start equal. Collective.
    pub fn new(run: Run, workers: Vec<Worker>, rebalances: bool) -> Result<Self> {
        let rank = run.job().rank();
        let mine = (0..workers.len()).filter(|&worker| workers[worker].rank == rank);
        let stations = mine.map(|worker| {
            let gpu = workers[worker].gpu.map(Gpu::open).transpose();
            let gpu = gpu.with_context(|| format!("rank {rank}"))?;
            let ledger = Mutex::default();
            Ok(Station {
                worker,
                gpu,
                ledger,
            })
        });
        let earlier = workers.iter().filter(|worker| worker.rank < rank);
        Ok(Self {
            stations: agree(run.job(), stations.collect())?,
            first_thread: earlier.map(|worker| worker.threads).sum(),
            weights: vec![1.0 / workers.len() as f64; workers.len()],
            failed: AtomicBool::new(false),
            rebalances,
            workers,
            run,
        })
    }

    pub fn job(&self) -> &Job {
        self.run.job()
    }

    pub fn console(&self) -> &Console {
        self.run.console()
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
    pub fn run<T: Send>(&self, work: impl Fn(&mut Hand) -> Result<T> + Sync) -> Result<Vec<T>> {
        let work_at = |(thread, station): (usize, &Station)| {
            self.run.bind_thread(thread)?;
            let mut hand = Hand {
                crew: self,
                station,
                index: self.first_thread + thread,
                ledger: Ledger::default(),
                polled: Instant::now(),
            };
            let outcome = work(&mut hand);
            self.failed.fetch_or(outcome.is_err(), Relaxed);
            lock(&station.ledger).add(hand.ledger);
            outcome
        };
        let seats = self
            .stations
            .iter()
            .flat_map(|station| std::iter::repeat_n(station, self.workers[station.worker].threads));
        let mut seats = seats.enumerate();
        let first = seats.next().expect("every rank has a worker");
        thread::scope(|scope| {
            let start = |seat| thread::Builder::new().spawn_scoped(scope, move || work_at(seat));
            let others: Result<Vec<_>, _> = seats.map(start).collect();
            self.failed.fetch_or(others.is_err(), Relaxed);
            let others = others.context("cannot start a thread")?;
            let mine = work_at(first);
            let others = others.into_iter().map(|thread| thread.join());
            let others = others.map(|ended| ended.unwrap_or_else(|why| panic::resume_unwind(why)));
            [mine].into_iter().chain(others).collect()
        })
    }

    /// Books a step outside [`run`](Self::run) to the rank's first worker.
    pub fn compute<T>(&self, step: impl FnOnce() -> T) -> T {
        let (result, seconds) = timed(step);
        lock(&self.stations[0].ledger).compute_s += seconds;
        result
    }

    /// Every worker's ledger since the last call. Collective.
    pub fn settle(&self) -> Result<Vec<Ledger>> {
        let take = |station: &Station| mem::take(&mut *lock(&station.ledger));
        let mine: Vec<Ledger> = self.stations.iter().map(take).collect();
        Ok(all_gather(self.job(), &mine)?.concat())
    }
}

/// One thread of a worker, at work. Time that it does not book counts as idle.
pub struct Hand<'a> {
    crew: &'a Crew,
    station: &'a Station,
    index: usize,
    ledger: Ledger,
    polled: Instant,
}

impl<'a> Hand<'a> {
    /// This thread's number in the whole job.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn worker(&self) -> usize {
        self.station.worker
    }

    /// This thread's planned share of all the work.
    pub fn weight(&self) -> f64 {
        self.crew.weights[self.worker()] / self.crew.workers[self.worker()].threads as f64
    }

    pub fn gpu(&self) -> Option<&'a Gpu> {
        self.station.gpu.as_ref()
    }

    pub fn compute<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let (result, seconds) = timed(step);
        self.ledger.compute_s += seconds;
        result
    }

    pub fn communicate<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let (result, seconds) = timed(step);
        self.ledger.communicate_s += seconds;
        result
    }

    /// Counts work, in the problem's unit.
    pub fn did(&mut self, amount: f64) {
        self.ledger.work += amount;
    }

    /// Whether another thread or rank has failed, so that there is no point in going on.
    pub fn abandoned(&mut self) -> bool {
        let is_due = self.polled.elapsed() >= POLL_INTERVAL;
        self.crew.failed.load(Relaxed) || is_due && self.poll().is_err()
    }

    /// Takes the messages that have come. It fails if a rank has.
    pub fn poll(&mut self) -> Result<()> {
        let job = self.crew.job();
        self.polled = Instant::now();
        Ok(self.communicate(|| job.try_poll())?)
    }
}

fn timed<T>(step: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (step(), began.elapsed().as_secs_f64())
}
