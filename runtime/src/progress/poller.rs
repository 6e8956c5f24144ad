//! One poll of a lane, and how a thread that keeps polling covers the other lanes.

use super::Progress;
use super::policy::{EVENTS_PER_POLL, Idle, LONGEST_HOLD};
use super::shared_lane::{Guard, SharedLane};
use super::thread::ThreadState;
use crate::lane::Scratch;
use crate::os::event::now;
use crate::protocol::wire::Kind;

/// A thread at work on a rank's lanes. What it waits for is on `home`.
#[derive(Clone, Copy)]
pub(super) struct PollContext<'a> {
    pub progress: &'a Progress,
    pub thread: &'a ThreadState,
    pub home: &'a SharedLane,
}

/// A thread that is woken takes the core at once, and would send alone. So where threads sleep in place
/// of yielding, all that has come is taken before any is woken.
#[inline(always)]
fn should_wake_together(lane: &SharedLane, guard: &mut Guard<'_>) -> bool {
    lane.election().parked() > 0 && guard.requests().has_news() && lane.is_contended(now())
}

impl<'a> PollContext<'a> {
    /// Runs `work` as the calling thread, on the lane `home` or else on its own.
    #[inline(always)]
    pub fn with<R>(
        progress: &Progress,
        home: Option<usize>,
        mut work: impl FnMut(PollContext<'_>) -> R,
    ) -> R {
        ThreadState::with(|thread| {
            let home = home.map_or_else(|| progress.home(thread), |lane| &progress.lanes[lane]);
            work(PollContext {
                progress,
                thread,
                home,
            })
        })
    }

    /// Sends what is queued, takes what has come and runs its handlers. Says whether anything
    /// happened, unless `lock` fails.
    #[inline(always)]
    fn poll(
        &self,
        lane: &'a SharedLane,
        is_spinning: bool,
        lock: impl FnOnce() -> Option<Guard<'a>>,
    ) -> Option<bool> {
        self.poll_with(lane, is_spinning, lock, |count| {
            // The handler may be long, and this poll may have taken the news that the progress
            // thread sleeps on.
            if count == 0 {
                self.progress.expect_work();
            }
        })
    }

    /// As [`Self::poll`]. It tells `before_handler` how many handlers this poll has run.
    #[inline(always)]
    pub fn poll_with(
        &self,
        lane: &'a SharedLane,
        is_spinning: bool,
        lock: impl FnOnce() -> Option<Guard<'a>>,
        before_handler: impl Fn(usize),
    ) -> Option<bool> {
        let is_in_barrier = lane.index() == 0 && self.progress.barriers.has_any();
        if is_in_barrier && self.progress.barriers.poll(self.progress) {
            return Some(true);
        }
        let mut guard = lock()?;
        if !guard.poll(is_spinning && !is_in_barrier) {
            return Some(false);
        }
        (self.thread)
            .with_scratch(|scratch| self.dispatch_events(lane, guard, scratch, before_handler));
        Some(true)
    }

    #[inline(never)]
    fn dispatch_events(
        &self,
        lane: &'a SharedLane,
        mut guard: Guard<'a>,
        scratch: &mut Scratch,
        before_handler: impl Fn(usize),
    ) {
        let progress = self.progress;
        let dispatcher = *progress.dispatcher.get().expect("it is set at the start");
        let (mut count, mut receives) = (0, 0);
        'events: loop {
            let next = (count < EVENTS_PER_POLL).then(|| guard.next_event(scratch));
            let Some(event) = next.flatten() else {
                if count + receives < EVENTS_PER_POLL
                    && should_wake_together(lane, &mut guard)
                    && guard.receive(false)
                {
                    receives += 1;
                    continue;
                }
                guard.flush();
                guard.release();
                break;
            };
            let (origin, mut has_more) = (event.origin, guard.has_work());
            loop {
                drop(guard);
                before_handler(count);
                count += 1;
                let is_handled = dispatcher.dispatch(&event, scratch);
                if matches!(event.kind, Kind::Reply | Kind::LongReply)
                    && let Some(requester) = self.thread.other_named(origin.thread)
                {
                    lane.wake(&requester);
                }
                if !has_more {
                    if is_handled {
                        lane.handled().add(origin.rank);
                    }
                    break 'events;
                }
                guard = lane.lock(progress);
                guard.count_handled(origin.connection, is_handled);
                has_more =
                    count < EVENTS_PER_POLL && guard.repeat_event(origin.connection, scratch);
                if !has_more {
                    break;
                }
            }
        }
        progress.review_conditions();
    }

