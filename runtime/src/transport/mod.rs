//! Moves one lane's packets and bytes. A transport knows no handler, credit or record.
//!
//! A lane has up to three, one for each [`Scope`]. It goes by their [`Capabilities`], and never asks
//! which they are.

mod inbound;
mod loopback;
#[cfg(all(test, farside_loom))]
pub(crate) mod modelled;
mod ofi;
mod shm;
#[cfg(test)]
pub(crate) mod simulated;

use std::any::Any;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use inbound::{Inbound, Pool, TransportEvent};
use loopback::Loopback;
pub(crate) use ofi::Ofi;
pub(crate) use shm::{Shm, Word};

use crate::memory::Memory;
use crate::os::event::Descriptor;
use crate::setup::Scope;

/// From a header and the largest Long, to what a record's 16 bits of length allow.
const PACKET_SIZES: RangeInclusive<usize> = 8368..=65_535;
/// After cheap traffic, a spinning thread skips the costly poll this many times.
const SKIPS_AFTER_CHEAP_TRAFFIC: u32 = 64;
/// It never skips more than this many in a row.
const MOST_SKIPS: u32 = 256;

/// What a transport can do.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// The longest packet, within [`PACKET_SIZES`].
    pub packet_size: usize,
    /// A send or a poll costs more than a change of thread does.
    pub is_costly: bool,
    /// No descriptor shows its news, so it is polled on a timer while nothing spins.
    pub needs_timer: bool,
    /// What is sent to a peer before anything has come from it may be lost.
    pub needs_handshake: bool,
    /// A remote transport must have it. Local peers map each other's segments instead.
    pub rma: Option<RmaCapabilities>,
}

/// How a transport writes and reads a peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct RmaCapabilities {
    /// The CPU moves the data, through the stream that carries the packets.
    pub is_software: bool,
    /// Transfers move only while their target polls.
    pub needs_target: bool,
    /// A packet arrives only once earlier writes to the same peer are in place.
    pub sends_follow_writes: bool,
    /// A write that asks for it completes only once its data is visible at the target.
    pub reports_delivery: bool,
    pub max_len: usize,
    /// The longest whose memory here is no region.
    pub max_unregistered: usize,
    /// The longest that [`Transport::write_copy`] takes.
    pub max_copied: usize,
}

/// Why a write or a read cannot be posted.
pub(crate) enum PostError {
    /// This rank lacks memory for it. That may pass, and says nothing of the peer.
    Shortage(String),
    Unreachable(String),
}

/// What a peer needs to reach a region: a key, and the address of its first byte.
pub(crate) type RegionKey = [u64; 2];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Read,
    /// Completes once the local memory may be used again.
    Write,
    /// Completes once the data has arrived, as far as the transport can tell.
    WriteAndDeliver,
}

/// One write or read.
pub(crate) struct Rma<'a> {
    pub direction: Direction,
    /// The transport keeps it until it reports the end, or closes.
    pub memory: &'a Arc<dyn Memory>,
    /// The region that `memory` was added as, if any.
    pub region: Option<u64>,
    pub local_offset: usize,
    pub key: RegionKey,
    pub remote_offset: usize,
    pub len: usize,
    /// Comes back in [`TransportEvent::Transferred`].
    pub context: u64,
}

/// Whether a thread with nothing to do may sleep on the descriptors.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    /// No: there is something to poll.
    Ready,
    /// With a timeout, as something can happen that no descriptor would show.
    Unknown,
    Armed,
}

/// What a [`Control`] made, for its own transport to take.
pub(crate) type Prepared = Box<dyn Any + Send>;

/// A transport's slow calls. They are made with no lock held, from any thread.
pub(crate) trait Control: Send + Sync {
    fn open_peer(&self, address: &[u8]) -> Result<Prepared, String> {
        Ok(Box::new(address.to_vec()))
    }

    fn register(&self, memory: Arc<dyn Memory>) -> Result<Prepared, String> {
        Ok(Box::new(memory))
    }
}

/// For a transport that has no slow calls.
impl Control for () {}

/// Reliable and unordered packets, and perhaps RMA. No call blocks: `Ok(false)` means poll and try
/// again, and an `Err` says why the peer cannot be reached.
pub(crate) trait Transport {
    fn capabilities(&self) -> Capabilities;

