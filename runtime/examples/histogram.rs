//! A histogram and an index-gather: updates and reads at random places of an array that is spread over
//! all ranks. The array sorts them into a batch for each rank.

use farside::{Array, Distribution, Job, Result};

const BINS: usize = 10_007;
const UPDATES_PER_RANK: usize = 200_000;

/// The same on whichever rank works them out.
fn indexes_of(rank: usize) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(rank as u64);
    (0..UPDATES_PER_RANK)
        .map(|_| random.usize(..BINS))
        .collect()
}

pub(crate) fn main() -> Result<()> {
    let job = Job::builder().start()?;
    let indexes = indexes_of(job.rank());

    let bins = Array::<u64>::new(&job.world(), BINS, Distribution::Cyclic).wait()?;
    bins.add(&indexes, &[1]).wait()?;
    // After it, the other ranks' additions have ended too.
    job.barrier().wait()?;
    let counts = bins.gather(&indexes).wait()?;

    let mut expected = vec![0; BINS];
    (0..job.size())
        .flat_map(indexes_of)
        .for_each(|index| expected[index] += 1);
    assert!(indexes.iter().map(|&index| expected[index]).eq(counts));
    if job.rank() == 0 {
        println!(
            "{} updates match a serial count",
            job.size() * UPDATES_PER_RANK
        );
    }
    bins.release().wait()?;
    job.finish().wait()
}
