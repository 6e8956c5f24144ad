//! The program's pointers, as slices and results.
#![allow(unsafe_code)]

use crate::exit::fail;

/// The elements that a routine copies.
#[derive(Clone, Copy)]
pub struct Run {
    pub dest: *mut u8,
    pub source: *const u8,
    pub count: usize,
    /// The bytes in one element.
    pub width: usize,
}

impl Run {
    #[inline(always)]
    pub fn of<T>(dest: *mut T, source: *const T, count: usize) -> Self {
        Self {
            dest: dest.cast(),
            source: source.cast(),
            count,
            width: size_of::<T>(),
        }
    }

    /// In bytes. It saturates, as no memory is that long.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.count.saturating_mul(self.width)
    }

    /// For elements that lie `stride` elements apart: that distance in bytes, and the bytes from the first to the end of the last.
    #[track_caller]
    pub fn spread(self, name: &str, stride: isize) -> (usize, usize) {
        let Ok(stride @ 1..) = usize::try_from(stride) else {
            fail(format!(
                "the stride {name} is {stride}, and must be at least 1"
            ))
        };
        let step = stride.saturating_mul(self.width);
        let extent = (self.count.checked_sub(1)).map_or(0, |last| {
            last.saturating_mul(step).saturating_add(self.width)
        });
        (step, extent)
    }

    /// The source's elements, which lie `step` bytes apart, end to end.
    ///
    /// # Safety
    /// As for [`slice()`], for each.
    #[track_caller]
    pub unsafe fn pack(self, step: usize) -> Vec<u8> {
        let mut packed = Vec::with_capacity(self.len());
        for nth in 0..self.count {
            // SAFETY: the caller vouches for it.
            packed.extend_from_slice(unsafe {
                slice("source", self.source.wrapping_add(nth * step), self.width)
            });
        }
        packed
    }

    /// Writes the `packed` elements to the destination, `step` bytes apart.
    ///
    /// # Safety
    /// As for [`give`], for each.
    #[track_caller]
    pub unsafe fn unpack(self, packed: &[u8], step: usize) {
        for (nth, element) in packed.chunks(self.width).enumerate() {
            // SAFETY: the caller vouches for it.
            unsafe { give("dest", self.dest.wrapping_add(nth * step), element) };
        }
    }
}

/// Ends the job if a pointer to `len` elements is null.
#[inline(always)]
#[track_caller]
pub fn check<T>(name: &str, pointer: *const T, len: usize) {
    if pointer.is_null() && len > 0 {
        is_null(name);
    }
}

#[cold]
#[track_caller]
fn is_null(name: &str) -> ! {
    fail(format!("{name} is a null pointer"))
}

/// # Safety
/// Unless it is null, `start` must be aligned and readable for `len` elements, which nothing writes meanwhile.
#[inline(always)]
#[track_caller]
pub unsafe fn slice<'a, T>(name: &str, start: *const T, len: usize) -> &'a [T] {
    check(name, start, len);
    match len {
        0 => &[],
        // SAFETY: the caller vouches for it.
        _ => unsafe { std::slice::from_raw_parts(start, len) },
    }
}

/// Gives the program `values`.
///
/// # Safety
/// Unless it is null, `target` must be writable for as many elements.
#[inline]
#[track_caller]
pub unsafe fn give<T: Copy>(name: &str, target: *mut T, values: &[T]) {
    check(name, target, values.len());
    // SAFETY: the caller vouches for it, and a copy of bytes needs no alignment.
    unsafe {
        std::ptr::copy(
            values.as_ptr().cast(),
            target.cast::<u8>(),
            size_of_val(values),
        )
    };
}
