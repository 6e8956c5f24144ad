//! The behaviours over and over, each beside the model's threads, while memory must stay flat.
//!
//! `make soak` runs it for ten minutes, and `make soak SOAK_SECONDS=60` for less.
#![cfg(target_env = "gnu")]
#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{env, fs};

use farside::Job;

use crate::model::beside_random_operations;
use crate::setup::MIXED;
use crate::support::Checked;
use crate::{BEHAVIOURS, lifecycle};

/// Behaviours that set a state, leak on purpose, count all traffic, or stop a rank.
const UNFIT: [&str; 11] = [
    "a_handler_may_touch_its_own_memory",
    "state_is_set_once",
    "handles_leaked",
    "a_segment_dropped",
    "counters_follow",
    "steady_traffic",
    "a_burst_shares",
    "a_hundred_thousand",
    "a_stalled_receiver",
    "a_long_does_not_wait",
    "random_operations",
];

/// Resident memory takes this many cycles to level off, so even the shortest run has more.
const WARM_UP_CYCLES: usize = 6;
const FEWEST_CYCLES: usize = WARM_UP_CYCLES * 3 / 2;

/// Each of these is counted after every cycle, and may rise by its slack.
const GAUGES: [Gauge; 5] = [
    Gauge {
        name: "KiB allocated",
        read: allocated,
        slack: 8 << 10,
    },
    Gauge {
        name: "KiB resident",
        read: resident,
        slack: 16 << 10,
    },
    Gauge {
        name: "threads",
        read: || status("Threads:"),
        slack: 4,
    },
    Gauge {
        name: "descriptors",
        read: || fs::read_dir("/proc/self/fd").unwrap().count(),
        slack: 8,
    },
    Gauge {
        name: "mappings",
        read: || {
            fs::read_to_string("/proc/self/maps")
                .unwrap()
                .lines()
                .count()
        },
        slack: 48,
    },
];

struct Gauge {
    name: &'static str,
    read: fn() -> usize,
    slack: usize,
}

/// What Rust and libfabric have from `malloc`.
fn allocated() -> usize {
    // SAFETY: it takes no arguments, and locks each arena as it counts.
    let heap = unsafe { libc::mallinfo() };
    (heap.uordblks as usize + heap.hblkhd as usize) >> 10
}

/// Without the free pages that `malloc` keeps. New threads go round its arenas, and each arena
/// holds on to the most that it ever needed.
fn resident() -> usize {
    // SAFETY: it gives back only pages that nothing has allocated.
    unsafe { libc::malloc_trim(0) };
    status("VmRSS:")
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != field);
    words.nth(1).unwrap().parse().unwrap()
}

#[test]
#[ignore = "`make soak` runs it"]
fn mixed_operations_stay_right_in_flat_memory() {
    let seconds = env::var("SOAK_SECONDS").map_or(600, |seconds| {
        seconds.parse().expect("SOAK_SECONDS is a whole number")
    });
    let duration = Duration::from_secs(seconds);
    let ranks = MIXED.ranks().deadline(duration + Duration::from_secs(180));
    MIXED.run(ranks, || {
        let job = crate::start(MIXED.builder())?;
        MIXED.confirm(&job);
        let readings = cycle_for(&job, duration)?;
        judge(&job, &readings);
        lifecycle::finishing_delivers_what_was_sent_and_ends_everything(&job)
    });
}

/// Returns the gauges' readings after each cycle.
fn cycle_for(job: &Job, duration: Duration) -> Checked<Vec<[usize; GAUGES.len()]>> {
    let all = BEHAVIOURS.iter().copied().flatten();
    let fit = all.filter(|(name, _)| !UNFIT.iter().any(|unfit| name.contains(unfit)));
    let (began, mut seeds, mut readings) = (Instant::now(), 0.., Vec::new());
    loop {
        for ((_, behaviour), seed) in fit.clone().zip(&mut seeds) {
            beside_random_operations(job, seed, *behaviour)?;
            job.quiesce().wait()?;
        }
        readings.push(GAUGES.map(|gauge| (gauge.read)()));
        let is_over = began.elapsed() >= duration && readings.len() >= FEWEST_CYCLES;
        if job.world().broadcast(0, &[u8::from(is_over)]).wait()? == [1] {
            return Ok(readings);
        }
    }
}

/// The least of the last third must be near the most of the first, so that one spike decides nothing.
fn judge(job: &Job, readings: &[[usize; GAUGES.len()]]) {
    let (cycles, done) = (readings.len(), job.counters());
    let operations = done.messages_sent + done.puts + done.gets + done.atomics;
    println!("{cycles} cycles, {operations} operations");
    let early = &readings[..(cycles / 3).max(WARM_UP_CYCLES)];
    let late = &readings[cycles - cycles / 3..];
    for (index, Gauge { name, slack, .. }) in GAUGES.into_iter().enumerate() {
        let course = readings.iter().step_by(cycles.div_ceil(20));
        let course: Vec<_> = course.map(|all| all[index]).collect();
        println!("    {name}: {course:?}");
        let early = early.iter().map(|all| all[index]).max().unwrap();
        let late = late.iter().map(|all| all[index]).min().unwrap();
        assert!(late <= early + slack, "{name} rose from {early} to {late}");
    }
    assert_eq!(done.packets_dropped, 0);
}
