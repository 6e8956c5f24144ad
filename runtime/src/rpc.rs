//! Typed calls and one-way messages.

use std::any::TypeId;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{Caller, Outcome, catch_panic};
use crate::handlers::{Handler, Name};
use crate::{Context, Error, Job, MAX_CALL, Op, Result};
use farside_common::error;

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
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok(_) => Err(Error::Encoding(format!(
            "what came is longer than a `{name}`"
        ))),
        Err(cause) => Err(Error::Encoding(format!(
            "what came is not a `{name}`: {cause}"
        ))),
    }
}

/// Runs user code. A panic or an error comes back as the text that the caller is given.
fn attempt<T>(code: impl FnOnce() -> Result<T>) -> Result<T, String> {
    catch_panic(code)?.map_err(|error| error.to_string())
}

fn conclude(caller: Caller, result: Result<impl Serialize, String>) {
    let wanted = caller.wants_answer();
    caller.answer(result.and_then(|value| {
        if wanted {
            attempt(|| encode(&value))
        } else {
            Ok(Vec::new())
        }
    }));
}

pub(crate) fn plain_handler<A, R>(
    handler: impl Fn(&Context, A) -> R + Send + Sync + 'static,
) -> Handler
where
    A: DeserializeOwned + 'static,
    R: Serialize + 'static,
{
    let run = move |context: Context, bytes: &[u8], caller| {
        conclude(caller, attempt(|| Ok(handler(&context, decode(bytes)?))));
    };
    Handler::Typed(Box::new(run), TypeId::of::<Rpc<A, R>>())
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
    let run = move |context: Context, bytes: &[u8], mut caller: Caller| {
        let (argument, handler) = (attempt(|| decode(bytes)), handler.clone());
        caller.is_async = true;
        let task = async move {
            let future =
                match argument.and_then(|argument| catch_panic(|| handler(context, argument))) {
                    Ok(future) => future,
                    Err(cause) => return caller.answer(Err(cause)),
                };
            let mut future = pin!(future);
            let result = poll_fn(|task| match catch_panic(|| future.as_mut().poll(task)) {
                Ok(progress) => progress.map(Ok),
                Err(cause) => Poll::Ready(Err(cause)),
            });
            conclude(caller, result.await);
        };
        spawner.get().expect("a job does not start without one")(Box::pin(task));
    };
    Handler::Typed(Box::new(run), TypeId::of::<Rpc<A, F::Output>>())
}

/// Typed messages. Their handlers are given to [`Builder::on`](crate::Builder::on) or
/// [`Builder::on_async`](crate::Builder::on_async).
impl Job {
    /// Runs `rpc` on `rank`, which may be this one, and gives its result.
    ///
    /// If the handler panics the result is [`Error::Handler`], and both ranks go on.
    pub fn call<A, R>(&self, rank: usize, rpc: Rpc<A, R>, argument: &A) -> Op<R>
    where
        A: Serialize + 'static,
        R: DeserializeOwned + 'static,
    {
        let started = self
            .code_of(rpc)
            .map_err(Box::new)
            .and_then(|code| self.core.call(rank, code, &encode(argument)?));
        let convert = |outcome| match outcome {
            Outcome::Bytes(bytes) => decode(&bytes),
            _ => Err(Error::Encoding("a call ended without a result".into())),
        };
        Op::new(self.core, started, convert, || {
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
    pub fn send<A: Serialize + 'static>(
        &self,
        rank: usize,
        rpc: Rpc<A, ()>,
        argument: &A,
    ) -> Op<()> {
        Op::unit(
            self.core,
            self.code_of(rpc)
                .map_err(Box::new)
                .and_then(|code| self.core.tell(rank, code, &encode(argument)?)),
        )
    }

    fn code_of<A: 'static, R: 'static>(&self, rpc: Rpc<A, R>) -> Result<u16> {
        let code = self.core.handlers.code(&rpc.name)?;
        match self.core.handlers.get(code) {
            Some(Handler::Typed(_, types)) if *types == TypeId::of::<Rpc<A, R>>() => Ok(code),
            _ => Err(Error::Invalid(format!(
                "{} is registered with other types",
                rpc.name
            ))),
        }
    }
}
