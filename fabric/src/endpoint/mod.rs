//! One lane's endpoint: opening it, naming peers and memory, and closing it.
#![allow(unsafe_code)]

mod complete;
mod grant;
mod post;
mod rma;

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use farside_libfabric_sys as sys;

use crate::bursts::Bursts;
use crate::objects::Objects;
use crate::operations::Operations;
use crate::pinning::Reservation;
use crate::pool::{self, Holdings, PoolBuffer, Pools};
use crate::quirks::Quirks;
use crate::regions::RegionTable;
use crate::{
    FabricError, FabricResult, Libfabric, NewSockets, Provider, ProviderCapabilities,
    ProviderEntry, RegionId, Registrar, Registration, RemoteKey, os,
};

pub use complete::Completion;
pub use grant::pinned_bytes;
use grant::{Delivery, Grant};

/// Where closing needs quiet: how long nothing must come, and how long to wait for that.
const QUIET: Duration = Duration::from_millis(1);
const LONGEST_DRAIN: Duration = Duration::from_millis(200);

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
pub struct Peer(pub(crate) u32);

/// What is in flight to one peer.
struct PeerState {
    address: sys::fi_addr_t,
    holdings: Holdings,
    transfers: usize,
    connected: bool,
}

/// A reliable endpoint with a domain, a completion queue and packet buffers of its own, so that
/// threads on different endpoints share no lock.
///
/// Packets arrive whole and at most once, in no promised order. One can be lost without an event
/// when a connection breaks, and the next makes a new connection. Connections are made on first
/// use; until both ends have polled, posting returns `false`.
pub struct Endpoint {
    capabilities: ProviderCapabilities,
    delivery: Delivery,
    inject_size: usize,
    quirks: Quirks,
    /// Until the first connection.
    reservation: Option<Reservation>,
    peer_states: Vec<PeerState>,
    operations: Operations,
    pools: Pools,
    bursts: Bursts,
    /// Where the reads that confirm bursts put their byte.
    sink: Option<PoolBuffer>,
    polls: u32,
    /// Receive buffers that the provider does not have at present.
    unposted: Vec<PoolBuffer>,
    /// The tokens of transfers of no bytes, which providers do not agree on and never see.
    empty_transfers: Vec<u64>,
    connections: usize,
    has_new_sockets: bool,
    peers: HashMap<Vec<u8>, Peer>,
    address: Vec<u8>,
    regions: RegionTable,
    objects: Objects,
}

