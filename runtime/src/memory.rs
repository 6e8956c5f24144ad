//! Memory that someone else may write at any moment: a peer, a provider or another thread.
//!
//! No reference to its bytes is ever made. They are copied as if by relaxed atomic accesses to each
//! byte, or are used as atomic words. A copy that races with a write may tear, which is harmless for
//! `Pod` data.
#![allow(unsafe_code)]

use std::any::Any;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use bytemuck::Pod;
pub(crate) use farside_common::Memory;
use farside_common::memory::atomic_copy;

/// Memory that an operation can hold, and give back as what it was.
pub(crate) trait Buffer: Memory + Any {}
impl<M: Memory> Buffer for M {}

/// Bytes to copy from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    start: *const u8,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr(),
            len: bytes.len(),
            memory: PhantomData,
        }
    }
}

impl Source<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Panics if the part is not inside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self {
            start: self.start.wrapping_add(offset),
            len,
            ..self
        }
    }

    #[inline]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        // SAFETY: the source is live for its lifetime, and the copy initialises the reserved bytes.
        unsafe {
            atomic_copy(self.start, bytes.as_mut_ptr().add(bytes.len()), self.len);
            bytes.set_len(bytes.len() + self.len);
        }
    }

    /// Appends `first` and `rest` in little-endian order, and then these bytes, padded with zeros to
    /// a whole word. It checks for room once, as it runs for every record.
    #[inline(always)]
    pub fn append_behind(self, first: u64, rest: &[u64], bytes: &mut Vec<u8>) {
        let (head, body) = (1 + rest.len(), self.len.div_ceil(8));
        bytes.reserve(8 * (head + body));
        // SAFETY: the source is live for its lifetime. The writes stay within the reserved words,
        // and initialise all of them.
        unsafe {
            let words = bytes.as_mut_ptr().add(bytes.len()).cast::<u64>();
            words.write_unaligned(first.to_le());
            for (nth, word) in rest.iter().enumerate() {
                words.add(1 + nth).write_unaligned(word.to_le());
            }
            if body > 0 {
                words.add(head + body - 1).write_unaligned(0);
                atomic_copy(self.start, words.add(head).cast(), self.len);
            }
            bytes.set_len(bytes.len() + 8 * (head + body));
        }
    }
}

/// Bytes to copy to or from.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> From<&'a mut [u8]> for Span<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self {
            start: bytes.as_mut_ptr(),
            len: bytes.len(),
            memory: PhantomData,
        }
    }
}

impl<'a> From<&'a [AtomicU64]> for Span<'a> {
    #[inline]
    fn from(words: &'a [AtomicU64]) -> Self {
        Self {
            start: words.as_ptr().cast_mut().cast(),
            len: size_of_val(words),
            memory: PhantomData,
        }
    }
}

impl<'a> From<Span<'a>> for Source<'a> {
    #[inline]
    fn from(span: Span<'a>) -> Self {
        Self {
            start: span.start,
            len: span.len,
            memory: PhantomData,
        }
    }
}

impl<'a> Span<'a> {
    #[inline]
    pub fn of(memory: &'a (impl Memory + ?Sized)) -> Self {
        Self {
            start: memory.base().as_ptr(),
            len: memory.size(),
            memory: PhantomData,
        }
    }

