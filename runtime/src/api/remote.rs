//! Puts and gets.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::op::Convert;
use crate::lane::{Output, Started};
use crate::memory::OwnedBuffer;
use crate::progress::Progress;
use crate::runtime::Runtime;
use crate::segments::{Pieces, Pinned, PutSource, SymmetricSegment};
use crate::{Error, Op, Pod, Result, Segment, Strided};

/// One rank's part of a [`Segment`]. From [`Segment::at`].
///
/// A put that has ended is visible to everyone. The target need not poll for either a put or a get.
/// A borrowed slice is copied before the call returns; the forms that take a `Vec` or a segment copy
/// nothing that the transport does not.
///
/// ```
/// # let job = farside::Job::builder().start()?;
/// let grid = job.alloc::<f64>(1000).wait()?;
/// let next = grid.at((job.rank() + 1) % job.size());
///
/// let buffer = next.put_owned(0, vec![1.5; 1000]).wait()?; // the vector comes back
/// let buffer = next.get_into(0, buffer).wait()?;
/// assert_eq!(buffer[999], 1.5);
/// assert!(next.get(990, 11).wait().is_err());
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Remote<'a, T> {
    segment: &'a Segment<T>,
    rank: usize,
}

impl<'a, T: Pod> Remote<'a, T> {
    pub(super) fn new(segment: &'a Segment<T>, rank: usize) -> Self {
        Self { segment, rank }
    }

    /// How many elements it has: none if that rank has no part.
    pub fn len(self) -> usize {
        let ((runtime, memory), rank) = (self.segment.parts(), self.rank);
        let has_part = runtime
            .topology()
            .check_rank(rank)
            .and_then(|()| memory.check_member(rank));
        has_part.map_or(0, |()| memory.len_at(rank))
    }

    /// Whether that is none.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Its start, if this process can load and store there: on this rank, and on those that share
    /// memory with it, unless the segment was [registered](crate::Team::register).
    ///
    /// The rules of [`Segment::as_ptr`] apply.
    pub fn as_ptr(self) -> Result<Option<*mut T>> {
        let (memory, _, rank) = self.target();
        self.locate(0, 0)?;
        Ok(memory.local_part(rank)?.map(|part| part.as_ptr().cast()))
    }

    /// Writes `data` from `offset` on.
    #[inline]
    #[track_caller]
    pub fn put(self, offset: usize, data: &[T]) -> Op<()> {
        let (memory, lanes, rank) = self.target();
        let started = match self.locate(offset, data.len()) {
            Ok(offset) => memory.put_run(lanes, rank, offset, bytemuck::cast_slice(data)),
            Err(error) => Err(error.into()),
        };
        Op::unit(self.runtime(), started)
    }

    /// Writes `data` from `offset` on, and gives it back. After a failure it is lost.
    #[track_caller]
    pub fn put_owned(self, offset: usize, data: Vec<T>) -> Op<Vec<T>> {
        let (run, owned) = (self.run(offset, data.len()), OwnedBuffer::share(data));
        let started = self.start_put(run, PutSource::Pinned(Pinned::Owned(&owned)));
        Op::new(self.runtime(), started, vector, || {
            vector(Output::Buffer(owned)).expect("nothing else holds it")
        })
    }

    /// Writes the elements `range` of this rank's part of `source`, from `offset` on. They should not
    /// change until the put has ended.
    #[inline]
    #[track_caller]
    pub fn put_from(self, offset: usize, source: &Segment<T>, range: Range<usize>) -> Op<()> {
        let started = match self.pinned(source, &range) {
            Ok(source) => self.start_put(self.run(offset, range.len()), PutSource::Pinned(source)),
            Err(error) => Err(error.into()),
        };
        Op::unit(self.runtime(), started)
    }

    /// Writes `data`, run after run, to the places that `layout` names.
    #[track_caller]
    pub fn put_strided(self, layout: Strided, data: &[T]) -> Op<()> {
        self.put_pieces(self.pieces(layout), data)
    }

    /// Writes each element of `data` at the matching index.
    #[track_caller]
    pub fn put_indexed(self, indexes: &[usize], data: &[T]) -> Op<()> {
        self.put_pieces(self.scattered(indexes), data)
    }

