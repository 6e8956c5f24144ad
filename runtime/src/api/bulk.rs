//! Calls that carry any amount of plain data beside their argument.
//!
//! A short slice travels in the call. A long one follows it as a collective of the two ranks, which
//! starts once the receiver has a buffer for it.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use farside_common::locked;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::rpc::{answer_of, attempt, conclude, context_of, decode, encode};
use super::typed::{Addressee, TypedMessage};
use super::uneven::into_vec;
use crate::collective::{Collective, Communicator, Signature, schedule};
use crate::lane::{OperationInfo, Output, Promise, Purpose, Salvage, Verb};
use crate::os::heap::copied;
use crate::progress::as_handler;
use crate::runtime::{Caller, Entered, Name, RankNetwork, Runtime};
use crate::{Context, Error, Job, Op, Result};

/// Up to this many bytes travel in the call itself.
const MOST_INLINE: usize = 60 << 10;
const MALFORMED: &str = "the message is malformed";

/// Names a function of an `A` and a slice of `T` that ranks run for each other. `A` and the result
/// `R` travel as those of an [`Rpc`](crate::Rpc) do. The slice may have any length, and is not serialised.
///
/// ```
/// use farside::{BulkRpc, Job};
///
/// const SCALED_SUM: BulkRpc<f64, f64, f64> = BulkRpc::new("scaled_sum");
///
/// let job = Job::builder()
///     .on_bulk(SCALED_SUM, |_, scale, values| scale * values.iter().sum::<f64>())
///     .start()?;
/// let (sum, values) = job.call_bulk(0, SCALED_SUM, &0.5, vec![1.0; 1 << 20]).wait()?;
/// assert_eq!((sum, values.len()), (524288.0, 1 << 20));
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct BulkRpc<A, T, R> {
    pub(super) name: Name,
    types: PhantomData<fn(A, T) -> R>,
}

impl<A, T, R> BulkRpc<A, T, R> {
    /// `name` must be the same on every rank, and differ from other bulk calls'.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name: Name::new("bulk call", name),
            types: PhantomData,
        }
    }
}

impl<A, T, R> Clone for BulkRpc<A, T, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, T, R> Copy for BulkRpc<A, T, R> {}

impl<A, T, R> fmt::Debug for BulkRpc<A, T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.name, f)
    }
}

impl Job {
    /// Runs `rpc` on `rank` with `argument` and `data`. Gives its result, and `data` back.
    ///
    /// A `Vec` goes straight to the handler's buffer, or on one host through a few shared slots. A
    /// slice is copied first. After an error, [`Op::wait_or_recover`] gives the vector back.
    /// While operations without a handle hold 1 GiB, a new call gives [`Error::Full`].
    #[track_caller]
    pub fn call_bulk<'a, A, T, R>(
        &self,
        rank: usize,
        rpc: BulkRpc<A, T, R>,
        argument: &A,
        data: impl Into<Cow<'a, [T]>>,
    ) -> Op<(R, Vec<T>)>
    where
        A: Serialize + 'static,
        T: Pod + Send + Sync,
        R: DeserializeOwned + Send + 'static,
    {
        let to = self.addressee(&rpc.name, TypeId::of::<BulkRpc<A, T, R>>());
        call(
            self.runtime(),
            to.map(|to| (rank, to)),
            argument,
            into_vec(data),
        )
    }
}

/// Ends a call's payload: the slice's length, and its transfer's number or else 0.
type Trailer = [u64; 2];

#[track_caller]
fn signature<T>(len: usize) -> Signature {
    Signature::new("a bulk call's transfer")
        .of::<T>()
        .count(len)
}

/// A call's answer and its data, of which the later ends it.
struct BulkCall<T, R> {
    runtime: &'static Runtime,
    promise: Option<Promise<(R, Vec<T>)>>,
    answer: Option<Result<R>>,
    data: Option<Result<Vec<T>, Salvage>>,
}

impl<T: Send + 'static, R: Send + 'static> BulkCall<T, R> {
    fn update(shared: &Mutex<Self>, change: impl FnOnce(&mut Self)) {
        let mut call = locked(shared);
        change(&mut call);
        if call.answer.is_some()
            && call.data.is_some()
            && let (Some(promise), Some(answer), Some(data)) =
                (call.promise.take(), call.answer.take(), call.data.take())
        {
            let progress = call.runtime.progress();
            drop(call);
            let result = match (answer, data) {
                (Ok(answer), Ok(data)) => Ok((answer, data)),
                (Err(error), Ok(data)) => Err(Salvage::new(error, data)),
                // Its own error only follows from the call's.
                (Err(error), Err(data)) if data.error.failed_rank().is_none() => {
                    Err(Salvage { error, ..data })
                }
                (_, Err(data)) => Err(data),
            };
            promise.fulfil(progress, result);
        }
    }
}

