//! The barriers in which this rank has a collective pending. They are polled with the first lane.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::SharedBarrier;
use crate::lane::Lanes;
use crate::sync::SpinLock;

#[derive(Default)]
pub(crate) struct WaitingBarriers {
    all: SpinLock<Vec<Arc<SharedBarrier>>>,
    has_any: AtomicBool,
}

impl WaitingBarriers {
    pub(super) fn set(&self, barrier: &Arc<SharedBarrier>, is_waiting: bool) {
        let mut all = self.all.lock();
        all.retain(|it| !Arc::ptr_eq(it, barrier));
        all.extend(is_waiting.then(|| barrier.clone()));
        self.has_any.store(!all.is_empty(), Relaxed);
    }

    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Resumes a collective that is now decided, and says whether there was one.
    pub fn poll(&self, lanes: &impl Lanes) -> bool {
        let nth = |nth: usize| self.all.try_lock()?.get(nth).cloned();
        (0..).map_while(nth).any(|barrier| barrier.poll(lanes))
    }

    /// How many have a collective that only lacks a poll. One that lacks a member may do so for ever.
    pub fn decided(&self) -> usize {
        self.all().iter().filter(|it| it.is_decided()).count()
    }

    pub fn all(&self) -> Vec<Arc<SharedBarrier>> {
        self.all.lock().clone()
    }
}
