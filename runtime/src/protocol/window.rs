//! End-to-end flow control for messages that take memory at their receiver after their packet's
//! credit has gone back.
//!
//! The sender charges each one's weight to a window. The receiver grants the weight back, in
//! batches, and withholds it while it is over its budget.

/// What a message is counted as beyond its bytes: about what its receiver allocates for it.
const OVERHEAD: usize = 512;

/// Each has a window of its own, so that neither holds the other back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WindowKind {
    /// Messages for async handlers.
    Tasks,
    Collectives,
}

impl WindowKind {
    pub const ALL: [Self; 2] = [Self::Tasks, Self::Collectives];
}

#[inline]
pub(crate) fn weight(payload: usize) -> usize {
    payload + OVERHEAD
}

/// The same at both ends. It shrinks as the job grows, since all peers may send at once.
pub(crate) fn window_size(ranks: usize) -> usize {
    ((64 << 20) / ranks).clamp(256 << 10, 4 << 20)
}

/// One connection's window, in both directions.
pub(crate) struct Window {
    size: usize,
    outstanding: usize,
    owed: usize,
}

impl Window {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            outstanding: 0,
            owed: 0,
        }
    }

    /// An open window takes a message of any weight.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.outstanding < self.size
    }

    #[inline]
    pub fn charge(&mut self, weight: usize) {
        self.outstanding += weight;
    }

    /// The peer has granted this much.
    pub fn refund(&mut self, weight: usize) {
        self.outstanding = self.outstanding.saturating_sub(weight);
    }

    /// A message has come. Says whether a grant has just become due. One is due well before the
    /// peer's window can close.
    #[inline]
    pub fn owe(&mut self, weight: usize) -> bool {
        let (batch, before) = (self.size / 4, self.owed);
        self.owed = before.saturating_add(weight);
        before < batch && self.owed >= batch
    }

    pub fn take_owed(&mut self) -> usize {
        std::mem::take(&mut self.owed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_window_always_has_a_grant_due_that_opens_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut sender, mut receiver, mut due) = (Window::new(1000), Window::new(1000), 0);
        for _ in 0..10_000 {
            while sender.is_open() {
                let longest = if random.bool() { 40 } else { 4000 };
                let weight = random.usize(1..longest);
                sender.charge(weight);
                due += u32::from(receiver.owe(weight));
            }
            assert_eq!(std::mem::take(&mut due), 1);
            sender.refund(receiver.take_owed());
            assert!(sender.is_open());
        }
    }
}
