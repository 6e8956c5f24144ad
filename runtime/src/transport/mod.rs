//! Moves one lane's packets: to itself, through shared memory, or through libfabric.
//!
//! A transport knows no handler, credit or barrier.

pub(crate) mod board;
mod ring;
mod shared;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use bytemuck::cast_slice;
use farside_fabric::{Completion, Endpoint, Peer, ProviderCapabilities};

use crate::protocol::channel::Pool;
use crate::protocol::wire::{Header, Lone, MAX_MEDIUM};
use crate::setup::Directory;
pub(crate) use shared::Inbox;
use shared::{Address, Outlet};

/// After shared-memory traffic, a spinning thread skips the slow network poll this many times.
const NETWORK_REST: u32 = 64;
/// It never skips more than this many in a row.
const LONGEST_NETWORK_REST: u32 = 256;

/// The largest packet through an endpoint with these traits, or else within the host.
pub(crate) fn packet_size(network: Option<ProviderCapabilities>) -> usize {
    network.map_or(shared::PACKET_SIZE, |traits| {
        traits.packet_size.min(u16::MAX.into())
    })
}

/// The way to one lane of one rank.
pub(crate) enum Route {
    Own,
    Shared(Box<Outlet>),
    Network(Peer),
}

/// What a transport has to tell, apart from packets.
pub(crate) enum Report {
    Transferred { token: u64, failure: Option<String> },
    SendFailed { peer: Peer, cause: String },
}

/// Whether a thread that has nothing to do may sleep on the lane's descriptors.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rest {
    /// Work is waiting.
    No,
    /// Something can happen that no descriptor would show.
    Briefly,
    Yes,
}

#[derive(Default)]
pub(crate) struct Transport {
    pub endpoint: Option<Endpoint>,
    inbox: Option<Inbox>,
    /// Packets that came in, not yet checked.
    pub packets: VecDeque<Vec<u8>>,
    pub reports: VecDeque<Report>,
    network_rest: u32,
    network_skips: u32,
}

impl Transport {
    pub fn new(endpoint: Option<Endpoint>, inbox: Option<Inbox>) -> Self {
        Self {
            endpoint,
            inbox,
            ..Self::default()
        }
    }

    /// Finds the way from `own_lane` to a lane of `rank`, or says why there is none.
    pub fn route(
        &mut self,
        directory: &Directory,
        own_lane: usize,
        (rank, lane): (usize, usize),
    ) -> Result<Route, String> {
        if rank == directory.rank {
            return Ok(Route::Own);
        }
        let card = directory.card(rank).map_err(|error| error.to_string())?;
        let no_such_lane = || format!("it has no lane {lane}");
        let neighbours = &directory.neighbours;
        if neighbours.binary_search(&rank).is_ok() {
            let address = card.shm.chunks_exact(size_of::<Address>()).nth(lane);
            let address = bytemuck::pod_read_unaligned(address.ok_or_else(no_such_lane)?);
            let place = neighbours.partition_point(|&other| other < directory.rank);
            return Outlet::open(address, neighbours.len(), place, own_lane)
                .map(|outlet| Route::Shared(Box::new(outlet)))
                .map_err(|cause| format!("its shared memory cannot be opened: {cause}"));
        }
        let address = card.addresses.get(lane).ok_or_else(no_such_lane)?;
        let peer = self
            .endpoint
            .as_mut()
            .ok_or("libfabric is closed")?
            .insert(address);
        peer.map(Route::Network).map_err(|cause| cause.to_string())
    }

    /// Sends a copy of `packet`. False means try again after polling.
    #[inline]
    pub fn send(&mut self, route: &mut Route, packet: &[u8]) -> Result<bool, String> {
        match (route, &mut self.endpoint) {
            (Route::Own, _) => {
                self.packets.push_back(packet.to_vec());
                Ok(true)
            }
            (Route::Shared(outlet), _) => {
                self.network_rest = NETWORK_REST;
                Ok(outlet.send([&[], &[]], packet))
            }
            (Route::Network(peer), Some(endpoint)) => {
                self.network_rest = 0;
                endpoint
                    .send(*peer, packet)
                    .map_err(|cause| cause.to_string())
            }
            (Route::Network(_), None) => Ok(false),
        }
    }