    /// Writes `data` from `offset` on, and then adds 1 to the same rank's word `index` of `signals`,
    /// which ends a wait in [`Segment::signalled`] there.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let (halo, arrived) = (job.alloc::<f32>(2).wait()?, job.alloc::<u64>(1).wait()?);
    /// let sent = halo.at((job.rank() + 1) % job.size()).put_signal(0, &[1.0, 2.0], &arrived, 0);
    ///
    /// arrived.signalled(0, 1).wait()?;
    /// let mut edge = [0.0; 2];
    /// halo.read(0, &mut edge)?;
    /// assert_eq!(edge, [1.0, 2.0]);
    /// sent.wait()?;
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn put_signal(
        self,
        offset: usize,
        data: &[T],
        signals: &Segment<u64>,
        index: usize,
    ) -> Op<()> {
        let ((memory, lanes, rank), bytes) = (self.target(), bytemuck::cast_slice(data));
        let offset = self.locate(offset, data.len());
        let started = match offset
            .and_then(|it| Ok((it, signals.locate_in((self.runtime(), rank), index, 1)?)))
        {
            Ok((offset, (signals, _))) => {
                memory.put_signal(lanes, (rank, offset), bytes, (signals, index))
            }
            Err(error) => Err(error.into()),
        };
        Op::unit(self.runtime(), started)
    }

    /// Reads `count` elements from `offset` on.
    #[track_caller]
    pub fn get(self, offset: usize, count: usize) -> Op<Vec<T>> {
        self.get_pieces(self.run(offset, count), None, vector)
    }

    /// Reads one element.
    #[inline]
    #[track_caller]
    pub fn get_one(self, offset: usize) -> Op<T> {
        let (memory, lanes, rank) = self.target();
        if size_of::<T>() > 8 || !memory.has_word_path(rank) {
            return self.get_pieces(self.run(offset, 1), None, |output| Ok(vector(output)?[0]));
        }
        let mut value = T::zeroed();
        let started = match self.locate(offset, 1) {
            Ok(offset) => memory.get_word(lanes, rank, offset, bytemuck::bytes_of_mut(&mut value)),
            Err(error) => Err(error.into()),
        };
        let convert = |output: Output| {
            let bytes = &output.word()[..size_of::<T>()];
            Ok(bytemuck::pod_read_unaligned(bytes))
        };
        Op::new(self.runtime(), started, convert, || value)
    }

    /// Fills `buffer` from `offset` on, and gives it back. After a failure it is lost.
    #[track_caller]
    pub fn get_into(self, offset: usize, buffer: Vec<T>) -> Op<Vec<T>> {
        self.get_pieces(self.run(offset, buffer.len()), Some(buffer), vector)
    }

    /// Fills the elements `range` of this rank's part of `target`, reading from `offset` on.
    ///
    /// After [`Error::Unreachable`] the data may still arrive, so do not use that range again.
    #[inline]
    #[track_caller]
    pub fn get_to(self, offset: usize, target: &Segment<T>, range: Range<usize>) -> Op<()> {
        let run = self.run(offset, range.len());
        let started = match run.and_then(|run| Ok((run, self.pinned(target, &range)?))) {
            Ok((run, target)) => self.start_get(run, target),
            Err(error) => Err(error.into()),
        };
        Op::unit(self.runtime(), started)
    }

    /// Reads the places that `layout` names, run after run.
    #[track_caller]
    pub fn get_strided(self, layout: Strided) -> Op<Vec<T>> {
        self.get_pieces(self.pieces(layout), None, vector)
    }

    /// Fills `buffer` from the places that `layout` names, and gives it back. It must have an
    /// element for each place. After a failure it is lost.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let matrix = job.alloc::<u8>(2 * 3).wait()?;
    /// matrix.write(0, b"abcdef")?;
    /// let (mine, column) = (matrix.at(job.rank()), farside::Strided::new(1, 1).repeat(2, 3));
    /// assert_eq!(mine.get_strided_into(column.clone(), vec![0; 2]).wait()?, b"be");
    /// assert!(mine.get_strided_into(column, vec![0; 3]).wait().is_err());
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn get_strided_into(self, layout: Strided, buffer: Vec<T>) -> Op<Vec<T>> {
        let pieces = self.pieces(layout);
        let pieces = pieces.and_then(|pieces| matching(pieces, &buffer));
        self.get_pieces(pieces, Some(buffer), vector)
    }

    /// Reads the element at each index.
    #[track_caller]
    pub fn get_indexed(self, indexes: &[usize]) -> Op<Vec<T>> {
        self.get_pieces(self.scattered(indexes), None, vector)
    }

