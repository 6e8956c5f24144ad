//! Whole programs: two of the examples, as `kernels.c` has them for MPI, and a histogram and an
//! index-gather, through an array and packed by hand.

#[expect(dead_code, reason = "only its solver is timed")]
#[path = "../../runtime/examples/conjugate_gradient.rs"]
mod conjugate_gradient;
#[expect(dead_code, reason = "only its sort is timed")]
#[path = "../../runtime/examples/sample_sort.rs"]
mod sample_sort;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use farside::{
    Array, Builder, Distribution, Job, MAX_MEDIUM, Mailbox, Reduction, ReplyId, RequestId,
    UniqueSegment,
};
use harness::stats::median;

const KEYS_PER_RANK: usize = 1 << 21;
const GRID_WIDTH: usize = 512;
const ROWS_PER_RANK: usize = 64;
const SOLVER_STEPS: u64 = 300;
const BINS_PER_RANK: usize = 100_000;
const UPDATES_PER_RANK: usize = 5_000_000;

const COUNT: RequestId = RequestId::new("count");
/// Its argument is where the reply's values belong among those from this rank.
const LOOK_UP: RequestId = RequestId::new("look_up");
const FOUND: ReplyId = ReplyId::new("found");

/// For the programs that pack by hand. With one thread to a rank, their updates need not be atomic.
struct Tables {
    bins: Vec<AtomicU64>,
    /// By rank, in the order of asking.
    found: Vec<Vec<AtomicU64>>,
}

fn words(len: usize) -> Vec<AtomicU64> {
    (0..len).map(|_| AtomicU64::new(0)).collect()
}

fn count(bins: &[AtomicU64], offsets: &[u32]) {
    for bin in offsets.iter().map(|&it| &bins[it as usize]) {
        bin.store(bin.load(Relaxed) + 1, Relaxed);
    }
}

fn tables(job: &Job) -> &Tables {
    job.state().expect("a barrier follows it")
}

pub fn register(builder: Builder) -> Builder {
    builder
        .on_request(COUNT, |context, message, _| {
            count(&tables(context.job()).bins, cast_slice(message.payload()))
        })
        .on_request(LOOK_UP, |context, message, reply| {
            let (bins, offsets) = (
                &tables(context.job()).bins,
                cast_slice::<u8, u32>(message.payload()),
            );
            let values: Vec<_> = offsets
                .iter()
                .map(|&it| bins[it as usize].load(Relaxed))
                .collect();
            // A reply fails only if its peer has, and `quiesce` reports that.
            let _ = reply.medium(FOUND, message.args(), cast_slice(&values));
        })
        .on_reply(FOUND, |context, message| {
            let places =
                &tables(context.job()).found[context.sender()][message.args()[0] as usize..];
            let values = cast_slice::<u8, u64>(message.payload());
            places
                .iter()
                .zip(values)
                .for_each(|(place, &value)| place.store(value, Relaxed));
        })
}

/// The median of five runs in seconds, after one that is not measured.
fn seconds(job: &Job, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..6 {
        job.barrier().wait()?;
        let began = Instant::now();
        run()?;
        job.barrier().wait()?;
        times.push(began.elapsed().as_secs_f64());
    }
    median(&times[1..]).context("nothing was timed")
}

/// The same method as in `kernels.c`, so that the two differ only in how they communicate.
fn radix_sort(keys: &mut [u64]) {
    static SPARE: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    let mut spare = SPARE.lock().expect("one thread sorts");
    spare.resize(2 * KEYS_PER_RANK, 0);
    let (mut to, mut from) = (&mut spare[..keys.len()], keys);
    for shift in (0..64).step_by(8) {
        let mut next = [0; 256];
        from.iter()
            .for_each(|key| next[(key >> shift) as u8 as usize] += 1);
        next.iter_mut()
            .fold(0, |start, count| start + std::mem::replace(count, start));
        for &key in &*from {
            let place = &mut next[(key >> shift) as u8 as usize];
            to[*place] = key;
            *place += 1;
        }
        (from, to) = (to, from);
    }
}

