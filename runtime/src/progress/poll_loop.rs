//! What `Job::poll` does next, and when a thread that calls it may sleep.
//!
//! No run of quick calls shows that a thread only spins, as its next item may be real work. So two
//! budgets bound its sleep. Work between calls earns an allowance of tight looping, and it never
//! sleeps while it has any. After that it must loop for a share of each sleep beforehand.
//!
//! Times are in nanoseconds. Nothing here acts, and the caller passes the clocks.

use std::cell::Cell;
use std::time::Duration;

use super::policy::{Idle, LONGEST_HOLD, Role, SHORT_SPIN, YIELD_AFTER, YIELDS};

/// A `poll` this soon after the last had no real work before it, and so many make a tight loop.
const TIGHT_GAP: u64 = 400;
const TIGHT_LOOP: u32 = 12;
/// Every wake-up costs the poller a timer interrupt, so a back-off grows with the number of
/// threads that are backing off.
const BACK_OFF_PER_THREAD: u64 = 500_000;
const LONGEST_BACK_OFF: u64 = 16_000_000;
/// The threads that back off at a lane loop, between them, for one part in so many of their sleep.
const SLEEP_PER_LOOP: u64 = 64;
/// Work earns so many times its length. Interrupts pass for work, and must earn less than is spent.
const ALLOWANCE_PER_WORK: u64 = 20;
/// It bounds how long a thread that turns from work to spinning competes with the poller.
const LARGEST_ALLOWANCE: u64 = 20_000_000;
/// The thread may have been off its core for most of an interval this long.
const LONG_INTERVAL: u64 = 100_000;
/// Such an interval is work if the thread ran for longer than blocking and waking take; or, if it
/// includes calls of the runtime, for longer than sending and holding a packet back do.
const LEAST_WORK: u64 = 80_000;
const LEAST_WORK_AMID_CALLS: u64 = LONGEST_HOLD + 50_000;

/// What `Job::poll` does in a thread that is not the poller.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum PollStep {
    TakeOver,
    PollAll,
    Yield,
    BackOff(Duration),
    Return,
}

/// A thread's calls of `Job::poll`. Each `cpu` reads its processor time, and is seldom called.
#[derive(Default)]
pub(super) struct PollLoop {
    returned_at: Cell<u64>,
    /// When one of them last found something.
    active_at: Cell<u64>,
    tight_calls: Cell<u32>,
    /// The time in tight loops since it last slept or sent.
    looped: Cell<u64>,
    back_offs: Cell<u32>,
    was_woken: Cell<bool>,
    /// Its caches are cold, so the next gap says nothing.
    has_just_slept: Cell<bool>,
    yields_left: Cell<u32>,
    idle_polls: IdlePolls,
    allowance: LoopAllowance,
}

impl PollLoop {
    /// `is_holding_packet`: the poller is holding a packet back for threads like this one.
    pub fn next(
        &self,
        role: Role,
        has_sent: bool,
        is_holding_packet: bool,
        parked: u32,
        (now, cpu): (u64, impl Fn() -> u64),
    ) -> PollStep {
        let is_tight = now - self.returned_at.get() < TIGHT_GAP;
        (self.tight_calls).update(|calls| if is_tight { calls.saturating_add(1) } else { 0 });
        let was_poller = self.allowance.counted_to.get() != self.returned_at.get();
        let spent_on = match self.has_just_slept.take() || has_sent || was_poller {
            true => SpentOn::Unknown,
            false => SpentOn::Program,
        };
        self.count(spent_on, now, &cpu);
        if has_sent {
            self.back_offs.set(0);
            self.looped.set(0);
            self.yields_left.set(YIELDS);
        }
        let (is_attended, yields_left) = (role == Role::Attended, self.yields_left.get());
        if has_sent && !is_holding_packet || is_tight && !is_attended {
            self.back_offs.set(0);
            self.active_at.set(now);
            PollStep::TakeOver
        } else if !is_attended {
            PollStep::PollAll
        } else if is_tight && yields_left > 0 {
            self.yields_left.set(yields_left - 1);
            PollStep::Yield
        } else if self.tight_calls.get() >= TIGHT_LOOP {
            self.back_off(u64::from(parked) + 1, cpu)
        } else {
            PollStep::Return
        }
    }

