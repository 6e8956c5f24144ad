//! Runs collectives on the lanes, and builds allocation, release and quiescence from them.

use std::sync::Arc;

use super::Runtime;
use crate::collective::small::Small;
use crate::collective::termination::{Counting, Extent, Termination};
use crate::collective::{
    Collective, Communicator, Contribution, Key, Mailbox, Network, Signature, schedule,
};
use crate::fault::Watch;
use crate::lane::{Counter, Counts, LaneGuard, Lanes, Purpose, Request};
use crate::protocol::wire::{HEADER_SIZE, Kind, Label, Outgoing, record_size};
use crate::segments::SymmetricSegment;
use crate::{Error, Result};

/// A collective that has ended already, or the request that it will end.
pub(crate) enum Entered<T> {
    Ended(Result<T>),
    Promised(Request),
}

impl Runtime {
    /// Runs `start`, unless this thread may not. It gives its result to the function that it gets.
    #[inline(always)]
    pub fn promised<T: Send + 'static>(
        &'static self,
        start: impl FnOnce(Box<dyn FnOnce(Result<T>) + Send>),
    ) -> Entered<T> {
        if let Err(error) = self.check_caller() {
            return Entered::Ended(Err(error));
        }
        let promise = self.progress.promise();
        let request = promise.request();
        start(Box::new(|result| promise.fulfil(&self.progress, result)));
        Entered::Promised(request)
    }

    /// Enters a collective that runs by its `schedule`.
    #[inline(always)]
    pub fn enter<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &'static self,
        team: &Arc<Communicator>,
        signature: Signature,
        schedule: impl FnOnce(Collective<RankNetwork>) -> F + Send + 'static,
    ) -> Entered<T> {
        self.promised(|done| {
            Collective::new(RankNetwork::new(self), team, signature).run(schedule, done);
        })
    }

    /// Enters one that the shared-memory barrier may be able to settle.
    #[inline(always)]
    pub fn enter_small<C: Small>(
        &'static self,
        team: &Arc<Communicator>,
        signature: Signature,
        call: C,
    ) -> Entered<C::Output> {
        let (progress, world) = (&self.progress, &self.world);
        let may_try = Arc::ptr_eq(team, world) && self.check_caller().is_ok();
        let value = call.value().filter(|it| may_try && Contribution::fits(it));
        let Some((value, barrier)) = value.and_then(|it| Some((it, progress.barrier().lock()?)))
        else {
            return self.enter(team, signature, |it| call.schedule(it));
        };
        let key = world.next_key();
        let contribution = Contribution::new(key.sequence, signature.fingerprint(), value);
        let undecided = match barrier.enter(progress, &contribution) {
            Ok(Some(values)) => return Entered::Ended(call.combine(world, values)),
            other => other.err(),
        };
        let promise = progress.promise();
        let request = promise.request();
        let resume = move |values| match values {
            Some(values) => promise.fulfil(progress, call.combine(world, values)),
            None => Collective::at(key, RankNetwork::new(self), world, signature).run(
                |it| call.schedule(it),
                |result| promise.fulfil(progress, result),
            ),
        };
        match undecided {
            Some(barrier) => {
                barrier.wait(progress, contribution, resume);
                progress.expect_work();
            }
            None => resume(None),
        }
        Entered::Promised(request)
    }

    /// Collective. Calls `done` once everything within `extent` has ended on every rank.
    pub fn detect_termination(
        &'static self,
        purpose: Signature,
        extent: Extent,
        done: impl FnOnce(Result<Termination<RankNetwork>>) + Send + 'static,
    ) {
        self.progress.flush();
        let barrier = Collective::new(RankNetwork::new(self), &self.world, purpose);
        Termination::detect(barrier, extent, Box::new(done));
    }

    /// Collective. A rank that cannot make its part still takes part, so that all get the error.
    pub fn allocate(
        &'static self,
        (len, element): (usize, usize),
        done: impl FnOnce(Result<SymmetricSegment>) + Send + 'static,
    ) {
        let (own, made) = self.segments.create(&self.progress, len, element);
        Collective::new(RankNetwork::new(self), &self.world, Signature::new("alloc")).run(
            move |it| async move { schedule::all_gather(&it, &[own]).await },
            move |all| done(made.and_then(|()| self.segments.assemble(&self.progress, &own, all))),
        );
    }

    /// Collective. Lets everything in flight end, then refuses new operations on `segment`, then
    /// lets those that raced end.
    pub fn release(
        &'static self,
        segment: &SymmetricSegment,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let (progress, signals) = (&self.progress, segment.signals().clone());
        let purpose = Signature::new("release").segment(segment.id_at(0));
        self.detect_termination(purpose, Extent::Operations, move |first| match first {
            Ok(termination) => {
                signals.region().release();
                signals.fail(progress, &Error::Released);
                let remove = move |_| self.segments.remove(progress, signals.region().id(), true);
                termination.detect_again(Box::new(|second| done(second.map(remove))));
            }
            Err(error) => done(Err(error)),
        });
    }
}

