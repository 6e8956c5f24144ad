//! What this rank waits for, in words, and the warning when a wait makes no progress.

use std::collections::{BTreeMap, HashMap};
use std::panic::Location;
use std::time::Duration;

use super::Runtime;
use super::control::ControlMessage;
use crate::collective::say_of;
use crate::fault::{WaitInfo, name_team};
use crate::lane::{Lanes, OperationInfo, Unfinished, Verb};
use crate::os::event::nanoseconds;

/// A wait is warned of once it has been the same for this many looks. Counting looks, not time,
/// means that a job which was suspended has not stalled.
const LOOKS: u32 = 8;

/// Asks who has entered the collectives that last, or if it `is_urgent` all that are unended.
pub(super) fn call_rolls(runtime: &'static Runtime, is_urgent: bool) {
    let unended = runtime.matching.unended();
    let questions = (runtime.roll_calls()).call(&unended, runtime.failures, is_urgent);
    for (rank, key) in questions {
        ControlMessage::RollCall(key).send(runtime, [rank]);
    }
}

/// One line for each wait. It names no rank of its own and no duration, so equal lines merge.
pub(super) fn report(runtime: &Runtime) -> Vec<String> {
    let line = |wait: &WaitInfo| match wait.markers.len() {
        0 | 1 => describe(runtime, wait),
        count => format!("{} ({count} waits)", describe(runtime, wait)),
    };
    let handlers = runtime.tasks.running().map(|(handler, count)| {
        let name = runtime.handlers.name(handler);
        format!("the async handler of {name} has not ended ({count} running)")
    });
    let mut lines: Vec<_> = waits(runtime).iter().map(line).chain(handlers).collect();
    lines.dedup();
    lines
}

/// Kept among the job's states.
pub(crate) struct SiteNames(pub fn(&Location<'_>) -> Option<&'static str>);

fn describe(runtime: &Runtime, wait: &WaitInfo) -> String {
    match (runtime.states.get()).and_then(|SiteNames(name)| name(wait.site)) {
        Some(name) => wait.describe(name),
        None => wait.describe(wait.site),
    }
}

fn waits(runtime: &Runtime) -> Vec<WaitInfo> {
    let mut waits = collectives(runtime);
    waits.extend(runtime.listed.all());
    waits.extend(runtime.shrinks.waits());
    waits.extend(runtime.progress.waits());
    for signals in runtime.segments.all_signals() {
        signals.sweep(&runtime.progress);
        waits.extend(signals.waits());
    }
    waits.extend(requests(runtime));
    waits
}

fn collectives(runtime: &Runtime) -> Vec<WaitInfo> {
    let (barriers, unended) = (
        runtime.progress.barriers().all(),
        runtime.matching.unended(),
    );
    let shared: Vec<_> = (barriers.iter().filter_map(|it| it.first_wait()))
        .map(|wait| WaitInfo {
            what: format!("{} on {}", wait.signature, name_team(&wait.members)),
            site: wait.signature.site(),
            detail: say_of(wait.absent, "not entered").unwrap_or_default(),
            markers: vec![[wait.key.team, wait.key.sequence, 0]],
        })
        .collect();
    let roll_calls = runtime.roll_calls();
    // One that has only begun, such as a wave of termination detection, is no part of a stall.
    let lasting = unended.iter().filter(|it| roll_calls.has_called(it.key));
    shared
        .into_iter()
        .chain(lasting.map(|it| roll_calls.describe(it)))
        .collect()
}

/// Those that one line started on one rank make one wait.
fn requests(runtime: &Runtime) -> Vec<WaitInfo> {
    let mut groups = BTreeMap::new();
    for lane in 0..runtime.progress.count() {
        runtime.progress.with(lane, |locked| {
            // A collective's own writes are part of its wait.
            let is_the_programs =
                |(_, it): &(_, Unfinished<'_>)| it.operation.verb != Verb::Promised;
            for (rank, request) in locked.unfinished().filter(is_the_programs) {
                let &OperationInfo {
                    verb,
                    handler,
                    site,
                    ..
                } = request.operation;
                let markers: &mut Vec<_> = groups.entry((site, verb, handler, rank)).or_default();
                let marker = [lane as u64, request.token.0, request.steps as u64];
                markers.extend(request.is_awaited.then_some(marker));
            }
        });
    }
    let describe = |((site, verb, handler, rank), markers): (_, Vec<_>)| {
        let name = || runtime.handlers.name(handler);
        let what = match verb {
            Verb::Request | Verb::Reply | Verb::Call => format!("{} to rank {rank}", name()),
            Verb::OneWay => format!("a send of {} to rank {rank}", name()),
            Verb::Put => format!("a put to rank {rank}"),
            Verb::Get => format!("a get from rank {rank}"),
            Verb::Atomic => format!("an atomic operation on rank {rank}"),
            Verb::Room | Verb::Promised => format!("room in the queue for rank {rank}"),
        };
        let detail = if markers.is_empty() {
            "it is unfinished, and nothing waits for it"
        } else {
            ""
        };
        WaitInfo {
            what,
            site,
            detail: detail.into(),
            markers,
        }
    };
    groups.into_iter().map(describe).collect()
}

pub(super) struct StallMonitor {
    /// 0 if there are no warnings.
    patience: Duration,
    due: u64,
    /// For how many looks each marker has been there.
    ages: HashMap<[u64; 3], u32>,
}

impl StallMonitor {
    pub fn new(patience: Duration, now: u64) -> Self {
        Self {
            patience,
            due: if patience.is_zero() { u64::MAX } else { now },
            ages: HashMap::new(),
        }
    }

    /// Returns when it is next due.
    pub fn step(&mut self, runtime: &'static Runtime, now: u64) -> u64 {
        if now < self.due {
            return self.due;
        }
        let period = (self.patience / LOOKS).max(Duration::from_millis(10));
        self.due = now.saturating_add(nanoseconds(period));
        call_rolls(runtime, true);
        let earlier = std::mem::take(&mut self.ages);
        for wait in waits(runtime) {
            let aged =
                |it: &[u64; 3]| (*it, earlier.get(it).map_or(0, |age| age.saturating_add(1)));
            let ages: Vec<_> = wait.markers.iter().map(aged).collect();
            if ages.iter().map(|(_, age)| *age).max() == Some(LOOKS) {
                let (patience, wait) = (
                    humantime::format_duration(self.patience),
                    describe(runtime, &wait),
                );
                (runtime.failures.warnings())
                    .print(&format!("no progress for {patience} in {wait}"));
            }
            self.ages.extend(ages);
        }
        self.due
    }
}
