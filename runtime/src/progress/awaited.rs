//! Conditions that requests wait for, as [`conditions`](super::conditions) has those of threads.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use farside_common::locked;

use super::Progress;
use super::thread::as_handler;
use crate::fault::{Dependence, WaitInfo, Watch};
use crate::lane::{Lanes, OperationInfo, Promise, Request, Site, Verb};
use crate::os::event::{nanoseconds, now};
use crate::protocol::heartbeat::TICKS_PER_TIMEOUT;
use crate::{Result, error};

struct AwaitedCondition {
    condition: Box<dyn Fn() -> bool + Send>,
    promise: Promise<()>,
    dependence: Dependence,
    site: Site,
    since: u64,
    /// When it first saw that a member was [absent](crate::fault::Failures::absence).
    absent_since: Option<u64>,
    _watches: Vec<Watch>,
}

impl AwaitedCondition {
    fn outcome(&mut self, progress: &Progress) -> Option<Result<()>> {
        let (failures, rank) = (progress.failures, progress.topology.rank);
        match as_handler(&self.condition) {
            Ok(true) => return Some(Ok(())),
            Err(cause) => return Some(Err(error::handler(rank, "condition".into(), cause))),
            Ok(false) if !failures.has_any() && !failures.is_finished() => return None,
            Ok(false) => {}
        }
        if let Err(error) = failures.check_all(&self.dependence) {
            return Some(Err(error));
        }
        let (error, ticks) = failures.absence_within(&self.dependence)?;
        let grace = progress.topology.info.peer_timeout / TICKS_PER_TIMEOUT * ticks;
        let since = *self.absent_since.get_or_insert_with(now);
        (now() - since >= nanoseconds(grace)).then_some(Err(error))
    }
}

#[derive(Default)]
pub(super) struct AwaitedConditions {
    /// A timer looks at them, for as long as there are any.
    has_timer: AtomicBool,
    all: Mutex<Vec<AwaitedCondition>>,
}

impl AwaitedConditions {
    #[track_caller]
    pub fn add(
        &'static self,
        progress: &'static Progress,
        dependence: Dependence,
        condition: Box<dyn Fn() -> bool + Send>,
    ) -> Request {
        let operation = OperationInfo::new(Verb::Promised, 0);
        let promise = Promise::new(progress, progress.current(), operation, true);
        let (request, mut all) = (promise.request(), locked(&self.all));
        all.push(AwaitedCondition {
            condition,
            promise,
            _watches: progress.failures.watch_all(&dependence),
            dependence,
            site: operation.site,
            since: now(),
            absent_since: None,
        });
        let had_timer = self.has_timer.swap(true, SeqCst);
        std::sync::atomic::fence(SeqCst);
        let outcome = all.last_mut().and_then(|it| it.outcome(progress));
        let ended = outcome.and_then(|result| Some((all.pop()?, result)));
        drop(all);
        ended
            .into_iter()
            .for_each(|(it, result)| it.promise.fulfil(progress, result));
        if !had_timer {
            progress.defer(Box::new(move || self.tick(progress)));
        }
        request
    }

    /// Call it behind a fence, after anything that may have made a condition true.
    #[inline]
    pub fn review(&self, progress: &Progress) {
        if self.has_timer.load(Relaxed) {
            self.end(progress, |it| it.outcome(progress));
        }
    }

    fn tick(&'static self, progress: &'static Progress) {
        self.end(progress, |it| {
            it.outcome(progress)
                .or((!it.promise.is_wanted(progress)).then_some(Ok(())))
        });
        let all = locked(&self.all);
        self.has_timer.store(!all.is_empty(), SeqCst);
        if !all.is_empty() {
            progress.defer(Box::new(move || self.tick(progress)));
        }
    }

    fn end(
        &self,
        progress: &Progress,
        outcome: impl Fn(&mut AwaitedCondition) -> Option<Result<()>>,
    ) {
        let mut results = Vec::new();
        let has_ended =
            |it: &mut AwaitedCondition| outcome(it).map(|result| results.push(result)).is_some();
        let ended: Vec<_> = locked(&self.all).extract_if(.., has_ended).collect();
        (ended.into_iter().zip(results))
            .for_each(|(it, result)| it.promise.fulfil(progress, result));
    }

    pub fn waits(&self) -> Vec<WaitInfo> {
        let describe = |it: &AwaitedCondition| WaitInfo {
            what: "a condition".into(),
            site: it.site,
            detail: String::new(),
            markers: vec![[it.promise.request().token.0, it.since, 1]],
        };
        locked(&self.all).iter().map(describe).collect()
    }
}
