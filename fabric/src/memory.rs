//! How callers name the memory at each end of a transfer.

use std::sync::Arc;

use farside_common::Memory;

use crate::bursts::RemoteByte;
use crate::{FabricError, FabricResult, Peer, RegionId};

/// What a peer needs to reach a registered region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteKey {
    /// The key that the provider checks.
    pub key: u64,
    /// The remote address of the region's first byte.
    pub base: u64,
}

impl RemoteKey {
    #[inline]
    pub(crate) fn byte(self, peer: Peer, offset: u64) -> RemoteByte {
        RemoteByte {
            peer,
            key: self.key,
            address: self.base.wrapping_add(offset),
        }
    }
}

/// This process's end of a write or a read.
#[derive(Clone, Copy)]
pub struct Local<'a> {
    /// Kept alive until the operation ends or the endpoint closes.
    pub memory: &'a Arc<dyn Memory>,
    /// Its registration on this endpoint, if it has one.
    pub region: Option<RegionId>,
    /// The first byte, counted from the start of `memory`.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
}

impl Local<'_> {
    /// The address of the first byte, if all of them lie in the memory.
    pub(crate) fn start(&self) -> FabricResult<*mut u8> {
        let (offset, len, size) = (self.offset, self.len, self.memory.size());
        if offset > size || len > size - offset {
            return Err(FabricError::Failed(format!(
                "{len} bytes at offset {offset} do not fit in a buffer of {size}"
            )));
        }
        Ok(self.memory.base().as_ptr().wrapping_add(offset))
    }
}
