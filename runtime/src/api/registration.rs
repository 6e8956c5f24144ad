//! How an object or a mailbox is made on all members of a team, and released.

use std::sync::Arc;

use crate::collective::termination::Extent;
use crate::collective::{Collective, MessageCounts, Signature, digest, schedule};
use crate::runtime::{OnMethod, RankNetwork, Runtime};
use crate::{Error, Op, Result, Team, error};

/// Collective. Has messages for the value that `make` gives go to `on_method`, on every member or on
/// none. The members must agree on `handlers`, which has a line for each.
pub(super) fn register<V: Send + Sync + 'static, H: Send + 'static>(
    team: &Team,
    (signature, handlers): (Signature, String),
    make: impl FnOnce(Arc<MessageCounts>) -> Result<Arc<V>>,
    on_method: OnMethod,
    handle: fn(Arc<V>) -> H,
) -> Op<H> {
    team.collectively(signature, |runtime, (communicator, signature), done| {
        let collective = Collective::new(RankNetwork::new(runtime), communicator, signature);
        // Odd, so that it is never a segment's name, nor the 0 of a segment's updates.
        let id = digest([
            runtime.tag().into(),
            collective.key.team,
            collective.key.sequence,
        ]) | 1;
        // No other member can end the collective, and so send, before this one has entered.
        let made = make(Arc::new(MessageCounts::new(id)));
        made.iter()
            .for_each(|it| runtime.registry().insert(id, it.clone(), Some(on_method)));
        let agree = move |it| async move {
            let value = made?;
            compare(&it, &handlers).await.map(|()| handle(value))
        };
        collective.run(agree, move |made| {
            done(made.inspect_err(|_| _ = runtime.registry().release(id)))
        });
    })
}

async fn compare(collective: &Collective<RankNetwork>, handlers: &str) -> Result<()> {
    let first = schedule::broadcast(collective, 0, handlers.into()).await?;
    let sides = [
        (0, &*String::from_utf8_lossy(&first)),
        (collective.rank(), handlers),
    ];
    for [(rank, these), (other, those)] in [sides, [sides[1], sides[0]]] {
        if let Some(line) = these
            .lines()
            .find(|&line| !those.lines().any(|it| it == line))
        {
            let [rank, other] = [rank, other].map(|it| collective.job_rank(it));
            return Err(Error::Mismatch(format!(
                "an object's handlers differ: rank {rank} has {line}, and rank {other} has not"
            )));
        }
    }
    // The broadcast may have taken two phases.
    schedule::barrier(&collective.next_phase().next_phase(), None).await
}

/// Collective. Ends once all messages in `counts` are handled, with any member's noted failure. If the
/// members have matched, `then` runs first, whether or not one has failed.
#[track_caller]
pub(super) fn await_messages(
    (team, call): (&Team, &'static str),
    counts: &Arc<MessageCounts>,
    then: impl FnOnce(&Runtime, u64) -> Result<()> + Send + 'static,
) -> Op<()> {
    let id = counts.id();
    if let Err(error) = team.runtime().registry().get(id) {
        return Op::failed(team.runtime(), error);
    }
    team.collectively(
        Signature::new(call).subject("with id", id),
        |runtime, (team, purpose), done| {
            let extent = (Extent::Messages(counts.clone()), false);
            runtime.detect_termination(team, purpose, extent, move |quiet| match quiet {
                Err(error @ Error::Mismatch(_)) => done(Err(error)),
                Err(error) => done(then(runtime, id).and(Err(error))),
                Ok(quiet) => {
                    let own = then(runtime, id);
                    quiet.share_failure(|shared| done(shared.and(own)));
                }
            });
        },
    )
}

pub(super) fn release(runtime: &Runtime, id: u64) -> Result<()> {
    (runtime.registry().release(id))
        .map_err(|cause| error::handler(runtime.topology().rank, "drop".into(), cause))
}
