//! Updates that a rank makes to its own part for another: batches of elements, and strided puts.
//!
//! Each travels as one message, whose payload ends with its header.

use std::borrow::Cow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use serde::{Deserialize, Serialize};

use super::Signals;
use crate::lane::{Lanes, Region};
use crate::memory::{Source, Span};

/// What a batch does at each of its offsets.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum BatchVerb {
    Store,
    AddIntegers,
    AddFloats,
    Gather,
}

/// Places in a part, in elements: runs that repeat along each of `dimensions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lattice {
    pub offset: usize,
    pub run: usize,
    /// Counts and strides, innermost first.
    pub dimensions: Vec<(usize, usize)>,
}

impl Lattice {
    /// How many runs there are.
    pub fn count(&self) -> usize {
        let counts = self.dimensions.iter().map(|&(count, _)| count);
        counts.fold(usize::from(self.run > 0), usize::saturating_mul)
    }

    pub fn elements(&self) -> usize {
        self.count().saturating_mul(self.run)
    }

    /// From the first place to the end of the last.
    pub fn extent(&self) -> usize {
        let reach = |end: usize, &(count, stride): &(usize, usize)| {
            end.saturating_add((count - 1).saturating_mul(stride))
        };
        match self.count() {
            0 => 0,
            _ => self.dimensions.iter().fold(self.run, reach),
        }
    }

    pub fn fits(&self, len: usize) -> bool {
        self.offset <= len && self.extent() <= len - self.offset
    }

    /// Where each run starts. It must [fit](Self::fits) some length.
    pub fn into_starts(self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(move |nth| {
            let step = |(place, rest), &(count, stride): &(usize, usize)| {
                (place + rest % count * stride, rest / count)
            };
            self.dimensions.iter().fold((self.offset, nth), step).0
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Update {
    /// The payload has `count` offsets, and then no value, one for all, or one for each.
    Batch {
        verb: BatchVerb,
        count: usize,
        is_wide: bool,
    },
    /// The payload has the elements. `signal` is a region's id, and a word's index.
    Strided {
        places: Lattice,
        signal: (u64, usize),
    },
}

impl Update {
    pub fn append_to(&self, payload: &mut Vec<u8>) {
        let start = payload.len();
        *payload =
            postcard::to_extend(self, std::mem::take(payload)).expect("numbers always serialise");
        payload.extend_from_slice(&((payload.len() - start) as u32).to_le_bytes());
    }

    /// The header and what is before it.
    pub fn split(payload: &[u8]) -> Option<(Self, &[u8])> {
        let (rest, len) = payload.split_last_chunk()?;
        let (data, header) =
            rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?);
        Some((postcard::from_bytes(header).ok()?, data))
    }
}

/// Stores `data` run by run, and then raises the word `index` of `signals`. `None` if they do not fit.
pub(crate) fn store_strided(
    lanes: &impl Lanes,
    (region, places): (&Region, Lattice),
    data: &[u8],
    (signals, index): (&Signals, usize),
) -> Option<()> {
    let (width, part) = (region.element(), region.span());
    let is_whole = places.elements().checked_mul(width) == Some(data.len());
    (is_whole && places.fits(Source::from(part).len() / width)).then_some(())?;
    let run = places.run.saturating_mul(width).max(1);
    for (start, piece) in places.into_starts().zip(data.chunks(run)) {
        part.part(start * width, run).store_release(piece);
    }
    if signals.region().signal(index.checked_mul(8)?)? {
        signals.wake(lanes, index);
    }
    Some(())
}

/// The elements in `bytes`, which are copied only if they are not aligned.
pub(crate) fn aligned<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    bytemuck::try_cast_slice(bytes).map_or_else(
        |_| Cow::Owned(bytemuck::pod_collect_to_vec(bytes)),
        Cow::Borrowed,
    )
}

/// An offset in a batch.
pub(crate) trait BatchOffset: Pod + Into<u64> {}
impl BatchOffset for u32 {}
impl BatchOffset for u64 {}

/// Carries a batch out, atomically with other batches, and gives what it has gathered. `None` if it
/// does not fit.
pub(crate) fn apply_batch<O: BatchOffset>(
    region: &Region,
    verb: BatchVerb,
    offsets: &[O],
    values: &[u8],
) -> Option<Vec<u8>> {
    use BatchVerb::*;
    let (width, part) = (region.element(), region.span());
    let batch = ElementBatch {
        part,
        offsets,
        values,
    };
    let _exclusive = region.lock_batches();
    fence(Release);
    let applied = match (verb, width) {
        (Gather, _) => {
            let gathered = batch.gather(width);
            fence(Acquire);
            return gathered;
        }
        (Store, 4) => batch.update(|_, new: u32| new),
        (Store, 8) => batch.update(|_, new: u64| new),
        (Store, _) => batch.store(width),
        (AddIntegers, 1) => batch.update(u8::wrapping_add),
        (AddIntegers, 2) => batch.update(u16::wrapping_add),
        (AddIntegers, 4) => batch.update(u32::wrapping_add),
        (AddIntegers, 8) => batch.update(u64::wrapping_add),
        (AddIntegers, 16) => batch.update(u128::wrapping_add),
        (AddFloats, 4) => batch.update(|old: f32, new| old + new),
        (AddFloats, 8) => batch.update(|old: f64, new| old + new),
        _ => None,
    };
    fence(SeqCst);
    applied.map(|()| Vec::new())
}

struct ElementBatch<'a, O> {
    part: Span<'a>,
    offsets: &'a [O],
    values: &'a [u8],
}

impl<O: BatchOffset> ElementBatch<'_, O> {
    fn offsets(&self) -> impl Iterator<Item = usize> {
        self.offsets.iter().map(|&it| it.into() as usize)
    }

