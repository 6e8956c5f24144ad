//! A job's handlers and settings, before it starts.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bulk;
use super::rpc::{self, Spawn, Spawner};
use super::segment::keep_first;
use crate::runtime::{Handler, Handlers, Name, Runtime, SiteNames};
use crate::setup::Overrides;
use crate::{
    BulkRpc, Context, Error, Job, Message, Pod, Reply, ReplyId, RequestId, Result, Rpc, WaitMode,
};

/// Sets a [`Job`] up. From [`Job::builder`].
///
/// # Handlers
///
/// Every rank registers the same set, in any order. They run on whichever thread is polling, the
/// runtime's own included, and several may run at once. One that runs long does not stop the others.
///
/// A plain handler may reply, and act on its own rank's memory. It may also push to a
/// [`Mailbox`](crate::Mailbox). If it starts any other operation or waits, that gives [`Error::InHandler`]; an [async handler](Self::on_async) may do both. It must
/// not take a lock that a thread holds while polling or waiting.
///
/// A panic in a handler is caught. A caller gets [`Error::Handler`]; where no one is waiting for an
/// answer, [`Job::finish`] gives it on the rank that panicked.
///
/// # Settings
///
/// Each overrides the variable named with it.
#[derive(Default)]
#[must_use = "nothing happens until `start` is called"]
pub struct Builder {
    overrides: Overrides,
    handlers: Vec<(Name, Handler)>,
    spawn: Option<Spawn>,
    /// Shared with the async handlers, once there are any.
    spawner: Option<Spawner>,
    segment: Option<usize>,
    site_names: Option<SiteNames>,
}

