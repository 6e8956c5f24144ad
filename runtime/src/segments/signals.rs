//! Waiting for a word of this rank's memory to be signalled.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use farside_common::locked;

use crate::fault::{Failures, Watch};
use crate::lane::{Lanes, Promise, Region, Request};
use crate::{Error, Result};

/// Waits whose handles are gone are cleared out each time that this many more have come.
const SWEEP: usize = 1024;

struct SignalWait {
    index: usize,
    at_least: u64,
    promise: Promise<u64>,
    _watch: Watch,
}

/// The waits on one region of `u64`.
pub(crate) struct Signals {
    region: Arc<Region>,
    waits: Mutex<Vec<SignalWait>>,
}

impl Signals {
    pub(super) fn new(region: Arc<Region>) -> Self {
        Self {
            region,
            waits: Mutex::default(),
        }
    }

    pub fn region(&self) -> &Arc<Region> {
        &self.region
    }

    /// `index` must be in the region.
    #[inline]
    pub fn load(&self, index: usize) -> u64 {
        let word = self.region.span().part(8 * index, 8).word();
        word.expect("a segment of words is aligned").load(SeqCst)
    }

    /// Starts a request that ends with the word at `index`, once a signal raises it to `at_least`.
    pub fn wait(
        &self,
        lanes: &impl Lanes,
        failures: &'static Failures,
        (index, at_least): (usize, u64),
    ) -> Request {
        let promise = Promise::new(lanes, lanes.current(), true);
        let request = promise.request();
        let mut waits = locked(&self.waits);
        waits.push(SignalWait {
            index,
            at_least,
            promise,
            _watch: failures.watch(None),
        });
        self.region.set_awaited(true);
        let is_sweep_due = waits.len().is_multiple_of(SWEEP);
        drop(waits);
        if is_sweep_due {
            self.end_waits(lanes, |it| (!it.promise.is_wanted(lanes)).then_some(Ok(0)));
        }
        // Whatever happened since the caller looked may not have seen this wait.
        match self.region.check().and_then(|()| failures.check(None)) {
            Ok(()) => self.wake(lanes),
            Err(error) => self.fail(lanes, &error),
        }
        request
    }

    /// Ends the waits whose word is high enough.
    pub fn wake(&self, lanes: &impl Lanes) {
        self.end_waits(lanes, |wait| {
            let value = self.load(wait.index);
            (value >= wait.at_least).then_some(Ok(value))
        });
    }

    /// Ends those too, and the others with `error`.
    pub fn fail(&self, lanes: &impl Lanes, error: &Error) {
        self.wake(lanes);
        self.end_waits(lanes, |_| Some(Err(error.clone())));
    }

    fn end_waits(&self, lanes: &impl Lanes, result: impl Fn(&SignalWait) -> Option<Result<u64>>) {
        loop {
            let mut waits = locked(&self.waits);
            let mut each = waits.iter().enumerate();
            let Some((place, result)) = each.find_map(|(at, wait)| Some((at, result(wait)?)))
            else {
                return;
            };
            let wait = waits.swap_remove(place);
            self.region.set_awaited(!waits.is_empty());
            drop(waits);
            wait.promise.fulfil(lanes, result);
        }
    }
}
