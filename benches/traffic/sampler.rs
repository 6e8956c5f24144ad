//! Rounds, bursts and pauses: when samples are taken, and how the ranks agree to stop.

use std::{
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use farside::{Reduction, Team};
use fastrand::Rng;
use harness::{RESULT_WRITERS, Run, lock};

use crate::{
    catalogue::PatternKind, flags::Flags, log::CheckerLog, results::Measurements, series::Times,
};

/// What scripts wait for before they start a victim.
pub const SENDING: &str = "fabric-traffic: sending";

/// How long times may stay with their ranks, and a request to stop go unnoticed.
const LAG: Duration = Duration::from_millis(50);

/// One rank's part in a pattern.
pub trait Traffic {
    /// Goes on to a size. The next sample is filled anew.
    fn set_size(&mut self, size: usize);

    /// Makes the data that a sample sends.
    fn fill(&mut self, sample: u64) -> Result<()>;

    /// Takes a sample. None if this rank only answers.
    fn run(&mut self, after_barrier: bool) -> Result<Option<Duration>>;

    /// Checks the data that a sample has brought.
    fn check(&mut self, sample: u64) -> Result<()>;
}

pub struct Sampler<'a> {
    flags: &'a Flags,
    run: &'a Run,
    measurements: &'a Mutex<Measurements>,
    told_to_stop: &'a AtomicBool,
    world: Team,
    root: usize,
    log: Option<CheckerLog>,
    /// Samples taken at all sizes, warm-up included.
    taken: u64,
    /// The samples of this size that count, and this rank's seconds in them.
    measured: u64,
    total_s: f64,
    is_filled: bool,
    /// This rank's newest times that the writers do not have yet, in seconds. NaN stands for none.
    times: VecDeque<f64>,
    handed_in_at: Instant,
    /// How long the last sample took here.
    pace: Option<Duration>,
    /// Samples still to take before the next barrier.
    unbroken: u32,
}

impl<'a> Sampler<'a> {
    pub fn new(
        flags: &'a Flags,
        run: &'a Run,
        measurements: &'a Mutex<Measurements>,
        told_to_stop: &'a AtomicBool,
    ) -> Result<Self> {
        let world = run.job().world();
        let keeps_log = flags.pattern.kind == PatternKind::Checker && world.rank() == 0;
        Ok(Self {
            flags,
            run,
            measurements,
            told_to_stop,
            root: flags.root(world.size()),
            log: (keeps_log.then(|| CheckerLog::open(flags.log.as_deref(), run.console())))
                .transpose()?,
            world,
            taken: 0,
            measured: 0,
            total_s: 0.0,
            is_filled: false,
            times: VecDeque::new(),
            handed_in_at: Instant::now(),
            pace: None,
            unbroken: 0,
        })
    }

    pub fn take_samples(mut self, traffic: &mut dyn Traffic) -> Result<()> {
        let (flags, console) = (self.flags, self.run.console());
        if !flags.endless {
            let rounds = flags.sizes().iter().map(|&size| self.rounds(size));
            console.start_progress(rounds.fold(0, u64::saturating_add), "rounds");
        }
        // All ranks draw the same lengths.
        let mut random = Rng::with_seed(flags.seed);
        for &size in flags.sizes() {
            traffic.set_size(size);
            (self.measured, self.total_s, self.is_filled) = (0, 0.0, false);
            (self.pace, self.unbroken) = (None, 0);
            lock(self.measurements).begin_size(size);
            let is_whole = self.take_rounds(traffic, self.rounds(size), &mut random)?;
            if !is_whole && !flags.endless {
                self.run.mark_partial();
            }
            self.gather_times()?;
            lock(self.measurements).end_size(console);
            if !is_whole {
                break;
            }
        }
        Ok(())
    }

    fn rounds(&self, size: usize) -> u64 {
        match self.flags.endless {
            true => u64::MAX,
            false => self.flags.warmup.saturating_add(self.flags.iters(size)),
        }
    }

    /// The rounds of one size. False if the ranks have agreed to stop.
    fn take_rounds(
        &mut self,
        traffic: &mut dyn Traffic,
        rounds: u64,
        random: &mut Rng,
    ) -> Result<bool> {
        let flags = self.flags;
        let mut draw = |mean, at_random| match at_random {
            true => exponential(mean, random),
            false => mean,
        };
        for round in 0..rounds {
            if self.taken > 0 && !flags.pause.is_zero() {
                self.rest(draw(flags.pause, flags.random_pause))?;
            }
            let length = draw(flags.burst, flags.random_burst);
            if !self.burst(traffic, length, round >= flags.warmup)? {
                return Ok(false);
            }
            self.run.console().advance(1);
        }
        Ok(true)
    }

