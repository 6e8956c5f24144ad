//! The engine: lanes, the operations in flight on them, and the threads that drive them.
//!
//! A lane's lock is never held while user code runs, nor together with another lane's. Whoever
//! must be woken is noted under the lock and woken once it is released.

mod announced;
pub(crate) mod atomics;
mod background;
mod board;
mod clock;
mod conditions;
mod counters;
mod desk;
mod dispatch;
mod ending;
mod failure;
mod lane;
mod link;
mod patience;
mod polling;
mod progress;
mod reactor;
mod receive;
mod region;
mod rma;
mod seat;
mod send;
mod signals;
#[cfg(test)]
mod strangers;
mod sync;
mod table;
mod task;
mod ticket;
mod transfer;
mod waiting;
mod watchdog;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;
use std::thread;

pub(crate) use board::Turn;
pub use counters::Counters;
pub(crate) use dispatch::{Caller, Origin};
pub(crate) use failure::Watch;
pub(crate) use region::Symmetric;
pub(crate) use rma::{Held, Pieces, Supply};
pub(crate) use seat::catch_panic;
pub(crate) use table::Outcome;
pub(crate) use ticket::{Promise, Started, Ticket};

use crate::collective::Collectives;
use crate::handlers::Handlers;
use crate::os::sleep::Bell;
use crate::segment::FirstSegment;
use crate::setup::{self, Directory, Overrides};
use crate::state::States;
use crate::transport::{Inbox, Transport};
use crate::{Error, Result};
use background::Background;
use board::Board;
use conditions::Conditions;
use failure::Failures;
use farside_common::error;
use farside_common::locked;
use lane::Lane;
use region::Registry;
use seat::{Me, in_handler};

/// One rank. It lives as long as the process, so that handles need no reference count; finishing
/// frees everything large.
pub(crate) struct Core {
    pub directory: Directory,
    pub handlers: Handlers,
    pub collectives: Collectives,
    pub states: States,
    lanes: Box<[Lane]>,
    /// The first lane began with a board.
    has_board: bool,
    registry: Registry,
    conditions: Conditions,
    failures: Failures,
    background: Background,
    watchdog_bell: Bell,
    /// The first error that no handle was left to report.
    uncollected: OnceLock<Error>,
    finishing: AtomicBool,
    finished: AtomicBool,
}

impl Core {
    pub fn start(
        overrides: Overrides,
        handlers: Handlers,
        segment: Option<usize>,
    ) -> Result<&'static Self> {
        let mut inboxes = Vec::new();
        let prepare = |lanes, neighbours: &[usize]| {
            let mut addresses = Vec::new();
            for _ in (0..lanes).filter(|_| neighbours.len() > 1) {
                let (inbox, address) =
                    Inbox::new(neighbours.len()).map_err(error::system("make shared memory"))?;
                inboxes.push(inbox);
                addresses.extend_from_slice(bytemuck::bytes_of(&address));
            }
            Ok(addresses)
        };
        let mut names = handlers.names();
        names.extend(segment.map(|bytes| format!("a segment of {bytes} bytes")));
        let (directory, endpoints) = setup::join(overrides, &names, prepare)?;

        let mut board = Board::share(&directory)?;
        let has_board = board.is_some();
        let (mut endpoints, mut inboxes) = (endpoints.into_iter(), inboxes.into_iter());
        let open = |index| {
            Lane::new(
                index,
                &directory,
                Transport::new(endpoints.next(), inboxes.next()),
                board.take(),
            )
        };
        let lanes = (0..directory.info.lanes)
            .map(open)
            .collect::<std::io::Result<_>>();
        let core: &Self = Box::leak(Box::new(Self {
            lanes: lanes.map_err(error::system("open a descriptor"))?,
            has_board,
            handlers,
            collectives: Collectives::new(directory.rank, directory.size),
            states: States::default(),
            registry: Registry::default(),
            conditions: Conditions::default(),
            failures: Failures::new(directory.size),
            background: Background::new().map_err(error::system("open a descriptor"))?,
            watchdog_bell: Bell::private().map_err(error::system("open a descriptor"))?,
            uncollected: OnceLock::new(),
            finishing: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            directory,
        }));
        if let Some(bytes) = segment {
            core.states
                .set(FirstSegment::new(core.allocate_at_start(bytes)?))?;
        }
        // Seats are dealt to lanes in order, and the first belongs to the program.
        Me::with(|_| ());
        spawn("farside-progress", || core.run_background())?;
        let deaths = core.directory.take_failure_notices();
        spawn("farside-watchdog", || core.run_watchdog(deaths))?;
        Ok(core)
    }

    #[inline]
    fn lane_of(&self, me: &Me) -> &Lane {
        let count = self.lanes.len() as u32;
        &self.lanes[if count == 1 {
            0
        } else {
            me.seat.number.wrapping_sub(1) % count
        } as usize]
    }

    #[inline]
    fn is_finished(&self) -> bool {
        self.finished.load(Acquire)
    }

    /// Whether this thread may start operations and wait.
    #[inline(always)]
    pub fn check_caller(&self) -> Result<()> {
        match () {
            () if in_handler() => Err(Error::InHandler),
            () if self.is_finished() => Err(Error::Finished),
            () => Ok(()),
        }
    }

    #[inline(always)]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        let size = self.directory.size;
        if rank < size {
            Ok(())
        } else {
            Err(error::no_such_rank(rank, size))
        }
    }

    /// Keeps an error for `finish` to return.
    #[cold]
    pub fn report_later(&self, error: Error) {
        tracing::debug!(%error, "an error has no handle to report it");
        let _ = self.uncollected.set(error);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(error::system("start a thread"))
}
