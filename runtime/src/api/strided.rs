//! Places in a segment that repeat at regular steps.

use crate::segments::{Lattice, Pieces};
use crate::{Pod, Result, Segment, error};

/// Runs of elements at regular steps: a column of a matrix, or a block or face of a grid.
///
/// ```
/// # let job = farside::Job::builder().start()?;
/// use farside::Strided;
///
/// let matrix = job.alloc::<u8>(3 * 4).wait()?; // three rows of four
/// matrix.write(0, b"abcdefghijkl")?;
/// let middle_columns = Strided::new(1, 2).repeat(3, 4);
/// assert_eq!(matrix.at(job.rank()).get_strided(middle_columns).wait()?, b"bcfgjk");
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided(Lattice);

impl Strided {
    /// One run of `len` elements from `offset` on.
    pub fn new(offset: usize, len: usize) -> Self {
        Self(Lattice {
            offset,
            run: len,
            dimensions: Vec::new(),
        })
    }

    /// All of the places so far, `count` times, each time `stride` elements after the last.
    #[must_use]
    pub fn repeat(mut self, count: usize, stride: usize) -> Self {
        let Lattice {
            run, dimensions, ..
        } = &mut self.0;
        match run.checked_mul(count) {
            // Runs that touch make one longer run, which travels better.
            Some(longer) if dimensions.is_empty() && stride == *run => *run = longer,
            _ => dimensions.push((count, stride)),
        }
        self
    }

    pub(super) fn into_lattice(self) -> Lattice {
        self.0
    }

    /// Whether it names places among `len` elements, and the bytes in a run if it does.
    fn check<T>(&self, len: usize) -> Result<usize> {
        if !self.0.fits(len) {
            return Err(error::out_of_range(self.0.offset, self.0.extent(), len));
        }
        // Only runs that overlap can get this far with more.
        error::check_size("elements in a strided transfer", self.0.elements(), len)?;
        Ok(self.0.run.min(self.0.elements()) * size_of::<T>())
    }

    /// In the part on `rank`.
    pub(crate) fn pieces<T: Pod>(
        self,
        segment: &Segment<T>,
        rank: usize,
    ) -> Result<Pieces<impl Iterator<Item = usize> + use<T>>> {
        segment.locate_at(rank, self.0.offset, self.0.extent())?;
        Ok(Pieces {
            len: self.check::<T>(segment.at(rank).len())?,
            count: self.0.count(),
            offsets: self.0.into_starts().map(|start| start * size_of::<T>()),
        })
    }

    /// The bytes at its places in `data`, run after run.
    pub(super) fn pack<T: Pod>(self, data: &[T]) -> Result<Vec<u8>> {
        let (len, run) = (self.check::<T>(data.len())?, self.0.run);
        // With room for a header.
        let mut packed = Vec::with_capacity(len * self.0.count() + 64);
        for start in self.0.into_starts() {
            packed.extend_from_slice(bytemuck::cast_slice(&data[start..][..run]));
        }
        Ok(packed)
    }
}
