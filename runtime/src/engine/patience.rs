//! How long a lane's poller spins before it sleeps.
//!
//! Waking an idle core can take longer than the short spin. Two ranks would then each fall asleep
//! waiting for the other to wake, for ever. So a sleep that news ends early lengthens the spin.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::WaitMode;

// In nanoseconds.
pub(super) const SHORT_SPIN: u64 = 200_000;
const LONG_SPIN: u64 = 2_000_000;

pub(super) struct Patience {
    spin: AtomicU64,
    can_learn: bool,
}

impl Patience {
    /// A rank that is `crowded` would spin on a core that another needs.
    pub fn new(mode: WaitMode, crowded: bool) -> Self {
        Self {
            spin: AtomicU64::new(match mode {
                WaitMode::Adaptive => SHORT_SPIN,
                WaitMode::Spin => u64::MAX,
                WaitMode::Sleep => 0,
            }),
            can_learn: mode == WaitMode::Adaptive && !crowded,
        }
    }

    #[inline]
    pub fn spin(&self) -> u64 {
        self.spin.load(Relaxed)
    }

    /// A sleep has ended after so many nanoseconds, with or without news.
    pub fn learn(&self, slept: u64, has_news: bool) {
        if self.can_learn {
            let was_hasty = has_news && slept < LONG_SPIN;
            let spin = if was_hasty { LONG_SPIN } else { SHORT_SPIN };
            self.spin.store(spin, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_early_news_on_a_core_of_its_own_lengthens_the_spin() {
        let after = |mode, crowded, sleeps: &[(u64, bool)]| {
            let patience = Patience::new(mode, crowded);
            sleeps
                .iter()
                .for_each(|&(slept, news)| patience.learn(slept, news));
            patience.spin()
        };
        let (early, late, empty) = ((1000, true), (LONG_SPIN, true), (1000, false));
        assert_eq!(after(WaitMode::Adaptive, false, &[early]), LONG_SPIN);
        assert_eq!(after(WaitMode::Adaptive, false, &[early, late]), SHORT_SPIN);
        assert_eq!(
            after(WaitMode::Adaptive, false, &[early, empty]),
            SHORT_SPIN
        );
        assert_eq!(after(WaitMode::Adaptive, true, &[early]), SHORT_SPIN);
        assert_eq!(after(WaitMode::Sleep, false, &[early]), 0);
        assert_eq!(after(WaitMode::Spin, false, &[late]), u64::MAX);
    }
}
