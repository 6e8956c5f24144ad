//! Opens connections, with no lane locked: it finds the peer's address, and has the transport's
//! control prepare the way there.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::Sender;

use farside_common::locked;

use super::Lanes;
use crate::setup::{Address, LauncherRequest, Topology};

/// A connection that waits for the address of one lane of its peer.
struct Lookup {
    lane: usize,
    connection: usize,
    peer_lane: usize,
}

#[derive(Default)]
struct Directory {
    /// By rank and lane.
    addresses: BTreeMap<(usize, usize), Address>,
    lookups: BTreeMap<usize, Vec<Lookup>>,
}

pub(crate) struct Connector {
    topology: &'static Topology,
    directory: Mutex<Directory>,
    launcher: Sender<LauncherRequest>,
}

impl Connector {
    pub fn new(topology: &'static Topology, launcher: Sender<LauncherRequest>) -> Self {
        Self {
            topology,
            directory: Mutex::default(),
            launcher,
        }
    }

    /// Carries out an [`Action::Connect`](super::Action::Connect) of `lane`. It never waits for the
    /// launcher.
    pub fn connect(
        &self,
        lanes: &impl Lanes,
        (lane, connection): (usize, usize),
        peer @ (rank, peer_lane): (usize, usize),
        hello: Option<Address>,
    ) {
        let mut directory = locked(&self.directory);
        directory.addresses.extend(hello.map(|hello| (peer, hello)));
        let Some(address) = directory.addresses.get(&peer).cloned() else {
            directory.lookups.entry(rank).or_default().push(Lookup {
                lane,
                connection,
                peer_lane,
            });
            // It fails only once the job has finished.
            return drop(self.launcher.send(LauncherRequest::Lookup(rank)));
        };
        drop(directory);
        let scope = self.topology.scope(rank);
        let control = lanes.with(lane, |lane| {
            lane.is_opening(connection).then(|| lane.control(scope))?
        });
        if let Some(control) = control {
            let prepared = control.open_peer(address.within(scope));
            lanes.with(lane, |lane| lane.open(connection, prepared));
        }
    }

    /// Whether the launcher must still be asked for `rank`, which may have said hello meanwhile.
    pub fn needs_lookup(&self, rank: usize) -> bool {
        let directory = locked(&self.directory);
        let is_unknown = |it: &Lookup| !directory.addresses.contains_key(&(rank, it.peer_lane));
        (directory.lookups.get(&rank)).is_some_and(|lookups| lookups.iter().any(is_unknown))
    }

    /// Ends the lookups of `rank`, given its lanes' addresses, or none if the launcher was not
    /// asked or `has_failed`. Returns false if that leaves records without a way to leave.
    pub fn resolve(
        &self,
        lanes: &impl Lanes,
        rank: usize,
        found: Vec<Address>,
        has_failed: bool,
    ) -> bool {
        let mut directory = locked(&self.directory);
        directory
            .addresses
            .extend((0..).map(|lane| (rank, lane)).zip(found));
        let lookups = directory.lookups.remove(&rank).unwrap_or_default();
        drop(directory);
        lookups.into_iter().all(|it| match has_failed {
            true => lanes.with(it.lane, |lane| lane.give_up_lookup(it.connection)),
            false => {
                self.connect(lanes, (it.lane, it.connection), (rank, it.peer_lane), None);
                true
            }
        })
    }

    /// Where `rank` listens, in words, if that is known.
    pub fn describe(&self, rank: usize) -> Option<String> {
        let directory = locked(&self.directory);
        let (_, address) = directory.addresses.range((rank, 0)..(rank + 1, 0)).next()?;
        Some(address.description.clone())
    }
}
