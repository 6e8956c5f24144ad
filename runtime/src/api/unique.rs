//! A segment that its team can hand over to local use, and back.
//!
//! A view is sound because nothing else can reach its memory. Each member has one handle, which gives
//! out no clone, no global pointer and only borrowed [`Remote`]s. The handover takes all the handles,
//! and ends only once every member has seen its operations on the segment end, knowing of no failure.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::collective::termination::Extent;
use crate::collective::{Collective, Communicator, Signature, schedule};
use crate::lane::Salvage;
use crate::os::heap;
use crate::runtime::{RankNetwork, Runtime};
use crate::segments::Backing;
use crate::{Op, Pod, Remote, Result, Segment, Team};

/// A segment with one handle on each member, so that the team can turn it into a [`LocalView`] on each,
/// and compute in place.
///
/// ```
/// use farside::{Job, UniqueSegment};
///
/// let job = Job::builder().start()?;
/// let cells = UniqueSegment::<f64>::new(&job.world(), 4).wait()?;
/// let next = (job.rank() + 1) % job.size();
/// drop(cells.at(next).put(0, &[1.0, 2.0]));
///
/// let mut view = cells.into_local().wait()?; // every put has landed
/// view.iter_mut().for_each(|cell| *cell *= 10.0);
/// let cells = view.into_shared().wait()?;
/// assert_eq!(cells.at(next).get(0, 3).wait()?, [10.0, 20.0, 0.0]);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
///
/// It has no clone, and nothing reaches it during a view:
///
/// ```compile_fail,E0599
/// # let job = farside::Job::builder().start().unwrap();
/// let cells = farside::UniqueSegment::<f64>::new(&job.world(), 4).wait().unwrap();
/// let second = cells.clone();
/// ```
///
/// ```compile_fail,E0505
/// # let job = farside::Job::builder().start().unwrap();
/// let cells = farside::UniqueSegment::<f64>::new(&job.world(), 4).wait().unwrap();
/// let part = cells.at(0);
/// let view = cells.into_local();
/// part.put(0, &[1.0]);
/// ```
///
/// ```compile_fail,E0599
/// # let job = farside::Job::builder().start().unwrap();
/// let cells = farside::UniqueSegment::<f64>::new(&job.world(), 4).wait().unwrap();
/// let pointer = cells.pointer(0, 0);
/// ```
pub struct UniqueSegment<T>(Segment<T>);

/// This member's part of a [`UniqueSegment`], as a slice. No rank can read or write it meanwhile.
///
/// No borrow outlives the view:
///
/// ```compile_fail,E0505
/// # let job = farside::Job::builder().start().unwrap();
/// # let cells = farside::UniqueSegment::<f64>::new(&job.world(), 4).wait().unwrap();
/// let mut view = cells.into_local().wait().unwrap();
/// let first = &mut view[0];
/// let cells = view.into_shared();
/// *first = 1.0;
/// ```
pub struct LocalView<T>(Segment<T>);

impl<T: Pod + Send + Sync> UniqueSegment<T> {
    /// Makes `len` zeroed elements on this member. It is collective, and the lengths may differ.
    #[track_caller]
    pub fn new(team: &Team, len: usize) -> Op<Self> {
        Segment::allocate(
            team,
            Signature::new("a unique segment").of::<T>(),
            (Backing::Fresh(len), false),
            Self,
        )
    }

    /// As [`Segment::len`].
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As [`Segment::at`], which takes a rank in the job.
    #[inline]
    pub fn at(&self, rank: usize) -> Remote<'_, T> {
        self.0.at(rank)
    }

    /// As [`Segment::read`].
    pub fn read(&self, offset: usize, into: &mut [T]) -> Result<()> {
        self.0.read(offset, into)
    }

    /// As [`Segment::write`].
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        self.0.write(offset, data)
    }

    /// Hands the segment over to local use, once every member's operations on it have ended. It is
    /// collective, and costs about three barriers.
    ///
    /// It fails if any member has, even one that may come back, since that one could still write. Any
    /// error releases the segment here; [`Op::wait_or_recover`] then gives a copy of this member's part.
    #[track_caller]
    pub fn into_local(self) -> Op<LocalView<T>> {
        let extent = (Extent::Segment(self.0.parts().1.region().id()), false);
        hand_over(
            (self.0, "into_local"),
            LocalView,
            |runtime, (team, purpose), done| {
                runtime.detect_termination(team, purpose, extent, |quiet| done(quiet.map(drop)));
            },
        )
    }

    /// Gives the memory back, once every operation on it has ended. It is collective, and waits for no
    /// other traffic. If a member has failed, so does this, but the segment is released here all the same.
    #[track_caller]
    pub fn release(self) -> Op<()> {
        self.0.release_or_abandon(|_| true)
    }
}

impl<T: Pod + Send + Sync> LocalView<T> {
    /// Opens the segment to all members again. It is collective, and costs a barrier. An error has the
    /// same effect as one of [`UniqueSegment::into_local`].
    #[track_caller]
    pub fn into_shared(self) -> Op<UniqueSegment<T>> {
        hand_over(
            (self.0, "into_shared"),
            UniqueSegment,
            |runtime, (team, purpose), done| {
                let barrier = |it| async move { schedule::barrier(&it, None).await };
                Collective::new(RankNetwork::new(runtime), team, purpose).run(barrier, done);
            },
        )
    }

    /// As [`UniqueSegment::release`].
    #[track_caller]
    pub fn release(self) -> Op<()> {
        self.0.release_or_abandon(|_| true)
    }
}

/// Gives `segment` to `wrap` if the collective that `start` enters ends well. Otherwise no handle may
/// come back, as it may have ended well on other members.
#[track_caller]
fn hand_over<T: Pod + Send + Sync, R: Send + 'static>(
    (segment, call): (Segment<T>, &'static str),
    wrap: fn(Segment<T>) -> R,
    start: impl FnOnce(
        &'static Runtime,
        (&Arc<Communicator>, Signature),
        Box<dyn FnOnce(Result<()>) + Send>,
    ),
) -> Op<R> {
    let (team, runtime) = (segment.team().clone(), segment.parts().0);
    let signature = Signature::new(call).subject("of segment", segment.parts().1.number());
    let conclude = move |outcome: Result<()>| match outcome {
        Ok(()) => Ok(wrap(segment)),
        Err(error) => {
            let copy = heap::zeroed(segment.len())
                .and_then(|mut it| segment.read(0, &mut it).ok().map(|()| it));
            runtime.abandon(segment.parts().1);
            Err(Salvage {
                error,
                buffer: copy.map(|it| Box::new(it) as _),
            })
        }
    };
    let entry = (team.communicator(), signature);
    Op::entered(
        runtime,
        runtime.promised(&signature, |done| {
            start(runtime, entry, Box::new(|it| done(conclude(it))))
        }),
    )
}

impl<T: Pod> Deref for LocalView<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the part is mapped while the segment lives, is aligned, and holds `len` elements of
        // any bits. No member has a handle or an operation on it until this view has been given up.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.0.len()) }
    }
}

impl<T: Pod> DerefMut for LocalView<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and this is the only view of the part.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.len()) }
    }
}

impl<T> fmt::Debug for UniqueSegment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UniqueSegment").field(&self.0).finish()
    }
}

impl<T> fmt::Debug for LocalView<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalView").field(&self.0).finish()
    }
}
