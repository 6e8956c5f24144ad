//! What is known to have failed, which waits depend on which ranks, and the failure detector.

mod detector;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

use crossbeam_utils::CachePadded;
use farside_common::locked;

pub(crate) use detector::Detector;

use crate::{Error, Result};

pub(crate) struct Failures {
    has_any: AtomicBool,
    is_finished: AtomicBool,
    first: OnceLock<usize>,
    by_rank: Mutex<BTreeMap<usize, Error>>,
    /// By rank: how many waits depend on it.
    watchers: Vec<AtomicU32>,
    /// How many waits name no rank.
    watchers_of_any: CachePadded<AtomicU32>,
    /// A loop on `poll` is such a wait too.
    was_polled: CachePadded<AtomicBool>,
}

/// While it lives, the failure detector probes a rank, or any.
pub(crate) struct Watch(&'static AtomicU32);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Failures {
    pub fn new(ranks: usize) -> Self {
        Self {
            has_any: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            first: OnceLock::new(),
            by_rank: Mutex::default(),
            watchers: (0..ranks).map(|_| AtomicU32::new(0)).collect(),
            watchers_of_any: CachePadded::default(),
            was_polled: CachePadded::default(),
        }
    }

    /// For a wait that depends on `rank`, or without one on any.
    pub fn watch(&'static self, rank: Option<usize>) -> Watch {
        let count = rank.map_or(&*self.watchers_of_any, |rank| &self.watchers[rank]);
        count.fetch_add(1, Relaxed);
        Watch(count)
    }

    /// Watches any rank for one tick.
    #[inline(always)]
    pub fn note_poll(&self) {
        if !self.was_polled.load(Relaxed) {
            self.was_polled.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<Error> {
        self.has_any().then(|| self.look_up(rank))?
    }

    #[cold]
    fn look_up(&self, rank: usize) -> Option<Error> {
        locked(&self.by_rank).get(&rank).cloned()
    }

    /// Whether something that depends on `rank`, or without one on any, can still succeed.
    #[inline(always)]
    pub fn check(&self, rank: Option<usize>) -> Result<()> {
        if !self.has_any() && !self.is_finished() {
            return Ok(());
        }
        let rank = rank.or_else(|| self.first.get().copied());
        let failure = rank.and_then(|rank| self.get(rank));
        (failure.or(self.is_finished().then_some(Error::Finished))).map_or(Ok(()), Err)
    }

    /// Says whether it is news. The first error stands, unless a death explains it.
    pub fn record(&self, rank: usize, error: &Error) -> bool {
        let mut by_rank = locked(&self.by_rank);
        match (by_rank.get(&rank), error) {
            (None, _) | (Some(Error::Unreachable { .. }), Error::Lost { .. }) => {}
            _ => return false,
        }
        by_rank.insert(rank, error.clone());
        self.first.get_or_init(|| rank);
        self.has_any.store(true, SeqCst);
        true
    }

    /// This rank has left the job, so that nothing can succeed any more.
    pub fn finish(&self) {
        self.is_finished.store(true, SeqCst);
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(SeqCst)
    }
}
