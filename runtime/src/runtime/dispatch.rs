//! Takes the lanes' events to the handlers, the collectives and the segments.

use super::{Handler, Runtime};
use crate::lane::{Counter, Event, LaneGuard, Lanes, Origin, Scratch};
use crate::progress::{Dispatcher, as_handler};
use crate::protocol::wire::{Kind, Label, Outgoing};

impl Dispatcher for Runtime {
    fn dispatch(&'static self, event: &Event, scratch: &mut Scratch) -> bool {
        match (event.kind, self.handlers.get(event.code)) {
            (Kind::Request | Kind::LongRequest, Some(Handler::Request(handler)))
            | (Kind::Reply | Kind::LongReply, Some(Handler::Reply(handler))) => {
                if let Err(cause) = as_handler(|| handler(self, &event.origin, scratch)) {
                    note_unheard_failure(self, event, cause);
                }
                true
            }
            _ => {
                dispatch_other(self, event, scratch);
                false
            }
        }
    }
}

#[inline(never)]
fn dispatch_other(runtime: &'static Runtime, event: &Event, scratch: &mut Scratch) {
    let (progress, origin, large) = (&runtime.progress, event.origin, scratch.take_large());
    match (
        event.kind,
        runtime.handlers.get(event.code),
        scratch.words(),
    ) {
        (Kind::Call | Kind::OneWay, Some(Handler::Typed(handler, _)), words) => {
            let caller = Caller {
                runtime,
                event: *event,
                token: words.first().copied(),
                is_answered: false,
                is_async: false,
            };
            // The user's panics are caught inside. Only an executor's could come out here.
            let _ = as_handler(|| handler(caller, large.as_deref().unwrap_or(scratch.payload())));
        }
        (Kind::Collective, _, &[team, sequence, fingerprint, tag]) => {
            let envelope = [team, sequence, fingerprint, tag];
            let data = large.unwrap_or_else(|| scratch.payload().to_vec().into());
            // A user's reduction may run in here.
            if as_handler(|| runtime.mailbox.deliver(origin.rank, envelope, data)) != Ok(true) {
                progress.with(origin.local_lane, |lane| lane.count_malformed());
            }
            let is_counted = event.code != 0;
            (progress.counts(origin.local_lane))
                .add_shared(Counter::CollectivesHandled, is_counted.into());
        }
        (Kind::Signal, _, &[_, region, ..]) => {
            (runtime.segments.signals(region)).inspect(|signals| signals.wake(progress));
        }
        _ => {}
    }
}

/// A handler failed, and its sender is not waiting to hear of it.
#[cold]
fn note_unheard_failure(runtime: &Runtime, event: &Event, cause: String) {
    (runtime.progress.counts(event.origin.local_lane)).add_shared(Counter::HandlerPanics, 1);
    runtime.report_later((runtime.handlers).failure(event.code, runtime.topology.rank, cause));
}

/// The sender of a typed message. The message counts as handled once this is dropped, and a caller
/// that has had no answer by then gets an error.
pub(crate) struct Caller {
    runtime: &'static Runtime,
    event: Event,
    /// The caller's request; `None` if no answer is wanted.
    token: Option<u64>,
    is_answered: bool,
    is_async: bool,
}

impl Caller {
    pub fn origin(&self) -> (&'static Runtime, &Origin) {
        (self.runtime, &self.event.origin)
    }

    pub fn wants_answer(&self) -> bool {
        self.token.is_some()
    }

    /// Its handler goes on in a task, after the poll that started it.
    pub fn mark_as_async(&mut self) {
        self.is_async = true;
    }

    /// Gives the serialised result, or the reason why there is none.
    pub fn answer(mut self, result: Result<Vec<u8>, String>) {
        self.conclude(result);
    }

    fn conclude(&mut self, result: Result<Vec<u8>, String>) {
        self.is_answered = true;
        let (runtime, event) = (self.runtime, &self.event);
        let Some(token) = self.token else {
            return result.map_or_else(|cause| note_unheard_failure(runtime, event, cause), drop);
        };
        let (kind, data) = match &result {
            Ok(answer) => (Kind::Answer, &answer[..]),
            Err(cause) => (Kind::Failure, cause.as_bytes()),
        };
        // It fails only if the caller's rank has.
        let _ = runtime.progress.respond(&event.origin, |lane, to| {
            lane.counts()
                .add(Counter::HandlerPanics, result.is_err().into());
            lane.send_message(
                to,
                &Outgoing::new(Label::new(kind, event.code), &[token], data),
            )
        });
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if !self.is_answered {
            self.conclude(Err("its executor dropped it before it ended".into()));
        }
        let progress = &self.runtime.progress;
        (progress.counts(self.event.origin.local_lane)).add_shared(Counter::MessagesHandled, 1);
        if self.is_async {
            progress.review_conditions();
        }
    }
}
