//! The constants of progress, and what a thread does next. Nothing here acts, or reads a clock.
//! [`poll_loop`](super::poll_loop) does the same for `Job::poll`.
//!
//! Times are in nanoseconds. The constants were tuned on two cores.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::WaitMode;

/// The progress thread takes over one to two ticks after the last poll.
pub(super) const TICK: u64 = 1_000_000;
/// The tick once it has served write lists. Each time that polls put it off, it grows back.
pub(super) const SHORTEST_TICK: u64 = 20_000;
/// Without a sign from the poller for this long, another thread may take its role.
pub(super) const ABSENT_AFTER: u64 = 300_000;
/// A lane without a poller for this long is anyone's to poll.
pub(super) const UNATTENDED_AFTER: u64 = 50_000;
/// The longest that a packet is held back for threads that are about to send.
pub(super) const LONGEST_HOLD: u64 = 200_000;
/// The longest that one call to a future's `poll` spends polling the lane.
pub(super) const FUTURE_SPIN: u64 = 3_000;
/// The most handlers in one poll, so that a flood cannot keep a thread from its own work.
pub(super) const EVENTS_PER_POLL: usize = 4096;
/// Reading the clock costs more than polling shared memory, so a reading serves this many polls.
pub(super) const POLLS_PER_READING: u32 = 8;
/// How often a long send yields to the threads that wait for its lane's lock.
pub(super) const YIELDS_FOR_LOCK: usize = 64;
/// No sleep is longer. It only matters to conditions that nothing announces.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(128);
/// The longest that `Job::poll` sleeps in place of a yield, which would take several times as long.
pub(super) const POLLER_SLEEP: Duration = Duration::from_micros(500);
/// The progress thread, its standby, and those that it replaced, which are still in their handlers.
pub(super) const MAX_PROGRESS_THREADS: usize = 64;
/// The least and the most time from the first handler of a poll to the standby's first look.
pub(super) const STANDBY_TIMER: (u64, u64) = (TICK / 2, 3 * TICK / 2);

/// How long a poller spins before it sleeps, and how long if news ended its last sleep early.
pub(super) const SHORT_SPIN: u64 = 200_000;
const LONG_SPIN: u64 = 2_000_000;
/// A poller that finds nothing for this long may be keeping a sender off its core.
pub(super) const YIELD_AFTER: u64 = 30_000;
/// A thread whose response is due within a round trip only yields, which costs far less than
/// sleeping and being woken: this many times, or for this long.
pub(super) const YIELDS: u32 = 2;
const YIELDING: u64 = 50_000;
/// A thread that waits again this soon need not have woken another to poll.
const QUICK_RETURN: u64 = 20_000;
/// The first sleep of a thread whose condition may come true without any message.
const FIRST_SLEEP: Duration = Duration::from_millis(1);
/// A poller looks at another lane once in this many polls, and if it finds work, for so many more.
const VISIT_EVERY: u32 = 8;
const VISITS_AFTER_WORK: u32 = 256;
/// The shortest and the longest sleep between tries at something that no descriptor announces.
const RETRY: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(20));
/// The longest where no descriptor announces packets either. It bounds a sleeping rank's answer.
const LONGEST_TIMER: Duration = Duration::from_micros(1400);

/// Who polls a lane, as one thread sees it.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Role {
    /// This thread.
    Poller,
    /// Another, which was seen lately.
    Attended,
    /// Another, which sleeps on the descriptors.
    Asleep,
    Vacant,
}

/// What a blocking wait does next.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Step {
    Poll,
    Yield,
    Park,
    /// Nothing would tell a sleeping poller of what this thread has queued.
    PollOnceThenPark,
    /// It `yields` if the thread that passed the role on may have lost its core by doing so.
    TakeOver {
        yields: bool,
    },
}

/// What a poller does when it has found nothing.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Idle {
    Spin,
    Yield,
    Sleep,
}

impl Idle {
    /// It `has_rivals` if other threads of the job need its core. One that `is_contended` must not yield.
    #[inline(always)]
    pub fn beside(self, has_rivals: bool, is_contended: bool) -> Self {
        match self {
            Self::Spin if !has_rivals => self,
            Self::Spin | Self::Yield if !is_contended => Self::Yield,
            _ => Self::Sleep,
        }
    }
}

/// One blocking wait.
pub(super) struct Wait {
    mode: WaitMode,
    /// The thread has started an operation since it last polled or waited.
    has_sent: bool,
    began: u64,
    active_at: u64,
    yields: u32,
}

impl Wait {
    #[inline]
    pub fn new(mode: WaitMode, has_sent: bool, now: u64) -> Self {
        Self {
            mode,
            has_sent,
            began: now,
            active_at: now,
            yields: 0,
        }
    }