impl Builder {
    /// Handles calls and one-way messages.
    pub fn on<A, R>(
        mut self,
        rpc: Rpc<A, R>,
        handler: impl Fn(&Context, A) -> R + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + 'static,
        R: Serialize + 'static,
    {
        self.handlers.push((rpc.name, rpc::plain_handler(handler)));
        self
    }

    /// Handles them in a task, which may start operations and await them, calls back included.
    ///
    /// The task runs on the tokio runtime in which [`start`](Self::start) is called, or else on the
    /// [`spawner`](Self::spawner). That executor must keep running until the job has finished.
    ///
    /// ```
    /// use farside::{Job, Rpc};
    ///
    /// const COUNT_DOWN: Rpc<u32, u32> = Rpc::new("count_down");
    ///
    /// # #[tokio::main] async fn main() -> farside::Result<()> {
    /// let job = Job::builder()
    ///     .on_async(COUNT_DOWN, |context, n| async move {
    ///         let Some(less) = n.checked_sub(1) else { return 0 };
    ///         1 + context.job().call(context.sender(), COUNT_DOWN, &less).await.unwrap()
    ///     })
    ///     .start()?;
    /// assert_eq!(job.call(0, COUNT_DOWN, &5).await?, 5);
    /// # job.finish().await }
    /// ```
    pub fn on_async<A, R, F>(
        mut self,
        rpc: Rpc<A, R>,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: Future<Output = R> + Send + 'static,
    {
        let (handler, spawner) = (
            Arc::new(handler),
            self.spawner.get_or_insert_default().clone(),
        );
        let run = move |caller, bytes: &[u8]| {
            let handler = handler.clone();
            rpc::serve_async(caller, bytes, &spawner, move |context, argument| {
                handler(context, argument)
            });
        };
        self.handlers
            .push((rpc.name, rpc::handler_of::<Rpc<A, R>>(true, run)));
        self
    }

    /// Handles bulk calls, as a plain handler, once all their data is here.
    ///
    /// The handler may keep the data, by [`std::mem::take`]. What it leaves is used for the next call,
    /// which is quicker than fresh memory, or else freed within two seconds.
    pub fn on_bulk<A, T, R>(
        mut self,
        rpc: BulkRpc<A, T, R>,
        handler: impl Fn(&Context, A, &mut Vec<T>) -> R + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + 'static,
        T: Pod + Send + Sync,
        R: Serialize + 'static,
    {
        let handler = Arc::new(handler);
        let run = move |caller, bytes: &[u8]| {
            let handler = handler.clone();
            bulk::serve(caller, bytes, move |context, argument, data| {
                handler(context, argument, data)
            });
        };
        self.handlers
            .push((rpc.name, rpc::handler_of::<BulkRpc<A, T, R>>(false, run)));
        self
    }

    /// Handles Short, Medium and Long requests.
    pub fn on_request(
        mut self,
        id: RequestId,
        handler: impl Fn(&Context, &Message<'_>, Reply<'_>) + Send + Sync + 'static,
    ) -> Self {
        let handler = Handler::Request(Box::new(move |runtime, origin, record| {
            let reply = Reply::new(runtime, origin);
            handler(&Context::new(runtime, origin), &Message::new(record), reply);
        }));
        self.handlers.push((id.0, handler));
        self
    }

    /// Handles Short, Medium and Long replies.
    pub fn on_reply(
        mut self,
        id: ReplyId,
        handler: impl Fn(&Context, &Message<'_>) + Send + Sync + 'static,
    ) -> Self {
        let handler = Handler::Reply(Box::new(move |runtime, origin, record| {
            handler(&Context::new(runtime, origin), &Message::new(record));
        }));
        self.handlers.push((id.0, handler));
        self
    }

    /// Hands async handlers' tasks to an executor. `spawn` must not run them itself.
    pub fn spawner(
        mut self,
        spawn: impl Fn(Pin<Box<dyn Future<Output = ()> + Send>>) + Send + Sync + 'static,
    ) -> Self {
        self.spawn = Some(Arc::new(spawn));
        self
    }

    /// Gives every rank this many zeroed bytes from the start, as [`Job::segment`]. Every rank asks
    /// for the same number.
    ///
    /// Unlike [`Job::alloc`] it is set up through the launcher, so it is there even if some links are
    /// down, and before the first handler runs.
    ///
    /// ```
    /// let job = farside::Job::builder().segment(4096).start()?;
    /// let bytes = job.segment().unwrap();
    /// bytes.at(0).put(7, b"far").wait()?;
    /// assert_eq!(bytes.at(0).get(6, 3).wait()?, b"\0fa");
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn segment(mut self, bytes: usize) -> Self {
        self.segment = Some(bytes);
        self
    }

    /// For a binding to another language. A stall report shows the source line that started each wait;
    /// where `name` gives a name for that line, such as the function that the user called, it shows that.
    pub fn site_names(mut self, name: fn(&Location<'_>) -> Option<&'static str>) -> Self {
        self.site_names = Some(SiteNames(name));
        self
    }

    /// The libfabric provider. By default the best that every rank has. `FARSIDE_PROVIDER`.
    pub fn provider(mut self, name: impl Into<String>) -> Self {
        self.overrides.provider = Some(name.into());
        self
    }

    /// An interface or a subnet, or a list of them for a host's ranks to take in turn. `FARSIDE_IFACE`.
    pub fn iface(mut self, names: impl Into<String>) -> Self {
        self.overrides.iface = Some(names.into());
        self
    }

    /// Whether ranks on one host use shared memory, as they do by default. `FARSIDE_SHM`.
    pub fn shm(mut self, shm: bool) -> Self {
        self.overrides.shm = Some(shm);
        self
    }

    /// What waiting threads do. `FARSIDE_WAIT`.
    pub fn wait(mut self, mode: WaitMode) -> Self {
        self.overrides.wait = Some(mode);
        self
    }

    /// How many threads can communicate at once without sharing a lock, from 1 to 64. By default one
    /// for each core that the rank has, up to 8. `FARSIDE_LANES`.
    pub fn lanes(mut self, lanes: usize) -> Self {
        self.overrides.lanes = Some(lanes);
        self
    }

    /// Whether small operations in a burst may share a packet, as by default. `FARSIDE_COALESCE`.
    pub fn coalesce(mut self, coalesce: bool) -> Self {
        self.overrides.coalesce = Some(coalesce);
        self
    }

    /// Whether the job runs on TCP, with a notice, if an RDMA adapter that was not asked for does
    /// not work. It does by default, unless any rank says no. `FARSIDE_FALLBACK`.
    pub fn fallback(mut self, fallback: bool) -> Self {
        self.overrides.fallback = Some(fallback);
        self
    }

    /// Lets the job start although some ranks have no usable interface or adapter, and keeps the
    /// others on the network that most have. Such a rank is [`Unreachable`](crate::Error::Unreachable)
    /// from the start for all that share no memory with it, and [`Info::offline`](crate::Info::offline)
    /// says why. Every rank must give the same answer; the default is no.
    pub fn allow_offline(mut self, allow: bool) -> Self {
        self.overrides.allow_offline = allow;
        self
    }

    /// How long a silent peer has before it counts as unreachable; 30 s by default. A rank that only
    /// computes is never silent. `FARSIDE_PEER_TIMEOUT`.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.overrides.peer_timeout = Some(timeout);
        self
    }

    /// How many packets a lane may have in flight to one peer, from 1 to 1024. It is 32 by default, or 1024
    /// without coalescing if all ranks share memory. `FARSIDE_CREDITS`.
    pub fn credits(mut self, credits: usize) -> Self {
        self.overrides.credits = Some(credits);
        self
    }

    /// Joins the job, and blocks until all ranks have. It works inside or outside an async runtime.
    ///
    /// A process that no launcher started is a job of one rank. With `FARSIDE_RANKS=n` it runs itself
    /// `n` times instead and exits with their status, so call this before doing other work.
    pub fn start(self) -> Result<Job> {
        let spawn = self.spawn.or_else(current_runtime);
        if let Some(spawner) = self.spawner {
            set_spawner(&spawner, spawn.clone(), "start")?;
        }
        let segment = self.segment.map(|bytes| (bytes, keep_first));
        let runtime = Runtime::start(self.overrides, Handlers::new(self.handlers)?, segment)?;
        runtime.states().set(JobSpawn(spawn))?;
        (self.site_names).map_or(Ok(()), |names| runtime.states().set(names))?;
        Ok(Job::new(runtime))
    }

    /// For a simulated rank.
    #[cfg(test)]
    pub(crate) fn into_handlers(self) -> Handlers {
        self.spawner
            .zip(self.spawn)
            .map(|(spawner, spawn)| spawner.set(spawn));
        Handlers::new(self.handlers).unwrap()
    }
}

/// Kept among the job's states, under a type that no program can name.
struct JobSpawn(Option<Spawn>);

fn set_spawner(spawner: &Spawner, spawn: Option<Spawn>, call: &str) -> Result<()> {
    let why = || format!("async handlers need a tokio runtime around `{call}`, or a `spawner`");
    let spawn = spawn.ok_or_else(|| Error::Invalid(why()))?;
    spawner.get_or_init(|| spawn);
    Ok(())
}

/// For an object's async handlers.
pub(super) fn share_spawner(runtime: &Runtime, spawner: &Spawner) -> Result<()> {
    let of_job = runtime
        .states()
        .get()
        .and_then(|JobSpawn(spawn)| spawn.clone());
    set_spawner(spawner, of_job.or_else(current_runtime), "create")
}

fn current_runtime() -> Option<Spawn> {
    #[cfg(feature = "tokio")]
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        return Some(Arc::new(move |task| drop(runtime.spawn(task))));
    }
    None
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("handlers", &self.handlers.len())
            .finish_non_exhaustive()
    }
}
