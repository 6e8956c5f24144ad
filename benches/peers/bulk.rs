//! Large collectives and one large message, as `bulk.c` does them with MPI.

use std::time::Instant;
use std::{hint, mem};

use anyhow::{Context, Result};
use farside::{BulkRpc, Job, Op, Reduction};
use harness::stats::median;

const BYTES_IN_A_BATCH: usize = 4 << 20;
const MESSAGE: usize = 100_000_000;

pub const DELIVER: BulkRpc<(), u8, ()> = BulkRpc::new("deliver");

/// One more batch goes first, unmeasured, to make the connections.
fn median_us(
    job: &Job,
    bytes: usize,
    mut step: impl FnMut() -> farside::Result<()>,
) -> Result<f64> {
    let (steps, batches) = match bytes > BYTES_IN_A_BATCH {
        true => (1, 3),
        false => (BYTES_IN_A_BATCH / bytes, 9),
    };
    let mut times = Vec::new();
    for _ in 0..=batches {
        let began = Instant::now();
        (0..steps).try_for_each(|_| step())?;
        job.barrier().wait()?;
        times.push(began.elapsed().as_secs_f64() * 1e6 / steps as f64);
    }
    median(&times[1..]).context("nothing was timed")
}

/// A field of this process's status, in MiB.
fn mebibytes(field: &str) -> Result<f64> {
    Ok(crate::status_bytes(field)? / f64::from(1 << 20))
}

fn report(job: &Job, name: &str, value: f64, unit: &str) {
    if job.rank() == 0 {
        println!("{name} {value:.3} {unit}");
    }
}

/// `sizes` are the lengths of a rank's whole buffer. `extra` is the most memory that a rank has had beside
/// it, with the shared pages that it has touched.
pub fn collectives(job: &Job, sizes: &[usize]) -> Result<()> {
    let (team, before) = (job.world(), mebibytes("VmRSS:")?);
    // The root moves on each time, so that one broadcast cannot overlap the next.
    let mut roots = (0..team.size()).cycle();
    let mut next_root = move || roots.next().expect("a team has members");
    for &bytes in sizes {
        let mut buffer = vec![f64::from_ne_bytes([1; 8]); bytes / 8];
        let mut measure = |name: &str, start: &mut dyn FnMut(Vec<f64>) -> Op<Vec<f64>>| {
            let step = || start(mem::take(&mut buffer)).wait().map(|it| buffer = it);
            median_us(job, bytes, step)
                .map(|it| report(job, &format!("{name}_{bytes}_kept"), it, "us"))
        };
        measure("broadcast", &mut |it| {
            team.broadcast_in_place(next_root(), it)
        })?;
        measure("all_reduce", &mut |it| {
            team.all_reduce_in_place(it, Reduction::sum())
        })?;
        measure("all_gather", &mut |it| team.all_gather_in_place(it))?;
        measure("all_to_all", &mut |it| team.all_to_all_in_place(it))?;
    }
    let largest = sizes
        .iter()
        .max()
        .map_or(0.0, |&it| it as f64 / f64::from(1 << 20));
    let extra = team.all_reduce(&[mebibytes("VmHWM:")? - before - largest], Reduction::max());
    report(job, "extra", extra.wait()?[0], "MiB");
    for &bytes in sizes {
        let data = vec![f64::from_ne_bytes([1; 8]); bytes / 8];
        let measure = |name: &str, start: &mut dyn FnMut() -> Op<Vec<f64>>| {
            let step = || start().wait().map(|it| drop(hint::black_box(it)));
            median_us(job, bytes, step)
                .map(|it| report(job, &format!("{name}_{bytes}_fresh"), it, "us"))
        };
        measure("broadcast", &mut || team.broadcast(next_root(), &data))?;
        measure("all_reduce", &mut || {
            team.all_reduce(&data, Reduction::sum())
        })?;
        measure("all_gather", &mut || {
            team.all_gather(&data[..data.len() / team.size()])
        })?;
        measure("all_to_all", &mut || team.all_to_all(&data))?;
    }
    Ok(())
}

pub fn message(job: &Job) -> Result<()> {
    let mut data = vec![1; if job.rank() == 0 { MESSAGE } else { 0 }];
    let time = median_us(job, MESSAGE, || {
        if job.rank() == 0 {
            data = job
                .call_bulk(1, DELIVER, &(), mem::take(&mut data))
                .wait()?
                .1;
        }
        Ok(())
    });
    report(job, &format!("message_{MESSAGE}_kept"), time?, "us");
    Ok(())
}