    fn back_off(&self, threads: u64, cpu: impl Fn() -> u64) -> PollStep {
        let length = BACK_OFF_PER_THREAD * (threads << self.back_offs.get().min(5));
        let length = length.min(LONGEST_BACK_OFF);
        // What cut its last sleep short, such as a reply, will probably end this one too.
        let has_looped =
            self.was_woken.get() || self.looped.get() >= length / (SLEEP_PER_LOOP * threads);
        match has_looped && self.allowance.is_spent(cpu) {
            true => PollStep::BackOff(Duration::from_nanos(length)),
            false => PollStep::Return,
        }
    }

    #[inline]
    fn count(&self, spent_on: SpentOn, now: u64, cpu: impl Fn() -> u64) {
        let looped = self.allowance.count(spent_on, now, cpu);
        self.looped.update(|before| before + looped);
    }

    pub fn note_back_off(&self, was_woken: bool) {
        let count = self.back_offs.get().saturating_add(1);
        self.back_offs.set(if was_woken { 0 } else { count });
        self.looped.set(0);
        self.was_woken.set(was_woken);
        self.has_just_slept.set(true);
    }

    #[inline]
    pub fn note_return(&self, now: u64, cpu: impl Fn() -> u64) {
        self.count(SpentOn::Runtime, now, cpu);
        self.returned_at.set(now);
    }

    /// The poller has read the clock, as it does only once in several calls.
    #[inline]
    pub fn note_poller_time(&self, now: u64, cpu: impl Fn() -> u64) {
        self.allowance.count(SpentOn::Unknown, now, cpu);
    }

    /// The thread begins a blocking wait, whose spinning must not pass for work.
    #[inline]
    pub fn note_wait(&self) {
        self.allowance.counted_to.set(0);
    }

    /// After a poll as the poller. It `keeps_core` longer if giving it up is costly.
    #[inline]
    pub fn after_poll(&self, was_active: bool, keeps_core: bool, now: u64) -> Option<Idle> {
        if was_active {
            self.active_at.set(now);
            return None;
        }
        let is_long = now.saturating_sub(self.active_at.get())
            > if keeps_core { SHORT_SPIN } else { YIELD_AFTER };
        Some(if is_long { Idle::Yield } else { Idle::Spin })
    }

    #[inline]
    pub fn idle_polls(&self) -> &IdlePolls {
        &self.idle_polls
    }
}

/// A poller's calls that found nothing on a contended lane. Work between them keeps it awake, as it does a follower.
#[derive(Default)]
pub(super) struct IdlePolls {
    /// 0 unless the last call was such a one.
    returned_at: Cell<u64>,
    tight_calls: Cell<u32>,
    awake_until: Cell<u64>,
}

impl IdlePolls {
    /// Counts a call, and says whether the thread may sleep.
    pub fn count(&self, called_at: u64, now: u64) -> bool {
        let gap = match self.returned_at.replace(now) {
            0 => 0,
            returned_at => called_at.saturating_sub(returned_at),
        };
        if gap >= TIGHT_GAP {
            // A longer gap is more likely a lost time slice than work.
            let earned = gap.min(LONG_INTERVAL) * ALLOWANCE_PER_WORK;
            let until = self.awake_until.get().max(now) + earned;
            self.awake_until.set(until.min(now + LARGEST_ALLOWANCE));
        }
        self.tight_calls.update(|calls| calls.saturating_add(1));
        self.tight_calls.get() > TIGHT_LOOP && !self.is_working(now)
    }

    pub fn is_working(&self, now: u64) -> bool {
        now < self.awake_until.get()
    }

    /// It has slept, or found something.
    #[inline]
    pub fn interrupt(&self) {
        self.returned_at.set(0);
        self.tight_calls.set(0);
    }

