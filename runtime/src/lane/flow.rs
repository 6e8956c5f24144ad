//! Flow control above the credits: what a lane defers, withdraws, holds back and grants.
//!
//! | What would pile up | What bounds it |
//! |---|---|
//! | A send queue | Later operations wait in the [backlog](super::backlog) |
//! | Operations without a handle | The drop pauses; at the limit they are discarded |
//! | Responses | The peer's requests are held, unread |
//! | Async handlers, and messages for collectives to come | The sender's [window](crate::protocol::window) |

use super::backlog::{BacklogKey, Deferral, Effect};
use super::load::{DROP_BUDGET, DROP_LIMIT};
use super::outbound::QUEUE_BUDGET;
use super::{Lane, OperationInfo, Origin, Output, Target, Token, Verb};
use crate::protocol::window::{WindowKind, window_size};
use crate::protocol::wire::{Kind, Label, Outgoing, Record};
use crate::{Error, Result, error};

/// A connection with fewer bytes of dropped operations is not the one to blame for the load.
const DROPS_OF_NO_ACCOUNT: usize = 256 << 10;
/// One flush moves about this many bytes from a backlog, so that it does not keep the lane for long.
const LONGEST_RELEASE: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Flow {
    /// `finish` has found the job quiet once.
    is_closing: bool,
    /// Connections with a deferred operation that could move to the queue.
    releasable: Vec<usize>,
    /// By kind of window: connections whose grant is withheld.
    withheld: [Vec<usize>; 2],
    /// Connections whose window for collectives may be closed.
    congested: Vec<usize>,
    /// Calls whose handler is being asked to stop, each with its connection.
    cancelled: Vec<(Token, usize)>,
}

impl Flow {
    #[inline(always)]
    pub fn has_releasable(&self) -> bool {
        !self.releasable.is_empty()
    }
}

/// What a dropped handle's operation waits for: a connection, or without one the collectives.
#[derive(Clone, Copy)]
pub(crate) struct Bottleneck(Option<usize>);

fn add_once(list: &mut Vec<usize>, connection: usize) {
    if !list.contains(&connection) {
        list.push(connection);
    }
}

impl Lane {
    /// For an operation that failed the quick check: refuses it, defers it, or lets it go on.
    #[cold]
    pub(super) fn admit_operation(
        &mut self,
        on: usize,
        is_task: bool,
    ) -> Result<Option<BacklogKey>> {
        self.check_not_closing()?;
        let is_at_limit = self.is_over(DROP_LIMIT, Bottleneck(Some(on)));
        let outbound = self.sender.outbound(on);
        let deferral = match () {
            () if outbound.queued_and_deferred_bytes(is_task) >= QUEUE_BUDGET => {
                Some(Deferral::Full)
            }
            () if is_at_limit && outbound.queued_bytes() > 0 => Some(Deferral::AtLimit),
            () if is_task && !outbound.takes_tasks() => Some(Deferral::Behind),
            () => outbound.backlog.has(false).then_some(Deferral::Behind),
        };
        let key = deferral.map(|it| outbound.backlog.open(it, is_task));
        let needs_checks = self.flow.is_closing || is_at_limit || outbound.backlog.has(false);
        outbound.threshold = if needs_checks { 0 } else { QUEUE_BUDGET };
        Ok(key)
    }

    /// Whether a batch, which is never deferred, may be queued.
    pub fn admit_batch(&mut self, to: Target) -> Result<()> {
        self.check_not_closing()?;
        match self.sender.outbound(to.connection()).queued_bytes() < DROP_LIMIT {
            true => Ok(()),
            false => Err(error::full(self.peer(to).0)),
        }
    }

    /// From now on only async handlers may start operations: nothing counts any others. Whatever
    /// starts while one runs is taken for its own, since it may have spawned tasks.
    pub fn refuse_operations(&mut self) {
        self.flow.is_closing = true;
        self.sender.each().for_each(|it| it.threshold = 0);
    }

    #[inline]
    pub fn check_not_closing(&self) -> Result<()> {
        match self.flow.is_closing && self.load.budget(WindowKind::Tasks).used() == 0 {
            true => Err(Error::Finished),
            false => Ok(()),
        }
    }

