//! Puts and atomic operations without handles, ordered by fences and completed together.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::cast_slice;

use super::atomic::earlier;
use super::outstanding::{Order, Outstanding};
use crate::lane::amo::AmoOp;
use crate::lane::{Lane, Lanes, Output, Started, Write};
use crate::memory::Span;
use crate::progress::{Progress, in_handler};
use crate::runtime::Runtime;
use crate::segments::{Path, Placed, SymmetricSegment};
use crate::{Atomic, AtomicOp, AtomicValue, Error, Job, MAX_MEDIUM, Op, Pod, Remote, Result};

/// A write list may grow to a packet, which is about this long.
const LIST_WEIGHT: usize = 32 << 10;
/// For a request that holds no data.
pub(super) const LEAST_WEIGHT: usize = 1 << 10;
/// A long put is copied in parts, so that only those in flight take memory.
const COPIED_PART: usize = 1 << 20;

/// Starts puts and atomic operations that have no handles, as an OpenSHMEM context or GASNet's NBI
/// calls do. [`quiet`](Self::quiet) completes them, and [`fence`](Self::fence) orders them.
///
/// Those of a burst share one record and one acknowledgement, at 16 bytes for a word, so a loop of
/// single updates runs about as fast as one that batches them. They leave by the rule of [`Job::flush`]. On shared
/// memory a long run of updates is held back likewise, a few dozen at a time, so that their cache misses overlap.
///
/// ```
/// # let job = farside::Job::builder().start()?;
/// use farside::{AtomicOp, RmaContext};
///
/// let (counts, done) = (job.alloc::<u64>(10).wait()?, job.alloc::<u32>(1).wait()?);
/// let context = RmaContext::new(&job);
/// for key in 0..1000 {
///     context.update(counts.at(0).atomic(key % 10), AtomicOp::Add(1))?;
/// }
/// context.fence(); // whoever sees `done` rise sees this rank's counts
/// context.update(done.at(0).atomic(0), AtomicOp::Add(1))?;
/// context.quiet()?;
/// assert!(counts.at(0).get_one(9).wait()? >= 100);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
///
/// Threads may share one, but then wait for each other's operations. Unlike the rest of the library its
/// calls may block: behind a fence, and with 16 MiB in flight. Once an operation has failed, every call that waits
/// for others gives that error. [`Job::counters`] leaves out what a context does in place, on shared memory.
pub struct RmaContext {
    runtime: &'static Runtime,
    id: u64,
    outstanding: Outstanding,
}

