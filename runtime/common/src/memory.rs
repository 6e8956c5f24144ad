//! The contract for memory that is lent to a provider or a peer.
#![allow(unsafe_code)]

use std::ptr::NonNull;

/// Bytes that whoever holds the value may read and write through a pointer, or let others do so.
///
/// A holder may make a reference only to bytes that it knows no thread, provider or peer can write
/// meanwhile, such as a received packet in memory that it has shared with nobody.
///
/// # Safety
/// `base` and `size` must always give the same range, which must stay readable and writable until
/// the value is dropped. While the value is shared, it must itself neither keep nor give out a
/// reference to those bytes, except as atomics.
pub unsafe trait Memory: Send + Sync + 'static {
    /// The first byte.
    fn base(&self) -> NonNull<u8>;
    /// The number of bytes.
    fn size(&self) -> usize;
}