    /// One round. False if the ranks have agreed to stop.
    fn burst(&mut self, traffic: &mut dyn Traffic, length: Duration, counts: bool) -> Result<bool> {
        let mut began = None;
        loop {
            if !self.is_filled {
                traffic.fill(self.taken)?;
                self.is_filled = !self.flags.verifies();
            }
            let after_barrier = self.unbroken == 0;
            if !after_barrier {
                self.unbroken -= 1;
            } else if !self.barrier()? {
                return Ok(false);
            }
            let began = *began.get_or_insert_with(Instant::now);
            self.sample(traffic, after_barrier, counts)?;
            if length.is_zero() {
                return Ok(true);
            }
            let is_over = [u8::from(began.elapsed() >= length)];
            if self.world.broadcast(self.root, &is_over).wait()? == [1] {
                return Ok(true);
            }
        }
    }

    fn sample(
        &mut self,
        traffic: &mut dyn Traffic,
        after_barrier: bool,
        counts: bool,
    ) -> Result<()> {
        self.pace = traffic.run(after_barrier)?;
        if let Some(log) = &mut self.log {
            log.record(self.taken, self.pace.unwrap_or_default())?;
        }
        if self.flags.verifies() {
            let rank = self.world.rank();
            (traffic.check(self.taken)).with_context(|| format!("on rank {rank}"))?;
        }
        if counts {
            if self.times.len() == self.flags.max_samples as usize {
                self.times.pop_front();
            }
            let seconds = self.pace.map_or(f64::NAN, |time| time.as_secs_f64());
            self.times.push_back(seconds);
            self.total_s += seconds;
            self.measured += 1;
        }
        self.taken += 1;
        if self.taken == 1 {
            self.world.barrier().wait()?;
            self.run.console().note(SENDING);
        }
        Ok(())
    }

    /// The barrier before a sample, which is also a vote to stop or gather times. False to stop.
    fn barrier(&mut self) -> Result<bool> {
        loop {
            let votes = [
                u32::from(self.wants_to_stop()),
                u32::from(self.handed_in_at.elapsed() >= LAG && !self.times.is_empty()),
                self.samples_without_barrier(),
            ];
            let agreed = self.world.all_reduce(&votes, Reduction::max()).wait()?;
            let (stop, gather) = (agreed[0] > 0, agreed[1] > 0);
            if stop || !gather {
                self.unbroken = agreed[2];
                return Ok(!stop);
            }
            // Ranks leave a gather at different times, so another barrier follows.
            self.gather_times()?;
        }
    }

    /// A plain ping-pong keeps itself in step, and needs a barrier only to gather times or stop.
    fn samples_without_barrier(&self) -> u32 {
        let flags = self.flags;
        let is_plain = flags.burst.is_zero() && flags.pause.is_zero() && !flags.verifies();
        match self.pace {
            Some(half_trip) if is_plain && flags.pattern.kind == PatternKind::PingPong => {
                // The limit keeps a sudden slowing from delaying a stop for long.
                LAG.div_duration_f64(4 * half_trip).min(200.0) as u32
            }
            _ => 0,
        }
    }

    fn wants_to_stop(&self) -> bool {
        self.told_to_stop.load(Relaxed) || self.run.out_of_time()
    }

    fn rest(&mut self, pause: Duration) -> Result<()> {
        let end = Instant::now() + pause;
        if pause >= LAG {
            self.gather_times()?;
        }
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.wants_to_stop()
        {
            thread::sleep(left.min(LAG));
            // A lost rank ends the pause.
            self.run.job().poll()?;
        }
        Ok(())
    }

    /// Brings all ranks' times to those that may have to print them.
    fn gather_times(&mut self) -> Result<()> {
        let times: Vec<f64> = self.times.drain(..).chain([self.total_s]).collect();
        let writers = RESULT_WRITERS
            .into_iter()
            .filter(|&it| it < self.world.size());
        let gathers: Vec<_> = writers.map(|it| self.world.gather(it, &times)).collect();
        for gather in gathers {
            if let Some(all) = gather.wait()? {
                let times = Times {
                    by_rank: &all,
                    ranks: self.world.size(),
                    measured: self.measured,
                };
                lock(self.measurements).add(&times, self.taken);
            }
        }
        self.handed_in_at = Instant::now();
        Ok(())
    }
}

fn exponential(mean: Duration, random: &mut Rng) -> Duration {
    mean.mul_f64((1.0 - random.f64()).ln().abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_lengths_are_exponential_with_the_mean_given() {
        let (mean, mut random) = (Duration::from_millis(10), Rng::with_seed(1));
        let draws: Vec<_> = (0..20_000)
            .map(|_| exponential(mean, &mut random))
            .collect();
        let average = draws.iter().sum::<Duration>() / 20_000;
        assert!((average.div_duration_f64(mean) - 1.0).abs() < 0.03);
        let above = draws.iter().filter(|&&draw| draw > mean).count() as f64 / 20_000.0;
        assert!((above - (-1.0_f64).exp()).abs() < 0.015);
    }
}
