//! A lane's connections, one to each lane of a peer that it has had contact with.
//!
//! The side that makes first contact looks the peer's address up, and sends its own in a `Hello`
//! record. So a rank can answer without asking the launcher. Where first packets may be lost, it
//! repeats that until it hears from the peer, and sends nothing else meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use super::account::Traffic;
use super::{Action, Counter, Lane, OperationInfo, Scratch, Target, Unfinished, Verb};
use crate::protocol::sequence::Sequence;
use crate::protocol::wire::{HANDSHAKE, Header, Kind, Outgoing, Record};
use crate::setup::{Address, Scope, Topology};
use crate::transport::{Prepared, Route};
use crate::{Error, Result};

enum Stage {
    /// The launcher is being asked for the peer's address.
    Resolving,
    /// The peer made first contact, and its address is on the way.
    Accepting,
    /// Only a `Hello` leaves, until a packet comes from the peer.
    Handshake(Route),
    Open(Route),
    /// The transport failed. Requests wait a moment, as the launcher may know the real cause.
    Faulted(String),
    Failed(Box<Error>),
}

struct Connection {
    rank: usize,
    lane: usize,
    stage: Stage,
    /// Since the failure detector last looked.
    was_heard: bool,
    arrived: Sequence,
    traffic: Traffic,
}

/// What the failure detector sees of a connection.
pub(crate) struct Liveness {
    pub connection: usize,
    pub rank: usize,
    pub was_heard: bool,
    /// How many of the peer's packets are lost.
    pub lost: u64,
    /// A request, a queued packet or the handshake depends on the peer.
    pub is_needed: bool,
}

/// The two indexes count from 1, so that their pages stay untouched until used.
pub(super) struct Connections {
    all: Vec<Connection>,
    by_peer_lane: Vec<u32>,
    most_lanes: usize,
    /// By rank: the connection that this lane's own operations take.
    outward: Vec<u32>,
    hello: Vec<u8>,
    failed_ranks: BTreeMap<usize, Error>,
    /// By object: the messages for it that never left.
    withdrawn: BTreeMap<u64, u64>,
    is_closed: bool,
}

impl Connections {
    pub fn new(topology: &Topology, own: &Address) -> Self {
        let (ranks, most_lanes) = (topology.size, topology.most_lanes());
        Self {
            all: Vec::new(),
            by_peer_lane: vec![0; ranks * most_lanes],
            most_lanes,
            outward: vec![0; ranks],
            hello: own.encode(),
            failed_ranks: BTreeMap::new(),
            withdrawn: BTreeMap::new(),
            is_closed: false,
        }
    }

    #[inline(always)]
    fn find(&self, rank: usize, lane: usize) -> Option<usize> {
        (self.by_peer_lane[rank * self.most_lanes + lane] as usize).checked_sub(1)
    }

    /// The connection that operations on `rank` take, if there has been one.
    #[inline(always)]
    pub fn outward(&self, rank: usize) -> Option<usize> {
        (self.outward[rank] as usize).checked_sub(1)
    }

    /// The peer's rank and lane.
    #[inline]
    pub fn peer(&self, connection: usize) -> (usize, usize) {
        (self.all[connection].rank, self.all[connection].lane)
    }

    #[inline(always)]
    pub fn route(&self, connection: usize) -> Option<Route> {
        match self.all[connection].stage {
            Stage::Open(route) => Some(route),
            _ => None,
        }
    }

