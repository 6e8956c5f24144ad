//! The unfinished operations of an [`RmaContext`](crate::RmaContext), and what a fence holds back.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use farside_common::locked;

use crate::lane::{Lanes, Request};
use crate::progress::Progress;
use crate::{Error, Result};

/// With more than this weight in flight, starting an operation waits until half of it has ended.
const WEIGHT_LIMIT: usize = 16 << 20;

// Values of `Outstanding::fenced` that are no lane.
const NOTHING: usize = usize::MAX;
const UNORDERED: usize = usize::MAX - 1;

/// What keeps an operation from overtaking, or being overtaken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// It is a record, and those of one lane to one rank stay in order.
    Records,
    /// Only its completion.
    Completion,
    /// A fence does not concern it.
    Unfenced,
}

/// Requests are numbered as they are added, and leave in that order.
struct RequestList {
    /// Each with its weight.
    requests: VecDeque<(Request, usize)>,
    added: u64,
    weight: usize,
    /// The lane of the latest requests that a fence concerns, or [`UNORDERED`].
    run: usize,
    /// One past the number of the last such request before that run, and of the last in it.
    run_bounds: [u64; 2],
    /// One past the number of the last request before a fence.
    fenced_until: u64,
    /// All below this number have ended.
    ended: u64,
}

pub(super) struct Outstanding {
    list: Mutex<RequestList>,
    /// Held while requests that were taken from the list have not ended.
    draining: Mutex<()>,
    is_idle: AtomicBool,
    /// The lane of all unfinished requests from before a fence, or [`NOTHING`] or [`UNORDERED`].
    fenced: AtomicUsize,
    failure: OnceLock<Error>,
}

impl Outstanding {
    pub fn new() -> Self {
        let list = RequestList {
            requests: VecDeque::new(),
            added: 0,
            weight: 0,
            run: UNORDERED,
            run_bounds: [0; 2],
            fenced_until: 0,
            ended: 0,
        };
        Self {
            list: Mutex::new(list),
            draining: Mutex::default(),
            is_idle: AtomicBool::new(true),
            fenced: AtomicUsize::new(NOTHING),
            failure: OnceLock::new(),
        }
    }

    /// `weight` is about the memory that the request may come to hold.
    pub fn add(
        &self,
        progress: &Progress,
        request: Request,
        weight: usize,
        order: Order,
    ) -> Result<()> {
        let mut list = locked(&self.list);
        list.requests.push_back((request, weight));
        (list.added, list.weight) = (list.added + 1, list.weight + weight);
        self.is_idle.store(false, Release);
        if order != Order::Unfenced {
            let run = if order == Order::Records {
                request.lane
            } else {
                UNORDERED
            };
            if std::mem::replace(&mut list.run, run) != run {
                list.run_bounds[0] = list.run_bounds[1];
            }
            list.run_bounds[1] = list.added;
        }
        let is_over = list.weight > WEIGHT_LIMIT;
        drop(list);
        match is_over {
            true => self.drain(progress, |list, _| list.weight > WEIGHT_LIMIT / 2),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.is_idle.load(Acquire)
    }

    #[inline(always)]
    pub fn is_fenced(&self) -> bool {
        self.fenced.load(Acquire) != NOTHING
    }

    pub fn fence(&self) {
        let mut list = locked(&self.list);
        let fenced = match list.run_bounds {
            [_, last] if last <= list.ended => NOTHING,
            [before, _] if before <= list.ended => list.run,
            _ => UNORDERED,
        };
        list.fenced_until = list.run_bounds[1];
        self.fenced.store(fenced, Release);
    }

    /// Returns once an operation of this thread could not overtake any from before a fence.
    #[inline(always)]
    pub fn hold(&self, progress: &Progress, order: Order) -> Result<()> {
        match self.fenced.load(Acquire) {
            NOTHING => Ok(()),
            lane if order == Order::Records && lane == progress.current() => Ok(()),
            _ => self.drain_fenced(progress),
        }
    }

    #[cold]
    fn drain_fenced(&self, progress: &Progress) -> Result<()> {
        let until = locked(&self.list).fenced_until;
        self.drain(progress, |_, next| next < until)
    }

    /// Waits for all that have been added so far.
    #[inline]
    pub fn quiet(&self, progress: &Progress) -> Result<()> {
        if self.is_idle() {
            return self.check();
        }
        let until = locked(&self.list).added;
        self.drain(progress, |_, next| next < until)
    }

    #[inline]
    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for the oldest request for as long as it `is_due`, given its number.
    fn drain(&self, progress: &Progress, is_due: impl Fn(&RequestList, u64) -> bool) -> Result<()> {
        if crate::progress::in_handler() {
            return Err(Error::InHandler);
        }
        let _one_at_a_time = locked(&self.draining);
        let mut list = locked(&self.list);
        while is_due(&list, list.ended)
            && let Some((request, weight)) = list.requests.pop_front()
        {
            drop(list);
            if !progress.take_if_empty(request)
                && let Ok(Some(Err(error))) = progress.wait(request, None)
            {
                let _ = self.failure.set(error);
            }
            list = locked(&self.list);
            (list.ended, list.weight) = (list.ended + 1, list.weight - weight);
        }
        if list.ended >= list.fenced_until {
            self.fenced.store(NOTHING, Release);
        }
        self.is_idle.store(list.requests.is_empty(), Release);
        self.check()
    }

    /// Lets what is unfinished go on without a handle.
    pub fn detach(&mut self, progress: &Progress) {
        let requests = std::mem::take(&mut locked(&self.list).requests);
        (requests.into_iter()).for_each(|(request, _)| progress.detach(request));
    }
}
