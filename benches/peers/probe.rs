//! Measurements for `compare.py` that no command makes. Start it with `fabric-run -n 2`.
//!
//! It prints `name value unit` lines, as `floors.c` does.

mod bulk;
mod kernels;
mod operations;

use std::{
    fs, hint,
    path::PathBuf,
    sync::atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use crossbeam_utils::CachePadded;
use farside::{Group, Job, Reduction, ReplyId, RequestId};
use harness::stats::median;
use rustix::time::{ClockId, clock_gettime};

const MAX_THREADS: usize = 256;

/// Its argument is the asking thread, which the reply names again.
const PING: RequestId = RequestId::new("ping");
const PONG: ReplyId = ReplyId::new("pong");
/// Its argument is the time at which it was sent.
const STAMP: RequestId = RequestId::new("stamp");

static REPLIES: [CachePadded<AtomicU64>; MAX_THREADS] =
    [const { CachePadded::new(AtomicU64::new(0)) }; MAX_THREADS];
static LONGEST_TRANSIT_NS: AtomicU64 = AtomicU64::new(0);

#[derive(Parser)]
enum Probe {
    /// Threads each send a request and spin, or wait, for their own reply
    Requests {
        #[arg(value_parser = value_parser!(u16).range(1..=MAX_THREADS as i64))]
        threads: u16,
        manner: Manner,
    },
    /// A request and its reply, timed as `floors.c` does
    RoundTrip,
    /// The same after a pause, in which both ranks have gone to sleep
    Sleeper,
    /// How long two messages take to arrive when their sender then computes
    Stragglers,
    /// The processor time of an idle rank after traffic, and its memory
    Footprint,
    /// A barrier, and all-reduces of one and of many numbers, on any number of ranks
    Collectives,
    /// Broadcast, all-reduce, all-gather and all-to-all of so many bytes, or without any one large message
    Bulk { sizes: Vec<usize> },
    /// Sample sort and conjugate gradient
    Programs,
    /// A histogram and an index-gather
    Updates,
    /// A short and a long put, each waited for, as `shmem.c` makes them
    Puts,
    /// A stream of typed one-way messages
    Typed,
    /// Operations to count. The ranks take turns through a socket that they make at this path
    Turns {
        operation: operations::Operation,
        socket: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Manner {
    Spin,
    Wait,
}

fn main() -> Result<()> {
    let probe = Probe::parse();
    let job = operations::register(kernels::register(Job::builder()))
        .fallback(false)
        .on_bulk(bulk::DELIVER, |_, (), _| {})
        .on_request(PING, |_, message, reply| {
            // A reply fails only if its peer has, and the barrier reports that.
            let _ = reply.short(PONG, message.args());
        })
        .on_reply(PONG, |_, message| {
            REPLIES[message.args()[0] as usize].fetch_add(1, Release);
        })
        .on_request(STAMP, |_, message, _| {
            let transit = nanoseconds(ClockId::Monotonic) - message.args()[0];
            LONGEST_TRANSIT_NS.fetch_max(transit, Relaxed);
        })
        .start()?;
    ensure!(job.size() >= 2, "start it with `fabric-run -n 2`");
    job.barrier().wait()?;
    match probe {
        Probe::Requests { threads, manner } if job.rank() == 0 => {
            requests(&job, threads.into(), manner)?;
        }
        Probe::RoundTrip if job.rank() == 0 => round_trips(&job)?,
        Probe::Sleeper if job.rank() == 0 => sleeper(&job)?,
        Probe::Requests { .. } | Probe::RoundTrip | Probe::Sleeper => {}
        Probe::Stragglers => stragglers(&job)?,
        Probe::Footprint => footprint(&job)?,
        Probe::Collectives => collectives(&job)?,
        Probe::Bulk { sizes } if sizes.is_empty() => bulk::message(&job)?,
        Probe::Bulk { sizes } => bulk::collectives(&job, &sizes)?,
        Probe::Programs => kernels::programs(&job)?,
        Probe::Updates => kernels::updates(&job)?,
        Probe::Puts => puts(&job)?,
        Probe::Typed => operations::time_typed(&job)?,
        Probe::Turns { operation, socket } => operations::take_turns(&job, operation, &socket)?,
    }
    job.barrier().wait()?;
    Ok(job.finish().wait()?)
}

/// The monotonic clock is the same for all ranks on a host.
fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn round_trip(job: &Job, thread: usize, manner: Manner) -> farside::Result<()> {
    let before = REPLIES[thread].load(Relaxed);
    let answered = || REPLIES[thread].load(Acquire) > before;
    let peer = job.rank() ^ 1;
    job.request_short(peer, PING, &[thread as u64]).wait()?;
    match manner {
        Manner::Wait => job.wait_until(answered)?,
        Manner::Spin => {
            while !answered() {
                job.poll()?;
            }
        }
    }
    Ok(())
}

fn round_trips(job: &Job) -> Result<()> {
    let batch = |_| {
        let began = Instant::now();
        (0..1000).try_for_each(|_| round_trip(job, 0, Manner::Wait))?;
        Ok(began.elapsed().as_secs_f64() * 1e3)
    };
    let batches_us = (0..21).map(batch).collect::<Result<Vec<_>>>()?;
    let us = median(&batches_us).context("no batch")?;
    println!("roundtrip {us:.3} us");
    Ok(())
}

fn puts(job: &Job) -> Result<()> {
    let (segment, data) = (job.alloc::<u8>(1 << 20).wait()?, vec![1; 1 << 20]);
    let lengths = [("put", 8), ("long_put", data.len())];
    for (name, len) in lengths.into_iter().filter(|_| job.rank() == 0) {
        for rounds in (4..32).map(|power| 1_u32 << power) {
            let began = Instant::now();
            (0..rounds).try_for_each(|_| segment.at(1).put(0, &data[..len]).wait())?;
            let seconds = began.elapsed().as_secs_f64();
            if seconds > 0.2 {
                println!("{name} {} us", 1e6 * seconds / f64::from(rounds));
                break;
            }
        }
    }
    Ok(())
}

fn sleeper(job: &Job) -> Result<()> {
    let mut dice = fastrand::Rng::with_seed(1);
    let after_a_pause = |_| {
        thread::sleep(Duration::from_micros(dice.u64(50_000..100_000)));
        let began = Instant::now();
        round_trip(job, 0, Manner::Wait)?;
        Ok(began.elapsed().as_secs_f64() * 1e3)
    };
    let mut times_ms = (0..50).map(after_a_pause).collect::<Result<Vec<_>>>()?;
    times_ms.sort_by(f64::total_cmp);
    println!("median {:.3} ms\np90 {:.3} ms", times_ms[25], times_ms[45]);
    Ok(())
}

fn requests(job: &Job, threads: usize, manner: Manner) -> Result<()> {
    let stop = &AtomicBool::new(false);
    let counts = || -> Vec<u64> { REPLIES[..threads].iter().map(|n| n.load(Relaxed)).collect() };
    let (before, after, elapsed) = thread::scope(|scope| {
        let ask = |thread| {
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    round_trip(job, thread, manner)?;
                }
                farside::Result::<()>::Ok(())
            })
        };
        let askers: Vec<_> = (0..threads).map(ask).collect();
        thread::sleep(Duration::from_millis(200));
        let (began, before) = (Instant::now(), counts());
        thread::sleep(Duration::from_secs(1));
        let measured = (before, counts(), began.elapsed());
        stop.store(true, Relaxed);
        let mut outcomes = askers.into_iter().map(|asker| asker.join());
        (outcomes.try_for_each(|outcome| outcome.expect("it does not panic"))).map(|()| measured)
    })?;
    let each = || after.iter().zip(&before).map(|(end, start)| end - start);
    let total = each().sum::<u64>() as f64;
    let least = each().min().unwrap_or(0) as f64;
    println!("rate {:.0} /s", total / elapsed.as_secs_f64());
    println!("least_share {:.3} shares", least * threads as f64 / total);
    Ok(())
}

