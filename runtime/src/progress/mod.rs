//! Who polls a lane and who sleeps. It owns the lanes' locks, and reads the clock for them.
//!
//! [`policy`] decides. Four drivers act on that: [`blocking`] waits, [`polling`] for `Job::poll`,
//! [`future`] for tasks, and the progress thread in [`background`] when the program does none.

mod awaited;
mod background;
mod blocking;
mod buffered;
mod conditions;
mod contention;
mod election;
mod executor;
mod future;
mod handover;
#[cfg(all(test, farside_loom))]
mod models;
mod pacing;
mod parker;
mod policy;
mod poll_loop;
mod poller;
mod polling;
mod reactor;
mod ready;
mod requests;
mod shared_lane;
mod standby;
mod task;
mod thread;
mod waiters;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[cfg(test)]
pub(crate) use background::ProgressThread;
pub(crate) use background::Service;
pub(crate) use ready::ReadyQueue;
pub(crate) use requests::Collected;
pub(crate) use standby::start_progress_thread;
pub(crate) use task::TaskState;
pub(crate) use thread::{ThreadState, as_handler, catch_panic, in_handler};

use crate::collective::WaitingBarriers;
use crate::fault::{Dependence, Failures, WaitInfo};
use crate::lane::amo::AmoOp;
use crate::lane::{
    Action, Connector, Counts, Event, Handled, Lane, Lanes, OperationInfo, Origin, Promise,
    Purpose, Request, Scratch, Started, Target, Token,
};
use crate::os::event::{Descriptor, Doorbell, now};
use crate::protocol::wire::Outgoing;
use crate::segments::SymmetricSegment;
use crate::setup::Topology;
use crate::transport::Readiness;
use crate::{Error, Result};
use awaited::AwaitedConditions;
use buffered::{Buffering, UpdateBuffers};
use conditions::Conditions;
use handover::Handover;
use shared_lane::{Guard, SharedLane};

/// Takes the lanes' events, with no lock held.
pub(crate) trait Dispatcher: Sync {
    /// Says whether that was a message whose handler has now ended.
    fn dispatch(&'static self, event: &Event, scratch: &mut Scratch) -> bool;

    /// An operation has failed, and its handle is gone.
    fn report(&self, error: Error);
}

pub(crate) struct Progress {
    topology: &'static Topology,
    failures: &'static Failures,
    lanes: Box<[SharedLane]>,
    barriers: WaitingBarriers,
    connector: Connector,
    conditions: Conditions,
    awaited: AwaitedConditions,
    handover: Handover,
    updates: UpdateBuffers,
    watchdog: Doorbell,
    dispatcher: OnceLock<&'static dyn Dispatcher>,
}

impl Progress {
    /// Each lane comes with the descriptors of its transports.
    pub fn new(
        (topology, failures): (&'static Topology, &'static Failures),
        lanes: Vec<(Lane, Vec<Descriptor>)>,
        connector: Connector,
    ) -> io::Result<Self> {
        let share = |(lane, descriptors)| SharedLane::new(lane, descriptors, topology);
        Ok(Self {
            topology,
            failures,
            updates: UpdateBuffers::new(lanes.len()),
            lanes: lanes.into_iter().map(share).collect(),
            barriers: WaitingBarriers::default(),
            connector,
            conditions: Conditions::default(),
            awaited: AwaitedConditions::default(),
            handover: Handover::new()?,
            watchdog: Doorbell::private()?,
            dispatcher: OnceLock::new(),
        })
    }

    /// Call it before anything polls.
    pub fn set_dispatcher(&self, dispatcher: &'static dyn Dispatcher) {
        self.dispatcher.get_or_init(|| dispatcher);
    }

