//! One rank's half of a pair's measurement.

mod kernel;
mod pacing;
mod surveyor;
mod target;
mod trips;
mod window;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use farside::{Job, launch};
use harness::{
    schema::bw::{Fault, SizeFigure},
    thread_pool::ThreadPool,
};
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use self::{
    kernel::CarrierWatch,
    pacing::{Deliveries, Timings, Window},
    target::MARK,
    window::Transfers,
};
pub use self::{
    kernel::Segments,
    surveyor::{survey, survey_again},
    target::{Buffers, HandlerCounts},
    trips::Trips,
};
use crate::flags::Flags;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Round trips that this rank starts.
    Latency(usize),
    /// The unmeasured windows of this size.
    WarmUp(usize),
    /// The timed windows of the size last warmed up.
    Time,
    /// Windows of this size without a pause, for the whole allowance.
    Stream(usize),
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
    pub trips: Option<Trips>,
    pub segments: Segments,
    pub size: Option<SizeFigure>,
    pub cut_short: bool,
    pub took: Duration,
    /// How much of that time it waited for a processor, and on which it ended.
    pub cpu_wait: Duration,
    pub cpu: usize,
    /// By how much the whole part outlasted its allowance, apart from that wait.
    pub overrun: Duration,
    /// How often the rank's interface has lost its carrier since the start.
    pub link_drops: u32,
    pub fault: Option<Fault>,
}

pub struct Meter {
    job: Job,
    flags: Flags,
    counts: Arc<HandlerCounts>,
    pool: ThreadPool,
    pins_threads: bool,
    carrier: Option<CarrierWatch>,
    /// How many two-rank barriers this rank has entered with each partner.
    barriers: HashMap<usize, u64>,
    /// What the last warm-up found to fit.
    shape: Window,
    is_cut_short: bool,
}

impl Meter {
    /// The calling thread becomes thread 0.
    pub fn new(job: &Job, flags: &Flags, counts: Arc<HandlerCounts>) -> anyhow::Result<Self> {
        let helpers = (1..flags.threads).map(|number| format!("meter-{number}"));
        let (pool, its_job) = (ThreadPool::new(helpers)?, job.clone());
        let binding = flags.common.thread_binding();
        let own_cores = pool.run_with_caller(move |thread| {
            binding.bind(thread)?;
            // Threads are assigned lanes as they first use the job, and these should come first.
            // A failure of some other rank is not theirs to report.
            let _ = its_job.try_poll();
            Ok::<_, farside::Error>(launch::cores().len())
        })?;
        Ok(Self {
            job: job.clone(),
            flags: flags.clone(),
            counts,
            pool,
            pins_threads: own_cores.iter().all(|&cores| cores == 1),
            carrier: job
                .info()
                .interface
                .as_deref()
                .and_then(CarrierWatch::begin),
            barriers: HashMap::new(),
            shape: Window { bytes: 1, count: 1 },
            is_cut_short: false,
        })
    }

    /// The partner must be given the same tasks.
    pub fn perform(&mut self, part: &Part) -> Reading {
        let (mut reading, began) = (Reading::default(), Instant::now());
        if let Err(error) = self.perform_into(part, &mut reading) {
            reading.fault = Some(error.into());
        }
        reading.overrun =
            (began.elapsed()).saturating_sub(part.allowance.saturating_add(reading.cpu_wait));
        reading.link_drops = self.carrier.as_ref().map_or(0, CarrierWatch::drops);
        reading
    }

    fn perform_into(&mut self, part: &Part, reading: &mut Reading) -> farside::Result<()> {
        self.move_to(part.cores.clone());
        self.counts.reset();
        let transfers = Arc::new(Transfers::new(&self.job, &self.flags, part.partner));
        let has_trips = matches!(part.tasks[..], [Task::Latency(_)]);
        let segments = has_trips.then(Segments::now);
        let runtime_before = self.runtime_cpu_time();
        let barrier = self.arrive(part.partner)?;
        self.serve(part.partner, barrier, false)?;
        let (began, delay) = (Instant::now(), kernel::run_delay());
        for &task in &part.tasks {
            // Both ranks enter every barrier, whatever went wrong, or their counts would differ.
            let allowance = part.allowance.saturating_sub(began.elapsed());
            let done = match task {
                _ if reading.fault.is_some() => Ok(()),
                Task::Latency(rank) if rank == part.partner => Ok(()),
                Task::Latency(_) => Ok(self.ping(part.partner, allowance, reading)?),
                _ if !part.drives => Ok(()),
                Task::WarmUp(bytes) => self.warm_up(&transfers, bytes, allowance, reading),
                Task::Stream(bytes) => self.stream(&transfers, bytes, allowance, reading),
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
        // Waiting for the runtime's own threads is part of what is measured.
        let waited = kernel::run_delay().saturating_sub(delay);
        reading.cpu_wait =
            waited.saturating_sub(self.runtime_cpu_time().saturating_sub(runtime_before));
        reading.cpu = rustix::thread::sched_getcpu();
        reading.segments = segments
            .map(|it| Segments::now().since(it))
            .unwrap_or_default();
        Ok(())
    }

    /// Of all threads that do not measure.
    fn runtime_cpu_time(&self) -> Duration {
        let of_thread = |_| Ok::<_, Infallible>(kernel::cpu_time(ClockId::ThreadCPUTime));
        let Ok(measuring) = self.pool.run_with_caller(of_thread);
        kernel::cpu_time(ClockId::ProcessCPUTime).saturating_sub(measuring.into_iter().sum())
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
        let wanted = self.flags.trips();
        let trips = trips::time_trips((&self.job, &self.counts), partner, wanted, allowance)?;
        (reading.trips, reading.cut_short) = (Some(trips), trips.count < wanted);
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
        self.is_cut_short = self.shape != full;
        reading.cut_short |= self.is_cut_short;
        Ok(())
    }

    fn time(
        &self,
        transfers: &Arc<Transfers>,
        allowance: Duration,
        reading: &mut Reading,
    ) -> Result<(), Fault> {
        let (began, mut timings) = (Instant::now(), Timings::default());
        // A few small windows may all fit in a link's burst, so those go on for all the time there is.
        while self.is_cut_short || !timings.suffice() {
            let start = Instant::now();
            timings.push(self.window(transfers, self.shape)?);
            if began.elapsed() + start.elapsed() > allowance {
                break;
            }
        }
        reading.cut_short |= timings.are_few();
        reading.size = timings.median().map(|seconds| self.figure(seconds));
        Ok(())
    }

    /// Only the middle of the time counts, in which all other pairs send too.
    fn stream(
        &mut self,
        transfers: &Arc<Transfers>,
        bytes: usize,
        allowance: Duration,
        reading: &mut Reading,
    ) -> Result<(), Fault> {
        let (began, mut deliveries) = (Instant::now(), Deliveries::default());
        self.warm_up(transfers, bytes, allowance / 4, reading)?;
        deliveries.push(began.elapsed());
        while !deliveries.span(allowance) {
            self.window(transfers, self.shape)?;
            deliveries.push(began.elapsed());
        }
        reading.size = Some(self.figure(deliveries.seconds_for_each()));
        Ok(())
    }

    /// From the seconds that a window takes.
    fn figure(&self, seconds: f64) -> SizeFigure {
        let Window { bytes, count } = self.shape;
        let msgs_per_s = (count * self.flags.threads) as f64 / seconds.max(1e-9);
        SizeFigure {
            bytes,
            mb_per_s: msgs_per_s * bytes as f64 / 1e6,
            msgs_per_s,
            window: count,
        }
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
