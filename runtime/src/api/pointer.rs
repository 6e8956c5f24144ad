//! Global pointers.
#![allow(unsafe_code)]

use std::any::type_name;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use crate::{Error, Job, Op, Pod, Result, Segment};

/// Names an element of one rank's part of a [`Segment`]. From [`Segment::pointer`].
///
/// It is plain data: it can be stored in a segment or sent in any message, and all zeros is null.
/// Each use checks it, so one that is stale, foreign or made up gives an error.
///
/// ```
/// use farside::{GlobalPtr, Job};
///
/// let job = Job::builder().start()?;
/// let values = job.world().alloc_v::<f64>(1 + job.rank()).wait()?;
/// let mine = values.pointer(job.rank(), job.rank());
/// let all: Vec<GlobalPtr<f64>> = job.world().all_gather(&[mine]).wait()?;
/// let next = all[(job.rank() + 1) % job.size()];
/// next.put(&job, &[2.5]).wait()?;
/// assert_eq!(next.get(&job, 1).wait()?, [2.5]);
/// assert!(next.offset_by(1).get(&job, 1).wait().is_err());
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
///
/// It never gives a reference, since others may write there at any moment:
///
/// ```compile_fail,E0614
/// # let job = farside::Job::builder().start().unwrap();
/// # let values = job.alloc::<f64>(1).wait().unwrap();
/// let value: f64 = *values.pointer(0, 0);
/// ```
///
/// Nor is it used as another type:
///
/// ```compile_fail,E0308
/// # let job = farside::Job::builder().start().unwrap();
/// # let values = job.alloc::<f64>(1).wait().unwrap();
/// values.pointer(0, 0).put(&job, &[1_u8]);
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
#[repr(C)]
pub struct GlobalPtr<T> {
    segment: u64,
    offset: u64,
    rank: u32,
    /// Tells the job from others.
    job: u32,
    element: PhantomData<fn() -> T>,
}

// SAFETY: its fields are integers, and one of size zero.
unsafe impl<T> Zeroable for GlobalPtr<T> {}
// SAFETY: any bits are valid for those, and `repr(C)` leaves no padding between or after them.
unsafe impl<T: 'static> Pod for GlobalPtr<T> {}

impl<T: Pod> GlobalPtr<T> {
    pub(super) fn new(segment: &Segment<T>, rank: usize, offset: usize) -> Self {
        let (runtime, memory) = segment.parts();
        Self {
            segment: memory.name(),
            offset: offset as u64,
            rank: rank.try_into().unwrap_or(u32::MAX),
            job: runtime.tag(),
            element: PhantomData,
        }
    }

    /// One that points nowhere.
    pub fn null() -> Self {
        Self::zeroed()
    }

    /// Whether it points nowhere.
    pub fn is_null(self) -> bool {
        self.segment == 0
    }

    /// The rank in the job whose part it points into.
    pub fn rank(self) -> usize {
        self.rank as usize
    }

    /// Where in that part, in elements.
    pub fn offset(self) -> usize {
        self.offset as usize
    }

    /// So many elements further on in the same part.
    #[must_use]
    pub fn offset_by(self, count: isize) -> Self {
        let offset = self.offset.wrapping_add_signed(count as i64);
        Self { offset, ..self }
    }

    /// This rank's handle on its segment, for any operation at [`rank`](Self::rank) and
    /// [`offset`](Self::offset). Handlers may call it.
    pub fn segment(self, job: &Job) -> Result<Segment<T>> {
        let runtime = job.runtime();
        runtime.check_running()?;
        let why = match runtime.registry().get(self.segment) {
            _ if self.is_null() => "the pointer is null".into(),
            _ if self.job != runtime.tag() => "the pointer belongs to another job".into(),
            Ok(Some(found)) => match found.downcast_ref::<Segment<T>>() {
                Some(segment) => return Ok(segment.clone()),
                None => format!("the pointer's segment does not hold `{}`", type_name::<T>()),
            },
            Ok(None) => format!(
                "the pointer is into a segment that rank {} has no part in",
                job.rank()
            ),
            Err(error) => return Err(error),
        };
        Err(Error::Invalid(why))
    }

    /// Reads `count` elements from here on.
    #[track_caller]
    pub fn get(self, job: &Job, count: usize) -> Op<Vec<T>> {
        match self.segment(job) {
            Ok(segment) => segment.at(self.rank()).get(self.offset(), count),
            Err(error) => Op::failed(job.runtime(), error),
        }
    }

    /// Writes `data` from here on.
    #[track_caller]
    pub fn put(self, job: &Job, data: &[T]) -> Op<()> {
        match self.segment(job) {
            Ok(segment) => segment.at(self.rank()).put(self.offset(), data),
            Err(error) => Op::failed(job.runtime(), error),
        }
    }
}

impl<T> GlobalPtr<T> {
    fn fields(&self) -> (u64, u64, u32, u32) {
        (self.segment, self.offset, self.rank, self.job)
    }
}

impl<T> Clone for GlobalPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GlobalPtr<T> {}

impl<T> PartialEq for GlobalPtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields()
    }
}

impl<T> Eq for GlobalPtr<T> {}

impl<T> Hash for GlobalPtr<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields().hash(state);
    }
}

impl<T> fmt::Debug for GlobalPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("GlobalPtr").field("rank", &self.rank))
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}