fn stragglers(job: &Job) -> Result<()> {
    const ROUNDS: usize = 11;
    const COMPUTING: Duration = Duration::from_millis(100);
    let mut transits_ms = Vec::new();
    for _ in 0..ROUNDS {
        if job.rank() == 0 {
            for _ in 0..2 {
                drop(job.request_short(1, STAMP, &[nanoseconds(ClockId::Monotonic)]));
            }
            let end = Instant::now() + COMPUTING;
            while Instant::now() < end {
                hint::spin_loop();
            }
        }
        job.quiesce().wait()?;
        transits_ms.push(LONGEST_TRANSIT_NS.swap(0, Relaxed) as f64 / 1e6);
        job.barrier().wait()?;
    }
    if let (1, Some(transit)) = (job.rank(), median(&transits_ms)) {
        println!("transit {transit:.3} ms");
    }
    Ok(())
}

fn footprint(job: &Job) -> Result<()> {
    const SEGMENT: usize = 1 << 20;
    let segment = job.alloc::<u8>(SEGMENT).wait()?;
    let remote = segment.at(job.rank() ^ 1);
    for _ in 0..20 {
        let mut window = Group::new();
        (0..25).for_each(|_| window.push(remote.put_from(0, &segment, 0..SEGMENT)));
        (0..4096).for_each(|offset| window.push(remote.put(offset, &[1])));
        window.wait()?;
        (0..100).try_for_each(|_| round_trip(job, 0, Manner::Wait))?;
    }
    job.barrier().wait()?;

    // Rank 0 is idle outside the library, and rank 1 inside it.
    let (began, used_before) = (Instant::now(), nanoseconds(ClockId::ProcessCPUTime));
    if job.rank() == 0 {
        thread::sleep(Duration::from_secs(2));
    }
    job.barrier().wait()?;
    let used = nanoseconds(ClockId::ProcessCPUTime) - used_before;
    let percent = 100.0 * used as f64 / began.elapsed().as_nanos() as f64;
    let name = ["sleeping", "waiting"][job.rank()];
    println!("{name}_cpu {percent:.3} %");
    let beside_segment = status_bytes("VmHWM:")? - SEGMENT as f64;
    println!("{name}_memory {:.1} MB", beside_segment / 1e6);
    Ok(())
}

