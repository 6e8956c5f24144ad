//! Putting records on a link, and deciding when its packets leave.

use super::lane::{Guard, Lane, State};
use super::seat::Me;
use super::table::{OpId, Outcome};
use super::{Core, Started, Ticket};
use crate::Result;
use crate::os::sleep::now;
use crate::protocol::fragments;
use crate::protocol::wire::{Draft, HEADER_SIZE, Kind, Label, Lone, MAX_MEDIUM, record_size};
use crate::transport::{Route, packet_size};
use farside_common::error;

/// Bytes that may be queued on one link before new operations are refused.
const QUEUE_BUDGET: usize = 64 << 20;
/// Sends further apart than this many nanoseconds are no burst.
const BURST_GAP: u64 = 20_000;

impl Core {
    /// Starts an operation on `rank`. `write` is given the link and this thread's name. It queues
    /// the records, and returns the operation if there is anything to wait for.
    #[inline(always)]
    pub(super) fn issue(
        &'static self,
        rank: usize,
        write: impl FnOnce(&mut State, usize, u16) -> Option<OpId>,
    ) -> Started {
        self.check_caller()?;
        self.check_rank(rank)?;
        let (lane, thread) = Me::with(|me| {
            me.has_first_claim.set(true);
            (self.lane_of(me), me.name)
        });
        let mut state = lane.lock();
        let link = state.link_to(self, rank)?;
        if state.links[link].queued_bytes() >= QUEUE_BUDGET {
            return Err(error::full(rank).into());
        }
        let was_empty = state.links[link].channel.is_empty();
        let id = write(&mut state, link, thread);
        state.pace(self, lane, link, was_empty);
        self.leave_lane(state);
        Ok(id.map(|id| Ticket {
            core: self,
            lane,
            id,
        }))
    }

    /// Sends a request. It ends when it has its credit.
    #[inline(always)]
    pub fn request(&'static self, rank: usize, code: u16, args: &[u64], payload: &[u8]) -> Started {
        self.issue(rank, |state, link, thread| {
            let label = Label {
                kind: Kind::Request,
                code,
                thread,
            };
            state.counters.messages_sent += 1;
            let record = Lone {
                label,
                words: args,
                payload,
            };
            state.send_or_push(link, &record, state.is_first_to_leave(self, link));
            state.await_credit(link, None)
        })
    }

    /// Sends a typed message that wants no answer. It ends when it has its credit.
    pub fn tell(&'static self, rank: usize, code: u16, argument: &[u8]) -> Started {
        self.issue(rank, |state, link, _| {
            state.counters.messages_sent += 1;
            state.push_whole(
                link,
                Label {
                    code,
                    ..Kind::Tell.into()
                },
                &[],
                argument,
            );
            state.await_credit(link, None)
        })
    }

    /// Sends a typed call. It ends with the bytes of the answer.
    pub fn call(&'static self, rank: usize, code: u16, argument: &[u8]) -> Started {
        self.issue(rank, |state, link, _| {
            let op = state.table.start(Some(link), 1, Outcome::Nothing);
            state.counters.messages_sent += 1;
            state.push_whole(
                link,
                Label {
                    code,
                    ..Kind::Call.into()
                },
                &[op.0],
                argument,
            );
            Some(op)
        })
    }

    /// Ends when half of the queue's budget is free.
    pub fn ready(&'static self, rank: usize) -> Started {
        self.check_caller()?;
        self.check_rank(rank)?;
        let lane = Me::with(|me| self.lane_of(me));
        let mut state = lane.lock();
        let link = state.link_to(self, rank)?;
        if state.links[link].queued_bytes() <= QUEUE_BUDGET / 2 {
            return Ok(None);
        }
        let id = state.table.start(Some(link), 1, Outcome::Nothing);
        state.links[link].awaiting_room.push(id);
        Ok(Some(Ticket {
            core: self,
            lane,
            id,
        }))
    }

