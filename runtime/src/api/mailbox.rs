//! Many tiny messages, gathered into batches.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice};
use farside_common::locked;

use super::registration::{self, await_messages, register};
use super::typed::{Addressee, TypedMessage};
use crate::collective::{MessageCounts, Signature};
use crate::lane::{OperationInfo, Started, Verb};
use crate::progress::{catch_panic, in_handler};
use crate::runtime::{Caller, Name};
use crate::segments::aligned;
use crate::{Error, MAX_MEDIUM, Op, Result, Team, error};

const NAME: &str = "mailbox";

type OnItems<T> = dyn Fn(&mut Mailbox<T>, usize, &[T]) + Send + Sync;

/// What all clones on one member share.
struct MailboxCore<T: Pod + Send + Sync> {
    team: Team,
    /// Its number in this rank's reports.
    code: u16,
    handler: Box<OnItems<T>>,
    /// By rank in the job.
    ranks: BTreeMap<usize, usize>,
    counts: Arc<MessageCounts>,
    /// Those of clones that are gone, as a handler has a new clone each time.
    spare_outboxes: Mutex<Vec<Vec<Outbox<T>>>>,
}

/// The items for one member.
struct Outbox<T> {
    items: Vec<T>,
    /// 0 until a push has noted that it is in use.
    room: usize,
}

/// Carries many tiny items between a team's members, in batches. [Push](Self::push) an item to a
/// member, whose handler gets slices of them and may push more. [`finish`](Self::finish) ends when all
/// are handled.
///
/// Each clone gathers its own batches, so give one to each thread or task. Items arrive in any order.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use farside::{Job, Mailbox};
///
/// static TOTAL: AtomicU64 = AtomicU64::new(0);
///
/// let job = Job::builder().start()?;
/// let add = |_: &mut _, _sender, items: &[u64]| _ = TOTAL.fetch_add(items.iter().sum(), Relaxed);
/// let mut mailbox = Mailbox::new(&job.world(), add).wait()?;
/// for item in 1..=100 {
///     mailbox.push(job.rank(), item).wait()?;
/// }
/// mailbox.finish().wait()?;
/// assert_eq!(TOTAL.load(Relaxed), 5050);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Mailbox<T: Pod + Send + Sync> {
    core: Arc<MailboxCore<T>>,
    /// By member, from the first push.
    outboxes: Vec<Outbox<T>>,
    /// The members whose outbox has room.
    in_use: Vec<usize>,
}

impl<T: Pod + Send + Sync> Mailbox<T> {
    const BATCH: usize = if size_of::<T>() < MAX_MEDIUM {
        MAX_MEDIUM / size_of::<T>()
    } else {
        1
    };

    /// Makes a mailbox on `team`. It is collective.
    ///
    /// `handler` gets a mailbox to push with, the member that sent the items, and some of them. It is a
    /// [plain handler](crate::Builder#handlers), so several may run at once, and also inside a push's wait.
    /// Any handler may push through a clone, which it must then flush or drop. A handler's pushes never wait.
    #[track_caller]
    pub fn new(
        team: &Team,
        handler: impl Fn(&mut Self, usize, &[T]) + Send + Sync + 'static,
    ) -> Op<Self> {
        const { assert!(size_of::<T>() > 0, "items must not be of size zero") };
        let make = |counts| {
            Ok(Arc::new(MailboxCore {
                team: team.clone(),
                code: (team.runtime().handlers()).intern(Name::new("items for a", NAME)),
                handler: Box::new(handler),
                ranks: team.members().iter().copied().zip(0..).collect(),
                counts,
                spare_outboxes: Mutex::default(),
            }))
        };
        let signature = Signature::new("a mailbox's creation").of::<T>();
        register(
            team,
            (signature, String::new()),
            make,
            Self::on_batch,
            Self::of,
        )
    }

    fn of(core: Arc<MailboxCore<T>>) -> Self {
        let (outboxes, in_use) = (Vec::new(), Vec::new());
        Self {
            core,
            outboxes,
            in_use,
        }
    }

    fn on_batch(core: Arc<dyn Any + Send + Sync>, mut caller: Caller, _: u64, bytes: &[u8]) {
        let core: Arc<MailboxCore<T>> = core
            .downcast()
            .expect("it was registered with this function");
        caller.count_in(&core.counts);
        let (runtime, origin) = caller.origin();
        let Some(&sender) = core.ranks.get(&origin.rank) else {
            return caller.refuse();
        };
        // Its pushes are sent, and so counted, before this batch counts as handled.
        let run = || (core.handler)(&mut Self::of(core.clone()), sender, &aligned(bytes));
        if let Err(cause) = catch_panic(run) {
            (core.counts).note_failure(error::handler(runtime.topology().rank, NAME.into(), cause));
        }
        caller.answer(Ok(Vec::new()));
    }

    /// The team that made it.
    pub fn team(&self) -> &Team {
        &self.core.team
    }