    /// Sends a record straight from where it is, if this route gains by that and has room now.
    /// Whatever goes wrong shows when the record is then queued.
    #[inline(always)]
    pub fn send_lone(&mut self, route: &mut Route, header: Header, record: &Lone<'_>) -> bool {
        let (opening, payload) = (record.opening(header), record.payload);
        match (route, &mut self.endpoint) {
            (Route::Shared(outlet), _) => {
                self.network_rest = NETWORK_REST;
                outlet.send([&opening, record.words], payload)
            }
            (Route::Network(peer), Some(endpoint)) if payload.len() > MAX_MEDIUM => {
                self.network_rest = 0;
                let padding = &[0; 8][..payload.len().wrapping_neg() % 8];
                let parts = [
                    cast_slice(&opening),
                    cast_slice(record.words),
                    payload,
                    padding,
                ];
                endpoint.send_joined(*peer, &parts).unwrap_or(false)
            }
            _ => false,
        }
    }

    /// Collects packets and reports, and says whether anything happened.
    /// A caller that is `spinning` comes back at once, so the network can wait for a later turn.
    #[inline]
    pub fn poll(&mut self, spinning: bool, pool: &mut Pool) -> Result<bool, String> {
        let packets = &mut self.packets;
        let near = self.inbox.as_mut().is_some_and(|inbox| {
            if spinning && self.endpoint.is_none() {
                inbox.linger();
            }
            inbox.poll(pool, |packet| packets.push_back(packet))
        });
        let Some(endpoint) = &mut self.endpoint else {
            return Ok(near);
        };
        if near {
            self.network_rest = NETWORK_REST;
        }
        if spinning && self.network_rest > 0 && self.network_skips < LONGEST_NETWORK_REST {
            self.network_rest -= 1;
            self.network_skips += 1;
            return Ok(near);
        }
        if let Some(sockets) = endpoint.take_new_sockets() {
            sockets.close_on_exec();
        }
        let events = endpoint.poll(|event| match event {
            Completion::Packet(bytes) => {
                let mut packet = pool.take();
                packet.extend_from_slice(bytes);
                packets.push_back(packet);
            }
            Completion::Done { token } => self.reports.push_back(Report::Transferred {
                token,
                failure: None,
            }),
            Completion::Failed { token, cause } => {
                self.reports.push_back(Report::Transferred {
                    token,
                    failure: Some(cause.to_string()),
                });
            }
            Completion::SendFailed { peer, cause } => {
                self.reports.push_back(Report::SendFailed {
                    peer,
                    cause: cause.to_string(),
                });
            }
        });
        let far = events.map_err(|cause| cause.to_string())? > 0;
        // A busy network is polled again next time, however busy the neighbours are.
        self.network_skips = if far { LONGEST_NETWORK_REST } else { 0 };
        Ok(near || far)
    }

    /// Makes the descriptors readable at the next event.
    pub fn arm(&mut self) -> Rest {
        if !self.packets.is_empty() || self.inbox.as_mut().is_some_and(|inbox| !inbox.arm()) {
            return Rest::No;
        }
        match &mut self.endpoint {
            None => Rest::Yes,
            Some(endpoint) if endpoint.wait_fd().is_none() => Rest::Briefly,
            Some(endpoint) => match endpoint.arm() {
                Ok(true) => Rest::Yes,
                Ok(false) => Rest::No,
                Err(_) => Rest::Briefly,
            },
        }
    }

    /// Copies of the descriptors to sleep on, usable without the lane's lock.
    pub fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let network = self.endpoint.as_ref().and_then(Endpoint::wait_fd);
        let bell = self.inbox.as_ref().map(Inbox::bell);
        network
            .into_iter()
            .chain(bell)
            .map(|descriptor| descriptor.try_clone_to_owned())
            .collect()
    }
}