    /// All collectives use the first lane, so that they need no connections on the others.
    /// `finish` waits for the messages that it is told to count, which are all but its own.
    pub fn send_collective(
        &self,
        rank: usize,
        header: [u64; 4],
        data: &[u8],
        is_counted: bool,
    ) -> Result<()> {
        let mut state = self.lanes[0].lock();
        let link = state.link_to(self, rank)?;
        let label = Label {
            code: is_counted.into(),
            ..Kind::Collective.into()
        };
        state.collective_messages_sent += u64::from(is_counted);
        let record = Lone {
            label,
            words: &header,
            payload: data,
        };
        if HEADER_SIZE + record.draft().size() > state.links[link].channel.packet_size() {
            state.push_whole(link, label, &header, data);
        } else {
            state.send_or_push(link, &record, true);
        }
        state.flush(self);
        self.leave_lane(state);
        Ok(())
    }

    pub fn largest_collective_piece(&self, rank: usize) -> usize {
        // In whole cache lines, which are quicker to copy.
        (self.packet_size(rank) - HEADER_SIZE - record_size(4, 0)) / 64 * 64
    }

    pub(super) fn packet_size(&self, rank: usize) -> usize {
        let is_far = self.directory.neighbours.binary_search(&rank).is_err();
        packet_size(self.lanes[0].traits.filter(|_| is_far))
    }

    /// Sends whatever is waiting to share a packet.
    pub fn flush(&self) {
        for lane in &self.lanes {
            let mut state = lane.lock();
            state.flush(self);
            self.leave_lane(state);
        }
    }

    /// Unlocks a lane. The background thread finishes what is left, unless the program does first.
    #[inline(always)]
    pub(super) fn leave_lane(&self, state: Guard<'_>) {
        let leftover = state.has_work() || !state.transfers.is_empty() || state.waits_at_board();
        drop(state);
        if leftover {
            self.background.expect_work();
        }
    }
}

impl State {
    #[inline(always)]
    pub fn push(&mut self, link: usize, draft: &Draft<'_>) {
        self.links[link]
            .channel
            .push(draft, draft.label.kind.needs_credit(), &mut self.pool);
        self.mark_busy(link);
    }

    /// A record that `may_leave` at once skips the queue if it can.
    #[inline(always)]
    pub fn send_or_push(&mut self, link: usize, record: &Lone<'_>, may_leave: bool) {
        if !(may_leave && self.send_lone(link, record)) {
            self.push(link, &record.draft());
        }
    }

    #[inline(always)]
    fn send_lone(&mut self, link: usize, record: &Lone<'_>) -> bool {
        let link = &mut self.links[link];
        let (Some(route), None) = (&mut link.route, &link.fault) else {
            return false;
        };
        let send = |header| self.transport.send_lone(route, header, record);
        let is_sent = link.channel.bypass(record.label.kind.needs_credit(), send);
        if is_sent {
            self.counters.packets_sent += 1;
            link.bytes_unheard = 0;
        }
        is_sent
    }

    /// Whether a new record on `link` would not be held back, as far as shows without a clock.
    #[inline(always)]
    fn is_first_to_leave(&self, core: &Core, link: usize) -> bool {
        let is_first = self.links[link].sent_in != self.round;
        is_first && !core.lanes[self.lane].has_other_senders() || !core.directory.info.coalesce
    }

    /// Queues a record of any size.
    pub fn push_whole(&mut self, link: usize, label: Label, words: &[u64], data: &[u8]) {
        if data.len() <= MAX_MEDIUM {
            return self.push(link, &Draft::new(label, words, data));
        }
        let channel = &mut self.links[link].channel;
        fragments::cut(
            channel.next_whole(),
            (label, words, data),
            channel.packet_size(),
            |part| {
                channel.push(&part, label.kind.needs_credit(), &mut self.pool);
            },
        );
        self.mark_busy(link);
    }

    #[inline]
    pub fn mark_busy(&mut self, link: usize) {
        if !std::mem::replace(&mut self.links[link].is_busy, true) {
            self.busy.push(link);
        }
    }

