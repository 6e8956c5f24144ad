//! Writes and reads that the transport carries out by RMA, straight between the two memories.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::{Lane, Target, Token};
use crate::memory::Memory;
use crate::protocol::wire::{Label, Outgoing};
use crate::transport::{Direction, RegionKey, Rma, RmaCapabilities};

/// Transfers go in parts of this size, each of which serves as a heartbeat when it ends.
const PART: usize = 1 << 20;
/// Bounds how long a packet can be stuck behind data, on a provider that queues without limit.
const BYTES_IN_FLIGHT: usize = 8 << 20;
/// The target sees nothing of a transfer. On a stream an empty packet is sent after this many bytes,
/// so that behind a slow link the target does not time this rank out.
const BYTES_BETWEEN_PACKETS: usize = 2 << 20;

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

struct Posting {
    transfer: Transfer,
    token: Token,
    connection: usize,
    posted: usize,
    done: usize,
}

impl Posting {
    fn bytes_held(&self) -> isize {
        (size_of::<Self>() + usize::from(self.transfer.is_copy) * self.transfer.len) as isize
    }
}

/// One connection's transfers.
#[derive(Default)]
struct Window {
    /// Those with parts still to post, oldest first.
    unposted: VecDeque<usize>,
    bytes_in_flight: usize,
    /// The connection's count of packets, and the bytes posted since it last changed.
    unheard: (u64, usize),
}

#[derive(Default)]
pub(super) struct Transfers {
    /// `None` for one of a failed connection, on which the transport may yet report.
    all: Slab<Option<Posting>>,
    abandoned: usize,
    windows: BTreeMap<usize, Window>,
    /// Connections with a part that could be posted now.
    marked: Vec<usize>,
}

impl Transfers {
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
        let has_parts = |window: &Window| !window.unposted.is_empty();
        if self.windows.get(&connection).is_some_and(has_parts)
            && !self.marked.contains(&connection)
        {
            self.marked.push(connection);
        }
    }

    pub fn abandon(&mut self, connection: usize) {
        if self.windows.remove(&connection).is_some() {
            for (_, place) in &mut self.all {
                let taken = place.take_if(|posting| posting.connection == connection);
                self.abandoned += usize::from(taken.is_some());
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
        let connection = to.connection();
        self.requests.add_step(token);
        if matches!(transfer.notification, Some((label, _)) if !label.kind.needs_credit()) {
            self.sender.mark(connection).reserve_response();
        }
        let posting = Posting {
            transfer,
            token,
            connection,
            posted: 0,
            done: 0,
        };
        self.sender.charge(connection, posting.bytes_held());
        let place = self.transfers.all.insert(Some(posting));
        let window = self.transfers.windows.entry(connection).or_default();
        window.unposted.push_back(place);
        self.post_on(connection);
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
            && let Some(posting) = &mut self.transfers.all[place]
        {
            let part = next_part(place, posting, rma);
            let len = part.len;
            match self.transports.post(route, part) {
                Ok(true) => posting.posted += len,
                Ok(false) => return self.transfers.mark(connection),
                Err(cause) => return self.fault(connection, cause),
            }
            window.bytes_in_flight += len;
            let packets = self.sender.packets_sent(connection);
            let earlier = if window.unheard.0 == packets {
                window.unheard.1
            } else {
                0
            };
            window.unheard = (packets, earlier + len);
            if posting.posted == posting.transfer.len {
                window.unposted.pop_front();
                let follows = posting
                    .transfer
                    .notification
                    .take_if(|_| rma.sends_follow_writes);
                let token = posting.token;
                self.notify(connection, token, follows);
            }
            if rma.is_software && earlier + len >= BYTES_BETWEEN_PACKETS {
                self.sender.mark(connection).force_packet();
                self.send_on(connection, true);
            }
        }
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
            self.add_credit_step(connection, Some(token));
        }
    }

    /// The transport is done with the part that `context` names.
    pub(super) fn end_part(&mut self, context: u64, failure: Option<String>) {
        let (place, len) = ((context >> 32) as usize, context as u32 as usize);
        let Some(posting) = &mut self.transfers.all[place] else {
            return;
        };
        let connection = posting.connection;
        if let Some(cause) = failure {
            return self.fault(connection, cause);
        }
        posting.done += len;
        let is_whole = posting.done == posting.transfer.len;
        self.connections.heard(connection);
        let window = self.transfers.windows.entry(connection).or_default();
        window.bytes_in_flight -= len;
        self.transfers.mark(connection);
        if is_whole && let Some(posting) = self.transfers.all.remove(place) {
            // A wait for room may end with this.
            self.sender.charge(connection, -posting.bytes_held());
            self.sender.mark(connection);
            self.notify(connection, posting.token, posting.transfer.notification);
            self.requests.advance(posting.token, connection);
        }
    }
}

fn next_part(place: usize, posting: &Posting, rma: RmaCapabilities) -> Rma<'_> {
    let Posting {
        transfer, posted, ..
    } = posting;
    let len = (transfer.len - posted).min(PART).min(rma.max_len);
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
        context: (place as u64) << 32 | len as u64,
    }
}
