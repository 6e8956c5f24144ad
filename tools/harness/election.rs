//! Elects the rank that writes the results, and collects each rank's interface for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use farside::{Builder, Error, Job, Rpc};

use crate::run::lock;

/// The ranks that keep the results: rank 0 writes them, and rank 1 does if rank 0 dies.
pub const RESULT_WRITERS: [usize; 2] = [0, 1];

const INTERFACE: Rpc<Option<String>, ()> = Rpc::new("harness.interface");
const CLAIM: Rpc<(), ()> = Rpc::new("harness.claim");

/// How long results wait for a rank that may be cut off. Well within a launcher's grace period.
const PEER_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct WriterElection {
    interfaces: Mutex<HashMap<usize, Option<String>>>,
    /// Set when the choice of writer is no longer left to the rule of [`RESULT_WRITERS`].
    writes: Mutex<Option<bool>>,
}

impl WriterElection {
    pub(crate) fn listen(self: &Arc<Self>, builder: Builder) -> Builder {
        let (for_interface, for_claim) = (Arc::clone(self), Arc::clone(self));
        builder
            .on(INTERFACE, move |context, name| {
                lock(&for_interface.interfaces).insert(context.sender(), name);
            })
            .on(CLAIM, move |_, ()| for_claim.set_writer(false))
    }

    /// Sends the possible writers this rank's interface. A collective would fail on a cut link.
    pub(crate) fn send_interface(&self, job: &Job) {
        let interface = &job.info().interface;
        lock(&self.interfaces).insert(job.rank(), interface.clone());
        for writer in RESULT_WRITERS {
            if writer != job.rank() && writer < job.size() {
                drop(job.send(writer, INTERFACE, interface));
            }
        }
    }

    /// Gives interfaces that are still on their way a moment to arrive.
    pub(crate) fn await_interfaces(&self, job: &Job) {
        let deadline = Instant::now() + PEER_WAIT;
        for rank in 0..job.size() {
            while !lock(&self.interfaces).contains_key(&rank)
                && job.failure(rank).is_none()
                && Instant::now() < deadline
            {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Each rank's interface, as far as known.
    pub(crate) fn interfaces(&self, ranks: usize) -> Vec<Option<String>> {
        let known = lock(&self.interfaces);
        (0..ranks)
            .map(|rank| known.get(&rank).cloned().flatten())
            .collect()
    }

    pub(crate) fn set_writer(&self, writes: bool) {
        *lock(&self.writes) = Some(writes);
    }

    pub(crate) fn is_writer(&self, job: &Job) -> bool {
        let chosen = *lock(&self.writes);
        chosen.unwrap_or_else(|| match job.rank() {
            0 => true,
            1 => matches!(job.failure(0), Some(Error::Lost { .. })),
            _ => false,
        })
    }

    /// Before rank 0 leaves early: keeps rank 1 from writing the results a second time.
    pub(crate) fn claim_results(job: &Job) {
        if job.rank() == 0 && job.size() > 1 {
            // If rank 1 cannot be reached it is probably the reason for leaving.
            let _ = job.call(1, CLAIM, &()).wait_timeout(PEER_WAIT);
        }
    }
}
