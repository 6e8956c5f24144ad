//! Which thread polls a lane, by the leader/followers pattern: one polls, and the others park here.
//!
//! The role is only about speed. The lane's lock keeps it right if two threads poll at once, and the
//! progress thread keeps it moving if none does.

use std::collections::VecDeque;
use std::ops::DerefMut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::parker::Parker;
use super::policy::ABSENT_AFTER;
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, Mutex, fence};

const VACANT: u32 = 0;
/// In a thread's presence, beside the election's id: the thread counts among the `returning`.
const RETURNING: u32 = 1 << 31;

static LAST_ID: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);

#[derive(Clone)]
struct Follower {
    parker: Arc<Parker>,
    /// It is in `Job::poll`, and so has no one to wake it when its own loop should end.
    is_backing_off: bool,
}

#[repr(align(128))]
pub(super) struct Election {
    /// Unique in the process, and never 0.
    id: u32,
    poller: AtomicU32,
    seen_at: AtomicU64,
    /// Threads that got what they waited for and have not run since. Each is likely to send again.
    returning: AtomicU32,
    /// The poller is holding back a packet for them.
    is_holding_packet: AtomicBool,
    /// The last packet cost more than a change of thread does.
    is_send_costly: AtomicBool,
    parked_count: AtomicU32,
    parked: Mutex<VecDeque<Follower>>,
}

impl Election {
    pub fn new() -> Self {
        Self {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            poller: AtomicU32::new(VACANT),
            seen_at: AtomicU64::new(0),
            returning: AtomicU32::new(0),
            is_holding_packet: AtomicBool::new(false),
            is_send_costly: AtomicBool::new(true),
            parked_count: AtomicU32::new(0),
            parked: Mutex::new(VecDeque::new()),
        }
    }

    fn followers(&self) -> impl DerefMut<Target = VecDeque<Follower>> {
        self.parked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn is_poller(&self, thread: &Parker) -> bool {
        self.poller.load(Relaxed) == thread.id()
    }

    #[inline]
    pub fn is_vacant(&self) -> bool {
        self.poller.load(Relaxed) == VACANT
    }

    pub fn is_attended(&self, now: u64) -> bool {
        !self.is_vacant() && self.quiet_for(now) < ABSENT_AFTER
    }

    /// Nanoseconds since a thread last said that it was polling here.
    #[inline]
    pub fn quiet_for(&self, now: u64) -> u64 {
        now.saturating_sub(self.seen_at.load(Relaxed))
    }

    /// Takes the role, from whoever has it.
    #[inline]
    pub fn take_over(&self, thread: &Parker, now: u64) {
        self.poller.swap(thread.id(), Relaxed);
        self.seen_at.store(now, Relaxed);
    }

    /// The poller is still here. Returns how long ago it last said so.
    #[inline]
    pub fn seen(&self, now: u64) -> u64 {
        let quiet_for = self.quiet_for(now);
        self.seen_at.store(now, Relaxed);
        quiet_for
    }

    /// Gives up the role, if `thread` has it. If that leaves followers without a poller, wakes one.
    #[inline]
    pub fn resign(&self, thread: &Parker) {
        let _ = (self.poller).compare_exchange(thread.id(), VACANT, SeqCst, Relaxed);
        fence(SeqCst);
        if self.parked() > 0 && self.is_vacant() {
            let next = self.followers().front().cloned();
            next.inspect(|next| next.parker.unpark());
        }
    }

    /// Takes the role from a poller that went away without resigning, and passes it on. What made
    /// it leave may concern the threads that spin beside it too, so their back-offs end.
    pub fn evict(&self) {
        self.poller.swap(VACANT, SeqCst);
        fence(SeqCst);
        let followers = self.followers().clone();
        for (place, follower) in followers.iter().enumerate() {
            if place == 0 || follower.is_backing_off {
                follower.parker.unpark();
            }
        }
    }

    /// Sleeps while another thread polls, and says whether it was woken.
    pub fn park(&self, thread: &Arc<Parker>, timeout: Duration, is_backing_off: bool) -> bool {
        self.followers().push_back(Follower {
            parker: thread.clone(),
            is_backing_off,
        });
        self.parked_count.fetch_add(1, SeqCst);
        // Pairs with the fence in `resign`: either it sees us, or we see the vacancy.
        fence(SeqCst);
        let is_woken = !self.is_vacant() && thread.park(timeout);
        let mut followers = self.followers();
        if let Some(place) = followers
            .iter()
            .position(|it| Arc::ptr_eq(&it.parker, thread))
        {
            followers.remove(place);
        }
        self.parked_count.fetch_sub(1, SeqCst);
        is_woken
    }

    #[inline]
    pub fn parked(&self) -> u32 {
        self.parked_count.load(Relaxed)
    }

    /// The thread is waiting or polling here.
    #[inline]
    pub fn enter(&self, thread: &Parker) {
        self.set_presence(thread, self.id);
    }

    #[inline]
    pub fn exit(&self, thread: &Parker) {
        self.set_presence(thread, 0);
    }

    #[inline]
    fn set_presence(&self, thread: &Parker, presence: u32) {
        let before = thread.presence().load(Relaxed);
        if before == 0 {
            // No one else writes the presence of a thread that is outside.
            thread.presence().store(presence, Relaxed);
        } else if before != presence && thread.presence().swap(presence, SeqCst) & RETURNING != 0 {
            self.returning.fetch_sub(1, SeqCst);
        }
    }

    /// Counts `thread` as returning until it next runs, if it is waiting here.
    pub fn expect_back(&self, thread: &Parker) {
        self.returning.fetch_add(1, SeqCst);
        let marked =
            (thread.presence()).compare_exchange(self.id, self.id | RETURNING, SeqCst, Relaxed);
        if marked.is_err() {
            self.returning.fetch_sub(1, SeqCst);
        }
    }

    /// Whether threads have been woken, and have yet to get a core.
    #[inline]
    pub fn has_returning(&self) -> bool {
        self.returning.load(Relaxed) > 0
    }

    /// Whether threads are about to send, and a packet is worth holding for them.
    #[inline]
    pub fn expects_senders(&self) -> bool {
        self.has_returning() && self.is_send_costly.load(Relaxed)
    }

    #[inline]
    pub fn set_send_costly(&self, is_costly: bool) {
        if self.is_send_costly.load(Relaxed) != is_costly {
            self.is_send_costly.store(is_costly, Relaxed);
        }
    }

    #[inline]
    pub fn is_holding_packet(&self) -> bool {
        self.is_holding_packet.load(Relaxed)
    }

    pub fn set_holding_packet(&self, is_holding_packet: bool) {
        self.is_holding_packet.store(is_holding_packet, Relaxed);
    }
}
