//! When a quiet peer is asked for a sign of life, and when it is given up.
//!
//! Time is counted in the watchdog's ticks, so a rank that was itself paused blames no one.

/// Ticks in one peer timeout.
pub(crate) const TICKS_PER_TIMEOUT: u32 = 16;
const PROBE_FROM: u32 = 3;
/// Silence can begin up to two ticks before the first one that counts it.
const GIVE_UP_AT: u32 = TICKS_PER_TIMEOUT - 2;

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Wait,
    Probe,
    GiveUp,
}

#[derive(Default)]
pub(crate) struct Silence {
    heard: bool,
    ticks: u32,
}

impl Silence {
    #[inline]
    pub fn heard(&mut self) {
        self.heard = true;
    }

    /// One tick has passed. `awaited` says whether anything here depends on the peer.
    pub fn tick(&mut self, awaited: bool) -> Verdict {
        let heard = std::mem::take(&mut self.heard);
        self.ticks = if heard || !awaited {
            0
        } else {
            self.ticks.saturating_add(1)
        };
        match self.ticks {
            0..PROBE_FROM => Verdict::Wait,
            PROBE_FROM..GIVE_UP_AT => Verdict::Probe,
            _ => Verdict::GiveUp,
        }
    }
}
