//! A message for a typed handler, an object or a segment, on its way to a lane.

use crate::Result;
use crate::collective::MessageCounts;
use crate::lane::{
    Continuation, LaneGuard, Lanes, OperationInfo, Output, Purpose, Started, Target, Token,
};
use crate::progress::TaskState;
use crate::protocol::window::{WindowKind, weight};
use crate::protocol::wire::{Kind, Label, Outgoing};
use crate::runtime::Runtime;

/// Which handler a message is for.
#[derive(Clone, Copy)]
pub(super) struct Addressee<'a> {
    /// The handler's number, which for a method is only for reports.
    pub code: u16,
    /// The object and its method, unless the job has the handler.
    pub method: Option<[u64; 2]>,
    pub is_async: bool,
    /// The object's.
    pub counts: Option<&'a MessageCounts>,
}

impl Addressee<'_> {
    /// For an [`Update`](crate::segments::Update) of the target's `region`.
    pub fn of_update(code: u16, region: u64) -> Self {
        Self {
            code,
            method: Some([0, region]),
            is_async: false,
            counts: None,
        }
    }
}

/// Its rank is in the job.
#[derive(Clone, Copy)]
pub(super) struct TypedMessage<'a> {
    pub runtime: &'static Runtime,
    pub rank: usize,
    pub to: Addressee<'a>,
    pub payload: &'a [u8],
    pub operation: OperationInfo,
}

impl TypedMessage<'_> {
    fn purpose(&self) -> Purpose {
        match self.to.is_async && !TaskState::take_priority() {
            true => Purpose::Task,
            false => Purpose::Records,
        }
    }

    fn describe(&self) -> OperationInfo {
        let operation = OperationInfo {
            bytes: self.payload.len(),
            ..self.operation.for_handler(self.to.code)
        };
        (self.to.counts).map_or(operation, |it| operation.for_object(it.id()))
    }

    /// As a call if there is a `token` to answer.
    #[inline]
    fn write(&self, lane: &mut impl LaneGuard, to: Target, token: Option<Token>) -> Result<()> {
        let Addressee {
            code,
            method,
            is_async,
            counts,
        } = self.to;
        let weight = weight(self.payload.len()) * usize::from(is_async);
        if is_async {
            lane.charge(to, WindowKind::Tasks, weight);
        }
        lane.count_message(to);
        counts.inspect(|it| it.count_sent());
        let (code, [object, method], count) = match method {
            Some(method) => (self.runtime.handlers().method_code(), method, 4),
            None => (code, [0; 2], 1 + usize::from(is_async)),
        };
        let words = [token.map_or(0, |it| it.0), weight as u64, object, method];
        let label = Label::new(token.map_or(Kind::OneWay, |_| Kind::Call), code);
        let words = &words[usize::from(token.is_none())..count];
        lane.send_message(to, &Outgoing::new(label, words, self.payload))
    }

    fn start_call(&self, lane: &mut impl LaneGuard, to: Target) -> Token {
        let token = lane.start(to, self.describe(), Output::Nothing);
        // If the connection fails meanwhile, the request has its error.
        let _ = self.write(lane, to, Some(token));
        token
    }

    #[inline]
    pub fn call(&self) -> Started {
        (self.runtime.progress()).issue(self.rank, self.purpose(), |lane, to| {
            Ok(Some(self.start_call(lane, to)))
        })
    }

    /// Its request, if it has one, ends when it has its credit.
    #[inline(always)]
    pub fn send(self) -> Started {
        let record = Outgoing::new(Label::new(Kind::OneWay, self.to.code), &[], self.payload);
        match self.to.method.is_none()
            && !self.to.is_async
            && self.runtime.join_burst(self.rank, record)
        {
            true => Ok(None),
            false => self.issue_one_way(),
        }
    }

    #[inline(never)]
    fn issue_one_way(self) -> Started {
        (self.runtime.progress()).issue(self.rank, self.purpose(), |lane, to| {
            self.write(lane, to, None)?;
            Ok(lane.await_credit(to, self.describe()))
        })
    }

    /// As [`Self::send`], but it is never withdrawn, and has a request only if it `is_paced`.
    pub fn send_batch(&self, is_paced: bool) -> Started {
        (self.runtime.progress()).issue(self.rank, Purpose::Batch, |lane, to| {
            lane.admit_batch(to)?;
            self.write(lane, to, None)?;
            Ok(is_paced
                .then(|| lane.await_credit(to, self.describe()))
                .flatten())
        })
    }

    /// A call that is part of a larger operation. `continuation` gets its answer, or any error.
    pub fn call_then(&self, purpose: Purpose, continuation: Continuation) {
        let mut continuation = Some(continuation);
        let started = self
            .runtime
            .progress()
            .issue(self.rank, purpose, |lane, to| {
                lane.admit_batch(to)?;
                let token = self.start_call(lane, to);
                continuation
                    .take()
                    .into_iter()
                    .for_each(|it| lane.requests().then(token, it));
                Ok(Some(token))
            });
        if let (Err(error), Some(continuation)) = (started, continuation) {
            continuation(Err(*error));
        }
    }
}