    fn control(&self) -> Arc<dyn Control> {
        Arc::new(())
    }

    /// Takes what [`Control::open_peer`] made, and returns the peer's number.
    fn add_peer(&mut self, peer: Prepared) -> Result<usize, String>;

    /// Sends a copy of `packet`.
    fn send(&mut self, peer: usize, packet: &[u8]) -> Result<bool, String>;

    /// Sends the words of `head`, then `payload` padded to a whole word, as one packet. A caller
    /// that is refused falls back on [`Self::send`].
    fn send_gathered(&mut self, _peer: usize, _head: [&[u64]; 2], _payload: &[u8]) -> bool {
        false
    }

    /// Takes what [`Control::register`] made, and opens that memory to peers.
    fn add_region(&mut self, _id: u64, _region: Prepared) -> Result<RegionKey, String> {
        Ok(RegionKey::default())
    }

    /// Only for a region that no peer can still be writing or reading. Drop the result unlocked.
    fn remove_region(&mut self, _id: u64) -> Option<Prepared> {
        None
    }

    fn post(&mut self, _peer: usize, _rma: Rma<'_>) -> Result<bool, PostError> {
        Err(PostError::Unreachable("this transport has no RMA".into()))
    }

    /// Posts a [`Direction::WriteAndDeliver`] of a copy of `data`, to an offset in a region. A
    /// caller that is refused falls back on [`Self::post`].
    fn write_copy(
        &mut self,
        _peer: usize,
        _data: &[u8],
        _to: (RegionKey, usize),
        _context: u64,
    ) -> bool {
        false
    }

    /// The lane has given the peer up, so the transport need retry nothing for it.
    fn abandon(&mut self, _peer: usize) {}

    /// Says whether anything happened. If it `may_spin`, it can wait a few cycles for a packet.
    fn poll(&mut self, may_spin: bool, inbound: &mut Inbound) -> Result<bool, String>;

    /// Makes the descriptor readable at the next event.
    fn arm(&mut self) -> Readiness;

    /// A copy of the descriptor to sleep on.
    fn descriptor(&self) -> io::Result<Option<Descriptor>> {
        Ok(None)
    }
}

/// Every transport. A call through it is a match, and can be inlined.
pub(crate) enum AnyTransport {
    Loopback(Loopback),
    Shm(Shm),
    Ofi(Box<Ofi>),
    #[cfg(test)]
    Simulated(simulated::Simulated),
    #[cfg(all(test, farside_loom))]
    Modelled(modelled::Inbox),
}

macro_rules! forward {
    ($any:expr, $method:ident($($argument:expr),*)) => {
        match $any {
            AnyTransport::Loopback(transport) => transport.$method($($argument),*),
            AnyTransport::Shm(transport) => transport.$method($($argument),*),
            AnyTransport::Ofi(transport) => transport.$method($($argument),*),
            #[cfg(test)]
            AnyTransport::Simulated(transport) => transport.$method($($argument),*),
            #[cfg(all(test, farside_loom))]
            AnyTransport::Modelled(transport) => transport.$method($($argument),*),
        }
    };
}

/// One lane of one peer, as its transport knows it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Route {
    pub scope: Scope,
    pub peer: usize,
}

/// A lane's transports, by scope.
#[derive(Default)]
pub(crate) struct Transports {
    all: [Option<AnyTransport>; 3],
    /// The lane has sent itself a packet, which no descriptor shows.
    has_own_packets: bool,
    skips_left: u32,
    skips: u32,
}

impl Transports {
    pub fn new(local: Option<AnyTransport>, remote: Option<AnyTransport>) -> Self {
        let capabilities = |any: &AnyTransport| forward!(any, capabilities());
        let mut all = local.iter().chain(&remote).map(capabilities);
        assert!(all.all(|it| PACKET_SIZES.contains(&it.packet_size)));
        assert!(remote.iter().all(|it| capabilities(it).rma.is_some()));
        let own = AnyTransport::Loopback(Loopback::default());
        Self {
            all: [Some(own), local, remote],
            ..Self::default()
        }
    }

