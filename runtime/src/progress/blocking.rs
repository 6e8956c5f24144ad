//! The driver of a blocking wait: it polls, sleeps on the descriptors, or parks while another polls.

use std::time::Duration;

use super::executor::{block_in_place, is_on_executor};
use super::policy::{Idle, LONGEST_SLEEP, Step, Wait};
use super::poller::PollContext;
use super::shared_lane::SharedLane;
use crate::WaitMode;
use crate::os::event::{nanoseconds, now};
use crate::setup::MAX_LANES;

const WARNING: &str = "a blocking wait stops every task of this current-thread tokio runtime, async \
    handlers included, and never ends if it depends on one: use `.await`";

/// What a thread waits for.
pub(super) trait Predicate {
    fn holds(&mut self, poller: &PollContext<'_>) -> bool;

    /// The wait is a long one. Arranges to be woken, and returns how long to sleep at most; zero
    /// asks for another look first.
    fn prepare_to_block(&mut self, _poller: &PollContext<'_>) -> Duration {
        LONGEST_SLEEP
    }
}

/// Ends a thread's wait at its lane, even if the user's condition panics.
struct WaitGuard<'a>(PollContext<'a>);

impl Drop for WaitGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        let (thread, election) = (self.0.thread, self.0.home.election());
        election.exit(thread.parker());
        match (election.parked() > 0).then(now) {
            Some(now) if thread.wait_history().should_keep_role(now) => {}
            // The poller may be parked, for this thread to send.
            Some(now) if self.0.home.is_contended(now) => election.evict(),
            _ => election.resign(thread.parker()),
        }
        self.0.progress.expect_work();
    }
}

/// Returns when `predicate` holds or `timeout` has passed.
#[inline]
pub(super) fn wait(
    poller: PollContext<'_>,
    timeout: Option<Duration>,
    predicate: &mut impl Predicate,
) {
    if predicate.holds(&poller) {
        return;
    }
    let PollContext { thread, home, .. } = poller;
    let (election, parker, mode) = (
        home.election(),
        thread.parker(),
        poller.progress.topology.info.wait,
    );
    let (time, has_sent) = (thread.read_clock(), thread.take_send());
    let deadline = timeout.map_or(u64::MAX, |it| time.saturating_add(nanoseconds(it)));
    thread.wait_history().enter(time);
    thread.poll_loop().note_wait();
    let _guard = WaitGuard(poller);
    if has_sent && !election.is_holding_packet() || election.is_vacant() {
        election.take_over(parker, time);
    }
    let mut wait = Wait::new(mode, has_sent, time);
    if !drive(poller, &mut wait, (time, deadline), predicate, true) {
        block_in_place((poller.progress.failures, WARNING), || {
            let times = (thread.read_clock(), deadline);
            drive(poller, &mut wait, times, predicate, false);
        });
    }
}

