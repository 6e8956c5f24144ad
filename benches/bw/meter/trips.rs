//! Round trips of one byte.

use std::{
    sync::atomic::Ordering::Acquire,
    time::{Duration, Instant},
};

use farside::{Job, Result};
use harness::stats::{mean, median, quantile};
use serde::{Deserialize, Serialize};

use super::target::{HandlerCounts, PING};

const WARM_TRIPS: usize = 100;
/// The typical figure is the median of batches of at most this many.
const BATCH: usize = 100;

/// Times are of half a round trip.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Trips {
    pub count: usize,
    pub latency_us: f64,
    pub median_us: f64,
    pub p99_us: f64,
    /// Of the unmeasured trips too.
    pub longest_us: f64,
}

/// Fewer than `wanted` if they outlast the allowance.
pub fn time_trips(
    (job, counts): (&Job, &HandlerCounts),
    partner: usize,
    wanted: usize,
    allowance: Duration,
) -> Result<Trips> {
    let began = Instant::now();
    let (mut halves, mut last) = (Vec::with_capacity(WARM_TRIPS + wanted + BATCH), began);
    let mut trip = |halves: &mut Vec<f64>| {
        let before = counts.pongs.load(Acquire);
        job.request_medium(partner, PING, &[], &[0]).wait()?;
        job.wait_on(partner, || counts.pongs.load(Acquire) != before)?;
        let start = std::mem::replace(&mut last, Instant::now());
        halves.push((last - start).as_secs_f64() * 1e6 / 2.0);
        Ok::<_, farside::Error>(last - began)
    };
    // On a slow link a batch holds as many trips as fit in a tenth of the time.
    while trip(&mut halves)? < allowance / 10 && halves.len() < WARM_TRIPS {}
    let warmed = halves.len();
    while trip(&mut halves)? < allowance && halves.len() < warmed + wanted {}

    let longest_us = halves.iter().copied().fold(0.0, f64::max);
    let timed = &mut halves[warmed..];
    let batches = Vec::from_iter(timed.chunks(warmed.min(BATCH)).filter_map(mean));
    timed.sort_unstable_by(f64::total_cmp);
    Ok(Trips {
        count: timed.len(),
        latency_us: median(&batches).unwrap_or_default(),
        median_us: quantile(timed, 0.5).unwrap_or_default(),
        p99_us: quantile(timed, 0.99).unwrap_or_default(),
        longest_us,
    })
}
