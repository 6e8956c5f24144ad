//! Typed symmetric memory, and this rank's own part of it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::collective::Signature;
use crate::collective::termination::Extent;
use crate::fault::Dependence;
use crate::memory::{Memory, Span};
use crate::runtime::{Entered, Runtime};
use crate::segments::{Backing, Signals, SymmetricSegment, Until};
use crate::{Error, GlobalPtr, Job, Op, Pod, Remote, Result, Team, error};

/// Segments start on a page, and no page is smaller.
const ALIGNMENT: usize = 4096;

impl Job {
    /// Makes an array of `len` zeroed elements on every rank. It is collective, and every rank gives
    /// the same length and type.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Op<Segment<T>> {
        self.world().alloc(len)
    }

    /// The bytes that [`Builder::segment`](crate::Builder::segment) asked for, if it was called.
    pub fn segment(&self) -> Option<&Segment<u8>> {
        self.state().map(|FirstSegment(bytes)| bytes)
    }
}

impl Team {
    /// As [`Job::alloc`], on the members alone. [`Segment::at`] takes their ranks in the job, and
    /// whatever would depend on every rank depends on the members.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Op<Segment<T>> {
        Segment::allocate(
            self,
            Signature::new("alloc").of::<T>(),
            (Backing::Fresh(len), true),
            Segment::published,
        )
    }

    /// As [`alloc`](Self::alloc), but each member gives the length of its own part. Others learn it from
    /// [`Remote::len`].
    #[track_caller]
    pub fn alloc_v<T: Pod>(&self, len: usize) -> Op<Segment<T>> {
        Segment::allocate(
            self,
            Signature::new("alloc_v").of::<T>(),
            (Backing::Fresh(len), false),
            Segment::published,
        )
    }

    /// As [`Segment::release`], but it waits only for the members' operations on that segment, and
    /// depends on no other rank.
    ///
    /// The team is the one that allocated the segment, or what is [left](Self::shrink) of it. In the
    /// second case the network may hold the pages until the job ends, as a rank that was left out
    /// may still write there.
    #[track_caller]
    pub fn release<T: Pod>(&self, segment: Segment<T>) -> Op<()> {
        let checked = (segment.locate_in((self.runtime(), 0), 0, 0)).and_then(|(memory, _)| {
            self.members()
                .iter()
                .try_for_each(|&rank| memory.check_member(rank))
        });
        match checked {
            Ok(()) => {
                segment.release_on(self, Extent::Segment(segment.memory.region().id()), |_| {
                    false
                })
            }
            Err(error) => Op::failed(self.runtime(), error),
        }
    }
}

/// Kept among the job's states, under a type that no program can name.
struct FirstSegment(Segment<u8>);

pub(super) fn keep_first(runtime: &'static Runtime, memory: SymmetricSegment) -> Result<()> {
    (runtime.states()).set(FirstSegment(
        Segment::new(Job::new(runtime).world(), memory).published(),
    ))
}

