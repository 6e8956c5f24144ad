//! Decides what counts as a failure, and when and how a job is ended. It does no I/O and reads
//! no clock: times are durations since the launch.

use std::time::Duration;

use super::outcome::{Ending, Failure, Interruption, Outcome};
use super::pmi_server::{Membership, PmiServer};
use super::protocol::HostOrder;
use crate::os::signals::{SIGKILL, SIGTERM};

/// A rank that has entered so many agreements may have entered more than its socket could tell.
const KEPT_VOTES: usize = 64;
/// For survivors to see a death and say so, and again between SIGTERM and SIGKILL.
const FAILURE_GRACE: Duration = Duration::from_millis(1500);
/// For ranks to write their results after Ctrl-C.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);
/// `timeout` and some shells send one signal twice, which is not a user's second Ctrl-C.
const ECHO_WINDOW: Duration = Duration::from_millis(300);
/// For hosts to confirm that SIGKILL has worked.
const KILL_GRACE: Duration = Duration::from_secs(3);
/// A rank can see a peer's sockets close, and exit, before the peer's own death is reported.
const REPORT_LAG: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum JobStage {
    #[default]
    Running,
    /// A rank has failed; the others are left alone for now.
    Warned,
    Signalled,
    Killed,
    GivenUp,
}

/// How long one rank may keep the others waiting in the launcher's barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct BarrierTimeouts {
    pub late: Duration,
    pub frozen: Duration,
}

/// What the launcher can tell of a rank without asking it.
#[derive(Clone)]
pub(super) enum RankStatus {
    Outside,
    Joined,
    InBarrier,
    Finalised,
    Paused,
    Ended(Ending),
}

#[derive(Clone, Default)]
struct RankState {
    paused_at: Option<Duration>,
    unreachable_peer: Option<usize>,
    /// The first agreements on who is left that it has entered.
    votes: Vec<u64>,
    ending: Option<Ending>,
}

#[derive(Default)]
pub(super) struct Supervisor {
    server: PmiServer,
    ranks: Vec<RankState>,
    hosts: Vec<String>,
    running: usize,
    paused: usize,
    keep_going: bool,
    timeouts: BarrierTimeouts,
    /// When the first rank entered the barrier that is under way.
    waiting_since: Option<Duration>,
    /// Some rank counts as ended though its process lives on.
    has_stragglers: bool,
    stage: JobStage,
    next_stage_at: Duration,
    last_change_at: Duration,
    failures: Vec<(Duration, Failure)>,
    interrupt: Option<(Duration, Interruption)>,
    broadcasts: Vec<HostOrder>,
    endings: Vec<(usize, Ending)>,
}

impl Supervisor {
    /// `hosts` names each rank's host.
    pub(super) fn new(hosts: Vec<String>, keep_going: bool, timeouts: BarrierTimeouts) -> Self {
        Self {
            server: PmiServer::new(hosts.len()),
            ranks: vec![RankState::default(); hosts.len()],
            running: hosts.len(),
            hosts,
            keep_going,
            timeouts,
            ..Self::default()
        }
    }

    /// Orders for every host.
    pub(super) fn take_broadcasts(&mut self) -> Vec<HostOrder> {
        std::mem::take(&mut self.broadcasts)
    }

    /// The ranks that have ended since the last call.
    pub(super) fn take_endings(&mut self) -> Vec<(usize, Ending)> {
        std::mem::take(&mut self.endings)
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupt.is_some()
    }

    /// PMI answers, each for one rank.
    pub(super) fn take_answers(&mut self) -> Vec<(usize, String)> {
        self.server.take_answers()
    }

    pub(super) fn request(&mut self, rank: usize, line: &str, now: Duration) {
        if let Some(code) = self.server.request(rank, line) {
            self.ended(rank, Ending::Aborted(code), now);
            self.terminate(now);
        }
        let since = self.waiting_since.unwrap_or(now);
        self.waiting_since = self.server.is_anyone_waiting().then_some(since);
    }

    pub(super) fn paused(&mut self, rank: usize, paused: bool, now: Duration) {
        let state = &mut self.ranks[rank];
        if state.ending.is_none() && state.paused_at.is_some() != paused {
            state.paused_at = paused.then_some(now);
            match paused {
                true => self.paused += 1,
                false => self.paused -= 1,
            }
            self.last_change_at = now;
        }
    }

