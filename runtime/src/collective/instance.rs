//! One collective as its schedule sees it, and how a failure reaches every member.
//!
//! Every member watches its neighbours in the team's tree from start to end, and tells
//! them when it fails. So the news crosses each edge of the tree, or else both ends of that edge
//! notice for themselves. A neighbour that has not entered passes nothing on, so a collective that
//! lasts also has its [roll called](super::RollCalls). In a mesh a neighbour may have left already, so
//! there a member tells all.

use std::future::poll_fn;
use std::sync::Arc;

use bytemuck::Pod;

use super::communicator::Communicator;
use super::exchange::{ExchangeMemory, Exposure, RemoteWrite};
use super::hierarchy::Hierarchy;
use super::matching::{Delivered, MatchTable};
use super::schedule::reclaim;
use super::signature::Signature;
use super::wire::{Abort, Envelope, Key, Tag};
use crate::lane::Salvage;
use crate::memory::{Buffer, OwnedBuffer};
use crate::protocol::fragments::Payload;
use crate::{Error, Result};

/// A phase has the step numbers below this.
const PHASE: u32 = 1 << 28;

/// What collectives need of the runtime. Its ranks are the job's.
pub(crate) trait Network: Clone + Send + Sync + 'static {
    /// Up to this many bytes, fewer steps matter more than fewer bytes.
    const SMALL: usize = 32 << 10;

    /// While it is held, that rank's silence is noticed.
    type Watch: Send;

    fn matching(&self) -> &MatchTable;
    /// Reliable and unordered. Never blocks.
    fn send(&self, rank: usize, envelope: [u64; 4], data: &[u8]) -> Result<()>;
    /// The most data that reaches `rank` in one packet.
    fn largest_piece(&self, rank: usize) -> usize;
    /// The same for ranks that share memory, and only for them.
    fn host_of(&self, rank: usize) -> usize;
    fn exchange_memory(&self) -> &ExchangeMemory;
    /// Opens `memory` to writes by whoever is given the key. The network keeps it until
    /// [`Self::conceal`], or else until the job ends.
    fn expose(&self, memory: &Arc<dyn Buffer>) -> Option<Exposure>;
    /// Only once no write to it can be under way.
    fn conceal(&self, exposure: Exposure);
    /// Never blocks. If the write fails, so does its collective.
    fn write(&self, rank: usize, write: RemoteWrite<'_>) -> Result<()>;
    /// Takes back a message's buffer.
    fn recycle(&self, _payload: Payload) {}
    fn watch(&self, rank: usize) -> Self::Watch;
    fn first_failure(&self, ranks: &[usize]) -> Option<Error>;
    /// Takes the next place in the team's order, for a collective that runs by its schedule.
    fn next_key(&self, communicator: &Communicator) -> Key {
        communicator.next_key()
    }
    /// Messages of this weight no longer wait for this rank to enter their collective.
    fn release_early(&self, _weight: usize) {}
    /// A collective is about to end with this error, perhaps on another member's word.
    fn note_failure(&self, _error: &Error) {}
}

/// One member's end of one collective. Its ranks are the team's.
#[derive(Clone)]
pub(crate) struct Collective<N> {
    pub network: N,
    pub communicator: Arc<Communicator>,
    pub key: Key,
    signature: Signature,
    fingerprint: u64,
    /// Added to the step of each tag, so that a schedule can run others one after another.
    phase: u32,
}

impl<N: Network> Collective<N> {
    /// Takes the next place in the team's order.
    #[inline(always)]
    pub fn new(network: N, communicator: &Arc<Communicator>, signature: Signature) -> Self {
        let key = network.next_key(communicator);
        Self::at(key, network, communicator, signature)
    }

    /// For a collective that has its place already.
    #[inline(always)]
    pub fn at(
        key: Key,
        network: N,
        communicator: &Arc<Communicator>,
        signature: Signature,
    ) -> Self {
        Self {
            network,
            communicator: communicator.clone(),
            key,
            signature,
            fingerprint: signature.fingerprint(),
            phase: 0,
        }
    }

    /// Starts `schedule`. Its result goes to `done`, on any thread and with no lock held.
    pub fn run<T, F>(
        self,
        schedule: impl FnOnce(Self) -> F + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) where
        F: Future<Output = Result<T>> + Send,
    {
        let (network, key) = (self.network.clone(), self.key);
        let task = Box::pin(async move {
            let result = match self.enter() {
                Ok(_watches) => schedule(self.clone()).await,
                Err(error) => {
                    drop(schedule);
                    Err(error)
                }
            };
            self.leave(result.as_ref().err());
            done(result);
        });
        network.matching().advance(key, task);
    }

