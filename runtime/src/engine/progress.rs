//! One pass over a lane, and how a thread that keeps polling shares its attention.

use std::sync::atomic::Ordering::Release;
use std::thread::yield_now;

use super::Core;
use super::desk::Desk;
use super::lane::{Guard, Lane};
use super::receive::Tray;
use super::seat::Me;
use crate::os::sleep::now;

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

impl Core {
    /// Sends what is waiting, takes what has come and runs its handlers. Says if anything happened.
    #[inline(always)]
    pub(super) fn pass(
        &'static self,
        me: &Me,
        lane: &'static Lane,
        mut guard: Guard<'static>,
        spinning: bool,
    ) -> bool {
        let state = &mut *guard;
        state.round += 1;
        if !state.busy.is_empty() {
            state.flush(self);
        }
        let is_at_board = state.waits_at_board();
        if is_at_board && let Some(resume) = state.poll_board(self) {
            self.leave_lane(guard);
            resume();
            return true;
        }
        let collected = state.arrivals.is_empty() && state.collect(self, spinning && !is_at_board);
        if !collected && state.arrivals.is_empty() {
            return false;
        }
        self.deliver(me, lane, guard);
        true
    }

    #[inline(never)]
    fn deliver(&'static self, me: &Me, lane: &'static Lane, mut guard: Guard<'static>) {
        let mut tray = me.tray.take().unwrap_or_else(Tray::new);
        for count in 0.. {
            let state = &mut *guard;
            let next = (count < PASS_LIMIT).then(|| state.next_delivery(self, &mut tray));
            let Some(delivery) = next.flatten() else {
                state.flush(self);
                self.leave_lane(guard);
                break;
            };
            let has_more = state.has_work();
            drop(guard);
            let handled = self.dispatch(me, lane, delivery, &mut tray);
            if !has_more {
                if handled > 0 {
                    lane.tally.messages_handled.fetch_add(handled, Release);
                }
                break;
            }
            guard = lane.lock();
            guard.counters.messages_handled += handled;
        }
        me.tray.set(Some(tray));
        self.conditions.review();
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
            me.clock.forget();
            return false;
        };
        self.pass(me, lane, state, spinning)
    }

    /// One turn of a thread that keeps polling `lane`. Now and then it serves the unattended others.
    #[inline(always)]
    pub(super) fn serve(&'static self, me: &Me, lane: &'static Lane, now: u64) -> bool {
        if now > me.served_all_at.get() + LEFT_ALONE {
            // Turns that spin skip the network and the other lanes, and there may be few turns.
            return self.serve_all(me, lane);
        }
        self.background.postpone(now);
        self.try_pass(me, lane, true) | (self.lanes.len() > 1 && self.visit(me, lane, now))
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
        let happened = lane.desk.quiet_for(now) > LEFT_ALONE && self.try_pass(me, lane, true);
        if happened {
            me.adopted.set((lane.index, ADOPTION));
        }
        happened
    }

    /// One look at `home` and at every other lane that needs it. Says if anything happened.
    pub(super) fn serve_all(&'static self, me: &Me, home: &Lane) -> bool {
        let now = now();
        me.served_all_at.set(now);
        self.background.postpone(now);
        let mut happened = false;
        for lane in &self.lanes {
            if lane.index != home.index && lane.desk.quiet_for(now) <= LEFT_ALONE {
                continue;
            }
            if lane.has_queue() {
                yield_now();
            } else if let Some(state) = lane.try_lock() {
                happened |= self.pass(me, lane, state, false);
            }
        }
        happened
    }

    /// Lets threads that were just woken run first, so that what they send shares the next packet.
    #[inline(always)]
    pub(super) fn gather(&self, me: &Me, desk: &Desk) {
        if desk.expects_threads() && self.directory.info.coalesce {
            Self::await_senders(me, desk);
        }
    }

    fn await_senders(me: &Me, desk: &Desk) {
        desk.set_gathering(true);
        let end = now() + GATHERING;
        while desk.expects_threads() && now() < end {
            yield_now();
        }
        desk.set_gathering(false);
        desk.seen(me.clock.read());
    }

    /// After a poll that found nothing: offers the core to whoever might have something to send.
    #[inline(always)]
    pub(super) fn give_way(&self, me: &Me, has_reason: bool) {
        if self.directory.crowded || has_reason {
            yield_now();
            me.clock.forget();
        }
    }
}
