//! The steps that measure a pair, and the rows that their readings make.

use std::time::Duration;

use harness::{metric::Metric, schema::bw::Fault};

use super::binding::PairBinding;
use crate::{
    flags::{Flags, Operation},
    meter::{Part, Reading, Segments, Task},
    row::{CpuWait, Pair, QUIET_CPU, Row},
};

/// The share of a pair's time that latency may take, if bandwidth follows.
const LATENCY_SHARE: f64 = 1.0 / 3.0;

/// A trip has stalled if it took this many times the median, and at least so many microseconds.
const STALL_FACTOR: f64 = 20.0;
const LEAST_STALL_US: f64 = 500.0;

/// What the pairs of a batch do between two barriers.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Latency {
        /// From the pair's destination, as `--bidir` also needs.
        backwards: bool,
        share: f64,
    },
    Bandwidth {
        bytes: usize,
        warms: bool,
        times: bool,
        /// The sizes that share the pair's remaining time, this one included.
        sizes_left: usize,
    },
    /// Of a bisection, for the pair's whole time.
    Stream { bytes: usize },
}

/// A pair that is `alone` needs no barrier between warming up and timing.
pub fn steps(flags: &Flags, metrics: &[Metric], alone: bool) -> Vec<Step> {
    let mut steps = Vec::new();
    if metrics.contains(&Metric::Latency) {
        let ways = &[false, true][..1 + usize::from(flags.bidir)];
        let share = if metrics.len() > 1 {
            LATENCY_SHARE
        } else {
            1.0
        } / ways.len() as f64;
        steps.extend(
            ways.iter()
                .map(|&backwards| Step::Latency { backwards, share }),
        );
    }
    if metrics.contains(&Metric::Bandwidth) {
        let sizes = flags.sizes();
        let phases: &[_] = if alone {
            &[(true, true)]
        } else {
            &[(true, false), (false, true)]
        };
        for (index, &bytes) in sizes.iter().enumerate() {
            let sizes_left = sizes.len() - index;
            steps.extend(phases.iter().map(|&(warms, times)| Step::Bandwidth {
                bytes,
                warms,
                times,
                sizes_left,
            }));
        }
    }
    steps
}

/// A pair that is being measured.
pub struct PairRun<'a> {
    flags: &'a Flags,
    binding: PairBinding,
    time_left: Duration,
    /// By metric and end: the time that it waited for a processor, and that it measured.
    cpu_times: [[(Duration, Duration); 2]; 2],
    /// One for each direction that is measured.
    pub rows: Vec<(Pair, Row)>,
}

impl<'a> PairRun<'a> {
    pub fn new(
        flags: &'a Flags,
        binding: PairBinding,
        directions: impl Iterator<Item = Pair>,
    ) -> Self {
        let rows = directions.map(|pair| (pair, Row::default())).collect();
        Self {
            flags,
            binding,
            time_left: flags.pair_time,
            cpu_times: Default::default(),
            rows,
        }
    }

    pub fn pair(&self) -> Pair {
        self.binding.pair
    }

    pub fn has_fault(&self) -> bool {
        self.rows.iter().any(|(_, row)| row.fault.is_some())
    }

    /// The pair as seen from each of its ranks: the source, then the destination.
    fn views(&self) -> [Pair; 2] {
        [self.pair(), self.pair().reversed()]
    }

    /// Which way data flows when `view.src` starts the transfers.
    fn flow(&self, view: Pair) -> Pair {
        match self.flags.op {
            Operation::Get => view.reversed(),
            Operation::Put | Operation::Am => view,
        }
    }

    pub fn parts(&self, step: Step) -> [Part; 2] {
        let (tasks, allowance) = match step {
            Step::Latency { backwards, share } => {
                let starter = self.views()[usize::from(backwards)].src;
                (
                    vec![Task::Latency(starter)],
                    self.flags.pair_time.mul_f64(share),
                )
            }
            Step::Stream { bytes } => (vec![Task::Stream(bytes)], self.flags.pair_time),
            Step::Bandwidth {
                bytes,
                warms,
                times,
                sizes_left,
            } => {
                let tasks = [
                    warms.then_some(Task::WarmUp(bytes)),
                    times.then_some(Task::Time),
                ];
                // One stall must not leave the later sizes with no time at all.
                let least = self.flags.pair_time / (2 * self.flags.sizes().len()) as u32;
                (
                    tasks.into_iter().flatten().collect(),
                    least.max(self.time_left / sizes_left as u32),
                )
            }
        };
        [0, 1].map(|end| {
            let view = self.views()[end];
            Part {
                partner: view.dst,
                cores: self.binding.cores[end].clone(),
                drives: self.flags.bidir || self.flow(view) == self.pair(),
                tasks: tasks.clone(),
                allowance,
            }
        })
    }

