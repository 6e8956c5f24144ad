//! Which ranks have failed, who depends on which, and spreading the news.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

use crossbeam_utils::CachePadded;

use super::{Core, locked};
use crate::bootstrap::UnreachableReport;
use crate::{Error, Result};
use farside_common::error;

pub(super) struct Failures {
    any: AtomicBool,
    first: OnceLock<usize>,
    by_rank: Mutex<HashMap<usize, Error>>,
    pub complaint: Mutex<Option<UnreachableReport>>,
    /// By rank: how many waits depend on it.
    pub watchers: Vec<AtomicU32>,
    /// How many waits name no rank.
    pub watchers_of_any: CachePadded<AtomicU32>,
    /// A loop on `poll` is such a wait too.
    pub was_polled: CachePadded<AtomicBool>,
}

impl Failures {
    pub fn new(ranks: usize) -> Self {
        Self {
            any: AtomicBool::new(false),
            first: OnceLock::new(),
            by_rank: Mutex::default(),
            complaint: Mutex::default(),
            watchers: (0..ranks).map(|_| AtomicU32::new(0)).collect(),
            watchers_of_any: CachePadded::default(),
            was_polled: CachePadded::default(),
        }
    }
}

/// While it lives, the watchdog minds the silence of a rank, or of any.
pub(crate) struct Watch(&'static AtomicU32);

impl Watch {
    fn new(count: &'static AtomicU32) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Core {
    pub fn watch(&'static self, rank: usize) -> Watch {
        Watch::new(&self.failures.watchers[rank])
    }

    pub(super) fn watch_any(&'static self) -> Watch {
        Watch::new(&self.failures.watchers_of_any)
    }

    #[inline]
    pub fn has_failures(&self) -> bool {
        self.failures.any.load(SeqCst)
    }

    #[inline(always)]
    pub fn failure(&self, rank: usize) -> Option<Error> {
        self.has_failures().then(|| self.look_up_failure(rank))?
    }

    #[cold]
    fn look_up_failure(&self, rank: usize) -> Option<Error> {
        locked(&self.failures.by_rank).get(&rank).cloned()
    }

    /// Whether something that depends on `rank` can still succeed.
    #[inline(always)]
    pub(super) fn check_peer(&self, rank: usize) -> Result<()> {
        if self.is_sound() {
            return Ok(());
        }
        self.failure(rank)
            .or(self.is_finished().then_some(Error::Finished))
            .map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn is_sound(&self) -> bool {
        !self.has_failures() && !self.is_finished()
    }

    /// Whether something that may depend on any rank can still succeed.
    #[inline(always)]
    pub(super) fn check_job(&self) -> Result<()> {
        if self.is_sound() {
            return Ok(());
        }
        let first = self.failures.first.get();
        self.check_peer(first.copied().unwrap_or(self.directory.rank))
    }

    #[inline(always)]
    pub(super) fn check_polled(&self) -> Result<()> {
        if !self.failures.was_polled.load(Relaxed) {
            self.failures.was_polled.store(true, Relaxed);
        }
        self.check_job()
    }

    pub(super) fn lost(&self, rank: usize, cause: String) -> Error {
        error::lost(rank, self.directory.place(rank).host, cause)
    }

    /// Call before the program can see `error`, on which it may exit.
    pub fn tell_launcher(&self, error: &Error) {
        if let Error::Unreachable { rank, .. } = error {
            let mut complaint = locked(&self.failures.complaint);
            if let Some(complaint) = complaint.take() {
                complaint.send(*rank);
            }
        }
    }

    /// Fails everything that depends on `rank`. The first error stands, unless a death explains it.
    pub(super) fn fail_rank(&self, rank: usize, error: Error) {
        self.tell_launcher(&error);
        {
            let mut by_rank = locked(&self.failures.by_rank);
            match (by_rank.get(&rank), &error) {
                (None, _) | (Some(Error::Unreachable { .. }), Error::Lost { .. }) => {}
                _ => return,
            }
            by_rank.insert(rank, error.clone());
        }
        tracing::warn!(%error, "a rank has failed");
        self.failures.first.get_or_init(|| rank);
        self.failures.any.store(true, SeqCst);
        for lane in &self.lanes {
            let mut state = lane.lock();
            for link in 0..state.links.len() {
                if state.links[link].rank == rank {
                    state.fail_link(link, &error);
                }
            }
        }
        self.leave_board();
        self.collectives.rank_failed(rank, &error);
        self.fail_signalled(&error);
        self.conditions.wake_all();
    }
}
