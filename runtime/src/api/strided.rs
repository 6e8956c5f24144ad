//! Places in a segment that repeat at regular steps.

use crate::segments::Pieces;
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
pub struct Strided {
    offset: usize,
    run: usize,
    /// Counts and strides, innermost first.
    dimensions: Vec<(usize, usize)>,
}

impl Strided {
    /// One run of `len` elements from `offset` on.
    pub fn new(offset: usize, len: usize) -> Self {
        Self {
            offset,
            run: len,
            dimensions: Vec::new(),
        }
    }

    /// All of the places so far, `count` times, each time `stride` elements after the last.
    #[must_use]
    pub fn repeat(mut self, count: usize, stride: usize) -> Self {
        match self.run.checked_mul(count) {
            // Runs that touch make one longer run, which travels better.
            Some(run) if self.dimensions.is_empty() && stride == self.run => self.run = run,
            _ => self.dimensions.push((count, stride)),
        }
        self
    }

    pub(crate) fn pieces<T: Pod>(
        self,
        segment: &Segment<T>,
    ) -> Result<Pieces<impl Iterator<Item = usize> + use<T>>> {
        let (run, dimensions) = (self.run, self.dimensions);
        let counts = dimensions.iter().map(|&(count, _)| count);
        let count = counts.fold(usize::from(run > 0), usize::saturating_mul);
        let reach = |end: usize, &(count, stride): &(usize, usize)| {
            end.saturating_add((count - 1).saturating_mul(stride))
        };
        let (run, extent) = match count {
            0 => (0, 0),
            _ => (run, dimensions.iter().fold(run, reach)),
        };
        let start = segment.locate(self.offset, extent)?;
        // Only runs that overlap can get this far with more.
        let elements = count.saturating_mul(run);
        error::check_size("elements in a strided transfer", elements, segment.len())?;
        let offsets = (0..count).map(move |nth| {
            let step = |(place, rest), &(count, stride): &(usize, usize)| {
                (place + rest % count * stride, rest / count)
            };
            start + dimensions.iter().fold((0, nth), step).0 * size_of::<T>()
        });
        Ok(Pieces {
            offsets,
            count,
            len: run * size_of::<T>(),
        })
    }
}