#[track_caller]
pub(super) fn call<T: Pod + Send + Sync, R: DeserializeOwned + Send + 'static>(
    runtime: &'static Runtime,
    to: Result<(usize, Addressee<'_>)>,
    argument: &impl Serialize,
    data: Vec<T>,
) -> Op<(R, Vec<T>)> {
    let check = |to: (usize, _)| {
        runtime.check_target(to.0)?;
        runtime.check_dropped_load(to.0)?;
        Ok((to, encode(argument)?))
    };
    let ((rank, to), mut payload) = match to.and_then(check) {
        Ok(checked) => checked,
        Err(error) => {
            return Op::entered(
                runtime,
                runtime.refuse(
                    OperationInfo::new(Verb::Promised, 0),
                    Salvage::new(error, data),
                ),
            );
        }
    };
    let (len, bytes, own) = (data.len(), size_of_val(&data[..]), runtime.topology().rank);
    let promise = runtime
        .progress()
        .promise::<(R, Vec<T>)>(OperationInfo::new(Verb::Promised, bytes));
    let request = promise.request();
    let shared = Arc::new(Mutex::new(BulkCall {
        runtime,
        promise: Some(promise),
        answer: None,
        data: None,
    }));
    let (mut number, mut transfer) = (0, None);
    let give_back = {
        let shared = shared.clone();
        move |data| BulkCall::update(&shared, |call| call.data = Some(data))
    };
    if bytes <= MOST_INLINE {
        payload.extend_from_slice(cast_slice(&data));
        give_back(Ok(data));
    } else if rank == own {
        number = runtime.bulk().next_number();
        runtime.bulk().put_own(number, copied(&data));
        give_back(Ok(data));
    } else {
        number = runtime.bulk().next_number();
        let ends = Arc::new(Communicator::of_transfer([own, rank], number, 0));
        let collective = Collective::new(RankNetwork::new(runtime), &ends, signature::<T>(len));
        transfer = Some(collective.key);
        let send = |it, buffer| async move { schedule::point_to_point(&it, &buffer).await };
        collective.run_in_place(data, send, give_back);
    }
    payload.extend_from_slice(cast_slice::<Trailer, u8>(&[[len as u64, number]]));
    let on_answer = move |output: Result<Output>| {
        // It may have been refused before its data was taken.
        drop(runtime.bulk().take_own::<T>(number));
        if let (Err(error), Some(key)) = (&output, transfer) {
            runtime.matching().fail(key, error);
        }
        let answer = output.and_then(|it| attempt(|| answer_of(it)).map_err(Error::Encoding));
        BulkCall::update(&shared, |call| call.answer = Some(answer));
    };
    let (payload, operation) = (&payload[..], OperationInfo::new(Verb::Call, 0));
    TypedMessage {
        runtime,
        rank,
        to,
        payload,
        operation,
    }
    .call_then(Purpose::Records, Box::new(on_answer));
    Op::entered(runtime, Entered::Promised(request))
}

/// Runs `handler` once the data of the call in `bytes` is here.
pub(super) fn serve<A, T, R>(
    caller: Caller,
    bytes: &[u8],
    handler: impl FnOnce(&Context, A, &mut Vec<T>) -> R + Send + 'static,
) where
    A: DeserializeOwned,
    T: Pod + Send + Sync,
    R: Serialize,
{
    let (runtime, sender) = (caller.origin().0, caller.origin().1.rank);
    let Some((bytes, trailer)) = bytes.split_last_chunk::<{ size_of::<Trailer>() }>() else {
        return caller.answer(Err(MALFORMED.into()));
    };
    let [len, number]: Trailer = pod_read_unaligned(trailer);
    let len = len as usize;
    let inline = if number == 0 {
        len.saturating_mul(size_of::<T>())
    } else {
        0
    };
    let Some((argument, inline)) = bytes.len().checked_sub(inline).map(|it| bytes.split_at(it))
    else {
        return caller.answer(Err(MALFORMED.into()));
    };
    let own = runtime.topology().rank;
    let buffer = match number {
        0 => schedule::zeroed(len).map(|mut data| {
            schedule::as_bytes(&mut data).copy_from_slice(inline);
            data
        }),
        _ if sender == own => {
            (runtime.bulk().take_own(number)).ok_or_else(|| Error::Encoding(MALFORMED.into()))
        }
        _ => runtime.bulk().take(len),
    };
    let argument = argument.to_vec();
    let run = move |caller: Caller, data: Result<Vec<T>>| {
        let result = attempt(|| {
            let mut data = data?;
            let result = handler(&context_of(&caller), decode(&argument)?, &mut data);
            if size_of::<T>() * data.capacity() > MOST_INLINE {
                runtime.bulk().give(data);
            }
            Ok(result)
        });
        conclude(caller, result);
    };
    match buffer {
        Ok(buffer) if number > 0 && sender != own => {
            let ends = Arc::new(Communicator::of_transfer([sender, own], number, 1));
            let receive = |it, buffer| async move { schedule::point_to_point(&it, &buffer).await };
            let done = |received: Result<_, Salvage>| {
                _ = as_handler(|| run(caller, received.map_err(|it| it.error)))
            };
            Collective::new(RankNetwork::new(runtime), &ends, signature::<T>(len))
                .run_in_place(buffer, receive, done);
        }
        data => run(caller, data),
    }
}