    pub(super) fn unreachable(&mut self, rank: usize, peer: usize) {
        self.ranks[rank].unreachable_peer = (peer < self.ranks.len()).then_some(peer);
    }

    pub(super) fn votes(&mut self, rank: usize, agreement: u64) {
        let votes = &mut self.ranks[rank].votes;
        votes.extend((votes.len() < KEPT_VOTES).then_some(agreement));
    }

    pub(super) fn ended(&mut self, rank: usize, ending: Ending, now: Duration) {
        if self.ranks[rank].ending.is_some() {
            return;
        }
        let paused_at = self.ranks[rank].paused_at;
        self.paused(rank, false, now);
        self.running -= 1;
        self.last_change_at = now;

        let by_us = !matches!(self.stage, JobStage::Running | JobStage::Warned);
        let membership = self.server.membership(rank);
        let joined = matches!(membership, Membership::Joined | Membership::InBarrier);
        let ending = match ending {
            Ending::Exited(0) if joined => Ending::Unfinished,
            Ending::Killed(_) if by_us && paused_at.is_some() => Ending::Frozen,
            other => other,
        };
        self.ranks[rank].ending = Some(ending.clone());
        self.endings.push((rank, ending.clone()));
        let failed_at = match ending {
            Ending::Exited(code) if code == 0 || membership == Membership::Finalised => None,
            Ending::Frozen => paused_at,
            _ if by_us => None,
            Ending::Killed(_) | Ending::Lost(_) => Some(now.saturating_sub(REPORT_LAG)),
            _ => Some(now),
        };

        let dead = membership != Membership::Finalised && ending != Ending::Exited(0);
        let mut how = ending.to_string();
        if let (Ending::Exited(_) | Ending::Unfinished, Some(peer)) =
            (&ending, self.ranks[rank].unreachable_peer)
        {
            let host = &self.hosts[peer];
            how += &format!(" after rank {peer} on {host} became unreachable");
        }
        if dead {
            // Survivors need no majority over a rank that cannot have helped another side to one.
            let votes = &self.ranks[rank].votes;
            let is_unsure = matches!(ending, Ending::Lost(_)) || votes.len() == KEPT_VOTES;
            let votes = (votes.iter().copied().map(Some)).chain(is_unsure.then_some(None));
            (self.broadcasts).extend(votes.map(|it| HostOrder::Voted(rank, it)));
            let how = format!("it {how}");
            self.broadcasts.push(HostOrder::Death(rank, how));
        }
        if dead && !self.keep_going && self.stage == JobStage::Running {
            self.enter(JobStage::Warned, now + FAILURE_GRACE);
        }
        let failure = Failure {
            rank,
            host: self.hosts[rank].clone(),
            ending,
            how,
        };
        self.server
            .break_barriers(format!("{failure} while the others waited for it"));
        self.failures.extend(failed_at.map(|at| (at, failure)));
    }

    /// Passes a signal on. A second one ends the job at once.
    pub(super) fn interrupt(&mut self, signal: i32, now: Duration) {
        let (first_at, _) = *self
            .interrupt
            .get_or_insert((now, Interruption::Signal(signal)));
        match self.stage {
            JobStage::Running | JobStage::Warned => self.signal(signal, now + INTERRUPT_GRACE),
            JobStage::Signalled if now > first_at + ECHO_WINDOW => self.kill(now),
            _ => {}
        }
    }

    /// Passes on a signal whose meaning is the program's own.
    pub(super) fn pass_on(&mut self, signal: i32) {
        self.broadcasts.push(HostOrder::PassOn(signal));
    }

    /// Counts the job as out of time, unless it is already being ended. Says whether it does.
    pub(super) fn time_out(&mut self, now: Duration) -> bool {
        // Once the ranks have ended, only a reader of their output can be holding the launcher up.
        let awaits_reader = self.running == 0 && now >= self.last_change_at + FAILURE_GRACE;
        let is_running = self.running > 0 && self.stage == JobStage::Running;
        let is_due = self.interrupt.is_none() && (is_running || awaits_reader);
        if is_due {
            self.interrupt = Some((now, Interruption::Timeout));
        }
        is_due
    }

