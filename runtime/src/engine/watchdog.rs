//! The thread that notices failures. It runs no handler, so it answers probes and keeps time even
//! while every other thread is stuck in one.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::lane::State;
use super::{Core, locked};
use crate::Error;
use crate::bootstrap::FailureNotices;
use crate::protocol::silence::{TICKS_PER_TIMEOUT, Verdict};
use farside_common::error;

/// How long a broken connection waits for the launcher to say that its peer has died.
const GRACE: Duration = Duration::from_millis(100);
/// A wait that names no rank watches every rank that this one has talked to, and this many of the
/// next, so that each rank is watched by some other without all talking to all.
const NEXT_RANKS: usize = 8;
/// The most polls of a lane in one tick. It bounds the wait of the other lanes.
const LONGEST_BACKLOG: usize = 4096;

impl Core {
    pub(super) fn run_watchdog(&'static self, mut deaths: Option<FailureNotices>) {
        *locked(&self.failures.complaint) = deaths.as_ref().and_then(FailureNotices::report);
        let tick = self.directory.info.peer_timeout / TICKS_PER_TIMEOUT;
        let (mut next_tick, mut faults_due) = (Instant::now() + tick, None::<Instant>);
        while !self.is_finished() {
            let due = faults_due.map_or(next_tick, |due| due.min(next_tick));
            let descriptors = deaths
                .iter()
                .map(AsFd::as_fd)
                .chain([self.watchdog_bell.as_fd()]);
            let woken = farside_common::poll::until_readable(
                descriptors,
                due.saturating_duration_since(Instant::now()),
            );
            if woken {
                self.watchdog_bell.silence();
                deaths.take_if(|deaths| !self.hear_launcher(deaths));
            }
            let now = Instant::now();
            let mut suspects = Vec::new();
            if faults_due.take_if(|due| *due <= now).is_some() {
                self.lanes
                    .iter()
                    .for_each(|lane| suspects.extend(lane.lock().faults()));
            } else if woken {
                faults_due.get_or_insert(now + GRACE);
            }
            if now >= next_tick {
                next_tick = now + tick;
                self.listen(&mut suspects);
            }
            for (rank, cause) in suspects {
                self.fail_rank(rank, self.unreachable(rank, &cause));
            }
        }
    }

    /// Returns false once the launcher is gone.
    fn hear_launcher(&self, deaths: &mut FailureNotices) -> bool {
        let news = deaths.read();
        for (rank, how) in news.iter().flatten() {
            self.fail_rank(*rank, self.lost(*rank, how.clone()));
        }
        if news.is_none() && !self.is_finished() {
            for rank in (0..self.directory.size).filter(|&rank| rank != self.directory.rank) {
                self.fail_rank(rank, Error::Launch("the launcher is gone".into()));
            }
        }
        news.is_some()
    }

    /// One tick: probes the quiet peers that something depends on, and gives up on the silent.
    fn listen(&self, suspects: &mut Vec<(usize, String)>) {
        let (me, size, failures) = (self.directory.rank, self.directory.size, &self.failures);
        let watches_any =
            failures.was_polled.swap(false, Relaxed) | (failures.watchers_of_any.load(Relaxed) > 0);
        let absent = self.lanes[0].lock().absent_from_board();
        let is_watched =
            |rank: usize| failures.watchers[rank].load(Relaxed) > 0 || absent.contains(&rank);
        let is_next = |rank: usize| watches_any && (rank + size - me) % size <= NEXT_RANKS;
        for rank in (0..size).filter(|&rank| rank != me && (is_watched(rank) || is_next(rank))) {
            // It fails only if the rank already has, or if the job is ending.
            let _ = self.lanes[0].lock().link_to(self, rank);
        }
        for lane in &self.lanes {
            let mut state = lane.lock();
            // A probe may be behind a whole window of packets that no other thread is free to take.
            (0..LONGEST_BACKLOG).all(|_| state.collect(self, false));
            for index in 0..state.links.len() {
                let is_needed = state.table.is_waiting_on(index);
                let link = &mut state.links[index];
                if link.rank == me || link.failure.is_some() {
                    continue;
                }
                let is_needed =
                    is_needed || watches_any || is_watched(link.rank) || !link.channel.is_empty();
                match link.silence.tick(is_needed) {
                    Verdict::Wait => {}
                    Verdict::Probe => {
                        link.channel.probe();
                        state.mark_busy(index);
                    }
                    Verdict::GiveUp => {
                        let timeout = humantime::format_duration(self.directory.info.peer_timeout);
                        suspects.push((link.rank, format!("no answer within {timeout}")));
                    }
                }
            }
            state.flush(self);
            // Polling may have taken news that a sleeping thread's descriptors no longer show.
            let is_urgent = state.rest() != Duration::MAX;
            drop(state);
            if is_urgent {
                self.background.expect_work();
            }
        }
    }

    fn unreachable(&self, rank: usize, cause: &str) -> Error {
        let directory = &self.directory;
        let address = |rank| {
            directory
                .known_card(rank)
                .map_or("an unknown address", |card| &card.address_text)
        };
        let (me, host) = (directory.rank, directory.place(directory.rank).host);
        let way = match directory.neighbours.contains(&rank) {
            true => "through shared memory".into(),
            false => format!("at {} from {}", address(rank), address(me)),
        };
        error::unreachable(
            rank,
            directory.place(rank).host,
            format!("rank {me} on {host} tried it {way}: {cause}"),
        )
    }
}

impl State {
    fn faults(&self) -> impl Iterator<Item = (usize, String)> {
        self.links
            .iter()
            .filter_map(|link| Some((link.rank, link.fault.clone()?)))
    }
}