    /// If the latest request lacks its credit, makes `op`, or a new operation, wait for that.
    #[inline(always)]
    pub fn await_credit(&mut self, link: usize, op: Option<OpId>) -> Option<OpId> {
        let Some(packet) = self.links[link].channel.unfunded() else {
            return op;
        };
        self.counters.credit_waits += 1;
        let op = op.inspect(|&op| self.table.add_step(op));
        let op = op.unwrap_or_else(|| self.table.start(Some(link), 1, Outcome::Nothing));
        self.links[link].awaiting_credit.push_back((packet, op));
        Some(op)
    }

    /// A lone record leaves at once. In a burst, or while other threads are about to send, records
    /// stay until their packet is full or the lane is polled.
    #[inline(always)]
    fn pace(&mut self, core: &Core, lane: &Lane, link: usize, was_empty: bool) {
        if !core.directory.info.coalesce {
            return self.flush_only(core, link, true);
        }
        if !self.links[link].unposted.is_empty() {
            // A transfer starts at once in any case. Only the records behind it may wait.
            let is_alone = self.links[link].bytes_in_flight == 0;
            return self.flush_only(core, link, is_alone);
        }
        if was_empty {
            self.pace_first(core, lane, link);
        }
        if self.links[link].channel.has_full_packet() {
            self.flush_only(core, link, false);
        }
    }

    #[inline(never)]
    fn pace_first(&mut self, core: &Core, lane: &Lane, link: usize) {
        // A send to oneself says nothing about where the rest go.
        match self.links[link].route {
            Some(Route::Network(_)) => lane.desk.set_packet_dear(true),
            Some(Route::Shared(_)) => lane.desk.set_packet_dear(false),
            Some(Route::Own) | None => {}
        }
        let follows_another =
            std::mem::replace(&mut self.links[link].sent_in, self.round) == self.round;
        let in_burst = follows_another && now() - self.sent_at < BURST_GAP;
        if self.links[link].is_busy && !in_burst && !lane.has_other_senders() {
            self.flush_only(core, link, true);
        }
        self.sent_at = now();
    }

    /// Sends all that can leave.
    #[inline]
    pub fn flush(&mut self, core: &Core) {
        for place in (0..self.busy.len()).rev() {
            let link = self.busy[place];
            if self.drain(core, link, true) {
                self.links[link].is_busy = false;
                self.busy.swap_remove(place);
            }
        }
    }

    /// Sends what can leave on one link: `all` of it, or only full packets.
    #[inline]
    pub fn flush_only(&mut self, core: &Core, link: usize, all: bool) {
        if self.drain(core, link, all) && all && self.busy.last() == Some(&link) {
            self.links[link].is_busy = false;
            self.busy.pop();
        }
    }

    /// Returns false if the transport refused something, which must be tried again.
    #[inline]
    fn drain(&mut self, core: &Core, index: usize, all: bool) -> bool {
        if self.links[index].failure.is_some() || self.links[index].fault.is_some() {
            return true;
        }
        if self.links[index].route.is_none() {
            self.find_route(core, index);
        }
        let posted = self.links[index].unposted.is_empty() || self.post_transfers(core, index);
        self.send_packets(core, index, all) && posted
    }

    #[inline]
    pub fn send_packets(&mut self, core: &Core, index: usize, all: bool) -> bool {
        let link = &mut self.links[index];
        let Some(route) = &mut link.route else {
            return true;
        };
        let mut fault = None;
        let sent = link.channel.drain(all, &mut self.pool, |packet| {
            let outcome = self.transport.send(route, packet);
            let sent = outcome
                .map_err(|cause| fault = Some(cause))
                .unwrap_or(false);
            if sent {
                self.counters.packets_sent += 1;
                link.bytes_unheard = 0;
            }
            sent
        });
        if !link.awaiting_room.is_empty() && link.queued_bytes() <= QUEUE_BUDGET / 2 {
            for op in link.awaiting_room.drain(..) {
                self.table.advance(op, Some(index));
            }
        }
        if let Some(cause) = fault {
            self.note_fault(core, index, cause);
        }
        sent
    }
}