    /// By rank.
    pub(super) fn statuses(&self) -> Vec<RankStatus> {
        let status = |(rank, state): (usize, &RankState)| match &state.ending {
            Some(ending) => RankStatus::Ended(ending.clone()),
            None if state.paused_at.is_some() => RankStatus::Paused,
            None => match self.server.membership(rank) {
                Membership::Outside => RankStatus::Outside,
                Membership::Joined => RankStatus::Joined,
                Membership::InBarrier => RankStatus::InBarrier,
                Membership::Finalised => RankStatus::Finalised,
            },
        };
        self.ranks.iter().enumerate().map(status).collect()
    }

    /// Ends the job for a reason of the launcher's own.
    pub(super) fn terminate(&mut self, now: Duration) {
        if matches!(self.stage, JobStage::Running | JobStage::Warned) {
            self.signal(SIGTERM, now + FAILURE_GRACE);
        }
    }

    /// Ranks that wait in a barrier cannot tell for whom, and may have no connections yet.
    fn give_up_on_stragglers(&mut self, now: Duration) {
        let is_waiting = self.stage == JobStage::Running && self.server.is_anyone_waiting();
        let Some(since) = self.waiting_since.filter(|_| is_waiting) else {
            return;
        };
        let (timeouts, waited) = (self.timeouts, now - since);
        let verdict = |rank: usize| match self.ranks[rank].paused_at {
            _ if self.server.membership(rank) == Membership::InBarrier => None,
            Some(at) if waited.min(now - at) >= timeouts.frozen => Some(Ending::Frozen),
            _ => (waited >= timeouts.late).then_some(Ending::Late(timeouts.late)),
        };
        // A job that is paused as a whole has nobody waiting.
        let suspects = (0..self.ranks.len()).filter(|_| self.paused < self.running);
        let stragglers: Vec<_> = suspects
            .filter_map(|rank| Some((rank, verdict(rank)?)))
            .collect();
        for (rank, ending) in stragglers {
            self.has_stragglers = true;
            self.ended(rank, ending, now);
        }
    }

    pub(super) fn tick(&mut self, now: Duration) {
        self.give_up_on_stragglers(now);
        // With `keep_going`, nothing else would end a job whose survivors have left a frozen rank.
        let only_frozen_left = self.paused > 0
            && self.paused == self.running
            && self.running < self.ranks.len()
            && now >= self.last_change_at + FAILURE_GRACE;
        let only_stuck_left = only_frozen_left || (self.has_stragglers && self.running == 0);
        match self.stage {
            JobStage::Running | JobStage::Warned | JobStage::Signalled if only_stuck_left => {
                self.kill(now)
            }
            _ if now < self.next_stage_at => {}
            JobStage::Running | JobStage::GivenUp => {}
            JobStage::Warned => self.terminate(now),
            JobStage::Signalled => self.kill(now),
            JobStage::Killed => self.enter(JobStage::GivenUp, Duration::MAX),
        }
    }

    /// Whether to stop waiting for hosts. If only output is left, only an interrupt stops it.
    pub(super) fn has_given_up(&self) -> bool {
        self.stage == JobStage::GivenUp && (self.running > 0 || self.interrupt.is_some())
    }

    pub(super) fn outcome(mut self) -> Outcome {
        self.failures.sort_by_key(|(at, _)| *at);
        let mut failures = self.failures.into_iter().map(|(_, failure)| failure);
        let unconfirmed = || Ending::Lost("its end was never confirmed".into());
        let ending = |rank: RankState| rank.ending.unwrap_or_else(unconfirmed);
        Outcome {
            endings: self.ranks.into_iter().map(ending).collect(),
            failure: failures.next().map(|first| first.followed_by(failures)),
            interrupt: self.interrupt.map(|(_, interruption)| interruption),
        }
    }

    fn signal(&mut self, signal: i32, kill_at: Duration) {
        self.broadcasts.push(HostOrder::Signal(signal));
        self.enter(JobStage::Signalled, kill_at);
    }

    fn kill(&mut self, now: Duration) {
        self.broadcasts.push(HostOrder::Signal(SIGKILL));
        self.enter(JobStage::Killed, now + KILL_GRACE);
    }

    fn enter(&mut self, stage: JobStage, next_stage_at: Duration) {
        self.stage = stage;
        self.next_stage_at = next_stage_at;
    }
}
