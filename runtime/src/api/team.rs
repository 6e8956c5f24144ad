//! Teams, and the collectives that their members enter together.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::collective::small::{AllReduce, Barrier, Small};
use crate::collective::termination::{Extent, Termination};
use crate::collective::{Collective, Communicator, Reduction, Signature, schedule};
use crate::runtime::{RankNetwork, Runtime};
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
/// its input, and advances whether or not its handle is polled or kept. Any number may be in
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

    /// Gives every member the root's `data`. The others' is ignored, and may be empty.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let text = if job.rank() == 0 { "only rank 0 knows" } else { "" };
    /// let bytes = job.world().broadcast(0, text.as_bytes()).wait()?;
    /// assert_eq!(bytes, b"only rank 0 knows");
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn broadcast<T: Pod + Send + Sync>(&self, root: usize, data: &[T]) -> Op<Vec<T>> {
        let data = self.copy_at(root, data);
        let signature = Signature::new("broadcast").of::<T>().root(root);
        let signature = signature.holding(size_of_val(&data[..]));
        self.enter(signature, move |collective| async move {
            schedule::broadcast(&collective, root, data).await
        })
    }

    /// Combines the members' `data`, element by element. The root gets the result, the rest `None`.
    #[track_caller]
    pub fn reduce<T: Pod + Send + Sync>(
        &self,
        root: usize,
        data: &[T],
        reduction: Reduction<T>,
    ) -> Op<Option<Vec<T>>> {
        let signature = signature("reduce", data).reduction(reduction.name());
        let data = data.to_vec();
        self.enter(signature.root(root), move |collective| async move {
            collective.communicator.check(root)?;
            let result = schedule::all_reduce(&collective, data, &reduction).await?;
            Ok((collective.rank() == root).then_some(result))
        })
    }

    /// Combines the members' `data`, element by element. All get the same bits, floats included,
    /// and so does every run with the same input and team size.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// use farside::Reduction;
    ///
    /// let (error, peak) = (0.25, job.rank() as f64);
    /// let worst = job.world().all_reduce(&[error, peak], Reduction::max()).wait()?;
    /// assert_eq!(worst, [0.25, (job.size() - 1) as f64]);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_reduce<T: Pod + Send + Sync>(
        &self,
        data: &[T],
        reduction: Reduction<T>,
    ) -> Op<Vec<T>> {
        let signature = signature("all_reduce", data).reduction(reduction.name());
        let data = data.to_vec();
        self.enter_small(signature, AllReduce { data, reduction })
    }

    /// Gives the root the members' equally long `data`, end to end in rank order. The rest get `None`.
    #[track_caller]
    pub fn gather<T: Pod + Send + Sync>(&self, root: usize, data: &[T]) -> Op<Option<Vec<T>>> {
        let (signature, data) = (signature("gather", data).root(root), data.to_vec());
        self.enter(signature, move |collective| async move {
            schedule::gather(&collective, root, &data).await
        })
    }

    /// Gives every member all the members' equally long `data`, end to end in rank order.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let ranks = job.world().all_gather(&[job.rank()]).wait()?;
    /// assert_eq!(ranks, job.world().members());
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_gather<T: Pod + Send + Sync>(&self, data: &[T]) -> Op<Vec<T>> {
        let data = data.to_vec();
        self.enter(signature("all_gather", &data), |collective| async move {
            schedule::all_gather(&collective, &data).await
        })
    }

    /// Cuts the root's `data` into equal blocks and gives the nth to member n. The others' `data`
    /// is ignored, and may be empty.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let work: Vec<usize> = (0..2 * job.size()).collect();
    /// let mine = job.world().scatter(0, &work).wait()?;
    /// assert_eq!(mine, [2 * job.rank(), 2 * job.rank() + 1]);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn scatter<T: Pod + Send + Sync>(&self, root: usize, data: &[T]) -> Op<Vec<T>> {
        let data = self.copy_at(root, data);
        let signature = Signature::new("scatter").of::<T>().root(root);
        let signature = signature.holding(size_of_val(&data[..]));
        self.enter(signature, move |collective| async move {
            schedule::scatter(&collective, root, data).await
        })
    }

    /// Cuts every member's equally long `data` into equal blocks and sends the nth to member n.
    /// The result holds the blocks received, in rank order.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let blocks: Vec<[usize; 2]> = (0..job.size()).map(|to| [job.rank(), to]).collect();
    /// let received = job.world().all_to_all(&blocks).wait()?;
    /// assert!((0..job.size()).all(|from| received[from] == [from, job.rank()]));
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all<T: Pod + Send + Sync>(&self, data: &[T]) -> Op<Vec<T>> {
        let data = data.to_vec();
        self.enter(signature("all_to_all", &data), |collective| async move {
            schedule::all_to_all(&collective, data).await
        })
    }

    /// For a collective that may be small enough for the shared-memory barrier.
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

    pub(super) fn runtime(&self) -> &'static Runtime {
        self.runtime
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
    fn enter_small<C: Small>(&self, signature: Signature, call: C) -> Op<C::Output> {
        let (runtime, team) = (self.runtime, &self.communicator);
        Op::entered(runtime, runtime.enter_small(team, signature, call))
    }

    fn copy_at<T: Pod>(&self, root: usize, data: &[T]) -> Vec<T> {
        (if self.rank() == root { data } else { &[] }).to_vec()
    }

    #[inline(always)]
    fn enter<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        signature: Signature,
        schedule: impl FnOnce(Collective<RankNetwork>) -> F + Send + 'static,
    ) -> Op<T> {
        let entered = self.runtime.enter(&self.communicator, signature, schedule);
        Op::entered(self.runtime, entered)
    }
}

/// For a call to which every member brings as much.
#[inline(always)]
#[track_caller]
fn signature<T>(call: &'static str, data: &[T]) -> Signature {
    // The data, and as much again on its way out and on its way in.
    let held = 3 * size_of_val(data);
    Signature::new(call)
        .of::<T>()
        .count(data.len())
        .holding(held)
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("rank", &self.rank())
            .field("members", &self.members())
            .finish()
    }
}
