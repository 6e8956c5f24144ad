//! Puts and gets.

use std::fmt;
use std::ops::Range;

use crate::engine::{Core, Held, Outcome, Pieces, Started, Supply};
use crate::memory::Loan;
use crate::op::Convert;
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
    pub(crate) segment: &'a Segment<T>,
    pub(crate) rank: usize,
}

impl<T: Pod> Remote<'_, T> {
    /// Writes `data` from `offset` on.
    #[inline]
    pub fn put(self, offset: usize, data: &[T]) -> Op<()> {
        let start = || {
            let offset = self.segment.locate(offset, data.len())?;
            self.segment
                .memory
                .put_run(self.rank, offset, bytemuck::cast_slice(data))
        };
        Op::unit(self.core(), start())
    }

    /// Writes `data` from `offset` on, and gives it back. After a failure it is lost.
    pub fn put_owned(self, offset: usize, data: Vec<T>) -> Op<Vec<T>> {
        let (run, loan) = (self.run(offset, data.len()), Loan::lend(data));
        let started = run.map_err(Box::new).and_then(|run| {
            self.segment
                .memory
                .put(self.rank, run, Supply::Held(Held::Loan(&loan)))
        });
        Op::new(self.core(), started, vector, || {
            vector(Outcome::Buffer(loan)).expect("nothing else holds it")
        })
    }

    /// Writes the elements `range` of this rank's part of `source`, from `offset` on. They should not
    /// change until the put has ended.
    #[inline]
    pub fn put_from(self, offset: usize, source: &Segment<T>, range: Range<usize>) -> Op<()> {
        let start = || {
            let supply = Supply::Held(self.held(source, &range)?);
            self.segment
                .memory
                .put(self.rank, self.run(offset, range.len())?, supply)
        };
        Op::unit(self.core(), start())
    }

    /// Writes `data`, run after run, to the places that `layout` names.
    pub fn put_strided(self, layout: Strided, data: &[T]) -> Op<()> {
        self.put_pieces(layout.pieces(self.segment), data)
    }

    /// Writes each element of `data` at the matching index.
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
    pub fn put_signal(
        self,
        offset: usize,
        data: &[T],
        signals: &Segment<u64>,
        index: usize,
    ) -> Op<()> {
        let start = || {
            let offset = self.segment.locate(offset, data.len())?;
            let signal = (
                signals.of(self.core())?,
                signals.locate(index, 1).map(|_| index)?,
            );
            self.segment
                .memory
                .put_signal(self.rank, offset, bytemuck::cast_slice(data), signal)
        };
        Op::unit(self.core(), start())
    }

    /// Reads `count` elements from `offset` on.
    pub fn get(self, offset: usize, count: usize) -> Op<Vec<T>> {
        self.get_pieces(self.run(offset, count), None, vector)
    }

    /// Reads one element.
    #[inline]
    pub fn get_one(self, offset: usize) -> Op<T> {
        let memory = &self.segment.memory;
        if size_of::<T>() > 8 || !memory.has_word_path(self.rank) {
            return self.get_pieces(self.run(offset, 1), None, |outcome| Ok(vector(outcome)?[0]));
        }
        let mut value = T::zeroed();
        let located = self.segment.locate(offset, 1);
        let started = located.map_err(Box::new).and_then(|offset| {
            memory.get_word(self.rank, offset, bytemuck::bytes_of_mut(&mut value))
        });
        let convert = |outcome: Outcome| {
            Ok(bytemuck::pod_read_unaligned(
                &outcome.word()[..size_of::<T>()],
            ))
        };
        Op::new(self.core(), started, convert, || value)
    }

    /// Fills `buffer` from `offset` on, and gives it back. After a failure it is lost.
    pub fn get_into(self, offset: usize, buffer: Vec<T>) -> Op<Vec<T>> {
        self.get_pieces(self.run(offset, buffer.len()), Some(buffer), vector)
    }

    /// Fills the elements `range` of this rank's part of `target`, reading from `offset` on.
    #[inline]
    pub fn get_to(self, offset: usize, target: &Segment<T>, range: Range<usize>) -> Op<()> {
        let start = || {
            self.segment.memory.get(
                self.rank,
                self.run(offset, range.len())?,
                self.held(target, &range)?,
            )
        };
        Op::unit(self.core(), start())
    }

    /// Reads the places that `layout` names, run after run.
    pub fn get_strided(self, layout: Strided) -> Op<Vec<T>> {
        self.get_pieces(layout.pieces(self.segment), None, vector)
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
    pub fn get_strided_into(self, layout: Strided, buffer: Vec<T>) -> Op<Vec<T>> {
        let pieces = layout.pieces(self.segment);
        let pieces = pieces.and_then(|pieces| matching(pieces, &buffer));
        self.get_pieces(pieces, Some(buffer), vector)
    }

    /// Reads the element at each index.
    pub fn get_indexed(self, indexes: &[usize]) -> Op<Vec<T>> {
        self.get_pieces(self.scattered(indexes), None, vector)
    }

    #[inline]
    pub(crate) fn core(self) -> &'static Core {
        self.segment.memory.core
    }

    #[inline]
    fn run(self, offset: usize, count: usize) -> Result<Pieces<impl Iterator<Item = usize>>> {
        Ok(Pieces::one(
            self.segment.locate(offset, count)?,
            count * size_of::<T>(),
        ))
    }

    fn scattered(self, indexes: &[usize]) -> Result<Pieces<impl Iterator<Item = usize>>> {
        indexes
            .iter()
            .try_for_each(|&index| self.segment.locate(index, 1).map(drop))?;
        let offsets = indexes.iter().map(|index| index * size_of::<T>());
        Ok(Pieces {
            offsets,
            count: indexes.len(),
            len: size_of::<T>(),
        })
    }

    #[inline]
    fn held<'b>(self, segment: &'b Segment<T>, range: &Range<usize>) -> Result<Held<'b>> {
        if range.start > range.end {
            return Err(Error::Invalid(format!(
                "the range {range:?} ends before it starts"
            )));
        }
        Ok(Held::Segment(
            segment.of(self.core())?,
            segment.locate(range.start, range.len())?,
        ))
    }

    #[inline]
    fn put_pieces(self, pieces: Result<Pieces<impl Iterator<Item = usize>>>, data: &[T]) -> Op<()> {
        let start = |pieces: Pieces<_>| -> Started {
            self.segment.memory.put(
                self.rank,
                matching(pieces, data)?,
                Supply::Borrowed(bytemuck::cast_slice(data)),
            )
        };
        Op::unit(self.core(), pieces.map_err(Box::new).and_then(start))
    }

    fn get_pieces<R>(
        self,
        pieces: Result<Pieces<impl Iterator<Item = usize>>>,
        buffer: Option<Vec<T>>,
        convert: Convert<R>,
    ) -> Op<R> {
        let pieces = match pieces {
            Ok(pieces) => pieces,
            Err(error) => return Op::failed(self.core(), error),
        };
        let count = pieces.count * pieces.len / size_of::<T>();
        let loan = Loan::lend(buffer.unwrap_or_else(|| bytemuck::zeroed_vec(count)));
        let started = self
            .segment
            .memory
            .get(self.rank, pieces, Held::Loan(&loan));
        Op::new(self.core(), started, convert, || {
            convert(Outcome::Buffer(loan)).expect("nothing else holds it")
        })
    }
}

/// The pieces, if they have exactly one place for each of `elements`.
#[inline]
fn matching<T, I>(pieces: Pieces<I>, elements: &[T]) -> Result<Pieces<I>> {
    let (places, given) = (pieces.count * pieces.len / size_of::<T>(), elements.len());
    if places != given {
        return Err(Error::Invalid(format!(
            "{given} elements were given for {places} places"
        )));
    }
    Ok(pieces)
}

/// The vector that an operation had on loan.
fn vector<T: Pod>(outcome: Outcome) -> Result<Vec<T>> {
    let taken = match outcome {
        Outcome::Buffer(loan) => Loan::take_back(loan),
        _ => None,
    };
    taken.ok_or_else(|| {
        Error::Network("an operation ended while the provider still had its buffer".into())
    })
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
