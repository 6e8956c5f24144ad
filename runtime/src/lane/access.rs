//! How segments, collectives and the failure detector reach the lanes, whose locks `progress` owns.

use std::marker::PhantomData;
use std::ops::DerefMut;

use super::{Counts, Handled, Lane, OperationInfo, Output, Purpose, Salvage, Target, Token};
use crate::protocol::fragments;
use crate::protocol::wire::{MAX_MEDIUM, Outgoing};
use crate::{Error, Result};

/// A long send lets go of the lane after copying this many bytes.
const LONGEST_COPY: usize = 256 << 10;
/// Queueing a record takes about as long as copying this many.
const RECORD_COST: usize = 64;

/// An operation that was refused, is complete already, or is in flight.
pub(crate) type Started<T = Request> = Result<Option<T>, Box<Error>>;

/// The right to a request's result. It must be collected or detached, once.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub lane: usize,
    pub token: Token,
}

/// Where a message came from, and so where its response goes.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub rank: usize,
    /// The lane of this rank that it came to.
    pub local_lane: usize,
    pub connection: usize,
    /// The sender's thread.
    pub thread: u16,
}

/// A rank's lanes. None may be locked when one of these is called.
pub(crate) trait Lanes {
    type Guard<'a>: LaneGuard
    where
        Self: 'a;

    fn count(&self) -> usize;

    /// Runs `work` on a locked lane, and sees to it that what it leaves there makes progress.
    fn with<R>(&self, lane: usize, work: impl FnOnce(&mut Lane) -> R) -> R;

    /// Starts an operation on `rank`, which is in the job. `write` queues its records, and returns
    /// its request if there is anything to wait for.
    fn issue<'a>(
        &'a self,
        rank: usize,
        purpose: Purpose,
        write: impl FnOnce(&mut Self::Guard<'a>, Target) -> Started<Token>,
    ) -> Started;

    /// As [`Self::issue`], for the response to a message.
    fn respond<'a>(
        &'a self,
        origin: &Origin,
        write: impl FnOnce(&mut Self::Guard<'a>, Target) -> Result<()>,
    ) -> Result<()>;

    /// The calling thread's lane.
    fn current(&self) -> usize;

    /// A lane's counts of what happens without its lock.
    fn counts(&self, lane: usize) -> &Counts;

    fn handled(&self, lane: usize) -> &Handled;
}

/// A locked lane.
pub(crate) trait LaneGuard: DerefMut<Target = Lane> {
    /// Runs `work` with the lock released, and lets those who wait for it go first.
    fn unlocked(&mut self, work: impl FnOnce());

    /// Call it after queueing a record of `bytes` for `to`, with the same `copied` each time.
    #[inline]
    fn pause_if_long(&mut self, to: Target, copied: &mut usize, bytes: usize) -> Result<()> {
        *copied += bytes + RECORD_COST;
        if *copied < LONGEST_COPY {
            return Ok(());
        }
        *copied = 0;
        self.unlocked(|| {});
        self.check(to)
    }

    /// Sends a record of any size, in fragments if need be.
    #[inline(always)]
    fn send_message(&mut self, to: Target, message: &Outgoing<'_>) -> Result<()> {
        let packet_size = self.packet_size(to);
        if message.payload.len() <= MAX_MEDIUM || message.may_fill(packet_size) {
            self.send(to, message);
            return Ok(());
        }
        let mut copied = 0;
        fragments::cut(self.next_message(to), message, packet_size, |fragment| {
            self.queue(to, &fragment);
            self.pause_if_long(to, &mut copied, fragment.size())
        })
    }
}

/// The duty to end a request that no single connection carries out.
pub(crate) struct Promise<T> {
    request: Request,
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Promise<T> {
    /// If it `is_optional`, its failure matters only to its handle.
    pub fn new(
        lanes: &impl Lanes,
        lane: usize,
        operation: OperationInfo,
        is_optional: bool,
    ) -> Self {
        let token = lanes.with(lane, |it| {
            it.requests.start_promised(operation, is_optional)
        });
        Self {
            request: Request { lane, token },
            value: PhantomData,
        }
    }

    /// For its handle, which gets an [`Output::Value`].
    pub fn request(&self) -> Request {
        self.request
    }

    pub fn fulfil(self, lanes: &impl Lanes, result: Result<T, impl Into<Salvage>>) {
        let result = match result.map_err(Into::into) {
            Ok(value) => Ok(Output::Value(Box::new(value))),
            Err(Salvage {
                error,
                buffer: None,
            }) => Err(error),
            Err(salvage) => Ok(Output::Salvaged(Box::new(salvage))),
        };
        let Request { lane, token } = self.request;
        lanes.with(lane, |lane| lane.requests.complete(token, None, result));
    }

    /// For a collective of `members`. A success is given once its messages are within their windows.
    pub fn fulfil_paced(
        self,
        lanes: &impl Lanes,
        result: Result<T, impl Into<Salvage>>,
        members: &[usize],
    ) {
        let Ok(value) = result else {
            return self.fulfil(lanes, result);
        };
        let (Request { lane, token }, output) = (self.request, Output::Value(Box::new(value)));
        lanes.with(lane, |lane| {
            lane.complete_collective(token, output, members)
        });
    }

    pub fn is_wanted(&self, lanes: &impl Lanes) -> bool {
        let Request { lane, token } = self.request;
        lanes.with(lane, |lane| lane.requests.has_handle(token))
    }
}
