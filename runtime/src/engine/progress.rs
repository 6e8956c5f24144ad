//! One pass over a lane, and what `poll` does when many threads call it.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::yield_now;
use std::time::Duration;

use super::Core;
use super::desk::Desk;
use super::lane::{Guard, Lane};
use super::receive::Tray;
use super::seat::Me;
use crate::os::sleep::now;
use crate::{Result, WaitMode};

/// The most handlers in one pass, so that a flood cannot keep a thread from its own business.
const PASS_LIMIT: usize = 4096;
/// A thread looks at another lane once in this many passes over its own.
const VISIT_EVERY: u32 = 8;
/// Having found work there, it serves that lane too for this many passes.
const ADOPTION: u32 = 256;

// The rest are in nanoseconds.
/// A lane without a poller for this long is anyone's to serve.
pub(super) const LEFT_ALONE: u64 = 50_000;
/// The longest that a packet is held back for threads that are about to send.
const GATHERING: u64 = 200_000;
/// A poller that finds nothing for this long may be keeping a sender off its core.
pub(super) const YIELD_AFTER: u64 = 30_000;
/// A call to `poll` this soon after the last had no real work before it.
const TIGHT_GAP: u64 = 400;
/// So many of those in a row make a tight loop.
const TIGHT_LOOP: u32 = 12;
const FIRST_NAP: u64 = 200_000;
/// Naps double up to this much for each napping thread, so that together they wake at a fixed rate.
const NAP_PER_THREAD: u64 = 500_000;
const LONGEST_NAP: (u64, u64) = (2_000_000, 16_000_000);

impl Core {
    /// Sends what is waiting, takes what has come and runs its handlers. Says if anything happened.
    #[inline]
    pub(super) fn pass(
        &'static self,
        me: &Me,
        lane: &'static Lane,
        mut state: Guard<'static>,
        spinning: bool,
    ) -> bool {
        state.round += 1;
        state.flush(self);
        let collected = state.arrivals.is_empty() && state.collect(self, spinning);
        if !collected && state.arrivals.is_empty() {
            return false;
        }
        let mut tray = me.tray.take().unwrap_or_else(Tray::new);
        for handled in 0.. {
            let next = if handled < PASS_LIMIT {
                state.next_delivery(self, &mut tray)
            } else {
                None
            };
            let Some(delivery) = next else {
                state.flush(self);
                drop(state);
                break;
            };
            let has_more = state.has_work();
            drop(state);
            self.dispatch(me, lane, delivery, &mut tray);
            if !has_more {
                break;
            }
            state = lane.lock();
        }
        me.tray.set(Some(tray));
        self.conditions.review();
        true
    }

    /// A pass by one of the program's threads, unless another thread has the lock or wants it.
    #[inline]
    pub(super) fn try_pass(&'static self, me: &Me, lane: &'static Lane, spinning: bool) -> bool {
        let state = if lane.has_queue() {
            None
        } else {
            lane.try_lock()
        };
        let Some(state) = state else {
            // That thread may be waiting for this core.
            yield_now();
            return false;
        };
        lane.count_pass();
        let happened = self.pass(me, lane, state, spinning);
        self.background.rouse();
        happened
    }

    /// One turn of a thread that keeps polling `lane`. Now and then it serves the unattended others.
    #[inline]
    pub(super) fn serve(&'static self, me: &Me, lane: &'static Lane, now: u64) -> bool {
        let happened = self.try_pass(me, lane, true);
        happened || self.lanes.len() > 1 && self.visit(me, lane, now)
    }

    fn visit(&'static self, me: &Me, home: &Lane, now: u64) -> bool {
        let turn = me.passes.get().wrapping_add(1);
        me.passes.set(turn);
        let (adopted, left) = me.adopted.get();
        let index = if turn.is_multiple_of(VISIT_EVERY) {
            home.index + 1 + (turn / VISIT_EVERY) as usize % (self.lanes.len() - 1)
        } else if left > 0 {
            me.adopted.set((adopted, left - 1));
            adopted
        } else {
            return false;
        };
        let lane = &self.lanes[index % self.lanes.len()];
        let happened = lane.is_left_alone(now) && self.try_pass(me, lane, true);
        if happened {
            me.adopted.set((lane.index, ADOPTION));
        }
        happened
    }

