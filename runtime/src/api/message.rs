//! Short, Medium and Long requests and replies.

use std::fmt;
use std::ops::Range;

use crate::lane::{Lanes, OperationInfo, Origin, Purpose, Scratch, Started, Verb};
use crate::protocol::wire::{Kind, Label, Outgoing};
use crate::runtime::{Name, Runtime};
use crate::{Job, MAX_ARGS, MAX_MEDIUM, Op, Pod, Result, Segment, error};

/// Names a request's handler. See [`Builder::on_request`](crate::Builder::on_request).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) Name);

impl RequestId {
    /// `name` must be the same on every rank, and differ from other requests'.
    pub const fn new(name: &'static str) -> Self {
        Self(Name::new("request", name))
    }
}

/// Names a reply's handler. See [`Builder::on_reply`](crate::Builder::on_reply).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplyId(pub(crate) Name);

impl ReplyId {
    /// `name` must be the same on every rank, and differ from other replies'.
    pub const fn new(name: &'static str) -> Self {
        Self(Name::new("reply", name))
    }
}

/// What every handler is given.
#[derive(Clone, Debug)]
pub struct Context {
    job: Job,
    sender: usize,
}

impl Context {
    #[inline]
    pub(crate) fn new(runtime: &'static Runtime, origin: &Origin) -> Self {
        Self {
            job: Job::new(runtime),
            sender: origin.rank,
        }
    }

    /// The rank that sent the message.
    pub fn sender(&self) -> usize {
        self.sender
    }

    /// The job, and through [`Job::state`] whatever the program made after starting it.
    pub fn job(&self) -> &Job {
        &self.job
    }
}

/// A request or a reply, as its handler sees it.
///
/// It lives only until the handler returns:
///
/// ```compile_fail,E0521
/// # use farside::{Job, ReplyId};
/// static KEPT: std::sync::Mutex<&[u8]> = std::sync::Mutex::new(&[]);
/// Job::builder().on_reply(ReplyId::new("keep"), |_, message| {
///     *KEPT.lock().unwrap() = message.payload();
/// });
/// ```
#[derive(Debug)]
pub struct Message<'a> {
    args: &'a [u64],
    payload: &'a [u8],
    landed: Option<Range<usize>>,
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn new(record: &'a Scratch) -> Self {
        Self {
            args: record.words(),
            payload: record.payload(),
            landed: record.landed(),
        }
    }

    /// The arguments.
    pub fn args(&self) -> &'a [u64] {
        self.args
    }

    /// A Medium's payload, aligned to 16 bytes. Empty for a Short or a Long.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// For a Long: the elements of the segment that its payload is now in. Peers may write there at
    /// any time, so they are reached with [`Segment::read`].
    #[inline]
    pub fn landed(&self) -> Option<Range<usize>> {
        self.landed.clone()
    }
}

/// The right to reply to a request, once, while its handler runs.
///
/// A reply never waits and is never refused for lack of room. A second one does not compile:
///
/// ```compile_fail,E0382
/// # use farside::{Job, ReplyId, RequestId};
/// const PONG: ReplyId = ReplyId::new("pong");
/// Job::builder().on_request(RequestId::new("ping"), |_, _, reply| {
///     let _ = reply.short(PONG, &[1]);
///     let _ = reply.short(PONG, &[2]);
/// });
/// ```
///
/// Nor does a late one:
///
/// ```compile_fail,E0521
/// # use farside::{Job, ReplyId, RequestId};
/// Job::builder().on_request(RequestId::new("ping"), |_, _, reply| {
///     std::thread::spawn(move || reply.short(ReplyId::new("pong"), &[]));
/// });
/// ```
pub struct Reply<'a> {
    runtime: &'static Runtime,
    origin: &'a Origin,
}

impl<'a> Reply<'a> {
    #[inline]
    pub(crate) fn new(runtime: &'static Runtime, origin: &'a Origin) -> Self {
        Self { runtime, origin }
    }

    /// Replies with up to [`MAX_ARGS`] arguments.
    #[inline]
    pub fn short(self, id: ReplyId, args: &[u64]) -> Result<()> {
        self.medium(id, args, &[])
    }

    /// Replies with arguments and up to [`MAX_MEDIUM`] bytes.
    #[inline]
    pub fn medium(self, id: ReplyId, args: &[u64], payload: &[u8]) -> Result<()> {
        let code = prepare(self.runtime, &id.0, args, payload)?;
        self.runtime.progress().respond(self.origin, |lane, to| {
            lane.count_message(to);
            let label = to.label(Kind::Reply, code);
            lane.send(to, &Outgoing::new(label, args, payload));
            Ok(())
        })
    }

