//! Passing a failure to each part of this rank, and news of a cut to the other ranks.

use farside_common::{limits, locked};

use super::Runtime;
use super::control::ControlMessage;
use crate::collective::Abort;
use crate::lane::Lanes;
use crate::setup::Scope;
use crate::{Error, error};

impl Runtime {
    /// Call before the program can see `error`, on which it may exit.
    pub(super) fn tell_launcher(&self, error: &Error) {
        // The launcher would blame the peer for a limit that is not the peer's.
        if let Error::Unreachable { rank, cause, .. } = error
            && !limits::is_named_in(cause)
        {
            // The lock keeps other threads from going on before it is sent.
            if let Some(reports) = locked(&self.reports).as_mut() {
                reports.unreachable(*rank);
            }
        }
    }

    /// Fails everything that depends on `rank`.
    pub fn fail_rank(&'static self, rank: usize, error: Error) {
        self.tell_launcher(&error);
        if !self.failures.record(rank, &error) {
            return;
        }
        tracing::warn!(%error, "a rank has failed");
        let (progress, ends) = (&self.progress, [self.topology.rank, rank]);
        for lane in 0..progress.count() {
            progress.with(lane, |lane| lane.fail_rank(rank, &error));
        }
        // The launcher tells everyone of a death.
        if matches!(error, Error::Unreachable { .. }) && self.failures.record_cut(ends, &error) {
            self.announce_cut(ends, &error, 0..self.topology.size);
        }
        self.fail_waits(&[rank], &error);
    }

    /// Every rank knows these cuts from the start, so none is announced.
    pub(super) fn cut_offline_ranks(&'static self) {
        let (topology, progress) = (self.topology, &self.progress);
        for (&offline, cause) in &topology.offline {
            let cause = format!("{} has no network: {cause}", topology.place(offline).host);
            let is_own = offline == topology.rank;
            let peers = if is_own {
                0..topology.size
            } else {
                offline..offline + 1
            };
            for peer in peers.filter(|&peer| topology.scope(peer) == Scope::Remote) {
                let error = error::unreachable(peer, topology.place(peer).host, cause.clone());
                self.failures.record(peer, &error);
                self.failures.record_cut([topology.rank, peer], &error);
                for lane in 0..progress.count() {
                    progress.with(lane, |lane| lane.fail_rank(peer, &error));
                }
            }
        }
    }

    /// Another rank says that the first of `ends` has given the second up.
    pub(super) fn hear_of_cut(&'static self, ends: [usize; 2], error: &Error) {
        let (own, size) = (self.topology.rank, self.topology.size);
        if ends[1] == own {
            // That rank drops this one's packets, so there is no need to wait for a timeout.
            let cause = format!("it has given rank {own} up");
            let host = self.topology.place(ends[0]).host;
            return self.fail_rank(ends[0], error::unreachable(ends[0], host, cause));
        }
        self.tell_launcher(error);
        if self.failures.record_cut(ends, error) {
            // For ranks that its finder cannot reach.
            let steps = (0..size.next_power_of_two().ilog2()).map(|power| 1 << power);
            let mut near: Vec<_> = steps
                .flat_map(|it| [own + it, own + size - it])
                .map(|it| it % size)
                .collect();
            near.sort_unstable();
            near.dedup();
            self.announce_cut(ends, error, near);
            self.fail_waits(&ends, error);
        }
    }

    fn announce_cut(&self, ends: [usize; 2], error: &Error, to: impl IntoIterator<Item = usize>) {
        let to = to.into_iter().filter(|&rank| rank != ends[0]);
        ControlMessage::Cut(ends, Abort::new(error, ends[0])).send(self, to);
    }

    pub(super) fn hear_of_leaving(&'static self, rank: usize, error: &Error) {
        self.tell_launcher(error);
        self.failures.record_leaving(rank, error);
        self.segments.fail_waits(&self.progress);
        self.progress.wake_all();
        self.progress.watchdog().ring();
    }

    /// Ends the waits that depend on all of `ranks`.
    fn fail_waits(&'static self, ranks: &[usize], error: &Error) {
        let progress = &self.progress;
        self.world.barrier().leave(progress);
        for barrier in progress.barriers().all() {
            if (barrier.first_wait())
                .is_some_and(|it| ranks.iter().all(|rank| it.members.contains(rank)))
            {
                barrier.leave(progress);
            }
        }
        self.matching.fail_teams_with(ranks, error);
        self.segments.fail_waits(progress);
        self.shrinks.review(self);
        progress.wake_all();
    }

    pub(super) fn unreachable(&self, rank: usize, cause: &str) -> Error {
        let topology = self.topology;
        let way = match topology.local_peers.contains(&rank) {
            true => "through shared memory".into(),
            false => {
                let address = self.progress.connector().describe(rank);
                let address = address.as_deref().unwrap_or("an unknown address");
                format!("at {address} from {}", topology.info.describe_address())
            }
        };
        let (own, host) = (topology.rank, topology.place(topology.rank).host);
        let limit = limits::near(cause).map_or(String::new(), |it| format!("{it}, and "));
        let cause = format!("rank {own} on {host} {limit}tried it {way}: {cause}");
        error::unreachable(rank, topology.place(rank).host, cause)
    }
}