    /// As [`Self::run`], for a schedule that works in place. After an error `data` comes back too,
    /// unless the network may still touch it.
    pub fn run_in_place<T: Pod + Send + Sync, F>(
        self,
        data: Vec<T>,
        schedule: impl FnOnce(Self, Arc<dyn Buffer>) -> F + Send + 'static,
        done: impl FnOnce(Result<Vec<T>, Salvage>) + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send,
    {
        let buffer = OwnedBuffer::share(data);
        let lent = buffer.clone();
        self.run(
            move |it| schedule(it, lent),
            move |result| {
                done(match (result, reclaim::<T>(buffer)) {
                    (Err(error), Ok(data)) => Err(Salvage::new(error, data)),
                    (result, data) => result.and(data).map_err(Salvage::from),
                });
            },
        );
    }

    fn enter(&self) -> Result<Vec<N::Watch>> {
        let members = &self.communicator.members;
        let matching = self.network.matching();
        let (early, entered) = matching.enter(self.key, &self.communicator, self.signature);
        if early > 0 {
            self.network.release_early(early);
        }
        entered?;
        if let Some(error) = self.network.first_failure(members) {
            return Err(error);
        }
        let watch = |rank| self.network.watch(self.job_rank(rank));
        Ok(self.hierarchy().edges().neighbours().map(watch).collect())
    }

    fn leave(&self, error: Option<&Error>) {
        self.network.matching().leave(self.key, error.is_none());
        if let Some(error) = error.filter(|&error| *error != Error::Finished) {
            self.network.note_failure(error);
            let abort = Abort::encode(error, self.job_rank(self.rank()));
            let told: Vec<_> = match self.hierarchy().is_mesh() {
                true => (0..self.size()).filter(|&it| it != self.rank()).collect(),
                false => self.hierarchy().edges().neighbours().collect(),
            };
            for rank in told {
                // One that cannot be told is watching this rank, and finds out.
                _ = self.post(rank, Tag::ABORT, &abort);
            }
        }
    }

    pub fn signature(&self) -> Signature {
        self.signature
    }

    pub fn rank(&self) -> usize {
        self.communicator.rank
    }

    pub fn size(&self) -> usize {
        self.communicator.members.len()
    }

    pub fn job_rank(&self, rank: usize) -> usize {
        self.communicator.members[rank]
    }

    #[inline]
    pub(super) fn hierarchy(&self) -> &Hierarchy {
        self.communicator
            .hierarchy(|rank| self.network.host_of(rank))
    }

    /// For a schedule that follows another. Its tags are its own, and all members have entered.
    pub fn next_phase(&self) -> Self {
        Self {
            phase: self.phase + PHASE,
            ..self.clone()
        }
    }

    pub fn is_first_phase(&self) -> bool {
        self.phase == 0
    }

    /// A received tag, as it was given to [`Self::post`] if that was in this phase.
    pub fn within_phase(&self, tag: Tag) -> Tag {
        let step = tag.step.wrapping_sub(self.phase);
        Tag { step, ..tag }
    }

    /// Whether another member is known to have entered something else.
    pub fn has_met_mismatch(&self) -> bool {
        self.network.matching().has_met_mismatch(self.key)
    }

    /// Refuses data that no member with this signature would send.
    pub fn expect(&self, well_formed: bool) -> Result<()> {
        well_formed.then_some(()).ok_or_else(|| self.malformed())
    }

    pub fn malformed(&self) -> Error {
        let (rank, call) = (self.job_rank(self.rank()), self.signature);
        Error::Mismatch(format!("rank {rank} received malformed data in {call}"))
    }

    pub fn envelope(&self, mut tag: Tag) -> [u64; 4] {
        tag.step += if tag.step < PHASE { self.phase } else { 0 };
        let (key, fingerprint) = (self.key, self.fingerprint);
        Envelope {
            key,
            fingerprint,
            tag,
        }
        .encode()
    }

    /// Sends one message, even if `data` is empty.
    pub fn post(&self, to: usize, tag: Tag, data: &[u8]) -> Result<()> {
        self.post_to_job_rank(self.job_rank(to), tag, data)
    }

    fn post_to_job_rank(&self, to: usize, tag: Tag, data: &[u8]) -> Result<()> {
        match self.network.send(to, self.envelope(tag), data) {
            // The next wait reports it. If none is left, the others should still get the result.
            Err(error) if error.failed_rank().is_some() => Ok(()),
            sent => sent,
        }
    }

    /// What `from` gave to [`Self::post`]. Only a neighbour in the tree is watched meanwhile.
    pub async fn fetch(&self, from: usize, tag: Tag) -> Result<Payload> {
        let wanted = (self.job_rank(from), tag);
        let is_wanted = |it: &Delivered| (it.from, self.within_phase(it.envelope.tag)) == wanted;
        Ok(self.fetch_where(is_wanted).await?.data)
    }

    /// As [`Self::fetch`], for any member.
    pub async fn fetch_watching(&self, from: usize, tag: Tag) -> Result<Payload> {
        let _watch = self.network.watch(self.job_rank(from));
        self.fetch(from, tag).await
    }

    /// The first message that `is_wanted`. Any message of another collective ends the wait too.
    pub(super) async fn fetch_where(
        &self,
        is_wanted: impl Fn(&Delivered) -> bool,
    ) -> Result<Delivered> {
        let matching = self.network.matching();
        let is_mismatch = |message: &Delivered| message.envelope.tag == Tag::MISMATCH;
        let is_foreign = |message: &Delivered| message.envelope.fingerprint != self.fingerprint;
        let ends_wait = |it: &Delivered| is_foreign(it) || is_mismatch(it) || is_wanted(it);
        let mut message = poll_fn(|_| matching.take(self.key, ends_wait)).await?;
        if !is_mismatch(&message) && !is_foreign(&message) {
            return Ok(message);
        }
        matching.note_mismatch(self.key);
        if !is_mismatch(&message) {
            // Only the sender can say what it entered. It answers with an error that names both.
            self.post_to_job_rank(
                message.from,
                Tag::MISMATCH,
                self.signature.to_string().as_bytes(),
            )?;
            message = poll_fn(|_| matching.take(self.key, is_mismatch)).await?;
        }
        let mut sides = [
            (self.job_rank(self.rank()), self.signature.to_string()),
            (message.from, String::from_utf8_lossy(&message.data).into()),
        ];
        sides.sort();
        let [(first, first_call), (second, second_call)] = sides;
        Err(Error::Mismatch(format!(
            "rank {first} entered {first_call} where rank {second} entered {second_call}"
        )))
    }
}
