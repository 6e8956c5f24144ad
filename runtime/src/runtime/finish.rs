//! Finalization: once nothing is in flight, leaving the job together and taking the rank down.
//!
//! It is a future that the watchdog polls, whenever its doorbell rings and on a timer.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::task::Poll;

use farside_common::locked;

use super::{RankNetwork, Runtime};
use crate::collective::termination::Extent;
use crate::collective::{Collective, Signature, schedule};
use crate::lane::{Counts, Lanes};
use crate::os::event::{nanoseconds, now};
use crate::setup::{LauncherRequest, OnAnswer};
use crate::{Error, Result};

/// The nanoseconds for which a rank keeps serving after a failure, for peers that still need its
/// last packets.
const LINGER: u64 = 250_000_000;
/// How many more the last fence gets after a connection has failed, which may only mean that its
/// peer heard of the fence's end first.
const FENCE_GRACE: u64 = 2_000_000_000;

pub(super) type Finalization = Pin<Box<dyn Future<Output = ()> + Send>>;

impl Runtime {
    /// Collective.
    pub fn finish(&'static self, done: OnAnswer) {
        if self.is_finishing.swap(true, SeqCst) {
            return done(Err(Error::Finished));
        }
        let (give, quiescence) = oneshot(self);
        let rest = async move { done(finalize(self, receive(quiescence).await).await) };
        *locked(&self.finalization) = Some(Box::pin(rest));
        let purpose = Signature::new("finish");
        self.detect_termination(purpose, Extent::CollectivesToo, |it| give(it.map(drop)));
    }
}

async fn finalize(runtime: &'static Runtime, quiescence: Result<()>) -> Result<()> {
    if let Err(Error::Mismatch(_)) = quiescence {
        runtime.is_finishing.store(false, SeqCst);
        return quiescence;
    }
    let (outcome, is_launcher_free) = match quiescence {
        Ok(()) if runtime.topology.size > 1 => last_fence(runtime).await,
        outcome => (outcome, true),
    };
    if outcome.is_err() {
        wait_for_survivors(runtime, is_launcher_free).await;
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
    let timeout = 2 * nanoseconds(runtime.topology.info.peer_timeout) + FENCE_GRACE;
    let (deadline, mut failed_at) = (now() + timeout, None);
    let grace = |error: &Error| match error {
        // The launcher's refusal comes just behind its notice of the death.
        Error::Lost { .. } => LINGER,
        _ => FENCE_GRACE,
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

/// Keeps serving until the ranks that are left have come to their end too. After a death they can
/// agree on who is left, if they can still look each other up. With a link cut they only pause.
async fn wait_for_survivors(runtime: &'static Runtime, is_launcher_free: bool) {
    let (size, failures) = (runtime.topology.size, runtime.failures);
    let is_lost = |rank| matches!(failures.get(rank), Some(Error::Lost { .. }));
    let mut alive: Vec<_> = (0..size).filter(|&rank| !is_lost(rank)).collect();
    let mut can_agree = is_launcher_free
        && alive.len() < size
        && alive.iter().all(|&rank| failures.get(rank).is_none());
    while can_agree && let Ok(survivors) = runtime.world.subteam(&alive) {
        let (give, barrier) = oneshot(runtime);
        let network = RankNetwork::new(runtime);
        Collective::new(network, &Arc::new(survivors), Signature::new("subteam"))
            .run(|it| async move { schedule::barrier(&it, None).await }, give);
        let before = alive.len();
        if let Err(Error::Lost { rank, .. }) = receive(barrier).await {
            alive.retain(|&other| other != rank);
        }
        can_agree = alive.len() < before;
    }
    if alive.len() > 1 {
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
