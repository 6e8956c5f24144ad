//! Queueing records on a connection, and deciding when its packets leave.
//!
//! An operation is [`Lane::begin`], any number of records and transfers, and [`Lane::end`].

use super::backlog::BacklogKey;
use super::outbound::Outbound;
use super::{Counter, Lane, OperationInfo, Origin, Output, Token};
use crate::Result;
use crate::memory::Source;
use crate::protocol::send_queue::{ExtensionKey, QueueConfig, SendQueue};
use crate::protocol::window::window_size;
use crate::protocol::wire::{Header, Kind, Label, Outgoing, SenderId};
use crate::setup::Scope;

/// Sends further apart than this many nanoseconds are no burst.
const BURST_GAP: u64 = 20_000;

/// What an operation sends, as far as that decides when it leaves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Records,
    /// A message for an async handler.
    Task,
    /// RMA, perhaps with a record behind it.
    Transfer,
    Response,
    /// A record that is worth many small ones. It is never deferred, and so never withdrawn.
    Batch,
    /// All collectives use the first lane, so that they need no connections on the others.
    Collective,
}

/// What a lane cannot see for itself. Each is asked only if it matters.
pub(crate) trait SendContext {
    fn now(&self) -> u64;
    /// Whether other threads are about to send on this lane.
    fn has_other_senders(&self) -> bool;
}

/// Where an operation's records go.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    connection: usize,
    /// The thread that the response to a request wakes.
    thread: u16,
    sends_now: bool,
    /// Its records open a packet that later ones could join.
    opens_packet: bool,
    /// Its place in the backlog, if that is where it goes.
    key: Option<BacklogKey>,
}

impl Target {
    #[inline]
    pub(super) fn key(self) -> Option<BacklogKey> {
        self.key
    }

    #[inline]
    pub fn is_deferred(self) -> bool {
        self.key.is_some()
    }

    #[inline]
    pub(super) fn connection(self) -> usize {
        self.connection
    }

    #[inline]
    pub fn label(self, kind: Kind, code: u16) -> Label {
        let thread = self.thread;
        Label { kind, code, thread }
    }

    /// Only the thread that started a list extends it, as no other can tell that its request is tracked yet.
    #[inline(always)]
    fn list_key(self, [context, region]: [u64; 2]) -> Option<ExtensionKey> {
        (self.thread != 0 && !self.is_deferred()).then_some((context, region, self.thread))
    }

    /// For an operation's record that is not its last.
    #[inline]
    pub fn with_more_to_come(self) -> Self {
        Self {
            sends_now: false,
            ..self
        }
    }

    #[inline]
    pub fn sends_now(self) -> bool {
        self.sends_now
    }

    #[inline]
    pub fn opens_packet(self) -> bool {
        self.opens_packet
    }
}

#[derive(Default)]
pub(super) struct Sender {
    /// By connection.
    all: Vec<Outbound>,
    /// Connections with something that could leave now.
    marked: Vec<usize>,
    /// Counts polls, since each ends a burst.
    burst: u64,
    opened_at: u64,
}

impl Sender {
    #[inline(always)]
    pub fn end_burst(&mut self) {
        self.burst += 1;
    }

    #[inline(always)]
    pub fn has_output(&self) -> bool {
        !self.marked.is_empty()
    }

    pub fn is_empty(&self, connection: usize) -> bool {
        self.all[connection].queue.is_empty()
    }

    #[inline(always)]
    pub fn outbound(&mut self, connection: usize) -> &mut Outbound {
        &mut self.all[connection]
    }

    pub fn each(&mut self) -> impl Iterator<Item = &mut Outbound> {
        self.all.iter_mut()
    }

    pub fn has_requests(&self, connection: usize) -> bool {
        self.all[connection].queue.request_bytes() > 0
    }

    pub fn packets_sent(&self, connection: usize) -> u64 {
        self.all[connection].queue.packets_sent()
    }

    /// Has the next flush look at `connection`, whose queue it returns.
    #[inline(always)]
    pub fn mark(&mut self, connection: usize) -> &mut SendQueue {
        let outbound = &mut self.all[connection];
        if !std::mem::replace(&mut outbound.is_marked, true) {
            self.marked.push(connection);
        }
        &mut outbound.queue
    }

