//! The async handlers that are running on this rank, as far as cancelling and reporting need them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use farside_common::locked;

use crate::lane::Origin;

/// A call, by its lane, its connection and its caller's token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CallKey(usize, usize, u64);

impl CallKey {
    pub fn new(origin: &Origin, token: u64) -> Self {
        Self(origin.local_lane, origin.connection, token)
    }
}

pub(super) struct Tasks {
    /// By handler.
    running: Box<[AtomicUsize]>,
    /// The calls whose handler has had to wait. One that is cancelled has no waker.
    suspended: Mutex<HashMap<CallKey, Option<Waker>>>,
}

impl Tasks {
    pub fn new(handlers: usize) -> Self {
        Self {
            running: (0..handlers).map(|_| AtomicUsize::new(0)).collect(),
            suspended: Mutex::default(),
        }
    }

    pub fn begin(&self, handler: u16) {
        self.running[usize::from(handler)].fetch_add(1, Relaxed);
    }

    /// `suspended` is the call, if it was ever given to [`Self::suspend`].
    pub fn end(&self, handler: u16, suspended: Option<CallKey>) {
        self.running[usize::from(handler)].fetch_sub(1, Relaxed);
        let _dropped_unlocked = suspended.map(|call| locked(&self.suspended).remove(&call));
    }

    /// Has `waker` woken if the call is cancelled. Returns false if it has been.
    pub fn suspend(&self, call: CallKey, waker: &Waker) -> bool {
        // A waker is the executor's code, so it is cloned and dropped with no lock held.
        let mut waker = waker.clone();
        let mut suspended = locked(&self.suspended);
        match suspended.get_mut(&call) {
            Some(None) => return false,
            Some(Some(earlier)) => std::mem::swap(earlier, &mut waker),
            None => _ = suspended.insert(call, Some(waker)),
        }
        true
    }

    pub fn cancel(&self, call: CallKey) {
        let waker = locked(&self.suspended)
            .get_mut(&call)
            .and_then(Option::take);
        waker.into_iter().for_each(Waker::wake);
    }

    /// The handlers that have tasks, and how many.
    pub fn running(&self) -> impl Iterator<Item = (u16, usize)> {
        let counts = self.running.iter().map(|count| count.load(Relaxed));
        (0..=u16::MAX).zip(counts).filter(|(_, count)| *count > 0)
    }

    pub fn trim(&self) {
        locked(&self.suspended).shrink_to_fit();
    }
}