/// Says whether the wait has ended. If it `minds_executor`, then on an executor's thread it gives
/// up before it would sleep, or once the wait is long.
#[inline(always)]
fn drive(
    poller: PollContext<'_>,
    wait: &mut Wait,
    (mut time, deadline): (u64, u64),
    predicate: &mut impl Predicate,
    mut minds_executor: bool,
) -> bool {
    let PollContext { thread, home, .. } = poller;
    let (election, parker) = (home.election(), thread.parker());
    let mut holds_up_tasks = || std::mem::take(&mut minds_executor) && is_on_executor();
    loop {
        election.enter(parker);
        let mut longest_sleep = || {
            let remaining = Duration::from_nanos(deadline.saturating_sub(time));
            predicate.prepare_to_block(&poller).min(remaining)
        };
        match wait.next(
            home.role(parker, time),
            election.parked(),
            !home.is_contended(time),
            time,
        ) {
            _ if wait.is_long(time) && holds_up_tasks() => return false,
            Step::Park | Step::PollOnceThenPark if holds_up_tasks() => return false,
            // The last of them to send takes the role, or else the last to leave passes it on.
            Step::Poll if poller.expects_senders() && home.is_contended(time) => {
                if holds_up_tasks() {
                    return false;
                }
                poller.progress.expect_work();
                park(&poller, longest_sleep());
            }
            Step::Poll => {
                poller.hold_for_senders(time);
                if poller.spin(time) {
                    wait.note_activity(time);
                } else {
                    let idle = wait.when_idle(home.spin_budget(), poller.has_company(time), time);
                    match poller.adjust(idle, time) {
                        Idle::Sleep if holds_up_tasks() => return false,
                        Idle::Sleep => sleep(&poller, wait, time, longest_sleep()),
                        idle => {
                            // The failure detector must hear of a wait that never sleeps, too.
                            wait.has_outlasted_spin(time).then(longest_sleep);
                            (idle == Idle::Yield).then(|| poller.give_way());
                        }
                    }
                }
            }
            Step::Yield => _ = poller.give_way(),
            Step::Park => park(&poller, longest_sleep()),
            Step::PollOnceThenPark => {
                poller.progress.expect_work();
                if !poller.try_poll(home, false) {
                    park(&poller, longest_sleep());
                }
                thread.forget_time();
            }
            Step::TakeOver { yields } => {
                election.take_over(parker, time);
                if poller.adjust(if yields { Idle::Yield } else { Idle::Spin }, time) == Idle::Yield
                {
                    poller.give_way();
                }
            }
        }
        if predicate.holds(&poller) || time >= deadline {
            return true;
        }
        let is_fresh;
        (time, is_fresh) = thread.recent_time();
        if is_fresh && election.is_poller(parker) {
            election.seen(time);
        }
    }
}

fn park(poller: &PollContext<'_>, longest: Duration) {
    match longest {
        Duration::ZERO => {}
        _ if poller.progress.topology.info.wait == WaitMode::Spin => _ = poller.give_way(),
        _ => _ = (poller.home.election()).park(poller.thread.parker(), longest, false),
    }
    poller.thread.forget_time();
}

fn sleep(poller: &PollContext<'_>, wait: &mut Wait, now: u64, longest: Duration) {
    let has_news = !longest.is_zero() && sleep_on_lanes(poller, now, longest);
    let woke_at = poller.thread.read_clock();
    poller
        .home
        .spin_budget()
        .note_sleep(woke_at - now, has_news);
    if has_news {
        wait.note_activity(woke_at);
    }
    poller.thread.forget_time();
}

/// Sleeps on its own lane and on those that no one else covers. Says whether news ended it.
pub(super) fn sleep_on_lanes(poller: &PollContext<'_>, now: u64, mut longest: Duration) -> bool {
    let is_mine = |lane: &&SharedLane| lane.index() == poller.home.index() || !lane.has_sleeper();
    let (mut lanes, mut count) = ([poller.home; MAX_LANES], 0);
    for lane in poller.covered(now).filter(is_mine) {
        (lanes[count], count) = (lane, count + 1);
    }
    let lanes = &lanes[..count];
    for &lane in lanes {
        match poller.progress.arm(lane) {
            Duration::ZERO => {
                poller.try_poll(lane, false);
                return true;
            }
            _ if lane.needs_timer() => {}
            safe => longest = longest.min(safe),
        }
    }
    lanes.iter().for_each(|lane| lane.add_sleeper());
    if poller.home.needs_timer() {
        // The progress thread keeps the timer for all lanes and all waiters.
        poller.progress.handover.wake();
    }
    let descriptors = lanes.iter().flat_map(|lane| lane.descriptors());
    let is_woken = poller.thread.parker().park_on(descriptors, longest);
    lanes.iter().for_each(|lane| lane.remove_sleeper());
    poller.progress.expect_work();
    (lanes.iter()).fold(is_woken, |news, lane| poller.try_poll(lane, false) || news)
}
