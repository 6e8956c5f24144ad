//! The rules that two lanes follow: framing, credits, reassembly and heartbeats.
//!
//! Nothing here does I/O or reads a clock, so tests drive it on a simulated link.

pub(crate) mod fragments;
pub(crate) mod heartbeat;
pub(crate) mod send_queue;
pub(crate) mod sequence;
pub(crate) mod wire;

#[cfg(test)]
mod tests;
pub(crate) mod window;
