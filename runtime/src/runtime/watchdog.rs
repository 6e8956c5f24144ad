//! The thread that notices failures, and sees `finish` through. It runs no handler and never waits
//! for the launcher, so it answers probes and keeps time whatever the other threads are stuck in.

use std::io::{self, Write};
use std::task::{Context, Waker};
use std::time::Duration;

use farside_common::{limits, locked};

use super::Runtime;
use super::finish::Finalization;
use crate::Error;
use crate::bootstrap::FailureNotices;
use crate::fault::Detector;
use crate::os::event::{Descriptor, now};
use crate::progress::Service;

/// How often the finalization looks at the time.
const FINALIZATION_TICK: Duration = Duration::from_millis(20);

pub(crate) struct Watchdog {
    runtime: &'static Runtime,
    detector: Detector,
    notices: Option<(Descriptor, FailureNotices)>,
    finalization: Option<Finalization>,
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
            has_warned_of_descriptors: false,
        })
    }

    fn hear_launcher(&mut self) {
        let (runtime, topology) = (self.runtime, self.runtime.topology);
        match self.notices.as_mut().map(|(_, notices)| notices.read()) {
            Some(Some(deaths)) => {
                for (rank, how) in deaths {
                    runtime.fail_rank(rank, topology.lost(rank, how));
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
        if let Some((_, notices)) = &mut self.notices {
            notices.answer(|| runtime.waits());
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
        for (rank, cause) in self
            .detector
            .step(progress, &progress.barrier().absent(), now())
        {
            runtime.fail_rank(rank, runtime.unreachable(rank, &cause));
        }
        progress.rearm();
    }
}

impl Service for Watchdog {
    fn step(&mut self) -> Option<Duration> {
        let runtime = self.runtime;
        runtime.progress.watchdog().clear();
        if runtime.failures.is_finished() {
            self.notices = None;
        } else {
            self.hear_launcher();
            self.check_descriptors();
            self.detect();
        }
        let mut context = Context::from_waker(Waker::noop());
        self.finalization =
            (self.finalization.take()).or_else(|| locked(&runtime.finalization).take());
        (self.finalization).take_if(|rest| rest.as_mut().poll(&mut context).is_ready());
        let longest = Duration::from_nanos(self.detector.deadline().saturating_sub(now()));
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