    /// One look at every lane that needs it, for a thread that will not be back soon.
    pub(super) fn serve_all(&'static self, me: &Me) {
        let (home, now) = (self.lane_of(me), now());
        for lane in &self.lanes {
            let is_wanted = if lane.index == home.index {
                !lane.desk.is_attended(now) || lane.desk.is_poller(&me.seat)
            } else {
                lane.is_left_alone(now)
            };
            if is_wanted && let Some(state) = lane.try_lock() {
                lane.count_pass();
                self.pass(me, lane, state, false);
            } else if lane.index == home.index {
                self.leave_lane_flushed(lane);
            }
        }
        self.background.rouse();
    }

    /// The poller would send it soon, but a poll promises that this thread's messages have left.
    fn leave_lane_flushed(&self, lane: &Lane) {
        if let Some(mut state) = lane.try_lock() {
            state.flush(self);
        }
    }

    pub fn try_poll(&'static self) -> Result<()> {
        self.check_caller()?;
        Me::with(|me| self.serve_all(me));
        self.check_polled()
    }

    #[inline]
    pub fn poll(&'static self) -> Result<()> {
        self.check_caller()?;
        Me::with(|me| {
            let (lane, now) = (self.lane_of(me), now());
            if lane.desk.is_poller(&me.seat) {
                self.poll_in_turn(me, lane, now);
            } else {
                self.poll_out_of_turn(me, lane, now);
            }
        });
        self.check_polled()
    }

    #[inline]
    fn poll_in_turn(&'static self, me: &Me, lane: &'static Lane, now: u64) {
        let desk = &lane.desk;
        let has_sent = me.has_first_claim.take();
        if desk.seen(now) > LEFT_ALONE && !has_sent {
            // It polls between pieces of work, so a thread that only waits should have the turn.
            self.serve_all(me);
            if desk.leave(&me.seat) {
                desk.hand_over();
            }
            return;
        }
        desk.enter(&me.seat);
        self.gather(desk);
        if self.serve(me, lane, now) || has_sent {
            me.active_at.set(now);
        } else {
            self.give_way(desk, now.saturating_sub(me.active_at.get()));
        }
        desk.exit(&me.seat);
    }

    fn poll_out_of_turn(&'static self, me: &Me, lane: &'static Lane, called_at: u64) {
        let desk = &lane.desk;
        let is_tight = called_at - me.polled_at.get() < TIGHT_GAP;
        me.tight_polls.set(if is_tight {
            me.tight_polls.get().saturating_add(1)
        } else {
            0
        });
        let has_claim = me.has_first_claim.take() && !desk.is_gathering();
        if has_claim || is_tight && !desk.is_attended(called_at) {
            desk.claim(&me.seat, called_at);
            me.naps.set(0);
            me.active_at.set(called_at);
            return self.poll_in_turn(me, lane, called_at);
        }
        if !desk.is_attended(called_at) {
            self.serve_all(me);
        } else if me.tight_polls.get() >= TIGHT_LOOP {
            self.nap(me, desk);
        }
        me.polled_at.set(now());
    }

    fn nap(&self, me: &Me, desk: &Desk) {
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() {
            return yield_now();
        }
        if self.directory.info.wait == WaitMode::Spin {
            return yield_now();
        }
        let longest =
            (u64::from(desk.parked()) * NAP_PER_THREAD).clamp(LONGEST_NAP.0, LONGEST_NAP.1);
        let length = (FIRST_NAP << me.naps.get().min(8)).min(longest);
        desk.enter(&me.seat);
        let signalled = desk.park(&me.seat, Duration::from_nanos(length));
        desk.exit(&me.seat);
        me.naps.set(if signalled {
            0
        } else {
            me.naps.get().saturating_add(2)
        });
    }

    /// Lets threads that were just woken run first, so that what they send shares the next packet.
    #[inline]
    pub(super) fn gather(&self, desk: &Desk) {
        if desk.expects_threads() && self.directory.info.coalesce {
            desk.set_gathering(true);
            let end = now() + GATHERING;
            while desk.expects_threads() && now() < end {
                yield_now();
            }
            desk.set_gathering(false);
        }
    }

    /// After a poll that found nothing: offers the core to whoever might have something to send.
    #[inline]
    pub(super) fn give_way(&self, desk: &Desk, idle_for: u64) {
        if self.directory.crowded || idle_for > YIELD_AFTER && desk.parked() > 0 {
            yield_now();
        }
    }
}

impl Lane {
    #[inline]
    fn is_left_alone(&self, now: u64) -> bool {
        self.desk.quiet_for(now) > LEFT_ALONE && self.sleepers.load(Relaxed) == 0
    }
}
