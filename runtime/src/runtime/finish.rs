//! Finalization: once nothing is in flight, leaving the job together and taking the rank down.
//!
//! It is a future that the watchdog polls, whenever its doorbell rings and on a timer.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock};
use std::task::Poll;

use farside_common::locked;

use super::Runtime;
use super::control::ControlMessage;
use crate::collective::termination::Extent;
use crate::collective::{Abort, Signature, say_of};
use crate::fault::WaitInfo;
use crate::lane::{Counts, Lane, Lanes, Site};
use crate::os::event::{nanoseconds, now};
use crate::setup::{LauncherRequest, OnAnswer};
use crate::{Error, Result};

/// The nanoseconds for which a rank keeps serving after a failure, for peers that still need its
/// last packets.
const LINGER: u64 = 250_000_000;
/// How many more, at most, the last fence gets after a connection has failed, which may only mean that its
/// peer heard of the fence's end first.
const FENCE_GRACE: u64 = 2_000_000_000;

pub(super) type Finalization = Pin<Box<dyn Future<Output = ()> + Send>>;

/// How far this rank has come in leaving the job.
#[derive(Default)]
pub(super) struct Departure {
    has_begun: AtomicBool,
    /// On its way to the watchdog, which runs it.
    finalization: Mutex<Option<Finalization>>,
    failure: OnceLock<Error>,
}

impl Departure {
    pub fn take_finalization(&self) -> Option<Finalization> {
        locked(&self.finalization).take()
    }

    /// What `finish` has failed with, while this rank serves the survivors.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }
}

impl Runtime {
    /// Collective. Other threads may start operations until the job is first found quiet. After that
    /// they are refused, and a second count waits for those that came in between.
    pub fn finish(&'static self, purpose: Signature, done: OnAnswer) {
        if self.departure.has_begun.swap(true, SeqCst) {
            return done(Err(Error::Finished));
        }
        let (give, quiescence) = oneshot(self);
        let rest =
            async move { done(finalize(self, purpose.site(), receive(quiescence).await).await) };
        *locked(&self.departure.finalization) = Some(Box::pin(rest));
        let extent = (Extent::CollectivesToo, true);
        self.detect_termination(&self.world, purpose, extent, move |first| match first {
            Ok(termination) => {
                refuse_operations(self);
                termination.detect_again(Box::new(move |second| {
                    if let Ok(Err(error)) = second.as_ref().map(|it| it.check_discards()) {
                        let _ = self.uncollected.set(error);
                    }
                    give(second.map(drop));
                }));
            }
            Err(error) => give(Err(error)),
        });
    }

    /// Blocks until all ranks have called it, and takes this one down without waiting for anything else.
    pub fn leave(&'static self) -> Result<()> {
        let ask = |request| (ask_launcher(self, request).recv()).unwrap_or(Err(Error::Finished));
        ask(LauncherRequest::Fence)?;
        self.close();
        ask(LauncherRequest::Finalize)
    }
}

fn refuse_operations(runtime: &Runtime) {
    let progress = &runtime.progress;
    (0..progress.count()).for_each(|lane| progress.with(lane, Lane::refuse_operations));
}

async fn finalize(runtime: &'static Runtime, site: Site, quiescence: Result<()>) -> Result<()> {
    if let Err(Error::Mismatch(_)) = quiescence {
        runtime.departure.has_begun.store(false, SeqCst);
        return quiescence;
    }
    let is_quiet = quiescence.is_ok();
    let (outcome, is_launcher_free) = match quiescence {
        Ok(()) if runtime.topology.size > 1 => last_fence(runtime).await,
        outcome => (outcome, true),
    };
    if let Err(error) = &outcome {
        serve_survivors(runtime, (site, error), is_quiet).await;
    }
    let progress = &runtime.progress;
    let in_lane = |lane| progress.with(lane, |lane| lane.requests().uncollected());
    let uncollected =
        (runtime.uncollected.get().cloned()).or_else(|| (0..progress.count()).find_map(in_lane));
    runtime.close();
    let finalized = match is_launcher_free {
        true => receive(ask_launcher(runtime, LauncherRequest::Finalize)).await,
        false => Ok(()),
    };
    tracing::info!(counters = ?Counts::total(progress).to_counters(), "left the job");
    outcome.and(finalized).and(uncollected.map_or(Ok(()), Err))
}

