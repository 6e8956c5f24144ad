//! Many walks at once on a GPU.

use anyhow::{Result, bail};
use num_bigint::BigUint;

use super::walk::{Modulus, Walk, WalkOutcome, stride};
use crate::gpu::{Arg, Buffer, Gpu, Kernel};

pub const KERNEL: Kernel = Kernel {
    name: "rho_walk",
    source: include_str!("walk.cu"),
};
/// A warp for each of a multiprocessor's schedulers. A divisor comes sooner from fast walks than
/// from many: k times the walks save only a factor of √k.
const THREADS: u32 = 128;

pub struct Walks<'a> {
    gpu: &'a Gpu,
    n: &'a BigUint,
    modulus: Modulus,
    device_modulus: Buffer,
    walks: Buffer,
    found: Buffer,
    steps_each: u64,
}

impl<'a> Walks<'a> {
    pub fn new(gpu: &'a Gpu, n: &'a BigUint, seed: u64) -> Result<Self> {
        let modulus = Modulus::new(n);
        let mut seeds = fastrand::Rng::with_seed(seed);
        let walks: Vec<Walk> = (0..gpu.multiprocessors() * THREADS)
            .map(|_| Walk::new(&modulus, seeds.u64(..)))
            .collect();
        Ok(Self {
            gpu,
            n,
            modulus,
            device_modulus: gpu.upload(&[modulus])?,
            walks: gpu.upload(&walks)?,
            found: gpu.zeros::<Walk>(1)?,
            steps_each: 0,
        })
    }

    /// Moves every walk on, and returns the steps taken by all.
    pub fn advance(&mut self, divisors: &mut Vec<BigUint>) -> Result<u64> {
        let (blocks, steps) = (self.gpu.multiprocessors(), stride(self.steps_each));
        self.steps_each += steps;
        let finds = self.gpu.zeros::<u32>(1)?;
        let args = [
            Arg::Buffer(&self.device_modulus),
            Arg::Buffer(&self.walks),
            Arg::U64(steps),
            Arg::Buffer(&finds),
            Arg::Buffer(&self.found),
        ];
        self.gpu.launch(&KERNEL, blocks, THREADS, &args)?;
        if self.gpu.download::<u32>(&finds)?[0] > 0 {
            let mut walk = self.gpu.download::<Walk>(&self.found)?[0];
            match walk.advance(self.n, &self.modulus, steps) {
                WalkOutcome::Divisor(divisor) => divisors.push(divisor),
                WalkOutcome::Closed => {}
                WalkOutcome::Nothing => {
                    bail!("the GPU reported a divisor that the CPU does not find")
                }
            }
        }
        Ok(steps * u64::from(blocks * THREADS))
    }
}
