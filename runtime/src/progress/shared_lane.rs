//! A lane as threads share it: its lock, its poller, and those who sleep on it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::Progress;
use super::contention::Contention;
use super::election::Election;
use super::parker::Parker;
use super::policy::{Retry, Role, SpinBudget, UNATTENDED_AFTER, YIELDS_FOR_LOCK};
use super::reactor::Reactor;
use super::thread::as_handler;
use super::waiters::{Waiter, Waiters};
use crate::lane::{Counter, Counts, Handled, Lane, LaneGuard, SendContext};
use crate::os::event::{self, Descriptor};
use crate::setup::Topology;
use crate::sync::{AtomicBool, AtomicU32, SpinGuard, SpinLock, nap, step_aside, thread_local};

struct Locked {
    lane: Lane,
    waiters: Waiters,
    retry: Retry,
}

pub(super) struct SharedLane {
    index: usize,
    needs_timer: bool,
    election: Election,
    spin_budget: SpinBudget,
    contention: Contention,
    locked: CachePadded<SpinLock<Locked>>,
    /// Threads that are waiting for the lock.
    queued: CachePadded<AtomicU32>,
    /// The program's threads that are asleep on the descriptors.
    sleepers: CachePadded<AtomicU32>,
    /// An executor's reactor is watching the descriptors.
    has_reactor: AtomicBool,
    counts: CachePadded<Counts>,
    handled: Handled,
    reactor: Reactor,
    descriptors: Vec<Descriptor>,
}

impl SharedLane {
    pub fn new(lane: Lane, descriptors: Vec<Descriptor>, topology: &Topology) -> Self {
        let needs_timer = lane.needs_timer();
        Self {
            index: lane.index(),
            needs_timer,
            election: Election::new(),
            spin_budget: SpinBudget::new(topology.info.wait, topology.is_oversubscribed),
            contention: Contention::new(topology.info.wait, topology.is_oversubscribed),
            locked: CachePadded::new(SpinLock::new(Locked {
                lane,
                waiters: Waiters::default(),
                retry: Retry::new(needs_timer),
            })),
            queued: CachePadded::new(AtomicU32::new(0)),
            sleepers: CachePadded::new(AtomicU32::new(0)),
            has_reactor: AtomicBool::new(false),
            counts: CachePadded::default(),
            handled: Handled::new(topology.size),
            reactor: Reactor::default(),
            descriptors,
        }
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn needs_timer(&self) -> bool {
        self.needs_timer
    }

    #[inline(always)]
    pub fn election(&self) -> &Election {
        &self.election
    }

    #[inline(always)]
    pub fn spin_budget(&self) -> &SpinBudget {
        &self.spin_budget
    }

    /// Whether a yield would probably lose the core for a time slice.
    #[inline(always)]
    pub fn is_contended(&self, now: u64) -> bool {
        self.contention.is_high(now)
    }

    /// Offers the core to other threads, by a yield or else by a short sleep. Returns the time after that.
    pub fn give_way(&self) -> u64 {
        let began = event::now();
        if self.is_contended(began) {
            nap();
            return event::now();
        }
        step_aside();
        let ended = event::now();
        // Time that went to this lane's poller was not lost.
        let lost = (ended - began).min(self.election.quiet_for(ended));
        self.contention.note_yield(ended - lost, ended);
        ended
    }

    #[inline(always)]
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    #[inline(always)]
    pub fn handled(&self) -> &Handled {
        &self.handled
    }

    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    pub fn descriptors(&self) -> &[Descriptor] {
        &self.descriptors
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, progress: &'a Progress) -> Guard<'a> {
        self.guard(progress, self.acquire())
    }

    /// For `work` that completes no request and leaves no action, so that unlocking has nothing to do.
    #[inline(always)]
    pub fn without_news<R>(&self, work: impl FnOnce(&mut Lane) -> R) -> R {
        work(&mut self.acquire().lane)
    }

    #[inline(always)]
    fn acquire(&self) -> SpinGuard<'_, Locked> {
        (self.locked.try_lock()).unwrap_or_else(|| self.queue_for_lock())
    }

    #[cold]
    fn queue_for_lock(&self) -> SpinGuard<'_, Locked> {
        self.queued.fetch_add(1, Relaxed);
        let locked = self.locked.wait(|| _ = self.give_way());
        self.queued.fetch_sub(1, Relaxed);
        locked
    }

