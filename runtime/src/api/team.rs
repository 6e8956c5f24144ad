//! Teams: making them, and the collectives that carry no data.

use std::fmt;
use std::sync::Arc;

use crate::collective::small::{Barrier, Small};
use crate::collective::termination::{Extent, Termination};
use crate::collective::{Collective, Communicator, Signature, schedule};
use crate::fault::Dependence;
use crate::runtime::{Entered, RankNetwork, Runtime};
use crate::{Job, Op, Result};

const BARRIER: &str = "barrier";

impl Job {
    /// The team of all ranks, numbered as in the job.
    ///
    /// [`alloc`](Self::alloc), [`quiesce`](Self::quiesce), [`finish`](Self::finish) and a segment's
    /// release each take a place in this team's order.
    pub fn world(&self) -> Team {
        Team::new(self.runtime(), self.runtime().world().clone())
    }

    /// A [barrier](Team::barrier) of all ranks.
    #[track_caller]
    pub fn barrier(&self) -> Op<()> {
        self.world().barrier()
    }
}

/// Ranks that enter collectives together. Ranks given to its methods are the team's own.
///
/// Each member enters each collective once, from any thread, and the nth on one member matches
/// the nth on the others. Clones share that order. A collective starts when it is called, copies
/// a slice that it is given or takes a `Vec`, and advances whether or not its handle is polled or kept. Any number may be in
/// flight, and they may end in any order. None ends before every member has entered it.
///
/// # Failure
///
/// If members differ in the call, root, element type, length or reduction, all get
/// [`Error::Mismatch`](crate::Error::Mismatch), and the team stays usable. If a member is lost, or
/// one cannot reach another, all get an error that names the rank and its host; the rest can go on
/// in a [`subteam`](Self::subteam). Only a failure during a collective's last step, when some
/// members already have their correct result, leaves those to learn of it in the next.
#[derive(Clone)]
pub struct Team {
    runtime: &'static Runtime,
    communicator: Arc<Communicator>,
}

impl Team {
    pub(super) fn new(runtime: &'static Runtime, communicator: Arc<Communicator>) -> Self {
        Self {
            runtime,
            communicator,
        }
    }

    /// This member's rank in the team.
    pub fn rank(&self) -> usize {
        self.communicator.rank
    }

    /// How many members there are.
    pub fn size(&self) -> usize {
        self.communicator.members.len()
    }

    /// Each member's rank in the job, indexed by its rank in the team.
    pub fn members(&self) -> &[usize] {
        &self.communicator.members
    }

    /// The rank in this team of the job's rank `job_rank`, if it is a member.
    pub fn rank_of(&self, job_rank: usize) -> Option<usize> {
        self.members().iter().position(|&rank| rank == job_rank)
    }

