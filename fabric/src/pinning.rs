//! Keeping room under `ulimit -l` for what a provider pins later.
//!
//! rxm pins its buffers at an endpoint's first connection. If it cannot, that connection just never
//! opens, and the peer would get the blame.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use farside_common::host::locked_memory_limit;

use crate::{FabricError, FabricResult};

/// The limit is the process's, so this is too.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that registrations leave free until this is dropped.
pub(crate) struct Reservation(usize);

impl Reservation {
    pub(crate) fn new(bytes: usize) -> Self {
        RESERVED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0, Relaxed);
    }
}

/// Fails if the `len` bytes that were just registered took what is reserved. It cannot be asked
/// before, as the provider unpins released memory only at its next registration.
pub(crate) fn check_room(len: usize) -> FabricResult<()> {
    let reserved = RESERVED.load(Relaxed);
    let limit = locked_memory_limit().filter(|_| reserved > 0);
    match limit.and_then(|limit| Some((limit, pinned()? + reserved as u64))) {
        Some((limit, needed)) if needed > limit => {
            let cause = format!("the rank would pin at least {} KiB", needed >> 10);
            Err(shortage(len, cause))
        }
        _ => Ok(()),
    }
}

pub(crate) fn shortage(len: usize, cause: impl std::fmt::Display) -> FabricError {
    let limit = locked_memory_limit().map_or("unlimited".into(), |it| format!("{} KiB", it >> 10));
    FabricError::Shortage(format!(
        "cannot register {len} bytes: {cause}. An RDMA adapter pins each segment once for each \
         lane, and its own buffers; `ulimit -l` is {limit} here"
    ))
}

fn pinned() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|it| it.strip_prefix("VmPin:"))?;
    Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
