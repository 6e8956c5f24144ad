//! Places in a segment that repeat at regular steps.

use crate::segments::{Lattice, Pieces};
use crate::{Error, Pod, Result, Segment, error};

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

    /// In the part on `rank`.
    pub(crate) fn pieces<T: Pod>(
        self,
        segment: &Segment<T>,
        rank: usize,
    ) -> Result<Pieces<impl Iterator<Item = usize> + use<T>>> {
        segment.locate_at(rank, self.0.offset, self.0.extent())?;
        // Only runs that overlap can get this far with more.
        let (elements, len) = (self.0.elements(), segment.parts().1.len_at(rank));
        error::check_size("elements in a strided transfer", elements, len)?;
        Ok(Pieces {
            len: self.0.run.min(elements) * size_of::<T>(),
            count: self.0.count(),
            offsets: self.0.into_starts().map(|start| start * size_of::<T>()),
        })
    }

    /// The bytes at its places in `data`, run after run, if those are `count` elements.
    pub(super) fn pack<T: Pod>(self, data: &[T], count: usize) -> Result<Vec<u8>> {
        let (run, elements) = (self.0.run, self.0.elements());
        if !self.0.fits(data.len()) {
            return Err(error::out_of_range(
                self.0.offset,
                self.0.extent(),
                data.len(),
            ));
        }
        if elements != count {
            return Err(Error::Invalid(format!(
                "the source has {elements} elements, and the target {count}"
            )));
        }
        // With room for a header.
        let mut packed = Vec::with_capacity(count * size_of::<T>() + 64);
        for start in self.0.into_starts() {
            packed.extend_from_slice(bytemuck::cast_slice(&data[start..][..run]));
        }
        Ok(packed)
    }
}