    /// `parked` threads sleep at the lane.
    #[inline(always)]
    pub fn next(&mut self, role: Role, parked: u32, may_yield: bool, now: u64) -> Step {
        let expects_response = may_yield && self.has_sent && self.mode != WaitMode::Sleep;
        match role {
            Role::Poller => Step::Poll,
            Role::Attended
                if expects_response && (self.yields < YIELDS || now - self.began < YIELDING) =>
            {
                self.yields += 1;
                Step::Yield
            }
            Role::Attended => Step::Park,
            Role::Asleep => Step::PollOnceThenPark,
            Role::Vacant => {
                self.active_at = now;
                let yields = may_yield && !self.has_sent && parked > 0;
                Step::TakeOver { yields }
            }
        }
    }

    #[inline(always)]
    pub fn note_activity(&mut self, now: u64) {
        self.active_at = now;
    }

    #[inline(always)]
    pub fn when_idle(&self, budget: &SpinBudget, has_company: bool, now: u64) -> Idle {
        let keeps_core_for = match has_company {
            false if self.mode == WaitMode::Spin => u64::MAX,
            false => SHORT_SPIN,
            true => YIELD_AFTER,
        };
        budget.when_idle(now - self.active_at, keeps_core_for)
    }

    /// Whether it is no longer a quick one, though traffic or the mode may keep it from sleeping.
    #[inline(always)]
    pub fn is_long(&self, now: u64) -> bool {
        now - self.began > SHORT_SPIN
    }

    /// Whether it has lasted so long that it would have slept, were it allowed to.
    #[inline(always)]
    pub fn has_outlasted_spin(&self, now: u64) -> bool {
        self.mode == WaitMode::Spin && self.is_long(now)
    }
}

/// How long a lane's poller spins before it sleeps.
///
/// Waking an idle core can take longer than the short spin. Two ranks would then each fall asleep
/// waiting for the other to wake, for ever. So a sleep that news ends early lengthens the spin.
pub(super) struct SpinBudget {
    spin: AtomicU64,
    adapts: bool,
}

impl SpinBudget {
    /// A rank that `is_oversubscribed` would spin on a core that another needs.
    pub fn new(mode: WaitMode, is_oversubscribed: bool) -> Self {
        Self {
            spin: AtomicU64::new(match mode {
                WaitMode::Adaptive => SHORT_SPIN,
                WaitMode::Spin => u64::MAX,
                WaitMode::Sleep => 0,
            }),
            adapts: mode == WaitMode::Adaptive && !is_oversubscribed,
        }
    }

    #[inline(always)]
    fn when_idle(&self, idle_for: u64, keeps_core_for: u64) -> Idle {
        match idle_for {
            _ if idle_for >= self.spin.load(Relaxed) => Idle::Sleep,
            _ if idle_for > keeps_core_for => Idle::Yield,
            _ => Idle::Spin,
        }
    }

    /// For the task that polls a lane.
    #[inline]
    pub fn when_task_is_idle(&self, idle_for: u64) -> Idle {
        self.when_idle(idle_for, SHORT_SPIN)
    }

    /// For the progress thread, which never spins for ever.
    pub fn has_run_out(&self, idle_for: u64) -> bool {
        idle_for >= self.spin.load(Relaxed).min(LONG_SPIN)
    }

    pub fn note_sleep(&self, slept: u64, has_news: bool) {
        if self.adapts {
            let was_hasty = has_news && slept < LONG_SPIN;
            (self.spin).store(if was_hasty { LONG_SPIN } else { SHORT_SPIN }, Relaxed);
        }
    }
}

pub(super) fn longer_tick(tick: u64) -> u64 {
    (tick + tick / 8).min(TICK)
}

/// The `nth` sleep of a wait for a condition. The more threads sleep, the less often each looks.
pub(super) fn condition_sleep(nth: u32, parked: u32) -> Duration {
    (FIRST_SLEEP * (parked.clamp(1, 16) << nth.min(7))).min(LONGEST_SLEEP)
}

/// The next sleep of a wait that has watched memory for so long. Zero means a yield.
pub(super) fn spinning_sleep(waited: u64) -> Duration {
    match Duration::from_nanos(waited / 64) {
        // The timer's slack would be most of it.
        sleep if sleep < RETRY.0 => Duration::ZERO,
        sleep => sleep.min(FIRST_SLEEP),
    }
}

/// How long a handler must go on after the standby's `nth` look, to count as long. Long handlers
/// that came together are found one by one, so a new standby is quick if others were `replaced`.
pub(super) fn standby_patience(nth: u32, replaced: usize) -> Duration {
    let is_quick = nth <= 4 && replaced > 0;
    Duration::from_nanos(if is_quick { TICK / 8 } else { TICK })
}

/// Whether a thread that ends a wait keeps the poller's role while others sleep. It does if it came
/// straight back the last time. If it does not come back now, the progress thread passes it on.
#[derive(Default)]
pub(super) struct WaitHistory {
    left_at: Cell<Option<u64>>,
    was_quick: Cell<bool>,
}

impl WaitHistory {
    #[inline]
    pub fn enter(&self, now: u64) {
        if let Some(left_at) = self.left_at.take() {
            self.was_quick.set(now - left_at < QUICK_RETURN);
        }
    }

