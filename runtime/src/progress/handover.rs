//! How the lanes pass between the program's threads and the progress thread.
//!
//! That thread sleeps on a timer which polling threads keep putting off, so it costs them no
//! wake-ups. Once the timer expires the lanes are its own, until the program polls again.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;
use farside_common::locked;

use super::policy::{SHORTEST_TICK, TICK, longer_tick};
use crate::os::event::{Descriptor, Doorbell, Timer, now};
use crate::sync::{AtomicU8, AtomicU64};

// Values of `due` that are no time.
const UNSET: u64 = 0;
const AT_ONCE: u64 = 1;

// What the progress thread is doing.
const IDLE: u8 = 0;
const POLLING: u8 = 1;
/// Asleep on the lanes' descriptors, where every packet would wake it.
const WATCHING: u8 = 2;

pub(super) struct Handover {
    /// When the timer will expire.
    due: CachePadded<AtomicU64>,
    /// The thread takes over one to two of these after the last poll.
    tick: std::sync::atomic::AtomicU64,
    state: AtomicU8,
    timer: Timer,
    doorbell: Doorbell,
    deferred: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Handover {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            due: CachePadded::new(AtomicU64::new(UNSET)),
            tick: TICK.into(),
            state: AtomicU8::new(POLLING),
            timer: Timer::new()?,
            doorbell: Doorbell::private()?,
            deferred: Mutex::default(),
        })
    }

    /// The program is polling all the lanes. `now` may be an earlier time.
    #[inline]
    pub fn postpone(&self, now: u64) {
        if self.due.load(Relaxed) < now + self.tick.load(Relaxed) {
            self.put_off();
        }
    }

    #[cold]
    fn put_off(&self) {
        let tick = longer_tick(self.tick.load(Relaxed));
        self.tick.store(tick, Relaxed);
        // In this order, the thread is never left idle with no timer to come.
        let (state, due) = (self.state.swap(IDLE, SeqCst), now() + 2 * tick);
        self.due.store(due, SeqCst);
        self.timer.set(due);
        if state == WATCHING {
            self.doorbell.ring();
        }
    }

    /// A lane may have been left with work that no descriptor shows, or with no one asleep on it.
    #[inline]
    pub fn expect_work(&self) {
        if self.due.load(SeqCst) == UNSET {
            self.set_timer();
        }
    }

    #[cold]
    fn set_timer(&self) {
        let due = now() + TICK;
        if (self.due.compare_exchange(UNSET, due, SeqCst, SeqCst)).is_ok() {
            self.timer.set(due);
        }
    }

    /// Has the progress thread take over at once.
    pub fn wake(&self) {
        self.due.store(AT_ONCE, SeqCst);
        self.doorbell.ring();
    }

    pub fn defer(&self, work: Box<dyn FnOnce() + Send>) {
        locked(&self.deferred).push(work);
        self.doorbell.ring();
    }

    // The rest is for the progress thread.

    /// It has carried out writes that the program may be spinning on, without polling. So after the program's next
    /// polls it takes over sooner.
    pub fn hasten(&self) {
        self.tick.store(SHORTEST_TICK, Relaxed);
    }

    pub fn has_deferred(&self) -> bool {
        !locked(&self.deferred).is_empty()
    }

    pub fn run_deferred(&self) {
        let deferred = std::mem::take(&mut *locked(&self.deferred));
        deferred.into_iter().for_each(|work| work());
    }

    /// Takes the lanes if the time has come, and says whether it had.
    pub fn take_over(&self) -> bool {
        let (has_expired, due) = (self.timer.has_expired(), self.due.load(SeqCst));
        if due > now() {
            if has_expired {
                // Two threads set it at once, and the earlier time won.
                self.timer.set(due);
            }
            return false;
        }
        // If a poll and a second `wake` came between the load above and the compare-exchange below,
        // `due` was unset although the poll had set the timer.
        if due == UNSET && !has_expired {
            return false;
        }
        // In this order, a thread that polls from now on sees no timer and takes the lanes back.
        self.state.store(POLLING, SeqCst);
        // One that has just done so keeps its new time.
        let _ = self.due.compare_exchange(due, UNSET, SeqCst, SeqCst);
        true
    }

    pub fn has_lanes(&self) -> bool {
        self.state.load(SeqCst) == POLLING
    }

    /// Gives the lanes back to the program for a moment, unless it has asked for the opposite.
    pub fn stand_back(&self) {
        if self.due.load(SeqCst) != AT_ONCE {
            self.put_off();
        }
    }

    /// Whether it still has the lanes, and so may sleep on their descriptors.
    pub fn start_watching(&self) -> bool {
        (self
            .state
            .compare_exchange(POLLING, WATCHING, SeqCst, SeqCst))
        .is_ok()
    }

    /// After every sleep.
    pub fn stop_watching(&self) {
        let _ = (self.state).compare_exchange(WATCHING, POLLING, SeqCst, SeqCst);
        self.doorbell.clear();
    }

    pub fn descriptors(&self) -> [&Descriptor; 2] {
        [self.timer.descriptor(), self.doorbell.descriptor()]
    }
}
