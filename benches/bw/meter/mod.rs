//! One rank's half of a pair's measurement.

mod pacing;
mod target;
mod window;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Acquire},
    time::{Duration, Instant},
};

use farside::{Job, launch};
use harness::{
    Run, schema::bw::Fault, schema::bw::SizeFigure, stats::median, thread_pool::ThreadPool,
};
use serde::{Deserialize, Serialize};

pub use self::target::{Buffers, HandlerCounts};
use self::{
    pacing::{Timings, Window},
    target::{HANDLED, MARK, PING},
    window::Transfers,
};
use crate::flags::Flags;

const WARM_TRIPS: usize = 100;
/// Round trips are timed in batches of at most this many.
const BATCH: usize = 100;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Round trips that this rank starts.
    Latency(usize),
    /// The unmeasured windows of this size.
    WarmUp(usize),
    /// The timed windows of the size last warmed up.
    Time,
}

/// What one rank of a pair is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub partner: usize,
    /// Where to run; if empty, where the rank is bound.
    pub cores: Vec<usize>,
    /// Whether it starts transfers of data, or only serves its partner's.
    pub drives: bool,
    pub tasks: Vec<Task>,
    /// The time for all of the tasks.
    pub allowance: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub latency_us: Option<f64>,
    pub size: Option<SizeFigure>,
    pub cut_short: bool,
    pub took: Duration,
    pub fault: Option<Fault>,
}

pub struct Meter {
    job: Job,
    flags: Flags,
    counts: Arc<HandlerCounts>,
    pool: ThreadPool,
    pins_threads: bool,
    /// How many two-rank barriers this rank has entered with each partner.
    barriers: HashMap<usize, u64>,
    /// What the last warm-up found to fit.
    shape: Window,
}

impl Meter {
    /// The calling thread becomes thread 0.
    pub fn new(run: &Run, flags: &Flags, counts: Arc<HandlerCounts>) -> anyhow::Result<Self> {
        let helpers = (1..flags.threads).map(|number| format!("meter-{number}"));
        let (pool, bound) = (ThreadPool::new(helpers)?, run.clone());
        let own_cores = pool.run_with_caller(move |thread| {
            bound.bind_thread(thread)?;
            // Threads are assigned lanes as they first use the job, and these should come first.
            // A failure of some other rank is not theirs to report.
            let _ = bound.job().try_poll();
            Ok::<_, farside::Error>(launch::cores().len())
        })?;
        Ok(Self {
            job: run.job().clone(),
            flags: flags.clone(),
            counts,
            pool,
            pins_threads: own_cores.iter().all(|&cores| cores == 1),
            barriers: HashMap::new(),
            shape: Window { bytes: 1, count: 1 },
        })
    }

    /// Opens connections, all at once, so that every cut link shows within one peer timeout.
    pub fn connect(&self, partners: impl Iterator<Item = usize>) {
        let sent: Vec<_> = partners
            .map(|rank| self.job.call(rank, HANDLED, &0))
            .collect();
        // The job remembers a failure, and gives it again when that pair is measured.
        sent.into_iter().for_each(|op| drop(op.wait()));
    }

    /// The partner must be given the same tasks.
    pub fn perform(&mut self, part: &Part) -> Reading {
        let mut reading = Reading::default();
        if let Err(error) = self.perform_into(part, &mut reading) {
            reading.fault = Some(error.into());
        }
        reading
    }

    fn perform_into(&mut self, part: &Part, reading: &mut Reading) -> farside::Result<()> {
        self.move_to(part.cores.clone());
        self.counts.reset();
        let transfers = Arc::new(Transfers::new(&self.job, &self.flags, part.partner));
        let barrier = self.arrive(part.partner)?;
        self.serve(part.partner, barrier, false)?;
        let began = Instant::now();
        for &task in &part.tasks {
            // Both ranks enter every barrier, whatever went wrong, or their counts would differ.
            let allowance = part.allowance.saturating_sub(began.elapsed());
            let done = match task {
                _ if reading.fault.is_some() => Ok(()),
                Task::Latency(rank) if rank == part.partner => Ok(()),
                Task::Latency(_) => Ok(self.ping(part.partner, allowance, reading)?),
                _ if !part.drives => Ok(()),
                Task::WarmUp(bytes) => self.warm_up(&transfers, bytes, allowance, reading),
                Task::Time => self.time(&transfers, allowance, reading),
            };
            reading.fault = reading.fault.take().or(done.err());
            let barrier = self.arrive(part.partner)?;
            let moves_data = !matches!(task, Task::Latency(_));
            // The direction that finishes first keeps up its load for the other.
            while self.flags.bidir
                && moves_data
                && reading.fault.is_none()
                && Buffers::get(&self.job).marks_from(part.partner) < barrier
            {
                reading.fault = self.window(&transfers, self.shape).err();
            }
            self.serve(part.partner, barrier, moves_data && !part.drives)?;
        }
        reading.took = began.elapsed();
        Ok(())
    }