    /// Fails if another thread has the lock, or wants it.
    #[inline(always)]
    pub fn try_lock<'a>(&'a self, progress: &'a Progress) -> Option<Guard<'a>> {
        let locked = (!self.has_queue()).then(|| self.locked.try_lock())??;
        Some(self.guard(progress, locked))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, progress: &'a Progress, locked: SpinGuard<'a, Locked>) -> Guard<'a> {
        Guard {
            progress,
            shared: self,
            locked: Some(locked),
        }
    }

    #[inline(always)]
    pub fn has_queue(&self) -> bool {
        self.queued.load(Relaxed) > 0
    }

    #[inline(always)]
    pub fn role(&self, thread: &Parker, now: u64) -> Role {
        match &self.election {
            election if election.is_poller(thread) => Role::Poller,
            election if election.is_attended(now) => Role::Attended,
            election if !election.is_vacant() && self.has_sleeper() => Role::Asleep,
            _ => Role::Vacant,
        }
    }

    /// Whether threads of other lanes should poll it too.
    #[inline]
    pub fn is_unattended(&self, now: u64) -> bool {
        self.election.quiet_for(now) > UNATTENDED_AFTER
    }

    pub fn has_sleeper(&self) -> bool {
        self.sleepers.load(SeqCst) > 0
    }

    pub fn add_sleeper(&self) {
        self.sleepers.fetch_add(1, SeqCst);
    }

    pub fn remove_sleeper(&self) {
        self.sleepers.fetch_sub(1, SeqCst);
    }

    pub fn has_reactor(&self) -> bool {
        self.has_reactor.load(SeqCst)
    }

    /// Returns what it was.
    pub fn set_has_reactor(&self, has_reactor: bool) -> bool {
        self.has_reactor.swap(has_reactor, SeqCst)
    }

    /// Wakes a thread that waits here, and is then likely to send.
    pub fn wake(&self, thread: &Parker) {
        self.election.expect_back(thread);
        thread.unpark();
    }
}

impl SendContext for SharedLane {
    #[inline(always)]
    fn now(&self) -> u64 {
        event::now()
    }

    #[inline(always)]
    fn has_other_senders(&self) -> bool {
        self.has_queue() || self.election.expects_senders() || self.election.is_holding_packet()
    }
}

/// A locked lane. Unlocking it wakes those whose requests have completed, and carries out the
/// lane's actions.
pub(crate) struct Guard<'a> {
    progress: &'a Progress,
    shared: &'a SharedLane,
    /// `None` while it is unlocked.
    locked: Option<SpinGuard<'a, Locked>>,
}

impl Guard<'_> {
    #[inline(always)]
    fn locked(&mut self) -> &mut Locked {
        self.locked.as_mut().expect("it is held until dropped")
    }

    #[inline(always)]
    pub(super) fn waiters(&mut self) -> &mut Waiters {
        &mut self.locked().waiters
    }

    pub(super) fn retry_after(&mut self, now: u64) -> Duration {
        let Locked { lane, retry, .. } = self.locked();
        let requests = lane.requests().activity();
        let packets =
            [Counter::PacketsSent, Counter::PacketsReceived].map(|it| lane.counts().get(it));
        retry.after(requests + packets[0] + packets[1], now)
    }

    /// Unlocks. The progress thread finishes what is left, unless the program does first.
    #[inline(always)]
    pub(super) fn release(mut self) {
        let needs_progress = self.needs_progress();
        self.unlock();
        if needs_progress {
            self.progress.expect_work();
        }
    }

    #[inline(always)]
    fn unlock(&mut self) {
        if let Some(mut locked) = self.locked.take()
            && (locked.lane.requests().has_news()
                || locked.waiters.has_due()
                || locked.lane.has_actions())
        {
            unlock_and_notify(self.progress, self.shared, locked);
        }
    }
}

#[inline(never)]
fn unlock_and_notify(progress: &Progress, shared: &SharedLane, mut locked: SpinGuard<'_, Locked>) {
    thread_local!(static SPARE: Cell<Vec<Waiter>> = const { Cell::new(Vec::new()) });
    let Locked { lane, waiters, .. } = &mut *locked;
    (lane.requests().take_completed()).for_each(|token| waiters.complete(token));
    if !waiters.has_due() && !lane.has_actions() && !lane.requests().has_news() {
        return;
    }
    let mut due = waiters.take_due(SPARE.try_with(Cell::take).unwrap_or_default());
    let (actions, (errors, continuing)) = (lane.take_actions(), lane.requests().take_ended());
    drop(locked);
    // All are counted before any is woken, as the first may take this thread's core.
    for waiter in &due {
        if let Waiter::Thread(parker) = waiter {
            shared.election.expect_back(parker);
        }
    }
    for waiter in due.drain(..) {
        match waiter {
            Waiter::Thread(parker) => parker.unpark(),
            Waiter::Task(waker) => waker.wake(),
            Waiter::Queue(queue, number) => queue.push(progress, number),
        }
    }
    let _ = SPARE.try_with(|spare| spare.set(due));
    (actions.into_iter()).for_each(|action| progress.carry_out(shared.index, action));
    for (continuation, result) in continuing {
        // It may resume a collective, and so run a user's reduction.
        let _ = as_handler(|| continuation(result));
    }
    if let Some(dispatcher) = progress.dispatcher.get() {
        (errors.into_iter()).for_each(|error| dispatcher.report(error));
    }
}

impl LaneGuard for Guard<'_> {
    fn unlocked(&mut self, work: impl FnOnce()) {
        self.unlock();
        work();
        (0..YIELDS_FOR_LOCK)
            .take_while(|_| self.shared.has_queue())
            .for_each(|_| _ = self.shared.give_way());
        self.locked = Some(self.shared.acquire());
    }
}

impl Deref for Guard<'_> {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        &self.locked.as_ref().expect("it is held until dropped").lane
    }
}

impl DerefMut for Guard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Lane {
        &mut self.locked().lane
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.unlock();
    }
}