    /// For the calls that need no speed.
    pub fn get(&mut self, scope: Scope) -> Option<&mut dyn Transport> {
        Some(match self.all[scope as usize].as_mut()? {
            AnyTransport::Loopback(transport) => transport,
            AnyTransport::Shm(transport) => transport,
            AnyTransport::Ofi(transport) => &mut **transport,
            #[cfg(test)]
            AnyTransport::Simulated(transport) => transport,
            #[cfg(all(test, farside_loom))]
            AnyTransport::Modelled(transport) => transport,
        })
    }

    #[inline(always)]
    fn sender(&mut self, scope: Scope) -> Option<&mut AnyTransport> {
        match scope {
            Scope::Own => self.has_own_packets = true,
            Scope::Local => self.skips_left = SKIPS_AFTER_CHEAP_TRAFFIC,
            Scope::Remote => self.skips_left = 0,
        }
        self.all[scope as usize].as_mut()
    }

    #[inline]
    pub fn send(&mut self, to: Route, packet: &[u8]) -> Result<bool, String> {
        (self.sender(to.scope)).map_or(Ok(false), |any| forward!(any, send(to.peer, packet)))
    }

    #[inline(always)]
    pub fn send_gathered(&mut self, to: Route, head: [&[u64]; 2], payload: &[u8]) -> bool {
        match self.sender(to.scope) {
            Some(any) => forward!(any, send_gathered(to.peer, head, payload)),
            None => false,
        }
    }

    #[inline]
    pub fn post(&mut self, to: Route, rma: Rma<'_>) -> Result<bool, PostError> {
        (self.sender(to.scope)).map_or(Ok(false), |any| forward!(any, post(to.peer, rma)))
    }

    #[inline]
    pub fn write_copy(
        &mut self,
        to: Route,
        data: &[u8],
        at: (RegionKey, usize),
        context: u64,
    ) -> bool {
        (self.sender(to.scope))
            .is_some_and(|any| forward!(any, write_copy(to.peer, data, at, context)))
    }

    /// Says whether anything happened. A caller that `is_spinning` comes back at once, so the
    /// remote transport can wait for a later poll while the local one is busy.
    #[inline]
    pub fn poll(&mut self, is_spinning: bool, inbound: &mut Inbound) -> bool {
        let mut happened =
            std::mem::take(&mut self.has_own_packets) && self.poll_one(Scope::Own, false, inbound);
        let has_remote = self.all[Scope::Remote as usize].is_some();
        if self.poll_one(
            Scope::Local,
            is_spinning && !has_remote && !happened,
            inbound,
        ) {
            (happened, self.skips_left) = (true, SKIPS_AFTER_CHEAP_TRAFFIC);
        }
        if !has_remote {
            return happened;
        }
        if is_spinning && self.skips_left > 0 && self.skips < MOST_SKIPS {
            self.skips_left -= 1;
            self.skips += 1;
            return happened;
        }
        let is_busy = self.poll_one(Scope::Remote, false, inbound);
        // A busy network is polled again next time, however busy the local peers are.
        self.skips = if is_busy { MOST_SKIPS } else { 0 };
        happened || is_busy
    }

    #[inline(always)]
    pub fn poll_one(&mut self, scope: Scope, may_spin: bool, inbound: &mut Inbound) -> bool {
        let Some(any) = &mut self.all[scope as usize] else {
            return false;
        };
        forward!(any, poll(may_spin, inbound)).unwrap_or_else(|cause| {
            let peer = None;
            inbound.report(TransportEvent::Broken { scope, peer, cause });
            false
        })
    }

    #[inline]
    pub fn has_own_packets(&self) -> bool {
        self.has_own_packets
    }

    pub fn needs_timer(&self) -> bool {
        (self.all.iter().flatten()).any(|any| forward!(any, capabilities()).needs_timer)
    }

    pub fn arm(&mut self) -> Readiness {
        let mut least = Readiness::Armed;
        for any in self.all.iter_mut().flatten() {
            least = least.min(forward!(any, arm()));
            if least == Readiness::Ready {
                break;
            }
        }
        least
    }

    pub fn descriptors(&self) -> io::Result<Vec<Descriptor>> {
        let each = self.all.iter().flatten();
        each.filter_map(|any| forward!(any, descriptor()).transpose())
            .collect()
    }
}

/// Takes back what a transport's own [`Control`] made.
fn unpack<T: 'static>(prepared: Prepared) -> T {
    *prepared
        .downcast()
        .expect("a transport is given what its own control made")
}
