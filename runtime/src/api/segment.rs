//! Typed symmetric memory, and this rank's own part of it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::memory::{Memory, Span};
use crate::runtime::{Entered, Runtime};
use crate::segments::SymmetricSegment;
use crate::{Error, Job, Op, Pod, Remote, Result, error};

/// Segments start on a page, and no page is smaller.
const ALIGNMENT: usize = 4096;

impl Job {
    /// Makes an array of `len` zeroed elements on every rank. It is collective, and every rank gives
    /// the same length and type.
    pub fn alloc<T: Pod>(&self, len: usize) -> Op<Segment<T>> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        self.collectively(|runtime, done| {
            runtime.allocate((len, size_of::<T>()), move |memory| {
                done(memory.map(|memory| Segment::new(runtime, memory)))
            });
        })
    }

    /// The bytes that [`Builder::segment`](crate::Builder::segment) asked for, if it was called.
    pub fn segment(&self) -> Option<&Segment<u8>> {
        self.state().map(|FirstSegment(bytes)| bytes)
    }
}

/// Kept among the job's states, under a type that no program can name.
struct FirstSegment(Segment<u8>);

pub(super) fn keep_first(runtime: &'static Runtime, memory: SymmetricSegment) -> Result<()> {
    (runtime.states()).set(FirstSegment(Segment::new(runtime, memory)))
}

/// An array that exists on every rank, and that any rank can read and write. From [`Job::alloc`].
///
/// Offsets and lengths count elements. Clones are cheap and name the same memory, which stays until
/// it is [released](Self::release) or the job finishes.
///
/// Peers may write at any moment, so safe code gets copies, never a slice. A read that races with a
/// write may see part of it. Order them by completion, a barrier or a signal. A thread that reads a
/// flag also sees the writes and the completed puts that came before that flag was written.
///
/// ```compile_fail,E0277
/// # let job = farside::Job::builder().start().unwrap();
/// job.alloc::<bool>(1); // a peer could write bits that are no `bool`
/// ```
pub struct Segment<T> {
    runtime: &'static Runtime,
    memory: Arc<SymmetricSegment>,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Segment<T> {
    fn new(runtime: &'static Runtime, memory: SymmetricSegment) -> Self {
        Self {
            runtime,
            memory: Arc::new(memory),
            element: PhantomData,
        }
    }

    /// How many elements each rank has.
    #[inline]
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part on `rank`, which may be this one.
    #[inline]
    pub fn at(&self, rank: usize) -> Remote<'_, T> {
        Remote::new(self, rank)
    }

    /// Copies from this rank's part, starting at `offset`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [T]) -> Result<()> {
        let source = self.own(offset, into.len())?;
        source.load_acquire(bytemuck::cast_slice_mut(into).into());
        Ok(())
    }

    /// Copies into this rank's part, starting at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.own(offset, data.len())?
            .store_release(bytemuck::cast_slice(data));
        Ok(())
    }

    /// The start of this rank's part, valid for as long as a clone of this segment lives.
    ///
    /// A slice made from it is sound only while nothing else can write there, and a mutable one only
    /// while nothing else can read there either: no peer, operation or other thread.
    pub fn as_ptr(&self) -> *mut T {
        self.memory.region().mapping().base().as_ptr().cast()
    }

    /// Gives the memory back. It is collective, and [quiesces](Job::quiesce) first.
    ///
    /// Clones then give [`Error::Released`], and the pages go with the last of them.
    pub fn release(self) -> Op<()> {
        Job::new(self.runtime).collectively(|runtime, done| runtime.release(&self.memory, done))
    }

    #[inline]
    fn own(&self, offset: usize, count: usize) -> Result<Span<'_>> {
        let offset = self.locate(offset, count)?;
        let whole = self.memory.region().span();
        Ok(whole.part(offset, count * size_of::<T>()))
    }

    /// The offset in bytes of `count` elements at `offset`, if they are there.
    #[inline]
    pub(crate) fn locate(&self, offset: usize, count: usize) -> Result<usize> {
        let len = self.len();
        if offset > len || count > len - offset {
            return Err(error::out_of_range(offset, count, len));
        }
        self.memory.region().check()?;
        Ok(offset * size_of::<T>())
    }

    pub(crate) fn parts(&self) -> (&'static Runtime, &SymmetricSegment) {
        (self.runtime, &self.memory)
    }

    /// As [`locate`](Self::locate), with the memory, if it belongs to the job of `runtime`.
    #[inline]
    pub(super) fn locate_in(
        &self,
        runtime: &Runtime,
        offset: usize,
        count: usize,
    ) -> Result<(&SymmetricSegment, usize)> {
        match std::ptr::eq(self.runtime, runtime) {
            true => Ok((&self.memory, self.locate(offset, count)?)),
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
        let (runtime, signals) = (self.runtime, self.memory.signals());
        let checked = self.locate(index, 1).and_then(|_| runtime.check_caller());
        let entered = match checked.map(|()| signals.load(index)) {
            Ok(value) if value < at_least => {
                let wait = (index, at_least);
                Entered::Promised(signals.wait(runtime.progress(), runtime.failures(), wait))
            }
            ended => Entered::Ended(ended),
        };
        Op::entered(runtime, entered)
    }
}

impl<T> Clone for Segment<T> {
    fn clone(&self) -> Self {
        Self {
            runtime: self.runtime,
            memory: self.memory.clone(),
            element: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment")
            .field("len", &self.memory.len())
            .finish_non_exhaustive()
    }
}
