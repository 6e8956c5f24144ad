//! Finding out that nothing is in flight, and taking the rank down.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::region::Registrations;
use super::{Core, locked, spawn};
use crate::collective::{Signature, Waves};
use crate::protocol::channel::Pool;
use crate::transport::Transport;
use crate::{Error, Job, Result};

/// After this many waves in a row, each waits for a tick, so that a long handler is not crowded out.
const EAGER_WAVES: u32 = 8;
/// How long a rank keeps serving after a link has failed, for peers that still need its last packets.
const LINGER: Duration = Duration::from_millis(250);
/// A connection that closes during the last fence may only mean that its peer was told first.
const FENCE_GRACE: Duration = Duration::from_secs(2);

type Calm = Box<dyn FnOnce(Result<Waves>) + Send>;

/// What must have ended.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Other threads may go on with their teams meanwhile.
    Operations,
    CollectivesToo,
}

impl Core {
    /// Collective. Calls `done` once every message and operation on every rank has ended.
    pub fn quiesce(
        &'static self,
        purpose: Signature,
        done: impl FnOnce(Result<Waves>) + Send + 'static,
    ) {
        self.calm_down(purpose, Scope::Operations, Box::new(done));
    }

    fn calm_down(&'static self, purpose: Signature, scope: Scope, done: Calm) {
        self.flush();
        self.collectives
            .enter_world(self, purpose, move |waves| match waves {
                Ok(waves) => self.wave(waves, scope, 0, None, done),
                Err(error) => done(Err(error)),
            });
    }

    pub(super) fn await_calm(
        &'static self,
        waves: Waves,
        done: impl FnOnce(Result<Waves>) + Send + 'static,
    ) {
        self.wave(waves, Scope::Operations, 0, None, Box::new(done));
    }

    /// Counts only rise, and each wave ends before the next begins. So if as much had ended by one
    /// wave as had begun by the next, nothing was in flight between them.
    fn wave(
        &'static self,
        waves: Waves,
        scope: Scope,
        number: u32,
        ended_before: Option<u64>,
        done: Calm,
    ) {
        let counts = self.begun_and_ended(scope);
        waves.sum(
            self,
            counts,
            scope == Scope::Operations,
            move |sums| match sums {
                Ok((waves, [begun, _])) if Some(begun) == ended_before => done(Ok(waves)),
                Ok((waves, [_, ended])) => {
                    let next = move || {
                        self.wave(waves, scope, number.saturating_add(1), Some(ended), done)
                    };
                    if number < EAGER_WAVES {
                        next()
                    } else {
                        self.background.defer(next)
                    }
                }
                Err(error) => done(Err(error)),
            },
        );
    }

    fn begun_and_ended(&self, scope: Scope) -> [u64; 2] {
        self.lanes
            .iter()
            .fold([0, 0], |[mut begun, mut ended], lane| {
                let handled = lane.tally.messages_handled.load(Acquire);
                let state = lane.lock();
                if scope == Scope::CollectivesToo {
                    begun += state.collective_messages_sent;
                    ended += lane.tally.collective_messages_handled.load(Acquire);
                }
                [
                    begun + state.counters.messages_sent + state.table.started,
                    ended + handled + state.counters.messages_handled + state.table.ended,
                ]
            })
    }

    /// Collective.
    pub fn finish(&'static self, done: impl FnOnce(Result<()>) + Send + 'static) {
        if self.finishing.swap(true, SeqCst) {
            return done(Err(Error::Finished));
        }
        // The launcher's fence blocks, so the rest has a thread of its own.
        let (calm, is_calm) = mpsc::channel();
        let (give_done, take_done) = mpsc::channel::<Box<dyn FnOnce(Result<()>) + Send>>();
        let closer = spawn("farside-finish", move || {
            if let (Ok(done), Ok(calm)) = (take_done.recv(), is_calm.recv()) {
                done(self.wind_up(calm));
            }
        });
        match closer {
            Ok(()) => {
                let _ = give_done.send(Box::new(done));
                let tell = move |waves: Result<Waves>| drop(calm.send(waves.map(drop)));
                self.calm_down(
                    Signature::new("finish"),
                    Scope::CollectivesToo,
                    Box::new(tell),
                );
            }
            Err(error) => {
                self.finishing.store(false, SeqCst);
                done(Err(error));
            }
        }
    }

