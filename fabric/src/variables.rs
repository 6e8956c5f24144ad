//! The environment variables that providers must find as they load. Most have no other interface.

use std::sync::OnceLock;

use farside_common::variables::PROVIDER_DEFAULTS;

use crate::verbs::{self, DeviceLimits};

/// How many peers rxm sizes its queues for, unless it is told.
const DEFAULT_UNIVERSE: usize = 1024;
/// The most connections that one peer makes to an endpoint by default: one from each of its lanes.
const CONNECTIONS_PER_PEER: usize = 8;
/// How many sends and receives rxm queues on a connection unless it is told, and the fewest that
/// we tell it.
const DEFAULT_DEPTH: usize = 128;
const LEAST_DEPTH: usize = 16;
/// How many receives rxm posts if its connections share them.
const SHARED_RECEIVES: usize = 4096;
/// Past this many ranks connections share their receives, as each would pin 2 MiB for its own.
const SHARE_FROM: usize = 128;

/// What providers are told of the job.
#[derive(Clone, Copy, Debug)]
pub struct JobFacts {
    /// How many ranks it has.
    pub ranks: usize,
    /// A number that its ranks share, and that no other job has.
    pub id: u64,
}

/// How rxm sizes its queues on verbs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RxmQueues {
    universe: usize,
    depth: usize,
    shares_receives: bool,
}

impl RxmQueues {
    /// The largest that the job has use for, and that the device's completion queue can hold.
    /// libfabric 1.17 cannot open an endpoint whose queue would be longer.
    fn fit(ranks: usize, device: DeviceLimits) -> Self {
        let mut queues = Self {
            universe: ranks.max((ranks * CONNECTIONS_PER_PEER).min(DEFAULT_UNIVERSE)),
            depth: DEFAULT_DEPTH,
            shares_receives: ranks > SHARE_FROM && device.shared_receives >= SHARED_RECEIVES,
        };
        while queues.completions() > device.completions && queues.universe > 1 {
            if queues.universe > ranks {
                queues.universe = ranks.max(queues.universe / 2);
            } else if queues.depth > LEAST_DEPTH {
                queues.depth /= 2;
            } else {
                // It then overflows only if most peers fill their queues at once.
                queues.universe /= 2;
            }
        }
        queues
    }

    /// The length of the completion queue that rxm asks the device for.
    pub(crate) fn completions(self) -> usize {
        self.depth * self.universe + self.receives(self.universe)
    }

    /// How many receives rxm posts for so many connections.
    pub(crate) fn receives(self, connections: usize) -> usize {
        match self.shares_receives {
            true => SHARED_RECEIVES,
            false => self.depth * connections,
        }
    }

    fn variables(self) -> Vec<(&'static str, String)> {
        let mut all = vec![("FI_UNIVERSE_SIZE", self.universe.to_string())];
        if self.shares_receives {
            all.push(("FI_OFI_RXM_USE_SRX", "1".into()));
        }
        if self.depth != DEFAULT_DEPTH {
            all.push(("FI_OFI_RXM_MSG_TX_SIZE", self.depth.to_string()));
            if !self.shares_receives {
                all.push(("FI_OFI_RXM_MSG_RX_SIZE", self.depth.to_string()));
            }
        }
        all
    }
}

struct Configuration {
    job: JobFacts,
    /// None on a host without verbs devices.
    rxm: Option<RxmQueues>,
}

static CONFIGURATION: OnceLock<Configuration> = OnceLock::new();

/// Sizes the providers for a job. Call it before [`Libfabric::get`](crate::Libfabric::get). Only
/// the first call counts, as they read their settings once.
pub fn configure(job: JobFacts) {
    CONFIGURATION.get_or_init(|| Configuration {
        job,
        rxm: verbs::least_limits().map(|device| RxmQueues::fit(job.ranks, device)),
    });
}

pub(crate) fn rxm_queues(ranks: usize) -> RxmQueues {
    let configured = CONFIGURATION.get().and_then(|it| it.rxm);
    configured.unwrap_or_else(|| RxmQueues::fit(ranks, DeviceLimits::AMPLE))
}

/// The variables to show providers, where the user has not set them.
pub(crate) fn defaults() -> Vec<(&'static str, String)> {
    let mut all = Vec::from(PROVIDER_DEFAULTS.map(|(name, value)| (name, value.to_owned())));
    // Ranks that should share memory do so themselves. Without its own, efa gives a descriptor.
    all.push(("FI_EFA_ENABLE_SHM_TRANSFER", "0".into()));
    let Some(Configuration { job, rxm }) = CONFIGURATION.get() else {
        return all;
    };
    // By default all jobs have the same, and two on one host could take each other's packets.
    let (high, low) = (job.id >> 48, job.id & 0xffff_ffff_ffff);
    let uuid = format!("fa251de0-0000-4000-{high:04x}-{low:012x}");
    all.extend(["FI_PSM2_UUID", "FI_PSM3_UUID", "FI_OPX_UUID"].map(|name| (name, uuid.clone())));
    match rxm {
        Some(queues) => all.extend(queues.variables()),
        None if job.ranks > DEFAULT_UNIVERSE => {
            all.push(("FI_UNIVERSE_SIZE", job.ranks.to_string()));
        }
        None => {}
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOFT_ROCE: DeviceLimits = DeviceLimits {
        completions: 32_767,
        shared_receives: 16_383,
    };

    #[test]
    fn the_queues_fit_every_device_and_shrink_only_when_they_must() {
        for completions in [16_383, 32_767, 1 << 20, 1 << 22] {
            for shared_receives in [0, 32_767] {
                let device = DeviceLimits {
                    completions,
                    shared_receives,
                };
                for ranks in [1, 2, 127, 128, 129, 1000, 5000, 100_000] {
                    let queues = RxmQueues::fit(ranks, device);
                    assert!(queues.completions() <= completions, "{queues:?}");
                    assert!(queues.universe >= ranks || queues.depth == LEAST_DEPTH);
                    assert!(queues.depth == DEFAULT_DEPTH || queues.universe <= ranks);
                    assert_eq!(queues.shares_receives, ranks > 128 && shared_receives > 0);
                }
            }
        }
    }

    #[test]
    fn rxm_is_told_only_what_differs_from_its_defaults() {
        let told = |ranks| {
            let all = RxmQueues::fit(ranks, SOFT_ROCE).variables().into_iter();
            let words: Vec<_> = all.map(|(name, value)| format!("{name}={value}")).collect();
            words.join(" ")
        };
        assert_eq!(told(2), "FI_UNIVERSE_SIZE=16");
        assert_eq!(
            told(128),
            "FI_UNIVERSE_SIZE=128 FI_OFI_RXM_MSG_TX_SIZE=64 FI_OFI_RXM_MSG_RX_SIZE=64"
        );
        assert_eq!(
            told(400),
            "FI_UNIVERSE_SIZE=400 FI_OFI_RXM_USE_SRX=1 FI_OFI_RXM_MSG_TX_SIZE=64"
        );
    }
}
