//! Typed calls and one-way messages.

use std::any::TypeId;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll, ready};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lane::{LaneGuard, Lanes, OperationInfo, Output, Purpose, Target, Verb};
use crate::progress::{TaskState, catch_panic};
use crate::protocol::window::{WindowKind, weight};
use crate::protocol::wire::{Kind, Label, Outgoing};
use crate::runtime::{Caller, Handler, Name};
use crate::{Context, Error, Job, MAX_CALL, Op, Result, error};

pub(crate) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
/// Set when the job starts.
pub(crate) type Spawner = Arc<OnceLock<Box<dyn Fn(Task) + Send + Sync>>>;

/// Names a function from `A` to `R` that ranks run for each other. Both travel through serde, and
/// may take up to [`MAX_CALL`] bytes.
///
/// The encoding does not describe itself, so serde's untagged enums and flattened fields do not work.
pub struct Rpc<A, R> {
    pub(crate) name: Name,
    types: PhantomData<fn(A) -> R>,
}

impl<A, R> Rpc<A, R> {
    /// `name` must be the same on every rank, and differ from other calls'.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name: Name::new("call", name),
            types: PhantomData,
        }
    }
}

impl<A, R> Clone for Rpc<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Rpc<A, R> {}

impl<A, R> fmt::Debug for Rpc<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.name, f)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = postcard::to_stdvec(value);
    let bytes =
        bytes.map_err(|cause| Error::Encoding(format!("cannot serialise a value: {cause}")))?;
    error::check_size("bytes in a call or its result", bytes.len(), MAX_CALL).map(|()| bytes)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let name = std::any::type_name::<T>();
    let why = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok(_) => format!("the message is longer than a `{name}`"),
        Err(cause) => format!("cannot deserialise the message as a `{name}`: {cause}"),
    };
    Err(Error::Encoding(why))
}

/// Runs user code. A panic or an error comes back as the text that the caller is given.
fn attempt<T>(code: impl FnOnce() -> Result<T>) -> Result<T, String> {
    catch_panic(code)?.map_err(|error| error.to_string())
}

fn context_of(caller: &Caller) -> Context {
    let (runtime, origin) = caller.origin();
    Context::new(runtime, origin)
}

fn conclude(caller: Caller, result: Result<impl Serialize, String>) {
    let wanted = caller.wants_answer();
    caller.answer(result.and_then(|value| match wanted {
        true => attempt(|| encode(&value)),
        false => Ok(Vec::new()),
    }));
}

pub(crate) fn plain_handler<A: DeserializeOwned + 'static, R: Serialize + 'static>(
    handler: impl Fn(&Context, A) -> R + Send + Sync + 'static,
) -> Handler {
    let run = move |caller: Caller, bytes: &[u8]| {
        let context = context_of(&caller);
        conclude(caller, attempt(|| Ok(handler(&context, decode(bytes)?))));
    };
    Handler::Typed {
        run: Box::new(run),
        types: TypeId::of::<Rpc<A, R>>(),
        is_async: false,
    }
}

/// Runs an async handler's future. Gives `None` if the call is cancelled first.
async fn run_to_end<F: Future>(
    caller: &mut Caller,
    start: impl FnOnce() -> F,
) -> Option<Result<F::Output, String>> {
    let (mut state, mut start, mut future) = (TaskState::new(), Some(start), pin!(None));
    let mut room = None;
    let result = poll_fn(|task| {
        // Any poll may be the one that makes a large answer.
        let polled = match poll_room(caller, &mut room, task) {
            Poll::Pending => Ok(Poll::Pending),
            Poll::Ready(()) => state.run(|| {
                start
                    .take()
                    .into_iter()
                    .for_each(|it| future.set(Some(it())));
                (future.as_mut().as_pin_mut().expect("it has started")).poll(task)
            }),
        };
        match polled {
            Ok(Poll::Pending) if caller.suspend(task.waker()) => Poll::Pending,
            Ok(Poll::Pending) => Poll::Ready(None),
            Ok(Poll::Ready(value)) => Poll::Ready(Some(Ok(value))),
            Err(cause) => Poll::Ready(Some(Err(cause))),
        }
    });
    let result = result.await;
    if result.is_none() {
        state.cancel();
    }
    // Before the message counts as handled, as it may own handles.
    let _ = state.run(|| future.set(None));
    result
}

/// Ready once there is room for more answers to the caller.
fn poll_room(caller: &Caller, room: &mut Option<Op<()>>, task: &mut task::Context<'_>) -> Poll<()> {
    loop {
        if let Some(wait) = room {
            // It fails if the caller's rank has, and then there is room.
            let _ = ready!(Pin::new(wait).poll(task));
        }
        *room = (caller.await_room()).map(|it| Op::unit(caller.origin().0, Ok(Some(it))));
        if room.is_none() {
            return Poll::Ready(());
        }
    }
}

/// A typed message that is ready to leave.
struct TypedMessage {
    code: u16,
    argument: Vec<u8>,
    is_async: bool,
}

impl TypedMessage {
    fn purpose(&self) -> Purpose {
        match self.is_async && !TaskState::take_priority() {
            true => Purpose::Task,
            false => Purpose::Records,
        }
    }

    fn describe(&self, operation: OperationInfo) -> OperationInfo {
        OperationInfo {
            bytes: self.argument.len(),
            ..operation.for_handler(self.code)
        }
    }

