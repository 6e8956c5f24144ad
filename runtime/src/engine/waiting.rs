//! What a thread does until its goal is reached: poll, sleep on the descriptors, or leave both to
//! the thread whose turn it is.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::yield_now;
use std::time::Duration;

use super::Core;
use super::lane::Lane;
use super::patience::SHORT_SPIN;
use super::progress::{LEFT_ALONE, YIELD_AFTER};
use super::seat::Me;
use crate::WaitMode;
use crate::os::sleep::now;

/// No sleep is longer. It only matters to goals that nothing announces.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(128);
/// A thread that is back within this many nanoseconds need not have woken another to poll.
const QUICK_RETURN: u64 = 20_000;

/// A thread whose answer is due within a round trip only yields, which costs far less than sleeping
/// and being woken: this many times, or for this many nanoseconds.
const YIELDS: u32 = 2;
const YIELDING: u64 = 50_000;

pub(super) trait Goal {
    fn is_reached(&mut self, me: &Me) -> bool;

    /// The wait is a long one. Arranges to be woken, and returns how long to sleep at most; zero
    /// asks for another look first.
    fn settle_in(&mut self, _me: &Me) -> Duration {
        LONGEST_SLEEP
    }
}

/// A thread's stay at a desk. Its end is noted even if the user's condition panics.
struct Stay<'a> {
    core: &'a Core,
    me: &'a Me,
    lane: &'a Lane,
}

impl Drop for Stay<'_> {
    #[inline]
    fn drop(&mut self) {
        let Self { core, me, lane } = *self;
        let desk = &lane.desk;
        desk.exit(&me.seat);
        let has_company = desk.parked() > 0;
        // If it does not come back this time, the background thread passes the turn on.
        let keeps_turn = has_company && me.quick_returns.get() > 0;
        if !keeps_turn && desk.leave(&me.seat) {
            desk.hand_over();
        }
        if has_company {
            me.left_at.set(now());
        }
        core.background.expect_work();
    }
}

impl Core {
    /// Returns when `goal` is reached or `timeout` has passed.
    #[inline]
    pub(super) fn wait(
        &'static self,
        me: &Me,
        lane: &'static Lane,
        timeout: Option<Duration>,
        goal: &mut impl Goal,
    ) {
        if goal.is_reached(me) {
            return;
        }
        let (desk, seat, began) = (&lane.desk, &me.seat, me.clock.read());
        let nanoseconds = |timeout: Duration| u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
        let deadline = timeout.map_or(u64::MAX, |timeout| {
            began.saturating_add(nanoseconds(timeout))
        });
        if let left_at @ 1.. = me.left_at.take() {
            me.quick_returns
                .set(u32::from(began - left_at < QUICK_RETURN));
        }
        let _stay = Stay {
            core: self,
            me,
            lane,
        };
        let has_sent = me.has_first_claim.take();
        if has_sent && !desk.is_gathering() || desk.is_vacant() {
            desk.claim(seat, began);
        }

        let (mut time, mut active_at, mut yields) = (began, began, 0);
        loop {
            desk.enter(seat);
            let remaining = Duration::from_nanos(deadline.saturating_sub(time));
            if desk.is_poller(seat) {
                self.gather(me, desk);
                if self.serve(me, lane, time) {
                    active_at = time;
                } else if time - active_at >= lane.patience.spin() {
                    let has_news = self.sleep(me, lane, time, goal.settle_in(me).min(remaining));
                    let woke_at = me.clock.read();
                    lane.patience.learn(woke_at - time, has_news);
                    if has_news {
                        active_at = woke_at;
                    }
                    me.clock.forget();
                } else {
                    if time - began > SHORT_SPIN && self.directory.info.wait == WaitMode::Spin {
                        goal.settle_in(me);
                    }
                    let keeps_core_for = match desk.parked() {
                        0 if self.directory.info.wait == WaitMode::Spin => u64::MAX,
                        0 => SHORT_SPIN,
                        _ => YIELD_AFTER,
                    };
                    self.give_way(me, time - active_at > keeps_core_for);
                }
            } else if has_sent
                && desk.is_attended(time)
                && lane.patience.spin() > 0
                && (yields < YIELDS || time - began < YIELDING)
            {
                yields += 1;
                self.give_way(me, true);
            } else if self.stand_by(me, lane, time, || goal.settle_in(me).min(remaining)) {
                me.clock.forget();
            } else {
                desk.claim(seat, time);
                active_at = time;
                // The thread that passed the turn on may have lost its core by doing so.
                self.give_way(me, !has_sent && desk.parked() > 0);
            }
            if goal.is_reached(me) || time >= deadline {
                return;
            }
            let (glanced, is_fresh) = me.clock.glance();
            time = glanced;
            if is_fresh && desk.is_poller(seat) {
                desk.seen(time);
            }
        }
    }

    /// Rests while another thread polls. Returns false if none does.
    fn stand_by(
        &'static self,
        me: &Me,
        lane: &'static Lane,
        now: u64,
        longest: impl FnOnce() -> Duration,
    ) -> bool {
        if !lane.desk.is_attended(now) {
            if lane.desk.is_vacant() || lane.sleepers.load(Relaxed) == 0 {
                return false;
            }
            // The poller is asleep, and nothing would tell it of what this thread has queued.
            self.background.expect_work();
            if self.try_pass(me, lane, false) {
                return true;
            }
        }
        match longest() {
            Duration::ZERO => {}
            _ if self.directory.info.wait == WaitMode::Spin => yield_now(),
            longest => drop(lane.desk.park(&me.seat, longest)),
        }
        true
    }

    /// Sleeps on `home` and on the lanes that no one is polling. Says whether news ended it.
    fn sleep(&'static self, me: &Me, home: &'static Lane, now: u64, mut longest: Duration) -> bool {
        let is_mine = |lane: &&Lane| {
            lane.index == home.index
                || lane.desk.quiet_for(now) > LEFT_ALONE && lane.sleepers.load(Relaxed) == 0
        };
        let lanes: Vec<_> = self.lanes.iter().filter(is_mine).collect();
        for &lane in &lanes {
            if longest.is_zero() {
                return false;
            }
            longest = longest.min(lane.lock().rest());
            if longest.is_zero() {
                self.try_pass(me, lane, false);
                return true;
            }
        }
        lanes
            .iter()
            .for_each(|lane| _ = lane.sleepers.fetch_add(1, SeqCst));
        let woken = me
            .seat
            .sleep_on(lanes.iter().flat_map(|lane| lane.descriptors()), longest);
        lanes
            .iter()
            .for_each(|lane| _ = lane.sleepers.fetch_sub(1, SeqCst));
        self.background.expect_work();
        lanes
            .iter()
            .fold(woken, |woken, lane| self.try_pass(me, lane, false) || woken)
    }
}
