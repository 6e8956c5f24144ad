//! What progress keeps for each thread, and whether that thread is in a handler.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use farside_common::locked;

use super::parker::Parker;
use super::policy::{POLLS_PER_READING, Visits, WaitHistory};
use super::poll_loop::PollLoop;
use crate::lane::Scratch;
use crate::os::event::now;
use crate::sync::thread_local;

/// Threads past this many work, but a reply does not cut their back-offs short.
const NAMED_THREADS: usize = 4096;

/// The program's living threads, by name. Each takes the lowest that is free, from 1.
static NAMED: [Mutex<Option<Arc<Parker>>>; NAMED_THREADS] =
    [const { Mutex::new(None) }; NAMED_THREADS];

thread_local! {
    static STATE: ThreadState = ThreadState::new();
    static IS_RUNTIME: Cell<bool> = const { Cell::new(false) };
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct ThreadState {
    parker: Arc<Parker>,
    /// What its requests carry, so that their replies wake it. 0 names no thread.
    name: u16,
    place: Cell<usize>,
    has_sent: Cell<bool>,
    /// The last reading of the clock, and how many more polls it serves.
    time: Cell<(u64, u32)>,
    scratch: Cell<Option<Box<Scratch>>>,
    wait_history: WaitHistory,
    poll_loop: PollLoop,
    visits: Visits,
}

impl ThreadState {
    fn new() -> Self {
        let parker = Arc::new(Parker::new());
        let take = |name: &usize| {
            Arc::ptr_eq(
                locked(&NAMED[*name]).get_or_insert_with(|| parker.clone()),
                &parker,
            )
        };
        let (name, place) = match IS_RUNTIME.get() {
            true => (0, 0),
            false => ((1..NAMED_THREADS).find(take))
                .map_or((0, parker.id() as usize), |name| (name as u16, name - 1)),
        };
        Self {
            parker,
            name,
            place: Cell::new(place),
            has_sent: Cell::default(),
            time: Cell::default(),
            scratch: Cell::default(),
            wait_history: WaitHistory::default(),
            poll_loop: PollLoop::default(),
            visits: Visits::default(),
        }
    }

    #[inline(always)]
    pub fn with<R>(mut work: impl FnMut(&Self) -> R) -> R {
        // A thread-local's destructor may call us after ours has run.
        (STATE.try_with(&mut work)).unwrap_or_else(|_| work(&Self::new()))
    }

    /// The first call of each of the runtime's own threads. They take no place among the lanes.
    pub fn mark_as_runtime() {
        IS_RUNTIME.set(true);
        crate::sync::nap_instead_of_yielding();
    }

    /// Its place among the program's threads, which are dealt to the lanes in turn.
    #[inline(always)]
    pub fn place(&self) -> usize {
        self.place.get()
    }

    /// Lets one thread stand for many.
    #[cfg(test)]
    pub fn set_place(&self, place: usize) {
        self.place.set(place);
    }

    #[inline(always)]
    pub(super) fn name(&self) -> u16 {
        self.name
    }

    /// The parker of the thread that a request named, if it is another and still there.
    #[inline(always)]
    pub(super) fn other_named(&self, name: u16) -> Option<Arc<Parker>> {
        locked(NAMED.get(usize::from(name)).filter(|_| name != self.name)?).clone()
    }

    #[inline(always)]
    pub(super) fn parker(&self) -> &Arc<Parker> {
        &self.parker
    }

    /// Opens the descriptor that the thread would at its first sleep, for tests that count them.
    #[cfg(test)]
    pub fn open_doorbell(&self) {
        (self.parker).park_on(std::iter::empty(), std::time::Duration::ZERO);
    }

    #[inline(always)]
    pub(super) fn note_send(&self) {
        self.has_sent.set(true);
    }

    #[inline(always)]
    pub(super) fn has_sent(&self) -> bool {
        self.has_sent.get()
    }

    /// Whether it has started an operation since this was last asked.
    #[inline(always)]
    pub(super) fn take_send(&self) -> bool {
        self.has_sent.take()
    }

    #[inline]
    pub(super) fn read_clock(&self) -> u64 {
        self.note_time(now())
    }

    /// For a time that was read just now.
    #[inline]
    pub(super) fn note_time(&self, now: u64) -> u64 {
        self.time.set((now, POLLS_PER_READING));
        now
    }

    /// A recent time, and whether it was read just now.
    #[inline]
    pub(super) fn recent_time(&self) -> (u64, bool) {
        match self.time.get() {
            (_, 0) => (self.read_clock(), true),
            (time, left) => {
                self.time.set((time, left - 1));
                (time, false)
            }
        }
    }

    /// Much time may have passed.
    #[inline]
    pub(super) fn forget_time(&self) {
        self.time.set((0, 0));
    }

    #[inline(always)]
    pub(super) fn with_scratch(&self, work: impl FnOnce(&mut Scratch)) {
        let mut scratch = self.scratch.take().unwrap_or_else(Scratch::new);
        work(&mut scratch);
        self.scratch.set(Some(scratch));
    }

    #[inline(always)]
    pub(super) fn wait_history(&self) -> &WaitHistory {
        &self.wait_history
    }

    #[inline(always)]
    pub(super) fn poll_loop(&self) -> &PollLoop {
        &self.poll_loop
    }

    #[inline(always)]
    pub(super) fn visits(&self) -> &Visits {
        &self.visits
    }
}

impl Drop for ThreadState {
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
    catch_panic(|| with_handler_rules(code))
}

/// As [`as_handler`], but a panic goes on to the caller.
#[inline]
pub(super) fn with_handler_rules<R>(code: impl FnOnce() -> R) -> R {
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
