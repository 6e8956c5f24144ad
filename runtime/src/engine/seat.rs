//! A thread as the engine knows it: how to wake it, and what it has been doing.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::clock::Clock;
use super::locked;
use super::receive::Tray;
use super::sync::{AtomicBool, AtomicU32, Thread, current, fence, park_timeout};
use crate::os::sleep::Bell;

/// Threads past this many work, but a reply does not cut their naps short.
const NAMED_THREADS: usize = 4096;

static NAMED: [std::sync::Mutex<Option<Arc<Seat>>>; NAMED_THREADS] =
    [const { std::sync::Mutex::new(None) }; NAMED_THREADS];
static ARRIVALS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);

/// The side of a thread that other threads see.
#[repr(align(128))]
pub(crate) struct Seat {
    /// Counts from 1 in order of first use, which deals threads to lanes.
    pub number: u32,
    /// The desk that the thread is waiting at, as that desk writes it; else 0.
    pub presence: AtomicU32,
    /// An operation that it waits for has ended.
    pub has_result: AtomicBool,
    /// It is in `poll`, and so has no one to wake it when its own loop should end.
    pub is_napping: AtomicBool,
    signalled: AtomicBool,
    on_descriptors: AtomicBool,
    thread: Thread,
    bell: OnceLock<Option<Bell>>,
}

impl Seat {
    pub fn new(number: u32) -> Self {
        Self {
            number,
            presence: AtomicU32::new(0),
            has_result: AtomicBool::new(false),
            is_napping: AtomicBool::new(false),
            signalled: AtomicBool::new(false),
            on_descriptors: AtomicBool::new(false),
            thread: current(),
            bell: OnceLock::new(),
        }
    }

    /// The thread that a request named, if it is still there.
    pub fn named(name: u16) -> Option<Arc<Self>> {
        locked(NAMED.get(usize::from(name))?).clone()
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        NUMBER.get() == self.number
    }

    /// Ends the thread's sleep, or else its next one.
    pub fn signal(&self) {
        self.signalled.swap(true, SeqCst);
        fence(SeqCst);
        if self.on_descriptors.load(SeqCst)
            && let Some(Some(bell)) = self.bell.get()
        {
            bell.ring();
        } else {
            self.thread.unpark();
        }
    }

    /// Sleeps until signalled, and says whether it was. It may end early.
    pub fn park(&self, timeout: Duration) -> bool {
        self.signalled.swap(false, SeqCst) || {
            park_timeout(timeout);
            self.signalled.swap(false, SeqCst)
        }
    }

    /// As [`Self::park`], but a readable descriptor ends the sleep too.
    pub fn sleep_on<'a>(
        &'a self,
        descriptors: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) -> bool {
        let Some(bell) = self.bell.get_or_init(|| Bell::private().ok()) else {
            // Out of descriptors. The background thread watches the lanes as well.
            return self.park(timeout);
        };
        self.on_descriptors.store(true, SeqCst);
        let woken = self.signalled.swap(false, SeqCst)
            || farside_common::poll::until_readable(descriptors.chain([bell.as_fd()]), timeout);
        self.on_descriptors.store(false, SeqCst);
        bell.silence();
        self.signalled.swap(false, SeqCst) || woken
    }
}

/// The side of a thread that only it sees.
pub(crate) struct Me {
    pub seat: Arc<Seat>,
    /// What its requests carry, so that their replies wake it. 0 names no thread.
    pub name: u16,
    /// It started an operation since it last polled or waited.
    pub has_first_claim: Cell<bool>,
    /// When its last `poll` returned, and how many calls in a row came straight after another.
    pub polled_at: Cell<u64>,
    pub tight_polls: Cell<u32>,
    pub naps: Cell<u32>,
    /// How many more times it yields instead of napping.
    pub yields: Cell<u32>,
    pub clock: Clock,
    /// When one of its polls last found something.
    pub active_at: Cell<u64>,
    pub(super) tray: Cell<Option<Box<Tray>>>,
    /// When it last left others waiting, and how often in a row it then came straight back.
    pub left_at: Cell<u64>,
    pub quick_returns: Cell<u32>,
    pub served_all_at: Cell<u64>,
    pub passes: Cell<u32>,
    /// Another lane where it last found work, and how many more passes it keeps serving that one.
    pub adopted: Cell<(usize, u32)>,
}

thread_local! {
    static ME: Me = Me::new();
    static NUMBER: Cell<u32> = const { Cell::new(0) };
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

impl Me {
    fn new() -> Self {
        let seat = Arc::new(Seat::new(ARRIVALS.fetch_add(1, Relaxed).wrapping_add(1)));
        NUMBER.set(seat.number);
        let take = |name: &usize| {
            Arc::ptr_eq(
                locked(&NAMED[*name]).get_or_insert_with(|| seat.clone()),
                &seat,
            )
        };
        Self {
            name: (1..NAMED_THREADS).find(take).unwrap_or(0) as u16,
            seat,
            has_first_claim: Cell::default(),
            polled_at: Cell::default(),
            tight_polls: Cell::default(),
            naps: Cell::default(),
            yields: Cell::default(),
            clock: Clock::default(),
            active_at: Cell::default(),
            tray: Cell::default(),
            left_at: Cell::default(),
            quick_returns: Cell::default(),
            served_all_at: Cell::default(),
            passes: Cell::default(),
            adopted: Cell::default(),
        }
    }

    #[inline(always)]
    pub fn with<R>(mut work: impl FnMut(&Self) -> R) -> R {
        // A thread-local's destructor may call us after ours has run.
        ME.try_with(&mut work)
            .unwrap_or_else(|_| work(&Self::new()))
    }
}

impl Drop for Me {
    fn drop(&mut self) {
        *locked(&NAMED[usize::from(self.name)]) = None;
    }
}

#[inline]
pub(crate) fn in_handler() -> bool {
    IN_HANDLER.get()
}

/// Runs user code that may not start operations or wait. A panic comes back as its message.
#[inline]
pub(crate) fn as_handler<R>(code: impl FnOnce() -> R) -> Result<R, String> {
    catch_panic(|| confined(code))
}

/// As [`as_handler`], but a panic goes on to the caller.
#[inline]
pub(crate) fn confined<R>(code: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IN_HANDLER.set(self.0);
        }
    }
    let _outer = Restore(IN_HANDLER.replace(true));
    code()
}

#[inline]
pub(crate) fn catch_panic<R>(code: impl FnOnce() -> R) -> Result<R, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        format!("it panicked: {}", text.unwrap_or("no message"))
    })
}