    /// Adds `item` to the batch for the member `rank`, which leaves once it is full.
    ///
    /// Nearly every handle has ended already, and costs nothing. One that sends a batch ends when that has
    /// its credit, so a loop that waits for each is paced by the receivers. With 1 GiB queued for
    /// that member the batch is lost instead: this gives [`Error::Full`], and so does the next `finish`.
    #[inline(always)]
    #[track_caller]
    pub fn push(&mut self, rank: usize, item: T) -> Op<()> {
        if let Some(outbox) = self.outboxes.get_mut(rank)
            && outbox.items.len() < outbox.room
        {
            outbox.items.push(item);
            return Op::done(());
        }
        let started = self.push_without_room(rank, item);
        Op::unit(self.core.team.runtime(), started)
    }

    #[cold]
    #[track_caller]
    fn push_without_room(&mut self, rank: usize, item: T) -> Started {
        let core = &self.core;
        core.team.communicator().check(rank)?;
        core.check()?;
        if self.outboxes.is_empty() {
            let outbox = |_| Outbox {
                items: Vec::new(),
                room: 0,
            };
            let spare = locked(&core.spare_outboxes).pop();
            self.outboxes = spare.unwrap_or_else(|| (0..core.team.size()).map(outbox).collect());
        }
        if self.in_use.is_empty() {
            core.counts.count_clone(true);
        }
        let outbox = &mut self.outboxes[rank];
        if std::mem::replace(&mut outbox.room, Self::BATCH) == 0 {
            self.in_use.push(rank);
        }
        let started = core.send(rank, &mut outbox.items, !in_handler());
        outbox.items.push(item);
        started
    }

    /// Sends the batches that this clone has begun, and is paced as a push is. Dropping it sends them too.
    #[track_caller]
    pub fn flush(&mut self) -> Op<()> {
        self.send_all(!in_handler())
    }

    /// Gives the first error, or else the last batch's handle.
    #[track_caller]
    fn send_all(&mut self, is_paced: bool) -> Op<()> {
        let (core, mut last) = (&self.core, Ok(None));
        let runtime = core.team.runtime();
        if self.in_use.is_empty() {
            return Op::done(());
        }
        for rank in self.in_use.drain(..) {
            self.outboxes[rank].room = 0;
            let started = core.send(
                rank,
                &mut self.outboxes[rank].items,
                is_paced && last.is_ok(),
            );
            if last.is_ok() && !matches!(started, Ok(None)) {
                drop(Op::unit(runtime, std::mem::replace(&mut last, started)));
            }
        }
        core.counts.count_clone(false);
        // A handler's batches leave with its poll, which may have more to add to their packets.
        if !in_handler() {
            runtime.progress().flush();
        }
        Op::unit(runtime, last)
    }

    /// Flushes this clone, and ends once every member has called it and every item is handled, those
    /// that handlers push included. It is collective, and waits for no other traffic.
    ///
    /// It fails on every member if a handler has panicked, or if a clone still has items that are not
    /// flushed. The mailbox can be used again, also by a member whose `finish` ends before this one's.
    #[track_caller]
    pub fn finish(&mut self) -> Op<()> {
        // Whatever spoils a batch fails the collective too.
        self.send_all(false).cancel();
        await_messages(
            (self.team(), "a mailbox's finish"),
            &self.core.counts,
            |_, _| Ok(()),
        )
    }

    /// As [`finish`](Self::finish), and then ends the mailbox: its clones' batches give [`Error::Released`].
    /// If a member has failed, so does this, but the mailbox is released here all the same.
    #[track_caller]
    pub fn release(mut self) -> Op<()> {
        self.send_all(false).cancel();
        await_messages(
            (self.team(), "a mailbox's release"),
            &self.core.counts,
            registration::release,
        )
    }
}

impl<T: Pod + Send + Sync> MailboxCore<T> {
    fn check(&self) -> Result<()> {
        let runtime = self.team.runtime();
        runtime
            .check_running()
            .and(runtime.registry().get(self.counts.id()).map(drop))
    }

    /// Leaves `items` empty.
    #[track_caller]
    fn send(&self, rank: usize, items: &mut Vec<T>, is_paced: bool) -> Started {
        if items.is_empty() {
            return Ok(None);
        }
        let message = TypedMessage {
            runtime: self.team.runtime(),
            rank: self.team.members()[rank],
            to: Addressee {
                code: self.code,
                method: Some([self.counts.id(), 0]),
                is_async: false,
                counts: Some(&self.counts),
            },
            payload: cast_slice(items),
            operation: OperationInfo::new(Verb::OneWay, 0),
        };
        let started = (self.check().map_err(Box::new)).and_then(|()| message.send_batch(is_paced));
        items.clear();
        started.inspect_err(|error| self.counts.note_failure(Error::clone(error)))
    }
}

impl<T: Pod + Send + Sync> Clone for Mailbox<T> {
    /// The clone starts with no items.
    fn clone(&self) -> Self {
        Self::of(self.core.clone())
    }
}

impl<T: Pod + Send + Sync> Drop for Mailbox<T> {
    fn drop(&mut self) {
        drop(self.flush());
        if !self.outboxes.is_empty() {
            locked(&self.core.spare_outboxes).push(std::mem::take(&mut self.outboxes));
        }
    }
}

impl<T: Pod + Send + Sync> fmt::Debug for Mailbox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox")
            .field("team", self.team())
            .finish_non_exhaustive()
    }
}
