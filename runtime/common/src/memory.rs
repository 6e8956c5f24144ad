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
#[inline(always)]
pub unsafe fn atomic_copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if len == 8 {
        // SAFETY: one word moves between the caller's ranges, which saves the call.
        return unsafe {
            std::arch::asm!("mov {word}, [{}]", "mov [{}], {word}", in(reg) from, in(reg) to,
                word = out(reg) _, options(nostack, preserves_flags))
        };
    }
    // SAFETY: either way the ranges are the caller's.
    unsafe {
        match len > LONGEST_ALIASED && is_aliased(from, to, len) {
            true => copy_in_pieces(from, to, len),
            false => memmove(from, to, len),
        }
    }
}

/// Above this glibc copies by `rep movsb`.
const LONGEST_ALIASED: usize = 2048;

/// Whether the target is a few bytes further into its page than the source, as a vector is beside a
/// segment. AMD's Zen 3 and 4 then take 15 times as long for `rep movsb`.
#[inline]
fn is_aliased(from: *const u8, to: *mut u8, len: usize) -> bool {
    let distance = to.addr().wrapping_sub(from.addr());
    cfg!(target_arch = "x86_64") && (1..32).contains(&(distance % 4096)) && distance >= len
}

/// # Safety
/// As for [`atomic_copy`]. `to` must not lie inside the source.
#[cold]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize) {
    for at in (0..len).step_by(LONGEST_ALIASED) {
        // SAFETY: each piece lies within both ranges.
        unsafe { memmove(from.add(at), to.add(at), LONGEST_ALIASED.min(len - at)) }
    }
}

/// # Safety
/// As for [`atomic_copy`].
#[inline]
unsafe fn memmove(from: *const u8, to: *mut u8, len: usize) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_right_at_any_distance_in_either_direction() {
        let before: Vec<u8> = (0..30_000_u32).map(|it| (it % 251) as u8).collect();
        for to in [0, 1808, 9999, 10_000, 10_016, 14_112, 18_200] {
            let (mut copied, mut expected) = (before.clone(), before.clone());
            expected.copy_within(10_000..15_000, to);
            let start = copied.as_mut_ptr();
            // SAFETY: both ranges lie within the vector.
            unsafe { atomic_copy(start.add(10_000), start.add(to), 5000) };
            assert!(copied == expected, "to {to}");
        }
    }
}
