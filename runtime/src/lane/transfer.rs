//! Writes and reads that the transport carries out by RMA, straight between the two memories.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::backlog::Effect;
use super::{Lane, Target, Token};
use crate::Error;
use crate::memory::Memory;
use crate::protocol::wire::{Kind, Label, Outgoing};
use crate::transport::{Capabilities, Direction, PostError, RegionKey, Rma, RmaCapabilities};

/// Transfers go in parts of this size. On a stream each serves as a heartbeat when it ends.
const PART: usize = 1 << 20;
/// Bounds how long a packet can be stuck behind data, on a provider that queues without limit.
const BYTES_IN_FLIGHT: usize = 8 << 20;
/// The target sees nothing of a transfer. On a stream an empty packet is sent after this many bytes,
/// so that behind a slow link the target does not time this rank out.
const BYTES_BETWEEN_PACKETS: usize = 2 << 20;
/// The same where the target polls on a timer, which only packets shorten. The provider may need
/// its polls to move the data.
const BYTES_BETWEEN_WAKE_UPS: usize = 256 << 10;
/// There a short transfer counts as this long, since each may take a poll.
const LEAST_WEIGHT: usize = BYTES_BETWEEN_WAKE_UPS / 8;

/// A write or a read of at least one byte.
pub(crate) struct Transfer {
    pub is_write: bool,
    pub memory: Arc<dyn Memory>,
    /// The region that `memory` is, if it is one.
    pub region: Option<u64>,
    /// Whether `memory` is a copy made for this transfer, and so counts against the queue's budget.
    pub is_copy: bool,
    pub local_offset: usize,
    pub key: RegionKey,
    pub remote_offset: usize,
    pub len: usize,
    /// A record that the target must see only once the data is in place.
    pub notification: Option<(Label, Vec<u64>)>,
}

impl Transfer {
    fn bytes_held(&self) -> usize {
        size_of::<Posting>() + usize::from(self.is_copy) * self.len
    }
}

struct Posting {
    transfer: Transfer,
    token: Token,
    connection: usize,
    posted: usize,
    done: usize,
    /// It is a Long reply's.
    is_response: bool,
}

impl Posting {
    fn notifies(&self) -> Option<Kind> {
        Some(self.transfer.notification.as_ref()?.0.kind)
    }
}

/// What the transport may yet report on.
enum InFlight {
    Parts(Posting),
    /// A write whose data the transport has copied.
    Copied {
        token: Token,
        connection: usize,
    },
    /// Its connection has failed.
    Abandoned,
}

impl InFlight {
    fn connection(&self) -> Option<usize> {
        match *self {
            Self::Parts(Posting { connection, .. }) | Self::Copied { connection, .. } => {
                Some(connection)
            }
            Self::Abandoned => None,
        }
    }
}

/// One connection's transfers.
#[derive(Default)]
struct TransferWindow {
    /// Those with parts still to post, oldest first.
    unposted: VecDeque<usize>,
    bytes_in_flight: usize,
    /// The connection's count of packets, and the bytes posted since it last changed.
    unheard: (u64, usize),
}

#[derive(Default)]
pub(super) struct Transfers {
    all: Slab<InFlight>,
    abandoned: usize,
    windows: BTreeMap<usize, TransferWindow>,
    /// Connections with a part that could be posted now.
    marked: Vec<usize>,
    need_their_target: bool,
    /// The least that a transfer counts for, and after how many bytes the target gets a packet.
    announcements: Option<(usize, usize)>,
}

impl Transfers {
    pub fn new(remote: Option<Capabilities>) -> Self {
        let rma = remote.and_then(|it| it.rma);
        let wake_ups = (LEAST_WEIGHT, BYTES_BETWEEN_WAKE_UPS);
        let heartbeats = rma
            .filter(|it| it.is_software)
            .map(|_| (0, BYTES_BETWEEN_PACKETS));
        Self {
            need_their_target: rma.is_some_and(|it| it.needs_target),
            announcements: remote
                .filter(|it| it.needs_timer)
                .map(|_| wake_ups)
                .or(heartbeats),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.len() == self.abandoned
    }

    #[inline(always)]
    pub fn has_unposted(&self) -> bool {
        !self.marked.is_empty()
    }

    /// Has the next flush post on `connection`, if there is anything to post.
    pub fn mark(&mut self, connection: usize) {
        let has_parts = |window: &TransferWindow| !window.unposted.is_empty();
        if self.windows.get(&connection).is_some_and(has_parts)
            && !self.marked.contains(&connection)
        {
            self.marked.push(connection);
        }
    }

    pub fn trim(&mut self) {
        self.all.shrink_to_fit();
        (self.windows.values_mut()).for_each(|it| it.unposted.shrink_to_fit());
    }

    pub fn abandon(&mut self, connection: usize) {
        if self.windows.remove(&connection).is_some() {
            for (_, place) in &mut self.all {
                if place.connection() == Some(connection) {
                    (*place, self.abandoned) = (InFlight::Abandoned, self.abandoned + 1);
                }
            }
        }
    }
}

impl Lane {
    /// The rank and the lane at the other end, whose key a transfer needs.
    pub fn peer(&self, to: Target) -> (usize, usize) {
        self.connections.peer(to.connection())
    }