    /// Polls, unless another thread has the lock or wants it.
    #[inline]
    pub fn try_poll(&self, lane: &'a SharedLane, is_spinning: bool) -> bool {
        let polled = self.poll(lane, is_spinning, || lane.try_lock(self.progress));
        polled.unwrap_or_else(|| {
            // That thread may be waiting for this core, but one with work to do must not sleep for it.
            let now = now();
            if !(self.home.is_contended(now)
                && self.thread.poll_loop().idle_polls().is_working(now))
            {
                self.give_way();
            }
            false
        })
    }

    /// One round of a thread that keeps polling. Now and then it covers the unattended lanes.
    #[inline(always)]
    pub fn spin(&self, now: u64) -> bool {
        if self.thread.visits().must_poll_all(now) {
            return self.poll_all();
        }
        self.progress.handover.postpone(now);
        self.try_poll(self.home, true) | (self.thread.visits().has_others() && self.visit(now))
    }

    fn visit(&self, now: u64) -> bool {
        let (visits, lanes) = (self.thread.visits(), &self.progress.lanes);
        let next = visits.next(self.home.index(), lanes.len());
        let has_work =
            |&it: &usize| lanes[it].is_unattended(now) && self.try_poll(&lanes[it], true);
        next.filter(has_work)
            .map(|lane| visits.note_work(lane))
            .is_some()
    }

    /// Polls `home` once, and every other lane that is unattended.
    pub fn poll_all(&self) -> bool {
        let (now, mut happened, mut polled) = (now(), false, 0);
        self.progress.handover.postpone(now);
        for lane in self.covered(now) {
            match self.poll(lane, false, || lane.try_lock(self.progress)) {
                Some(found) => happened |= found,
                None if lane.has_queue() && !lane.is_contended(now) => _ = lane.give_way(),
                None => {}
            }
            polled += 1;
        }
        self.thread.visits().note_poll_all(now, polled > 1);
        happened
    }

    /// `home`, and the lanes that no other thread is polling.
    pub fn covered(&self, now: u64) -> impl Iterator<Item = &'a SharedLane> + use<'a> {
        let home = self.home.index();
        (self.progress.lanes.iter()).filter(move |it| it.index() == home || it.is_unattended(now))
    }

    /// Whether threads that were just woken should run first, so that what they send shares the next packet.
    #[inline(always)]
    pub fn expects_senders(&self) -> bool {
        self.home.election().expects_senders() && self.progress.topology.info.coalesce
    }

    /// Yields to such threads, if that is cheap.
    #[inline(always)]
    pub fn hold_for_senders(&self, now: u64) {
        if self.expects_senders() && !self.home.is_contended(now) {
            self.await_senders();
        }
    }

    fn await_senders(&self) {
        let (election, mut time) = (self.home.election(), now());
        let end = time + LONGEST_HOLD;
        election.set_holding_packet(true);
        while election.expects_senders() && time < end {
            time = self.home.give_way();
        }
        election.set_holding_packet(false);
        election.seen(self.thread.note_time(time));
    }

    /// Offers the core to whoever might have something to send. Returns the time after that.
    pub fn give_way(&self) -> u64 {
        self.thread.forget_time();
        self.home.give_way()
    }

    /// Whether threads that sleep at its lane are worth an early yield.
    #[inline(always)]
    pub fn has_company(&self, now: u64) -> bool {
        self.home.election().parked() > 0 && !self.home.is_contended(now)
    }

    /// What to do after a poll that found nothing, if `idle` were right for a core of its own.
    #[inline(always)]
    pub fn adjust(&self, idle: Idle, now: u64) -> Idle {
        let (topology, is_contended) = (self.progress.topology, self.home.is_contended(now));
        let has_rivals =
            topology.is_oversubscribed || is_contended && self.home.election().has_returning();
        idle.beside(has_rivals, is_contended)
    }
}
