//! Counting a connection's packets, to notice one that was lost. Nothing is sent again.
//!
//! A provider may reorder packets, so a gap means nothing at first. It may also reconnect silently
//! after losing some, so later packets prove nothing either.

use super::heartbeat::TICKS_PER_TIMEOUT;

/// A gap that lasts this many ticks of the failure detector is a loss. If the last packet was the
/// lost one, only a probe shows the gap, and that leaves time for it within the peer timeout.
const LOST_AFTER: u32 = TICKS_PER_TIMEOUT / 2;

/// The packets that have come on one connection.
#[derive(Default)]
pub(crate) struct Sequence {
    /// One more than the highest number so far. Headers carry its low 16 bits.
    next: u64,
    /// How many lower numbers have yet to come.
    missing: u64,
    /// `next` at the tick that first saw a gap, and how many below that are still missing.
    watched: (u64, u64),
    ticks: u32,
}

impl Sequence {
    #[inline(always)]
    pub fn count(&mut self, number: u16) {
        match number.wrapping_sub(self.next as u16) as i16 {
            0 => self.next += 1,
            ahead => self.count_out_of_order(ahead),
        }
    }

    #[cold]
    fn count_out_of_order(&mut self, ahead: i16) {
        let distance = u64::from(ahead.unsigned_abs());
        if ahead > 0 {
            (self.next, self.missing) = (self.next + distance + 1, self.missing + distance);
            return;
        }
        self.missing = self.missing.saturating_sub(1);
        if self.next.saturating_sub(distance) < self.watched.0 {
            self.watched.1 = self.watched.1.saturating_sub(1);
        }
    }

    /// Whether every packet before the latest has come.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.missing == 0
    }

    /// One tick has passed. Returns how many packets are lost.
    pub fn tick(&mut self) -> u64 {
        self.ticks = self.ticks.saturating_add(1);
        if self.watched.1 == 0 {
            (self.watched, self.ticks) = ((self.next, self.missing), 0);
        }
        match self.ticks >= LOST_AFTER {
            true => self.watched.1,
            false => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packets come in shuffled windows, and a tick falls in the middle of each.
    fn losses_reported(seed: u64, lost: &[u64]) -> Vec<u64> {
        let (mut random, mut sequence) = (fastrand::Rng::with_seed(seed), Sequence::default());
        let windows = (0..40).map(|window| {
            let mut numbers: Vec<u64> = (window * 4000..(window + 1) * 4000).collect();
            numbers.retain(|number| !lost.contains(number));
            random.shuffle(&mut numbers);
            let (early, late) = numbers.split_at(2000);
            early.iter().for_each(|&it| sequence.count(it as u16));
            let reported = sequence.tick();
            late.iter().for_each(|&it| sequence.count(it as u16));
            reported
        });
        windows.collect()
    }

    #[test]
    fn endless_reordering_is_no_loss_even_as_the_numbers_wrap() {
        for seed in 0..5 {
            assert_eq!(losses_reported(seed, &[]), [0; 40]);
        }
    }

    #[test]
    fn later_packets_do_not_hide_a_loss() {
        let reported = losses_reported(1, &[68_001, 68_002]);
        let first = reported.iter().position(|&lost| lost > 0);
        assert_eq!(first, Some(68_001 / 4000 + LOST_AFTER as usize));
        assert_eq!(reported.last(), Some(&2));
    }
}
