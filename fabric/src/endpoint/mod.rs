//! One lane's endpoint: opening it, naming peers and memory, and closing it.
#![allow(unsafe_code)]

mod complete;
mod post;

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use farside_libfabric_sys as sys;

use crate::objects::{Objects, Shape};
use crate::operations::{self, Operations};
use crate::packets::{self, Buffer, SendPool};
use crate::query::{InfoList, Wishes};
use crate::regions::{Modes, Regions};
use crate::{Error, Libfabric, Memory, Offer, Provider, RegionId, RemoteKey, Result, Traits, os};

pub use complete::Event;

/// The orderings to ask for, best first.
const ORDERS: [u64; 3] = [sys::FI_ORDER_SAS | sys::FI_ORDER_SAW, sys::FI_ORDER_SAS, 0];

/// How to open an endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many peers to expect. More may be inserted.
    pub peers: usize,
    /// Work as the most demanding hardware does, whatever the provider: register local buffers, use
    /// virtual addresses and the provider's keys, and promise neither order nor delivery.
    pub strict: bool,
}

/// Another endpoint, as known to the one that inserted its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(u32);

/// What is in flight to one peer.
struct Route {
    address: sys::fi_addr_t,
    sends: usize,
    transfers: usize,
    connected: bool,
}

/// A reliable endpoint with a domain, a completion queue and packet buffers of its own, so that
/// threads on different endpoints share no lock.
///
/// Packets arrive whole and once, in no promised order. Connections are made on first use; until
/// both ends have polled, posting returns `false`.
pub struct Endpoint {
    traits: Traits,
    inject_size: usize,
    can_close_during_reads: bool,
    routes: Vec<Route>,
    operations: Operations,
    send_pool: SendPool,
    /// Receive buffers that the provider does not have at present.
    unposted: Vec<Buffer>,
    /// The tokens of transfers of no bytes, which providers do not agree on and never see.
    empty_transfers: Vec<u64>,
    connections: usize,
    peers: HashMap<Vec<u8>, Peer>,
    address: Vec<u8>,
    regions: Regions,
    objects: Objects,
}