    pub fn has_transfers(&self, to: Target) -> bool {
        (self.transfers.windows.get(&to.connection())).is_some_and(|it| it.bytes_in_flight > 0)
    }

    /// Starts a transfer, as one more step of the request `token`.
    pub fn start_transfer(&mut self, to: Target, token: Token, transfer: Transfer) {
        self.requests.add_step(token);
        let Some(key) = to.key() else {
            return self.post_transfer(to.connection(), token, transfer);
        };
        let (backlog, bytes) = (
            &mut self.sender.outbound(to.connection()).backlog,
            transfer.bytes_held(),
        );
        backlog.add_effect(key, Effect::Transfer(transfer), bytes);
    }

    pub(super) fn post_transfer(&mut self, connection: usize, token: Token, transfer: Transfer) {
        let is_response = matches!(transfer.notification, Some((it, _)) if !it.kind.needs_credit());
        self.sender.outbound(connection).transfer_bytes += transfer.bytes_held();
        if is_response {
            self.sender.mark(connection).reserve_response();
            self.sender.outbound(connection).reply_bytes += transfer.bytes_held();
            self.limit_responses(connection);
        }
        let posting = Posting {
            transfer,
            token,
            connection,
            posted: 0,
            done: 0,
            is_response,
        };
        let place = self.transfers.all.insert(InFlight::Parts(posting));
        let window = self.transfers.windows.entry(connection).or_default();
        window.unposted.push_back(place);
        self.post_on(connection);
    }

    /// Has the transport copy and deliver `data` now, as the one step of the request `token`. That
    /// needs no memory of the lane's. Returns false if it must be started as a transfer instead.
    #[inline]
    pub fn write_copy(
        &mut self,
        to: Target,
        token: Token,
        data: &[u8],
        at: (RegionKey, usize),
    ) -> bool {
        let connection = to.connection();
        let Some(route) = (self.connections.route(connection)).filter(|_| !to.is_deferred()) else {
            return false;
        };
        let window = self.transfers.windows.entry(connection).or_default();
        let place = self.transfers.all.vacant_entry();
        let context = part_context(place.key(), data.len());
        let is_posted =
            window.unposted.is_empty() && self.transports.write_copy(route, data, at, context);
        if is_posted {
            place.insert(InFlight::Copied { token, connection });
            window.bytes_in_flight += data.len();
            self.announce(connection, data.len());
        }
        is_posted
    }

    pub(super) fn post_transfers(&mut self) {
        for place in (0..self.transfers.marked.len()).rev() {
            let connection = self.transfers.marked.swap_remove(place);
            self.post_on(connection);
        }
    }

    /// Posts parts until the window is full, or the transport refuses one.
    fn post_on(&mut self, connection: usize) {
        while let Some(route) = self.connections.route(connection)
            && let Some(rma) = self.capabilities(route.scope).and_then(|it| it.rma)
            && let Some(window) = self.transfers.windows.get_mut(&connection)
            && window.bytes_in_flight < BYTES_IN_FLIGHT
            && let Some(&place) = window.unposted.front()
            && let InFlight::Parts(posting) = &mut self.transfers.all[place]
        {
            let part = next_part(place, posting, rma);
            let len = part.len;
            match self.transports.post(route, part) {
                Ok(true) => posting.posted += len,
                Ok(false) => return self.transfers.mark(connection),
                Err(PostError::Shortage(cause)) => return self.suffer_shortage(connection, cause),
                Err(PostError::Unreachable(cause)) => return self.fault(connection, cause),
            }
            window.bytes_in_flight += len;
            if posting.posted == posting.transfer.len {
                window.unposted.pop_front();
                let follows = posting
                    .transfer
                    .notification
                    .take_if(|_| rma.sends_follow_writes);
                let token = posting.token;
                self.notify(connection, token, follows);
            }
            self.announce(connection, len);
        }
    }

    /// `len` more bytes have been posted. Sends an empty packet if the target is due one.
    #[inline]
    fn announce(&mut self, connection: usize, len: usize) {
        let Transfers {
            windows,
            announcements: Some((least_weight, period)),
            ..
        } = &mut self.transfers
        else {
            return;
        };
        let (packets, unheard) = &mut windows.entry(connection).or_default().unheard;
        let sent = self.sender.packets_sent(connection);
        if std::mem::replace(packets, sent) != sent {
            *unheard = 0;
        }
        *unheard += len.max(*least_weight);
        if unheard >= period {
            self.sender.mark(connection).force_packet();
            self.send_on(connection, true);
        }
    }

