//! A segment that its team can hand over to local use, and back.
//!
//! A view is sound because nothing else can reach its memory. Each member has one handle, which gives
//! out no clone, no global pointer and only borrowed [`Remote`]s. The handover takes all the handles,
//! and ends only once every member has seen its operations on the segment end, knowing of no failure.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::collective::termination::Extent;
use crate::collective::{Signature, schedule};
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
            (len, false),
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
    /// It fails if any member has, even one that may come back, since that one could still write. After
    /// any error the segment is out of reach, and its memory stays until the job ends.
    #[track_caller]
    pub fn into_local(self) -> Op<LocalView<T>> {
        let (team, memory) = (self.0.team().clone(), self.0.parts().1);
        let signature = Signature::new("into_local").subject("of segment", memory.number());
        let extent = (Extent::Segment(memory.region().id()), false);
        team.collectively(signature, |runtime, (team, purpose), done| {
            runtime.detect_termination(team, purpose, extent, |quiet| {
                done(quiet.map(|_| LocalView(self.0)))
            });
        })
    }

    /// As [`Team::release`] on the team that made it.
    #[track_caller]
    pub fn release(self) -> Op<()> {
        self.0.team().clone().release(self.0)
    }
}

impl<T: Pod + Send + Sync> LocalView<T> {
    /// Opens the segment to all members again. It is collective, and costs a barrier.
    #[track_caller]
    pub fn into_shared(self) -> Op<UniqueSegment<T>> {
        let signature =
            Signature::new("into_shared").subject("of segment", self.0.parts().1.number());
        self.0
            .team()
            .clone()
            .enter(signature, |collective| async move {
                (schedule::barrier(&collective, None).await).map(|()| UniqueSegment(self.0))
            })
    }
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
