//! Holds back a long run of atomic updates in place, and carries them out a few dozen at a time.
//!
//! One alone waits for its cache line to come from another core. Here the lines are prefetched, so those waits overlap.
//! That only pays if the lines come from afar, so a run is timed first.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::lane::amo::AmoOp;
use crate::os::event::now;
use crate::segments::SymmetricSegment;
use crate::sync::SpinLock;

/// With more, another core would take many lines back before their turn.
const CAPACITY: usize = 32;
/// How many updates in a row are timed: at first, and at most.
const STREAK: (u32, u32) = (256, 1 << 20);
/// A run that takes fewer nanoseconds than this for each update would only be slowed.
const WORTHWHILE_COST: u64 = 45;
/// A buffer that is closed before it has filled this often has only delayed its updates, so it next opens later.
const WORTHWHILE_FILLS: u32 = 4;

struct OpenBuffer {
    segment: Arc<SymmetricSegment>,
    /// Each with its rank and its offset in bytes.
    updates: Vec<(usize, usize, AmoOp)>,
    fills: u32,
}

impl OpenBuffer {
    fn drain(&mut self) {
        for (rank, offset, amo) in self.updates.drain(..) {
            let word = self
                .segment
                .mapped_part(rank)
                .and_then(|it| it.get(offset, amo.width()));
            word.and_then(|it| amo.apply(it)).expect("it was checked");
        }
    }
}

struct UpdateBuffer {
    /// Updates still to come before it opens. It is only a hint, so threads may race on it.
    countdown: AtomicU32,
    /// What that starts from.
    streak: AtomicU32,
    /// When it did.
    started_at: AtomicU64,
    was_slow: AtomicBool,
    open: SpinLock<Option<OpenBuffer>>,
}

impl UpdateBuffer {
    fn count_down_from(&self, streak: u32) {
        self.streak.store(streak, Relaxed);
        self.countdown.store(streak, Relaxed);
        self.started_at.store(now(), Relaxed);
    }

    /// For a countdown that has ended, which starts again unless the answer is yes. One slow streak may only have been interrupted.
    #[cold]
    fn is_worth_opening(&self) -> bool {
        let (streak, took) = (
            self.streak.load(Relaxed),
            now().saturating_sub(self.started_at.load(Relaxed)),
        );
        let is_slow = took > WORTHWHILE_COST * u64::from(streak);
        let is_slow_again = is_slow && self.was_slow.load(Relaxed);
        self.was_slow.store(is_slow && !is_slow_again, Relaxed);
        if !is_slow_again {
            self.count_down_from(streak);
        }
        is_slow_again
    }
}

/// What became of an update.
pub(super) enum Buffering {
    Refused,
    Taken,
    /// It was taken by a buffer that must now be closed in time.
    Opened,
}

/// One buffer for each lane, so that threads seldom share one.
pub(super) struct UpdateBuffers {
    buffers: Box<[CachePadded<UpdateBuffer>]>,
    open_count: AtomicUsize,
}

impl UpdateBuffers {
    pub fn new(lanes: usize) -> Self {
        let buffer = |_| {
            CachePadded::new(UpdateBuffer {
                countdown: STREAK.0.into(),
                streak: STREAK.0.into(),
                started_at: 0.into(),
                was_slow: false.into(),
                open: SpinLock::new(None),
            })
        };
        Self {
            buffers: (0..lanes).map(buffer).collect(),
            open_count: AtomicUsize::new(0),
        }
    }

    /// The word is in a part that is mapped.
    #[inline(always)]
    pub fn offer(
        &self,
        lane: usize,
        segment: &Arc<SymmetricSegment>,
        update: (usize, usize, AmoOp),
    ) -> Buffering {
        let buffer = &self.buffers[lane];
        if let left @ 1.. = buffer.countdown.load(Relaxed) {
            buffer.countdown.store(left - 1, Relaxed);
            return Buffering::Refused;
        }
        self.offer_to(buffer, segment, update)
    }

    #[inline(never)]
    fn offer_to(
        &self,
        buffer: &UpdateBuffer,
        segment: &Arc<SymmetricSegment>,
        update: (usize, usize, AmoOp),
    ) -> Buffering {
        let Some(mut open) = buffer.open.try_lock() else {
            return Buffering::Refused;
        };
        match &mut *open {
            Some(open) if Arc::ptr_eq(&open.segment, segment) => {
                if open.updates.len() == CAPACITY {
                    open.drain();
                    open.fills = open.fills.saturating_add(1);
                }
                open.updates.push(update);
                Buffering::Taken
            }
            None if buffer.is_worth_opening() => {
                *open = Some(self.open(segment, update));
                Buffering::Opened
            }
            _ => Buffering::Refused,
        }
    }

    #[cold]
    fn open(&self, segment: &Arc<SymmetricSegment>, first: (usize, usize, AmoOp)) -> OpenBuffer {
        self.open_count.fetch_add(1, Release);
        let mut updates = Vec::with_capacity(CAPACITY);
        updates.push(first);
        OpenBuffer {
            segment: segment.clone(),
            updates,
            fills: 0,
        }
    }

    /// Returns once every update that was taken before has been carried out.
    #[inline(always)]
    pub fn close(&self) {
        if self.open_count.load(Acquire) > 0 {
            self.close_each();
        }
    }

    #[cold]
    fn close_each(&self) {
        for buffer in &self.buffers {
            // It is held until the updates are done, for another thread that closes it too.
            let mut held = buffer.open.lock();
            let Some(mut open) = held.take() else {
                continue;
            };
            open.drain();
            let streak = match open.fills < WORTHWHILE_FILLS {
                true => (4 * buffer.streak.load(Relaxed)).min(STREAK.1),
                false => STREAK.0,
            };
            buffer.count_down_from(streak);
            self.open_count.fetch_sub(1, Release);
        }
    }
}
