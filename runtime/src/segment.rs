//! Typed symmetric memory, and this rank's own part of it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use farside_common::Memory;

use crate::engine::{Core, Symmetric};
use crate::memory::Span;
use crate::{Error, Job, Op, Pod, Remote, Result};
use farside_common::error;

/// Segments start on a page, and no page is smaller.
const ALIGNMENT: usize = 4096;

impl Job {
    /// Makes an array of `len` zeroed elements on every rank. It is collective, and every rank gives
    /// the same length and type.
    pub fn alloc<T: Pod>(&self, len: usize) -> Op<Segment<T>> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        self.collectively(|core, done| {
            core.allocate(len, size_of::<T>(), move |memory| {
                done(memory.map(Segment::new))
            });
        })
    }

    /// The bytes that [`Builder::segment`](crate::Builder::segment) asked for, if it was called.
    pub fn segment(&self) -> Option<&Segment<u8>> {
        self.state().map(|FirstSegment(bytes)| bytes)
    }
}

/// Kept among the job's states, under a type that no program can name.
pub(crate) struct FirstSegment(Segment<u8>);

impl FirstSegment {
    pub fn new(memory: Symmetric) -> Self {
        Self(Segment::new(memory))
    }
}

/// An array that exists on every rank, and that any rank can read and write. From [`Job::alloc`].
///
/// Offsets and lengths count elements. Clones are cheap and name the same memory, which stays until
/// it is [released](Self::release) or the job finishes.
///
/// Peers may write at any moment, so safe code gets copies, never a slice. A read that races with a
/// write may see part of it. Order them by completion, a barrier or a signal.
///
/// ```compile_fail,E0277
/// # let job = farside::Job::builder().start().unwrap();
/// job.alloc::<bool>(1); // a peer could write bits that are no `bool`
/// ```
pub struct Segment<T> {
    pub(crate) memory: Arc<Symmetric>,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Segment<T> {
    fn new(memory: Symmetric) -> Self {
        Self {
            memory: Arc::new(memory),
            element: PhantomData,
        }
    }

    /// How many elements each rank has.
    #[inline]
    pub fn len(&self) -> usize {
        self.memory.len
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part on `rank`, which may be this one.
    #[inline]
    pub fn at(&self, rank: usize) -> Remote<'_, T> {
        Remote {
            segment: self,
            rank,
        }
    }

    /// Copies from this rank's part, starting at `offset`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [T]) -> Result<()> {
        let source = self.own(offset, into.len())?;
        Span::from(bytemuck::cast_slice_mut(into)).copy_from(source);
        Ok(())
    }

    /// Copies into this rank's part, starting at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.own(offset, data.len())?
            .copy_from(bytemuck::cast_slice(data));
        Ok(())
    }

    /// The start of this rank's part, valid for as long as a clone of this segment lives.
    ///
    /// A slice made from it is sound only while nothing else can write there, and a mutable one only
    /// while nothing else can read there either: no peer, operation or other thread.
    pub fn as_ptr(&self) -> *mut T {
        self.memory.own.mapping.base().as_ptr().cast()
    }

    /// Gives the memory back. It is collective, and [quiesces](Job::quiesce) first.
    ///
    /// Clones then give [`Error::Released`], and the pages go with the last of them.
    pub fn release(self) -> Op<()> {
        Job {
            core: self.memory.core,
        }
        .collectively(|_, done| self.memory.release(done))
    }

    #[inline]
    fn own(&self, offset: usize, count: usize) -> Result<Span<'_>> {
        let offset = self.locate(offset, count)?;
        Ok(self.memory.own.span().part(offset, count * size_of::<T>()))
    }

    /// The offset in bytes of `count` elements at `offset`, if they are there.
    #[inline]
    pub(crate) fn locate(&self, offset: usize, count: usize) -> Result<usize> {
        let len = self.len();
        if offset > len || count > len - offset {
            return Err(error::out_of_range(offset, count, len));
        }
        self.memory.own.check().map(|()| offset * size_of::<T>())
    }

    /// The memory, if it belongs to the job of `core`.
    #[inline]
    pub(crate) fn of(&self, core: &Core) -> Result<&Symmetric> {
        match std::ptr::eq(self.memory.core, core) {
            true => Ok(&self.memory),
            false => Err(Error::Invalid("the segment belongs to another job".into())),
        }
    }
}

impl Segment<u64> {
    /// Ends, with the word's value, once [`Remote::put_signal`] has raised this rank's word at
    /// `index` to `at_least`. The data of those puts is in place by then. It fails if any rank does.
    ///
    /// Other ways of changing the word do not end the wait.
    pub fn signalled(&self, index: usize, at_least: u64) -> Op<u64> {
        let started = self
            .locate(index, 1)
            .and_then(|_| self.memory.signalled(index, at_least));
        started.unwrap_or_else(|error| Op::failed(self.memory.core, error))
    }
}

impl<T> Clone for Segment<T> {
    fn clone(&self) -> Self {
        Self {
            memory: self.memory.clone(),
            element: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment")
            .field("len", &self.memory.len)
            .finish_non_exhaustive()
    }
}
