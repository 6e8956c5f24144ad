//! What a started job knows about itself. None of it changes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::layout::{Layout, Place};
use super::memory_share::MemoryShare;
use super::settings::WaitMode;
use crate::{Error, Result, error};

/// The network and the settings that this rank runs with.
///
/// The first four are `None` in a job that needs no libfabric: one rank, or ranks that all share
/// memory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The provider, as libfabric names it.
    pub provider: Option<String>,
    /// The release of libfabric.
    pub libfabric: Option<String>,
    /// The interface or adapter that this rank listens on.
    pub interface: Option<String>,
    /// Its IP address there, or the adapter's name if it has none.
    pub address: Option<String>,
    /// Whether ranks on one host use shared memory. It is off where this rank can share with none
    /// of those that are willing.
    pub shm: bool,
    /// What waiting threads do.
    pub wait: WaitMode,
    /// How many threads can use the network at once without sharing a lock.
    pub lanes: usize,
    /// Whether small operations may share a packet.
    pub coalesce: bool,
    /// How long a silent peer has before it counts as unreachable.
    pub peer_timeout: Duration,
    /// How many packets may be in flight to one peer.
    pub credits: usize,
    /// Why this rank has no network, in a job that [allows](crate::Builder::allow_offline) that.
    pub offline: Option<String>,
}

impl Info {
    pub(crate) fn describe_address(&self) -> String {
        match (&self.address, &self.interface) {
            (Some(address), Some(interface)) if address != interface => {
                format!("{address} ({interface})")
            }
            (Some(address), _) => address.clone(),
            (None, _) => "shared memory".into(),
        }
    }
}

/// How near a rank is, which decides the transport that reaches it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Own,
    /// It shares memory with this one.
    Local,
    Remote,
}

/// By rank.
#[derive(Serialize, Deserialize)]
pub(super) struct LaneCounts(#[serde(with = "super::runs")] pub Vec<u8>);

pub(crate) struct Topology {
    pub rank: usize,
    pub size: usize,
    /// Random, and known only to this job's ranks and their launcher.
    pub key: u64,
    pub info: Info,
    /// This machine has more ranks than cores.
    pub is_oversubscribed: bool,
    /// How long a wait may make no progress before it is printed; 0 for ever.
    pub stall_warning: Duration,
    /// The ranks that share memory with this one, itself included, in order.
    pub local_peers: Vec<usize>,
    /// The ranks that have no network, and why.
    pub offline: BTreeMap<usize, String>,
    layout: Layout,
    lanes: LaneCounts,
    most_lanes: usize,
}

impl Topology {
    pub(super) fn new(
        rank: usize,
        key: u64,
        info: Info,
        layout: Layout,
        lanes: LaneCounts,
    ) -> Self {
        Self {
            rank,
            size: lanes.0.len(),
            key,
            info,
            is_oversubscribed: layout.host_of(rank).is_oversubscribed,
            stall_warning: Duration::ZERO,
            local_peers: layout.local_peers(rank),
            offline: BTreeMap::new(),
            layout,
            most_lanes: lanes.0.iter().copied().max().unwrap_or(1).into(),
            lanes,
        }
    }

    #[inline(always)]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        match rank < self.size {
            true => Ok(()),
            false => Err(error::no_such_rank(rank, self.size)),
        }
    }

    /// That any rank has.
    #[inline(always)]
    pub fn most_lanes(&self) -> usize {
        self.most_lanes
    }

    /// What this rank's segments may take.
    pub fn memory_share(&self) -> Option<MemoryShare> {
        self.layout.memory_share(self.rank)
    }

    // For the rest, `rank` must be in the job.

    pub fn scope(&self, rank: usize) -> Scope {
        match self.local_peers.binary_search(&rank) {
            _ if rank == self.rank => Scope::Own,
            Ok(_) => Scope::Local,
            Err(_) => Scope::Remote,
        }
    }

    /// The same for ranks that share memory, and only for them.
    pub fn memory_group(&self, rank: usize) -> usize {
        self.layout.memory_group(rank).unwrap_or(usize::MAX - rank)
    }

    pub fn lanes_of(&self, rank: usize) -> usize {
        self.lanes.0[rank].into()
    }

    pub fn place(&self, rank: usize) -> Place {
        self.layout.place(rank)
    }

    pub fn lost(&self, rank: usize, cause: String) -> Error {
        error::lost(rank, self.place(rank).host, cause)
    }
}

#[cfg(test)]
impl Topology {
    /// For `rank` of a simulated job, given each rank's host and number of lanes.
    pub fn simulated(rank: usize, ranks: &[(usize, usize)], info: Info) -> Self {
        let locality = |(core, &(host, _)): (usize, &(usize, usize))| super::layout::Locality {
            host: format!("host{host}"),
            boot_id: host.to_string(),
            network_namespace: 0,
            pid_namespace: 0,
            user_namespace: 0,
            user: 0,
            cores: vec![core],
            shm: true,
            memory_limits: Vec::new(),
        };
        let layout = Layout::new(&ranks.iter().enumerate().map(locality).collect::<Vec<_>>());
        let lanes = ranks.iter().map(|&(_, lanes)| lanes as u8).collect();
        Self::new(rank, 1, info, layout, LaneCounts(lanes))
    }
}
