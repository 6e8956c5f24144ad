//! The two ends of an operation in a lane's table: the one that collects, and the one that fulfils.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::Core;
use super::lane::{Lane, State};
use super::seat::{Me, in_handler};
use super::table::{OpId, Outcome, Waiter};
use super::waiting::Goal;
use crate::{Error, Op, Result};

/// An operation that was refused, is done already, or is in flight.
pub(crate) type Started = Result<Option<Ticket>, Box<Error>>;

/// The right to an operation's result. It must be collected or detached, once.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub core: &'static Core,
    pub(super) lane: &'static Lane,
    pub(super) id: OpId,
}

impl Ticket {
    #[inline]
    fn take(&self) -> Option<Result<Outcome>> {
        let mut state = self.lane.lock();
        state
            .table
            .take(self.id)
            .inspect(|_| state.task_gone(self.id))
    }

    /// Collects the operation if it has ended well and yields nothing, as most in a window have.
    #[inline]
    pub fn take_if_empty(&self) -> bool {
        let mut state = self.lane.lock();
        let is_taken = state.table.take_if_empty(self.id);
        if is_taken {
            state.task_gone(self.id);
        }
        is_taken
    }

    /// Polls at most once.
    pub fn test(&self) -> Option<Result<Outcome>> {
        self.take().or_else(|| {
            if !in_handler() {
                Me::with(|me| self.core.serve_all(me, self.lane));
            }
            self.take()
        })
    }

    /// The outer error is about the wait; the operation then goes on.
    #[inline]
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Result<Outcome>>> {
        if in_handler() {
            return self.take().map(Some).ok_or(Error::InHandler);
        }
        let mut goal = Completion {
            ticket: self,
            result: None,
            is_known: false,
        };
        Me::with(|me| self.core.wait(me, self.lane, timeout, &mut goal));
        Ok(goal.result)
    }

    pub fn detach(&self) {
        let mut state = self.lane.lock();
        let waiter = state.table.detach(self.id);
        state.task_gone(self.id);
        drop(state);
        drop(waiter);
    }
}

struct Completion<'a> {
    ticket: &'a Ticket,
    result: Option<Result<Outcome>>,
    /// The table knows which thread to wake.
    is_known: bool,
}

impl Goal for Completion<'_> {
    #[inline]
    fn is_reached(&mut self, me: &Me) -> bool {
        if self.is_known && !me.seat.has_result.load(Acquire) {
            return false;
        }
        let Ticket { lane, id, .. } = *self.ticket;
        let mut state = lane.lock();
        me.seat.has_result.store(false, Relaxed);
        self.result = state.table.take(id);
        if self.result.is_some() {
            state.task_gone(id);
        } else if !std::mem::replace(&mut self.is_known, true) {
            let earlier = state
                .table
                .set_waiter(id, Some(Waiter::Thread(me.seat.clone())));
            state.task_gone(id);
            drop(state);
            drop(earlier);
        }
        self.result.is_some()
    }
}

/// The duty to end an operation that no single link carries out.
pub(crate) struct Promise<T> {
    lane: &'static Lane,
    id: OpId,
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Promise<T> {
    /// No lane's lock may be held.
    pub fn fulfil(self, result: Result<T>) {
        let result = result.map(|value| Outcome::Value(Box::new(value)));
        let mut state = self.lane.lock();
        match (result, state.table.in_flight(self.id, None)) {
            (Ok(value), Some(outcome)) => {
                *outcome = value;
                state.table.advance(self.id, None);
            }
            (Err(error), _) => state.table.fail(self.id, None, error),
            (Ok(_), None) => {}
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.lane.lock().table.has_handle(self.id)
    }
}

impl Core {
    /// For a collective. Its waiter sits at the lane that its messages use.
    pub fn promise<T: Send + 'static>(&'static self) -> (Promise<T>, Op<T>) {
        self.promise_within(&mut self.lanes[0].lock())
    }

    /// As [`Self::promise`], for a caller that has locked the first lane.
    pub(super) fn promise_within<T: Send + 'static>(
        &'static self,
        state: &mut State,
    ) -> (Promise<T>, Op<T>) {
        Me::with(|me| me.has_first_claim.set(true));
        self.promise_on(state, false)
    }

    /// For a wait that changes nothing, so that its failure matters only to its handle.
    pub(super) fn optional_promise<T: Send + 'static>(
        &'static self,
        lane: &'static Lane,
    ) -> (Promise<T>, Op<T>) {
        self.promise_on(&mut lane.lock(), true)
    }

    fn promise_on<T: Send + 'static>(
        &'static self,
        state: &mut State,
        is_optional: bool,
    ) -> (Promise<T>, Op<T>) {
        let lane = &self.lanes[state.lane];
        let id = state.table.start(None, 1, Outcome::Nothing);
        if is_optional {
            state.table.make_optional(id);
        }
        let op = Op::running(
            Ticket {
                core: self,
                lane,
                id,
            },
            |outcome| match outcome {
                Outcome::Value(value) => {
                    Ok(*value.downcast().expect("a promise has its handle's type"))
                }
                _ => unreachable!("only its promise ends it"),
            },
        );
        (
            Promise {
                lane,
                id,
                value: PhantomData,
            },
            op,
        )
    }
}
