//! The driver of `Job::poll`. Of many threads that call it one polls, and the idle ones back off.

use super::Progress;
use super::blocking::sleep_on_lanes;
use super::executor::is_on_executor;
use super::policy::{Idle, POLLER_SLEEP, UNATTENDED_AFTER};
use super::poll_loop::PollStep;
use super::poller::PollContext;
use crate::WaitMode;
use crate::os::event::cpu_time;

impl Progress {
    #[inline]
    pub fn poll(&self) {
        PollContext::with(self, None, |poller| {
            match poller.home.election().is_poller(poller.thread.parker()) {
                true => as_poller(poller),
                false => as_follower(poller),
            }
        });
    }

    /// Never sleeps. Says whether anything happened.
    pub fn try_poll(&self) -> bool {
        PollContext::with(self, None, |poller| poller.poll_all())
    }
}

#[inline]
fn as_poller(poller: PollContext<'_>) {
    let (thread, election) = (poller.thread, poller.home.election());
    let has_sent = thread.take_send();
    let (now, is_fresh) = match has_sent {
        true => (thread.read_clock(), true),
        false => thread.recent_time(),
    };
    if is_fresh {
        thread.poll_loop().note_poller_time(now, cpu_time);
    }
    if is_fresh && election.seen(now) > UNATTENDED_AFTER && !has_sent {
        // It polls between pieces of work, so a thread that only waits should be the poller.
        poller.poll_all();
        election.resign(thread.parker());
        return (thread.poll_loop()).note_return(thread.read_clock(), cpu_time);
    }
    poller.hold_for_senders(now);
    let has_worked = poller.spin(now) || has_sent;
    let (calls, is_contended) = (thread.poll_loop(), poller.home.is_contended(now));
    let idle = calls.after_poll(has_worked, is_contended, now);
    match idle.map(|it| poller.adjust(it, now)) {
        Some(idle) if is_contended => sleep_if_spinning(poller, idle, now),
        Some(Idle::Yield) => calls.idle_polls().begin(poller.give_way()),
        _ => calls.idle_polls().interrupt(),
    }
}

/// For an idle poller on a contended lane. If it works between its calls it keeps its core.
#[cold]
fn sleep_if_spinning(poller: PollContext<'_>, idle: Idle, called_at: u64) {
    let (calls, now) = (poller.thread.poll_loop(), poller.thread.read_clock());
    if calls.idle_polls().count(called_at, now) && idle == Idle::Sleep && !is_on_executor() {
        let has_news = sleep_on_lanes(&poller, now, POLLER_SLEEP);
        let now = poller.thread.read_clock();
        poller.home.election().seen(now);
        calls.after_poll(has_news, false, now);
        calls.idle_polls().interrupt();
    }
    // The next call must know when it began.
    poller.thread.forget_time();
}

fn as_follower(poller: PollContext<'_>) {
    let (thread, election) = (poller.thread, poller.home.election());
    let (calls, parker, now) = (thread.poll_loop(), thread.parker(), thread.read_clock());
    let (role, has_sent) = (poller.home.role(parker, now), thread.take_send());
    match calls.next(
        role,
        has_sent,
        election.is_holding_packet(),
        election.parked(),
        (now, cpu_time),
    ) {
        PollStep::TakeOver => {
            election.take_over(parker, now);
            calls.idle_polls().interrupt();
            return as_poller(poller);
        }
        PollStep::PollAll => _ = poller.poll_all(),
        PollStep::Return => {}
        // Such a thread has other tasks to run, and must not sleep.
        _ if is_on_executor() => {}
        step => {
            election.enter(parker);
            match step {
                PollStep::BackOff(length)
                    if poller.progress.topology.info.wait != WaitMode::Spin =>
                {
                    calls.note_back_off(election.park(parker, length, true));
                }
                PollStep::Yield if poller.home.is_contended(now) => {}
                _ => _ = poller.home.give_way(),
            }
            election.exit(parker);
        }
    }
    calls.note_return(thread.read_clock(), cpu_time);
}