/// An array that exists on every rank, and that any rank can read and write. From [`Job::alloc`].
///
/// Offsets and lengths count elements. Clones are cheap and name the same memory, which stays until
/// it is [released](Self::release) or the job finishes.
///
/// Peers may write at any moment, so safe code gets copies, never a slice. A read that races with a
/// write may see part of it. Order them by completion, a barrier or a signal. A thread that reads a
/// flag also sees the writes and the completed puts that came before that flag was written.
///
/// ```compile_fail,E0277
/// # let job = farside::Job::builder().start().unwrap();
/// job.alloc::<bool>(1); // a peer could write bits that are no `bool`
/// ```
pub struct Segment<T> {
    runtime: &'static Runtime,
    memory: Arc<SymmetricSegment>,
    /// The one that allocated it.
    team: Team,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Segment<T> {
    fn new(team: Team, memory: SymmetricSegment) -> Self {
        Self {
            runtime: team.runtime(),
            team,
            memory: Arc::new(memory),
            element: PhantomData,
        }
    }

    /// Collective. The members must give the same length if the segment `is_even`.
    #[track_caller]
    pub(super) fn allocate<R: Send + 'static>(
        team: &Team,
        signature: Signature,
        (backing, is_even): (Backing, bool),
        wrap: impl FnOnce(Self) -> R + Send + 'static,
    ) -> Op<R> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let owner = team.clone();
        team.collectively(signature, |runtime, entry, done| {
            runtime.allocate(entry, (backing, size_of::<T>(), is_even), move |memory| {
                done(memory.map(|memory| wrap(Self::new(owner, memory))))
            });
        })
    }

    /// Lets global pointers find it.
    pub(super) fn published(self) -> Self {
        (self.runtime.registry()).insert(self.memory.name(), Arc::new(self.clone()), None);
        self
    }

    pub(super) fn team(&self) -> &Team {
        &self.team
    }

    /// A pointer to the element at `offset` in the part on `rank`. It is checked when it is used.
    pub fn pointer(&self, rank: usize, offset: usize) -> GlobalPtr<T> {
        GlobalPtr::new(self, rank, offset)
    }

    /// How many elements this rank has. So has every other, unless it is from [`Team::alloc_v`].
    #[inline]
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The part on `rank`, which may be this one.
    #[inline]
    pub fn at(&self, rank: usize) -> Remote<'_, T> {
        Remote::new(self, rank)
    }

    /// Copies from this rank's part, starting at `offset`.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [T]) -> Result<()> {
        let source = self.own(offset, into.len())?;
        source.load_acquire(bytemuck::cast_slice_mut(into).into());
        Ok(())
    }

    /// Copies into this rank's part, starting at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.own(offset, data.len())?
            .store_release(bytemuck::cast_slice(data));
        Ok(())
    }

    /// The start of this rank's part, valid for as long as a clone of this segment lives.
    ///
    /// A slice made from it is sound only while nothing else can write there, and a mutable one only
    /// while nothing else can read there either: no peer, operation or other thread.
    pub fn as_ptr(&self) -> *mut T {
        self.memory.region().mapping().base().as_ptr().cast()
    }

    /// Gives the memory back. It is collective, and [quiesces](Job::quiesce) first.
    ///
    /// Clones then give [`Error::Released`], and the pages go with the last of them.
    /// [`Team::release`] does not wait for unrelated traffic.
    #[track_caller]
    pub fn release(self) -> Op<()> {
        self.release_on(&self.team, Extent::Operations, |_| false)
    }

    /// As [`Team::release`] on its own team. After an error that `is_final`, this rank gives its part up alone.
    #[track_caller]
    pub(super) fn release_or_abandon(&self, is_final: fn(&Error) -> bool) -> Op<()> {
        match self.memory.region().check() {
            Ok(()) => self.release_on(
                &self.team,
                Extent::Segment(self.memory.region().id()),
                is_final,
            ),
            Err(error) => Op::failed(self.runtime, error),
        }
    }

    #[track_caller]
    fn release_on(&self, team: &Team, extent: Extent, is_final: fn(&Error) -> bool) -> Op<()> {
        let call = if matches!(extent, Extent::Operations) {
            "release"
        } else {
            "a team's release"
        };
        team.collectively(Signature::new(call), |runtime, entry, done| {
            let memory = self.memory.clone();
            runtime.release(entry, (&self.memory, extent), move |released| {
                if released.as_ref().is_err_and(is_final) {
                    runtime.abandon(&memory);
                }
                // The pages must have gone when the handle ends.
                drop(memory);
                done(released);
            });
        })
    }

    #[inline]
    fn own(&self, offset: usize, count: usize) -> Result<Span<'_>> {
        let offset = self.locate(offset, count)?;
        let whole = self.memory.region().span();
        Ok(whole.part(offset, count * size_of::<T>()))
    }

    /// The offset in bytes of `count` elements at `offset`, if they are there.
    #[inline]
    fn locate(&self, offset: usize, count: usize) -> Result<usize> {
        self.locate_at(self.runtime.topology().rank, offset, count)
    }

    /// The same in the part on `rank`.
    #[inline]
    pub(super) fn locate_at(&self, rank: usize, offset: usize, count: usize) -> Result<usize> {
        let len = self.memory.len_at(rank);
        if offset > len || count > len - offset {
            // A rank without a part has no length to blame.
            self.runtime
                .topology()
                .check_rank(rank)
                .and_then(|()| self.memory.check_member(rank))?;
            return Err(error::out_of_range(offset, count, len));
        }
        self.memory.region().check()?;
        Ok(offset * size_of::<T>())
    }

    #[inline(always)]
    pub(super) fn memory(&self) -> &Arc<SymmetricSegment> {
        &self.memory
    }

    pub(crate) fn parts(&self) -> (&'static Runtime, &SymmetricSegment) {
        (self.runtime, &self.memory)
    }

    /// As [`locate_at`](Self::locate_at), with the memory, if it belongs to the job of `runtime`.
    #[inline]
    pub(super) fn locate_in(
        &self,
        (runtime, rank): (&Runtime, usize),
        offset: usize,
        count: usize,
    ) -> Result<(&SymmetricSegment, usize)> {
        match std::ptr::eq(self.runtime, runtime) {
            true => Ok((&self.memory, self.locate_at(rank, offset, count)?)),
            false => Err(Error::Invalid("the segment belongs to another job".into())),
        }
    }
}

