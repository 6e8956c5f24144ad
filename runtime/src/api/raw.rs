//! Memory that the runtime does not own: registering it, and transfers to and from raw pointers.
#![allow(unsafe_code)]

use std::sync::Arc;

use farside_common::mapping::Mapping;

use super::outstanding::Order;
use super::rma_context::LEAST_WEIGHT;
use crate::collective::Signature;
use crate::lane::{Output, Started};
use crate::memory::{Buffer, Memory, Span};
use crate::segments::{Backing, Path, Pieces, Pinned, PutSource, SymmetricSegment};
use crate::{Atomic, AtomicOp, AtomicValue, Op, Pod, Remote, Result, RmaContext, Segment, Team};

impl Team {
    /// Makes a segment of memory that exists: `len` elements from `start`, which is a multiple of 8. It is
    /// collective, and the lengths may differ. The memory is neither moved nor cleared.
    ///
    /// Ranks of one host reach each other's parts by records, which is slower than an allocated segment's
    /// copies. A Long or a [`Remote::put_signal`] carries at most 8 KiB to it.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let numbers = Vec::leak(vec![7_u64; 100]).as_mut_ptr();
    /// // SAFETY: it is never freed, and only the segment uses it.
    /// let segment = unsafe { job.world().register(numbers, 100) }.wait()?;
    /// assert_eq!(segment.at(0).get_one(99).wait()?, 7);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The memory must stay readable and writable until a release of the segment has succeeded, with no rank
    /// failed and no other thread of this rank using the segment meanwhile, or else until the process ends.
    /// For that long the rules of [`Segment::as_ptr`] apply to it.
    #[track_caller]
    pub unsafe fn register<T: Pod>(&self, start: *mut T, len: usize) -> Op<Segment<T>> {
        // SAFETY: the caller keeps it valid for as long as the region or a provider may use it.
        let memory = unsafe { Mapping::borrowed(start.cast(), len * size_of::<T>()) };
        let signature = Signature::new("register").of::<T>();
        Segment::allocate(
            self,
            signature,
            (Backing::Borrowed(memory), false),
            Segment::published,
        )
    }
}

/// Transfers that use the caller's memory in place. *NBI* is non-blocking with an implicit handle.
///
/// # Safety
///
/// In each, the pointer must be valid for its elements, and nothing else may write them, or read those that
/// the operation writes, until it is complete: when `get` returns, and for the others when a later
/// [`quiet`](Self::quiet) does. After an error an adapter may go on, so that holds until the process ends.
impl RmaContext {
    /// As [`put`](Self::put), but a long one is not copied first.
    ///
    /// # Safety
    /// See above.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put_nbi<T: Pod>(
        &self,
        to: Remote<'_, T>,
        offset: usize,
        source: *const T,
        count: usize,
    ) -> Result<()> {
        let (segment, rank, offset) = self.locate(to, offset, count)?;
        // SAFETY: the caller keeps it valid and unchanged until the put is complete, which only reads it.
        let source = unsafe { Mapping::borrowed(source.cast_mut().cast(), count * size_of::<T>()) };
        // SAFETY: as above.
        let data = unsafe { std::slice::from_raw_parts(source.base().as_ptr(), source.size()) };
        match segment.path(rank, offset, data.len())? {
            Path::InPlace(place) => self.hold_in_place(rank).map(|()| place.store_whole(data)),
            Path::Rma => self.write_from((segment, rank, offset), source),
            path => self.send_put(path, (segment, rank, offset), data),
        }
    }

    #[inline(never)]
    #[track_caller]
    fn write_from(
        &self,
        (segment, rank, offset): (&SymmetricSegment, usize, usize),
        source: Mapping,
    ) -> Result<()> {
        self.hold(Order::Completion)?;
        let (piece, mut kept) = (Pieces::one(offset, source.size()), None);
        let source = PutSource::Pinned(pin(segment, source, &mut kept));
        let started = segment.put(self.progress(), rank, piece, source);
        self.track(started, LEAST_WEIGHT, Order::Completion)
    }

    /// Reads `count` elements from `offset` on into `target`, and waits for that alone.
    ///
    /// # Safety
    /// See above.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn get<T: Pod>(
        &self,
        from: Remote<'_, T>,
        offset: usize,
        target: *mut T,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        match unsafe { self.start_get(from, offset, target, count) } {
            Ok(None) => Ok(()),
            started => Op::unit(from.runtime(), started).wait(),
        }
    }

    /// As [`get`](Self::get), but it does not wait.
    ///
    /// # Safety
    /// See above.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn get_nbi<T: Pod>(
        &self,
        from: Remote<'_, T>,
        offset: usize,
        target: *mut T,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        let started = unsafe { self.start_get(from, offset, target, count) };
        self.track(started, LEAST_WEIGHT, Order::Unfenced)
    }

    /// # Safety
    /// As for [`Self::get_nbi`].
    #[inline(always)]
    #[track_caller]
    unsafe fn start_get<T: Pod>(
        &self,
        from: Remote<'_, T>,
        offset: usize,
        target: *mut T,
        count: usize,
    ) -> Started {
        let (segment, rank, offset) = self.locate(from, offset, count)?;
        // SAFETY: the caller leaves it to the get until that is complete.
        let target = unsafe { Mapping::borrowed(target.cast(), count * size_of::<T>()) };
        let Some(part) = segment.local_part(rank)? else {
            return self.read_into((segment, rank, offset), target);
        };
        (part.part(offset, target.size())).load_acquire(Span::of(&target));
        Ok(None)
    }

    #[inline(never)]
    #[track_caller]
    fn read_into(
        &self,
        (segment, rank, offset): (&SymmetricSegment, usize, usize),
        target: Mapping,
    ) -> Started {
        let (piece, mut kept) = (Pieces::one(offset, target.size()), None);
        segment.get(
            self.progress(),
            rank,
            piece,
            pin(segment, target, &mut kept),
        )
    }

    /// As [`fetch`](Self::fetch), but it does not wait, and the earlier value goes to `target`.
    ///
    /// # Safety
    /// See above.
    #[inline]
    #[track_caller]
    pub unsafe fn fetch_nbi<T: AtomicValue>(
        &self,
        word: Atomic<'_, T>,
        operation: AtomicOp<T>,
        target: *mut T,
    ) -> Result<()> {
        let ((segment, rank, offset), amo) = (self.locate_word(word)?, operation.to_bits());
        // SAFETY: the caller leaves it to the operation until that is complete.
        let target = unsafe { Mapping::borrowed(target.cast(), size_of::<T>()) };
        if let Some(part) = segment.local_part(rank)? {
            let earlier = T::from_low_bits(self.apply_in_place(rank, (part, offset), amo)?);
            Span::of(&target).store_whole(bytemuck::bytes_of(&earlier));
            return Ok(());
        }
        let started = self.send_fetch(
            (segment, rank, offset),
            amo,
            Output::Buffer(Arc::new(target)),
        );
        self.track(started, LEAST_WEIGHT, Order::Records)
    }
}

/// Memory that lies in this rank's part of `segment` is registered already, so an adapter uses it in place.
fn pin<'a>(
    segment: &'a SymmetricSegment,
    memory: Mapping,
    kept: &'a mut Option<Arc<dyn Buffer>>,
) -> Pinned<'a> {
    let own = segment.region().span();
    let offset = (memory.base().addr().get()).wrapping_sub(own.as_ptr().addr());
    match own.get(offset, memory.size()) {
        Some(_) => Pinned::Segment(segment, offset),
        None => Pinned::Owned(kept.insert(Arc::new(memory))),
    }
}
