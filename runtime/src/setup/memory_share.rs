//! How much memory a rank's segments may take, given the other ranks under the same limits.
//!
//! A segment's pages are taken when first touched, and by then a shortage would kill a process.

use std::collections::HashMap;

use farside_common::limits::name_bytes;
use serde::{Deserialize, Serialize};

use crate::os::memory_limits::MemoryLimit;

/// The limit that leaves a rank least, and how many ranks are under it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemoryShare {
    bytes: u64,
    ranks: u64,
    is_cgroup: bool,
}

impl MemoryShare {
    /// By rank, given each one's machine and limits.
    pub(super) fn of_ranks(ranks: &[(usize, &[MemoryLimit])]) -> Vec<Option<Self>> {
        let mut counts = HashMap::<_, u64>::new();
        for &(machine, limits) in ranks {
            // A hierarchy may be mounted twice.
            let mut cgroups: Vec<_> = limits.iter().map(|limit| limit.cgroup).collect();
            cgroups.sort_unstable();
            cgroups.dedup();
            for cgroup in cgroups {
                *counts.entry((machine, cgroup)).or_default() += 1;
            }
        }
        let tightest = |&(machine, limits): &(usize, &[MemoryLimit])| {
            let shares = limits.iter().map(|limit| Self {
                bytes: limit.bytes,
                ranks: counts[&(machine, limit.cgroup)],
                is_cgroup: limit.cgroup.is_some(),
            });
            shares.min_by_key(|share| share.bytes / share.ranks)
        };
        ranks.iter().map(tightest).collect()
    }

    /// A warning, unless every rank under the limit can have segments of so many `bytes` in all.
    pub fn excess(self, bytes: u64) -> Option<String> {
        if bytes.saturating_mul(self.ranks) <= self.bytes {
            return None;
        }
        let owner = if self.is_cgroup { "cgroup" } else { "host" };
        let each = match self.ranks {
            1 => String::new(),
            ranks => format!(" on each of {ranks} ranks"),
        };
        Some(format!(
            "segments of {}{each} exceed the {owner}'s {} of memory; the kernel may kill a rank that uses them all",
            name_bytes(bytes),
            name_bytes(self.bytes)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_divided_among_the_ranks_under_it() {
        let limit = |gib: u64, cgroup| MemoryLimit {
            bytes: gib << 30,
            cgroup,
        };
        let (host, job) = (limit(24, None), limit(8, Some(1)));
        let shares = MemoryShare::of_ranks(&[
            (0, &[limit(6, Some(2)), job, job, host]),
            (0, &[limit(1, Some(3)), job, host]),
            (0, &[host]),
            (1, &[job, host]),
            (2, &[]),
        ]);
        for (share, gib) in shares.iter().zip([4, 1, 8, 8]) {
            assert_eq!(share.unwrap().excess(gib << 30), None);
            assert!(share.unwrap().excess((gib << 30) + 1).is_some());
        }
        assert_eq!(shares[4], None);
        assert_eq!(
            shares[0].unwrap().excess(5 << 30).unwrap(),
            "segments of 5 GiB on each of 2 ranks exceed the cgroup's 8 GiB of memory; \
             the kernel may kill a rank that uses them all"
        );
    }
}