// SAFETY: `FI_THREAD_DOMAIN` lets any one thread at a time use a domain's objects. This value owns
// them, with the buffers that its pointers refer to, and it is not `Sync`. It shares only the
// domain itself, on the terms that `Registration` states.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens an endpoint that listens where `entry` says.
    pub fn open(entry: &ProviderEntry, options: Options) -> FabricResult<Self> {
        let library = Libfabric::get()?;
        let quirks = Quirks::of(Provider(&entry.provider), library.version());
        os::undisturbed(|| Self::open_with(library, entry, &quirks, options)).map_err(|cause| {
            let ProviderEntry {
                provider, domain, ..
            } = entry;
            let stop = if quirks.advice.is_empty() { "" } else { ". " };
            FabricError::Failed(format!(
                "cannot open provider {provider} on {domain}: {cause}{stop}{}",
                quirks.advice
            ))
        })
    }

    fn open_with(
        library: &'static Libfabric,
        entry: &ProviderEntry,
        quirks: &Quirks,
        options: Options,
    ) -> FabricResult<Self> {
        let Grant {
            list,
            capabilities,
            delivery,
            modes,
            inject_size,
            receives,
        } = Grant::negotiate(library, entry, quirks, options.strict)?;
        let objects = Objects::open(library, list, modes, quirks, options.peers)?;
        let mut endpoint = Self {
            capabilities,
            delivery,
            inject_size,
            quirks: *quirks,
            reservation: Some(Reservation::new(quirks.pins_later)),
            peer_states: Vec::new(),
            operations: Operations::new()?,
            pools: Pools::new(capabilities.packet_size),
            bursts: Bursts::default(),
            sink: None,
            polls: 0,
            unposted: Vec::new(),
            empty_transfers: Vec::new(),
            connections: 0,
            has_new_sockets: false,
            peers: HashMap::new(),
            address: objects.own_address()?,
            regions: RegionTable::new(modes),
            objects,
        };
        let (objects, regions) = (&endpoint.objects, &mut endpoint.regions);
        endpoint.unposted = pool::allocate(objects, regions, receives, capabilities.packet_size)?;
        if !capabilities.software {
            endpoint.pools.fill(objects, regions)?;
            endpoint.sink = pool::allocate(objects, regions, 1, 1)?.pop();
        }
        endpoint.post_receives()?;
        if let Some(fd) = endpoint.wait_fd() {
            os::close_watched_on_exec(fd.as_raw_fd());
        }
        Ok(endpoint)
    }

    /// What this endpoint can do.
    #[inline]
    pub fn capabilities(&self) -> ProviderCapabilities {
        self.capabilities
    }

    /// What peers give to [`insert`](Self::insert).
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Names the endpoint at `address`, without contacting it. The same address gives the same peer.
    pub fn insert(&mut self, address: &[u8]) -> FabricResult<Peer> {
        if let Some(&peer) = self.peers.get(address) {
            return Ok(peer);
        }
        if address.len() != self.address.len() {
            return Err(FabricError::Failed(format!(
                "a peer's address has {} bytes and ours has {}: it is on another kind of network",
                address.len(),
                self.address.len()
            )));
        }
        let peer = Peer(self.peer_states.len() as u32);
        self.peer_states.push(PeerState {
            address: self.objects.insert(address)?,
            holdings: Holdings::default(),
            transfers: 0,
            connected: false,
        });
        self.peers.insert(address.to_vec(), peer);
        Ok(peer)
    }

    /// Registers memory for this endpoint without borrowing it.
    pub fn registrar(&self) -> Registrar {
        Registrar(self.objects.domain.clone())
    }

    /// Lets peers that know the key read and write memory from this endpoint's [`Registrar`]. The
    /// key is random, unless the provider chooses it.
    pub fn adopt(&mut self, mut registration: Registration) -> FabricResult<(RegionId, RemoteKey)> {
        let key = registration.expose(&self.objects)?;
        Ok((self.regions.insert(registration), key))
    }

    /// Gives a region up. Dropping the result closes it and lets go of its memory, which can be
    /// slow. None if this endpoint's own operations still use it: it then closes with the last.
    ///
    /// # Safety
    /// No peer may be halfway through a write or a read of the region, as the TCP providers check a
    /// key only when a transfer begins. In doubt, leave the region for the endpoint's drop to close.
    pub unsafe fn deregister(&mut self, region: RegionId) -> Option<Registration> {
        self.regions.retire(region)
    }

    /// Prepares to sleep: true if [`wait_fd`](Self::wait_fd) will turn readable on new activity,
    /// false if there is something to poll first.
    ///
    /// Nothing signals that a refused post would now succeed, so a caller must sleep with a timeout
    /// if it has one to retry, or if the endpoint [`has_refused_posts`](Self::has_refused_posts).
    pub fn arm(&mut self) -> FabricResult<bool> {
        self.post_receives()?;
        self.confirm_bursts();
        self.objects.drain_events();
        Ok(self.empty_transfers.is_empty() && !self.bursts.has_ended() && self.objects.arm()?)
    }

    /// Whether the provider refused something that [`arm`](Self::arm) tried to post.
    pub fn has_refused_posts(&self) -> bool {
        !(self.bursts.open().is_empty() && self.unposted.is_empty())
    }

    /// The descriptor to sleep on, which never changes. None if the caller must poll on a timer.
    pub fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        self.objects.wait_fd()
    }

    /// Whether to call [`take_new_sockets`](Self::take_new_sockets). Only posting makes it true.
    #[inline]
    pub fn has_new_sockets(&self) -> bool {
        self.has_new_sockets
    }

    /// The sockets of new connections, which the caller must hide from child processes.
    pub fn take_new_sockets(&mut self) -> Option<NewSockets> {
        let has_any = std::mem::take(&mut self.has_new_sockets);
        NewSockets::watched_by(self.wait_fd().filter(|_| has_any)?)
    }

    /// Discards what comes. False if that does not stop.
    fn drain(&mut self) -> bool {
        let (began, mut latest) = (Instant::now(), Instant::now());
        loop {
            let polled_at = Instant::now();
            match self.poll(|_| {}) {
                Ok(0) if polled_at - latest >= QUIET => return true,
                Ok(0) => {}
                Ok(_) if polled_at - began < LONGEST_DRAIN => latest = Instant::now(),
                _ => return false,
            }
        }
    }

    /// False if the provider may still refer to this endpoint's memory.
    fn close(&mut self) -> bool {
        if !self.quirks.can_close_during_reads && self.operations.has_reads()
            || self.quirks.closes_only_when_quiet && !self.drain()
        {
            return false;
        }
        let unbound = !self.objects.domain.modes.bound || self.regions.close_all();
        let stopped = self.objects.endpoint.close();
        unbound && stopped && self.regions.close_all()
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
