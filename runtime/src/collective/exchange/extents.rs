//! The parts of a buffer that one stream carries, end to end.

use std::ops::Range;

#[derive(Clone, Default)]
pub(crate) struct Extents {
    /// Each with its position in the stream.
    ranges: Vec<(usize, Range<usize>)>,
    len: usize,
}

impl Extents {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn mean_len(&self) -> usize {
        self.len / self.ranges.len().max(1)
    }

    /// Where `len` bytes of the stream are in the buffer, from `position` on.
    pub fn locate(&self, position: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
        let first = (self.ranges).partition_point(|(at, range)| at + range.len() <= position);
        let rest = self.ranges[first..].iter();
        (rest.take_while(move |(at, _)| *at < position + len)).map(move |(at, range)| {
            let end = range.len().min(position + len - at);
            range.start + position.saturating_sub(*at)..range.start + end
        })
    }
}

impl FromIterator<Range<usize>> for Extents {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut all = Self::default();
        for range in ranges.into_iter().filter(|it| !it.is_empty()) {
            let (position, len) = (all.len, range.len());
            match all.ranges.last_mut() {
                Some((_, last)) if last.end == range.start => last.end = range.end,
                _ => all.ranges.push((position, range)),
            }
            all.len += len;
        }
        all
    }
}

impl From<Range<usize>> for Extents {
    fn from(range: Range<usize>) -> Self {
        std::iter::once(range).collect()
    }
}
