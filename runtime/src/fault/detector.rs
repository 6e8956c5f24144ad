//! The failure detector: it probes the quiet peers that something depends on, and gives up on those
//! that stay silent, whose packets are lost, or whose transport has failed. It also repeats hellos.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::{Failures, NEXT_RANKS};
use crate::lane::{Counter, Lane, Lanes};
use crate::os::event::nanoseconds;
use crate::protocol::heartbeat::{ProbeTimer, TICKS_PER_TIMEOUT, Verdict};
use crate::setup::{MAX_LANES, Topology};

/// How many nanoseconds a broken connection waits for the launcher to say that its peer has died.
const GRACE: u64 = 100_000_000;
/// How many nanoseconds lie between the hellos of a handshake.
const HELLO_PERIOD: u64 = 50_000_000;
/// The most polls of a lane in one tick. It bounds the wait of the other lanes.
const LONGEST_BACKLOG: usize = 4096;

pub(crate) struct Detector {
    topology: &'static Topology,
    failures: &'static Failures,
    /// By lane and connection.
    timers: BTreeMap<(usize, usize), ProbeTimer>,
    /// By lane: its count of packets after the last tick.
    received: [u64; MAX_LANES],
    next_tick: u64,
    ticks: u64,
    faults_due: Option<u64>,
    hellos_due: Option<u64>,
}

impl Detector {
    pub fn new(topology: &'static Topology, failures: &'static Failures, now: u64) -> Self {
        Self {
            topology,
            failures,
            timers: BTreeMap::new(),
            received: [0; MAX_LANES],
            next_tick: now + tick(topology),
            ticks: 0,
            faults_due: None,
            hellos_due: None,
        }
    }

    /// When [`Self::step`] is next due, unless a lane wakes it sooner.
    pub fn deadline(&self) -> u64 {
        let due = self.faults_due.into_iter().chain(self.hellos_due);
        due.fold(self.next_tick, u64::min)
    }

    /// How many ticks there have been.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Returns the ranks to give up, and why. `awaited` are needed by a wait that holds no watch.
    pub fn step(
        &mut self,
        lanes: &impl Lanes,
        awaited: &[usize],
        now: u64,
    ) -> Vec<(usize, String)> {
        self.repeat_hellos(lanes, now);
        let mut suspects = Vec::new();
        for lane in 0..lanes.count() {
            lanes.with(lane, |lane| suspects.extend(lane.faults()));
        }
        let due = self.faults_due.take().unwrap_or(now + GRACE);
        if now < due && !suspects.is_empty() {
            suspects.clear();
            self.faults_due = Some(due);
        }
        if now >= self.next_tick {
            self.next_tick = now + tick(self.topology);
            self.ticks += 1;
            self.tick(lanes, awaited, &mut suspects);
        }
        suspects
    }

    fn repeat_hellos(&mut self, lanes: &impl Lanes, now: u64) {
        if self.hellos_due.take_if(|due| now >= *due).is_some() {
            (0..lanes.count()).for_each(|lane| lanes.with(lane, Lane::repeat_hellos));
        }
        if self.hellos_due.is_none()
            && (0..lanes.count()).any(|lane| lanes.with(lane, |lane| lane.has_handshakes()))
        {
            self.hellos_due = Some(now + HELLO_PERIOD);
        }
    }

    fn tick(&mut self, lanes: &impl Lanes, awaited: &[usize], suspects: &mut Vec<(usize, String)>) {
        let (own, size, failures) = (self.topology.rank, self.topology.size, self.failures);
        let alert = (failures.alert_ticks).fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
        let watches_any = failures.was_polled.swap(false, Relaxed)
            || failures.watchers_of_any.load(Relaxed) > 0
            || alert.is_ok();
        let is_watched =
            |rank: usize| failures.watchers[rank].load(Relaxed) > 0 || awaited.contains(&rank);
        let is_next = |rank: usize| watches_any && (rank + size - own) % size <= NEXT_RANKS;
        for rank in (0..size).filter(|&rank| rank != own && (is_watched(rank) || is_next(rank))) {
            lanes.with(0, |lane| lane.contact(rank));
        }
        let timeout = humantime::format_duration(self.topology.info.peer_timeout);
        for index in 0..lanes.count() {
            // A probe may be behind a whole window of packets that no other thread is free to take.
            // If one is, taking more would only pile up responses, for which no credit is needed.
            let received = |lane: &mut Lane| lane.counts().get(Counter::PacketsReceived);
            let is_attended = lanes.with(index, received) != self.received[index];
            let polls = if is_attended { 1 } else { LONGEST_BACKLOG };
            (0..polls).all(|_| lanes.with(index, |lane| lane.receive(false)));
            lanes.with(index, |lane| {
                self.received[index] = received(lane);
                lane.review_connections(|peer| {
                    let is_needed = peer.is_needed || watches_any || is_watched(peer.rank);
                    let timer = self.timers.entry((index, peer.connection)).or_default();
                    let verdict = timer.tick(peer.was_heard, is_needed);
                    if peer.lost > 0 {
                        let cause = format!("the link lost {} of its packets", peer.lost);
                        suspects.push((peer.rank, cause));
                    } else if verdict == Verdict::GiveUp {
                        suspects.push((peer.rank, format!("no answer within {timeout}")));
                    }
                    verdict == Verdict::Probe
                });
            });
        }
    }
}

fn tick(topology: &Topology) -> u64 {
    nanoseconds(topology.info.peer_timeout / TICKS_PER_TIMEOUT)
}
