//! The counts that a lane keeps for each connection.

/// Of requests.
#[derive(Default)]
pub(super) struct Account {
    started: u64,
    ended: u64,
    /// The memory of those that are in flight without a handle.
    dropped_bytes: usize,
    dropped_ended: u64,
    /// `dropped_ended` when a paused drop last gave up.
    stuck_at: Option<u64>,
}

impl Account {
    #[inline(always)]
    pub fn start(&mut self) {
        self.started += 1;
    }

    #[inline(always)]
    pub fn end(&mut self) {
        self.ended += 1;
    }

    pub fn is_waiting(&self) -> bool {
        self.started > self.ended
    }

    pub fn started_and_ended(&self) -> [u64; 2] {
        [self.started, self.ended]
    }

    #[inline]
    pub fn add_dropped(&mut self, bytes: usize) {
        self.dropped_bytes += bytes;
    }

    #[inline]
    pub fn end_dropped(&mut self, bytes: usize) {
        self.dropped_bytes -= bytes;
        self.dropped_ended += u64::from(bytes > 0);
    }

    /// A dropped request has become part of another, which saves `bytes`. That is no movement.
    #[inline]
    pub fn merge_dropped(&mut self, bytes: usize) {
        self.ended += 1;
        self.dropped_bytes -= bytes;
    }

    pub fn dropped_bytes(&self) -> usize {
        self.dropped_bytes
    }

    pub fn dropped_ended(&self) -> u64 {
        self.dropped_ended
    }

    pub fn note_stuck(&mut self) {
        self.stuck_at = Some(self.dropped_ended);
    }

    /// Whether no dropped operation has ended since [`Self::note_stuck`].
    pub fn is_stuck(&self) -> bool {
        self.stuck_at == Some(self.dropped_ended)
    }
}

/// Of messages.
#[derive(Default)]
pub(super) struct Traffic {
    pub sent: u64,
    /// Those of `sent` that never left.
    pub withdrawn: u64,
    /// Those from the peer whose handler has ended, as far as they are counted under the lock.
    pub handled: u64,
    /// Dropped operations of any kind that were discarded, and that no `quiesce` has reported.
    pub discarded: u64,
}
