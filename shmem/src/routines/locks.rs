//! Locks, as Mellor-Crummey and Scott's queue: first come, first served, and each PE waits on its own memory.
//!
//! A lock is two words of 32 bits. The first, on the lock's home PE, is the last PE in the queue. The second,
//! on each PE, is that PE's node. Both hold a PE's number plus 1, or 0 for none.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use farside::AtomicOp;

use super::{atomics, contexts, query, waits};
use crate::exit::{OrFail, fail};
use crate::pe::{DEFAULT, Pe};

/// In a node: this PE is in the queue; its predecessor has passed the lock on; its successor.
const QUEUED: u32 = 1 << 31;
const GRANTED: u32 = 1 << 30;
const SUCCESSOR: u32 = GRANTED - 1;

struct Lock {
    tail: *const u32,
    home: c_int,
    node: &'static AtomicU32,
    /// This PE, as a lock holds it.
    own: u32,
}

impl Lock {
    #[track_caller]
    fn at(lock: *mut i64) -> Self {
        let offset = Pe::get()
            .symmetric()
            .locate("lock", lock.cast(), 8)
            .offset();
        atomics::check_alignment("lock", lock);
        Self {
            tail: lock.cast(),
            home: (offset / 8 % query::n_pes() as usize) as c_int,
            // SAFETY: it is symmetric and aligned, and only these routines touch it.
            node: unsafe { AtomicU32::from_ptr(lock.cast::<u32>().add(1)) },
            own: query::my_pe() as u32 + 1,
        }
    }

    /// Claims this PE's node, and says whether it was free.
    fn claim(&self) -> bool {
        self.node
            .compare_exchange(0, QUEUED, SeqCst, SeqCst)
            .is_ok()
    }

    /// Gives the earlier tail.
    #[track_caller]
    fn change_tail(&self, operation: AtomicOp<u32>) -> u32 {
        let earlier = atomics::fetch(DEFAULT, self.tail, operation, self.home);
        if earlier > query::n_pes() as u32 {
            fail(format!(
                "the lock was not set to 0 on PE {} before its first use",
                self.home
            ));
        }
        earlier
    }

    /// Sets `bits` in another PE's node.
    #[track_caller]
    fn tell(&self, other: u32, bits: u32) {
        atomics::update(
            DEFAULT,
            self.node.as_ptr(),
            AtomicOp::Or(bits),
            other as c_int - 1,
        );
        Pe::get().job().flush();
    }

    /// Waits for any of `bits` in this PE's node, and gives them.
    #[track_caller]
    fn wait_for(&self, bits: u32) -> u32 {
        let node = self.node;
        Pe::get()
            .live_job()
            .spin_until(|| node.load(SeqCst) & bits != 0)
            .or_fail();
        node.load(SeqCst) & bits
    }
}

#[track_caller]
pub fn set(lock: *mut i64) {
    let lock = Lock::at(lock);
    if !lock.claim() {
        fail("this PE holds the lock already, or the lock was not set to 0 before its first use");
    }
    if let predecessor @ 1.. = lock.change_tail(AtomicOp::Swap(lock.own)) {
        lock.tell(predecessor, lock.own);
        lock.wait_for(GRANTED);
    }
}

#[track_caller]
pub fn test(lock: *mut i64) -> c_int {
    let lock = Lock::at(lock);
    if lock.claim() {
        if lock.change_tail(AtomicOp::CompareAndSwap {
            expected: 0,
            new: lock.own,
        }) == 0
        {
            return 0;
        }
        lock.node.store(0, SeqCst);
    }
    waits::progress();
    1
}

#[track_caller]
pub fn clear(lock: *mut i64) {
    let lock = Lock::at(lock);
    let node = lock.node.load(SeqCst);
    if node & QUEUED == 0 {
        fail("this PE does not hold the lock");
    }
    contexts::quiet(DEFAULT);
    let release = AtomicOp::CompareAndSwap {
        expected: lock.own,
        new: 0,
    };
    if node & SUCCESSOR != 0 || lock.change_tail(release) != lock.own {
        lock.tell(lock.wait_for(SUCCESSOR), GRANTED);
    }
    lock.node.store(0, SeqCst);
}