pub fn programs(job: &Job) -> Result<()> {
    let (team, mut sorted) = (job.world(), Vec::new());
    let keys = sample_sort::keys_of(job.rank(), KEYS_PER_RANK);
    let sort = seconds(job, || {
        sorted = Vec::new();
        sorted = sample_sort::sample_sort(&team, &keys, radix_sort)?;
        Ok(())
    })?;
    sample_sort::check(&team, &keys, &sorted)?;

    let b = vec![1.0; GRID_WIDTH * ROWS_PER_RANK];
    let mut x = UniqueSegment::new(&team, b.len())
        .wait()?
        .into_local()
        .wait()?;
    let solve = seconds(job, || {
        x.fill(0.0);
        Ok(conjugate_gradient::solve(
            job,
            &mut x,
            &b,
            GRID_WIDTH,
            SOLVER_STEPS,
        )?)
    })?;
    let total = team
        .all_reduce(&[x.iter().sum::<f64>()], Reduction::sum())
        .wait()?[0];
    if job.rank() == 0 {
        println!(
            "sort {:.3} ms\nsolve {:.3} ms\nsolution {total:.6e} sum",
            1e3 * sort,
            1e3 * solve
        );
    }
    Ok(())
}

/// Gives `send` each rank's offsets, `most` at a time, with how many that rank has had before.
fn pack(
    job: &Job,
    indexes: &[usize],
    most: usize,
    send: impl Fn(usize, usize, &[u32]) -> Result<()>,
) -> Result<()> {
    let size = job.size();
    let mut buffers = vec![(0, Vec::with_capacity(most)); size];
    for &index in indexes {
        let (sent, buffer) = &mut buffers[index % size];
        buffer.push((index / size) as u32);
        if buffer.len() == most {
            send(index % size, *sent, buffer)?;
            *sent += most;
            buffer.clear();
        }
    }
    (buffers.iter().enumerate())
        .try_for_each(|(rank, (sent, buffer))| send(rank, *sent, buffer))?;
    Ok(job.quiesce().wait()?)
}

fn gather_by_hand(job: &Job, indexes: &[usize], into: &mut Vec<u64>) -> Result<()> {
    pack(job, indexes, MAX_MEDIUM / 8, |rank, sent, offsets| {
        Ok(job
            .request_medium(rank, LOOK_UP, &[sent as u64], cast_slice(offsets))
            .wait()?)
    })?;
    let mut found: Vec<_> = tables(job).found.iter().map(|it| it.iter()).collect();
    into.clear();
    into.extend(
        indexes
            .iter()
            .filter_map(|index| Some(found[index % job.size()].next()?.load(Relaxed))),
    );
    Ok(())
}

/// In updates a second for each rank.
pub fn updates(job: &Job) -> Result<()> {
    let (team, size) = (job.world(), job.size());
    let mut random = fastrand::Rng::with_seed(job.rank() as u64);
    let indexes: Vec<_> = (0..UPDATES_PER_RANK)
        .map(|_| random.usize(..size * BINS_PER_RANK))
        .collect();
    let (bins, found) = (
        words(BINS_PER_RANK),
        (0..size).map(|_| words(UPDATES_PER_RANK)).collect(),
    );
    job.set_state(Tables { bins, found })?;
    let array = Array::<u64>::new(&team, size * BINS_PER_RANK, Distribution::Cyclic).wait()?;
    let counted = Arc::new(words(BINS_PER_RANK));
    let bins = counted.clone();
    let mut mailbox =
        Mailbox::new(&team, move |_, _, offsets: &[u32]| count(&bins, offsets)).wait()?;

    let (mut ours, mut by_hand) = (Vec::new(), Vec::new());
    let times = [
        (
            "histogram",
            seconds(job, || Ok(array.add(&indexes, &[1]).wait()?))?,
        ),
        (
            "histogram_by_hand",
            seconds(job, || {
                pack(job, &indexes, MAX_MEDIUM / 4, |rank, _, offsets| {
                    Ok(job
                        .request_medium(rank, COUNT, &[], cast_slice(offsets))
                        .wait()?)
                })
            })?,
        ),
        (
            "histogram_by_mailbox",
            seconds(job, || {
                for index in &indexes {
                    mailbox.push(index % size, (index / size) as u32).wait()?;
                }
                Ok(mailbox.finish().wait()?)
            })?,
        ),
        (
            "gather",
            seconds(job, || {
                Ok(array.gather(&indexes).wait().map(|it| ours = it)?)
            })?,
        ),
        (
            "gather_by_hand",
            seconds(job, || gather_by_hand(job, &indexes, &mut by_hand))?,
        ),
    ];
    ensure!(
        ours.len() == indexes.len() && ours.iter().all(|&it| it > 0 && it % 6 == 0),
        "the array's counts are wrong"
    );
    for (name, time) in times.into_iter().filter(|_| job.rank() == 0) {
        println!("{name} {:.0} /s", UPDATES_PER_RANK as f64 / time);
    }
    Ok(())
}