    /// Makes a team of the members that give the same `colour`, ranked by `key` and then by their
    /// rank here.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let (row, column) = (job.rank() / 4, job.rank() % 4);
    /// let my_row = job.world().split(row, column).wait()?;
    /// assert_eq!(my_row.rank(), column);
    /// assert_eq!(my_row.members()[0], 4 * row);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Op<Team> {
        let runtime = self.runtime;
        self.enter(Signature::new("split"), move |collective| async move {
            let communicator = schedule::split(&collective, colour as u64, key as u64).await?;
            Ok(Team::new(runtime, Arc::new(communicator)))
        })
    }

    /// Makes a team of `ranks`, in that order. Only they enter, so it works after others are lost,
    /// and it takes no place in this team's order.
    ///
    /// Calls match by their list: this one waits until each listed rank has given the same list,
    /// or one of them fails. Ranks learn of a loss at different moments, so try again on failure:
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let mut alive: Vec<usize> = (0..job.size()).collect();
    /// let survivors = loop {
    ///     match job.world().subteam(&alive).wait() {
    ///         Ok(team) => break team,
    ///         Err(farside::Error::Lost { rank, .. }) => alive.retain(|&other| other != rank),
    ///         Err(error) => return Err(error),
    ///     }
    /// };
    /// survivors.barrier().wait()?;
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn subteam(&self, ranks: &[usize]) -> Op<Team> {
        let allowed = self.runtime.check_caller();
        let team = match allowed.and_then(|()| self.communicator.subteam(ranks)) {
            Ok(communicator) => Team::new(self.runtime, Arc::new(communicator)),
            Err(error) => return Op::failed(self.runtime, error),
        };
        let made = team.clone();
        team.enter(Signature::new("subteam"), |collective| async move {
            schedule::barrier(&collective, None).await.map(|()| made)
        })
    }

    /// Ends once every member has entered. Work done between the call and the wait overlaps it.
    ///
    /// Whatever a member finished before entering is visible to all afterwards. Operations still
    /// in flight are not waited for; [`Job::quiesce`] does that.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let everyone_here = job.world().barrier();
    /// let meanwhile: u64 = (1..=100).sum();
    /// everyone_here.wait()?;
    /// # assert_eq!(meanwhile, 5050);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn barrier(&self) -> Op<()> {
        self.enter_small(Signature::new(BARRIER), Barrier)
    }

    /// A barrier that fails on every member if two give different names. A plain
    /// [`barrier`](Self::barrier) matches any name.
    #[track_caller]
    pub fn named_barrier(&self, name: u64) -> Op<()> {
        self.enter(Signature::new(BARRIER), move |collective| async move {
            schedule::barrier(&collective, Some(name)).await
        })
    }

    /// Ends once every member has called it, and every message, transfer and atomic operation between
    /// two members has ended, with the replies and calls among them that they led to.
    ///
    /// Unlike [`Job::quiesce`] it depends on no other rank, and waits for no other rank's traffic.
    #[track_caller]
    pub fn quiesce(&self) -> Op<()> {
        self.collectively(
            Signature::new("quiesce"),
            |runtime, (team, purpose), done| {
                let done =
                    |quiet: Result<_>| done(quiet.and_then(|it| Termination::check_discards(&it)));
                runtime.detect_termination(team, purpose, (Extent::Operations, true), done);
            },
        )
    }

    /// Agrees with the other members on who is left after a failure, and gives their team, in this
    /// team's order. Every member that can must call it, whatever collectives it has skipped.
    ///
    /// All who get a team get the same one, and knew of no cut inside it. It holds most of the members
    /// that are not known to be dead; a tie goes to the side of the lowest rank. Any other member,
    /// such as one that was frozen, gets [`LeftOut`](crate::Error::LeftOut). A member that fails while they agree may
    /// be in the new team, whose first collective then fails: shrink that team in turn.
    ///
    /// A member that has not called it may be waiting for this one, in another team's collective or
    /// for a signal or a condition. That wait then fails with the failure in this team.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let mut team = job.world();
    /// while let Err(error) = team.barrier().wait() {
    ///     eprintln!("{error}");
    ///     team = team.shrink().wait()?;
    /// }
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn shrink(&self) -> Op<Team> {
        self.collectively(Signature::new("shrink"), |runtime, entry, done| {
            runtime.shrink(entry, move |left| {
                done(left.map(|it| Team::new(runtime, Arc::new(it))))
            });
        })
    }

    /// Ends once `condition` is true, or fails if a member does first. It is not collective.
    ///
    /// It ends promptly if a handler made the condition true, and within about 2 ms if something else did.
    /// Any thread may evaluate the condition, so it must be quick, change nothing, and keep to the
    /// rules for [plain handlers](crate::Builder#handlers).
    #[track_caller]
    pub fn until(&self, condition: impl Fn() -> bool + Send + 'static) -> Op<()> {
        let runtime = self.runtime;
        let dependence = Dependence::on_team(&self.communicator.members, runtime.topology().size);
        match runtime.check_caller() {
            Ok(()) => Op::entered(
                runtime,
                Entered::Promised(runtime.progress().until(dependence, Box::new(condition))),
            ),
            Err(error) => Op::failed(runtime, error),
        }
    }

    pub(super) fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    pub(crate) fn communicator(&self) -> &Arc<Communicator> {
        &self.communicator
    }

    /// Starts something that the runtime builds from collectives of this team.
    pub(super) fn collectively<T: Send + 'static>(
        &self,
        signature: Signature,
        start: impl FnOnce(
            &'static Runtime,
            (&Arc<Communicator>, Signature),
            Box<dyn FnOnce(Result<T>) + Send>,
        ),
    ) -> Op<T> {
        let (runtime, entry) = (self.runtime, (&self.communicator, signature));
        Op::entered(
            runtime,
            runtime.promised(&signature, |done| start(runtime, entry, done)),
        )
    }

    #[inline(always)]
    pub(super) fn enter_small<C: Small>(&self, signature: Signature, call: C) -> Op<C::Output> {
        let (runtime, team) = (self.runtime, &self.communicator);
        Op::entered(runtime, runtime.enter_small(team, signature, call))
    }

    #[inline(always)]
    pub(super) fn enter<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        signature: Signature,
        schedule: impl FnOnce(Collective<RankNetwork>) -> F + Send + 'static,
    ) -> Op<T> {
        let entered = self.runtime.enter(&self.communicator, signature, schedule);
        Op::entered(self.runtime, entered)
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("rank", &self.rank())
            .field("members", &self.members())
            .finish()
    }
}
