//! The heap: giving free pages back, and making large vectors.
#![allow(unsafe_code)]

use bytemuck::Pod;
use farside_common::memory::atomic_copy;
use rustix::mm::{Advice, madvise};

/// Gives free pages back to the system. By itself glibc does so only at the end of the heap.
pub(crate) fn trim() {
    #[cfg(all(target_env = "gnu", not(miri)))]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// From this many bytes on a fresh vector asks for huge pages, which take far fewer faults.
const LEAST_HUGE: usize = 4 << 20;
/// A longer copy may need what [`atomic_copy`] does about aliased addresses.
const LONGEST_PLAIN_COPY: usize = 2048;

fn prefer_huge_pages<T>(vector: &mut Vec<T>) {
    let (len, page) = (
        vector.capacity().saturating_mul(size_of::<T>()),
        rustix::param::page_size(),
    );
    if len >= LEAST_HUGE && size_of::<T>() > 0 {
        let start = vector.as_mut_ptr().cast::<u8>();
        let skipped = start.addr().wrapping_neg() % page;
        let whole_pages = (len - skipped) / page * page;
        // SAFETY: the pages lie inside the vector's allocation, and the advice changes no byte.
        let _ = unsafe {
            madvise(
                start.add(skipped).cast(),
                whole_pages,
                Advice::LinuxHugepage,
            )
        };
    }
}

/// `None` if there is no memory for it.
pub(crate) fn zeroed<T: Pod>(len: usize) -> Option<Vec<T>> {
    let mut vector = bytemuck::allocation::try_zeroed_vec(len).ok()?;
    prefer_huge_pages(&mut vector);
    Some(vector)
}

#[inline]
pub(crate) fn copied<T: Pod>(data: &[T]) -> Vec<T> {
    if size_of_val(data) <= LONGEST_PLAIN_COPY {
        return data.to_vec();
    }
    let mut vector = Vec::<T>::with_capacity(data.len());
    prefer_huge_pages(&mut vector);
    // SAFETY: the vector has room for the elements, and is given its length once they are there.
    unsafe {
        atomic_copy(
            data.as_ptr().cast(),
            vector.as_mut_ptr().cast(),
            size_of_val(data),
        );
        vector.set_len(data.len());
    }
    vector
}
