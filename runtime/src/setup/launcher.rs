//! What a started rank still asks of its launcher: peers' addresses, and the steps of the finish.

use std::sync::mpsc::Sender;

use serde::{Deserialize, Serialize};

use super::Scope;
use super::exchange::Exchange;
use crate::Result;
use crate::bootstrap::FailureNotices;

/// What a peer needs in order to reach one lane.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Address {
    /// For error messages.
    pub description: String,
    pub local: Vec<u8>,
    pub remote: Vec<u8>,
}

impl Address {
    pub fn within(&self, scope: Scope) -> &[u8] {
        match scope {
            Scope::Remote => &self.remote,
            Scope::Own | Scope::Local => &self.local,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("bytes and strings always serialise")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

pub(crate) type OnAnswer = Box<dyn FnOnce(Result<()>) + Send>;

/// Work for the one thread that owns the [`LauncherClient`].
pub(crate) enum LauncherRequest {
    Lookup(usize),
    Fence(OnAnswer),
    /// With this rank's value.
    AllGather(Vec<u8>, Sender<Result<Vec<Vec<u8>>>>),
    /// With the job's exit status.
    Abort(i32, OnAnswer),
    Finalize(OnAnswer),
}

/// Every call waits for the launcher's answer.
pub(crate) struct LauncherClient(pub(super) Exchange);

impl LauncherClient {
    /// By lane.
    pub fn addresses(&mut self, rank: usize) -> Result<Vec<Address>> {
        self.0.get(rank, super::ADDRESSES)
    }

    /// Every rank's words, in order. An error on one is an error on all, who then leave the job.
    pub fn gather(&mut self, step: &str, mine: Result<Vec<u64>>) -> Result<Vec<u64>> {
        let all = self.0.agree(step, mine, |_, parts| Ok(parts.concat()));
        all.inspect_err(|_| drop(self.finalize()))
    }

    /// Every rank's value, in order. `serial` counts these calls.
    pub fn all_gather(&mut self, serial: usize, mine: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        (self.0).agree(&format!("values-{serial}"), Ok(mine), |_, all| Ok(all))
    }

    /// A barrier through the launcher.
    pub fn fence(&mut self) -> Result<()> {
        self.0.bootstrap.barrier()
    }

    pub fn abort(&mut self, status: i32) -> Result<()> {
        self.0.bootstrap.abort(status)
    }

    pub fn finalize(&mut self) -> Result<()> {
        self.0.bootstrap.finalize()
    }

    pub fn take_failure_notices(&mut self) -> Option<FailureNotices> {
        self.0.bootstrap.take_failure_notices()
    }
}
