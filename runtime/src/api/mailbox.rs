//! Many tiny messages, gathered into batches.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice};
use farside_common::locked;

use super::object::register;
use super::typed::{Addressee, TypedMessage};
use crate::collective::Signature;
use crate::collective::termination::{BatchCounts, Extent, Termination};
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
    to: Addressee,
    handler: Box<OnItems<T>>,
    /// By rank in the job.
    ranks: BTreeMap<usize, usize>,
    counts: Arc<BatchCounts>,
    /// How many clones outside handlers hold items.
    unflushed: AtomicUsize,
    is_released: AtomicBool,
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
    /// It is among the core's `unflushed`.
    is_counted: bool,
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
    /// It may push to other mailboxes too. Its pushes never wait, and are queued without a limit.
    #[track_caller]
    pub fn new(
        team: &Team,
        handler: impl Fn(&mut Self, usize, &[T]) + Send + Sync + 'static,
    ) -> Op<Self> {
        const { assert!(size_of::<T>() > 0, "items must not be of size zero") };
        let make = |id| {
            let code = team
                .runtime()
                .handlers()
                .intern(Name::new("items for a", NAME));
            Ok(Arc::new(MailboxCore {
                team: team.clone(),
                to: Addressee {
                    code,
                    method: Some([id, 0]),
                    is_async: false,
                },
                handler: Box::new(handler),
                ranks: team.members().iter().copied().zip(0..).collect(),
                counts: Arc::default(),
                unflushed: AtomicUsize::new(0),
                is_released: AtomicBool::new(false),
                spare_outboxes: Mutex::default(),
            }))
        };
        register(
            team,
            Signature::new("a mailbox's creation").of::<T>(),
            make,
            Self::on_batch,
            Self::of,
        )
    }

    fn of(core: Arc<MailboxCore<T>>) -> Self {
        Self {
            core,
            outboxes: Vec::new(),
            in_use: Vec::new(),
            is_counted: false,
        }
    }

    fn on_batch(core: Arc<dyn Any + Send + Sync>, caller: Caller, _: u64, bytes: &[u8]) {
        let core: Arc<MailboxCore<T>> = core
            .downcast()
            .expect("it was registered with this function");
        let (runtime, origin) = caller.origin();
        let Some(&sender) = core.ranks.get(&origin.rank) else {
            return caller.refuse();
        };
        let items = aligned(bytes);
        // Its pushes are sent, and so counted, before this batch counts as handled.
        if let Err(cause) =
            catch_panic(|| (core.handler)(&mut Self::of(core.clone()), sender, &items))
        {
            core.counts
                .note_failure(error::handler(runtime.topology().rank, NAME.into(), cause));
        }
        core.counts.count_handled();
        caller.answer(Ok(Vec::new()));
    }

    /// The team that made it.
    pub fn team(&self) -> &Team {
        &self.core.team
    }

    /// Adds `item` to the batch for the member `rank`, which leaves once it is full.
    ///
    /// Nearly every handle has ended already, and costs nothing. One that sends a batch ends when that has
    /// its credit, so a loop that waits for each is paced by the receivers.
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
        if !self.is_counted && !in_handler() {
            self.is_counted = true;
            core.unflushed.fetch_add(1, SeqCst);
        }
        let outbox = &mut self.outboxes[rank];
        if std::mem::replace(&mut outbox.room, Self::BATCH) == 0 {
            self.in_use.push(rank);
        }
        let started = core.send(rank, &mut outbox.items, !in_handler());
        outbox.items.push(item);
        started
    }

    /// Sends the batches that this clone has begun. Dropping it does too.
    #[track_caller]
    pub fn flush(&mut self) -> Op<()> {
        let sent = self.send_all();
        Op::unit(
            self.core.team.runtime(),
            sent.map(|()| None).map_err(Box::new),
        )
    }

    #[track_caller]
    fn send_all(&mut self) -> Result<()> {
        let (core, mut result) = (&self.core, Ok(()));
        if self.in_use.is_empty() {
            return result;
        }
        for rank in self.in_use.drain(..) {
            self.outboxes[rank].room = 0;
            let sent = core.send(rank, &mut self.outboxes[rank].items, false);
            result = result.and(sent.map(drop).map_err(|error| *error));
        }
        // A handler's batches leave with its poll, which may have more to add to their packets.
        if !in_handler() {
            core.team.runtime().progress().flush();
        }
        core.unflushed
            .fetch_sub(std::mem::take(&mut self.is_counted).into(), SeqCst);
        result
    }

    /// Flushes this clone, and ends once every member has called it and every item is handled, those
    /// that handlers push included. It is collective, and waits for no other traffic.
    ///
    /// It fails on every member if a handler has panicked, or if another clone has items that were not
    /// flushed. The mailbox can be used again, also by a member whose `finish` ends before this one's.
    #[track_caller]
    pub fn finish(&mut self) -> Op<()> {
        self.await_quiet("a mailbox's finish", |_| {})
    }

    /// As [`finish`](Self::finish), and then ends the mailbox: its clones give [`Error::Released`].
    /// If a member has failed, so does this, but the mailbox is released here all the same.
    #[track_caller]
    pub fn release(mut self) -> Op<()> {
        self.await_quiet("a mailbox's release", |core| {
            core.is_released.store(true, SeqCst);
            core.team.runtime().registry().release(core.id());
        })
    }

    #[track_caller]
    fn await_quiet(&mut self, call: &'static str, then: fn(&MailboxCore<T>)) -> Op<()> {
        let core = self.core.clone();
        let runtime = core.team.runtime();
        if let Err(error) = core.check().and(runtime.check_caller()) {
            return Op::failed(runtime, error);
        }
        // A rank that cannot be sent to fails the collective too.
        _ = self.send_all();
        if core.unflushed.load(SeqCst) > 0 {
            let why =
                "another clone of the mailbox has items that are not sent; flush or drop it first";
            core.counts.note_failure(Error::Invalid(why.into()));
        }
        let signature = Signature::new(call).subject("with id", core.id());
        self.core
            .team
            .collectively(signature, |runtime, (team, purpose), done| {
                let extent = (Extent::Batches(core.counts.clone()), true);
                runtime.detect_termination(team, purpose, extent, move |quiet| {
                    if !matches!(quiet, Err(Error::Mismatch(_))) {
                        then(&core);
                    }
                    match quiet {
                        Ok(quiet) => Termination::share_failure(quiet, done),
                        Err(error) => done(Err(error)),
                    }
                });
            })
    }
}

impl<T: Pod + Send + Sync> MailboxCore<T> {
    fn id(&self) -> u64 {
        self.to.method.map_or(0, |[id, _]| id)
    }

    fn check(&self) -> Result<()> {
        match self.is_released.load(SeqCst) {
            true => Err(Error::Released),
            false => self.team.runtime().check_running(),
        }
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
            to: self.to,
            payload: cast_slice(items),
            operation: OperationInfo::new(Verb::OneWay, 0),
        };
        self.counts.count_sent();
        let started = self
            .check()
            .map_err(Box::new)
            .and_then(|()| message.send_batch(is_paced));
        items.clear();
        started.inspect_err(|_| self.counts.count_handled())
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
        // A failed rank is reported by `finish`.
        if let Err(error) = self.send_all()
            && error.failed_rank().is_none()
        {
            self.core.team.runtime().report_later(error);
        }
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
