//! Bursts of writes to one peer, each confirmed by one read behind it.
//!
//! Where reads follow writes, the read's completion proves that the writes are in the target's
//! memory, and needs no help from its CPU. The writes' own completions count too: rxm reconnects
//! silently, so the read may have gone over a new connection after a write was lost with the old.

use crate::{FabricError, Peer};

/// A burst is confirmed at the next poll, or once it has this many writes or bytes. That keeps
/// completions coming while a long transfer or a long loop of puts goes on.
const MOST_WRITES: usize = 64;
const MOST_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BurstId(usize);

/// A byte of a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RemoteByte {
    pub peer: Peer,
    pub key: u64,
    pub address: u64,
}

#[derive(Default)]
struct Burst {
    tokens: Vec<u64>,
    bytes: usize,
    /// Completions still to come. The read's counts from the start.
    awaited: usize,
    failure: Option<FabricError>,
}

/// Unlike a slab it keeps each slot's list of tokens, so that steady traffic allocates nothing.
#[derive(Default)]
pub(crate) struct Bursts {
    all: Vec<Burst>,
    free: Vec<BurstId>,
    /// Those whose read has yet to be posted, and a byte that it may read.
    open: Vec<(BurstId, RemoteByte)>,
    /// Those with nothing left to wait for.
    ended: Vec<BurstId>,
}

impl Bursts {
    /// Adds a write of `len` bytes that was just posted. Also says whether the burst is now full.
    pub(crate) fn add(&mut self, token: u64, start: RemoteByte, len: usize) -> (BurstId, bool) {
        // Writes to one peer come in runs, so its burst is nearly always the last.
        let open = self.open.iter().rfind(|(_, it)| it.peer == start.peer);
        let id = open.map(|&(id, _)| id).unwrap_or_else(|| self.begin(start));
        let burst = &mut self.all[id.0];
        burst.tokens.push(token);
        (burst.bytes, burst.awaited) = (burst.bytes + len, burst.awaited + 1);
        let is_full = burst.tokens.len() >= MOST_WRITES || burst.bytes >= MOST_BYTES;
        (id, is_full)
    }

    fn begin(&mut self, start: RemoteByte) -> BurstId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.all.push(Burst::default());
            BurstId(self.all.len() - 1)
        });
        (self.all[id.0].bytes, self.all[id.0].awaited) = (0, 1);
        self.open.push((id, start));
        id
    }

    #[inline]
    pub(crate) fn open(&self) -> &[(BurstId, RemoteByte)] {
        &self.open
    }

    /// The read of the burst at `place` in [`Self::open`] has been posted.
    pub(crate) fn close(&mut self, place: usize) {
        self.open.swap_remove(place);
    }

    /// Fails the open burst of `peer`, whose read will not be posted.
    pub(crate) fn abandon(&mut self, peer: Peer, cause: FabricError) {
        if let Some(place) = self.open.iter().position(|(_, it)| it.peer == peer) {
            let (id, _) = self.open.swap_remove(place);
            self.complete(id, Some(cause));
        }
    }

    /// One of the burst's writes, or its read, has ended.
    pub(crate) fn complete(&mut self, id: BurstId, failure: Option<FabricError>) {
        let burst = &mut self.all[id.0];
        burst.awaited -= 1;
        if let Some(cause) = failure {
            burst.failure.get_or_insert(cause);
            // No read could confirm it now, and one might be refused for ever.
            if let Some(place) = self.open.iter().position(|&(open, _)| open == id) {
                self.open.swap_remove(place);
                burst.awaited -= 1;
            }
        }
        if burst.awaited == 0 {
            self.ended.push(id);
        }
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    /// Gives the token of each write of the bursts that have ended, and why its burst failed.
    pub(crate) fn report(&mut self, mut report: impl FnMut(u64, Option<FabricError>)) {
        for id in self.ended.drain(..) {
            let burst = &mut self.all[id.0];
            let failure = burst.failure.take();
            (burst.tokens.drain(..)).for_each(|token| report(token, failure.clone()));
            self.free.push(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_of(peer: u32) -> RemoteByte {
        RemoteByte {
            peer: Peer(peer),
            key: 1,
            address: 2,
        }
    }

    fn lost() -> FabricError {
        FabricError::Failed("lost".into())
    }

    /// Each token, and whether it succeeded.
    fn reported(bursts: &mut Bursts) -> Vec<(u64, bool)> {
        let mut all = Vec::new();
        bursts.report(|token, failure| all.push((token, failure.is_none())));
        all
    }

    #[test]
    fn writes_to_one_peer_share_a_read_and_end_only_with_it() {
        let mut bursts = Bursts::default();
        let ids = [(7, 0), (8, 1), (9, 0)].map(|(token, to)| bursts.add(token, byte_of(to), 8).0);
        assert_eq!(bursts.open(), [(ids[0], byte_of(0)), (ids[1], byte_of(1))]);
        ids.iter().for_each(|&id| bursts.complete(id, None));
        bursts.close(0);
        assert_eq!(reported(&mut bursts), []);
        assert_ne!(bursts.add(10, byte_of(0), 8).0, ids[0]);
        bursts.complete(ids[0], None);
        assert_eq!(reported(&mut bursts), [(7, true), (9, true)]);
    }

    #[test]
    fn a_lost_write_fails_although_the_read_behind_it_succeeds() {
        for order in [[Some(lost()), None], [None, Some(lost())]] {
            let mut bursts = Bursts::default();
            let (id, _) = bursts.add(7, byte_of(0), 8);
            bursts.close(0);
            order.into_iter().for_each(|it| bursts.complete(id, it));
            assert_eq!(reported(&mut bursts), [(7, false)]);
        }
    }

    #[test]
    fn a_burst_that_has_failed_waits_for_its_writes_but_for_no_read() {
        let mut bursts = Bursts::default();
        let [id, _, other] = [0, 0, 1].map(|to| bursts.add(to.into(), byte_of(to), 8).0);
        bursts.complete(id, Some(lost()));
        bursts.abandon(Peer(1), lost());
        assert_eq!((bursts.open(), bursts.has_ended()), (&[][..], false));
        [id, other]
            .into_iter()
            .for_each(|id| bursts.complete(id, None));
        assert_eq!(reported(&mut bursts), [(0, false), (0, false), (1, false)]);
    }
}
