//! A rank's handle on its job: who is there, making progress, and ending.

use std::fmt;
use std::io::Write;

use crate::collective::Signature;
use crate::lane::{Counts, Lanes, OperationInfo, Request, Started, Verb};
use crate::progress::Progress;
use crate::runtime::Runtime;
use crate::{Builder, Counters, Error, Info, Op, Place, Result};

/// This rank's handle on the job. Clones are cheap, and any thread may use any of its methods.
///
/// A rank that leaves without [`finish`](Self::finish) counts as failed.
#[derive(Clone)]
pub struct Job {
    runtime: &'static Runtime,
}

impl Job {
    #[inline]
    pub(crate) fn new(runtime: &'static Runtime) -> Self {
        Self { runtime }
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    /// The first step of every program.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.runtime.topology().rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.runtime.topology().size
    }

    /// The network and the settings that this rank runs with.
    pub fn info(&self) -> &Info {
        &self.runtime.topology().info
    }

    /// Where `rank` runs.
    pub fn place(&self, rank: usize) -> Result<Place> {
        let topology = self.runtime.topology();
        topology.check_rank(rank).map(|()| topology.place(rank))
    }

    /// The error that operations on `rank` give, if this rank knows it to be lost or unreachable.
    /// Operations on other ranks go on working.
    pub fn failure(&self, rank: usize) -> Option<Error> {
        self.runtime.failures().get(rank)
    }

    /// What this rank has done so far.
    pub fn counters(&self) -> Counters {
        Counts::total(self.runtime.progress()).to_counters()
    }