impl Segment<u64> {
    /// Ends, with the word's value, once [`Remote::put_signal`] has raised this rank's word at
    /// `index` to `at_least`. The data of those puts is in place by then. It fails if any rank does.
    ///
    /// A put or an atomic operation on the word does not end the wait, unless it lands before the
    /// wait starts. For those, use [`changed`](Self::changed).
    #[track_caller]
    pub fn signalled(&self, index: usize, at_least: u64) -> Op<u64> {
        self.await_word(index, Until::Signalled(at_least), None)
    }

    /// As [`signalled`](Self::signalled), for signals that `rank` sends: it fails only if that rank
    /// does, or half a peer timeout after that rank's `finish` has failed. Any rank's signals count.
    #[track_caller]
    pub fn signalled_by(&self, rank: usize, index: usize, at_least: u64) -> Op<u64> {
        self.await_word(index, Until::Signalled(at_least), Some(rank))
    }

    /// Ends, with the word's value, once this rank's word at `index` is no longer `old`, however
    /// that came about. It fails if any rank does.
    ///
    /// Nothing announces a put, so the word is looked at about every 2 ms, and a value that comes
    /// and goes in between is missed. A signal is quicker.
    #[track_caller]
    pub fn changed(&self, index: usize, old: u64) -> Op<u64> {
        let wait = self.await_word(index, Until::ChangedFrom(old), None);
        if !wait.is_done() && self.memory.signals().claim_timer() {
            look_for_changes(self.runtime, self.memory.signals().clone());
        }
        wait
    }

    #[track_caller]
    fn await_word(&self, index: usize, until: Until, from: Option<usize>) -> Op<u64> {
        let (runtime, signals) = (self.runtime, self.memory.signals());
        let checked = self.locate(index, 1).and_then(|_| match from {
            Some(rank) => runtime
                .check_target(rank)
                .and_then(|()| self.memory.check_member(rank)),
            None => runtime.check_caller(),
        });
        let entered = match checked.map(|()| signals.load(index)) {
            Ok(value) if !until.holds(value) => {
                let dependence = from.map_or_else(|| self.memory.dependence(), Dependence::Rank);
                let parts = (runtime.progress(), runtime.failures());
                Entered::Promised(signals.wait(parts, (index, until), dependence))
            }
            ended => Entered::Ended(ended),
        };
        Op::entered(runtime, entered)
    }
}

/// Goes on for as long as anything waits for a change.
fn look_for_changes(runtime: &'static Runtime, signals: Arc<Signals>) {
    runtime.progress().defer(Box::new(move || {
        if signals.look_for_changes(runtime.progress()) {
            look_for_changes(runtime, signals);
        }
    }));
}

impl<T> Clone for Segment<T> {
    fn clone(&self) -> Self {
        Self {
            runtime: self.runtime,
            memory: self.memory.clone(),
            team: self.team.clone(),
            element: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segment")
            .field("len", &self.memory.len())
            .finish_non_exhaustive()
    }
}
