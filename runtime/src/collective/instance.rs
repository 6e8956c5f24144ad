//! One collective as its schedule sees it, and how a failure reaches every member.
//!
//! Every member watches its neighbours in the team's [`Tree`] from start to end, and tells
//! them when it fails. So the news crosses each edge of the tree, or else both ends of that edge
//! notice for themselves. A neighbour that has not entered passes nothing on, so a collective that
//! lasts also has its [roll called](super::RollCalls).

use std::future::poll_fn;
use std::sync::Arc;

use super::communicator::Communicator;
use super::mailbox::{Delivered, Mailbox};
use super::schedule::Tree;
use super::signature::Signature;
use super::wire::{Abort, Envelope, Key, Tag};
use crate::protocol::fragments::Payload;
use crate::{Error, Result};

/// What collectives need of the runtime. Its ranks are the job's.
pub(crate) trait Network: Clone + Send + Sync + 'static {
    /// Up to this many bytes, fewer steps matter more than fewer bytes.
    const SMALL: usize = 32 << 10;

    /// While it is held, that rank's silence is noticed.
    type Watch: Send;

    fn mailbox(&self) -> &Mailbox;
    /// Reliable and unordered. Never blocks.
    fn send(&self, rank: usize, envelope: [u64; 4], data: &[u8]) -> Result<()>;
    /// The most data that reaches `rank` in one packet.
    fn largest_piece(&self, rank: usize) -> usize;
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
                Err(error) => Err(error),
            };
            self.leave(result.as_ref().err());
            done(result);
        });
        network.mailbox().advance(key, task);
    }

    fn enter(&self) -> Result<Vec<N::Watch>> {
        let members = &self.communicator.members;
        let mailbox = self.network.mailbox();
        let (early, entered) = mailbox.enter(self.key, &self.communicator, self.signature);
        if early > 0 {
            self.network.release_early(early);
        }
        entered?;
        if let Some(error) = self.network.first_failure(members) {
            return Err(error);
        }
        let watch = |rank| self.network.watch(self.job_rank(rank));
        Ok(self.tree().neighbours().map(watch).collect())
    }

    fn leave(&self, error: Option<&Error>) {
        self.network.mailbox().leave(self.key, error.is_none());
        if let Some(error) = error.filter(|&error| *error != Error::Finished) {
            self.network.note_failure(error);
            let abort = Abort::encode(error, self.job_rank(self.rank()));
            for neighbour in self.tree().neighbours() {
                // One that cannot be told is watching this rank, and finds out.
                _ = self.post(neighbour, Tag::ABORT, &abort);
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

    pub fn tree(&self) -> Tree {
        Tree::new(self.rank(), self.size())
    }

    /// The same members, with an order of their own.
    pub fn duplicate(&self) -> Communicator {
        Communicator::made_by(self.key, 0, self.communicator.members.clone(), self.rank())
    }

    /// Refuses data that no member with this signature would send.
    pub fn expect(&self, well_formed: bool) -> Result<()> {
        well_formed.then_some(()).ok_or_else(|| self.malformed())
    }

    pub fn malformed(&self) -> Error {
        let (rank, call) = (self.job_rank(self.rank()), self.signature);
        Error::Mismatch(format!("rank {rank} received malformed data in {call}"))
    }

    /// Sends one message, even if `data` is empty.
    pub fn post(&self, to: usize, tag: Tag, data: &[u8]) -> Result<()> {
        let envelope = Envelope {
            key: self.key,
            fingerprint: self.fingerprint,
            tag,
        };
        let to = self.job_rank(to);
        match self.network.send(to, envelope.encode(), data) {
            // The next wait reports it. If none is left, the others should still get the result.
            Err(error) if error.failed_rank().is_some() => Ok(()),
            sent => sent,
        }
    }

    /// What `from` gave to [`Self::post`]. Only a neighbour in the tree is watched meanwhile.
    pub async fn fetch(&self, from: usize, tag: Tag) -> Result<Payload> {
        let sender = self.job_rank(from);
        let mailbox = self.network.mailbox();
        let is_mismatch = |message: &Delivered| message.envelope.tag == Tag::MISMATCH;
        let wanted = |message: &Delivered| {
            (message.from, message.envelope.tag) == (sender, tag) || is_mismatch(message)
        };
        let mut message = poll_fn(|_| mailbox.take(self.key, wanted)).await?;
        if !is_mismatch(&message) {
            if message.envelope.fingerprint == self.fingerprint {
                return Ok(message.data);
            }
            // Only the sender can say what it entered. It answers with an error that names both.
            self.post(from, Tag::MISMATCH, self.signature.to_string().as_bytes())?;
            message = poll_fn(|_| mailbox.take(self.key, is_mismatch)).await?;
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
