//! The async handlers that are running on this rank, as far as cancelling and reporting need them.

use std::collections::{BTreeMap, HashMap};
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
    /// The same for methods, whose numbers come later.
    running_methods: Mutex<BTreeMap<u16, usize>>,
    /// The calls whose handler has had to wait. One that is cancelled has no waker.
    suspended: Mutex<HashMap<CallKey, Option<Waker>>>,
}

impl Tasks {
    pub fn new(handlers: usize) -> Self {
        Self {
            running: (0..handlers).map(|_| AtomicUsize::new(0)).collect(),
            running_methods: Mutex::default(),
            suspended: Mutex::default(),
        }
    }

    pub fn begin(&self, handler: u16) {
        self.count(handler, 1);
    }

    fn count(&self, handler: u16, change: isize) {
        match self.running.get(usize::from(handler)) {
            Some(count) => _ = count.fetch_add(change as usize, Relaxed),
            None => {
                let mut methods = locked(&self.running_methods);
                let count = methods.entry(handler).or_default();
                *count = count.wrapping_add_signed(change);
            }
        }
    }

    /// `suspended` is the call, if it was ever given to [`Self::suspend`].
    pub fn end(&self, handler: u16, suspended: Option<CallKey>) {
        self.count(handler, -1);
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
        let methods = locked(&self.running_methods).clone();
        (0..=u16::MAX)
            .zip(counts)
            .chain(methods)
            .filter(|(_, count)| *count > 0)
    }

    pub fn trim(&self) {
        locked(&self.suspended).shrink_to_fit();
    }
}