impl RmaContext {
    /// It is not collective, and costs next to nothing.
    pub fn new(job: &Job) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            runtime: job.runtime(),
            id: MADE.fetch_add(1, Relaxed),
            outstanding: Outstanding::new(),
        }
    }

    /// Writes `data` from `offset` on. An aligned put of 1, 2, 4 or 8 bytes that no adapter carries is one store.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: Remote<'_, T>, offset: usize, data: &[T]) -> Result<()> {
        let (memory, rank, offset) = self.locate(to, offset, data.len())?;
        let data = cast_slice(data);
        match memory.path(rank, offset, data.len())? {
            Path::InPlace(place) => self.hold_in_place(rank).map(|()| place.store_whole(data)),
            path => self.send_put(path, (memory, rank, offset), data),
        }
    }

    #[inline(never)]
    #[track_caller]
    pub(super) fn send_put(
        &self,
        path: Path<'_>,
        (segment, rank, offset): (&SymmetricSegment, usize, usize),
        data: &[u8],
    ) -> Result<()> {
        let progress = self.progress();
        let (order, longest) = match path {
            Path::List(longest) => (Order::Records, longest),
            _ => (Order::Completion, COPIED_PART),
        };
        self.hold(order)?;
        for (nth, part) in data.chunks(longest).enumerate() {
            let (offset, write) = (offset + nth * longest, Write::Put(part));
            let entry = Placed {
                segment,
                offset,
                write,
            };
            let started = match path {
                Path::List(_) => entry.send(progress, rank, self.id),
                Path::ListInBurst => entry.send_or_write(progress, rank, self.id),
                _ => segment.put_run(progress, rank, offset, part),
            };
            self.track(started, part.len().max(LIST_WEIGHT), order)?;
        }
        Ok(())
    }

    /// Carries `operation` out on `word`, without fetching its earlier value.
    #[inline(always)]
    #[track_caller]
    pub fn update<T: AtomicValue>(
        &self,
        word: Atomic<'_, T>,
        operation: AtomicOp<T>,
    ) -> Result<()> {
        // A store is likely to be a flag that someone waits for, so it is never buffered.
        if matches!(operation, AtomicOp::Swap(_)) || !self.update_unhindered(word, operation) {
            return self.update_checked(word, operation);
        }
        Ok(())
    }

    /// The short way, for a word that is mapped. It does nothing if there may be an error to give or a fence to wait for.
    #[inline(always)]
    fn update_unhindered<T: AtomicValue>(
        &self,
        word: Atomic<'_, T>,
        operation: AtomicOp<T>,
    ) -> bool {
        let ((runtime, segment, rank), offset) = (word.target(), word.unchecked_offset());
        let part = segment.mapped_part(rank);
        let Some(place) = part.and_then(|it| it.get(offset, size_of::<T>())) else {
            return false;
        };
        place.prefetch(0);
        let is_unhindered = offset.is_multiple_of(size_of::<T>())
            && std::ptr::eq(self.runtime, runtime)
            && segment.is_sound()
            && !self.outstanding.is_fenced()
            && !in_handler();
        let amo = operation.to_bits();
        if is_unhindered && !self.progress().buffer_update(segment, (rank, offset, amo)) {
            amo.apply(place);
        }
        is_unhindered
    }

    #[inline(never)]
    #[track_caller]
    fn update_checked<T: AtomicValue>(
        &self,
        word: Atomic<'_, T>,
        operation: AtomicOp<T>,
    ) -> Result<()> {
        let ((segment, rank, offset), amo) = (self.locate_word(word)?, operation.to_bits());
        match segment.local_part(rank)? {
            Some(part) => self.apply_in_place(rank, (part, offset), amo).map(drop),
            None => self.send_update((segment, rank, offset), amo),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn send_update(
        &self,
        (segment, rank, offset): (&SymmetricSegment, usize, usize),
        amo: AmoOp,
    ) -> Result<()> {
        self.hold(Order::Records)?;
        let entry = Placed {
            segment,
            offset,
            write: Write::Atomic(amo),
        };
        let started = entry.send(self.progress(), rank, self.id);
        self.track(started, LIST_WEIGHT, Order::Records)
    }

    /// Carries `operation` out on `word`, waits for that, and gives the word's earlier value.
    #[inline(always)]
    #[track_caller]
    pub fn fetch<T: AtomicValue>(&self, word: Atomic<'_, T>, operation: AtomicOp<T>) -> Result<T> {
        let ((segment, rank, offset), amo) = (self.locate_word(word)?, operation.to_bits());
        match segment.local_part(rank)? {
            Some(part) => (self.apply_in_place(rank, (part, offset), amo)).map(T::from_low_bits),
            None => {
                let started = self.send_fetch((segment, rank, offset), amo, Output::Word([0; 8]));
                Op::new(self.runtime, started, earlier, T::zeroed).wait()
            }
        }
    }

    #[inline(never)]
    #[track_caller]
    pub(super) fn send_fetch(
        &self,
        (segment, rank, offset): (&SymmetricSegment, usize, usize),
        amo: AmoOp,
        output: Output,
    ) -> Started {
        self.hold(Order::Records)?;
        segment.send_atomic(self.progress(), (rank, offset), amo, (output, true))
    }

    /// A [`put`](Self::put), and once its data is in place an [`update`](Self::update) of `signal` on the same rank.
    ///
    /// Up to 8 KiB, both share a packet. A longer one is a put, a [`fence`](Self::fence) and an update.
    #[track_caller]
    pub fn put_signal<T: Pod, S: AtomicValue>(
        &self,
        (to, offset): (Remote<'_, T>, usize),
        data: &[T],
        signal: Atomic<'_, S>,
        operation: AtomicOp<S>,
    ) -> Result<()> {
        let (segment, rank, start) = self.locate(to, offset, data.len())?;
        let (signals, signalled, word) = self.locate_word(signal)?;
        if signalled != rank {
            let why = format!("the data goes to rank {rank}, and the signal to rank {signalled}");
            return Err(Error::Invalid(why));
        }
        if segment.is_near(rank) || size_of_val(data) > MAX_MEDIUM {
            self.put(to, offset, data)?;
            if !segment.is_near(rank) {
                self.fence();
            }
            return self
                .update(signal, operation)
                .map(|()| self.progress().flush_updates());
        }
        segment.check_member(rank).and(signals.check_member(rank))?;
        self.hold(Order::Records)?;
        let put = Placed {
            segment,
            offset: start,
            write: Write::Put(cast_slice(data)),
        };
        let update = Placed {
            segment: signals,
            offset: word,
            write: Write::Atomic(operation.to_bits()),
        };
        let requests = put.send_before(update, self.progress(), rank, self.id)?;
        let [first, second] = requests.map(|it| self.track(Ok(it), LIST_WEIGHT, Order::Records));
        first.and(second)
    }

    /// Puts and atomic operations that start after this take effect at their rank after those that started
    /// before it. Gets are not ordered.
    ///
    /// It does not wait. Neither does a later operation if it and the earlier ones are all records of one
    /// lane, as small ones on TCP are. Any other first waits for the earlier ones to complete.
    #[inline]
    pub fn fence(&self) {
        self.progress().flush_updates();
        fence(Release);
        if !self.outstanding.is_idle() {
            self.outstanding.fence();
            // What follows a fence is often a flag that someone waits for.
            let progress = self.progress();
            progress.with(progress.current(), Lane::end_burst);
        }
    }

    /// Waits until every operation that has started on this context, from any thread, is complete and visible to all.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        self.progress().flush_updates();
        let quiet = self.outstanding.quiet(self.progress());
        fence(SeqCst);
        quiet
    }

    #[inline(always)]
    pub(super) fn progress(&self) -> &'static Progress {
        self.runtime.progress()
    }

    /// The memory, the rank, and the offset in bytes.
    #[inline(always)]
    pub(super) fn locate<'a, T: Pod>(
        &self,
        remote: Remote<'a, T>,
        offset: usize,
        count: usize,
    ) -> Result<(&'a SymmetricSegment, usize, usize)> {
        let (memory, _, rank) = remote.target();
        self.check_job(remote.runtime())?;
        Ok((memory, rank, remote.locate(offset, count)?))
    }

    #[inline(always)]
    pub(super) fn locate_word<'a, T: AtomicValue>(
        &self,
        word: Atomic<'a, T>,
    ) -> Result<(&'a Arc<SymmetricSegment>, usize, usize)> {
        let (runtime, memory, rank) = word.target();
        self.check_job(runtime)?;
        Ok((memory, rank, word.locate()?))
    }

    #[inline(always)]
    fn check_job(&self, runtime: &Runtime) -> Result<()> {
        match std::ptr::eq(self.runtime, runtime) {
            true => Ok(()),
            false => Err(of_another_job()),
        }
    }

    #[inline(always)]
    pub(super) fn apply_in_place(
        &self,
        rank: usize,
        (part, offset): (Span<'_>, usize),
        amo: AmoOp,
    ) -> Result<u64> {
        self.hold_in_place(rank)?;
        self.progress().flush_updates();
        let earlier = amo.apply(part.part(offset, amo.width()));
        Ok(earlier.expect("its alignment was checked"))
    }

    /// Nothing is ever in flight to this rank itself.
    #[inline(always)]
    pub(super) fn hold_in_place(&self, rank: usize) -> Result<()> {
        match !self.outstanding.is_fenced() || rank == self.runtime.topology().rank {
            true => Ok(()),
            false => self.hold(Order::Completion),
        }
    }

    #[inline(always)]
    pub(super) fn hold(&self, order: Order) -> Result<()> {
        self.outstanding.hold(self.progress(), order)
    }

    #[inline(always)]
    pub(super) fn track(&self, started: Started, weight: usize, order: Order) -> Result<()> {
        started.map_err(|error| *error)?.map_or(Ok(()), |it| {
            (self.outstanding).add(self.progress(), it, weight, order)
        })
    }
}

#[cold]
fn of_another_job() -> Error {
    Error::Invalid("the segment belongs to another job".into())
}

impl Drop for RmaContext {
    /// Its operations go on, as those of dropped handles do.
    fn drop(&mut self) {
        self.outstanding.detach(self.progress());
    }
}

impl fmt::Debug for RmaContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RmaContext").finish_non_exhaustive()
    }
}