    /// Takes the readings of a step, in the order of [`Self::parts`].
    pub fn absorb(&mut self, step: Step, readings: Vec<Reading>) {
        let took = readings.iter().map(|reading| reading.took).max();
        self.time_left = self.time_left.saturating_sub(took.unwrap_or_default());
        let metric = match step {
            Step::Latency { .. } => Metric::Latency,
            Step::Bandwidth { .. } | Step::Stream { .. } => Metric::Bandwidth,
        };
        let cpu_wait = self.count_cpu_wait(metric, &readings);
        let resent = readings.iter().map(|it| it.segments.resent).sum();
        for (view, reading) in self.views().into_iter().zip(readings) {
            let direction = match metric {
                Metric::Latency => view,
                Metric::Bandwidth => self.flow(view),
            };
            for (pair, row) in &mut self.rows {
                row.cpu_waits[metric as usize] = cpu_wait;
                row.overrun_s = row.overrun_s.max(reading.overrun.as_secs_f32());
                if *pair == direction {
                    add_trips(row, &reading, resent);
                    add(row, step, &reading);
                } else if let Some(fault @ Fault::Unreachable(_)) = &reading.fault {
                    row.fault.get_or_insert(fault.clone());
                }
            }
        }
    }

    fn count_cpu_wait(&mut self, metric: Metric, readings: &[Reading]) -> CpuWait {
        let (ranks, mut worst) = (self.pair().ranks(), CpuWait::default());
        for (end, reading) in readings.iter().enumerate().take(2) {
            let (waited, took) = &mut self.cpu_times[metric as usize][end];
            (*waited, *took) = (*waited + reading.cpu_wait, *took + reading.took);
            let share = waited.div_duration_f32(Duration::from_micros(1).max(*took));
            if share > worst.share {
                worst = CpuWait {
                    share: share.min(1.0),
                    rank: ranks[end] as u32,
                    cpu: reading.cpu as u32,
                };
            }
        }
        worst
    }
}

/// One small message at a time congests nothing, so what is sent again during round trips was lost.
/// TCP counts for a whole host, so a trip must have stalled too. Other networks show only the tail.
fn add_trips(row: &mut Row, reading: &Reading, resent_by_both: u64) {
    let Some(trips) = reading.trips else {
        return;
    };
    let is_stall = |half_us: f64| half_us > LEAST_STALL_US.max(STALL_FACTOR * trips.median_us);
    let Segments { sent, resent } = reading.segments;
    let is_tcp = sent >= trips.count as u64;
    (row.latency_us, row.p99_us) = (Some(trips.latency_us), Some(trips.p99_us));
    row.retransmitted = is_tcp.then(|| resent as f64 / sent as f64);
    row.is_lossy = match is_tcp {
        true => resent_by_both > 0 && is_stall(trips.longest_us),
        false => is_stall(trips.p99_us) && row.cpu_wait(Metric::Latency).share < QUIET_CPU,
    };
}

fn add(row: &mut Row, step: Step, reading: &Reading) {
    row.fault = row.fault.take().or(reading.fault.clone());
    row.cut_short |= reading.cut_short;
    row.is_reduced |= reading.cut_short && !matches!(step, Step::Latency { .. });
    if let (Step::Stream { .. }, Some(size)) = (step, reading.size) {
        row.mb_per_s = Some(size.mb_per_s);
    }
    if let (
        Step::Bandwidth {
            bytes, sizes_left, ..
        },
        Some(size),
        None,
    ) = (step, reading.size, &row.fault)
    {
        // Where not even one transfer of a size fits, a smaller one is better than no figure.
        if size.bytes == bytes || row.by_size.is_empty() {
            row.by_size.push(size);
        }
        if sizes_left == 1 {
            row.sum_up_sizes();
        }
    }
}
