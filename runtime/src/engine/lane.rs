//! A lane: a transport, its links and its operations, behind one lock.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use farside_fabric::ProviderCapabilities;

use super::board::Board;
use super::counters::{Counters, Tally};
use super::desk::Desk;
use super::link::Links;
use super::patience::Patience;
use super::reactor::Reactor;
use super::receive::Arrival;
use super::region::Registrations;
use super::table::{Table, Waiter};
use super::task::Tasks;
use super::transfer::Transfers;
use crate::lock::{Held, Lock};
use crate::os::sleep::now;
use crate::protocol::channel::Pool;
use crate::setup::Directory;
use crate::transport::{Rest, Transport};

/// The shortest and the longest sleep between tries at something that no descriptor announces.
const RETRY: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(20));

static DESKS: AtomicU32 = AtomicU32::new(1);

pub(super) struct Lane {
    pub index: usize,
    pub desk: Desk,
    pub patience: Patience,
    /// What the endpoint can do, if there is one.
    pub traits: Option<ProviderCapabilities>,
    state: CachePadded<Lock<State>>,
    /// Threads that are waiting for the lock.
    queued: CachePadded<AtomicU32>,
    /// The program's threads that are asleep on the descriptors.
    pub sleepers: CachePadded<AtomicU32>,
    /// An executor's reactor is watching the descriptors.
    pub has_reactor: AtomicBool,
    pub tally: Tally,
    pub reactor: Reactor,
    descriptors: Vec<OwnedFd>,
}

pub(super) struct State {
    pub lane: usize,
    pub transport: Transport,
    pub board: Option<Board>,
    pub pool: Pool,
    pub table: Table,
    pub links: Links,
    /// Links with something that could leave now.
    pub busy: Vec<usize>,
    /// Checked packets with records still to take.
    pub arrivals: VecDeque<Arrival>,
    pub transfers: Transfers,
    pub regions: Registrations,
    pub tasks: Tasks,
    pub counters: Counters,
    pub collective_messages_sent: u64,
    /// Counts polls, from 1. Sends to one link within a round may be a burst.
    pub round: u64,
    pub sent_at: u64,
    /// When a packet last came or went, as far as [`Self::rest`] has seen, and how many had by then.
    pub stalled: (u64, u64),
    /// The launcher is busy with the last fence, so no new peer can be looked up.
    pub is_closing: bool,
}

impl Lane {
    pub fn new(
        index: usize,
        directory: &Directory,
        transport: Transport,
        board: Option<Board>,
    ) -> io::Result<Self> {
        Ok(Self {
            index,
            desk: Desk::new(DESKS.fetch_add(1, Relaxed)),
            patience: Patience::new(directory.info.wait, directory.crowded),
            traits: transport
                .endpoint
                .as_ref()
                .map(|endpoint| endpoint.capabilities()),
            descriptors: transport.descriptors()?,
            state: CachePadded::new(Lock::new(State {
                lane: index,
                transport,
                board,
                pool: Pool::default(),
                table: Table::default(),
                links: Links::new(directory.size),
                busy: Vec::new(),
                arrivals: VecDeque::new(),
                transfers: Transfers::default(),
                regions: Registrations::default(),
                tasks: Tasks::default(),
                counters: Counters::default(),
                collective_messages_sent: 0,
                round: 1,
                sent_at: 0,
                stalled: (0, 0),
                is_closing: false,
            })),
            queued: CachePadded::default(),
            sleepers: CachePadded::default(),
            has_reactor: AtomicBool::new(false),
            tally: Tally::default(),
            reactor: Reactor::default(),
        })
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        self.guard(
            self.state
                .try_lock()
                .unwrap_or_else(|| self.queue_for_lock()),
        )
    }

    #[cold]
    fn queue_for_lock(&self) -> Held<'_, State> {
        self.queued.fetch_add(1, Relaxed);
        let state = self.state.lock();
        self.queued.fetch_sub(1, Relaxed);
        state
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_>> {
        self.state.try_lock().map(|state| self.guard(state))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, state: Held<'a, State>) -> Guard<'a> {
        Guard {
            desk: &self.desk,
            state: Some(state),
        }
    }

    #[inline]
    pub fn has_queue(&self) -> bool {
        self.queued.load(Relaxed) > 0
    }

    /// Whether other threads are about to send here.
    #[inline]
    pub fn has_other_senders(&self) -> bool {
        self.has_queue() || self.desk.expects_threads() || self.desk.is_gathering()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.descriptors.iter().map(AsFd::as_fd)
    }
}

impl State {
    /// Whether a poll has something to do that no descriptor shows.
    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.busy.is_empty() && self.arrivals.is_empty() && self.transport.packets.is_empty())
    }

    /// Arms the descriptors and says how long it is safe to sleep on them, which may be zero.
    pub fn rest(&mut self) -> Duration {
        if !self.arrivals.is_empty() || !self.board.as_ref().is_none_or(Board::arm) {
            return Duration::ZERO;
        }
        match self.transport.arm() {
            Rest::No => Duration::ZERO,
            Rest::Yes if self.busy.is_empty() => Duration::MAX,
            _ => {
                let traffic = self.counters.packets_sent + self.counters.packets_received;
                if self.stalled.1 != traffic + 1 {
                    self.stalled = (now(), traffic + 1);
                }
                Duration::from_nanos((now() - self.stalled.0) / 8).clamp(RETRY.0, RETRY.1)
            }
        }
    }
}

/// The lock. Letting go of it wakes those whose operations have ended.
pub(super) struct Guard<'a> {
    desk: &'a Desk,
    state: Option<Held<'a, State>>,
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.state.as_ref().expect("it is held until dropped")
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("it is held until dropped")
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.state.take()
            && !state.table.due.is_empty()
        {
            wake_due(self.desk, state);
        }
    }
}

#[inline(never)]
fn wake_due(desk: &Desk, mut state: Held<'_, State>) {
    thread_local!(static SPARE: Cell<Vec<Waiter>> = const { Cell::new(Vec::new()) });
    let spare = SPARE.try_with(Cell::take).unwrap_or_default();
    let mut due = std::mem::replace(&mut state.table.due, spare);
    drop(state);
    // All are counted before any is woken, as the first may take this thread's core.
    for waiter in &due {
        if let Waiter::Thread(seat) = waiter {
            desk.expect_back(seat);
        }
    }
    for waiter in due.drain(..) {
        match waiter {
            Waiter::Thread(seat) => seat.signal(),
            Waiter::Task(waker) => waker.wake(),
        }
    }
    let _ = SPARE.try_with(|spare| spare.set(due));
}
