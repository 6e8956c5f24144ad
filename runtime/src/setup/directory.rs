//! What a started job knows about itself, and how it looks up the rest.

use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exchange::Exchange;
use super::layout::{Layout, Place};
use super::settings::WaitMode;
use crate::Result;
use crate::bootstrap::FailureNotices;
use farside_common::error;
use farside_common::locked;

/// The network and the settings that this rank runs with.
///
/// The first four are `None` in a job that needs no libfabric: one rank, or ranks that all share
/// memory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The provider, as libfabric names it.
    pub provider: Option<String>,
    /// The release of libfabric.
    pub libfabric: Option<String>,
    /// The interface or adapter that this rank listens on.
    pub interface: Option<String>,
    /// Its IP address there, or the adapter's name if it has none.
    pub address: Option<String>,
    /// Whether ranks on one host use shared memory.
    pub shm: bool,
    /// What waiting threads do.
    pub wait: WaitMode,
    /// How many threads can use the network at once without sharing a lock.
    pub lanes: usize,
    /// Whether small operations may share a packet.
    pub coalesce: bool,
    /// How long a silent peer has before it counts as unreachable.
    pub peer_timeout: Duration,
    /// How many packets may be in flight to one peer.
    pub credits: usize,
}

/// What others need in order to reach a rank.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    /// By lane. Empty without libfabric.
    pub addresses: Vec<Vec<u8>>,
    pub lanes: usize,
    /// For messages.
    pub address_text: String,
    pub shm: Vec<u8>,
}

pub(crate) struct Directory {
    pub rank: usize,
    pub size: usize,
    /// Random, and known only to this job's ranks and their launcher.
    pub key: u64,
    pub info: Info,
    /// This machine has more ranks than cores.
    pub crowded: bool,
    /// The ranks that share memory with this one, itself included, in order.
    pub neighbours: Vec<usize>,
    pub(super) layout: Layout,
    pub(super) cards: Vec<OnceLock<Box<Card>>>,
    pub(super) exchange: Mutex<Exchange>,
}

impl Directory {
    /// Asks the launcher the first time, which waits while another thread is in [`Self::fence`].
    pub(crate) fn card(&self, rank: usize) -> Result<&Card> {
        let size = self.size;
        let cached = self
            .cards
            .get(rank)
            .ok_or(error::no_such_rank(rank, size))?;
        if let Some(card) = cached.get() {
            return Ok(card);
        }
        let fetched = self.exchange().get(rank, "card")?;
        Ok(cached.get_or_init(|| fetched))
    }

    /// The card, if it has been fetched.
    pub(crate) fn known_card(&self, rank: usize) -> Option<&Card> {
        self.cards.get(rank)?.get().map(Box::as_ref)
    }

    /// `rank` must be in the job.
    pub(crate) fn place(&self, rank: usize) -> Place {
        self.layout.place(rank)
    }

    /// Every rank's words, in order. An error on one is an error on all, who then leave the job.
    pub(crate) fn gather_at_start(&self, step: &str, mine: Result<Vec<u64>>) -> Result<Vec<u64>> {
        let all = self
            .exchange()
            .agree(step, mine, |_, parts| Ok(parts.concat()));
        all.inspect_err(|_| drop(self.finalize()))
    }

    /// A barrier through the launcher.
    pub(crate) fn fence(&self) -> Result<()> {
        self.exchange().bootstrap.fence()
    }

    pub(crate) fn finalize(&self) -> Result<()> {
        self.exchange().bootstrap.finalize()
    }

    pub(crate) fn take_failure_notices(&self) -> Option<FailureNotices> {
        self.exchange().bootstrap.take_failure_notices()
    }

    fn exchange(&self) -> MutexGuard<'_, Exchange> {
        locked(&self.exchange)
    }
}