    /// All parts of a deferred operation have been added, unless it failed and has no request.
    #[cold]
    pub(super) fn seal_deferred(&mut self, on: usize, key: BacklogKey, token: Option<Token>) {
        let outbound = self.sender.outbound(on);
        match (token, outbound.backlog.get(key)) {
            (Some(token), Some(deferred)) => {
                deferred.token = Some(token);
                self.requests.set_backlog_key(token, key);
            }
            _ => drop(outbound.backlog.remove(key)),
        }
        outbound.has_waiters = true;
        self.load.note_high();
        self.review_queue(on);
    }

    /// Has `store` run when the deferred operation leaves, before its record is queued.
    pub fn defer_store(&mut self, to: Target, bytes: usize, store: Box<dyn FnOnce() + Send>) {
        let (backlog, key) = (&mut self.sender.outbound(to.connection()).backlog, to.key());
        key.inspect(|&key| backlog.add_effect(key, Effect::Store(store), bytes));
    }

    /// Goes on with whatever waited for a connection's queue to get shorter.
    #[cold]
    pub(super) fn review_queue(&mut self, on: usize) {
        let half_full = window_size(self.topology.size) / 2;
        let outbound = self.sender.outbound(on);
        if outbound.queued_and_deferred_bytes(true) <= QUEUE_BUDGET / 2 {
            (outbound.awaiting_room.drain(..)).for_each(|token| self.requests.advance(token, on));
        }
        if outbound.response_bytes() <= half_full {
            self.receiver.resume(on);
            // Each that goes on wakes the next.
            (outbound.awaiting_response_room.pop_front())
                .inspect(|&token| self.requests.advance(token, on));
        }
        outbound.has_waiters = self.receiver.is_holding(on)
            || !outbound.backlog.is_empty()
            || !outbound.awaiting_room.is_empty()
            || !outbound.awaiting_response_room.is_empty();
        if outbound.releasable().is_some() {
            add_once(&mut self.flow.releasable, on);
            self.sender.mark(on);
        }
    }

    #[cold]
    pub(super) fn release_deferred(&mut self) {
        for on in std::mem::take(&mut self.flow.releasable) {
            let mut moved = 0;
            while moved < LONGEST_RELEASE
                && let Some(key) = self.sender.outbound(on).releasable()
            {
                moved += self.release_part(on, key);
            }
            self.review_queue(on);
        }
    }

    /// Moves an operation from the backlog, or part of a long one. Returns about how much it copied.
    fn release_part(&mut self, on: usize, key: BacklogKey) -> usize {
        self.sender.mark(on);
        let outbound = self.sender.outbound(on);
        let deferred = outbound.backlog.get(key).expect("it is releasable");
        let token = deferred.token.expect("it is whole");
        let (effects, begin) = (std::mem::take(&mut deferred.effects), deferred.released);
        let mut transfers = Vec::new();
        for effect in effects {
            match effect {
                Effect::Store(store) => store(),
                Effect::Transfer(transfer) => transfers.push(transfer),
            }
        }
        outbound.windows[WindowKind::Tasks as usize].charge(std::mem::take(&mut deferred.weight));
        while deferred.released - begin < LONGEST_RELEASE
            && let Some((record, rest)) = Record::split(&deferred.records[deferred.released..])
        {
            record.with_outgoing(|it| outbound.queue.push(it, self.inbound.pool()));
            deferred.released = deferred.records.len() - rest.len();
        }
        let (copied, awaits_credit) = (deferred.released - begin, deferred.awaits_credit);
        if deferred.released == deferred.records.len() {
            outbound.backlog.remove(key);
            if awaits_credit {
                self.add_credit_step(on, token);
                self.requests.advance(token, on);
            }
        }
        (transfers.into_iter()).for_each(|it| self.post_transfer(on, token, it));
        copied + size_of::<OperationInfo>()
    }

    /// Ends a request with [`Error::Full`], if no part of it has left the backlog and `may` allows.
    fn withdraw(&mut self, token: Token, may: fn(Deferral) -> bool) -> bool {
        let Some((on, Some(key), operation)) = self.requests.placement(token) else {
            return false;
        };
        let backlog = &mut self.sender.outbound(on).backlog;
        if !(backlog.get(key))
            .is_some_and(|it| it.token == Some(token) && it.released == 0 && may(it.deferral))
        {
            return false;
        }
        backlog.remove(key);
        self.uncount(on, &operation);
        let error = error::full(self.connections.peer(on).0);
        self.requests.complete(token, Some(on), Err(error));
        self.review_queue(on);
        true
    }

