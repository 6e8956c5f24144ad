//! Teams and the operations that their members enter together.
//!
//! [`schedule`] says who sends what to whom. Each schedule is a future that [`mailbox`] resumes
//! whenever a message arrives for it, so it advances whether or not anyone holds its handle.
//! [`link`] ties the two together and spreads failures. On one host, the smallest collectives try a
//! [`shortcut`] first. Only that, this file and [`team`] know the engine.

mod link;
mod mailbox;
mod reduction;
mod roster;
mod schedule;
mod shortcut;
mod signature;
mod stream;
mod team;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

pub use reduction::{Reducible, Reduction};
pub use team::Team;

use crate::engine::{Core, Watch};
use crate::protocol::fragments::Parcel;
use crate::{Error, Result};
use link::{Link, Network};
use mailbox::Mailbox;
use roster::Roster;
pub(crate) use signature::Signature;
use wire::Key;

/// One rank's collectives in flight, on all teams.
pub(crate) struct Collectives {
    mailbox: Mailbox,
    world: Arc<Roster>,
}

impl Collectives {
    pub(crate) fn new(rank: usize, size: usize) -> Self {
        Self {
            mailbox: Mailbox::new(size),
            world: Arc::new(Roster::world(rank, size)),
        }
    }

    /// Takes in a peer's message. Returns false if it is malformed.
    pub(crate) fn deliver(&self, from: usize, header: [u64; 4], data: Parcel) -> bool {
        self.mailbox.deliver(from, header, data)
    }

    /// Fails the collectives of every team that `rank` belongs to.
    pub(crate) fn rank_failed(&self, rank: usize, error: &Error) {
        self.mailbox.rank_failed(rank, error);
    }

    /// Fails what is pending, and whatever starts later, with [`Error::Finished`].
    pub(crate) fn close(&self) {
        self.mailbox.close();
    }

    /// An all-gather in the world team's order. `purpose` is named in a mismatch.
    pub(crate) fn gather_world(
        &self,
        core: &'static Core,
        purpose: &'static str,
        mine: Vec<u8>,
        done: impl FnOnce(Result<Vec<u8>>) + Send + 'static,
    ) {
        Link::new(Engine::new(core), &self.world, Signature::new(purpose)).run(
            |link| async move { schedule::all_gather(&link, &mine).await },
            done,
        );
    }

    /// A barrier in the world team's order that yields a private sequence of sums.
    pub(crate) fn enter_world(
        &self,
        core: &'static Core,
        purpose: Signature,
        done: impl FnOnce(Result<Waves>) + Send + 'static,
    ) {
        Link::new(Engine::new(core), &self.world, purpose).run(
            |link| async move {
                schedule::barrier(&link, None).await?;
                Ok(Waves(Arc::new(link.duplicate_roster())))
            },
            done,
        );
    }
}

/// Sums over all ranks that take no place in any team's order, so any number of them may follow.
pub(crate) struct Waves(Arc<Roster>);

impl Waves {
    /// Adds up every rank's `counts`, wrapping. `is_counted` is as in [`Core::send_collective`].
    pub(crate) fn sum(
        self,
        core: &'static Core,
        counts: [u64; 2],
        is_counted: bool,
        done: impl FnOnce(Result<(Waves, [u64; 2])>) + Send + 'static,
    ) {
        Link::new(
            Engine { core, is_counted },
            &self.0,
            Signature::new("count of messages"),
        )
        .run(
            move |link| async move {
                let sums = schedule::all_reduce(&link, counts.to_vec(), &Reduction::sum()).await?;
                Ok((self, [sums[0], sums[1]]))
            },
            done,
        );
    }
}

#[derive(Clone)]
struct Engine {
    core: &'static Core,
    is_counted: bool,
}

impl Engine {
    fn new(core: &'static Core) -> Self {
        Self {
            core,
            is_counted: true,
        }
    }
}

impl Network for Engine {
    type Watch = Watch;

    fn mailbox(&self) -> &Mailbox {
        &self.core.collectives.mailbox
    }

    fn send(&self, rank: usize, header: [u64; 4], data: &[u8]) -> Result<()> {
        self.core
            .send_collective(rank, header, data, self.is_counted)
    }

    fn largest_piece(&self, rank: usize) -> usize {
        self.core.largest_collective_piece(rank)
    }

    fn watch(&self, rank: usize) -> Watch {
        self.core.watch(rank)
    }

    fn next_key(&self, roster: &Roster) -> Key {
        let turn = shortcut::turn(self.core, roster);
        let key = roster.next_key();
        if let Some(turn) = turn {
            turn.pass(key.sequence);
        }
        key
    }

    fn note_failure(&self, error: &Error) {
        self.core.tell_launcher(error);
    }

    fn first_failure(&self, ranks: &[usize]) -> Option<Error> {
        if !self.core.has_failures() {
            return None;
        }
        ranks.iter().find_map(|&rank| self.core.failure(rank))
    }
}