    pub fn probe(&mut self, connection: usize) {
        self.mark(connection).probe();
    }
}

impl Lane {
    pub(super) fn add_send_queue(&mut self, scope: Scope) {
        let (topology, capabilities) = (self.topology, self.capabilities(scope));
        let config = QueueConfig {
            sender: Header {
                key: topology.key,
                sender: SenderId::new(topology.rank, self.index),
                ..Header::default()
            },
            credits: topology.info.credits,
            packet_size: capabilities.map_or(0, |it| it.packet_size),
            coalesce: topology.info.coalesce,
        };
        let is_costly = (capabilities.filter(|_| scope != Scope::Own)).map(|it| it.is_costly);
        (self.sender.all).push(Outbound::new(config, is_costly, window_size(topology.size)));
    }

    /// Adds a message for a plain handler to the packet that a burst has open for `rank`. That is all
    /// that a whole operation would do, unless this returns false. A failed connection has no such packet.
    #[inline(always)]
    pub fn join_burst(&mut self, rank: usize, record: &Outgoing<'_>) -> bool {
        let Some(on) = self.connections.outward(rank) else {
            return false;
        };
        let outbound = &mut self.sender.all[on];
        let has_joined =
            outbound.queued_bytes() < outbound.threshold && outbound.queue.join(record);
        self.connections.traffic(on).sent += u64::from(has_joined);
        has_joined
    }

    /// Begins an operation of `thread` on `rank`. If this fails, nothing has been sent.
    #[inline(always)]
    pub fn begin(
        &mut self,
        (rank, thread): (usize, u16),
        purpose: Purpose,
        context: &impl SendContext,
    ) -> Result<Target> {
        let connection = self.connection_to(rank)?;
        let (outbound, is_task) = (&self.sender.all[connection], purpose == Purpose::Task);
        if !matches!(purpose, Purpose::Collective | Purpose::Batch)
            && (outbound.queued_bytes() >= outbound.threshold || is_task && !outbound.takes_tasks())
            && let key @ Some(_) = self.admit_operation(connection, is_task)?
        {
            return Ok(Target {
                connection,
                thread,
                sends_now: false,
                opens_packet: false,
                key,
            });
        }
        Ok(self.target(connection, thread, purpose, context))
    }

    #[inline(always)]
    pub fn begin_response(&self, to: &Origin, context: &impl SendContext) -> Result<Target> {
        self.connections.check(to.connection)?;
        Ok(self.target(to.connection, to.thread, Purpose::Response, context))
    }

    /// The one place that decides whether records leave now. Those that do not stay until their
    /// packet is full or the lane is polled.
    #[inline(always)]
    fn target(
        &self,
        connection: usize,
        thread: u16,
        purpose: Purpose,
        context: &impl SendContext,
    ) -> Target {
        let (sender, outbound) = (&self.sender, &self.sender.all[connection]);
        let coalesces = self.topology.info.coalesce;
        let is_records = matches!(purpose, Purpose::Records | Purpose::Task);
        let opens_packet = coalesces && is_records && outbound.queue.is_empty();
        let is_in_burst = || {
            outbound.opened_in == Some(sender.burst) && context.now() - sender.opened_at < BURST_GAP
        };
        let sends_now = match purpose {
            _ if !coalesces => true,
            Purpose::Records | Purpose::Task => {
                opens_packet && !context.has_other_senders() && !is_in_burst()
            }
            // The transfer itself starts at once in any case.
            Purpose::Transfer => outbound.transfer_bytes == 0,
            // More responses are about to join it while there are records to take.
            Purpose::Response => !self.receiver.has_records(),
            Purpose::Batch => outbound.is_costly != Some(true),
            Purpose::Collective => true,
        };
        Target {
            connection,
            thread,
            sends_now,
            opens_packet,
            key: None,
        }
    }

    #[inline(always)]
    pub fn end_response(&mut self, to: Target) {
        let outbound = &self.sender.all[to.connection];
        if outbound.is_marked && (to.sends_now || outbound.queue.has_full_packet()) {
            self.send_on(to.connection, to.sends_now);
            if self.sender.all[to.connection].queue.has_full_packet() {
                self.limit_responses(to.connection);
            }
        }
    }