    /// Replies with arguments, and with `data` that is in the requester's part of `segment`, from
    /// `offset`, before the handler runs.
    #[track_caller]
    pub fn long<T: Pod>(
        self,
        id: ReplyId,
        args: &[u64],
        data: &[T],
        segment: &Segment<T>,
        offset: usize,
    ) -> Result<()> {
        let code = prepare(self.runtime, &id.0, args, &[])?;
        let (memory, offset) =
            segment.locate_in((self.runtime, self.origin.rank), offset, data.len())?;
        let (lanes, data) = (self.runtime.progress(), bytemuck::cast_slice(data));
        memory.reply_long(lanes, (self.origin, offset), data, (code, args))
    }
}

impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("to", &self.origin.rank)
            .finish()
    }
}

/// Checks a message against the limits, and gives its handler's number.
#[inline]
fn prepare(runtime: &Runtime, name: &Name, args: &[u64], payload: &[u8]) -> Result<u16> {
    error::check_size("arguments", args.len(), MAX_ARGS)?;
    error::check_size("bytes in a Medium payload", payload.len(), MAX_MEDIUM)?;
    runtime.handlers().code(name)
}

/// GASNet's active messages. Each request's handle ends when the message has its credit, which
/// says that the receiver is keeping up, not that the handler has run. Payloads are copied.
impl Job {
    /// Runs the handler of `id` on `rank`, which may be this one, with up to [`MAX_ARGS`] arguments.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    /// use farside::{Job, ReplyId, RequestId};
    ///
    /// const ADD: RequestId = RequestId::new("add");
    /// const SUM: ReplyId = ReplyId::new("sum");
    /// static ANSWER: AtomicU64 = AtomicU64::new(0);
    ///
    /// let job = Job::builder()
    ///     .on_request(ADD, |_, message, reply| {
    ///         let _ = reply.short(SUM, &[message.args().iter().sum()]);
    ///     })
    ///     .on_reply(SUM, |_, message| ANSWER.store(message.args()[0], SeqCst))
    ///     .start()?;
    /// job.request_short(0, ADD, &[40, 2]).wait()?;
    /// job.wait_until(|| ANSWER.load(SeqCst) == 42)?;
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn request_short(&self, rank: usize, id: RequestId, args: &[u64]) -> Op<()> {
        self.request_medium(rank, id, args, &[])
    }

    /// A request with up to [`MAX_MEDIUM`] bytes of payload.
    #[inline(always)]
    #[track_caller]
    pub fn request_medium(
        &self,
        rank: usize,
        id: RequestId,
        args: &[u64],
        payload: &[u8],
    ) -> Op<()> {
        let runtime = self.runtime();
        let record = |code| Outgoing::new(Label::new(Kind::Request, code), args, payload);
        let started = match runtime.handlers().likely_code(&id.0) {
            Some(code) if runtime.join_burst(rank, record(code)) => return Op::done(()),
            _ => self.issue_request(rank, id, args, payload),
        };
        Op::unit(runtime, started)
    }

    #[inline(never)]
    #[track_caller]
    fn issue_request(&self, rank: usize, id: RequestId, args: &[u64], payload: &[u8]) -> Started {
        let runtime = self.runtime();
        let operation = OperationInfo::new(Verb::Request, payload.len());
        prepare(runtime, &id.0, args, payload)
            .map_err(Box::new)
            .and_then(|code| {
                runtime.check_target(rank)?;
                runtime
                    .progress()
                    .issue(rank, Purpose::Records, |lane, to| {
                        lane.count_message(to);
                        lane.send(
                            to,
                            &Outgoing::new(to.label(Kind::Request, code), args, payload),
                        );
                        Ok(lane.await_credit(to, operation.for_handler(code)))
                    })
            })
    }

    /// A request whose `data` is in `rank`'s part of `segment`, from `offset`, before the handler runs.
    #[track_caller]
    pub fn request_long<T: Pod>(
        &self,
        rank: usize,
        id: RequestId,
        args: &[u64],
        data: &[T],
        segment: &Segment<T>,
        offset: usize,
    ) -> Op<()> {
        let runtime = self.runtime();
        let checked = prepare(runtime, &id.0, args, &[]).and_then(|code| {
            let place = segment.locate_in((runtime, rank), offset, data.len())?;
            runtime.check_target(rank).map(|()| (code, place))
        });
        let (lanes, data) = (runtime.progress(), bytemuck::cast_slice(data));
        match checked {
            Ok((code, (memory, offset))) => Op::unit(
                runtime,
                memory.request_long(lanes, (rank, offset), data, (code, args)),
            ),
            Err(error) => Op::failed(runtime, error),
        }
    }
}