    /// Its calls were not counted until now, so it needs time to show its work.
    pub fn begin(&self, now: u64) {
        self.interrupt();
        self.awake_until.update(|until| until.max(now + SHORT_SPIN));
    }
}

/// Whose code a thread ran between two readings of the clock.
#[derive(Clone, Copy, PartialEq)]
enum SpentOn {
    Program,
    Runtime,
    Unknown,
}

/// How much tight looping a thread's work has earned.
///
/// A spinner that loses its core between two calls seems to have worked. So work earns nothing
/// until it is *settled*: cut down to the processor time that nothing else explains.
#[derive(Default)]
struct LoopAllowance {
    left: Cell<u64>,
    /// 0 if what the thread has done since is not to count.
    counted_to: Cell<u64>,
    /// The processor time at the last settlement, and how the time since then divides.
    settled_at: Cell<Option<u64>>,
    work: Cell<u64>,
    looping: Cell<u64>,
    other: Cell<u64>,
}

impl LoopAllowance {
    /// Counts the time since the last call. Returns it if it was tight looping, and else 0.
    #[inline]
    fn count(&self, spent_on: SpentOn, now: u64, cpu: impl Fn() -> u64) -> u64 {
        let since = self.counted_to.replace(now);
        let length = now.saturating_sub(since);
        let add = |sum: &Cell<u64>| sum.update(|before| before + length);
        match (spent_on, length) {
            _ if since == 0 => self.settled_at.set(None),
            (_, LONG_INTERVAL..) => self.settle(spent_on, length, cpu()),
            (SpentOn::Program | SpentOn::Runtime, ..TIGHT_GAP) => {
                add(&self.looping);
                return length;
            }
            (SpentOn::Program, _) => add(&self.work),
            _ => add(&self.other),
        }
        0
    }

    fn is_spent(&self, cpu: impl Fn() -> u64) -> bool {
        if self.looping.get() >= self.left.get() && self.work.get() > 0 {
            self.settle(SpentOn::Runtime, 0, cpu());
        }
        self.looping.get() >= self.left.get()
    }