    /// Ends an operation that started on a full queue, and is still deferred, with [`Error::Full`].
    #[inline]
    pub fn withdraw_if_full(&mut self, token: Token) {
        self.withdraw(token, |it| it == Deferral::Full);
    }

    /// The handle is gone, and an unfinished request goes on. Says what the caller should wait for,
    /// if too much is going on in that way.
    #[inline]
    pub fn detach(&mut self, token: Token) -> Option<Bottleneck> {
        let bottleneck = Bottleneck(self.requests.detach(token)?);
        bottleneck
            .0
            .inspect(|&on| self.share_credit_wait(on, token));
        if !self.is_over(DROP_BUDGET, bottleneck) {
            return None;
        }
        self.load.note_high();
        if let Some(on) = bottleneck
            .0
            .filter(|_| self.is_over(DROP_LIMIT, bottleneck))
        {
            self.sender.outbound(on).threshold = 0;
            let was_stuck = self.requests.account(Some(on)).is_stuck();
            let is_discarded = self.withdraw(token, |_| true);
            self.connections.traffic(on).discarded += u64::from(is_discarded);
            // The end of a discarded operation is no movement.
            if was_stuck {
                self.stop_pausing(bottleneck);
            }
        }
        (!self.requests.account(bottleneck.0).is_stuck()).then_some(bottleneck)
    }

    /// The dropped messages of one packet need only one request between them. A slot would take many
    /// times the memory of a small record.
    #[inline]
    fn share_credit_wait(&mut self, on: usize, token: Token) {
        let waits = &mut self.sender.outbound(on).awaiting_credit;
        let mut latest = waits.iter().rev();
        if let (Some(&(packet, last)), Some(&(earlier_packet, earlier))) =
            (latest.next(), latest.next())
            && (packet, last) == (earlier_packet, token)
            && self.requests.merge_dropped(token, earlier)
        {
            waits.pop_back();
        }
    }

    #[inline]
    fn is_over(&mut self, limit: usize, bottleneck: Bottleneck) -> bool {
        self.load.dropped() > limit
            && self.requests.account(bottleneck.0).dropped_bytes() > DROPS_OF_NO_ACCOUNT
    }

    /// `None` once a paused drop may return. Until then, a number that changes as the queue moves.
    pub fn drop_progress(&mut self, bottleneck: Bottleneck) -> Option<u64> {
        let is_over = self.is_over(DROP_BUDGET - DROP_BUDGET / 32, bottleneck);
        let account = self.requests.account(bottleneck.0);
        (is_over && !account.is_stuck()).then(|| account.dropped_ended())
    }

    /// Drops do not pause for it until it moves again.
    pub fn stop_pausing(&mut self, bottleneck: Bottleneck) {
        self.requests.account(bottleneck.0).note_stuck();
    }

    /// No one wants the result. Withdraws the operation if it can, and stops a call's async handler.
    pub fn cancel(&mut self, token: Token) {
        let placement = self.requests.placement(token);
        self.requests.forget(token);
        let is_withdrawn = self.withdraw(token, |_| true);
        if let Some((on, _, operation)) = placement
            && operation.verb == Verb::Call
            && !is_withdrawn
        {
            self.flow.cancelled.push((token, on));
            self.queue_on(on, &Outgoing::bare(Kind::Cancel, &[token.0]));
            self.flush();
        }
    }

    /// Whether the request is an unfinished call.
    pub fn is_call(&self, token: Token) -> bool {
        (self.requests.placement(token)).is_some_and(|(.., it)| it.verb == Verb::Call)
    }

    /// A cancellation does nothing if it comes before its handler has begun to wait.
    pub fn repeat_cancellations(&mut self) {
        let mut cancelled = std::mem::take(&mut self.flow.cancelled);
        cancelled.retain(|&(token, on)| self.requests.in_flight(token, on).is_some());
        let is_idle = |&&(_, on): &&(Token, usize)| !self.sender.has_requests(on);
        let due: Vec<_> = cancelled.iter().filter(is_idle).copied().collect();
        for (token, on) in due {
            self.queue_on(on, &Outgoing::bare(Kind::Cancel, &[token.0]));
        }
        self.flow.cancelled = cancelled;
        self.flush();
    }

    /// Unless half of the budget for `rank` is free, starts a request that ends when it is.
    pub fn await_room(&mut self, rank: usize, operation: OperationInfo) -> Result<Option<Token>> {
        let on = self.connection_to(rank)?;
        let outbound = self.sender.outbound(on);
        let is_full = outbound.queued_and_deferred_bytes(true) > QUEUE_BUDGET / 2;
        let token = is_full.then(|| self.requests.start(on, operation, Output::Nothing));
        outbound.awaiting_room.extend(token);
        outbound.has_waiters |= is_full;
        Ok(token)
    }