    /// `token` is the operation's request, if it has one.
    #[inline(always)]
    pub fn end(&mut self, to: Target, token: Option<Token>, context: &impl SendContext) {
        if let Some(key) = to.key {
            return self.seal_deferred(to.connection, key, token);
        }
        let outbound = &self.sender.all[to.connection];
        if outbound.is_marked && (to.sends_now || outbound.queue.has_full_packet()) {
            self.send_on(to.connection, to.sends_now);
        }
        if to.opens_packet {
            self.sender.all[to.connection].opened_in = Some(self.sender.burst);
            self.sender.opened_at = context.now();
        }
    }

    /// Sends an operation's only record. If it leaves now, it skips the queue where that is quicker.
    #[inline(always)]
    pub fn send(&mut self, to: Target, record: &Outgoing<'_>) {
        if !(to.sends_now && self.send_past_queue(to.connection, record)) {
            self.queue(to, record);
        }
    }

    #[inline(always)]
    fn send_past_queue(&mut self, connection: usize, record: &Outgoing<'_>) -> bool {
        let Some(route) = self.connections.route(connection) else {
            return false;
        };
        if self.sender.all[connection].queue.is_out_of_credit()
            && route.scope == Scope::Local
            && record.needs_credit()
        {
            self.receive_credits();
        }
        let outbound = &mut self.sender.all[connection];
        let is_sent = outbound.queue.bypass(
            record.needs_credit(),
            // Inlined, the record never has to be stored.
            #[inline(always)]
            |header| {
                let head = [&record.opening(header)[..], record.words];
                self.transports.send_gathered(route, head, record.payload)
            },
        );
        self.counts.add(Counter::PacketsSent, is_sent.into());
        is_sent
    }

