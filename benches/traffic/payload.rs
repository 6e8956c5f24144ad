//! What is sent, and the memory that it takes.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, bail, ensure};
use farside::Job;
use harness::pattern;

/// Data is made and checked in pieces of this size, so a huge message needs no second copy.
pub const PIECE: usize = 1 << 20;

/// Names one message, or one block of a collective. No two have the same data.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Stamp {
    pub sample: u64,
    pub operation: usize,
    pub sender: usize,
    pub receiver: usize,
    pub slot: usize,
}

impl Stamp {
    fn seed(self, start: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self, start).hash(&mut hasher);
        hasher.finish()
    }

    /// Fills `bytes` with the message from `start` on, which is a multiple of [`PIECE`].
    pub fn fill(self, start: usize, bytes: &mut [u8]) {
        for (index, piece) in bytes.chunks_mut(PIECE).enumerate() {
            pattern::fill(piece, self.seed(start + index * PIECE));
        }
    }

    /// Fails unless `bytes` are what [`fill`](Self::fill) gives.
    pub fn check(self, start: usize, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(PIECE).enumerate() {
            let start = start + index * PIECE;
            if let Some(within) = pattern::first_mismatch(piece, self.seed(start)) {
                bail!(
                    "wrong data from rank {} at byte {} of operation {} in sample {}",
                    self.sender,
                    start + within,
                    self.operation,
                    self.sample
                );
            }
        }
        Ok(())
    }
}

/// Fails on the first rank of a host whose ranks need more memory than it has. Otherwise the kernel
/// would end one of them, or a victim beside them, without a reason. All ranks call it.
pub fn reserve_memory(job: &Job, bytes: usize) -> Result<()> {
    let needs = job.world().all_gather(&[bytes]).wait()?;
    let host = job.place(job.rank())?.host;
    let mut here = Vec::new();
    for rank in 0..job.size() {
        if job.place(rank)?.host == host {
            here.push(rank);
        }
    }
    let system = rustix::system::sysinfo();
    let present = system.totalram as f64 * f64::from(system.mem_unit);
    let needed: f64 = here.iter().map(|&rank| needs[rank] as f64).sum();
    ensure!(
        needed <= present || here[0] != job.rank(),
        "the ranks on {host} would need {:.1} GB of memory, and it has {:.1} GB",
        needed / 1e9,
        present / 1e9
    );
    Ok(job.barrier().wait()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_misrouted_and_damaged_data_is_found() {
        let stamp = Stamp {
            sample: 3,
            operation: 1,
            sender: 2,
            receiver: 0,
            slot: 1,
        };
        let mut bytes = vec![0; PIECE + 9];
        stamp.fill(0, &mut bytes);
        stamp.check(PIECE, &bytes[PIECE..]).unwrap();
        assert!(stamp.check(0, &bytes[PIECE..]).is_err());
        assert!(Stamp { sample: 4, ..stamp }.check(0, &bytes).is_err());
        assert!(Stamp { sender: 1, ..stamp }.check(0, &bytes).is_err());

        bytes[PIECE + 8] ^= 1;
        assert_eq!(
            stamp.check(0, &bytes).unwrap_err().to_string(),
            "wrong data from rank 2 at byte 1048584 of operation 1 in sample 3"
        );
    }
}