    #[inline]
    pub fn barriers(&self) -> &WaitingBarriers {
        &self.barriers
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// Rings when a transport has failed, or `finish` has news.
    pub fn watchdog(&self) -> &Doorbell {
        &self.watchdog
    }

    #[inline(always)]
    fn home(&self, thread: &ThreadState) -> &SharedLane {
        match self.lanes.len() {
            1 => &self.lanes[0],
            count => &self.lanes[thread.place() % count],
        }
    }

    /// Adds a message for a plain handler on `rank`, which is in the job, to the packet of this thread's burst.
    /// If there is none, or it is full or lacks its credit, the message must be [issued](Lanes::issue).
    #[inline(always)]
    pub fn join_burst(&self, rank: usize, mut record: Outgoing<'_>) -> bool {
        // So a lone message does not lock the lane twice.
        let sender = ThreadState::with(|it| it.has_sent().then(|| (self.home(it), it.name())));
        let Some((shared, thread)) = sender.filter(|_| self.topology.info.coalesce) else {
            return false;
        };
        record.label.thread = thread;
        let has_joined = shared.without_news(
            #[inline(always)]
            |lane| lane.join_burst(rank, &record),
        );
        if has_joined {
            self.expect_work();
        }
        has_joined
    }

    /// For a collective. Its waiter polls the lane that its messages use.
    #[inline]
    pub fn promise<T: Send + 'static>(&self, operation: OperationInfo) -> Promise<T> {
        ThreadState::with(ThreadState::note_send);
        Promise::new(self, 0, operation, false)
    }

    /// For an operation whose messages use the calling thread's lane.
    pub fn promise_here<T: Send + 'static>(&self, operation: OperationInfo) -> Promise<T> {
        Promise::new(self, self.current(), operation, false)
    }

    /// Starts a request that ends once `condition` holds, or a rank that it depends on fails.
    #[track_caller]
    pub fn until(
        &'static self,
        dependence: Dependence,
        condition: Box<dyn Fn() -> bool + Send>,
    ) -> Request {
        self.awaited.add(self, dependence, condition)
    }

    /// Says whether it has taken an update of a mapped word, to carry it out within a tick or so.
    #[inline(always)]
    pub fn buffer_update(
        &'static self,
        segment: &Arc<SymmetricSegment>,
        update: (usize, usize, AmoOp),
    ) -> bool {
        match self.updates.offer(self.current(), segment, update) {
            Buffering::Refused => return false,
            Buffering::Taken => {}
            Buffering::Opened => self.defer(Box::new(|| self.flush_updates())),
        }
        true
    }

    /// Carries out the updates that were buffered.
    #[inline(always)]
    pub fn flush_updates(&self) {
        self.updates.close();
    }

    /// Sends whatever is waiting to share a packet, and carries out buffered updates.
    pub fn flush(&self) {
        self.flush_updates();
        (0..self.lanes.len()).for_each(|lane| self.with(lane, Lane::flush));
    }

    /// Something is in flight that no descriptor will announce until it has been armed.
    #[inline]
    pub fn expect_work(&self) {
        self.handover.expect_work();
    }

    /// Has the progress thread run `work` within a tick or so.
    pub fn defer(&self, work: Box<dyn FnOnce() + Send>) {
        self.handover.defer(work);
    }

    /// Call it after anything but a plain handler may have made a waited-for condition true.
    #[inline]
    pub fn review_conditions(&self) {
        self.conditions.review(&self.lanes);
        self.awaited.review(self);
    }

    /// The conditions that threads sleep on, and requests wait for.
    pub fn waits(&self) -> Vec<WaitInfo> {
        [self.conditions.waits(), self.awaited.waits()].concat()
    }

    /// After a failure, or the finish: has every thread look again.
    pub fn wake_all(&self) {
        self.conditions.wake_all(&self.lanes);
        self.awaited.review(self);
        self.handover.wake();
    }

    /// After polls by a thread that runs no handlers. They may have taken news that a sleeping
    /// thread's descriptors no longer show.
    pub fn rearm(&self) {
        if self
            .lanes
            .iter()
            .filter(|lane| self.arm(lane) != Duration::MAX)
            .count()
            > 0
        {
            self.handover.expect_work();
        }
    }