/// The same batches as in `mpi.c`.
fn collectives(job: &Job) -> Result<()> {
    const BATCHES: usize = 21;
    let (world, many) = (job.world(), vec![1.0; (1 << 20) / size_of::<f64>()]);
    let sum = |data: &[f64]| world.all_reduce(data, Reduction::sum()).wait().map(drop);
    let time = |name: &str, steps: u32, step: &dyn Fn() -> farside::Result<()>| {
        let batch = |_| {
            let began = Instant::now();
            (0..steps).try_for_each(|_| step())?;
            Ok(began.elapsed().as_secs_f64() * 1e6 / f64::from(steps))
        };
        let batches_us = (0..=BATCHES).map(batch).collect::<Result<Vec<_>>>()?;
        if let (0, Some(us)) = (job.rank(), median(&batches_us[1..])) {
            println!("{name} {us:.3} us");
        }
        anyhow::Ok(())
    };
    time("barrier", 100, &|| world.barrier().wait())?;
    let team = world.split(0, job.rank()).wait()?;
    time("team_barrier", 100, &|| team.barrier().wait())?;
    time("all_reduce_8B", 100, &|| sum(&many[..1]))?;
    time("all_reduce_1MiB", 2, &|| sum(&many))
}

/// A size in this process's status.
fn status_bytes(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.context("no such field")?.trim_end_matches("kB").trim();
    Ok(kibibytes.parse::<f64>()? * 1024.0)
}
