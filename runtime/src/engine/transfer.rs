//! Writes and reads that the provider carries out, straight between the two memories.

use std::sync::Arc;

use farside_common::Memory;
use farside_fabric::{Local, RegionId, RemoteKey};

use super::Core;
use super::lane::State;
use super::table::OpId;
use crate::protocol::wire::{Draft, Label};
use crate::transport::Route;

/// Transfers go in parts of this size, each of which is a sign of life when it ends.
const PART: usize = 1 << 20;
/// Bounds how long a packet can be stuck behind data, on a provider that queues without limit.
const BYTES_IN_FLIGHT: usize = 8 << 20;
/// The target hears nothing of a transfer. On a stream a packet goes in after this many bytes, or
/// over a slow link it would take this rank for dead.
const BYTES_BETWEEN_PACKETS: usize = 2 << 20;

/// A record that the target must see only once the data is in place.
pub(super) struct Notice {
    pub label: Label,
    pub words: Vec<u64>,
}

pub(super) struct Transfer {
    pub op: OpId,
    pub is_write: bool,
    pub memory: Arc<dyn Memory>,
    pub region: Option<RegionId>,
    pub local_offset: usize,
    pub key: RemoteKey,
    pub remote_offset: usize,
    pub len: usize,
    /// Whether `memory` is a copy made for this transfer, and so counts against the queue's budget.
    pub is_copy: bool,
    pub notice: Option<Notice>,
}

impl Transfer {
    fn bytes_held(&self) -> usize {
        size_of::<Entry>() + if self.is_copy { self.len } else { 0 }
    }
}

struct Entry {
    transfer: Transfer,
    link: usize,
    posted: usize,
    done: usize,
}

#[derive(Default)]
pub(super) struct Transfers {
    entries: Vec<Option<Entry>>,
    free: Vec<usize>,
    count: usize,
}

impl Transfers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their places are never used again, as the provider may yet report on them.
    pub fn abandon(&mut self, link: usize) {
        for entry in &mut self.entries {
            self.count -= usize::from(entry.take_if(|entry| entry.link == link).is_some());
        }
    }
}

impl State {
    /// Queues a transfer of at least one byte, as one more step of its operation.
    pub fn queue_transfer(&mut self, link: usize, transfer: Transfer) {
        self.table.add_step(transfer.op);
        self.links[link].bytes_held += transfer.bytes_held();
        if transfer
            .notice
            .as_ref()
            .is_some_and(|notice| !notice.label.kind.needs_credit())
        {
            self.links[link].channel.promise_response();
        }
        let transfers = &mut self.transfers;
        let place = transfers.free.pop().unwrap_or_else(|| {
            transfers.entries.push(None);
            transfers.entries.len() - 1
        });
        transfers.entries[place] = Some(Entry {
            transfer,
            link,
            posted: 0,
            done: 0,
        });
        transfers.count += 1;
        self.links[link].unposted.push_back(place);
        self.mark_busy(link);
    }

    /// Returns false if the provider refused a part, which must be tried again.
    pub fn post_transfers(&mut self, core: &Core, index: usize) -> bool {
        while let link = &mut self.links[index]
            && link.bytes_in_flight < BYTES_IN_FLIGHT
            && let Some(&place) = link.unposted.front()
            && let Some(entry) = &mut self.transfers.entries[place]
            && let (Some(Route::Network(peer)), Some(endpoint)) =
                (&link.route, &mut self.transport.endpoint)
        {
            let (transfer, traits) = (&mut entry.transfer, endpoint.capabilities());
            let len = (transfer.len - entry.posted)
                .min(PART)
                .min(traits.max_transfer);
            let local = Local {
                memory: &transfer.memory,
                region: transfer.region,
                offset: transfer.local_offset + entry.posted,
                len,
            };
            let offset = (transfer.remote_offset + entry.posted) as u64;
            let token = (place as u64) << 32 | len as u64;
            let notice_follows = transfer.notice.is_some() && traits.sends_follow_writes;
            let outcome = match transfer.is_write {
                true => endpoint.write(*peer, local, transfer.key, offset, !notice_follows, token),
                false => endpoint.read(*peer, local, transfer.key, offset, token),
            };
            match outcome {
                Ok(true) => {}
                Ok(false) => return false,
                Err(cause) => {
                    self.note_fault(core, index, cause.to_string());
                    return true;
                }
            }
            link.bytes_in_flight += len;
            link.bytes_unheard += len;
            let must_speak = traits.software && link.bytes_unheard >= BYTES_BETWEEN_PACKETS;
            entry.posted += len;
            if entry.posted == transfer.len {
                link.unposted.pop_front();
                if let Some(notice) = transfer.notice.take_if(|_| notice_follows) {
                    let op = transfer.op;
                    self.push_notice(index, op, &notice);
                }
            }
            if must_speak {
                self.links[index].channel.speak();
                self.send_packets(core, index, true);
            }
        }
        true
    }

    fn push_notice(&mut self, link: usize, op: OpId, notice: &Notice) {
        let draft = Draft::bare(notice.label, &notice.words);
        if !notice.label.kind.needs_credit() {
            self.links[link]
                .channel
                .keep_promise(&draft, &mut self.pool);
            return self.mark_busy(link);
        }
        self.push(link, &draft);
        if self.table.in_flight(op, Some(link)).is_some() {
            self.await_credit(link, Some(op));
        }
    }

    /// The provider is done with the part that `token` names.
    pub fn end_part(&mut self, core: &Core, token: u64, failure: Option<String>) {
        let (place, len) = ((token >> 32) as usize, token as u32 as usize);
        let Some(entry) = &mut self.transfers.entries[place] else {
            return;
        };
        let index = entry.link;
        if let Some(cause) = failure {
            return self.note_fault(core, index, cause);
        }
        entry.done += len;
        let link = &mut self.links[index];
        link.bytes_in_flight -= len;
        link.silence.heard();
        let is_whole = |entry: &mut Entry| entry.done == entry.transfer.len;
        if let Some(Entry { transfer, .. }) = self.transfers.entries[place].take_if(is_whole) {
            self.transfers.free.push(place);
            self.transfers.count -= 1;
            link.bytes_held -= transfer.bytes_held();
            if let Some(notice) = &transfer.notice {
                self.push_notice(index, transfer.op, notice);
            }
            self.table.advance(transfer.op, Some(index));
        }
        self.mark_busy(index);
    }
}