    /// Arms a lane's descriptors and says how long it is safe to sleep on them, which may be zero.
    fn arm(&self, lane: &SharedLane) -> Duration {
        let mut guard = lane.lock(self);
        let longest = match guard.arm() {
            Readiness::Ready => Duration::ZERO,
            Readiness::Unknown => guard.retry_after(now()),
            Readiness::Armed => Duration::MAX,
        };
        drop(guard);
        // In this order, the packet that a peer wakes the barrier with finds the lane armed.
        match lane.index() > 0 || self.barriers.all().iter().all(|it| it.arm()) {
            true => longest,
            false => Duration::ZERO,
        }
    }

    /// No lock is held.
    #[cold]
    fn carry_out(&self, lane: usize, action: Action) {
        match action {
            Action::Connect {
                connection,
                peer,
                hello,
            } => (self.connector).connect(self, (lane, connection), peer, hello),
            Action::WakeDetector => self.watchdog.ring(),
            Action::Run(work) => work(),
        }
    }

    /// Gives back the memory of tables and queues that were large. Says whether there was any.
    pub fn trim(&self, was_loaded: bool) -> bool {
        let trim = |lane: &&SharedLane| {
            let mut guard = lane.lock(self);
            let (is_trimmed, slots) = (guard.trim(was_loaded), guard.requests().slot_count());
            is_trimmed.then(|| guard.waiters().trim(slots)).is_some()
        };
        self.lanes.iter().filter(trim).count() > 0
    }

    pub fn close(&self) {
        for lane in &self.lanes {
            lane.reactor().close();
            let remains = lane.lock(self).close();
            drop(remains);
        }
    }
}

impl Lanes for Progress {
    type Guard<'a> = Guard<'a>;

    fn count(&self) -> usize {
        self.lanes.len()
    }

    #[inline(always)]
    fn with<R>(&self, lane: usize, work: impl FnOnce(&mut Lane) -> R) -> R {
        let mut guard = self.lanes[lane].lock(self);
        let result = work(&mut guard);
        guard.release();
        result
    }

    #[inline(always)]
    fn issue<'a>(
        &'a self,
        rank: usize,
        purpose: Purpose,
        write: impl FnOnce(&mut Guard<'a>, Target) -> Started<Token>,
    ) -> Started {
        let (shared, thread) = match purpose {
            Purpose::Collective => (&self.lanes[0], 0),
            _ => ThreadState::with(|thread| {
                thread.note_send();
                (self.home(thread), thread.name())
            }),
        };
        let mut guard = shared.lock(self);
        let to = guard.begin((rank, thread), purpose, shared)?;
        let token = write(&mut guard, to);
        guard.end(to, *token.as_ref().unwrap_or(&None), shared);
        if to.opens_packet()
            && let Some(is_costly) = guard.is_costly(to)
        {
            shared.election().set_send_costly(is_costly);
        }
        guard.release();
        let lane = shared.index();
        Ok(token?.map(|token| Request { lane, token }))
    }

    #[inline(always)]
    fn respond<'a>(
        &'a self,
        origin: &Origin,
        write: impl FnOnce(&mut Guard<'a>, Target) -> Result<()>,
    ) -> Result<()> {
        let shared = &self.lanes[origin.local_lane];
        let mut guard = shared.lock(self);
        let to = guard.begin_response(origin, shared)?;
        let written = write(&mut guard, to);
        guard.end_response(to);
        guard.release();
        written
    }

    #[inline(always)]
    fn current(&self) -> usize {
        match self.lanes.len() {
            1 => 0,
            count => ThreadState::with(ThreadState::place) % count,
        }
    }

    #[inline(always)]
    fn counts(&self, lane: usize) -> &Counts {
        self.lanes[lane].counts()
    }

    #[inline(always)]
    fn handled(&self, lane: usize) -> &Handled {
        self.lanes[lane].handled()
    }
}
