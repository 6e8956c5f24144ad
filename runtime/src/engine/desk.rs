//! Whose turn it is to poll a lane. One thread polls; the others sleep here.
//!
//! The turn is only about speed. The lane's lock keeps it right if two threads poll at once, and the
//! background thread keeps it moving if none does.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::seat::Seat;
use super::sync::{AtomicBool, AtomicU32, AtomicU64, Mutex, fence};

const VACANT: u32 = 0;
/// In a seat's presence, beside the desk's id: the thread counts among the desk's `returning`.
const RETURNING: u32 = 1 << 31;
/// Nanoseconds without a sign from the poller before another may take its turn.
pub(super) const ABSENT_AFTER: u64 = 300_000;

#[repr(align(128))]
pub(super) struct Desk {
    /// Unique in the process, and never 0.
    pub id: u32,
    poller: AtomicU32,
    seen_at: AtomicU64,
    /// Threads that got what they waited for and have not run since. Each is likely to send again.
    returning: AtomicU32,
    /// The poller is holding back a packet for them.
    gathering: AtomicBool,
    /// The last operation went to the network. Elsewhere a packet costs less than a change of thread.
    is_packet_dear: AtomicBool,
    parked_count: AtomicU32,
    parked: Mutex<VecDeque<Arc<Seat>>>,
}

impl Desk {
    pub fn new(id: u32) -> Self {
        Self {
            id,
            poller: AtomicU32::new(VACANT),
            seen_at: AtomicU64::new(0),
            returning: AtomicU32::new(0),
            gathering: AtomicBool::new(false),
            is_packet_dear: AtomicBool::new(true),
            parked_count: AtomicU32::new(0),
            parked: Mutex::new(VecDeque::new()),
        }
    }

    #[inline]
    pub fn is_poller(&self, seat: &Seat) -> bool {
        self.poller.load(Relaxed) == seat.number
    }

    #[inline]
    pub fn is_vacant(&self) -> bool {
        self.poller.load(Relaxed) == VACANT
    }

    pub fn is_attended(&self, now: u64) -> bool {
        !self.is_vacant() && self.quiet_for(now) < ABSENT_AFTER
    }

    /// Whether threads are sleeping here for a poller that has gone.
    pub fn is_deserted(&self, now: u64) -> bool {
        self.parked() > 0 && !self.is_attended(now)
    }

    /// Nanoseconds since a thread last said that it was polling here.
    #[inline]
    pub fn quiet_for(&self, now: u64) -> u64 {
        now.saturating_sub(self.seen_at.load(Relaxed))
    }

    /// Takes the turn, from whoever has it.
    #[inline]
    pub fn claim(&self, seat: &Seat, now: u64) {
        self.poller.swap(seat.number, Relaxed);
        self.seen_at.store(now, Relaxed);
    }

    /// The poller is still here. Returns how long ago it last said so.
    #[inline]
    pub fn seen(&self, now: u64) -> u64 {
        let before = self.seen_at.load(Relaxed);
        self.seen_at.store(now, Relaxed);
        now.saturating_sub(before)
    }

    /// Gives up the turn, if `seat` has it, and says whether sleepers are left without a poller.
    #[inline]
    pub fn leave(&self, seat: &Seat) -> bool {
        let _ = self
            .poller
            .compare_exchange(seat.number, VACANT, SeqCst, Relaxed);
        fence(SeqCst);
        self.parked_count.load(Relaxed) > 0 && self.is_vacant()
    }

    /// Wakes a sleeper to take the turn.
    pub fn hand_over(&self) {
        let next = self
            .parked
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .front()
            .cloned();
        if let Some(next) = next {
            next.signal();
        }
    }

    /// Takes the turn from a poller that went away without a word, and passes it on. What made it
    /// leave may concern the threads that spin beside it too, so their naps end.
    pub fn evict(&self) {
        self.poller.swap(VACANT, SeqCst);
        fence(SeqCst);
        let parked = self
            .parked
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let due = parked
            .iter()
            .enumerate()
            .filter(|(place, seat)| *place == 0 || seat.is_napping.load(Relaxed));
        due.for_each(|(_, seat)| seat.signal());
    }

    /// As [`Self::park`], for a thread that is spinning on `poll`.
    pub fn nap(&self, seat: &Arc<Seat>, length: Duration) -> bool {
        seat.is_napping.store(true, Relaxed);
        let signalled = self.park(seat, length);
        seat.is_napping.store(false, Relaxed);
        signalled
    }