/// Closing can lose packets that were handed over but have not left, so no rank closes until all
/// have had theirs. Only the launcher can say so without another packet. Also says whether the
/// launcher has answered.
async fn last_fence(runtime: &'static Runtime) -> (Result<()>, bool) {
    let (fence, failures) = (
        ask_launcher(runtime, LauncherRequest::Fence),
        runtime.failures,
    );
    let _watch = failures.watch(None);
    let timeout = nanoseconds(runtime.topology.info.peer_timeout);
    let (deadline, mut failed_at) = (now() + 2 * timeout + FENCE_GRACE, None);
    let grace = move |error: &Error| match error {
        // The launcher's refusal comes just behind its notice of the death.
        Error::Lost { .. } => LINGER,
        _ => FENCE_GRACE.min(timeout),
    };
    let ended = until(move || match (fence.try_recv(), failures.check(None)) {
        (Ok(fenced), _) => Some((fenced, true)),
        (_, Err(error)) if now() > *failed_at.get_or_insert_with(now) + grace(&error) => {
            Some((Err(error), false))
        }
        _ if now() > deadline => {
            let why = "the last fence did not end: the launcher or some rank has stopped";
            Some((Err(Error::Launch(why.into())), false))
        }
        _ => None,
    });
    match ended.await {
        // A launcher may refuse the fence because a rank has died, which is the better news.
        (Err(refusal), true) => {
            pause(LINGER).await;
            (failures.check(None).and(Err(refusal)), true)
        }
        ended => ended,
    }
}

/// After `error`, keeps serving until every rank that this one can reach has come to its end too.
/// If the job `is_quiet`, all have.
async fn serve_survivors(runtime: &'static Runtime, (site, error): (Site, &Error), is_quiet: bool) {
    let (own, size, failures) = (
        runtime.topology.rank,
        runtime.topology.size,
        runtime.failures,
    );
    let progress = &runtime.progress;
    let _ = runtime.departure.failure.set(error.clone());
    runtime.shrinks.abstain(runtime);
    refuse_operations(runtime);
    let mut staying: Vec<_> = (0..size).filter(|&rank| rank != own).collect();
    let _watches: Vec<_> = staying.iter().map(|&it| failures.watch(Some(it))).collect();
    let listing = runtime.listed.add(WaitInfo {
        what: "finish after a failure".into(),
        site,
        detail: "operations of this rank are unfinished".into(),
        markers: vec![[u64::MAX; 3]],
    });
    let is_idle = |lane| progress.with(lane, |it| it.unfinished().next().is_none());
    // A handler may be waiting for a rank that has failed.
    let deadline = now() + nanoseconds(runtime.topology.info.peer_timeout);
    until(|| (now() > deadline || (0..progress.count()).all(is_idle)).then_some(())).await;
    ControlMessage::Leaving(Abort::new(error, own)).send(runtime, 0..size);
    until(|| {
        staying.retain(|&it| failures.get(it).is_none() && failures.leaving(it).is_none());
        let detail = say_of(staying.clone(), "not come to `finish`").filter(|_| !is_quiet);
        detail.map_or(Some(()), |detail| {
            listing.change(|wait| wait.detail = detail);
            None
        })
    })
    .await;
    if (0..size).any(|rank| rank != own && failures.get(rank).is_none()) {
        pause(LINGER).await;
    }
}

fn oneshot(runtime: &'static Runtime) -> (OnAnswer, Receiver<Result<()>>) {
    let (sender, receiver) = mpsc::channel();
    let give = move |result| {
        let _ = sender.send(result);
        runtime.progress.watchdog().ring();
    };
    (Box::new(give), receiver)
}

fn ask_launcher(
    runtime: &'static Runtime,
    request: fn(OnAnswer) -> LauncherRequest,
) -> Receiver<Result<()>> {
    let (give, answer) = oneshot(runtime);
    // Its thread lives until it has finalized.
    let _ = runtime.launcher.send(request(give));
    answer
}

fn until<T>(mut look: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| look().map_or(Poll::Pending, Poll::Ready))
}

fn receive(result: Receiver<Result<()>>) -> impl Future<Output = Result<()>> {
    until(move || result.try_recv().ok())
}

fn pause(nanoseconds: u64) -> impl Future<Output = ()> {
    let end = now() + nanoseconds;
    until(move || (now() >= end).then_some(()))
}
