//! Typed calls and one-way messages.

use std::any::TypeId;
use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll, ready};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::typed::{Addressee, TypedMessage};
use crate::lane::{OperationInfo, Origin, Output, Started, Verb};
use crate::progress::{TaskState, catch_panic};
use crate::runtime::{Caller, Handler, Name, OnOneWay, Runtime};
use crate::{Context, Error, Job, MAX_CALL, MAX_MEDIUM, Op, Result, error};

pub(crate) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
pub(crate) type Spawn = Arc<dyn Fn(Task) + Send + Sync>;
/// Set when the job starts, or the object is made.
pub(crate) type Spawner = Arc<OnceLock<Spawn>>;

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

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes).map(|()| bytes)
}

#[inline(always)]
fn encode_into(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
    postcard::to_io(value, &mut *bytes)
        .map_err(|cause| Error::Encoding(format!("cannot serialise a value: {cause}")))?;
    error::check_size("bytes in a call or its result", bytes.len(), MAX_CALL)
}

/// Shows `send` the serialised value, in a buffer that the thread keeps unless it has grown large.
#[inline(always)]
fn with_encoded(value: &impl Serialize, send: impl FnOnce(&[u8]) -> Started) -> Started {
    thread_local!(static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut bytes = KEPT.try_with(Cell::take).unwrap_or_default();
    bytes.clear();
    encode_into(value, &mut bytes)?;
    let started = send(&bytes);
    if bytes.capacity() <= 2 * MAX_MEDIUM {
        let _ = KEPT.try_with(|kept| kept.set(bytes));
    }
    started
}

#[inline]
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let name = std::any::type_name::<T>();
    let why = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok(_) => format!("the message is longer than a `{name}`"),
        Err(cause) => format!("cannot deserialise the message as a `{name}`: {cause}"),
    };
    Err(Error::Encoding(why))
}

/// Runs user code. A panic or an error comes back as the text that the caller is given.
pub(super) fn attempt<T>(code: impl FnOnce() -> Result<T>) -> Result<T, String> {
    catch_panic(code)?.map_err(|error| error.to_string())
}

pub(super) fn context_of(caller: &Caller) -> Context {
    let (runtime, origin) = caller.origin();
    Context::new(runtime, origin)
}

pub(super) fn conclude(caller: Caller, result: Result<impl Serialize, String>) {
    let wanted = caller.wants_answer();
    caller.answer(result.and_then(|value| match wanted {
        true => attempt(|| encode(&value)),
        false => Ok(Vec::new()),
    }));
}

/// Runs a plain handler on the argument in `bytes`.
#[inline]
pub(super) fn serve<A: DeserializeOwned, R: Serialize>(
    caller: Caller,
    bytes: &[u8],
    handler: impl FnOnce(&Context, A) -> R,
) {
    let context = context_of(&caller);
    conclude(caller, attempt(|| Ok(handler(&context, decode(bytes)?))));
}

/// For the job's handler of an id of type `Id`.
pub(super) fn handler_of<Id: 'static>(
    is_async: bool,
    run: impl Fn(Caller, &[u8]) + Send + Sync + 'static,
) -> Handler {
    typed_handler::<Id>(is_async, run, None)
}

fn typed_handler<Id: 'static>(
    is_async: bool,
    run: impl Fn(Caller, &[u8]) + Send + Sync + 'static,
    run_one_way: Option<Box<OnOneWay>>,
) -> Handler {
    let (run, types) = (Box::new(run), TypeId::of::<Id>());
    Handler::Typed {
        run,
        run_one_way,
        types,
        is_async,
    }
}

/// For the job's plain handler of `Rpc<A, R>`.
pub(super) fn plain_handler<A: DeserializeOwned + 'static, R: Serialize + 'static>(
    handler: impl Fn(&Context, A) -> R + Send + Sync + 'static,
) -> Handler {
    let handler = Arc::new(handler);
    let for_calls = handler.clone();
    let run_one_way = move |runtime, origin: &Origin, bytes: &[u8]| {
        drop(handler(
            &Context::new(runtime, origin),
            decode(bytes).map_err(|it| it.to_string())?,
        ));
        Ok(())
    };
    let run = move |caller, bytes: &[u8]| serve(caller, bytes, &*for_calls);
    typed_handler::<Rpc<A, R>>(false, run, Some(Box::new(run_one_way)))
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

/// Has a task run an async handler on the argument in `bytes`.
pub(super) fn serve_async<A, F>(
    mut caller: Caller,
    bytes: &[u8],
    spawner: &Spawner,
    handler: impl FnOnce(Context, A) -> F + Send + 'static,
) where
    A: DeserializeOwned + Send + 'static,
    F: Future<Output: Serialize + 'static> + Send + 'static,
{
    let (context, argument) = (context_of(&caller), attempt(|| decode(bytes)));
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
    spawner.get().expect("no handler is registered without one")(Box::pin(task));
}

/// Checks a message for a rank, serialises its argument, and has `start` send it.
#[inline(always)]
#[track_caller]
fn start(
    (runtime, verb): (&'static Runtime, Verb),
    to: Result<(usize, Addressee<'_>)>,
    argument: &impl Serialize,
    start: impl FnOnce(&TypedMessage<'_>) -> Started,
) -> Started {
    let ((rank, to), operation) = (to?, OperationInfo::new(verb, 0));
    with_encoded(
        argument,
        #[inline(always)]
        |payload| {
            runtime.check_target(rank)?;
            start(&TypedMessage {
                runtime,
                rank,
                to,
                payload,
                operation,
            })
        },
    )
}

pub(super) fn answer_of<R: DeserializeOwned>(output: Output) -> Result<R> {
    match output {
        Output::Bytes(bytes) => decode(&bytes),
        _ => Err(Error::Encoding("a call ended without a result".into())),
    }
}

#[track_caller]
pub(super) fn call<R: DeserializeOwned>(
    runtime: &'static Runtime,
    to: Result<(usize, Addressee<'_>)>,
    argument: &impl Serialize,
) -> Op<R> {
    let started = start((runtime, Verb::Call), to, argument, |it| it.call());
    Op::new(runtime, started, answer_of, || {
        unreachable!("a call waits for its answer")
    })
}

#[inline(always)]
#[track_caller]
pub(super) fn send(
    runtime: &'static Runtime,
    to: Result<(usize, Addressee<'_>)>,
    argument: &impl Serialize,
) -> Op<()> {
    Op::unit(
        runtime,
        start((runtime, Verb::OneWay), to, argument, |it| it.send()),
    )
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
        let to = self.addressee(&rpc.name, TypeId::of::<Rpc<A, R>>());
        call(self.runtime(), to.map(|to| (rank, to)), argument)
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
        let to = self.addressee(&rpc.name, TypeId::of::<Rpc<A, ()>>());
        send(self.runtime(), to.map(|to| (rank, to)), argument)
    }

    /// The job's handler for `name`, if it was registered for an id of type `wanted`.
    #[inline(always)]
    pub(super) fn addressee(&self, name: &Name, wanted: TypeId) -> Result<Addressee<'static>> {
        let handlers = self.runtime().handlers();
        let code = handlers.code(name)?;
        match handlers.get(code) {
            Some(&Handler::Typed {
                types, is_async, ..
            }) if types == wanted => Ok(Addressee {
                code,
                method: None,
                counts: None,
                is_async,
            }),
            _ => Err(Error::Invalid(format!(
                "{name} is registered with other types"
            ))),
        }
    }
}
