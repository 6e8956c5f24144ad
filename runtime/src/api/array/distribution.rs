//! Which member holds which element of an array.

use std::iter::StepBy;
use std::ops::Range;

/// How an [`Array`](crate::Array)'s elements are dealt to a team's members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// In runs of the length divided by the team's size, rounded up. The last are short or empty.
    Block,
    /// One at a time, in turn.
    Cyclic,
}

/// A distribution of `len` elements over `size` members.
#[derive(Clone, Copy)]
pub(super) struct IndexMap {
    distribution: Distribution,
    len: usize,
    size: usize,
    divisor: usize,
    /// 2⁶³ over the divisor, rounded up.
    reciprocal: u64,
}

impl IndexMap {
    pub fn new(distribution: Distribution, len: usize, size: usize) -> Self {
        let divisor = match distribution {
            Distribution::Block => len.div_ceil(size).max(1),
            Distribution::Cyclic => size,
        };
        let reciprocal = (1_u64 << 63).div_ceil(divisor as u64);
        Self {
            distribution,
            len,
            size,
            divisor,
            reciprocal,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether an index may need over 31 bits.
    pub fn is_wide(&self) -> bool {
        self.len > 1 << 31
    }

    pub fn is_cyclic(&self) -> bool {
        self.distribution == Distribution::Cyclic
    }

    /// The member and the offset there. The constants must be what the map says of itself.
    #[inline(always)]
    pub fn locate_as<const IS_WIDE: bool, const IS_CYCLIC: bool>(
        &self,
        index: usize,
    ) -> (usize, usize) {
        // With both under 2³² the error stays below one part in the divisor, so this is exact.
        let quotient = match IS_WIDE {
            true => index / self.divisor,
            false => (((2 * index) as u128 * u128::from(self.reciprocal)) >> 64) as usize,
        };
        let remainder = index - quotient * self.divisor;
        if IS_CYCLIC {
            (remainder, quotient)
        } else {
            (quotient, remainder)
        }
    }

    pub fn locate(&self, index: usize) -> (usize, usize) {
        match self.is_cyclic() {
            true => self.locate_as::<true, true>(index),
            false => self.locate_as::<true, false>(index),
        }
    }

    pub fn indexes(&self, rank: usize) -> StepBy<Range<usize>> {
        let start_of = |rank: usize| rank.saturating_mul(self.divisor).min(self.len);
        match self.is_cyclic() {
            true => (rank..self.len).step_by(self.size),
            false => (start_of(rank)..start_of(rank + 1)).step_by(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_division_is_exact_and_agrees_with_the_lists_of_indexes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let longest = 1 << random.u32(..=31);
            let (len, size) = (
                random.usize(longest / 2 + 1..=longest),
                random.usize(1..2000),
            );
            let [block, cyclic] =
                [Distribution::Block, Distribution::Cyclic].map(|it| IndexMap::new(it, len, size));
            for index in [0, len - 1, random.usize(..len), block.divisor - 1] {
                assert_eq!(block.locate_as::<false, false>(index), block.locate(index));
                assert_eq!(cyclic.locate_as::<false, true>(index), cyclic.locate(index));
                for map in [block, cyclic] {
                    let (rank, offset) = map.locate(index);
                    assert!(rank < size && map.indexes(rank).nth(offset) == Some(index));
                }
            }
        }
    }
}
