//! Packets and RMA through a libfabric endpoint.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use farside_fabric::{
    Completion, Endpoint, FabricError, Local, Peer, RegionId, Registrar, RemoteKey,
};

use super::{
    Capabilities, Control, Direction, Inbound, PostError, Prepared, Readiness, RegionKey, Rma,
    RmaCapabilities, Transport, TransportEvent, unpack,
};
use crate::memory::Memory;
use crate::os::event::Descriptor;
use crate::setup::Scope;

/// A packet of up to this many words is put together on the stack.
const TINY_WORDS: usize = 16;
/// Up to this payload a packet is better injected, which takes it in one piece.
const MOST_INJECTED: usize = 8 << 10;

pub(crate) struct Ofi {
    endpoint: Endpoint,
    peers: Vec<Peer>,
    regions: BTreeMap<u64, RegionId>,
}

impl Ofi {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            peers: Vec::new(),
            regions: BTreeMap::new(),
        }
    }
}

impl Control for Registrar {
    fn register(&self, memory: Arc<dyn Memory>) -> Result<Prepared, String> {
        Ok(Box::new(Registrar::register(self, memory).map_err(text)?))
    }
}

impl Transport for Ofi {
    fn capabilities(&self) -> Capabilities {
        let granted = self.endpoint.capabilities();
        Capabilities {
            packet_size: granted.packet_size.min(u16::MAX.into()),
            is_costly: true,
            needs_timer: self.endpoint.wait_fd().is_none(),
            needs_handshake: granted.loses_first_packets,
            rma: Some(RmaCapabilities {
                is_software: granted.software,
                needs_target: granted.needs_target,
                sends_follow_writes: granted.sends_follow_writes,
                reports_delivery: granted.writes_report_delivery,
                max_len: granted.max_transfer,
                max_unregistered: granted.max_unregistered,
                max_copied: granted.max_copied,
            }),
        }
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::new(self.endpoint.registrar())
    }

    fn add_peer(&mut self, peer: Prepared) -> Result<usize, String> {
        let peer = self.endpoint.insert(&unpack::<Vec<u8>>(peer));
        self.peers.push(peer.map_err(text)?);
        Ok(self.peers.len() - 1)
    }

    #[inline]
    fn send(&mut self, peer: usize, packet: &[u8]) -> Result<bool, String> {
        match self.endpoint.send(self.peers[peer], packet) {
            // A packet carries the records of many operations, so it can only wait.
            Err(FabricError::Shortage(cause)) => {
                tracing::debug!(cause, "a packet waits for memory");
                Ok(false)
            }
            sent => sent.map_err(text),
        }
    }

    #[inline(never)]
    fn send_gathered(&mut self, peer: usize, head: [&[u64]; 2], payload: &[u8]) -> bool {
        let (peer, [first, second]) = (self.peers[peer], head);
        let head_len = first.len() + second.len();
        let len = head_len + payload.len().div_ceil(8);
        let sent = if len <= TINY_WORDS {
            let mut packet = [0; TINY_WORDS];
            packet[..first.len()].copy_from_slice(first);
            packet[first.len()..head_len].copy_from_slice(second);
            cast_slice_mut(&mut packet[head_len..])[..payload.len()].copy_from_slice(payload);
            self.endpoint.send(peer, cast_slice(&packet[..len]))
        } else if payload.len() > MOST_INJECTED {
            let padding = &[0; 8][..payload.len().wrapping_neg() % 8];
            let parts = [cast_slice(first), cast_slice(second), payload, padding];
            self.endpoint.send_joined(peer, &parts)
        } else {
            Ok(false)
        };
        matches!(sent, Ok(true))
    }

    fn add_region(&mut self, id: u64, region: Prepared) -> Result<RegionKey, String> {
        let (region, remote) = self.endpoint.adopt(unpack(region)).map_err(text)?;
        self.regions.insert(id, region);
        Ok([remote.key, remote.base])
    }

    fn remove_region(&mut self, id: u64) -> Option<Prepared> {
        let region = self.regions.remove(&id)?;
        // SAFETY: a region is removed only if no rank has failed, and none ever had its key or all
        // have drained it (`Segments::remove`), or every write that it permitted has landed
        // (`ExchangeBuffers`).
        Some(Box::new(unsafe { self.endpoint.deregister(region) }))
    }

    fn post(&mut self, peer: usize, rma: Rma<'_>) -> Result<bool, PostError> {
        let local = Local {
            memory: rma.memory,
            region: rma.region.and_then(|id| self.regions.get(&id).copied()),
            offset: rma.local_offset,
            len: rma.len,
        };
        let (peer, [key, base], offset) = (self.peers[peer], rma.key, rma.remote_offset as u64);
        let (remote, delivers) = (RemoteKey { key, base }, rma.direction != Direction::Write);
        let posted = match rma.direction {
            Direction::Read => self.endpoint.read(peer, local, remote, offset, rma.context),
            _ => (self.endpoint).write(peer, local, remote, offset, delivers, rma.context),
        };
        posted.map_err(|error| match error {
            FabricError::Shortage(cause) => PostError::Shortage(cause),
            FabricError::Failed(cause) => PostError::Unreachable(cause),
        })
    }

    #[inline]
    fn write_copy(
        &mut self,
        peer: usize,
        data: &[u8],
        to: (RegionKey, usize),
        context: u64,
    ) -> bool {
        let (peer, ([key, base], offset)) = (self.peers[peer], to);
        let remote = RemoteKey { key, base };
        (self.endpoint).write_copy(peer, data, remote, offset as u64, context) == Ok(true)
    }

    fn abandon(&mut self, peer: usize) {
        self.endpoint.abandon(self.peers[peer]);
    }

    fn poll(&mut self, _: bool, inbound: &mut Inbound) -> Result<bool, String> {
        if self.endpoint.has_new_sockets()
            && let Some(sockets) = self.endpoint.take_new_sockets()
        {
            inbound.report(TransportEvent::Deferred(Box::new(|| {
                sockets.close_on_exec()
            })));
        }
        let transferred = |context, failure| TransportEvent::Transferred { context, failure };
        let count = self.endpoint.poll(|completion| match completion {
            Completion::Packet(bytes) => inbound.receive(|packet| packet.extend_from_slice(bytes)),
            Completion::Done { token } => inbound.report(transferred(token, None)),
            Completion::Failed { token, cause } => {
                inbound.report(transferred(token, Some(text(cause))));
            }
            Completion::SendFailed { peer, cause } => inbound.report(TransportEvent::Broken {
                scope: Scope::Remote,
                peer: self.peers.iter().position(|&known| known == peer),
                cause: text(cause),
            }),
        });
        Ok(count.map_err(text)? > 0)
    }

    fn arm(&mut self) -> Readiness {
        let is_watched = |it: &Endpoint| it.wait_fd().is_some() && !it.has_refused_posts();
        match self.endpoint.arm() {
            Ok(true) if is_watched(&self.endpoint) => Readiness::Armed,
            Ok(false) => Readiness::Ready,
            Ok(true) | Err(_) => Readiness::Unknown,
        }
    }

    fn descriptor(&self) -> io::Result<Option<Descriptor>> {
        self.endpoint
            .wait_fd()
            .map(Descriptor::duplicate)
            .transpose()
    }
}

#[cold]
fn text(cause: impl ToString) -> String {
    cause.to_string()
}