    #[inline]
    pub(crate) fn runtime(self) -> &'static Runtime {
        self.segment.parts().0
    }

    #[inline]
    pub(super) fn target(self) -> (&'a SymmetricSegment, &'static Progress, usize) {
        let (runtime, memory) = self.segment.parts();
        (memory, runtime.progress(), self.rank)
    }

    #[inline(always)]
    pub(super) fn memory(self) -> &'a Arc<SymmetricSegment> {
        self.segment.memory()
    }

    /// The offset in bytes of `count` elements at `offset`, if this thread may reach them.
    #[inline(always)]
    pub(super) fn locate(self, offset: usize, count: usize) -> Result<usize> {
        let offset = self.segment.locate_at(self.rank, offset, count)?;
        self.runtime().check_access(self.rank).map(|()| offset)
    }

    #[inline]
    #[track_caller]
    fn start_put(
        self,
        pieces: Result<Pieces<impl Iterator<Item = usize>>>,
        source: PutSource<'_>,
    ) -> Started {
        let (pieces, (memory, lanes, rank)) = (pieces?, self.target());
        self.runtime().check_access(rank)?;
        memory.put(lanes, rank, pieces, source)
    }

    #[inline]
    #[track_caller]
    fn start_get(self, pieces: Pieces<impl Iterator<Item = usize>>, into: Pinned<'_>) -> Started {
        let (memory, lanes, rank) = self.target();
        self.runtime().check_access(rank)?;
        memory.get(lanes, rank, pieces, into)
    }

    #[inline]
    fn run(self, offset: usize, count: usize) -> Result<Pieces<impl Iterator<Item = usize>>> {
        let offset = self.segment.locate_at(self.rank, offset, count)?;
        Ok(Pieces::one(offset, count * size_of::<T>()))
    }

    pub(super) fn pieces(
        self,
        layout: Strided,
    ) -> Result<Pieces<impl Iterator<Item = usize> + use<T>>> {
        layout.pieces(self.segment, self.rank)
    }

    fn scattered(self, indexes: &[usize]) -> Result<Pieces<impl Iterator<Item = usize>>> {
        for &index in indexes {
            self.segment.locate_at(self.rank, index, 1)?;
        }
        Ok(Pieces {
            offsets: indexes.iter().map(|index| index * size_of::<T>()),
            count: indexes.len(),
            len: size_of::<T>(),
        })
    }

    #[inline]
    fn pinned<'b>(self, segment: &'b Segment<T>, range: &Range<usize>) -> Result<Pinned<'b>> {
        if range.start > range.end {
            let why = format!("the range {range:?} ends before it starts");
            return Err(Error::Invalid(why));
        }
        let (memory, offset) = segment.locate_in(
            (self.runtime(), self.runtime().topology().rank),
            range.start,
            range.len(),
        )?;
        Ok(Pinned::Segment(memory, offset))
    }

    #[inline]
    #[track_caller]
    fn put_pieces(self, pieces: Result<Pieces<impl Iterator<Item = usize>>>, data: &[T]) -> Op<()> {
        let pieces = pieces.and_then(|pieces| matching(pieces, data));
        let source = PutSource::Borrowed(bytemuck::cast_slice(data));
        Op::unit(self.runtime(), self.start_put(pieces, source))
    }

    #[track_caller]
    fn get_pieces<R>(
        self,
        pieces: Result<Pieces<impl Iterator<Item = usize>>>,
        buffer: Option<Vec<T>>,
        convert: Convert<R>,
    ) -> Op<R> {
        let pieces = match pieces {
            Ok(pieces) => pieces,
            Err(error) => return Op::failed(self.runtime(), error),
        };
        let count = pieces.count * pieces.len / size_of::<T>();
        let owned = OwnedBuffer::share(buffer.unwrap_or_else(|| bytemuck::zeroed_vec(count)));
        let started = self.start_get(pieces, Pinned::Owned(&owned));
        Op::new(self.runtime(), started, convert, || {
            convert(Output::Buffer(owned)).expect("nothing else holds it")
        })
    }
}

/// The pieces, if they have exactly one place for each of `elements`.
#[inline]
fn matching<T, I>(pieces: Pieces<I>, elements: &[T]) -> Result<Pieces<I>> {
    let (places, given) = (pieces.count * pieces.len / size_of::<T>(), elements.len());
    if places != given {
        let why = format!("the layout has {places} elements, and the buffer {given}");
        return Err(Error::Invalid(why));
    }
    Ok(pieces)
}

/// The vector that an operation owned.
fn vector<T: Pod>(output: Output) -> Result<Vec<T>> {
    let why = "an operation ended while the provider still had its buffer";
    let taken = match output {
        Output::Buffer(owned) => OwnedBuffer::into_vec(owned),
        _ => None,
    };
    taken.ok_or_else(|| Error::Network(why.into()))
}

impl<T> Clone for Remote<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<'_, T> {}

impl<T> fmt::Debug for Remote<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote")
            .field("segment", self.segment)
            .field("rank", &self.rank)
            .finish()
    }
}