    pub fn should_keep_role(&self, now: u64) -> bool {
        self.left_at.set(Some(now));
        self.was_quick.get()
    }
}

/// Which other lanes a spinning poller also polls.
#[derive(Default)]
pub(super) struct Visits {
    polled_all_at: Cell<u64>,
    /// Other lanes were unattended then. If not it leaves their cache lines alone until the next time.
    has_others: Cell<bool>,
    polls: Cell<u32>,
    /// The lane where it last found work, and how many more times it goes there.
    busy: Cell<(usize, u32)>,
}

impl Visits {
    /// Spinning polls skip the network and the other lanes, and there may be few of them.
    #[inline(always)]
    pub fn must_poll_all(&self, now: u64) -> bool {
        now > self.polled_all_at.get() + UNATTENDED_AFTER
    }

    pub fn note_poll_all(&self, now: u64, has_others: bool) {
        self.polled_all_at.set(now);
        self.has_others.set(has_others);
    }

    #[inline(always)]
    pub fn has_others(&self) -> bool {
        self.has_others.get()
    }

    pub fn next(&self, home: usize, count: usize) -> Option<usize> {
        let (poll, (busy, left)) = (self.polls.get().wrapping_add(1), self.busy.get());
        self.polls.set(poll);
        if poll.is_multiple_of(VISIT_EVERY) {
            let other = ((poll / VISIT_EVERY) as usize).checked_rem(count - 1)?;
            return Some((home + 1 + other) % count);
        }
        self.busy.set((busy, left.checked_sub(1)?));
        Some(busy % count)
    }

    pub fn note_work(&self, lane: usize) {
        self.busy.set((lane, VISITS_AFTER_WORK));
    }
}

/// How long to sleep before trying again what no descriptor announces. It grows while nothing moves.
pub(super) struct Retry {
    longest: Duration,
    moves: Option<u64>,
    stalled_at: u64,
}

impl Retry {
    pub fn new(needs_timer: bool) -> Self {
        Self {
            longest: if needs_timer { LONGEST_TIMER } else { RETRY.1 },
            moves: None,
            stalled_at: 0,
        }
    }

    /// `moves` counts the packets that have come and gone, and the requests that have begun and ended.
    pub fn after(&mut self, moves: u64, now: u64) -> Duration {
        if self.moves.replace(moves) != Some(moves) {
            self.stalled_at = now;
        }
        Duration::from_nanos((now - self.stalled_at) / 8).clamp(RETRY.0, self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_early_news_on_a_core_of_its_own_lengthens_the_spin() {
        let after = |mode, is_oversubscribed, sleeps: &[(u64, bool)]| {
            let budget = SpinBudget::new(mode, is_oversubscribed);
            (sleeps.iter()).for_each(|&(slept, news)| budget.note_sleep(slept, news));
            budget.spin.load(Relaxed)
        };
        let (early, late, empty) = ((1000, true), (LONG_SPIN, true), (1000, false));
        assert_eq!(after(WaitMode::Adaptive, false, &[early]), LONG_SPIN);
        assert_eq!(after(WaitMode::Adaptive, false, &[early, late]), SHORT_SPIN);
        assert_eq!(
            after(WaitMode::Adaptive, false, &[early, empty]),
            SHORT_SPIN
        );
        assert_eq!(after(WaitMode::Adaptive, true, &[early]), SHORT_SPIN);
        assert_eq!(after(WaitMode::Sleep, false, &[early]), 0);
        assert_eq!(after(WaitMode::Spin, false, &[late]), u64::MAX);
    }

    #[test]
    fn a_sender_yields_for_a_round_trip_and_then_parks_while_a_bystander_parks_at_once() {
        let mut sender = Wait::new(WaitMode::Adaptive, true, 0);
        let steps = [0, YIELDING, YIELDING].map(|now| sender.next(Role::Attended, 0, true, now));
        assert_eq!(steps, [Step::Yield, Step::Yield, Step::Park]);
        let mut bystander = Wait::new(WaitMode::Adaptive, false, 0);
        assert_eq!(bystander.next(Role::Attended, 0, true, 0), Step::Park);
        assert_eq!(
            bystander.next(Role::Vacant, 1, true, 0),
            Step::TakeOver { yields: true }
        );
    }

    #[test]
    fn an_idle_poller_yields_early_only_in_company_and_never_sleeps_in_spin_mode() {
        let idle = |mode, parked: u32, now| {
            Wait::new(mode, true, 0).when_idle(&SpinBudget::new(mode, false), parked > 0, now)
        };
        assert_eq!(idle(WaitMode::Adaptive, 0, SHORT_SPIN - 1), Idle::Spin);
        assert_eq!(idle(WaitMode::Adaptive, 1, SHORT_SPIN - 1), Idle::Yield);
        assert_eq!(idle(WaitMode::Adaptive, 0, SHORT_SPIN), Idle::Sleep);
        assert_eq!(idle(WaitMode::Spin, 0, u64::MAX / 2), Idle::Spin);
        assert_eq!(idle(WaitMode::Sleep, 0, 0), Idle::Sleep);
    }
}
