//! Waiting for a word of this rank's memory to be signalled, or to change.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use farside_common::locked;

use crate::fault::{Dependence, Failures, WaitInfo, Watch};
use crate::lane::{Lanes, OperationInfo, Promise, Region, Request, Site, Verb};
use crate::{Error, Result};

/// Waits whose handles are gone are cleared out each time that the waits have doubled, from this many.
const FIRST_SWEEP: usize = 1024;

/// What ends a wait for a word.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Until {
    /// A signal has raised it to this.
    Signalled(u64),
    /// It is no longer this. Nothing announces that, so it is looked at on a timer.
    ChangedFrom(u64),
}

impl Until {
    #[inline]
    pub fn holds(self, value: u64) -> bool {
        match self {
            Self::Signalled(at_least) => value >= at_least,
            Self::ChangedFrom(old) => value != old,
        }
    }
}

struct WordWait {
    promise: Promise<u64>,
    dependence: Dependence,
    site: Site,
    /// Ticks of the failure detector for which the rank that it depends on has been [absent](Failures::absence).
    ticks: u32,
    _watches: Vec<Watch>,
}

/// The word's index, the condition and a serial number. So a signal finds its own waits at once.
type WaitKey = (usize, Until, u64);

#[derive(Default)]
struct WordWaits {
    for_signals: BTreeMap<WaitKey, WordWait>,
    for_changes: BTreeMap<WaitKey, WordWait>,
    added: u64,
    after_sweep: usize,
    has_timer: bool,
}

impl WordWaits {
    fn len(&self) -> usize {
        self.for_signals.len() + self.for_changes.len()
    }

    fn of(&mut self, until: Until) -> &mut BTreeMap<WaitKey, WordWait> {
        match until {
            Until::Signalled(_) => &mut self.for_signals,
            Until::ChangedFrom(_) => &mut self.for_changes,
        }
    }
}

/// The waits on one region of `u64`.
pub(crate) struct Signals {
    region: Arc<Region>,
    waits: Mutex<WordWaits>,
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

