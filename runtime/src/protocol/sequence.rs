//! Counting a connection's packets, to notice one that was lost. Nothing is sent again.
//!
//! A provider may reorder packets, so a gap means nothing at first. It may also reconnect silently
//! after losing some, so later packets prove nothing either.

use std::collections::BTreeSet;

use super::heartbeat::TICKS_PER_TIMEOUT;

/// A gap that lasts this many ticks of the failure detector is a loss. If the last packet was the
/// lost one, only a probe shows the gap, and that leaves time for it within the peer timeout.
const LOST_AFTER: u32 = TICKS_PER_TIMEOUT / 2;

/// The packets that have come on one connection.
#[derive(Default)]
pub(crate) struct Sequence {
    /// One more than the highest number so far. Headers carry its low 16 bits.
    next: u64,
    /// The lower numbers that have yet to come.
    missing: BTreeSet<u64>,
    /// `next` at the tick that first saw a gap.
    watched: u64,
    ticks: u32,
}

impl Sequence {
    /// Gives the packet's whole number.
    #[inline(always)]
    pub fn count(&mut self, number: u16) -> u64 {
        match number.wrapping_sub(self.next as u16) as i16 {
            0 => {
                self.next += 1;
                self.next - 1
            }
            ahead => self.count_out_of_order(ahead),
        }
    }

    #[cold]
    fn count_out_of_order(&mut self, ahead: i16) -> u64 {
        let number = self.next.saturating_add_signed(ahead.into());
        if ahead > 0 {
            self.missing.extend(self.next..number);
            self.next = number + 1;
        }
        self.missing.remove(&number);
        number
    }

    /// Whether every packet before the latest has come.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    /// The lowest number that has not come.
    pub fn first_missing(&self) -> u64 {
        self.missing.first().copied().unwrap_or(self.next)
    }

    /// One tick has passed. Returns how many packets are lost.
    pub fn tick(&mut self) -> u64 {
        self.ticks = self.ticks.saturating_add(1);
        if self.first_missing() >= self.watched {
            (self.watched, self.ticks) = (self.next, 0);
        }
        match self.ticks >= LOST_AFTER {
            true => self.missing.range(..self.watched).count() as u64,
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
            (early.iter()).for_each(|&it| assert_eq!(sequence.count(it as u16), it));
            let reported = sequence.tick();
            (late.iter()).for_each(|&it| assert_eq!(sequence.count(it as u16), it));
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