    fn move_to(&self, cores: Vec<usize>) {
        let pins_threads = self.pins_threads;
        // A launcher may forbid the move, and the rank then measures where it is.
        let _ = self.pool.run_with_caller(move |thread| match cores.len() {
            0 => Ok(()),
            count if pins_threads => launch::pin_thread(&[cores[thread % count]]),
            _ => launch::pin_thread(&cores),
        });
    }

    /// Enters the next barrier with the partner, and gives its number.
    fn arrive(&mut self, partner: usize) -> farside::Result<u64> {
        self.job.request_short(partner, MARK, &[]).wait()?;
        self.job.flush();
        let barriers = self.barriers.entry(partner).or_default();
        *barriers += 1;
        Ok(*barriers)
    }

    /// Serves the partner until it has entered the barrier too.
    fn serve(&self, partner: usize, barrier: u64, on_all_threads: bool) -> farside::Result<()> {
        let job = self.job.clone();
        let wait = move |_| {
            let buffers = Buffers::get(&job);
            job.wait_on(partner, || buffers.marks_from(partner) >= barrier)
        };
        if on_all_threads {
            self.pool.run_with_caller(wait).map(drop)
        } else {
            wait(0)
        }
    }

    fn ping(
        &self,
        partner: usize,
        allowance: Duration,
        reading: &mut Reading,
    ) -> farside::Result<()> {
        let (job, pongs) = (&self.job, &self.counts.pongs);
        let trip = || {
            let before = pongs.load(Acquire);
            job.request_medium(partner, PING, &[], &[0]).wait()?;
            job.wait_on(partner, || pongs.load(Acquire) != before)
        };
        // On a slow link a batch holds as many trips as fit in a tenth of the time.
        let (began, mut warmed) = (Instant::now(), 0);
        while warmed == 0 || warmed < WARM_TRIPS && began.elapsed() < allowance / 10 {
            trip()?;
            warmed += 1;
        }
        let (batch, mut halves) = (warmed.min(BATCH), Vec::new());
        while halves.len() * batch < self.flags.trips() && !reading.cut_short {
            let start = Instant::now();
            (0..batch).try_for_each(|_| trip())?;
            halves.push(start.elapsed().as_secs_f64() * 1e6 / (2 * batch) as f64);
            reading.cut_short = began.elapsed() > allowance;
        }
        reading.latency_us = median(&halves);
        Ok(())
    }

    fn warm_up(
        &mut self,
        transfers: &Arc<Transfers>,
        bytes: usize,
        allowance: Duration,
        reading: &mut Reading,
    ) -> Result<(), Fault> {
        let full = Window {
            bytes,
            count: self.flags.window,
        };
        let mut loaded = 0;
        self.shape = pacing::warm_up(full, allowance, |shape| {
            // Untouched memory would be faster to send than any real data.
            if !self.flags.verify && std::mem::replace(&mut loaded, shape.bytes) < shape.bytes {
                self.load(transfers, shape)?;
            }
            let began = Instant::now();
            self.window(transfers, shape).map(|_| began.elapsed())
        })?;
        reading.cut_short |= self.shape != full;
        Ok(())
    }

    fn time(
        &self,
        transfers: &Arc<Transfers>,
        allowance: Duration,
        reading: &mut Reading,
    ) -> Result<(), Fault> {
        let (began, mut timings) = (Instant::now(), Timings::default());
        while !timings.suffice() {
            let start = Instant::now();
            timings.push(self.window(transfers, self.shape)?);
            if began.elapsed() + start.elapsed() > allowance {
                break;
            }
        }
        let Window { bytes, count } = self.shape;
        reading.cut_short |= timings.are_few();
        reading.size = timings.median().map(|seconds| {
            let msgs_per_s = (count * self.flags.threads) as f64 / seconds;
            SizeFigure {
                bytes,
                mb_per_s: msgs_per_s * bytes as f64 / 1e6,
                msgs_per_s,
                window: count,
            }
        });
        Ok(())
    }

    /// Gives every thread new data, and returns its seed.
    fn load(&self, transfers: &Arc<Transfers>, shape: Window) -> farside::Result<u64> {
        let (transfers, seed) = (Arc::clone(transfers), fastrand::u64(..));
        self.pool
            .run_with_caller(move |thread| transfers.load(thread, shape, seed))?;
        Ok(seed)
    }

    /// A window on every thread: the time from the first one's start to the last one's end.
    fn window(&self, transfers: &Arc<Transfers>, shape: Window) -> Result<Duration, Fault> {
        let seed = self
            .flags
            .verify
            .then(|| self.load(transfers, shape))
            .transpose()?;
        let (running, checking) = (Arc::clone(transfers), Arc::clone(transfers));
        let spans = self
            .pool
            .run_with_caller(move |thread| running.run(thread, shape))?;
        if let Some(seed) = seed {
            self.pool
                .run_with_caller(move |thread| checking.check(thread, shape, seed))?;
        }
        let whole = spans
            .into_iter()
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Ok(whole.map_or(Duration::ZERO, |span| span.end - span.start))
    }
}