    /// Takes no more requests from a peer whose responses are piling up. Those need no credit, so
    /// they leave whatever is held.
    pub(super) fn limit_responses(&mut self, on: usize) -> bool {
        let outbound = self.sender.outbound(on);
        let is_over = outbound.response_bytes() > self.response_limit;
        if is_over {
            outbound.has_waiters = true;
            self.receiver.hold(on);
            self.load.note_high();
        }
        is_over
    }

    /// For an async handler that is about to be polled: a request to wait for, and then to ask again,
    /// unless there is room for its answer.
    pub fn await_response_room(&mut self, to: &Origin, operation: OperationInfo) -> Option<Token> {
        let on = to.connection;
        if !self.limit_responses(on) {
            let next = self.sender.outbound(on).awaiting_response_room.pop_front();
            next.inspect(|&token| self.requests.advance(token, on));
            return None;
        }
        let token = self.requests.start(on, operation, Output::Nothing);
        (self.sender.outbound(on).awaiting_response_room).push_back(token);
        Some(token)
    }

    /// Charges the operation's message to a window.
    #[inline]
    pub fn charge(&mut self, to: Target, kind: WindowKind, weight: usize) {
        let outbound = self.sender.outbound(to.connection());
        if let Some(key) = to.key() {
            return (outbound.backlog.get(key)).map_or((), |it| it.weight = weight);
        }
        let window = outbound.window(kind);
        window.charge(weight);
        if kind == WindowKind::Collectives && !window.is_open() {
            add_once(&mut self.flow.congested, to.connection());
        }
    }

    /// Ends a collective's request, but not while this rank is a window ahead of one of `members`.
    #[inline]
    pub(super) fn complete_collective(&mut self, token: Token, output: Output, members: &[usize]) {
        let is_member = |&&on: &&usize| members.contains(&self.connections.peer(on).0);
        match self.flow.congested.iter().find(is_member) {
            Some(&on) => (self.sender.outbound(on).awaiting_window).push((token, output)),
            None => self.requests.complete(token, None, Ok(output)),
        }
    }

    /// A message that was charged to a window has come.
    #[inline]
    pub(super) fn owe(&mut self, on: usize, kind: WindowKind, weight: usize) {
        if !self.sender.outbound(on).window(kind).owe(weight) {
            return;
        }
        if !self.load.budget(kind).withholds() {
            return self.grant(on, kind);
        }
        self.flow.withheld[kind as usize].push(on);
        self.load.note_high();
    }

    fn grant(&mut self, on: usize, kind: WindowKind) {
        let weight = self.sender.outbound(on).window(kind).take_owed() as u64;
        if self.connections.check(on).is_ok() {
            let label = Label::new(Kind::Grant, kind as u16);
            self.queue_on(on, &Outgoing::bare(label, &[weight]));
        }
    }

    pub fn grant_withheld(&mut self, kind: WindowKind) {
        for on in std::mem::take(&mut self.flow.withheld[kind as usize]) {
            self.grant(on, kind);
        }
        self.flush();
    }

    #[cold]
    pub(super) fn take_grant(&mut self, on: usize, record: &Record<'_>) {
        let Some(&kind) = WindowKind::ALL.get(usize::from(record.label.code)) else {
            return self.count_malformed();
        };
        let outbound = self.sender.outbound(on);
        outbound.window(kind).refund(record.size(0));
        if outbound.window(WindowKind::Collectives).is_open() {
            let waiting = std::mem::take(&mut outbound.awaiting_window);
            self.end_congestion(on, waiting);
        }
        self.review_queue(on);
    }

    pub(super) fn end_congestion(&mut self, on: usize, waiting: Vec<(Token, Output)>) {
        self.flow.congested.retain(|&other| other != on);
        for (token, output) in waiting {
            self.requests.complete(token, None, Ok(output));
        }
    }

    /// Gives back the memory of tables and queues that were large. Says whether there was any.
    pub fn trim(&mut self, was_loaded: bool) -> bool {
        let is_trimmed = self.requests.trim() || was_loaded;
        if is_trimmed {
            self.sender.each().for_each(|it| it.trim());
            self.transfers.trim();
        }
        is_trimmed
    }
}
