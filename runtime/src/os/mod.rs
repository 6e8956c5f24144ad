//! Linux calls that only the runtime makes. `farside-common`, `farside-launch` and
//! `farside-fabric` have their own, and the interfaces here are Linux's too.

pub(crate) mod devices;
pub(crate) mod event;
pub(crate) mod heap;
pub(crate) mod inherit;
pub(crate) mod memory_limits;
pub(crate) mod numa;
#[cfg(test)]
pub(crate) mod simulated;