    #[inline]
    pub fn get(self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self {
            start: self.start.wrapping_add(offset),
            len,
            ..self
        })
    }

    /// Panics if the part is not inside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        self.get(offset, len)
            .expect("bounds are checked before memory is touched")
    }

    /// Panics if the lengths differ.
    #[inline]
    pub fn copy_from<'b>(self, source: impl Into<Source<'b>>) {
        let source = source.into();
        assert_eq!(source.len, self.len);
        // SAFETY: both are live for their lifetimes and `len` long, and a span is writable.
        unsafe { atomic_copy(source.start, self.start, self.len) }
    }

    /// Writes to a segment. Whoever sees the data also sees what this thread wrote or saw before,
    /// so a flag can follow its data.
    #[inline]
    pub fn store_release<'b>(self, source: impl Into<Source<'b>>) {
        fence(Release);
        self.copy_from(source);
    }

    /// As [`Self::store_release`], and an aligned word is stored exactly once. `memmove` may store it
    /// twice, which would undo a reader's reset of a flag.
    #[inline(always)]
    pub fn store_whole(self, data: &[u8]) {
        macro_rules! as_word {
            ($($atomic:ty: $word:ty),*) => {$(
                if let (Ok(bytes), Some([word])) = (data.try_into(), self.atomics::<$atomic>()) {
                    return word.store(<$word>::from_ne_bytes(bytes), Release);
                }
            )*};
        }
        as_word!(AtomicU64: u64, AtomicU32: u32, AtomicU16: u16, AtomicU8: u8);
        self.store_release(data);
    }

    /// Reads from a segment, and pairs with [`Self::store_release`].
    #[inline]
    pub fn load_acquire(self, into: Span<'_>) {
        match (self.atomics::<AtomicU64>(), into.atomics::<AtomicU64>()) {
            // One word needs no call.
            (Some([from]), Some([to])) => to.store(from.load(Relaxed), Relaxed),
            _ => into.copy_from(self),
        }
        fence(Acquire);
    }

    /// Starts bringing the byte at `offset` to this core, for writing.
    #[inline(always)]
    pub fn prefetch(self, offset: usize) {
        let _address = self.start.wrapping_add(offset);
        // SAFETY: a prefetch is only a hint, at any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
        }
        // SAFETY: as above.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags));
        }
    }

    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The first eight bytes as an atomic word, if they are aligned.
    #[inline]
    pub fn word(self) -> Option<&'a AtomicU64> {
        self.atomics()?.first()
    }

    /// The span as atomic words, if it is aligned and a whole number of them.
    #[inline]
    pub fn atomics<A: AtomicWord>(self) -> Option<&'a [A]> {
        let start = self.start.cast::<A>();
        (start.is_aligned() && self.len.is_multiple_of(size_of::<A>())).then(|| {
            // SAFETY: the bytes are live, writable and aligned, and any bits are a valid `A`.
            unsafe { std::slice::from_raw_parts(start, self.len / size_of::<A>()) }
        })
    }
}

/// # Safety
/// Any bits are a valid value, and others may change them behind a shared reference.
pub(crate) unsafe trait AtomicWord {}
// SAFETY: an atomic integer.
unsafe impl AtomicWord for AtomicU8 {}
// SAFETY: an atomic integer.
unsafe impl AtomicWord for AtomicU16 {}
// SAFETY: an atomic integer.
unsafe impl AtomicWord for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl AtomicWord for AtomicU64 {}

/// A vector that an operation owns. Its elements are out of reach until it is given back.
pub(crate) struct OwnedBuffer<T> {
    elements: Vec<T>,
    base: NonNull<u8>,
}

// SAFETY: `base` points into `elements`, which this value owns; `Pod` data belongs to no thread.
unsafe impl<T: Pod> Send for OwnedBuffer<T> {}
// SAFETY: a shared reference only gives out the address.
unsafe impl<T: Pod> Sync for OwnedBuffer<T> {}

// SAFETY: the vector is neither resized nor borrowed while this value lives, and takes any bits.
unsafe impl<T: Pod> Memory for OwnedBuffer<T> {
    fn base(&self) -> NonNull<u8> {
        self.base
    }

    fn size(&self) -> usize {
        self.elements.len() * size_of::<T>()
    }
}

impl<T: Pod> OwnedBuffer<T> {
    pub fn share(mut elements: Vec<T>) -> Arc<dyn Buffer> {
        let base = NonNull::new(elements.as_mut_ptr().cast()).expect("a vector is never null");
        Arc::new(Self { elements, base })
    }

    /// The vector, if `buffer` is the last handle on one.
    pub fn into_vec(buffer: Arc<dyn Buffer>) -> Option<Vec<T>> {
        let owned = (buffer as Arc<dyn Any + Send + Sync>)
            .downcast::<Self>()
            .ok()?;
        Some(Arc::into_inner(owned)?.elements)
    }
}
