//! Which processors the job has, and which rank drives each.

use std::env;

use anyhow::{Context, Result, anyhow, bail, ensure};
use farside::{Job, launch};
use serde::{Deserialize, Serialize};

use crate::{
    exchange::{agree, all_gather},
    flags::{ProcessorMode, Processors, parse_threads},
    gpu::{self, Gpu, Library},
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
struct Resources {
    machine: usize,
    mode: ProcessorMode,
    cores: Vec<usize>,
    threads: Option<usize>,
    gpus: usize,
    device: Option<usize>,
    /// Ranks see the same GPUs if this and the machine are the same.
    visible_devices: Option<String>,
}

/// The job's workers, in rank order and each rank's CPU first, and this rank's GPUs. Collective.
pub fn discover(
    job: &Job,
    flags: &Processors,
    library: Library,
) -> Result<(Vec<Worker>, Vec<Gpu>)> {
    let place = job.place(job.rank())?;
    let who = format!("rank {} on {}", job.rank(), place.host);
    let own = own_resources(flags, library, place.machine_id, &who).context(who.clone());
    let all_ranks = all_gather(job, &agree(job, own)?)?;
    // A rank opens only those dealt to it: a context takes memory, and may shut other ranks out.
    let opened = open_gpus(gpus_of(job.rank(), &all_ranks), flags, library, &who).context(who);
    let (devices, gpus): (Vec<_>, _) = agree(job, opened)?.into_iter().unzip();
    let all_devices = all_gather(job, &devices)?.into_iter().enumerate();
    let workers = all_devices.flat_map(|(rank, devices)| workers_of(rank, devices, &all_ranks));
    Ok((workers.collect(), gpus))
}

/// One that does not work is left out, unless the flags asked for a GPU.
fn open_gpus(
    devices: Vec<usize>,
    flags: &Processors,
    library: Library,
    who: &str,
) -> Result<Vec<(usize, Gpu)>> {
    let is_optional = flags.mode == ProcessorMode::Auto && flags.device.is_none();
    let mut gpus = Vec::new();
    for device in devices {
        match Gpu::open(device, library) {
            Ok(gpu) => gpus.push((device, gpu)),
            Err(cause) if is_optional => {
                harness::status::complain(
                    crate::NAME,
                    format!("{who} leaves out a GPU: {cause:#}"),
                );
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(gpus)
}

fn own_resources(
    flags: &Processors,
    library: Library,
    machine: usize,
    who: &str,
) -> Result<Resources> {
    let gpus = match (flags.mode, flags.device) {
        (ProcessorMode::Smp, None) => 0,
        (ProcessorMode::Smp, Some(_)) => bail!("--device picks a GPU, but -m smp uses none"),
        (ProcessorMode::Auto, None) => {
            match gpu::count().map(|count| library.require().map(|()| count)) {
                Ok(Ok(count)) => count,
                Ok(Err(missing)) => {
                    harness::status::complain(crate::NAME, format!("{who} uses no GPU: {missing}"));
                    0
                }
                Err(_) => 0,
            }
        }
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
    Ok(Resources {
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

fn workers_of(
    rank: usize,
    gpus: Vec<usize>,
    all_ranks: &[Resources],
) -> impl Iterator<Item = Worker> {
    let own = &all_ranks[rank];
    // Each GPU keeps one of the rank's cores busy feeding it.
    let spare_cores = || cores_of(own, all_ranks).saturating_sub(gpus.len()).max(1);
    let cpu =
        (own.mode != ProcessorMode::Cuda).then(|| (None, own.threads.unwrap_or_else(spare_cores)));
    let all = cpu
        .into_iter()
        .chain(gpus.into_iter().map(|gpu| (Some(gpu), 1)));
    all.map(move |(gpu, threads)| Worker { rank, gpu, threads })
}

/// Ranks that are bound to the same cores divide them.
fn cores_of(own: &Resources, all_ranks: &[Resources]) -> usize {
    let shares = |other: &&Resources| {
        other.machine == own.machine
            && other.cores == own.cores
            && other.mode != ProcessorMode::Cuda
    };
    own.cores.len() / all_ranks.iter().filter(shares).count()
}

/// Ranks that name a GPU get it, then each `cuda` rank gets one, then `auto` ranks share the rest.
fn gpus_of(rank: usize, all_ranks: &[Resources]) -> Vec<usize> {
    let own = &all_ranks[rank];
    if own.gpus == 0 || own.device.is_some() {
        return own.device.into_iter().collect();
    }
    let sees_the_same = |(_, other): &(usize, &Resources)| {
        (other.machine, other.gpus, &other.visible_devices)
            == (own.machine, own.gpus, &own.visible_devices)
    };
    let sharers = || all_ranks.iter().enumerate().filter(sees_the_same);
    let waiting = |mode| -> Vec<usize> {
        let unnamed = sharers().filter(|(_, other)| other.mode == mode && other.device.is_none());
        unnamed.map(|(rank, _)| rank).collect()
    };
    let is_free = |gpu: &usize| sharers().all(|(_, other)| other.device != Some(*gpu));
    let free = (0..own.gpus).filter(is_free);
    let peers = waiting(own.mode);
    let turn = peers.partition_point(|&peer| peer < rank);
    match own.mode {
        ProcessorMode::Cuda => free
            .chain((0..own.gpus).cycle())
            .skip(turn)
            .take(1)
            .collect(),
        _ => free
            .skip(waiting(ProcessorMode::Cuda).len() + turn)
            .step_by(peers.len())
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(gpus: usize, ranks: &[(ProcessorMode, Option<usize>)]) -> Vec<String> {
        let own = |&(mode, device)| Resources {
            machine: 0,
            mode,
            cores: (0..8).collect(),
            threads: None,
            gpus: if mode == ProcessorMode::Smp { 0 } else { gpus },
            device,
            visible_devices: None,
        };
        let all_ranks: Vec<Resources> = ranks.iter().map(own).collect();
        let name = |worker: Worker| format!("{}*{}", worker.device(), worker.threads);
        let names = |rank| {
            workers_of(rank, gpus_of(rank, &all_ranks), &all_ranks)
                .map(name)
                .collect::<Vec<_>>()
                .join(" ")
        };
        (0..ranks.len()).map(names).collect()
    }

    #[test]
    fn every_core_and_gpu_of_a_machine_is_used_once() {
        let (auto, smp, cuda) = (
            (ProcessorMode::Auto, None),
            (ProcessorMode::Smp, None),
            (ProcessorMode::Cuda, None),
        );
        assert_eq!(assigned(0, &[auto]), ["cpu*8"]);
        assert_eq!(
            assigned(3, &[auto, auto]),
            ["cpu*2 cuda:0*1 cuda:2*1", "cpu*3 cuda:1*1"]
        );
        assert_eq!(
            assigned(2, &[smp, cuda, cuda]),
            ["cpu*8", "cuda:0*1", "cuda:1*1"]
        );
        assert_eq!(
            assigned(3, &[auto, cuda, (ProcessorMode::Cuda, Some(0))]),
            ["cpu*7 cuda:2*1", "cuda:1*1", "cuda:0*1"]
        );
        assert_eq!(
            assigned(1, &[cuda, cuda, auto]),
            ["cuda:0*1", "cuda:0*1", "cpu*8"]
        );
    }
}