/// The lanes, as collectives use them.
#[derive(Clone)]
pub(crate) struct RankNetwork {
    runtime: &'static Runtime,
    /// Whether `finish` waits for its messages, as it does for all but its own.
    is_counted: bool,
}

impl RankNetwork {
    pub(super) fn new(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            is_counted: true,
        }
    }
}

impl Network for RankNetwork {
    type Watch = Watch;

    fn mailbox(&self) -> &Mailbox {
        &self.runtime.mailbox
    }

    fn send(&self, rank: usize, envelope: [u64; 4], data: &[u8]) -> Result<()> {
        let label = Label::new(Kind::Collective, self.is_counted.into());
        let sent = (self.runtime.progress).issue(rank, Purpose::Collective, |lane, to| {
            lane.counts()
                .add(Counter::CollectivesSent, self.is_counted.into());
            lane.send_message(to, &Outgoing::new(label, &envelope, data))?;
            lane.flush();
            Ok(None)
        });
        sent.map(drop).map_err(|error| *error)
    }

    fn largest_piece(&self, rank: usize) -> usize {
        let scope = self.runtime.topology.scope(rank);
        let capabilities = self
            .runtime
            .progress
            .with(0, |lane| lane.capabilities(scope));
        // In whole cache lines, which are quicker to copy. A closed lane takes none anyway.
        capabilities.map_or(0, |it| {
            (it.packet_size - HEADER_SIZE - record_size(4, 0)) / 64 * 64
        })
    }

    fn watch(&self, rank: usize) -> Watch {
        self.runtime.failures.watch(Some(rank))
    }

    fn first_failure(&self, ranks: &[usize]) -> Option<Error> {
        let failures = self.runtime.failures;
        (failures.has_any()).then(|| ranks.iter().find_map(|&rank| failures.get(rank)))?
    }

    fn next_key(&self, team: &Communicator) -> Key {
        let progress = &self.runtime.progress;
        let barrier = std::ptr::eq(team, &*self.runtime.world).then(|| progress.barrier().lock());
        let key = team.next_key();
        if let Some(Some(barrier)) = barrier {
            barrier.decline(progress, key.sequence);
        }
        key
    }

    fn note_failure(&self, error: &Error) {
        self.runtime.tell_launcher(error);
    }
}

impl Counting for RankNetwork {
    fn begun_and_ended(&self, extent: Extent) -> [u64; 2] {
        use Counter::*;
        let progress = &self.runtime.progress;
        let counts = Counts::total(progress);
        let mut sums = [MessagesSent, MessagesHandled].map(|counter| counts.get(counter));
        let mut add = |[begun, ended]: [u64; 2]| sums = [sums[0] + begun, sums[1] + ended];
        if extent == Extent::CollectivesToo {
            add([CollectivesSent, CollectivesHandled].map(|counter| counts.get(counter)));
        }
        for lane in 0..progress.count() {
            add(progress.with(lane, |lane| lane.requests().started_and_ended()));
        }
        sums
    }

    fn uncounted(&self) -> Self {
        Self {
            is_counted: false,
            ..*self
        }
    }

    fn defer(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtime.progress.defer(work);
    }
}
