//! The C library's heap.
#![allow(unsafe_code)]

/// Gives free pages back to the system. By itself glibc does so only at the end of the heap.
pub(crate) fn trim() {
    #[cfg(all(target_env = "gnu", not(miri)))]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