    /// As [`Self::route`], but also during the handshake.
    #[inline(always)]
    pub fn packet_route(&self, connection: usize) -> Option<Route> {
        match self.all[connection].stage {
            Stage::Open(route) | Stage::Handshake(route) => Some(route),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn check(&self, connection: usize) -> Result<()> {
        match &self.all[connection].stage {
            Stage::Failed(error) => Err(Error::clone(error)),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn traffic(&mut self, connection: usize) -> &mut Traffic {
        &mut self.all[connection].traffic
    }

    /// The peer has shown that it lives.
    #[inline]
    pub fn heard(&mut self, connection: usize) {
        self.all[connection].was_heard = true;
    }

    /// Gives the packet's whole number.
    #[inline]
    pub fn count_packet(&mut self, connection: usize, number: u16) -> u64 {
        self.all[connection].arrived.count(number)
    }

    pub fn first_missing(&self, connection: usize) -> u64 {
        self.all[connection].arrived.first_missing()
    }

    pub fn is_whole(&self, connection: usize) -> bool {
        self.all[connection].arrived.is_whole()
    }

    fn failure(&self, rank: usize) -> Option<Error> {
        let closed = self.is_closed.then_some(Error::Finished);
        closed.or_else(|| self.failed_ranks.get(&rank).cloned())
    }
}

impl Lane {
    /// The connection for operations on `rank`, which must be in the job, unless it has failed.
    #[inline(always)]
    pub(super) fn connection_to(&mut self, rank: usize) -> Result<usize> {
        let connection = match self.connections.outward(rank) {
            None => self.connect(rank)?,
            Some(known) => known,
        };
        self.connections.check(connection).map(|()| connection)
    }

    #[cold]
    fn connect(&mut self, rank: usize) -> Result<usize> {
        self.connections.failure(rank).map_or(Ok(()), Err)?;
        let lane = self.index % self.topology.lanes_of(rank);
        let is_new = self.connections.find(rank, lane).is_none();
        let connection = self.connection_from(rank, lane);
        self.connections.outward[rank] = connection as u32 + 1;
        if is_new && self.is_opening(connection) {
            self.connections.all[connection].stage = Stage::Resolving;
            self.queue_hello(connection);
        }
        if let Stage::Resolving = self.connections.all[connection].stage {
            self.request_connect(connection, None);
        }
        Ok(connection)
    }

    fn queue_hello(&mut self, connection: usize) {
        let hello = self.connections.hello.clone();
        self.queue_on(connection, &Outgoing::new(Kind::Hello, &[], &hello[..]));
    }

    /// Takes a packet of the handshake, or any on a connection that is not open. Returns whether it
    /// must still be counted and have its records taken.
    #[cold]
    pub(super) fn accept(&mut self, connection: usize, header: &Header, records: &[u8]) -> bool {
        let hello = Record::split(records).filter(|(it, _)| it.label.kind == Kind::Hello);
        match (&self.connections.all[connection].stage, hello) {
            (Stage::Failed(_), _) => return false,
            (&Stage::Handshake(route), _) => self.establish(connection, route),
            (Stage::Resolving | Stage::Accepting, Some((hello, _))) => {
                match Address::decode(hello.payload) {
                    None => self.count_malformed(),
                    address => {
                        self.connections.all[connection].stage = Stage::Accepting;
                        self.request_connect(connection, address);
                    }
                }
            }
            _ => {}
        }
        if header.flags & HANDSHAKE != 0 {
            self.sender.mark(connection).force_packet();
        }
        header.flags & HANDSHAKE == 0
    }

    pub fn has_handshakes(&self) -> bool {
        (self.connections.all.iter()).any(|it| matches!(it.stage, Stage::Handshake(_)))
    }

    /// Says hello again wherever the last one has left, and is unanswered.
    pub fn repeat_hellos(&mut self) {
        for connection in 0..self.connections.all.len() {
            if matches!(self.connections.all[connection].stage, Stage::Handshake(_))
                && !self.sender.outbound(connection).queue.has_responses()
            {
                self.queue_hello(connection);
            }
        }
        self.flush();
    }

    /// The launcher gave no address. The next use asks again; returns false if one is waiting.
    pub(super) fn give_up_lookup(&mut self, connection: usize) -> bool {
        let Connection { rank, stage, .. } = &self.connections.all[connection];
        self.connections.outward[*rank] = 0;
        let is_needed =
            self.requests.is_waiting_on(connection) || self.sender.has_requests(connection);
        !(is_needed && matches!(stage, Stage::Resolving))
    }

    /// The connection that a packet from that lane belongs to.
    #[inline]
    pub(super) fn connection_from(&mut self, rank: usize, lane: usize) -> usize {
        (self.connections.find(rank, lane)).unwrap_or_else(|| self.add_connection(rank, lane))
    }

    #[cold]
    fn add_connection(&mut self, rank: usize, lane: usize) -> usize {
        tracing::debug!(from_lane = self.index, rank, lane, "first contact");
        let scope = self.topology.scope(rank);
        let stage = match self.connections.failure(rank) {
            Some(error) => Stage::Failed(Box::new(error)),
            None if scope == Scope::Own => Stage::Open(Route { scope, peer: 0 }),
            None => Stage::Accepting,
        };
        self.add_send_queue(scope);
        self.requests.add_connection();
        let connections = &mut self.connections;
        connections.all.push(Connection {
            rank,
            lane,
            stage,
            was_heard: false,
            arrived: Sequence::default(),
            traffic: Traffic::default(),
        });
        connections.by_peer_lane[rank * connections.most_lanes + lane] =
            connections.all.len() as u32;
        let connection = connections.all.len() - 1;
        if scope == Scope::Own {
            self.grant_first_credits(connection);
        }
        connection
    }

    #[cfg(test)]
    pub fn address(&self) -> Address {
        Address::decode(&self.connections.hello).unwrap()
    }

    /// Whether it still lacks its route.
    pub(super) fn is_opening(&self, connection: usize) -> bool {
        let stage = &self.connections.all[connection].stage;
        matches!(stage, Stage::Resolving | Stage::Accepting)
    }

    fn request_connect(&mut self, connection: usize, hello: Option<Address>) {
        let peer = self.connections.peer(connection);
        self.actions.push(Action::Connect {
            connection,
            peer,
            hello,
        });
    }

    /// Ends an [`Action::Connect`] with what the transport's control made of the address.
    pub(super) fn open(&mut self, connection: usize, peer: Result<Prepared, String>) {
        let scope = self.topology.scope(self.connections.peer(connection).0);
        if self.is_opening(connection)
            && let Some(transport) = self.transports.get(scope)
        {
            let route = match peer.and_then(|peer| transport.add_peer(peer)) {
                Ok(peer) => Route { scope, peer },
                Err(cause) => return self.fault(connection, cause),
            };
            let stage = &mut self.connections.all[connection].stage;
            if matches!(stage, Stage::Resolving) && transport.capabilities().needs_handshake {
                *stage = Stage::Handshake(route);
                self.sender.mark(connection).begin_handshake();
                self.actions.push(Action::WakeDetector);
            } else {
                self.establish(connection, route);
            }
            self.flush();
        }
    }

    fn establish(&mut self, connection: usize, route: Route) {
        self.connections.all[connection].stage = Stage::Open(route);
        self.grant_first_credits(connection);
        self.transfers.mark(connection);
    }

    /// Whether a send that let go of the lock may go on.
    #[inline]
    pub fn check(&self, to: Target) -> Result<()> {
        self.connections.check(to.connection())
    }

    /// Stops using a connection, until the failure detector says why.
    #[cold]
    pub(super) fn fault(&mut self, connection: usize, cause: String) {
        self.abandon_route(connection);
        let Connection { rank, stage, .. } = &mut self.connections.all[connection];
        if !matches!(stage, Stage::Faulted(_) | Stage::Failed(_)) {
            tracing::debug!(rank, cause, "the transport failed");
            *stage = Stage::Faulted(cause);
            self.actions.push(Action::WakeDetector);
        }
    }

    #[cold]
    pub(super) fn fault_routes(&mut self, is_broken: impl Fn(Route) -> bool, cause: &str) {
        for connection in 0..self.connections.all.len() {
            if self.connections.route(connection).is_some_and(&is_broken) {
                self.fault(connection, cause.to_owned());
            }
        }
    }

    /// Counts an operation's message. Call it before the message can leave.
    #[inline(always)]
    pub fn count_message(&mut self, to: Target) {
        self.connections.traffic(to.connection()).sent += 1;
    }

    /// The same for a Long into this rank's segment `region`.
    pub fn count_long(&mut self, to: Target, region: u64) {
        self.count_message(to);
        self.regions.count_long(region, to.connection(), [1, 0]);
    }

    /// Counts a message from a connection, if its handler `has_ended`.
    #[inline(always)]
    pub fn count_handled(&mut self, from: usize, has_ended: bool) {
        self.connections.traffic(from).handled += u64::from(has_ended);
    }

    /// The handler of the Long in `scratch` has ended.
    pub fn count_long_handled(&mut self, from: usize, scratch: &Scratch) {
        self.regions.count_long(scratch.landed_in(), from, [0, 1]);
    }

    /// An operation that has been counted will never leave.
    pub(super) fn uncount(&mut self, on: usize, operation: &OperationInfo) {
        let counts = &mut self.counts;
        match operation.verb {
            Verb::Put => {
                counts.take_back([(Counter::Puts, 1), (Counter::BytesPut, operation.bytes)])
            }
            Verb::Get => {
                counts.take_back([(Counter::Gets, 1), (Counter::BytesGot, operation.bytes)])
            }
            Verb::Atomic => counts.take_back([(Counter::Atomics, 1)]),
            _ => {
                self.connections.traffic(on).withdrawn += 1;
                self.regions.count_long(operation.regions[0], on, [0, 1]);
                if let Some(object) = operation.object() {
                    *self.connections.withdrawn.entry(object).or_default() += 1;
                }
            }
        }
    }

    /// How many messages have been sent, and how many have been counted as handled under the lock.
    pub(super) fn messages(&self) -> [u64; 2] {
        let each = self.connections.all.iter().map(|it| &it.traffic);
        each.fold([0; 2], |[sent, handled], it| {
            [sent + it.sent - it.withdrawn, handled + it.handled]
        })
    }

    /// How many messages and requests have ever begun between this lane and the ranks that `counts`,
    /// and how many have ended. With a `region`, only its Longs and its unfinished requests.
    pub fn begun_and_ended(
        &mut self,
        counts: impl Fn(usize) -> bool,
        region: Option<u64>,
    ) -> [u64; 2] {
        let mut sums = [0; 2];
        let mut add = |[begun, ended]: [u64; 2]| sums = [sums[0] + begun, sums[1] + ended];
        let all = &self.connections.all;
        if let Some(region) = region {
            let longs = self.regions.longs(region);
            (longs.filter(|(on, _)| counts(all[*on].rank))).for_each(|(_, longs)| add(longs));
            let on_region = |it: &Unfinished<'_>| it.operation.regions.contains(&region);
            add([
                self.requests.unfinished().filter(on_region).count() as u64,
                0,
            ]);
            return sums;
        }
        for (on, Connection { rank, traffic, .. }) in all.iter().enumerate() {
            if counts(*rank) {
                add([traffic.sent, traffic.handled + traffic.withdrawn]);
                add(self.requests.account(Some(on)).started_and_ended());
            }
        }
        sums
    }

    /// How many messages for `object` never left.
    pub fn withdrawn_for(&self, object: u64) -> u64 {
        self.connections
            .withdrawn
            .get(&object)
            .copied()
            .unwrap_or(0)
    }

    /// How many operations on the ranks that `counts` were discarded since this was last asked.
    pub fn take_discarded(&mut self, counts: impl Fn(usize) -> bool) -> u64 {
        let each = self.connections.all.iter_mut().filter(|it| counts(it.rank));
        each.map(|it| std::mem::take(&mut it.traffic.discarded))
            .sum()
    }

    /// The ranks that it has a connection with.
    pub fn contacts(&self) -> BTreeSet<usize> {
        self.connections.all.iter().map(|it| it.rank).collect()
    }

    /// Its unfinished requests, each with its peer's rank.
    pub fn unfinished(&self) -> impl Iterator<Item = (usize, Unfinished<'_>)> {
        (self.requests.unfinished()).map(|it| (self.connections.peer(it.connection).0, it))
    }

    /// The ranks whose transport has failed, and how.
    pub fn faults(&self) -> impl Iterator<Item = (usize, String)> {
        (self.connections.all.iter()).filter_map(|connection| match &connection.stage {
            Stage::Faulted(cause) => Some((connection.rank, cause.clone())),
            _ => None,
        })
    }

    /// Makes sure that there is a connection on which to probe `rank`.
    pub fn contact(&mut self, rank: usize) {
        // It fails only if the rank already has, or if the lane is closed.
        let _ = self.connection_to(rank);
    }

    /// Shows `must_probe` each connection whose peer could be expected to answer. A peer whose
    /// address the launcher has yet to give has not been asked anything.
    pub fn review_connections(&mut self, mut must_probe: impl FnMut(Liveness) -> bool) {
        for (index, connection) in self.connections.all.iter_mut().enumerate() {
            let is_exempt = matches!(connection.stage, Stage::Resolving | Stage::Failed(_));
            let liveness = Liveness {
                connection: index,
                rank: connection.rank,
                was_heard: std::mem::take(&mut connection.was_heard),
                lost: connection.arrived.tick(),
                is_needed: self.requests.is_waiting_on(index)
                    || !self.sender.is_empty(index)
                    || matches!(connection.stage, Stage::Handshake(_)),
            };
            if !is_exempt && connection.rank != self.topology.rank && must_probe(liveness) {
                self.sender.probe(index);
            }
        }
        self.flush();
    }

    /// Fails everything that depends on `rank`, now and later.
    pub fn fail_rank(&mut self, rank: usize, error: &Error) {
        self.connections.failed_ranks.insert(rank, error.clone());
        for lane in 0..self.connections.most_lanes {
            if let Some(connection) = self.connections.find(rank, lane) {
                self.fail(connection, error);
            }
        }
    }

    pub(super) fn fail_all(&mut self) {
        self.connections.is_closed = true;
        (0..self.connections.all.len()).for_each(|each| self.fail(each, &Error::Finished));
    }

    fn abandon_route(&mut self, connection: usize) {
        if let Some(route) = self.connections.packet_route(connection)
            && let Some(transport) = self.transports.get(route.scope)
        {
            transport.abandon(route.peer);
        }
    }

    fn fail(&mut self, connection: usize, error: &Error) {
        self.abandon_route(connection);
        self.connections.all[connection].stage = Stage::Failed(Box::new(error.clone()));
        let collectives = self.sender.outbound(connection).abandon();
        self.end_congestion(connection, collectives);
        self.receiver.abandon(connection);
        self.transfers.abandon(connection);
        self.requests.fail_connection(connection, error);
    }
}