    /// As a call if there is a `token` to answer.
    #[inline]
    fn send(&self, lane: &mut impl LaneGuard, to: Target, token: Option<u64>) -> Result<()> {
        let weight = weight(self.argument.len());
        if self.is_async {
            lane.charge(to, WindowKind::Tasks, weight);
        }
        lane.count_message(to);
        let words = [token.unwrap_or_default(), weight as u64];
        let words = &words[usize::from(token.is_none())..1 + usize::from(self.is_async)];
        let label = Label::new(token.map_or(Kind::OneWay, |_| Kind::Call), self.code);
        lane.send_message(to, &Outgoing::new(label, words, &self.argument))
    }
}

pub(crate) fn async_handler<A, F>(
    handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    spawner: Spawner,
) -> Handler
where
    A: DeserializeOwned + Send + 'static,
    F: Future<Output: Serialize + 'static> + Send + 'static,
{
    let handler = Arc::new(handler);
    let run = move |mut caller: Caller, bytes: &[u8]| {
        let context = context_of(&caller);
        let (argument, handler) = (attempt(|| decode(bytes)), handler.clone());
        caller.mark_as_async(bytes.len());
        let task = async move {
            let result = match argument {
                Ok(argument) => run_to_end(&mut caller, move || handler(context, argument)).await,
                Err(cause) => Some(Err(cause)),
            };
            match result {
                Some(result) => conclude(caller, result),
                None => caller.give_up(),
            }
        };
        spawner.get().expect("a job does not start without one")(Box::pin(task));
    };
    Handler::Typed {
        run: Box::new(run),
        types: TypeId::of::<Rpc<A, F::Output>>(),
        is_async: true,
    }
}

/// Typed messages. Their handlers are given to [`Builder::on`](crate::Builder::on) or
/// [`Builder::on_async`](crate::Builder::on_async).
impl Job {
    /// Runs `rpc` on `rank`, which may be this one, and gives its result.
    ///
    /// If the handler panics the result is [`Error::Handler`], and both ranks go on.
    #[track_caller]
    pub fn call<A, R>(&self, rank: usize, rpc: Rpc<A, R>, argument: &A) -> Op<R>
    where
        A: Serialize + 'static,
        R: DeserializeOwned + 'static,
    {
        let operation = OperationInfo::new(Verb::Call, 0);
        let start = || {
            let message = self.prepare(rank, rpc, argument)?;
            (self.runtime().progress()).issue(rank, message.purpose(), |lane, to| {
                let token = lane.start(to, message.describe(operation), Output::Nothing);
                // If the connection fails meanwhile, the request has its error.
                let _ = message.send(lane, to, Some(token.0));
                Ok(Some(token))
            })
        };
        let convert = |output| match output {
            Output::Bytes(bytes) => decode(&bytes),
            _ => Err(Error::Encoding("a call ended without a result".into())),
        };
        Op::new(self.runtime(), start(), convert, || {
            unreachable!("a call waits for its answer")
        })
    }

    /// Runs `rpc` on `rank` and asks for no answer.
    ///
    /// The handle ends when the message has its credit, so a loop that waits for each is paced by
    /// the receiver. [`quiesce`](Self::quiesce) tells when all have been handled. If the handler
    /// panics, [`finish`](Self::finish) fails on the rank where it did.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    /// use farside::{Job, Rpc};
    ///
    /// const ADD: Rpc<u64, ()> = Rpc::new("add");
    /// static TOTAL: AtomicU64 = AtomicU64::new(0);
    ///
    /// let job = Job::builder().on(ADD, |_, n| _ = TOTAL.fetch_add(n, Relaxed)).start()?;
    /// for n in 1..=100 {
    ///     job.send(job.rank(), ADD, &n).wait()?;
    /// }
    /// job.quiesce().wait()?;
    /// assert_eq!(TOTAL.load(Relaxed), 5050);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn send<A: Serialize + 'static>(
        &self,
        rank: usize,
        rpc: Rpc<A, ()>,
        argument: &A,
    ) -> Op<()> {
        let operation = OperationInfo::new(Verb::OneWay, 0);
        let start = || {
            let message = self.prepare(rank, rpc, argument)?;
            (self.runtime().progress()).issue(rank, message.purpose(), |lane, to| {
                message.send(lane, to, None)?;
                Ok(lane.await_credit(to, message.describe(operation)))
            })
        };
        Op::unit(self.runtime(), start())
    }

    /// Checks a message, and serialises its argument.
    fn prepare<A, R>(&self, rank: usize, rpc: Rpc<A, R>, argument: &A) -> Result<TypedMessage>
    where
        A: Serialize + 'static,
        R: 'static,
    {
        let handlers = self.runtime().handlers();
        let (code, wanted) = (handlers.code(&rpc.name)?, TypeId::of::<Rpc<A, R>>());
        let is_async = match handlers.get(code) {
            Some(&Handler::Typed {
                types, is_async, ..
            }) if types == wanted => is_async,
            _ => {
                let why = format!("{} is registered with other types", rpc.name);
                return Err(Error::Invalid(why));
            }
        };
        let argument = encode(argument)?;
        self.runtime().check_target(rank)?;
        Ok(TypedMessage {
            code,
            argument,
            is_async,
        })
    }
}
