//! Runs collectives on the lanes, and builds allocation, release and quiescence from them.

use std::sync::Arc;

use bytemuck::Pod;

use super::{RankNetwork, Runtime};
use crate::collective::small::Small;
use crate::collective::termination::{Extent, Termination};
use crate::collective::{
    Collective, Communicator, Contribution, SharedBarrier, Signature, schedule, set_up,
};
use crate::lane::{OperationInfo, Request, Salvage};
use crate::memory::Buffer;
use crate::segments::{Backing, Signals, SymmetricSegment};
use crate::{Error, Result};

/// A collective that has ended already, or the request that it will end.
pub(crate) enum Entered<T> {
    Ended(Result<T>),
    Promised(Request),
}

impl Runtime {
    /// Runs `start`, unless this thread may not. It gives its result to the function that it gets.
    #[inline(always)]
    pub fn promised<T: Send + 'static, E: Into<Salvage> + 'static>(
        &'static self,
        signature: &Signature,
        start: impl FnOnce(Box<dyn FnOnce(Result<T, E>) + Send>),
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
        self.start_collective(team, signature, |it, done| {
            it.run(schedule, |result| done(result.map_err(Salvage::from)))
        })
    }

    /// Enters one that works in `data`, and gives it back.
    pub fn enter_in_place<T: Pod + Send + Sync, F: Future<Output = Result<()>> + Send>(
        &'static self,
        (team, signature): (&Arc<Communicator>, Signature),
        data: Vec<T>,
        schedule: impl FnOnce(Collective<RankNetwork>, Arc<dyn Buffer>) -> F + Send + 'static,
    ) -> Entered<Vec<T>> {
        match self.check_caller() {
            Ok(()) => self.start_collective(team, signature, |it, done| {
                it.run_in_place(data, schedule, done)
            }),
            Err(error) => self.refuse(signature.operation(), Salvage::new(error, data)),
        }
    }

    #[cold]
    pub fn refuse<T: Send + 'static>(
        &self,
        operation: OperationInfo,
        salvage: Salvage,
    ) -> Entered<T> {
        let promise = self.progress.promise::<T>(operation);
        let request = promise.request();
        promise.fulfil(&self.progress, Err(salvage));
        Entered::Promised(request)
    }

    #[inline(always)]
    fn start_collective<T: Send + 'static>(
        &'static self,
        team: &Arc<Communicator>,
        signature: Signature,
        run: impl FnOnce(Collective<RankNetwork>, Box<dyn FnOnce(Result<T, Salvage>) + Send>),
    ) -> Entered<T> {
        let (progress, members) = (&self.progress, team.members.clone());
        let promise = progress.promise(signature.operation());
        let request = promise.request();
        let done = move |result| promise.fulfil_paced(progress, result, &members);
        run(
            Collective::new(RankNetwork::new(self), team, signature),
            Box::new(done),
        );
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
        if let Err(error) = self.check_caller() {
            return Entered::Ended(Err(error));
        }
        let (progress, value) = (
            &self.progress,
            call.value().filter(|it| Contribution::fits(it)),
        );
        let Some((value, barrier)) = value
            .map(|it| (it, team.barrier().lock()))
            .filter(|(_, it)| it.may_post())
        else {
            return self.start_collective(team, signature, |it, done| {
                let (key, team) = (it.key, team.clone());
                call.run(it, move |result| {
                    if result.is_ok() && team.barrier().is_due(key, self.topology, &team.members) {
                        let looks = SharedBarrier::looks(self.topology);
                        set_up(
                            RankNetwork::new(self),
                            team,
                            (progress, progress.barriers()),
                            looks,
                        );
                    }
                    done(result);
                });
            });
        };
        let key = team.next_key();
        let contribution = Contribution::new(key.sequence, signature.fingerprint(), value);
        let undecided = match barrier.enter(progress, &contribution) {
            Ok(Some(values)) => return Entered::Ended(call.combine(team, values)),
            other => other.err(),
        };
        let (promise, kept) = (progress.promise(signature.operation()), team.clone());
        let request = promise.request();
        let resume = move |values| match values {
            Some(values) => promise.fulfil(progress, call.combine(&kept, values)),
            None => {
                let collective = Collective::at(key, RankNetwork::new(self), &kept, signature);
                call.run(collective, |result| promise.fulfil(progress, result));
            }
        };
        match undecided {
            Some(barrier) => {
                barrier.wait(progress, (contribution, signature), resume);
                progress.expect_work();
                // Only now would a failure find it waiting.
                if self.failures.is_finished() || self.failures.first_among(&team.members).is_some()
                {
                    team.barrier().leave(progress);
                }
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
    /// If the segment `is_even`, all give the same length.
    pub fn allocate(
        &'static self,
        (team, signature): (&Arc<Communicator>, Signature),
        (backing, element, is_even): (Backing, usize, bool),
        done: impl FnOnce(Result<SymmetricSegment>) + Send + 'static,
    ) {
        let (segments, progress, members) = (&self.segments, &self.progress, team.members.clone());
        let (own, made) = segments.create(progress, backing, element);
        let words = own.to_words();
        Collective::new(RankNetwork::new(self), team, signature).run(
            move |it| async move { schedule::all_gather(&it, &words).await },
            move |all| {
                done(made.and_then(|()| segments.assemble(progress, (&own, members, is_even), all)))
            },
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
        let (owners, name) = (segment.members().clone(), segment.name());
        let has_all_owners = team.members.len() == owners.len();
        let purpose = purpose.subject("of segment", segment.number());
        self.detect_termination(team, purpose, (extent, false), move |first| match first {
            Ok(termination) => {
                self.refuse_operations(&signals, name);
                let remove = move |_| {
                    let is_drained = has_all_owners && self.failures.first_among(&owners).is_none();
                    (self.segments).remove(progress, signals.region().id(), is_drained);
                };
                termination.detect_again(Box::new(|second| done(second.map(remove))));
            }
            Err(error) => done(Err(error)),
        });
    }

    /// Gives this rank's part up without the other members, some of which may still write there.
    pub fn abandon(&self, segment: &SymmetricSegment) {
        self.refuse_operations(segment.signals(), segment.name());
        (self.segments).remove(&self.progress, segment.region().id(), false);
    }

    /// On the segment of this `name`.
    fn refuse_operations(&self, signals: &Signals, name: u64) {
        signals.region().release();
        _ = self.registry.release(name);
        signals.fail(&self.progress, |_| Some(Error::Released));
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