    /// Sleeps while another thread polls, and says whether it was signalled.
    pub fn park(&self, seat: &Arc<Seat>, timeout: Duration) -> bool {
        let parked = || self.parked.lock().unwrap_or_else(PoisonError::into_inner);
        parked().push_back(seat.clone());
        self.parked_count.fetch_add(1, SeqCst);
        // Pairs with the fence in `leave`: either it sees us, or we see the vacancy.
        fence(SeqCst);
        let signalled = !self.is_vacant() && seat.park(timeout);
        let mut parked = parked();
        if let Some(place) = parked.iter().position(|other| Arc::ptr_eq(other, seat)) {
            parked.remove(place);
        }
        self.parked_count.fetch_sub(1, SeqCst);
        signalled
    }

    pub fn parked(&self) -> u32 {
        self.parked_count.load(Relaxed)
    }

    /// The thread is waiting or polling here.
    #[inline]
    pub fn enter(&self, seat: &Seat) {
        self.set_presence(seat, self.id);
    }

    #[inline]
    pub fn exit(&self, seat: &Seat) {
        self.set_presence(seat, 0);
    }

    #[inline]
    fn set_presence(&self, seat: &Seat, presence: u32) {
        let before = seat.presence.load(Relaxed);
        if before == 0 {
            // No one else writes the presence of a thread that is outside.
            seat.presence.store(presence, Relaxed);
        } else if before != presence && seat.presence.swap(presence, SeqCst) & RETURNING != 0 {
            self.returning.fetch_sub(1, SeqCst);
        }
    }

    /// Counts `seat` as returning until it next runs, if it is waiting here.
    pub fn expect_back(&self, seat: &Seat) {
        self.returning.fetch_add(1, SeqCst);
        if seat
            .presence
            .compare_exchange(self.id, self.id | RETURNING, SeqCst, Relaxed)
            .is_err()
        {
            self.returning.fetch_sub(1, SeqCst);
        }
    }

    /// Whether threads are about to send, and a packet is worth holding for them.
    #[inline]
    pub fn expects_threads(&self) -> bool {
        self.returning.load(Relaxed) > 0 && self.is_packet_dear.load(Relaxed)
    }

    #[inline]
    pub fn set_packet_dear(&self, is_dear: bool) {
        if self.is_packet_dear.load(Relaxed) != is_dear {
            self.is_packet_dear.store(is_dear, Relaxed);
        }
    }

    #[inline]
    pub fn is_gathering(&self) -> bool {
        self.gathering.load(Relaxed)
    }

    pub fn set_gathering(&self, gathering: bool) {
        self.gathering.store(gathering, Relaxed);
    }
}

#[cfg(all(test, farside_loom))]
mod tests {
    use super::*;

    /// Waits as the engine does: poll if no one else is, else sleep.
    fn wait(desk: &Desk, seat: &Arc<Seat>, done: &AtomicBool, poll: impl Fn()) {
        desk.enter(seat);
        while !done.load(SeqCst) {
            desk.enter(seat);
            if desk.is_vacant() {
                desk.claim(seat, 0);
            }
            if desk.is_poller(seat) {
                poll();
            } else {
                desk.park(seat, Duration::MAX);
            }
        }
        desk.exit(seat);
        if desk.leave(seat) {
            desk.hand_over();
        }
    }

    #[test]
    fn loom_a_poller_that_leaves_strands_no_sleeper() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let desk = Arc::new(Desk::new(1));
            let waiter = |number| {
                let desk = desk.clone();
                move || {
                    let (seat, done) = (Arc::new(Seat::new(number)), AtomicBool::new(false));
                    wait(&desk, &seat, &done, || done.store(true, SeqCst));
                }
            };
            let other = loom::thread::spawn(waiter(1));
            waiter(2)();
            other.join().unwrap();
            assert_eq!(desk.parked(), 0);
        });
    }

    #[test]
    fn loom_a_completion_wakes_its_waiter_and_the_count_of_returning_threads_settles() {
        // The waiter joins no thread, as loom would take a late signal for the end of the join.
        let waiter = |desk: Arc<Desk>| {
            let (seat, done) = (Arc::new(Seat::new(1)), Arc::new(AtomicBool::new(false)));
            let poller = loom::thread::spawn({
                let (desk, seat, done) = (desk.clone(), seat.clone(), done.clone());
                move || {
                    done.store(true, SeqCst);
                    desk.expect_back(&seat);
                    seat.signal();
                }
            });
            wait(&desk, &seat, &done, || {
                unreachable!("the other thread has the turn")
            });
            poller
        };
        loom::model(move || {
            let desk = Arc::new(Desk::new(1));
            desk.claim(&Seat::new(2), 0);
            let shared = desk.clone();
            let poller = loom::thread::spawn(move || waiter(shared)).join().unwrap();
            poller.join().unwrap();
            assert!(!desk.expects_threads());
        });
    }
}
