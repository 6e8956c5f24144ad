//! Waiting for any one of many requests, on whichever lanes they are.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use farside_common::locked;

use super::Progress;
use super::requests::set_waiter;
use super::waiters::Waiter;
use crate::Error;
use crate::lane::{Lanes, OperationInfo, Promise, Request, Verb};

/// The numbers of the requests that have completed, in that order, and the wait for the next.
#[derive(Default)]
pub(crate) struct ReadyQueue(Mutex<(VecDeque<usize>, Option<Promise<()>>)>);

impl ReadyQueue {
    /// Has `number` queued once `request` is complete. A wait for that request itself undoes this.
    pub fn watch(self: &Arc<Self>, progress: &Progress, request: Request, number: usize) {
        let mut guard = progress.lanes[request.lane].lock(progress);
        let is_complete = guard.requests().is_complete(request.token);
        let waiter = Waiter::Queue(self.clone(), number);
        let _earlier = (!is_complete).then(|| set_waiter(&mut guard, request.token, waiter));
        guard.waiters().retire(request.token);
        drop(guard);
        if is_complete {
            self.push(progress, number);
        }
    }

    pub fn push(&self, progress: &Progress, number: usize) {
        let mut state = locked(&self.0);
        state.0.push_back(number);
        let wait = state.1.take();
        drop(state);
        wait.into_iter()
            .for_each(|it| it.fulfil(progress, Ok::<_, Error>(())));
    }

    /// For the one who pops, who is not waiting now.
    pub fn push_unawaited(&self, number: usize) {
        locked(&self.0).0.push_back(number);
    }

    pub fn pop(&self) -> Option<usize> {
        locked(&self.0).0.pop_front()
    }

    /// A request that completes once there is something to pop.
    pub fn await_next(&self, progress: &Progress) -> Request {
        let operation = OperationInfo::new(Verb::Promised, 0);
        let promise = Promise::new(progress, progress.current(), operation, true);
        let (request, mut state) = (promise.request(), locked(&self.0));
        // An earlier wait has lost its handle.
        let ended = if state.0.is_empty() {
            state.1.replace(promise)
        } else {
            Some(promise)
        };
        drop(state);
        ended
            .into_iter()
            .for_each(|it| it.fulfil(progress, Ok::<_, Error>(())));
        request
    }
}