    /// Starts a request that ends with the word at `index`.
    #[track_caller]
    pub fn wait(
        &self,
        (lanes, failures): (&impl Lanes, &'static Failures),
        (index, until): (usize, Until),
        dependence: Dependence,
    ) -> Request {
        let operation = OperationInfo::new(Verb::Promised, 0);
        let promise = Promise::new(lanes, lanes.current(), operation, true);
        let request = promise.request();
        let wait = WordWait {
            promise,
            site: operation.site,
            ticks: 0,
            _watches: failures.watch_all(&dependence),
            dependence: dependence.clone(),
        };
        let mut waits = locked(&self.waits);
        waits.added += 1;
        let key = (index, until, waits.added);
        waits.of(until).insert(key, wait);
        self.region.set_awaited(!waits.for_signals.is_empty());
        let is_sweep_due = waits.len() >= FIRST_SWEEP.max(2 * waits.after_sweep);
        drop(waits);
        if is_sweep_due {
            self.sweep(lanes);
        }
        // Whatever happened since the caller looked may not have seen this wait.
        let health = (self.region.check()).and_then(|()| failures.check_all(&dependence));
        if let Some(result) = self.outcome(&key, health.err()) {
            let wait = locked(&self.waits).of(until).remove(&key);
            wait.into_iter()
                .for_each(|it| it.promise.fulfil(lanes, result.clone()));
        }
        request
    }

    /// A wait whose condition holds ends well, even if there is a `failure`.
    fn outcome(&self, &(index, until, _): &WaitKey, failure: Option<Error>) -> Option<Result<u64>> {
        let value = self.load(index);
        until.holds(value).then_some(Ok(value)).or(failure.map(Err))
    }

    /// Ends the waits that the word at `index` is high enough for.
    pub fn wake(&self, lanes: &impl Lanes, index: usize) {
        loop {
            let (mut waits, value) = (locked(&self.waits), self.load(index));
            let due = (index, Until::Signalled(0), 0)..=(index, Until::Signalled(value), u64::MAX);
            let first = waits.for_signals.range(due).next().map(|(key, _)| *key);
            let wait = first.and_then(|key| waits.for_signals.remove(&key));
            self.region.set_awaited(!waits.for_signals.is_empty());
            drop(waits);
            match wait {
                Some(wait) => wait.promise.fulfil(lanes, Ok::<_, Error>(value)),
                None => return,
            }
        }
    }

    /// Says whether the caller must start to call [`Self::look_for_changes`] on a timer.
    pub fn claim_timer(&self) -> bool {
        !std::mem::replace(&mut locked(&self.waits).has_timer, true)
    }

    /// Ends the waits whose word has changed, and says whether any are left.
    pub fn look_for_changes(&self, lanes: &impl Lanes) -> bool {
        self.end_waits(lanes, false, |key, wait| {
            (self.outcome(key, None)).or_else(|| (!wait.promise.is_wanted(lanes)).then_some(Ok(0)))
        });
        let mut waits = locked(&self.waits);
        waits.has_timer = !waits.for_changes.is_empty();
        waits.has_timer
    }

    pub fn sweep(&self, lanes: &impl Lanes) {
        self.end_waits(lanes, true, |_, it| {
            (!it.promise.is_wanted(lanes)).then_some(Ok(0))
        });
        let mut waits = locked(&self.waits);
        waits.after_sweep = waits.len();
    }

    /// Ends the waits for which `failure` gives an error.
    pub fn fail(&self, lanes: &impl Lanes, failure: impl Fn(&Dependence) -> Option<Error>) {
        self.end_waits(lanes, true, |key, it| {
            self.outcome(key, Some(failure(&it.dependence)?))
        });
    }

    /// A tick has passed. Ends the waits on a rank that has been absent for too long.
    pub fn age(&self, lanes: &impl Lanes, failures: &Failures) {
        self.end_waits(lanes, true, |key, wait| {
            let (error, ticks) = failures.absence_within(&wait.dependence)?;
            wait.ticks += 1;
            (wait.ticks > ticks).then(|| self.outcome(key, Some(error)))?
        });
    }

    /// Ends the waits that `result` has one for: those for changes, and perhaps `signals_too`.
    fn end_waits(
        &self,
        lanes: &impl Lanes,
        signals_too: bool,
        result: impl Fn(&WaitKey, &mut WordWait) -> Option<Result<u64>>,
    ) {
        let mut guard = locked(&self.waits);
        let waits = &mut *guard;
        let signals = signals_too.then_some(&mut waits.for_signals);
        let mut ended = Vec::new();
        for all in signals.into_iter().chain([&mut waits.for_changes]) {
            let due = all
                .iter_mut()
                .filter_map(|(key, it)| Some((*key, result(key, it)?)));
            let due: Vec<_> = due.collect();
            ended.extend((due.into_iter()).filter_map(|(key, it)| Some((all.remove(&key)?, it))));
        }
        self.region.set_awaited(!waits.for_signals.is_empty());
        drop(guard);
        (ended.into_iter()).for_each(|(wait, result)| wait.promise.fulfil(lanes, result));
    }

    /// One for each line of the program that waits here, which tells of its lowest word.
    pub fn waits(&self) -> Vec<WaitInfo> {
        let (waits, mut by_site) = (locked(&self.waits), BTreeMap::new());
        for (&(index, until, serial), wait) in waits.for_signals.iter().chain(&waits.for_changes) {
            let value = self.load(index);
            let describe = || describe((index, until), value, wait);
            let markers = &mut by_site.entry(wait.site).or_insert_with(describe).markers;
            markers.push([self.region.id(), serial, value]);
        }
        by_site.into_values().collect()
    }
}

fn describe((index, until): (usize, Until), value: u64, wait: &WordWait) -> WaitInfo {
    let from = match wait.dependence {
        Dependence::Rank(rank) => format!(" from rank {rank}"),
        _ => String::new(),
    };
    let (what, detail) = match until {
        Until::Signalled(count) => (
            format!("signal {count} on word {index}{from}"),
            match value >= count {
                true => format!("the word is {value}, but no `put_signal` has raised it"),
                false => format!("the word is {value}"),
            },
        ),
        Until::ChangedFrom(old) => (
            format!("a change of word {index} from {old}"),
            String::new(),
        ),
    };
    WaitInfo {
        what,
        site: wait.site,
        detail,
        markers: Vec::new(),
    }
}
