//! Shared slots through which large data reaches the members on one host. Its sender copies a piece
//! in once, and any number of them copy it out.
//!
//! The word of a piece's first slot holds a stamp and the number of readers to come. A reader takes itself off only if
//! the stamp still stands, so it never trusts a slot that was taken back after a failure.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_common::locked;
use farside_common::mapping::{Handle, Mapping};

use crate::memory::Span;

const SLOTS: usize = 32;
/// The slots' words are this far apart.
const GAP: usize = 128;
/// Half a page off, since copies between like offsets are slow, and large vectors start on a page.
const FIRST_SLOT: usize = SLOTS * GAP + 2048;
const READER_BITS: u32 = 16;

/// Names a piece in its sender's slots.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ticket {
    handle: Handle,
    slot: u64,
    stamp: u64,
    len: u64,
}

impl Ticket {
    pub fn len(&self) -> usize {
        self.len as usize
    }
}

/// The collective that has filled a slot.
pub(super) struct Tenant {
    members: Arc<[usize]>,
    has_succeeded: OnceLock<bool>,
}

impl Tenant {
    pub fn new(members: Arc<[usize]>) -> Arc<Self> {
        let has_succeeded = OnceLock::new();
        Arc::new(Self {
            members,
            has_succeeded,
        })
    }

    pub fn end(&self, has_succeeded: bool) {
        _ = self.has_succeeded.set(has_succeeded);
    }
}

/// One rank's slots, as any rank maps them.
pub(super) struct StagingArea {
    pages: Mapping,
    slot_size: usize,
}

impl StagingArea {
    fn word(&self, slot: usize) -> &AtomicU64 {
        let word = Span::of(&self.pages).part(slot * GAP, 8).word();
        word.expect("pages are aligned")
    }

    /// `None` if the ticket is malformed.
    pub fn piece(&self, ticket: &Ticket) -> Option<Span<'_>> {
        let slot = Some(ticket.slot as usize).filter(|&it| it < SLOTS)?;
        Span::of(&self.pages).get(FIRST_SLOT + slot * self.slot_size, ticket.len())
    }

    /// The piece has been read. Says whether it was still there.
    pub fn release(&self, ticket: &Ticket) -> bool {
        let leave = |word: u64| (word >> READER_BITS == ticket.stamp).then(|| word.wrapping_sub(1));
        (self
            .word(ticket.slot as usize)
            .fetch_update(AcqRel, Acquire, leave))
        .is_ok()
    }
}

struct OwnSlots {
    area: Arc<StagingArea>,
    handle: Handle,
    /// For each slot in use: the first slot of its piece, and whose that is.
    tenants: [Option<(usize, Arc<Tenant>)>; SLOTS],
    last_stamp: u64,
}

impl OwnSlots {
    /// Says whether `slot` is free, which it becomes if its piece has been read or never will be.
    fn try_free(&mut self, slot: usize, has_failed: impl Fn(&[usize]) -> bool) -> bool {
        let Some((first, tenant)) = &self.tenants[slot] else {
            return true;
        };
        let (first, word) = (*first, self.area.word(*first));
        if word.load(Acquire) as u16 != 0 {
            if (tenant.has_succeeded.get()).is_none_or(|&well| well && !has_failed(&tenant.members))
            {
                return false;
            }
            word.store(0, SeqCst);
        }
        let is_of_piece =
            |it: &&mut Option<(usize, _)>| it.as_ref().is_some_and(|it| it.0 == first);
        (self.tenants[first..].iter_mut().take_while(is_of_piece)).for_each(|it| *it = None);
        true
    }
}

/// This rank's slots and its peers', each mapped on first use.
pub(crate) struct Staging {
    slot_size: usize,
    own: Mutex<Option<OwnSlots>>,
    /// By rank in the job.
    peers: Mutex<BTreeMap<usize, Arc<StagingArea>>>,
}

impl Staging {
    pub fn new(slot_size: usize) -> Self {
        Self {
            slot_size,
            own: Mutex::default(),
            peers: Mutex::default(),
        }
    }

    fn area(&self, pages: Mapping) -> Arc<StagingArea> {
        let slot_size = self.slot_size;
        Arc::new(StagingArea { pages, slot_size })
    }

    fn size(&self) -> usize {
        FIRST_SLOT + SLOTS * self.slot_size
    }

    /// Has `fill` write `len` bytes for so many `readers`. It never waits: `None` means that there
    /// is no room. A team that `has_failed` may never read its pieces.
    pub(super) fn stage(
        &self,
        (len, readers): (usize, usize),
        (tenant, has_failed): (&Arc<Tenant>, impl Fn(&[usize]) -> bool),
        fill: impl FnOnce(Span<'_>),
    ) -> Option<Ticket> {
        if readers >> READER_BITS != 0 {
            return None;
        }
        let mut guard = locked(&self.own);
        if guard.is_none() {
            let (pages, handle) = Mapping::shared(self.size()).ok()?;
            *guard = Some(OwnSlots {
                area: self.area(pages),
                handle,
                tenants: Default::default(),
                last_stamp: 0,
            });
        }
        let own = guard.as_mut()?;
        let count = len.div_ceil(self.slot_size).max(1);
        let mut free_in_a_row = 0;
        // The lowest are the likeliest to be in a cache.
        let last = (0..SLOTS).find(|&slot| {
            free_in_a_row = if own.try_free(slot, &has_failed) {
                free_in_a_row + 1
            } else {
                0
            };
            free_in_a_row == count
        })?;
        let slot = last + 1 - count;
        own.last_stamp += 1;
        own.tenants[slot..=last].fill(Some((slot, tenant.clone())));
        (own.area.word(slot)).store(own.last_stamp << READER_BITS | readers as u64, SeqCst);
        let ticket = Ticket {
            handle: own.handle,
            slot: slot as u64,
            stamp: own.last_stamp,
            len: len as u64,
        };
        let area = own.area.clone();
        drop(guard);
        fill(area.piece(&ticket)?);
        Some(ticket)
    }

    pub(super) fn area_of(&self, rank: usize, ticket: &Ticket) -> io::Result<Arc<StagingArea>> {
        if let Some(area) = locked(&self.peers).get(&rank) {
            return Ok(area.clone());
        }
        let area = self.area(Mapping::attach(ticket.handle, self.size())?);
        Ok(locked(&self.peers).entry(rank).or_insert(area).clone())
    }

    pub fn close(&self) {
        *locked(&self.own) = None;
        locked(&self.peers).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_reused_only_once_it_is_read_or_its_team_has_failed() {
        let (staging, tenant) = (Staging::new(8), Tenant::new([0, 1, 2].into()));
        let stage = |has_failed| staging.stage((9, 2), (&tenant, |_| has_failed), |_| {});
        let tickets: Vec<_> = (0..SLOTS / 2).map(|_| stage(true).unwrap()).collect();
        let area = staging.area_of(0, &tickets[0]).unwrap();
        assert!(area.release(&tickets[5]) && stage(true).is_none());
        assert!(area.release(&tickets[5]));
        assert_eq!(stage(false).unwrap().slot, 10);

        tenant.end(true);
        assert!(stage(false).is_none());
        assert_eq!(stage(true).unwrap().slot, 0);
        assert!(!area.release(&tickets[0]));
    }
}
