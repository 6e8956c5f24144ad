//! The messages that runtimes send each other about failures and about collectives that last.

use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::collective::agreement::AgreementMessage;
use crate::collective::{Abort, Key, Presence};
use crate::lane::{LaneGuard, Lanes, Purpose};
use crate::protocol::wire::{Kind, Outgoing};

/// `finish` waits for none of them.
#[derive(Serialize, Deserialize)]
pub(super) enum ControlMessage {
    /// The first rank has given the second up, with this error.
    Cut([usize; 2], Abort),
    /// The sender's `finish` has failed, and it needs nothing more of anyone.
    Leaving(Abort),
    /// The sender has been waiting in the agreement of this name, because of this failure.
    Regrouping(u64, Abort),
    RollCall(Key),
    Present(Key, Presence),
    /// The sender will never enter that collective, as its `finish` has failed.
    NeverEnters(Key, Abort),
    /// For the agreement of this name.
    Vote(u64, AgreementMessage),
}

impl ControlMessage {
    /// Never blocks. A rank that has failed gets nothing.
    pub fn send(&self, runtime: &Runtime, ranks: impl IntoIterator<Item = usize>) {
        let bytes = postcard::to_stdvec(self).expect("numbers and strings always serialise");
        for rank in ranks.into_iter().filter(|&it| it != runtime.topology.rank) {
            let _ = (runtime.progress).issue(rank, Purpose::Collective, |lane, to| {
                lane.send_message(to, &Outgoing::new(Kind::Control, &[], &bytes[..]))?;
                lane.flush();
                Ok(None)
            });
        }
    }

    /// Acts on one that has come. Gives `None` if it is malformed.
    pub fn deliver(runtime: &'static Runtime, from: usize, bytes: &[u8]) -> Option<()> {
        let (own, size) = (runtime.topology.rank, runtime.topology.size);
        match postcard::from_bytes(bytes).ok()? {
            Self::Cut(ends @ [one, other], error) => {
                (one != other && one.max(other) < size).then_some(())?;
                runtime.hear_of_cut(ends, &error.into_error(size)?);
            }
            Self::Leaving(error) => runtime.hear_of_leaving(from, &error.into_error(size)?),
            Self::Regrouping(name, error) => {
                (runtime.shrinks).hear_of_regrouping(
                    runtime,
                    (from, name),
                    &error.into_error(size)?,
                );
            }
            Self::RollCall(key) => {
                let presence = runtime.matching.presence(key, &runtime.world);
                let answer = match runtime.departure.failure() {
                    Some(error) if presence == Presence::NotEntered => {
                        Self::NeverEnters(key, Abort::new(error, own))
                    }
                    _ => Self::Present(key, presence),
                };
                answer.send(runtime, [from]);
            }
            Self::Present(key, presence) => match runtime.failures.regrouping(from) {
                Some(error) if presence == Presence::NotEntered => {
                    runtime.matching.fail_from(key, &error)
                }
                _ => runtime.roll_calls().hear(key, from, presence),
            },
            Self::NeverEnters(key, error) => {
                runtime.matching.fail_from(key, &error.into_error(size)?)
            }
            Self::Vote(name, vote) => runtime.shrinks.deliver(runtime, name, (from, vote)),
        }
        Some(())
    }
}
