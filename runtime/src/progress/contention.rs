//! Noticing that a lane's threads share their cores with threads that compute.
//!
//! A yield then loses the core for a whole time slice, where a thread that sleeps is woken at once.
//! So after two slow yields in a row the lane's threads sleep instead, for a growing period.
//! Times are in nanoseconds, and the caller reads the clock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::WaitMode;

/// About the shortest time slice that a scheduler gives.
const SLOW_YIELD: u64 = 700_000;
/// A slow yield follows another if the time between them is under this percentage of its length.
const LONGEST_GAP: u64 = 800;
/// Ranks that share a core are better off yielding to each other. Their slow yields have their own work between them.
const LONGEST_GAP_OF_RANKS: u64 = 10;
/// Each period ends with one more slow yield, which costs about a hundredth of the longest.
const PERIODS: (u64, u64) = (8_000_000, 512_000_000);

pub(super) struct Contention {
    slow_yield: u64,
    longest_gap: u64,
    /// When the period ends, or else when the last slow yield did.
    until: AtomicU64,
    period: AtomicU64,
}

impl Contention {
    pub fn new(mode: WaitMode, is_oversubscribed: bool) -> Self {
        Self {
            slow_yield: match mode {
                WaitMode::Spin => u64::MAX,
                _ => SLOW_YIELD,
            },
            longest_gap: if is_oversubscribed {
                LONGEST_GAP_OF_RANKS
            } else {
                LONGEST_GAP
            },
            until: AtomicU64::new(0),
            period: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub fn is_high(&self, now: u64) -> bool {
        now < self.until.load(Relaxed) && self.period.load(Relaxed) > 0
    }

    #[inline]
    pub fn note_yield(&self, began: u64, ended: u64) {
        let (length, until) = (ended - began, self.until.load(Relaxed));
        // Threads that yielded together lost the same time slice.
        if length < self.slow_yield || began < until {
            return;
        }
        let period = match until > 0 && began - until < length / 100 * self.longest_gap {
            true => (4 * self.period.load(Relaxed)).clamp(PERIODS.0, PERIODS.1),
            false => 0,
        };
        self.period.store(period, Relaxed);
        self.until.store(ended + period, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: u64 = 4_000_000;
    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn quick_yields_and_lone_slow_ones_are_no_contention() {
        let contention = Contention::new(WaitMode::Adaptive, false);
        for second in (1..100).map(|it| it * SECOND) {
            // Several threads lose one slice.
            (0..4).for_each(|nth| contention.note_yield(second + nth, second + SLICE + nth));
            assert!(!contention.is_high(second + SLICE));
            contention.note_yield(second + 2 * SLICE, second + 2 * SLICE + SLOW_YIELD / 2);
            assert!(!contention.is_high(second + 3 * SLICE));
        }
    }

    #[test]
    fn beside_a_busy_thread_yields_lose_little_time_and_resume_once_it_has_gone() {
        let (contention, mut now, mut lost) =
            (Contention::new(WaitMode::Adaptive, false), SECOND, 0);
        while now < 11 * SECOND {
            if !contention.is_high(now) {
                contention.note_yield(now, now + SLICE);
                (now, lost) = (now + SLICE, lost + SLICE);
            }
            now += 10_000;
        }
        assert!(lost < SECOND / 10, "{lost}");
        assert!(contention.is_high(now) && !contention.is_high(now + PERIODS.1));
    }
}
