//! Which parts of the symmetric heap are in use.
//!
//! The same calls give the same offsets on every PE. The records are kept outside the heap, where no stray put can reach them.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks are whole cache lines, so that updates to neighbours do not slow each other.
pub const GRAIN: usize = 64;

/// Best fit, and free neighbours are joined.
#[derive(Default)]
pub struct Allocator {
    /// The length of each block, by its offset.
    used: BTreeMap<usize, usize>,
    free: BTreeMap<usize, usize>,
    /// The length and offset of each free block.
    by_len: BTreeSet<(usize, usize)>,
    high_water: usize,
}

impl Allocator {
    /// `len` is a multiple of [`GRAIN`].
    pub fn new(len: usize) -> Self {
        let mut allocator = Self::default();
        allocator.add_free(0, len);
        allocator
    }

    pub fn in_use(&self) -> usize {
        self.used.values().sum()
    }

    /// No block has ever reached past this offset.
    pub fn high_water(&self) -> usize {
        self.high_water
    }

    pub fn len_of(&self, offset: usize) -> Option<usize> {
        self.used.get(&offset).copied()
    }

    /// `size` is not 0, and `alignment` is a power of two.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Option<usize> {
        let len = size.checked_next_multiple_of(GRAIN)?;
        let fits = |&(room, start): &(usize, usize)| {
            let offset = start.next_multiple_of(alignment);
            (offset - start <= room - len).then_some(offset)
        };
        let offset = self.by_len.range((len, 0)..).find_map(fits)?;
        self.take(offset, len);
        Some(offset)
    }

    pub fn release(&mut self, offset: usize) {
        let Some(len) = self.used.remove(&offset) else {
            return;
        };
        let before = self
            .free
            .range(..offset)
            .next_back()
            .filter(|(start, len)| *start + *len == offset);
        let start = before.map_or(offset, |(start, _)| *start);
        let end = offset + len + self.remove_free(offset + len);
        self.remove_free(start);
        self.add_free(start, end - start);
    }

    /// Gives a block `size` bytes, in place if it can, and returns its offset. The new block may overlap the old.
    /// Without room it changes nothing.
    pub fn resize(&mut self, offset: usize, size: usize) -> Option<usize> {
        let (old, len) = (self.len_of(offset)?, size.checked_next_multiple_of(GRAIN)?);
        let stays = len <= old + self.free.get(&(offset + old)).unwrap_or(&0);
        self.release(offset);
        let moved = if stays {
            None
        } else {
            self.allocate(len, GRAIN)
        };
        if moved.is_none() {
            self.take(offset, if stays { len } else { old });
        }
        moved.or(stays.then_some(offset))
    }

    /// The range lies within one free block.
    fn take(&mut self, offset: usize, len: usize) {
        let (&start, &room) = self.free.range(..=offset).next_back().expect("it is free");
        self.remove_free(start);
        self.add_free(start, offset - start);
        self.add_free(offset + len, start + room - (offset + len));
        self.used.insert(offset, len);
        self.high_water = self.high_water.max(offset + len);
    }

    fn add_free(&mut self, offset: usize, len: usize) {
        if len > 0 {
            self.free.insert(offset, len);
            self.by_len.insert((len, offset));
        }
    }

    /// Gives its length, or 0 if no free block starts there.
    fn remove_free(&mut self, offset: usize) -> usize {
        let len = self.free.remove(&offset).unwrap_or(0);
        self.by_len.remove(&(len, offset));
        len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_memory_comes_back() {
        const LEN: usize = 1 << 16;
        for seed in 0..20 {
            let (mut random, mut allocator) = (fastrand::Rng::with_seed(seed), Allocator::new(LEN));
            let mut live = BTreeMap::new();
            for _ in 0..500 {
                let (size, alignment) = (random.usize(1..LEN / 8), 1 << random.u8(..12));
                match (random.u8(..3), random.choice(live.keys().copied())) {
                    (0, Some(offset)) => {
                        live.remove(&offset);
                        allocator.release(offset);
                    }
                    (1, Some(offset)) => {
                        let resized = allocator.resize(offset, size);
                        assert!(size > live[&offset] || resized == Some(offset));
                        if let Some(new) = resized {
                            live.remove(&offset);
                            live.insert(new, size);
                        }
                    }
                    _ => {
                        if let Some(offset) = allocator.allocate(size, alignment) {
                            assert!(offset % alignment == 0 && live.insert(offset, size).is_none());
                        }
                    }
                }
                let end = live
                    .iter()
                    .try_fold(0, |end, (&at, size)| (end <= at).then_some(at + size));
                assert!(end.is_some_and(|end| end <= LEN), "seed {seed}");
            }
            live.keys().for_each(|&offset| allocator.release(offset));
            assert_eq!(allocator.allocate(usize::MAX, 1), None);
            assert_eq!(allocator.allocate(LEN, 1), Some(0));
        }
    }
}