    #[inline(always)]
    pub fn queue<'a>(&mut self, to: Target, record: &Outgoing<'a, impl Copy + Into<Source<'a>>>) {
        let Some(key) = to.key else {
            return self.queue_on(to.connection, record);
        };
        let backlog = &mut self.sender.all[to.connection].backlog;
        backlog.add_record(key, record.label, record.words, record.payload.into());
    }

    #[inline(always)]
    pub(super) fn queue_on<'a>(
        &mut self,
        on: usize,
        record: &Outgoing<'a, impl Copy + Into<Source<'a>>>,
    ) {
        self.sender.mark(on).push(record, self.inbound.pool());
    }

    /// Has the peer take this connection's records in order, from now on.
    #[inline]
    pub fn keep_order(&mut self, to: Target) {
        self.sender.all[to.connection].queue.keep_order();
    }

    /// Adds an entry to the write list that this thread queued last for `owner`, if that is still open.
    #[inline(always)]
    pub fn extend_list(&mut self, to: Target, owner: [u64; 2], word: u64, rest: &[u8]) -> bool {
        let queue = &mut self.sender.all[to.connection].queue;
        (to.list_key(owner)).is_some_and(|key| queue.extend(key, word, rest))
    }

    /// Sends a write list with one entry, for the peer's `region`. It stays open while it is queued.
    pub fn start_list(
        &mut self,
        to: Target,
        (token, [context, region]): (Token, [u64; 2]),
        word: u64,
        rest: &[u8],
    ) {
        self.keep_order(to);
        let words = [token.0, region, word];
        let record = Outgoing::new(Kind::WriteList, &words, rest);
        if !(to.sends_now && self.send_past_queue(to.connection, &record)) {
            self.queue(to, &record);
            if let Some(key) = to.list_key([context, region]) {
                (self.sender.all[to.connection].queue).keep_extensible(key, record.size());
            }
        }
    }

    pub(super) fn next_message(&mut self, to: Target) -> u64 {
        self.sender.all[to.connection].queue.next_message()
    }

    #[inline]
    pub(super) fn packet_size(&self, to: Target) -> usize {
        self.sender.all[to.connection].queue.packet_size()
    }

    #[inline]
    pub fn is_costly(&self, to: Target) -> Option<bool> {
        self.sender.all[to.connection].is_costly
    }

    /// Starts a request of one step.
    #[inline(always)]
    pub fn start(&mut self, to: Target, operation: OperationInfo, output: Output) -> Token {
        self.requests.start(to.connection, operation, output)
    }

    /// Ends the step that [`Self::start`] gave a request whose other steps have all been added.
    #[inline]
    pub fn seal(&mut self, to: Target, token: Token) {
        self.requests.advance(token, to.connection);
    }

    /// If the latest record lacks its credit, starts a request that ends when it has it.
    #[inline(always)]
    pub fn await_credit(&mut self, to: Target, operation: OperationInfo) -> Option<Token> {
        let outbound = &mut self.sender.all[to.connection];
        let packet = match to.key {
            None => Some(outbound.queue.awaited_credit()?),
            Some(key) => (outbound.backlog.get(key)).and_then(|it| {
                it.awaits_credit = true;
                None
            }),
        };
        let token = self.start(to, operation, Output::Nothing);
        packet.inspect(|&packet| self.wait_for_credit(to.connection, packet, token));
        Some(token)
    }

    /// The same, as one more step of the request `token`.
    pub(super) fn add_credit_step(&mut self, on: usize, token: Token) {
        if let Some(packet) = self.sender.all[on].queue.awaited_credit() {
            self.requests.add_step(token);
            self.wait_for_credit(on, packet, token);
        }
    }

    #[inline]
    fn wait_for_credit(&mut self, on: usize, packet: u64, token: Token) {
        self.counts.add(Counter::CreditWaits, 1);
        (self.sender.all[on].awaiting_credit).push_back((packet, token));
    }

    /// Queues an empty packet for `rank`, which wakes it if it sleeps.
    pub fn wake(&mut self, rank: usize) {
        if let Ok(connection) = self.connection_to(rank) {
            self.sender.mark(connection).force_packet();
        }
    }

    /// A connection has no credits until it is open, so a message's handle waits for that too.
    pub(super) fn grant_first_credits(&mut self, connection: usize) {
        self.sender.all[connection].queue.open();
        self.exchange_credits(connection, &Header::default());
    }

    /// Every record of a packet with this header has been taken.
    #[inline(always)]
    pub(super) fn exchange_credits(&mut self, connection: usize, header: &Header) {
        let outbound = &mut self.sender.all[connection];
        outbound.queue.consumed(header);
        while let Some(&(packet, token)) = outbound.awaiting_credit.front()
            && outbound.queue.has_credit(packet)
        {
            outbound.awaiting_credit.pop_front();
            self.requests.advance(token, connection);
        }
        if outbound.queue.has_output() {
            self.sender.mark(connection);
        }
    }

    pub(super) fn send_all(&mut self) {
        if self.flow.has_releasable() {
            self.release_deferred();
        }
        for place in (0..self.sender.marked.len()).rev() {
            let connection = self.sender.marked[place];
            if self.drain(connection, true) {
                self.sender.all[connection].is_marked = false;
                self.sender.marked.swap_remove(place);
            }
        }
    }

    /// Sends what can leave on one connection: `all` of it, or only full packets.
    pub(super) fn send_on(&mut self, connection: usize, all: bool) {
        if self.drain(connection, all) && all && self.sender.marked.last() == Some(&connection) {
            self.sender.all[connection].is_marked = false;
            self.sender.marked.pop();
        }
    }

    /// Returns false if the transport refused a packet, which must be tried again.
    #[inline]
    fn drain(&mut self, connection: usize, all: bool) -> bool {
        let Some(route) = self.connections.packet_route(connection) else {
            return true;
        };
        let (outbound, mut fault) = (&mut self.sender.all[connection], None);
        let is_drained = outbound.queue.drain(all, self.inbound.pool(), |packet| {
            let outcome = self.transports.send(route, packet);
            let is_sent = outcome.map_err(|cause| fault = Some(cause)) == Ok(true);
            self.counts.add(Counter::PacketsSent, is_sent.into());
            is_sent
        });
        if outbound.has_waiters || fault.is_some() {
            return self.after_drain(connection, fault) && is_drained;
        }
        is_drained
    }

    /// Returns false if the connection must stay marked.
    #[cold]
    fn after_drain(&mut self, connection: usize, fault: Option<String>) -> bool {
        self.review_queue(connection);
        if let Some(cause) = fault {
            self.fault(connection, cause);
        }
        !self.flow.has_releasable()
    }
}
