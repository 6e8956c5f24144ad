//! A lane: its transports, its connections, and the requests in flight on them.
//!
//! It has no lock, reads no clock and calls nothing above it. Its owner polls it, takes its
//! [`Event`]s, and carries out its [`Action`]s once the owner's lock is released.

mod access;
mod account;
pub(crate) mod amo;
mod backlog;
mod connection;
mod connector;
mod counters;
mod flow;
mod load;
mod operation;
mod outbound;
mod output;
mod receive;
mod region;
mod requests;
mod send;
mod transfer;
mod write_list;

use std::sync::Arc;

pub(crate) use access::{LaneGuard, Lanes, Origin, Promise, Request, Started};
pub(crate) use connector::Connector;
pub use counters::Counters;
pub(crate) use counters::{Counter, Counts, Handled};
pub(crate) use flow::Bottleneck;
pub(crate) use load::{DROP_LIMIT, Load, RECEIVE_BUDGET};
pub(crate) use operation::{OperationInfo, Site, Verb};
pub(crate) use output::{Continuation, Output, Salvage};
pub(crate) use receive::{Event, HandlerKind, Scratch};
pub(crate) use region::Region;
pub(crate) use requests::{Requests, Token, Unfinished};
pub(crate) use send::{Purpose, SendContext, Target};
pub(crate) use transfer::Transfer;
pub(crate) use write_list::Write;

use crate::protocol::window::window_size;
use crate::setup::{Address, Scope, Topology};
use crate::transport::{
    Capabilities, Control, Inbound, Prepared, Readiness, RegionKey, Transports,
};
use connection::Connections;
use flow::Flow;
use receive::Receiver;
use region::Regions;
use send::Sender;
use transfer::Transfers;

/// What the lane needs done that would be too slow under its lock, or is not its business.
pub(crate) enum Action {
    /// Find the address of a rank's lane, unless its `hello` gave it, and open the connection.
    Connect {
        connection: usize,
        peer: (usize, usize),
        hello: Option<Address>,
    },
    /// A transport has failed or a handshake has begun, which the failure detector follows up.
    WakeDetector,
    Run(Box<dyn FnOnce() + Send>),
}

pub(crate) struct Lane {
    index: usize,
    topology: &'static Topology,
    transports: Transports,
    inbound: Inbound,
    connections: Connections,
    sender: Sender,
    receiver: Receiver,
    transfers: Transfers,
    regions: Regions,
    requests: Requests,
    flow: Flow,
    load: &'static Load,
    /// The bytes of responses on one connection past which its requests are held.
    response_limit: usize,
    counts: Counts,
    actions: Vec<Action>,
}

impl Lane {
    /// `handlers` has each handler's name and kind, by its number.
    pub fn new(
        index: usize,
        (topology, load): (&'static Topology, &'static Load),
        (mut transports, address): (Transports, &Address),
        handlers: Arc<[(&'static str, HandlerKind)]>,
    ) -> Self {
        let remote = transports.get(Scope::Remote).map(|it| it.capabilities());
        Self {
            index,
            topology,
            transports,
            inbound: Inbound::default(),
            connections: Connections::new(topology, address),
            sender: Sender::default(),
            receiver: Receiver::new(handlers),
            transfers: Transfers::new(remote),
            regions: Regions::default(),
            requests: Requests::new(load),
            flow: Flow::default(),
            load,
            response_limit: window_size(topology.size),
            counts: Counts::default(),
            actions: Vec::new(),
        }
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub fn requests(&mut self) -> &mut Requests {
        &mut self.requests
    }

    #[inline]
    pub fn counts(&mut self) -> &mut Counts {
        &mut self.counts
    }

    /// Sends what is queued and takes what has come. If that gives true, call [`Self::next_event`]
    /// until there is none. A caller that `is_spinning` polls again at once.
    #[inline(always)]
    pub fn poll(&mut self, is_spinning: bool) -> bool {
        self.end_burst();
        self.receiver.has_records() || self.receive(is_spinning) || self.receiver.has_records()
    }

    /// Sends all that can leave.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.transfers.has_unposted() {
            self.post_transfers();
        }
        if self.sender.has_output() {
            self.send_all();
        }
    }

    /// Sends all that can leave, and lets the next record leave at once, as a lone one does.
    #[inline(always)]
    pub fn end_burst(&mut self) {
        self.sender.end_burst();
        self.flush();
    }

    /// Whether a poll has something to do that no descriptor shows.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.sender.has_output()
            || self.receiver.has_records()
            || self.transfers.has_unposted()
            || self.transports.has_own_packets()
    }

    /// Whether it must be polled soon, even if no packet comes.
    #[inline(always)]
    pub fn needs_progress(&self) -> bool {
        self.has_work() || !self.transfers.is_empty()
    }

    /// Whether news can come that no descriptor will ever show.
    pub fn needs_timer(&self) -> bool {
        self.transports.needs_timer()
    }

    /// Arms the descriptors. Nothing announces that a refused send would now be taken.
    pub fn arm(&mut self) -> Readiness {
        if self.receiver.has_records() || self.flow.has_releasable() {
            return Readiness::Ready;
        }
        let readiness = self.transports.arm();
        match self.has_work() {
            true => readiness.min(Readiness::Unknown),
            false => readiness,
        }
    }

    #[inline(always)]
    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn capabilities(&mut self, scope: Scope) -> Option<Capabilities> {
        Some(self.transports.get(scope)?.capabilities())
    }

    pub fn control(&mut self, scope: Scope) -> Option<Arc<dyn Control>> {
        Some(self.transports.get(scope)?.control())
    }

    /// Serves peers' records on `region`, and with its registration their RMA too.
    pub fn add_region(
        &mut self,
        region: &Arc<Region>,
        registration: Option<Prepared>,
    ) -> Result<RegionKey, String> {
        self.regions.insert(region);
        self.expose(region.id(), registration)
    }

    /// Opens registered memory to RMA alone, until [`Self::remove_region`].
    pub fn expose(&mut self, id: u64, registration: Option<Prepared>) -> Result<RegionKey, String> {
        match (self.transports.get(Scope::Remote), registration) {
            (Some(remote), Some(registration)) => remote.add_region(id, registration),
            _ => Ok(RegionKey::default()),
        }
    }

    /// Takes back a packet that left with its record.
    pub fn recycle(&mut self, packet: Vec<u8>) {
        self.inbound.pool().give(packet);
    }

    /// Refuses records on a region from now on. It stays open to RMA unless it `is_drained`.
    /// Drop the result unlocked.
    pub fn remove_region(&mut self, id: u64, is_drained: bool) -> Option<Prepared> {
        self.regions.remove(id);
        let remote = self.transports.get(Scope::Remote).filter(|_| is_drained);
        remote?.remove_region(id)
    }

    /// Fails everything, now and later. The result holds all that is large; drop it unlocked.
    pub fn close(&mut self) -> impl Sized + use<> {
        self.fail_all();
        self.receiver.clear();
        use std::mem::take;
        (
            take(&mut self.transports),
            take(&mut self.inbound),
            take(&mut self.regions),
        )
    }
}
