//! The thread that notices failures, and sees `finish` through. It runs no handler and never waits
//! for the launcher, so it answers probes and keeps time whatever the other threads are stuck in.

use std::io::{self, Write};
use std::task::{Context, Waker};
use std::time::Duration;

use farside_common::limits;

use super::Runtime;
use super::finish::Finalization;
use super::stall::{self, StallMonitor};
use super::upkeep::Upkeep;
use crate::Error;
use crate::bootstrap::{FailureNotices, Notice};
use crate::fault::Detector;
use crate::os::event::{Descriptor, now};
use crate::progress::Service;

/// How often the finalization looks at the time.
const FINALIZATION_TICK: Duration = Duration::from_millis(20);
/// The nanoseconds for which a report to the launcher waits for the answers to its roll calls.
const ROLL_CALL_TIME: u64 = 300_000_000;

pub(crate) struct Watchdog {
    runtime: &'static Runtime,
    detector: Detector,
    notices: Option<(Descriptor, FailureNotices)>,
    finalization: Option<Finalization>,
    upkeep: Upkeep,
    stalls: StallMonitor,
    /// When to tell the launcher what this rank waits for.
    report_due: Option<u64>,
    has_warned_of_descriptors: bool,
}

impl Watchdog {
    pub fn new(runtime: &'static Runtime, notices: Option<FailureNotices>) -> io::Result<Self> {
        let descriptor = notices.as_ref().map(Descriptor::duplicate).transpose()?;
        Ok(Self {
            runtime,
            detector: Detector::new(runtime.topology, runtime.failures, now()),
            notices: descriptor.zip(notices),
            finalization: None,
            upkeep: Upkeep::new(now()),
            stalls: StallMonitor::new(runtime.topology.stall_warning, now()),
            report_due: None,
            has_warned_of_descriptors: false,
        })
    }

    fn hear_launcher(&mut self) {
        let (runtime, topology) = (self.runtime, self.runtime.topology);
        match self.notices.as_mut().map(|(_, notices)| notices.read()) {
            Some(Some(notices)) => {
                for notice in notices {
                    match notice {
                        Notice::Voted(rank, name) => runtime.failures.record_vote(rank, name),
                        Notice::Death(rank, how) => {
                            runtime.fail_rank(rank, topology.lost(rank, how))
                        }
                        Notice::Report => {
                            stall::call_rolls(runtime, true);
                            self.report_due.get_or_insert(now() + ROLL_CALL_TIME);
                        }
                    }
                }
            }
            Some(None) => {
                self.notices = None;
                for rank in (0..topology.size).filter(|&rank| rank != topology.rank) {
                    runtime.fail_rank(rank, Error::Launch("the launcher is gone".into()));
                }
            }
            None => {}
        }
        if self.report_due.take_if(|due| now() >= *due).is_some()
            && let Some((_, notices)) = &mut self.notices
        {
            notices.answer(stall::report(runtime));
        }
    }

    /// A provider drops the connections that it cannot accept, and only the peer gets an error.
    fn check_descriptors(&mut self) {
        let topology = self.runtime.topology;
        if !self.has_warned_of_descriptors
            && topology.info.provider.is_some()
            && let Some(limit) = limits::out_of_descriptors()
        {
            self.has_warned_of_descriptors = true;
            let (rank, host) = (topology.rank, topology.place(topology.rank).host);
            let effect = "so it may be unable to make or accept connections";
            let _ = writeln!(
                io::stderr(),
                "farside: rank {rank} on {host} {limit}, {effect}"
            );
        }
    }

    fn detect(&mut self) {
        let (runtime, progress) = (self.runtime, &self.runtime.progress);
        let ticks = self.detector.ticks();
        let waits = progress
            .barriers()
            .all()
            .into_iter()
            .filter_map(|it| it.first_wait());
        let absent: Vec<_> = waits.flat_map(|it| it.absent).collect();
        for (rank, cause) in self.detector.step(progress, &absent, now()) {
            runtime.fail_rank(rank, runtime.unreachable(rank, &cause));
        }
        if self.detector.ticks() > ticks {
            stall::call_rolls(runtime, false);
            if runtime.failures.has_any() {
                runtime.shrinks.tick(runtime);
                give_up_barriers(runtime);
                let all = runtime.segments.all_signals();
                all.iter().for_each(|it| it.age(progress, runtime.failures));
            }
        }
    }

    /// Returns when it is next due.
    fn watch(&mut self) -> u64 {
        self.hear_launcher();
        self.check_descriptors();
        self.detect();
        let upkeep = self.upkeep.step(self.runtime, now());
        let stalls = self.stalls.step(self.runtime, now());
        self.runtime.progress.rearm();
        let report = self.report_due.unwrap_or(u64::MAX);
        self.detector.deadline().min(upkeep).min(stalls).min(report)
    }
}

/// Fails those that wait for a member which has turned away, as a roll call does for a schedule.
fn give_up_barriers(runtime: &Runtime) {
    for barrier in runtime.progress.barriers().all() {
        if let Some(wait) = barrier.first_wait()
            && let Some((error, _)) = wait
                .absent
                .iter()
                .find_map(|&it| runtime.failures.absence(it))
        {
            barrier.leave(&runtime.progress);
            runtime.matching.fail_from(wait.key, &error);
        }
    }
}

impl Service for Watchdog {
    fn step(&mut self) -> Option<Duration> {
        let runtime = self.runtime;
        runtime.progress.watchdog().clear();
        let mut due = u64::MAX;
        match runtime.failures.is_finished() {
            true => self.notices = None,
            false => due = self.watch(),
        }
        let mut context = Context::from_waker(Waker::noop());
        self.finalization =
            (self.finalization.take()).or_else(|| runtime.departure.take_finalization());
        (self.finalization).take_if(|rest| rest.as_mut().poll(&mut context).is_ready());
        let longest = Duration::from_nanos(due.saturating_sub(now()));
        match (self.finalization.is_some(), runtime.failures.is_finished()) {
            (true, true) => Some(FINALIZATION_TICK),
            (true, false) => Some(longest.min(FINALIZATION_TICK)),
            (false, false) => Some(longest),
            (false, true) => None,
        }
    }

    fn descriptors(&self) -> impl Iterator<Item = &Descriptor> {
        let notices = self.notices.iter().map(|(descriptor, _)| descriptor);
        notices.chain([self.runtime.progress.watchdog().descriptor()])
    }
}
