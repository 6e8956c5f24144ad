//! Runs collectives on the lanes, and builds allocation, release and quiescence from them.

use std::sync::Arc;

use super::Runtime;
use crate::collective::small::Small;
use crate::collective::termination::{Counting, Extent, Termination};
use crate::collective::{
    Collective, Communicator, Contribution, Key, Mailbox, Network, Signature, schedule,
};
use crate::fault::{Listing, WaitInfo, Watch};
use crate::lane::{Counter, Counts, LaneGuard, Lanes, Purpose, Request};
use crate::protocol::window::{WindowKind, weight};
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
        signature: &Signature,
        start: impl FnOnce(Box<dyn FnOnce(Result<T>) + Send>),
    ) -> Entered<T> {
        if let Err(error) = self.check_caller() {
            return Entered::Ended(Err(error));
        }
        let promise = self.progress.promise(signature.operation());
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
        if let Err(error) = self.check_caller() {
            return Entered::Ended(Err(error));
        }
        let (progress, members) = (&self.progress, team.members.clone());
        let promise = progress.promise(signature.operation());
        let request = promise.request();
        Collective::new(RankNetwork::new(self), team, signature).run(schedule, move |result| {
            promise.fulfil_paced(progress, result, &members)
        });
        Entered::Promised(request)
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
        let promise = progress.promise(signature.operation());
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
                barrier.wait(progress, (contribution, signature), resume);
                progress.expect_work();
            }
            None => resume(None),
        }
        Entered::Promised(request)
    }

    /// Collective. Calls `done` once everything within an extent has ended between the members of
    /// `team`. The extent comes with whether to count discarded operations.
    pub fn detect_termination(
        &'static self,
        team: &Arc<Communicator>,
        purpose: Signature,
        extent: (Extent, bool),
        done: impl FnOnce(Result<Termination<RankNetwork>>) + Send + 'static,
    ) {
        self.progress.flush();
        let barrier = Collective::new(RankNetwork::new(self), team, purpose);
        Termination::detect(barrier, extent, Box::new(done));
    }

    /// Collective. A rank that cannot make its part still takes part, so that all get the error.
    pub fn allocate(
        &'static self,
        (team, signature): (&Arc<Communicator>, Signature),
        (len, element): (usize, usize),
        done: impl FnOnce(Result<SymmetricSegment>) + Send + 'static,
    ) {
        let (segments, progress, members) = (&self.segments, &self.progress, team.members.clone());
        let (own, made) = segments.create(progress, len, element);
        Collective::new(RankNetwork::new(self), team, signature).run(
            move |it| async move { schedule::all_gather(&it, &[own]).await },
            move |all| done(made.and_then(|()| segments.assemble(progress, (&own, members), all))),
        );
    }

    /// Collective. Lets everything within `extent` end, then refuses new operations on `segment`,
    /// then lets those that raced end.
    pub fn release(
        &'static self,
        (team, purpose): (&Arc<Communicator>, Signature),
        (segment, extent): (&SymmetricSegment, Extent),
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let (progress, signals) = (&self.progress, segment.signals().clone());
        let (owners, first) = (segment.members().clone(), segment.members()[0]);
        let has_all_owners = team.members.len() == owners.len();
        let purpose = purpose.segment(segment.id_at(first));
        self.detect_termination(team, purpose, (extent, false), move |first| match first {
            Ok(termination) => {
                signals.region().release();
                signals.fail(progress, |_| Some(Error::Released));
                let remove = move |_| {
                    let is_drained = has_all_owners && self.failures.first_among(&owners).is_none();
                    (self.segments).remove(progress, signals.region().id(), is_drained);
                };
                termination.detect_again(Box::new(|second| done(second.map(remove))));
            }
            Err(error) => done(Err(error)),
        });
    }

    /// Collective, in an order of its own.
    pub fn shrink(
        &'static self,
        (team, purpose): (&Arc<Communicator>, Signature),
        done: impl FnOnce(Result<Communicator>) + Send + 'static,
    ) {
        self.progress.flush();
        (self.shrinks).enter(self, team, purpose.site(), Box::new(done));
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

    /// Says whether a rank is among `members`.
    fn membership(&self, members: &[usize]) -> impl Fn(usize) -> bool + use<> {
        let mut some = (members.len() < self.runtime.topology.size).then(|| members.to_vec());
        some.iter_mut().for_each(|it| it.sort_unstable());
        move |rank| {
            some.as_ref()
                .is_none_or(|it| it.binary_search(&rank).is_ok())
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
            lane.charge(to, WindowKind::Collectives, weight(data.len()));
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
        self.runtime.failures.first_among(ranks)
    }

    fn release_early(&self, weight: usize) {
        self.runtime.release_budget(WindowKind::Collectives, weight);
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
    fn begun_and_ended(&self, extent: Extent, members: &[usize]) -> [u64; 2] {
        let (progress, is_member) = (&self.runtime.progress, self.membership(members));
        let mut sums = [0; 2];
        let mut add = |[begun, ended]: [u64; 2]| sums = [sums[0] + begun, sums[1] + ended];
        let region = match extent {
            Extent::Segment(region) => Some(region),
            _ => None,
        };
        if extent == Extent::CollectivesToo {
            let counts = Counts::total(progress);
            add([Counter::CollectivesSent, Counter::CollectivesHandled].map(|it| counts.get(it)));
        }
        for lane in 0..progress.count() {
            add(progress.with(lane, |it| it.begun_and_ended(&is_member, region)));
            add([
                0,
                region.map_or_else(|| progress.handled(lane).sum(&is_member), |_| 0),
            ]);
        }
        sums
    }

    fn take_discarded(&self, members: &[usize]) -> u64 {
        let (progress, is_member) = (&self.runtime.progress, self.membership(members));
        let take = |lane| progress.with(lane, |it| it.take_discarded(&is_member));
        (0..progress.count()).map(take).sum()
    }

    fn list(&self, wait: WaitInfo) -> (Listing, Watch) {
        (
            self.runtime.listed.add(wait),
            self.runtime.failures.watch(None),
        )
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
