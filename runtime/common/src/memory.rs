//! Memory that is lent to a provider or a peer: its contract, and how to copy it.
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

/// `memmove`, with the meaning of a relaxed atomic load and store of each byte. Called from Rust it
/// would mean plain accesses, which may not race; called from assembly it means what the processor
/// does.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes. They may overlap.
#[inline]
pub unsafe fn atomic_copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: this is a C call of `memmove`, on ranges that the caller vouches for.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("call {}", in(reg) libc::memmove as *const (),
            in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("C"));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("blr {}", in(reg) libc::memmove as *const (),
            in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    for nth in 0..len {
        use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
        let at = if to.cast_const() <= from {
            nth
        } else {
            len - 1 - nth
        };
        // SAFETY: both bytes are in those ranges, and a relaxed load may be of read-only memory.
        unsafe {
            let byte = AtomicU8::from_ptr(from.add(at).cast_mut()).load(Relaxed);
            AtomicU8::from_ptr(to.add(at)).store(byte, Relaxed);
        }
    }
}