    fn wind_up(&'static self, calm: Result<()>) -> Result<()> {
        if let Err(Error::Mismatch(_)) = calm {
            self.finishing.store(false, SeqCst);
            return calm;
        }
        let mut is_launcher_free = true;
        let outcome = calm.and_then(|()| self.meet_at_launcher(&mut is_launcher_free));
        if outcome.is_err() {
            self.part_from_survivors(is_launcher_free);
        }
        let uncollected = self.uncollected.get().cloned();
        let uncollected = uncollected.or_else(|| {
            self.lanes
                .iter()
                .find_map(|lane| lane.lock().table.uncollected())
        });
        self.close();
        let finalized = if is_launcher_free {
            self.directory.finalize()
        } else {
            Ok(())
        };
        tracing::info!(counters = ?self.counters(), "left the job");
        outcome.and(finalized).and(uncollected.map_or(Ok(()), Err))
    }

    /// Closing can lose packets that were handed over but have not left, so no rank closes until
    /// all have had theirs. Only the launcher can say so without another packet.
    fn meet_at_launcher(&'static self, is_launcher_free: &mut bool) -> Result<()> {
        if self.directory.size == 1 {
            return Ok(());
        }
        self.lanes
            .iter()
            .for_each(|lane| lane.lock().is_closing = true);
        let (fenced, is_fenced) = mpsc::channel();
        spawn("farside-fence", move || {
            drop(fenced.send(self.directory.fence()))
        })?;
        let _watch = self.watch_any();
        let timeout = 2 * self.directory.info.peer_timeout + FENCE_GRACE;
        let (began, mut failed_at) = (Instant::now(), None);
        let error = loop {
            match is_fenced.recv_timeout(Duration::from_millis(20)) {
                // A launcher may refuse the fence because a rank has died, which is the better news.
                Ok(fenced) => return fenced.map_err(|error| self.await_failure().unwrap_or(error)),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Finished),
                Err(RecvTimeoutError::Timeout) => {}
            }
            match self.check_job() {
                Err(error @ Error::Lost { .. }) => break error,
                Err(error)
                    if failed_at.get_or_insert_with(Instant::now).elapsed() > FENCE_GRACE =>
                {
                    break error;
                }
                _ if began.elapsed() > timeout => {
                    break Error::Launch("some rank began to finish and then stopped".into());
                }
                _ => {}
            }
        };
        *is_launcher_free = is_fenced.try_recv().is_ok();
        Err(error)
    }

    fn await_failure(&self) -> Option<Error> {
        sleep(LINGER);
        self.check_job().err()
    }

    /// Keeps serving until the ranks that are left have come to their end too. After a death they
    /// can agree on who is left. With a link cut they cannot, and only pause.
    fn part_from_survivors(&'static self, is_launcher_free: bool) {
        self.lanes
            .iter()
            .for_each(|lane| lane.lock().is_closing = !is_launcher_free);
        let is_lost = |rank| matches!(self.failure(rank), Some(Error::Lost { .. }));
        let mut alive: Vec<_> = (0..self.directory.size)
            .filter(|&rank| !is_lost(rank))
            .collect();
        let can_agree = alive.len() < self.directory.size
            && alive.iter().all(|&rank| self.failure(rank).is_none());
        while can_agree
            && let Err(Error::Lost { rank, .. }) =
                (Job { core: self }).world().subteam(&alive).wait()
        {
            let before = alive.len();
            alive.retain(|&other| other != rank);
            if alive.len() == before {
                break;
            }
        }
        if alive.len() > 1 {
            sleep(LINGER);
        }
    }

    fn close(&'static self) {
        self.leave_board();
        self.finished.store(true, SeqCst);
        self.background.summon();
        self.watchdog_bell.ring();
        for lane in &self.lanes {
            lane.reactor.close();
            let mut state = lane.lock();
            (0..state.links.len()).for_each(|link| state.fail_link(link, &Error::Finished));
            state.is_closing = true;
            state.transport = Transport::default();
            state.arrivals.clear();
            state.regions = Registrations::default();
            state.pool = Pool::default();
        }
        self.collectives.close();
        self.fail_signalled(&Error::Finished);
        locked(&self.registry.regions).clear();
        self.conditions.wake_all();
    }
}
