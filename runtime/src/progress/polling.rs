//! The driver of `Job::poll`. Of many threads that call it one polls, and the idle ones back off.

use super::Progress;
use super::executor::is_on_executor;
use super::policy::UNATTENDED_AFTER;
use super::poll_loop::PollStep;
use super::poller::PollContext;
use crate::WaitMode;
use crate::os::event::cpu_time;
use crate::sync::yield_now;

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
    poller.hold_for_senders();
    if let Some(idle) = (thread.poll_loop()).after_poll(poller.spin(now) || has_sent, now) {
        poller.give_way(idle);
    }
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
                _ => yield_now(),
            }
            election.exit(parker);
        }
    }
    calls.note_return(thread.read_clock(), cpu_time);
}
