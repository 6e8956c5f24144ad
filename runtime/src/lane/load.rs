//! The memory that a rank holds on others' behalf, over all its lanes, and the limits on it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64};

use crossbeam_utils::CachePadded;

use crate::protocol::window::WindowKind;

/// Past this many bytes of operations without a handle, a drop pauses. It is above one connection's
/// queue, so that a program which tests for `Error::Full` gets that first.
pub(crate) const DROP_BUDGET: usize = 80 << 20;
/// Past this many, a dropped operation that has not left is discarded.
pub(crate) const DROP_LIMIT: usize = 1 << 30;
/// The weight of the async handlers that may run at once, and of the messages that may wait for
/// collectives which this rank has not entered.
pub(crate) const RECEIVE_BUDGET: usize = 32 << 20;
/// How much more is admitted each time that a budget has been stuck.
const EXTENSION: isize = RECEIVE_BUDGET as isize / 4;

#[derive(Default)]
pub(crate) struct Load {
    /// Each lane adds its changes once they are worth the shared write.
    dropped: CachePadded<AtomicIsize>,
    budgets: [CachePadded<Budget>; 2],
    /// Some limit has been reached, so there may be much memory to give back later.
    was_high: AtomicBool,
}

impl Load {
    pub fn budget(&self, kind: WindowKind) -> &Budget {
        &self.budgets[kind as usize]
    }

    /// The bytes of unfinished operations that have no handle.
    #[inline]
    pub fn dropped(&self) -> usize {
        self.dropped.load(Relaxed).max(0) as usize
    }

    pub(super) fn add_dropped(&self, bytes: isize) {
        self.dropped.fetch_add(bytes, Relaxed);
    }

    pub(super) fn note_high(&self) {
        if !self.was_high.load(Relaxed) {
            self.was_high.store(true, Relaxed);
        }
    }

    /// True once after each time that the load has been high and has fallen.
    pub fn has_fallen(&self) -> bool {
        let is_low = |it: &CachePadded<Budget>| it.used() < RECEIVE_BUDGET / 16;
        self.dropped() < DROP_BUDGET / 16
            && self.budgets.iter().all(is_low)
            && self.was_high.swap(false, Relaxed)
    }
}

/// What the peers' windows of one kind have let in. It is soft, since what it holds back may be
/// what the program needs to go on.
#[derive(Default)]
pub(crate) struct Budget {
    /// A release may come before its charge.
    used: AtomicIsize,
    extension: AtomicIsize,
    releases: AtomicU64,
    is_withholding: AtomicBool,
}

impl Budget {
    pub fn used(&self) -> usize {
        self.used.load(SeqCst).max(0) as usize
    }

    pub fn charge(&self, weight: usize) {
        self.used.fetch_add(weight as isize, SeqCst);
    }

    /// Says whether the lanes must now send the grants that they withheld.
    #[must_use]
    pub fn release(&self, weight: usize) -> bool {
        self.used.fetch_sub(weight as isize, SeqCst);
        self.releases.fetch_add(1, Relaxed);
        self.is_withholding() && self.has_room() && self.is_withholding.swap(false, SeqCst)
    }

    fn has_room(&self) -> bool {
        self.used.load(SeqCst) < RECEIVE_BUDGET as isize + self.extension.load(SeqCst)
    }

    /// Whether a grant must wait. If so, a later [`Self::release`] or [`Self::extend`] ends that.
    pub(super) fn withholds(&self) -> bool {
        if self.has_room() {
            return false;
        }
        self.is_withholding.store(true, SeqCst);
        !self.has_room()
    }

    pub fn is_withholding(&self) -> bool {
        self.is_withholding.load(SeqCst)
    }

    /// It stays the same for as long as the budget is stuck.
    pub fn releases(&self) -> u64 {
        self.releases.load(Relaxed)
    }

    /// Makes room. The lanes must then send the grants that they withheld.
    pub fn extend(&self) {
        let excess = self.used.load(SeqCst) - RECEIVE_BUDGET as isize;
        self.extension.store(excess.max(0) + EXTENSION, SeqCst);
        self.is_withholding.store(false, SeqCst);
    }

    /// Takes an extension back once it is no longer needed.
    pub fn retract(&self) {
        if self.used() < RECEIVE_BUDGET / 2 {
            self.extension.store(0, SeqCst);
        }
    }
}
