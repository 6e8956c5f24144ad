//! Heartbeats: when a quiet peer is probed, and when it is given up.
//!
//! Time is counted in ticks of the failure detector, so a rank that was itself paused blames no one.

/// Ticks in one peer timeout.
pub(crate) const TICKS_PER_TIMEOUT: u32 = 16;
/// A wait on a rank whose `finish` has failed lasts this many more, as its handlers may still end it.
pub(crate) const TICKS_FOR_LEAVING: u32 = TICKS_PER_TIMEOUT / 2;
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
pub(crate) struct ProbeTimer {
    ticks: u32,
}

impl ProbeTimer {
    /// One tick has passed. `awaited` says whether anything here depends on the peer.
    pub fn tick(&mut self, heard: bool, awaited: bool) -> Verdict {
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
