//! Waiting for a word of this rank's memory to be signalled.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::region::Region;
use super::seat::Me;
use super::{Core, Promise, Symmetric, Watch, locked};
use crate::memory::Span;
use crate::{Error, Op, Result};

/// Waiters whose handles are gone are cleared out each time that this many more have come.
const SWEEP: usize = 1024;

struct Waiter {
    index: usize,
    at_least: u64,
    promise: Promise<u64>,
    _watch: Watch,
}

#[derive(Default)]
pub(super) struct Signals {
    is_awaited: AtomicBool,
    waiters: Mutex<Vec<Waiter>>,
}

impl Signals {
    /// Ask after adding to the word: a waiter says that it is there before it looks.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(SeqCst)
    }

    /// Removes and settles each waiter that `verdict` has a result for.
    fn settle(&self, verdict: impl Fn(&Waiter) -> Option<Result<u64>>) {
        loop {
            let mut waiters = locked(&self.waiters);
            let found = waiters
                .iter()
                .enumerate()
                .find_map(|(at, waiter)| Some((at, verdict(waiter)?)));
            let Some((place, result)) = found else {
                return;
            };
            let waiter = waiters.swap_remove(place);
            self.is_awaited.store(!waiters.is_empty(), SeqCst);
            drop(waiters);
            waiter.promise.fulfil(result);
        }
    }
}

impl Region {
    #[inline]
    pub(super) fn signal_word(&self, index: usize) -> &AtomicU64 {
        Span::word(self.span().part(8 * index, 8)).expect("a segment of words is aligned")
    }

    pub(super) fn wake_signalled(&self) {
        self.signals.settle(|waiter| {
            let value = self.signal_word(waiter.index).load(SeqCst);
            (value >= waiter.at_least).then_some(Ok(value))
        });
    }

    pub(super) fn fail_signalled(&self, error: &Error) {
        self.wake_signalled();
        self.signals.settle(|_| Some(Err(error.clone())));
    }
}

impl Symmetric {
    /// `index` must be in this segment of `u64`.
    pub fn signalled(&self, index: usize, at_least: u64) -> Result<Op<u64>> {
        let (core, region) = (self.core, &self.own);
        core.check_caller()?;
        region.check()?;
        let value = region.signal_word(index).load(SeqCst);
        if value >= at_least {
            return Ok(Op::done(value));
        }
        let (promise, op) = core.optional_promise(Me::with(|me| core.lane_of(me)));
        let mut waiters = locked(&region.signals.waiters);
        waiters.push(Waiter {
            index,
            at_least,
            promise,
            _watch: core.watch_any(),
        });
        region.signals.is_awaited.store(true, SeqCst);
        let is_crowded = waiters.len().is_multiple_of(SWEEP);
        drop(waiters);
        if is_crowded {
            region
                .signals
                .settle(|waiter| (!waiter.promise.is_wanted()).then_some(Ok(0)));
        }
        // Whatever happened since the first look may not have seen this waiter.
        match region.check().and_then(|()| core.check_job()) {
            Ok(()) => region.wake_signalled(),
            Err(error) => region.fail_signalled(&error),
        }
        Ok(op)
    }
}

impl Core {
    pub(super) fn fail_signalled(&self, error: &Error) {
        let regions = locked(&self.registry.regions).clone();
        regions
            .iter()
            .for_each(|region| region.fail_signalled(error));
    }
}
