//! The sender of a typed message, as its handler holds it.

use std::sync::Arc;
use std::task::Waker;

use super::Runtime;
use super::dispatch::note_unheard_failure;
use super::tasks::CallKey;
use crate::Error;
use crate::collective::MessageCounts;
use crate::lane::{Counter, Event, LaneGuard, Lanes, OperationInfo, Origin, Request, Verb};
use crate::protocol::window::{WindowKind, weight};
use crate::protocol::wire::{Kind, Label, Outgoing};

/// The message counts as handled once this is dropped, and a caller that has had no answer by then
/// gets an error.
pub(crate) struct Caller {
    runtime: &'static Runtime,
    event: Event,
    /// The handler's number in reports. For a method that is not the event's.
    code: u16,
    /// The caller's request; `None` if no answer is wanted.
    token: Option<u64>,
    is_answered: bool,
    /// What its task is charged to the budget; 0 for a plain handler.
    weight: usize,
    was_suspended: bool,
    /// Those of its object.
    counts: Option<Arc<MessageCounts>>,
}

impl Caller {
    pub(super) fn new(runtime: &'static Runtime, event: &Event, token: Option<u64>) -> Self {
        Self {
            runtime,
            event: *event,
            code: event.code,
            token,
            is_answered: false,
            weight: 0,
            was_suspended: false,
            counts: None,
        }
    }

    pub fn origin(&self) -> (&'static Runtime, &Origin) {
        (self.runtime, &self.event.origin)
    }

    pub fn set_method(&mut self, code: u16) {
        self.code = code;
    }

    /// Has it counted as handled there too.
    pub fn count_in(&mut self, counts: &Arc<MessageCounts>) {
        self.counts = Some(counts.clone());
    }

    /// Its object or segment is gone.
    pub fn refuse(mut self) {
        if self.token.is_none() {
            self.runtime.report_later(Error::Released);
        }
        self.respond(Kind::Refused, &[], false);
    }

    pub fn wants_answer(&self) -> bool {
        self.token.is_some()
    }

    /// Its handler goes on in a task, after the poll that started it. The argument took `bytes`.
    pub fn mark_as_async(&mut self, bytes: usize) {
        self.weight = weight(bytes);
        self.runtime
            .load
            .budget(WindowKind::Tasks)
            .charge(self.weight);
        self.runtime.tasks.begin(self.code);
    }

    /// For its task, before each poll: a request to wait for, and then to ask again, while
    /// too many answers to this caller have yet to leave.
    pub fn await_room(&self) -> Option<Request> {
        let (origin, operation) = (&self.event.origin, OperationInfo::new(Verb::Room, 0));
        let lane = self.token.map(|_| origin.local_lane)?;
        let token =
            (self.runtime.progress).with(lane, |it| it.await_response_room(origin, operation));
        token.map(|token| Request { lane, token })
    }

    /// Its task has to wait. Returns false if the caller has cancelled it.
    pub fn suspend(&mut self, waker: &Waker) -> bool {
        self.was_suspended = true;
        self.key()
            .is_none_or(|key| self.runtime.tasks.suspend(key, waker))
    }

    fn key(&self) -> Option<CallKey> {
        Some(CallKey::new(&self.event.origin, self.token?))
    }

    /// Gives the serialised result, or the reason why there is none.
    pub fn answer(mut self, result: Result<Vec<u8>, String>) {
        self.conclude(result);
    }

    /// Answers a call that was cancelled.
    pub fn give_up(mut self) {
        self.fail("it was cancelled", false);
    }

    fn conclude(&mut self, result: Result<Vec<u8>, String>) {
        match result {
            Err(cause) if self.token.is_none() => {
                self.is_answered = true;
                let event = Event {
                    code: self.code,
                    ..self.event
                };
                note_unheard_failure(self.runtime, &event, cause);
            }
            Err(cause) => self.fail(&cause, true),
            Ok(answer) => self.respond(Kind::Answer, &answer, false),
        }
    }

    fn fail(&mut self, cause: &str, has_panicked: bool) {
        let handlers = &self.runtime.handlers;
        let text = match self.event.code == handlers.method_code() {
            true => format!("{}\0{cause}", handlers.name(self.code).text()),
            false => cause.into(),
        };
        self.respond(Kind::Failure, text.as_bytes(), has_panicked);
    }

    fn respond(&mut self, kind: Kind, data: &[u8], has_panicked: bool) {
        self.is_answered = true;
        let Some(token) = self.token else {
            return;
        };
        let label = Label::new(kind, self.event.code);
        // It fails only if the caller's rank has.
        let _ = (self.runtime.progress).respond(&self.event.origin, |lane, to| {
            (lane.counts()).add(Counter::HandlerPanics, has_panicked.into());
            lane.send_message(to, &Outgoing::new(label, &[token], data))
        });
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if !self.is_answered {
            self.conclude(Err("its executor dropped it before it ended".into()));
        }
        let (runtime, origin) = (self.runtime, &self.event.origin);
        if self.weight > 0 {
            (runtime.tasks).end(self.code, self.key().filter(|_| self.was_suspended));
            // First, so that `finish` admits an operation only while some handler is uncounted.
            runtime.release_budget(WindowKind::Tasks, self.weight);
        }
        self.counts.iter().for_each(|it| it.count_handled());
        runtime.progress.handled(origin.local_lane).add(origin.rank);
        if self.weight > 0 {
            runtime.progress.review_conditions();
        }
    }
}
