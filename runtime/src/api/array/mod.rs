//! An array that is spread over a team, and updated in batches.

mod batches;
mod distribution;

use std::fmt;

pub use distribution::Distribution;

use crate::collective::{Reduction, Signature, schedule};
use crate::lane::{OperationInfo, Verb};
use crate::runtime::{Entered, Name};
use crate::segments::{Backing, BatchVerb};
use crate::{Error, GlobalPtr, Op, Pod, Reducible, Result, Segment, Team, error};
use batches::{Answers, Batches};
use distribution::IndexMap;

/// One array whose elements are spread over a team, for updates and reads at many scattered indexes.
///
/// Each operation sorts its indexes into a batch for each member, so give it thousands at a time. It
/// ends when all are carried out. Operations are atomic with each other, element by element, but not
/// with puts and atomics on the [`segment`](Self::segment). A long one polls as it goes, so plain
/// handlers may run inside the call. With 1 GiB queued for a member, it gives [`Error::Full`].
///
/// Clones are cheap and name the same array, which stays until it is [released](Self::release) or the job finishes.
///
/// ```
/// use farside::{Array, Distribution, Job};
///
/// let job = Job::builder().start()?;
/// let counts = Array::<u64>::new(&job.world(), 1000, Distribution::Cyclic).wait()?;
/// counts.add(&[7, 999, 7], &[1]).wait()?;
/// job.barrier().wait()?;
/// let ranks = job.size() as u64;
/// assert_eq!(counts.gather(&[7, 8, 999]).wait()?, [2 * ranks, 0, ranks]);
/// # job.finish().wait()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Array<T> {
    segment: Segment<T>,
    map: IndexMap,
}

impl<T: Pod + Send + Sync> Array<T> {
    /// Makes an array of `len` zeroed elements in all. It is collective, and every member gives the
    /// same arguments.
    #[track_caller]
    pub fn new(team: &Team, len: usize, distribution: Distribution) -> Op<Self> {
        let map = IndexMap::new(distribution, len, team.size());
        let call = if map.is_cyclic() {
            "a cyclic array"
        } else {
            "a block array"
        };
        let signature = Signature::new(call).of::<T>().count(len);
        Segment::allocate(
            team,
            signature,
            (Backing::Fresh(map.indexes(team.rank()).len()), false),
            move |segment| Self {
                segment: segment.published(),
                map,
            },
        )
    }

    /// How many elements it has, on all members together.
    pub fn len(&self) -> usize {
        self.map.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The team that made it.
    pub fn team(&self) -> &Team {
        self.segment.team()
    }

    /// Its memory. Each member's part holds the elements of [`local_indexes`](Self::local_indexes), in order.
    pub fn segment(&self) -> &Segment<T> {
        &self.segment
    }

    /// The indexes of the elements on this member.
    pub fn local_indexes(&self) -> impl ExactSizeIterator<Item = usize> + Clone + use<T> {
        self.map.indexes(self.team().rank())
    }

    /// Where in the segment the element at `index` is.
    pub fn pointer(&self, index: usize) -> Result<GlobalPtr<T>> {
        let (member, offset) = self.check(&[index]).map(|()| self.map.locate(index))?;
        Ok(self.segment.pointer(self.team().members()[member], offset))
    }

    /// Writes a value at each index. `values` has one for each, or just one for all. Where an index
    /// comes twice, either value may stay.
    #[track_caller]
    pub fn store(&self, indexes: &[usize], values: &[T]) -> Op<()> {
        self.start((BatchVerb::Store, "store"), indexes, values, drop)
    }

    /// Reads the element at each index.
    #[track_caller]
    pub fn gather(&self, indexes: &[usize]) -> Op<Vec<T>> {
        self.start((BatchVerb::Gather, "gather"), indexes, &[], |gathered| {
            gathered
        })
    }

    /// Gives the memory back, once every operation on it has ended. It is collective, and waits for no
    /// other traffic. If a member has failed, so does this, but the array is released here all the same.
    #[track_caller]
    pub fn release(self) -> Op<()> {
        (self.segment).release_or_abandon(|error| !matches!(error, Error::Mismatch(_)))
    }

    fn check(&self, indexes: &[usize]) -> Result<()> {
        // Without an early exit the loop is vectorised.
        let (len, is_past) = (self.len(), |it: &usize| *it >= self.len());
        match indexes.iter().fold(false, |any, it| any | is_past(it)) {
            true => Err(error::out_of_range(
                indexes.iter().copied().find(is_past).unwrap_or(len),
                1,
                len,
            )),
            false => Ok(()),
        }
    }

    /// Nothing is sent unless all the arguments are right.
    #[track_caller]
    fn start<R: Send + 'static>(
        &self,
        (verb, name): (BatchVerb, &'static str),
        indexes: &[usize],
        values: &[T],
        convert: fn(Vec<T>) -> R,
    ) -> Op<R> {
        let ((runtime, memory), count) = (self.segment.parts(), indexes.len());
        let checked = (runtime.check_caller().and(memory.region().check())).and_then(|()| {
            self.check(indexes)?;
            match (verb, values.len()) {
                (BatchVerb::Gather, _) => schedule::zeroed(count),
                (_, given) if given == 1 || given == count => Ok(Vec::new()),
                (_, given) => Err(Error::Invalid(format!(
                    "there are {given} values for {count} indexes"
                ))),
            }
        });
        let gathered = match checked {
            Ok(gathered) => gathered,
            Err(error) => return Op::failed(runtime, error),
        };
        let progress = runtime.progress();
        let promise = progress.promise_here(OperationInfo::new(
            Verb::Promised,
            size_of_val(&gathered[..]),
        ));
        let request = promise.request();
        let done = move |result: Result<_>| promise.fulfil(progress, result.map(convert));
        let code = runtime.handlers().intern(Name::new("an array's", name));
        let batches = Batches {
            runtime,
            memory,
            map: self.map,
            verb,
            indexes,
            values,
            operation: (OperationInfo::new(Verb::Call, 0).for_handler(code))
                .on([memory.region().id(), 0]),
            answers: Answers::new(gathered, Box::new(done)),
            sent: Default::default(),
        };
        batches.run();
        Op::entered(runtime, Entered::Promised(request))
    }
}

impl<T: Reducible + Send + Sync> Array<T> {
    /// Adds a value at each index. `values` has one for each, or just one for all. Integers wrap around.
    #[track_caller]
    pub fn add(&self, indexes: &[usize], values: &[T]) -> Op<()> {
        let verb = match Reduction::<T>::IS_OF_INTEGERS {
            true => BatchVerb::AddIntegers,
            false => BatchVerb::AddFloats,
        };
        self.start((verb, "add"), indexes, values, drop)
    }
}

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        let (segment, map) = (self.segment.clone(), self.map);
        Self { segment, map }
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("len", &self.map.len())
            .finish_non_exhaustive()
    }
}
