//! Putting a thread to sleep, and waking it.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crate::os::event::{Descriptor, Doorbell, until_readable};
use crate::sync::{AtomicBool, AtomicU32, Thread, current, fence, park_timeout, thread_local};

static LAST_ID: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);

thread_local!(static CURRENT: Cell<u32> = const { Cell::new(0) });

/// The side of a thread that other threads see.
#[repr(align(128))]
pub(super) struct Parker {
    /// Never 0.
    id: u32,
    /// The election that the thread is waiting at, as that election writes it; else 0.
    presence: AtomicU32,
    /// A request that it waits for has completed.
    has_result: AtomicBool,
    is_notified: AtomicBool,
    is_on_descriptors: AtomicBool,
    thread: Thread,
    doorbell: OnceLock<Option<Doorbell>>,
}

impl Parker {
    /// For the calling thread.
    pub fn new() -> Self {
        let id = LAST_ID.fetch_add(1, Relaxed) % u32::MAX + 1;
        CURRENT.set(id);
        Self {
            id,
            presence: AtomicU32::new(0),
            has_result: AtomicBool::new(false),
            is_notified: AtomicBool::new(false),
            is_on_descriptors: AtomicBool::new(false),
            thread: current(),
            doorbell: OnceLock::new(),
        }
    }

    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        CURRENT.get() == self.id
    }

    #[inline]
    pub fn presence(&self) -> &AtomicU32 {
        &self.presence
    }

    /// Under the lock of the request's lane.
    #[inline]
    pub fn set_result(&self, has_result: bool) {
        self.has_result.store(has_result, Release);
    }

    #[inline]
    pub fn has_result(&self) -> bool {
        self.has_result.load(Acquire)
    }

    /// Ends the thread's sleep, or else its next one.
    pub fn unpark(&self) {
        self.is_notified.swap(true, SeqCst);
        fence(SeqCst);
        if self.is_on_descriptors.load(SeqCst)
            && let Some(Some(doorbell)) = self.doorbell.get()
        {
            doorbell.ring();
        } else {
            self.thread.unpark();
        }
    }

    /// Sleeps until unparked, and says whether it was. It may end early.
    pub fn park(&self, timeout: Duration) -> bool {
        self.is_notified.swap(false, SeqCst) || {
            park_timeout(timeout);
            self.is_notified.swap(false, SeqCst)
        }
    }

    /// As [`Self::park`], but a readable descriptor ends the sleep too.
    pub fn park_on<'a>(
        &'a self,
        descriptors: impl Iterator<Item = &'a Descriptor>,
        timeout: Duration,
    ) -> bool {
        let Some(doorbell) = self.doorbell.get_or_init(|| Doorbell::private().ok()) else {
            // Out of descriptors, so only the timeout ends this for the lanes' sake.
            return self.park(timeout);
        };
        self.is_on_descriptors.store(true, SeqCst);
        let is_woken = self.is_notified.swap(false, SeqCst)
            || until_readable(descriptors.chain([doorbell.descriptor()]), timeout);
        self.is_on_descriptors.store(false, SeqCst);
        doorbell.clear();
        self.is_notified.swap(false, SeqCst) || is_woken
    }
}
