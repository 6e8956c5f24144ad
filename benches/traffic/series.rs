//! The samples of one size, and their statistics across the ranks.

use std::collections::VecDeque;

use harness::{
    schema::traffic::{SampleRow, SizeSummary},
    stats::{mean, median, quantile},
};

use crate::{catalogue::PatternKind, flags::Flags};

/// What each rank hands in. NaN stands for a time that it did not take.
pub struct Times<'a> {
    /// Rank after rank: the seconds of its newest samples, and last their sum over all samples.
    pub by_rank: &'a [f64],
    pub ranks: usize,
    /// How many samples of this size have been measured.
    pub measured: u64,
}

pub struct Series {
    flags: Flags,
    size: usize,
    /// The newest samples.
    rows: VecDeque<SampleRow>,
    measured: u64,
    /// Each rank's seconds in all samples.
    totals: Vec<f64>,
}

impl Series {
    pub fn new(flags: &Flags, size: usize) -> Self {
        Self {
            flags: flags.clone(),
            size,
            rows: VecDeque::new(),
            measured: 0,
            totals: Vec::new(),
        }
    }

    pub fn rows(&self) -> &VecDeque<SampleRow> {
        &self.rows
    }

    pub fn measured(&self) -> u64 {
        self.measured
    }

    pub fn add(&mut self, times: &Times) {
        let (flags, count) = (&self.flags, times.by_rank.len() / times.ranks - 1);
        let column = |index: usize| times.by_rank.iter().skip(index).step_by(count + 1).copied();
        let (bytes, root) = (flags.bytes(self.size), flags.root(times.ranks));
        let gigabits = (bytes.unwrap_or(0) * flags.granularity()) as f64 * 8e-9;
        self.measured = times.measured;
        self.totals = column(count).collect();
        for (index, sample) in (times.measured - count as u64..times.measured).enumerate() {
            let across: Vec<_> = column(index).filter(|time| !time.is_nan()).collect();
            let main_s = times.by_rank[root * (count + 1) + index];
            if self.rows.len() == flags.max_samples as usize {
                self.rows.pop_front();
            }
            self.rows.push_back(SampleRow {
                pattern: flags.pattern.name.into(),
                bytes,
                sample,
                mean_s: mean(&across).unwrap_or(main_s),
                min_s: across.iter().copied().fold(main_s, f64::min),
                max_s: across.iter().copied().fold(main_s, f64::max),
                median_s: median(&across).unwrap_or(main_s),
                main_s,
                gbit_per_s: (flags.pattern.kind == PatternKind::PingPong)
                    .then_some(gigabits / main_s),
            });
        }
    }

    /// `None` before the first sample.
    pub fn summary(&self) -> Option<SizeSummary> {
        let mut slowest = Vec::from_iter(self.rows.iter().map(|row| row.max_s));
        slowest.sort_unstable_by(f64::total_cmp);
        let each_us = |sample_s: f64| sample_s * 1e6 / self.flags.granularity() as f64;
        let totals = self.totals.iter().filter(|total| !total.is_nan());
        let means = Vec::from_iter(totals.map(|total| each_us(total / self.measured as f64)));
        let median_s = quantile(&slowest, 0.5)?;
        let bytes_per_sample = self.flags.bytes_per_sample(self.size, self.totals.len());
        Some(SizeSummary {
            bytes: self.flags.bytes(self.size),
            bytes_per_sample,
            samples: self.measured,
            mean_us: mean(&means)?,
            min_us: means.iter().copied().reduce(f64::min)?,
            max_us: means.iter().copied().reduce(f64::max)?,
            median_us: each_us(median_s),
            p90_us: each_us(quantile(&slowest, 0.9)?),
            p99_us: each_us(quantile(&slowest, 0.99)?),
            mb_per_s: bytes_per_sample.map(|bytes| bytes as f64 / 1e6 / median_s),
        })
    }
}