    /// The `interval` that has just ended may have been work too.
    #[cold]
    fn settle(&self, spent_on: SpentOn, interval: u64, cpu: u64) {
        let least_work = match spent_on {
            SpentOn::Program => LEAST_WORK,
            SpentOn::Unknown => LEAST_WORK_AMID_CALLS,
            SpentOn::Runtime => u64::MAX,
        };
        let (work, looping, other) = (self.work.take(), self.looping.take(), self.other.take());
        let work = match self.settled_at.replace(Some(cpu)) {
            Some(before) => match cpu.saturating_sub(before + looping + other) {
                ran if ran >= least_work => ran.min(work + interval),
                ran => ran.min(work),
            },
            // With nothing to check it against, it gets the benefit of the doubt, once.
            None => work.min(LONG_INTERVAL),
        };
        let left = (self.left.get() + work * ALLOWANCE_PER_WORK).saturating_sub(looping);
        self.left.set(left.min(LARGEST_ALLOWANCE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long a call takes, and a bare loop between two.
    const CALL: u64 = 30;
    const SECOND: u64 = 1_000_000_000;

    /// A thread that calls `poll` while another is the poller.
    #[derive(Default)]
    struct Caller {
        calls: PollLoop,
        ran: u64,
        slept: u64,
        descheduled: u64,
        longest_sleep: u64,
        parked: u32,
    }

    impl Caller {
        fn time(&self) -> u64 {
            SECOND + self.ran + self.slept + self.descheduled
        }

        fn poll_after(&mut self, work: u64, has_sent: bool) {
            self.ran += CALL + work;
            let clocks = (self.time(), || self.ran);
            let step = (self.calls).next(Role::Attended, has_sent, true, self.parked, clocks);
            if let PollStep::BackOff(length) = step {
                self.slept += length.as_nanos() as u64;
                self.longest_sleep = self.longest_sleep.max(length.as_nanos() as u64);
                self.calls.note_back_off(false);
            }
            self.ran += CALL;
            self.calls.note_return(self.time(), || self.ran);
        }

        fn spin(&mut self, calls: u64) {
            (0..calls).for_each(|_| self.poll_after(0, false));
        }
    }

    #[test]
    fn work_at_fixed_intervals_never_sleeps_once_it_has_been_seen() {
        for (quick, work) in [(0, 400), (19, 5_000), (1_000, 5_000), (200_000, 1_000_000)] {
            let mut thread = Caller::default();
            let mut rounds = |count| {
                for _ in 0..count {
                    thread.spin(quick);
                    thread.poll_after(work, false);
                }
                thread.slept
            };
            let at_first = rounds(1);
            assert_eq!(rounds(1_000_000 / (quick + 10)), at_first, "{quick} {work}");
            assert!(quick > 100 || at_first == 0);
        }
    }

    #[test]
    fn work_at_random_intervals_sleeps_for_under_a_twentieth_of_its_time() {
        for (one_in, longest) in [(20, 10_000), (300, 10_000), (3_000, 200_000)] {
            let (mut thread, mut random) = (Caller::default(), fastrand::Rng::with_seed(one_in));
            while thread.ran < SECOND / 2 {
                let has_work = random.u64(..one_in) == 0;
                thread.poll_after(if has_work { random.u64(..longest) } else { 0 }, false);
            }
            assert!(thread.slept * 20 < thread.ran, "{one_in}: {}", thread.slept);
        }
    }

    #[test]
    fn a_few_quick_items_after_each_send_never_sleep() {
        let mut thread = Caller::default();
        for _ in 0..1000 {
            thread.poll_after(5_000, true);
            thread.spin(50);
        }
        assert_eq!(thread.slept, 0);
    }

    #[test]
    fn a_contended_poller_may_sleep_only_if_it_does_nothing_between_its_calls() {
        let sleeps = |work: u64| {
            let (polls, mut now) = (IdlePolls::default(), SECOND);
            polls.begin(now);
            let may_sleep = |nth: &u64| {
                let called_at = now + if nth.is_multiple_of(20) { work } else { CALL };
                now = called_at + 1_000;
                polls
                    .count(called_at, now)
                    .then(|| polls.interrupt())
                    .is_some()
            };
            (1..=10_000).filter(may_sleep).count()
        };
        assert!(sleeps(CALL) > 700);
        assert_eq!(sleeps(5_000), 0);
    }

    #[test]
    fn a_slow_send_is_no_work() {
        let mut thread = Caller::default();
        for _ in 0..100 {
            let slept = thread.slept;
            thread.descheduled += LONG_INTERVAL;
            thread.poll_after(LONGEST_HOLD, true);
            thread.spin(200);
            assert!(thread.slept > slept);
        }
    }

    #[test]
    fn spinners_share_little_of_a_core_though_they_are_interrupted_and_descheduled() {
        for threads in [1, 16, 256] {
            let mut thread = Caller {
                parked: threads - 1,
                ..Caller::default()
            };
            for _ in 0..200 {
                thread.spin(2_000);
                thread.descheduled += 40_000;
                thread.spin(2_000);
                thread.descheduled += 3_000_000;
                thread.poll_after(2_000, false);
            }
            let share = (thread.ran * u64::from(threads)) as f64 / thread.slept as f64;
            assert!((0.01..0.04).contains(&share), "{threads}: {share}");
            assert_eq!(thread.longest_sleep, LONGEST_BACK_OFF);
        }
    }

    #[test]
    fn a_thread_that_turns_to_spinning_sleeps_soon_after_a_wait_and_later_after_work() {
        let spins_for = |is_wait| {
            let mut thread = Caller::default();
            thread.spin(1_000);
            if is_wait {
                thread.calls.note_wait();
            }
            thread.poll_after(SECOND, false);
            let (ran, slept) = (thread.ran, thread.slept);
            while thread.slept == slept {
                thread.spin(1);
            }
            thread.ran - ran
        };
        assert!(spins_for(true) <= LONGEST_BACK_OFF / SLEEP_PER_LOOP);
        assert!(spins_for(false).abs_diff(LARGEST_ALLOWANCE) < 1_000);
    }
}