// SAFETY: `FI_THREAD_DOMAIN` lets any one thread at a time use a domain's objects. This value owns
// them all, with the buffers that its pointers refer to, and it is not `Sync`.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens an endpoint that listens where `offer` says.
    pub fn open(offer: &Offer, options: Options) -> Result<Self> {
        let library = Libfabric::get()?;
        os::undisturbed(|| Self::open_with(library, offer, options)).map_err(|cause| {
            let Offer {
                provider, domain, ..
            } = offer;
            Error(format!(
                "cannot open provider {provider} on {domain}: {cause}"
            ))
        })
    }

    fn open_with(library: &'static Libfabric, offer: &Offer, options: Options) -> Result<Self> {
        let provider = Provider(&offer.provider);
        let (list, wishes) = negotiate(library, offer, options.strict)?;
        let info = list.iter().next().expect("a grant has one entry");
        let delivery = Wishes {
            delivery: true,
            ..wishes
        };
        let relaxed = !options.strict;
        let traits = Traits {
            software: relaxed && provider.is_software(),
            sends_follow_writes: relaxed && wishes.order & sys::FI_ORDER_SAW != 0,
            writes_report_delivery: relaxed
                && provider.may_report_delivery()
                && library.grant(offer, delivery)?.is_some(),
            packet_size: provider.packet_size(),
            max_transfer: info.endpoint().max_msg_size,
        };
        let modes = Modes::new(info.domain(), traits.software, options.strict);
        let inject_size = info.transmit().inject_size.min(traits.packet_size);
        let receives = provider.receives().min(info.receive().size.max(1));
        let shape = Shape {
            peers: options.peers,
            completions: operations::CAPACITY,
            wait_set: provider.needs_wait_set(library.version()),
        };

        let objects = Objects::open(library, list, &shape)?;
        let mut endpoint = Self {
            traits,
            inject_size,
            can_close_during_reads: provider.can_close_during_reads(library.version()),
            routes: Vec::new(),
            operations: Operations::new()?,
            send_pool: SendPool::new(traits.packet_size),
            unposted: Vec::new(),
            empty_transfers: Vec::new(),
            connections: 0,
            peers: HashMap::new(),
            address: objects.own_address()?,
            regions: Regions::new(modes),
            objects,
        };
        endpoint.unposted = packets::allocate(
            &endpoint.objects,
            &mut endpoint.regions,
            receives,
            traits.packet_size,
        )?;
        endpoint.post_receives()?;
        endpoint.hide_sockets_from_children();
        Ok(endpoint)
    }

    /// What this endpoint can do.
    #[inline]
    pub fn traits(&self) -> Traits {
        self.traits
    }

    /// What peers give to [`insert`](Self::insert).
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Names the endpoint at `address`, without contacting it. The same address gives the same peer.
    pub fn insert(&mut self, address: &[u8]) -> Result<Peer> {
        if let Some(&peer) = self.peers.get(address) {
            return Ok(peer);
        }
        if address.len() != self.address.len() {
            return Err(Error(format!(
                "a peer's address has {} bytes and ours has {}: it is on another kind of network",
                address.len(),
                self.address.len()
            )));
        }
        let peer = Peer(self.routes.len() as u32);
        self.routes.push(Route {
            address: self.objects.insert(address)?,
            sends: 0,
            transfers: 0,
            connected: false,
        });
        self.peers.insert(address.to_vec(), peer);
        Ok(peer)
    }

    /// Lets peers that know the key read and write `memory`. The key is random, unless the provider
    /// chooses it.
    pub fn register(&mut self, memory: Arc<dyn Memory>) -> Result<(RegionId, RemoteKey)> {
        self.regions.expose(&self.objects, memory)
    }

    /// Closes a region and lets go of its memory, once this endpoint's own operations on it end.
    ///
    /// # Safety
    /// No peer may be halfway through a write or a read of the region, as the TCP providers check a
    /// key only when a transfer begins. In doubt, leave the region for the endpoint's drop to close.
    pub unsafe fn deregister(&mut self, region: RegionId) {
        self.regions.retire(region);
    }

    /// Prepares to sleep: true if [`wait_fd`](Self::wait_fd) will turn readable on new activity,
    /// false if there is something to poll first.
    ///
    /// Nothing signals that a refused post would now succeed, so a caller with one to retry must
    /// sleep with a timeout.
    pub fn arm(&mut self) -> Result<bool> {
        self.post_receives()?;
        Ok(self.empty_transfers.is_empty() && self.objects.arm()?)
    }

    /// The descriptor to sleep on, which never changes. None if the caller must poll on a timer.
    pub fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        self.objects.wait_fd()
    }

    /// False if the provider may still refer to this endpoint's memory.
    fn close(&mut self) -> bool {
        if !self.can_close_during_reads && self.operations.has_reads() {
            return false;
        }
        let unbound = !self.regions.modes.bound || self.regions.close_all();
        let stopped = self.objects.endpoint.close();
        unbound && stopped && self.regions.close_all()
    }

    /// A child that inherited a socket would hold the connection open after this process has died.
    fn hide_sockets_from_children(&self) {
        if let Some(fd) = self.wait_fd() {
            os::close_watched_on_exec(fd.as_raw_fd());
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.close() {
            tracing::warn!("the provider cannot close an endpoint, so its memory stays mapped");
            self.objects.leak();
            self.operations.leak();
            self.regions.leak();
        }
    }
}

/// Finds the most that `offer` will grant.
fn negotiate(
    library: &'static Libfabric,
    offer: &Offer,
    strict: bool,
) -> Result<(InfoList, Wishes<'static>)> {
    let force_basic = strict && Provider(&offer.provider).is_software();
    let registrations: &[bool] = if force_basic {
        &[true, false]
    } else {
        &[false]
    };
    for &basic_registration in registrations {
        for order in ORDERS {
            let wishes = Wishes {
                order,
                basic_registration,
                ..Wishes::default()
            };
            if let Some(list) = library.grant(offer, wishes)? {
                return Ok((list, wishes));
            }
        }
    }
    Err(Error("libfabric does not offer it".into()))
}
