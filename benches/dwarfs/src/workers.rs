//! Which processors the job has, and which rank drives each.

use std::env;

use anyhow::{Context, Result, anyhow, bail, ensure};
use farside::{Job, launch};
use serde::{Deserialize, Serialize};

use crate::{
    exchange::{agree, all_gather},
    flags::{Mode, Processors, parse_threads},
    gpu::{self, Library},
};

/// A rank's CPU threads together, or one GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    pub rank: usize,
    /// The GPU's number among those that its rank sees.
    pub gpu: Option<usize>,
    pub threads: usize,
}

impl Worker {
    pub fn device(&self) -> String {
        self.gpu.map_or("cpu".into(), |gpu| format!("cuda:{gpu}"))
    }
}

/// What a rank has, and what its flags ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Offer {
    machine: usize,
    mode: Mode,
    cores: Vec<usize>,
    threads: Option<usize>,
    gpus: usize,
    device: Option<usize>,
    /// Ranks see the same GPUs if this and the machine are the same.
    visible_devices: Option<String>,
}

/// The job's workers, in rank order and each rank's CPU first. Collective.
pub fn discover(job: &Job, flags: &Processors, library: Library) -> Result<Vec<Worker>> {
    let place = job.place(job.rank())?;
    let who = format!("rank {} on {}", job.rank(), place.host);
    let offer = offer(flags, library, place.machine_id, &who).context(who);
    let offers = all_gather(job, &agree(job, offer)?)?;
    Ok((0..offers.len())
        .flat_map(|rank| workers_of(rank, &offers))
        .collect())
}

fn offer(flags: &Processors, library: Library, machine: usize, who: &str) -> Result<Offer> {
    let gpus = match (flags.mode, flags.device) {
        (Mode::Smp, None) => 0,
        (Mode::Smp, Some(_)) => bail!("--device picks a GPU, but -m smp uses none"),
        (Mode::Auto, None) => match gpu::count().map(|count| library.require().map(|()| count)) {
            Ok(Ok(count)) => count,
            Ok(Err(missing)) => {
                harness::status::complain(crate::NAME, format!("{who} uses no GPU: {missing}"));
                0
            }
            Err(_) => 0,
        },
        (_, device) => {
            let count = gpu::count().context("there is no GPU to use")?;
            let device = device.unwrap_or(0);
            ensure!(
                device < count,
                "--device is {device}, but the last GPU is {}",
                count - 1
            );
            library.require()?;
            count
        }
    };
    Ok(Offer {
        machine,
        mode: flags.mode,
        cores: launch::cores(),
        threads: flags.threads.map(Ok).or_else(openmp_threads).transpose()?,
        gpus,
        device: flags.device,
        visible_devices: env::var("CUDA_VISIBLE_DEVICES").ok(),
    })
}

fn openmp_threads() -> Option<Result<usize>> {
    let levels = env::var("OMP_NUM_THREADS").ok();
    let outermost = levels
        .as_deref()?
        .split(',')
        .next()
        .filter(|text| !text.is_empty())?;
    Some(parse_threads(outermost).map_err(|cause| anyhow!("OMP_NUM_THREADS: {cause}")))
}

fn workers_of(rank: usize, offers: &[Offer]) -> impl Iterator<Item = Worker> {
    let (offer, gpus) = (&offers[rank], gpus_of(rank, offers));
    // Each GPU keeps one of the rank's cores busy feeding it.
    let spare_cores = || cores_of(offer, offers).saturating_sub(gpus.len()).max(1);
    let cpu = (offer.mode != Mode::Cuda).then(|| (None, offer.threads.unwrap_or_else(spare_cores)));
    let all = cpu
        .into_iter()
        .chain(gpus.into_iter().map(|gpu| (Some(gpu), 1)));
    all.map(move |(gpu, threads)| Worker { rank, gpu, threads })
}

/// Ranks that are bound to the same cores divide them.
fn cores_of(offer: &Offer, offers: &[Offer]) -> usize {
    let shares = |other: &&Offer| {
        other.machine == offer.machine && other.cores == offer.cores && other.mode != Mode::Cuda
    };
    offer.cores.len() / offers.iter().filter(shares).count()
}

/// Ranks that name a GPU get it, then each `cuda` rank gets one, then `auto` ranks are dealt the rest.
fn gpus_of(rank: usize, offers: &[Offer]) -> Vec<usize> {
    let offer = &offers[rank];
    if offer.gpus == 0 || offer.device.is_some() {
        return offer.device.into_iter().collect();
    }
    let sees_the_same = |(_, other): &(usize, &Offer)| {
        (other.machine, other.gpus, &other.visible_devices)
            == (offer.machine, offer.gpus, &offer.visible_devices)
    };
    let rivals = || offers.iter().enumerate().filter(sees_the_same);
    let waiting = |mode| -> Vec<usize> {
        let unnamed = rivals().filter(|(_, other)| other.mode == mode && other.device.is_none());
        unnamed.map(|(rank, _)| rank).collect()
    };
    let is_free = |gpu: &usize| rivals().all(|(_, other)| other.device != Some(*gpu));
    let free = (0..offer.gpus).filter(is_free);
    let peers = waiting(offer.mode);
    let turn = peers.partition_point(|&peer| peer < rank);
    match offer.mode {
        Mode::Cuda => free
            .chain((0..offer.gpus).cycle())
            .skip(turn)
            .take(1)
            .collect(),
        _ => free
            .skip(waiting(Mode::Cuda).len() + turn)
            .step_by(peers.len())
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealt(gpus: usize, ranks: &[(Mode, Option<usize>)]) -> Vec<String> {
        let offer = |&(mode, device)| Offer {
            machine: 0,
            mode,
            cores: (0..8).collect(),
            threads: None,
            gpus: if mode == Mode::Smp { 0 } else { gpus },
            device,
            visible_devices: None,
        };
        let offers: Vec<Offer> = ranks.iter().map(offer).collect();
        let name = |worker: Worker| format!("{}*{}", worker.device(), worker.threads);
        let names = |rank| {
            workers_of(rank, &offers)
                .map(name)
                .collect::<Vec<_>>()
                .join(" ")
        };
        (0..ranks.len()).map(names).collect()
    }

    #[test]
    fn every_core_and_gpu_of_a_machine_is_used_once() {
        let (auto, smp, cuda) = ((Mode::Auto, None), (Mode::Smp, None), (Mode::Cuda, None));
        assert_eq!(dealt(0, &[auto]), ["cpu*8"]);
        assert_eq!(
            dealt(3, &[auto, auto]),
            ["cpu*2 cuda:0*1 cuda:2*1", "cpu*3 cuda:1*1"]
        );
        assert_eq!(
            dealt(2, &[smp, cuda, cuda]),
            ["cpu*8", "cuda:0*1", "cuda:1*1"]
        );
        assert_eq!(
            dealt(3, &[auto, cuda, (Mode::Cuda, Some(0))]),
            ["cpu*7 cuda:2*1", "cuda:1*1", "cuda:0*1"]
        );
        assert_eq!(
            dealt(1, &[cuda, cuda, auto]),
            ["cuda:0*1", "cuda:0*1", "cpu*8"]
        );
    }
}