    /// Keeps a value for handlers to find with [`state`](Self::state), once for each type. It is for
    /// what can only be made after the start, such as a segment; a barrier then tells the other
    /// ranks that it is there. The value is never dropped.
    ///
    /// ```
    /// use farside::{Job, Rpc, Segment};
    ///
    /// const PEEK: Rpc<usize, u8> = Rpc::new("peek");
    ///
    /// let job = Job::builder()
    ///     .on(PEEK, |context, index| {
    ///         let mut byte = [0];
    ///         context.job().state::<Segment<u8>>().unwrap().read(index, &mut byte).unwrap();
    ///         byte[0]
    ///     })
    ///     .start()?;
    /// let letters = job.alloc::<u8>(3).wait()?;
    /// letters.write(0, b"abc")?;
    /// job.set_state(letters)?;
    /// job.barrier().wait()?;
    /// assert_eq!(job.call(0, PEEK, &1).wait()?, b'b');
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn set_state<T: Send + Sync + 'static>(&self, value: T) -> Result<()> {
        self.runtime.states().set(value)
    }

    /// The value of this type that was given to [`set_state`](Self::set_state).
    #[inline]
    pub fn state<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.runtime.states().get()
    }

    /// Sends what is queued and handles what has come. It fails once any rank or link has.
    ///
    /// No program has to poll: waiting does, and so does a progress thread within about 2 ms of the
    /// last poll. Polling only makes answers quicker.
    ///
    /// A thread that calls this in a tight loop, with under 0.4 µs between calls, sleeps while another
    /// thread is polling: at first for 0.5 ms per such thread, then longer, and never over 16 ms.
    /// The reply to its own request ends this back-off. It never sleeps on a thread of a tokio runtime, or
    /// with [`WaitMode::Spin`](crate::WaitMode). Work between calls earns 20 times its length of tight
    /// looping without sleep, up to 20 ms, so irregular work stays awake too.
    ///
    /// The thread that is polling yields its core when nothing comes. If other threads compute on that core,
    /// a yield would lose a time slice, so in a tight loop it sleeps instead: until a packet comes, or for 0.5 ms.
    /// Work between calls keeps it awake too.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        self.polling(Progress::poll)
    }

    /// As [`poll`](Self::poll), but it never sleeps.
    pub fn try_poll(&self) -> Result<()> {
        self.polling(|progress| _ = progress.try_poll())
    }

    #[inline(always)]
    fn polling(&self, poll: impl FnOnce(&Progress)) -> Result<()> {
        self.runtime.check_caller()?;
        self.runtime.progress().flush_updates();
        poll(self.runtime.progress());
        self.runtime.failures().note_poll();
        self.runtime.failures().check(None)
    }

    /// Sends the operations that are waiting to share a packet.
    ///
    /// A lone operation leaves at once. The rest of a burst leaves when its packet is full, at the
    /// next poll, at a wait that has to wait, here, or else within about 2 ms. The first operations
    /// on a rank leave once its address is known; their handles wait for that.
    pub fn flush(&self) {
        self.runtime.progress().flush();
    }

    /// Polls or sleeps until `condition` is true. It fails if any rank or link does first.
    ///
    /// It ends promptly if a handler made the condition true, and within 128 ms if something else
    /// did. Other threads that poll evaluate the condition too, so it must be quick, change nothing,
    /// and keep to the rules for [plain handlers](Builder#handlers).
    #[inline]
    #[track_caller]
    pub fn wait_until(&self, condition: impl Fn() -> bool + Sync) -> Result<()> {
        self.runtime.check_caller()?;
        self.runtime.progress().wait_until(None, false, &condition)
    }

    /// As [`wait_until`](Self::wait_until), for a condition that depends on `rank` alone: it fails
    /// only if that rank does, or half a peer timeout after that rank's `finish` has failed.
    #[inline]
    #[track_caller]
    pub fn wait_on(&self, rank: usize, condition: impl Fn() -> bool + Sync) -> Result<()> {
        self.runtime.check_target(rank)?;
        self.runtime
            .progress()
            .wait_until(Some(rank), false, &condition)
    }

    /// As [`wait_until`](Self::wait_until), for a condition on memory, which a peer or an adapter may change
    /// with no message to announce it. It polls and yields. After 6 ms it sleeps between looks, for
    /// 1/64 of the time that it has waited, and at most 1 ms.
    #[inline]
    #[track_caller]
    pub fn spin_until(&self, condition: impl Fn() -> bool + Sync) -> Result<()> {
        self.runtime.check_caller()?;
        self.runtime.progress().wait_until(None, true, &condition)
    }

    /// As [`wait_until`](Self::wait_until), but it gives a handle, which a task can await. See
    /// [`Team::until`](crate::Team::until).
    #[track_caller]
    pub fn until(&self, condition: impl Fn() -> bool + Send + 'static) -> Op<()> {
        self.world().until(condition)
    }

    /// Ends when there is room for more operations on `rank`.
    ///
    /// What cannot leave yet is queued, up to 64 MiB for each lane and peer. Past that an operation
    /// waits its turn, unless [`Op::test`] withdraws it with [`Error::Full`]. Other threads may take
    /// the room first, so try in a loop.
    #[track_caller]
    pub fn ready(&self, rank: usize) -> Op<()> {
        let operation = OperationInfo::new(Verb::Room, 0);
        let start = || -> Started {
            self.runtime.check_target(rank)?;
            let (lanes, lane) = (self.runtime.progress(), self.runtime.progress().current());
            let token = lanes.with(lane, |lane| lane.await_room(rank, operation))?;
            Ok(token.map(|token| Request { lane, token }))
        };
        Op::unit(self.runtime, start())
    }

    /// Ends once every rank has called it, and every message, transfer and atomic operation has ended
    /// everywhere, with the replies and calls that they led to. It is collective.
    ///
    /// It waits for a moment with nothing in flight, so other threads must let up too.
    /// It fails on every rank if one has [discarded](Error::Discarded) an operation.
    #[track_caller]
    pub fn quiesce(&self) -> Op<()> {
        self.world().quiesce()
    }

    /// [Quiesces](Self::quiesce), then leaves the job and closes the network. It is collective.
    ///
    /// It fails if a rank has, or with the first error that no handle collected. It has left the job
    /// all the same, unless the error is [`Error::Mismatch`]. Later operations give [`Error::Finished`].
    ///
    /// Other threads must let up, as for `quiesce`. An operation that one of them starts meanwhile is
    /// carried out, or else gives that error. A collective that some member never enters gives it too.
    /// After a failure this rank serves the others until they have come to `finish` too.
    #[track_caller]
    pub fn finish(&self) -> Op<()> {
        let (runtime, purpose) = (self.runtime, Signature::new("finish"));
        Op::entered(
            runtime,
            runtime.promised(&purpose, |done| runtime.finish(purpose, done)),
        )
    }

    /// Gives every rank's `value`, in the order of the ranks. The values travel through the launcher,
    /// so it works however broken the network is, but it is slow: use it rarely, for small values.
    ///
    /// Every rank calls it, within the start timeout of each other, and it blocks until all have. It
    /// fails if a rank has died. Meanwhile this rank opens no new connection.
    pub fn launcher_all_gather(&self, value: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.runtime.launcher_all_gather(value.to_vec())
    }

    /// Leaves the job once every rank has called it, and gives up whatever is in flight or waiting, which
    /// fails. The launcher sees no failure, so the job's status is what the processes then exit with.
    ///
    /// It goes through the launcher, as [`launcher_all_gather`](Self::launcher_all_gather) does, and takes no place
    /// in any team's order. So a thread may call it while others are in collectives.
    pub fn leave(&self) -> Result<()> {
        self.runtime.check_caller()?;
        self.runtime.leave()
    }

    /// Ends every rank of the job at once, even under `fabric-run --keep-going`, and has the launcher
    /// exit with `status`; `fabric-run` makes 1 of 0. Any thread or handler may call it, and it runs no
    /// destructors. After [`finish`](Self::finish) it ends only this rank.
    pub fn abort(&self, status: u8) -> ! {
        let _ = std::io::stdout().flush();
        self.runtime.abort(status.into());
        std::process::exit(status.into())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
