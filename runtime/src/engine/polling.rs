//! What `poll` does when many threads call it: one takes the turn, and the idle ones nap.

use std::thread::yield_now;
use std::time::Duration;

use super::Core;
use super::desk::Desk;
use super::lane::Lane;
use super::progress::{LEFT_ALONE, YIELD_AFTER};
use super::seat::Me;
use crate::{Result, WaitMode};

/// A call this many nanoseconds after the last, or sooner, had no real work before it.
const TIGHT_GAP: u64 = 400;
/// So many of those in a row make a tight loop.
const TIGHT_LOOP: u32 = 12;
/// Every wake-up costs the poller a timer interrupt, so naps grow with the number of nappers.
const FIRST_NAP_PER_THREAD: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(16);
/// A thread that is waiting for a reply offers its core this many times before it naps.
const YIELDS_BEFORE_NAP: u32 = 2;

impl Core {
    pub fn try_poll(&'static self) -> Result<()> {
        self.check_caller()?;
        Me::with(|me| self.serve_all(me, self.lane_of(me)));
        self.check_polled()
    }

    #[inline]
    pub fn poll(&'static self) -> Result<()> {
        self.check_caller()?;
        Me::with(|me| {
            let lane = self.lane_of(me);
            if lane.desk.is_poller(&me.seat) {
                self.poll_in_turn(me, lane);
            } else {
                self.poll_out_of_turn(me, lane);
            }
        });
        self.check_polled()
    }

    #[inline]
    fn poll_in_turn(&'static self, me: &Me, lane: &'static Lane) {
        let desk = &lane.desk;
        let has_sent = me.has_first_claim.take();
        let (now, is_fresh) = if has_sent {
            (me.clock.read(), true)
        } else {
            me.clock.glance()
        };
        if is_fresh && desk.seen(now) > LEFT_ALONE && !has_sent {
            // It polls between pieces of work, so a thread that only waits should have the turn.
            self.serve_all(me, lane);
            if desk.leave(&me.seat) {
                desk.hand_over();
            }
            return me.polled_at.set(me.clock.read());
        }
        self.gather(me, desk);
        if self.serve(me, lane, now) || has_sent {
            me.active_at.set(now);
        } else {
            self.give_way(me, now.saturating_sub(me.active_at.get()) > YIELD_AFTER);
        }
    }

    fn poll_out_of_turn(&'static self, me: &Me, lane: &'static Lane) {
        let (desk, now) = (&lane.desk, me.clock.read());
        let is_tight = now - me.polled_at.get() < TIGHT_GAP;
        me.tight_polls.set(if is_tight {
            me.tight_polls.get().saturating_add(1)
        } else {
            0
        });
        let (has_sent, is_attended) = (me.has_first_claim.take(), desk.is_attended(now));
        if has_sent {
            me.naps.set(0);
            me.yields.set(YIELDS_BEFORE_NAP);
        }
        if has_sent && !desk.is_gathering() || is_tight && !is_attended {
            desk.claim(&me.seat, now);
            me.naps.set(0);
            me.active_at.set(now);
            return self.poll_in_turn(me, lane);
        }
        if !is_attended {
            self.serve_all(me, lane);
        } else if me.tight_polls.get() >= TIGHT_LOOP || is_tight && me.yields.get() > 0 {
            desk.enter(&me.seat);
            self.nap(me, desk);
            desk.exit(&me.seat);
        }
        me.polled_at.set(me.clock.read());
    }

    fn nap(&self, me: &Me, desk: &Desk) {
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() {
            return;
        }
        if me.yields.replace(me.yields.get().saturating_sub(1)) > 0
            || self.directory.info.wait == WaitMode::Spin
        {
            return yield_now();
        }
        let length = FIRST_NAP_PER_THREAD * ((desk.parked() + 1) << me.naps.get().min(5));
        let signalled = desk.nap(&me.seat, length.min(LONGEST_NAP));
        me.naps.set(if signalled {
            0
        } else {
            me.naps.get().saturating_add(1)
        });
    }
}