    fn element(&self, offset: usize, width: usize) -> Option<Span<'_>> {
        self.part.get(offset.checked_mul(width)?, width)
    }

    /// Visits each offset with its value.
    #[inline(always)]
    fn each(&self, width: usize, mut visit: impl FnMut(usize, &[u8]) -> Option<()>) -> Option<()> {
        if self.values.len() == width {
            return self
                .offsets()
                .try_for_each(|offset| visit(offset, self.values));
        }
        (self.values.len() == self.offsets.len() * width).then_some(())?;
        (self.offsets().zip(self.values.chunks_exact(width)))
            .try_for_each(|(offset, value)| visit(offset, value))
    }

    fn store(&self, width: usize) -> Option<()> {
        self.each(width, |offset, value| {
            self.element(offset, width).map(|it| it.copy_from(value))
        })
    }

    /// Words are loaded and stored in place, as a copy of a few bytes costs a call.
    fn update<V: Pod>(&self, combine: impl Fn(V, V) -> V) -> Option<()> {
        let width = size_of::<V>();
        let updated =
            |old: &[u8], new: &[u8]| combine(pod_read_unaligned(old), pod_read_unaligned(new));
        macro_rules! in_words {
            ($atomic:ty) => {{
                let words = self.part.atomics::<$atomic>()?;
                self.each(width, |offset, value| {
                    let word = words.get(offset)?;
                    let new = updated(&word.load(Relaxed).to_ne_bytes(), value);
                    word.store(pod_read_unaligned(bytes_of(&new)), Relaxed);
                    Some(())
                })
            }};
        }
        match width {
            4 => in_words!(AtomicU32),
            8 => in_words!(AtomicU64),
            _ => self.each(width, |offset, value| {
                let (place, mut old) = (self.element(offset, width)?, <V as Zeroable>::zeroed());
                Span::from(bytemuck::bytes_of_mut(&mut old)).copy_from(place);
                place.copy_from(bytes_of(&updated(bytes_of(&old), value)));
                Some(())
            }),
        }
    }

    fn gather(&self, width: usize) -> Option<Vec<u8>> {
        let mut gathered = vec![0; self.offsets.len().checked_mul(width)?];
        macro_rules! in_words {
            ($atomic:ty) => {{
                let words = self.part.atomics::<$atomic>()?;
                for (offset, place) in self.offsets().zip(gathered.as_chunks_mut().0) {
                    *place = words.get(offset)?.load(Relaxed).to_ne_bytes();
                }
            }};
        }
        match width {
            4 => in_words!(AtomicU32),
            8 => in_words!(AtomicU64),
            _ => {
                for (offset, place) in self.offsets().zip(gathered.chunks_exact_mut(width)) {
                    Span::from(place).copy_from(self.element(offset, width)?);
                }
            }
        }
        Some(gathered)
    }
}