    /// The connection's next transfer waits for memory while others may give some back. After that
    /// it fails, and nothing else does.
    #[cold]
    fn suffer_shortage(&mut self, connection: usize, cause: String) {
        let Transfers { all, windows, .. } = &mut self.transfers;
        let is_last_hope = windows.values().all(|it| it.bytes_in_flight == 0);
        // A reply has no handle to tell, and its requester would wait for ever.
        let can_fail = |place: &&usize| matches!(&all[**place], InFlight::Parts(it) if it.notifies() != Some(Kind::LongReply));
        let window = windows.get_mut(&connection).filter(|_| is_last_hope);
        if let Some(place) = window
            .filter(|it| it.unposted.front().filter(can_fail).is_some())
            .and_then(|it| it.unposted.pop_front())
            && let InFlight::Parts(posting) = all.remove(place)
        {
            let rank = self.topology.rank;
            let error = Error::System(format!(
                "rank {rank} is short of memory for a transfer: {cause}"
            ));
            self.requests.spoil(posting.token, connection, error);
            match posting.notifies() {
                // Termination detection must not wait for it.
                Some(Kind::LongRequest) => {
                    if let Some((.., operation)) = self.requests.placement(posting.token) {
                        self.uncount(connection, &operation);
                    }
                }
                // Its acknowledgement was a step too.
                Some(_) => self.requests.advance(posting.token, connection),
                None => {}
            }
            self.end_transfer(&posting);
        }
        self.transfers.mark(connection);
    }

    fn notify(&mut self, connection: usize, token: Token, record: Option<(Label, Vec<u64>)>) {
        let Some((label, words)) = record else {
            return;
        };
        let record = Outgoing::bare(label, &words);
        if !label.kind.needs_credit() {
            return (self.sender.mark(connection)).push_reserved(&record, self.inbound.pool());
        }
        self.queue_on(connection, &record);
        if self.requests.in_flight(token, connection).is_some() {
            self.add_credit_step(connection, token);
        }
    }

    /// The transport is done with the part that `context` names.
    pub(super) fn end_part(&mut self, context: u64, failure: Option<String>) {
        let (place, len) = ((context >> 32) as usize, context as u32 as usize);
        let Some(connection) = self.transfers.all[place].connection() else {
            return;
        };
        if let Some(cause) = failure {
            return self.fault(connection, cause);
        }
        // An adapter serves transfers even if its rank is frozen.
        if self.transfers.need_their_target {
            self.connections.heard(connection);
        }
        let window = self.transfers.windows.entry(connection).or_default();
        window.bytes_in_flight -= len;
        self.transfers.mark(connection);
        if let InFlight::Parts(posting) = &mut self.transfers.all[place] {
            posting.done += len;
            if posting.done < posting.transfer.len {
                return;
            }
        }
        match self.transfers.all.remove(place) {
            InFlight::Parts(mut posting) => {
                self.notify(
                    connection,
                    posting.token,
                    posting.transfer.notification.take(),
                );
                self.end_transfer(&posting);
            }
            InFlight::Copied { token, .. } => self.requests.advance(token, connection),
            InFlight::Abandoned => {}
        }
    }

    fn end_transfer(&mut self, posting: &Posting) {
        let outbound = self.sender.outbound(posting.connection);
        outbound.transfer_bytes -= posting.transfer.bytes_held();
        outbound.reply_bytes -= usize::from(posting.is_response) * posting.transfer.bytes_held();
        // A wait for room may end with this.
        self.sender.mark(posting.connection);
        self.requests.advance(posting.token, posting.connection);
    }
}

fn part_context(place: usize, len: usize) -> u64 {
    (place as u64) << 32 | len as u64
}

fn next_part(place: usize, posting: &Posting, rma: RmaCapabilities) -> Rma<'_> {
    let Posting {
        transfer, posted, ..
    } = posting;
    let longest = (transfer.region).map_or(rma.max_unregistered, |_| rma.max_len);
    let len = (transfer.len - posted).min(PART).min(longest);
    let is_followed = transfer.notification.is_some() && rma.sends_follow_writes;
    Rma {
        direction: match transfer.is_write {
            false => Direction::Read,
            true if is_followed => Direction::Write,
            true => Direction::WriteAndDeliver,
        },
        memory: &transfer.memory,
        region: transfer.region,
        local_offset: transfer.local_offset + posted,
        key: transfer.key,
        remote_offset: transfer.remote_offset + posted,
        len,
        context: part_context(place, len),
    }
}
