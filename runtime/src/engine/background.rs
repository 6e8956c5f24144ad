//! The thread that serves the lanes when the program does not.
//!
//! It sleeps on an alarm that polling threads keep putting off, so it costs them no wake-ups. Once
//! the alarm rings the lanes are its own, until the program polls again.

use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::lane::Lane;
use super::seat::Me;
use super::{Core, locked};
use crate::os::sleep::{Alarm, Bell, now};

/// Nanoseconds. The alarm rings one to two ticks after the last poll.
const TICK: u64 = 1_000_000;

/// A time that has always come.
const SUMMONED: u64 = 1;

// What the thread is doing.
const IDLE: u8 = 0;
const SERVING: u8 = 1;
/// Asleep on lanes' descriptors, where every packet would wake it.
const WATCHING: u8 = 2;

type Chore = Box<dyn FnOnce() + Send>;

pub(super) struct Background {
    /// When the alarm will ring; 0 if it is not set.
    due: CachePadded<AtomicU64>,
    duty: AtomicU8,
    alarm: Alarm,
    bell: Bell,
    chores: Mutex<Vec<Chore>>,
}

impl Background {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            due: CachePadded::default(),
            duty: AtomicU8::new(SERVING),
            alarm: Alarm::new()?,
            bell: Bell::private()?,
            chores: Mutex::default(),
        })
    }

    /// The program is serving all the lanes. `now` may be an earlier time.
    #[inline]
    pub fn postpone(&self, now: u64) {
        if self.due.load(Relaxed) < now + TICK {
            self.put_off();
        }
    }

    #[cold]
    fn put_off(&self) {
        // In this order, the thread is never left idle with no alarm to come.
        let (duty, due) = (self.duty.swap(IDLE, SeqCst), now() + 2 * TICK);
        self.due.store(due, SeqCst);
        self.alarm.set(due);
        if duty == WATCHING {
            self.bell.ring();
        }
    }

    /// A lane may have been left with work that no descriptor shows, or with no one asleep on it.
    #[inline]
    pub fn expect_work(&self) {
        if self.due.load(SeqCst) == 0 {
            self.set_alarm();
        }
    }

    #[cold]
    fn set_alarm(&self) {
        let due = now() + TICK;
        if self.due.compare_exchange(0, due, SeqCst, SeqCst).is_ok() {
            self.alarm.set(due);
        }
    }

    /// Has it take over at once.
    pub fn summon(&self) {
        self.due.store(SUMMONED, SeqCst);
        self.bell.ring();
    }

    /// Runs `chore` within a tick or so.
    pub fn defer(&self, chore: impl FnOnce() + Send + 'static) {
        locked(&self.chores).push(Box::new(chore));
        self.bell.ring();
    }

    fn do_chores(&self) {
        let chores = std::mem::take(&mut *locked(&self.chores));
        chores.into_iter().for_each(|chore| chore());
    }

    /// Takes over if the time has come, and says whether it had.
    fn heed_alarm(&self) -> bool {
        let (has_rung, due) = (self.alarm.has_rung(), self.due.load(SeqCst));
        if due > now() {
            if has_rung {
                // Two threads set it at once, and the earlier time won.
                self.alarm.set(due);
            }
            return false;
        }
        if due == 0 {
            return false;
        }
        // In this order, a thread that polls from now on sees no alarm and takes the duty back.
        self.duty.store(SERVING, SeqCst);
        // One that has just done so keeps its new time.
        let _ = self.due.compare_exchange(due, 0, SeqCst, SeqCst);
        true
    }
}

impl Lane {
    fn has_sleeper(&self) -> bool {
        self.sleepers.load(SeqCst) > 0
    }

    fn is_watched(&self) -> bool {
        self.has_sleeper() || self.has_reactor.load(SeqCst)
    }
}

impl Core {
    pub(super) fn run_background(&'static self) {
        let background = &self.background;
        // By lane: it is armed, and the program is asleep on it and should be the one to wake.
        let mut is_left_to_program = vec![false; self.lanes.len()];
        let mut chores_due = None;
        while !self.is_finished() {
            if chores_due.take_if(|due| *due <= now()).is_some() {
                background.do_chores();
            }
            if background.heed_alarm() {
                is_left_to_program.fill(false);
            }
            let (mut longest, mut watched) = (Duration::MAX, Vec::new());
            if background.duty.load(SeqCst) == SERVING {
                for (lane, is_left) in self.lanes.iter().zip(&mut is_left_to_program) {
                    if !(*is_left && lane.is_watched()) {
                        let rest = self.attend(lane);
                        *is_left = rest == Duration::MAX && lane.is_watched();
                        longest = longest.min(rest);
                    }
                    watched.extend((!lane.has_sleeper()).then_some(lane));
                }
            }
            if !locked(&background.chores).is_empty() {
                let due: u64 = *chores_due.get_or_insert(now() + TICK);
                longest = longest.min(Duration::from_nanos(due.saturating_sub(now())));
            }
            if longest.is_zero() {
                continue;
            }

            let change = |from, to| {
                background
                    .duty
                    .compare_exchange(from, to, SeqCst, SeqCst)
                    .is_ok()
            };
            if !watched.is_empty() && !change(SERVING, WATCHING) {
                watched.clear();
            }
            let own = [background.alarm.as_fd(), background.bell.as_fd()];
            farside_common::poll::until_readable(
                watched
                    .iter()
                    .flat_map(|lane| lane.descriptors())
                    .chain(own),
                longest,
            );
            change(WATCHING, SERVING);
            background.bell.silence();
            // A reactor gets a moment to act on the news, but its thread may be busy computing.
            let has_reactor = |lane: &&Lane| {
                is_left_to_program[lane.index] && lane.has_reactor.swap(false, SeqCst)
            };
            if watched.into_iter().filter(has_reactor).count() > 0
                && background.due.load(SeqCst) != SUMMONED
            {
                background.put_off();
            }
        }
        // Each is a wave of counting, which can only fail now. Its handle must still hear that.
        background.do_chores();
    }

    /// Returns how long the lane can be left.
    fn attend(&'static self, lane: &'static Lane) -> Duration {
        if !lane.has_sleeper() && lane.desk.is_deserted(now()) {
            lane.desk.evict();
        }
        if lane.has_queue() {
            // Under a flood this thread would hold the lock whenever it lost the core.
            std::thread::yield_now();
        }
        Me::with(|me| self.pass(me, lane, lane.lock(), false));
        lane.lock().rest()
    }
}
