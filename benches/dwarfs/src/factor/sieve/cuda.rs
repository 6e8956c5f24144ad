//! Sieving on a GPU. The host sets up each family and divides the few values that the GPU picks.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::base::Base;
use super::family::Family;
use super::relation::Relation;
use crate::gpu::{Arg, Buffer, Gpu, Kernel};

pub const KERNEL: Kernel = Kernel {
    name: "sieve_family",
    source: include_str!("family.cu"),
};
const THREADS: u32 = 256;
const BLOCKS_PER_MULTIPROCESSOR: u32 = 4;

/// As in `family.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct KernelParameters {
    size_gauge: [f64; 2],
    primes: u32,
    unsieved: u32,
    interval: u32,
    signs: u32,
    starting_byte: u32,
    capacity: u32,
}

/// A candidate in `family.cu`: member, position, the number of divisors, and room for those.
type Candidate = [u32; 40];

pub struct GpuSiever<'a> {
    gpu: &'a Gpu,
    base: &'a Base,
    random: fastrand::Rng,
    device_base: Buffer,
    blocks: u32,
    /// Each block's roots.
    scratch: Buffer,
    /// Room for a family's candidates.
    capacity: u32,
}

impl<'a> GpuSiever<'a> {
    pub fn new(gpu: &'a Gpu, base: &'a Base, seed: u64) -> Result<Self> {
        let blocks = gpu.multiprocessors() * BLOCKS_PER_MULTIPROCESSOR;
        Ok(Self {
            gpu,
            base,
            random: fastrand::Rng::with_seed(seed),
            device_base: gpu
                .upload(&[&base.primes[..], &base.inverses, &base.quotients].concat())?,
            blocks,
            scratch: gpu.zeros::<u32>(2 * base.primes.len() * blocks as usize)?,
            capacity: 64,
        })
    }

    /// Sieves a whole family, and returns how many polynomials that was.
    pub fn sieve(&mut self, found: &mut Vec<Relation>) -> Result<u64> {
        let family = Family::draw(self.base, &mut self.random);
        for [member, position, count, divisors @ ..] in self.candidates(&family)? {
            let divisors = divisors.iter().take(count as usize).map(|&i| i as usize);
            found.extend(Relation::at(
                self.base,
                &family,
                member,
                position,
                divisors.collect(),
            ));
        }
        Ok(family.members().into())
    }

    fn candidates(&mut self, family: &Family) -> Result<Vec<Candidate>> {
        let (gpu, base) = (self.gpu, self.base);
        let shape = gpu.upload(&[KernelParameters {
            size_gauge: family.size_gauge(base),
            primes: base.primes.len() as u32,
            unsieved: base.parameters.unsieved as u32,
            interval: base.parameters.interval as u32,
            signs: family.shifts.len() as u32,
            starting_byte: base.starting_byte().into(),
            capacity: self.capacity,
        }])?;
        let logs = gpu.upload(&family.logs)?;
        let roots = gpu.upload(&[family.roots.concat(), family.shifts.concat()].concat())?;
        let count = gpu.zeros::<u32>(1)?;
        let list = gpu.zeros::<u32>(self.capacity as usize * size_of::<Candidate>() / 4)?;
        let args = [
            &shape,
            &self.device_base,
            &logs,
            &roots,
            &self.scratch,
            &count,
            &list,
        ];
        let blocks = self.blocks.min(family.members());
        gpu.launch(&KERNEL, blocks, THREADS, &args.map(Arg::Buffer))?;

        let count = gpu.download::<u32>(&count)?[0];
        if count > self.capacity {
            self.capacity = 2 * count;
            return self.candidates(family);
        }
        Ok(gpu.download::<u32>(&list)?.as_chunks().0[..count as usize].to_vec())
    }
}
