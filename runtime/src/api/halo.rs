//! A put that is strided on both sides, with a signal.

use super::typed::{Addressee, TypedMessage};
use crate::lane::{OperationInfo, Started, Verb};
use crate::runtime::Name;
use crate::segments::{PutSource, Update};
use crate::{MAX_CALL, Op, Pod, Remote, Segment, Strided, error};

impl<T: Pod> Remote<'_, T> {
    /// As [`put_signal`](Self::put_signal), from the places `from` in `data` to the places `to` here: a face of
    /// one grid into the halo of another. Both name equally many elements, up to 1 GiB.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// use farside::Strided;
    ///
    /// let (grid, arrived) = (job.alloc::<u8>(2 * 3).wait()?, job.alloc::<u64>(1).wait()?);
    /// let column = |nth| Strided::new(nth, 1).repeat(2, 3);
    /// let next = grid.at((job.rank() + 1) % job.size());
    /// next.put_strided_signal(column(0), b"abcdef", column(2), &arrived, 0).wait()?;
    ///
    /// arrived.signalled(0, 1).wait()?;
    /// assert_eq!(grid.at(job.rank()).get(0, 6).wait()?, b"c\0\0f\0\0");
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn put_strided_signal(
        self,
        to: Strided,
        data: &[T],
        from: Strided,
        signals: &Segment<u64>,
        index: usize,
    ) -> Op<()> {
        let started = self.start_strided_signal(to, (data, from), (signals, index));
        Op::unit(self.runtime(), started)
    }

    #[track_caller]
    fn start_strided_signal(
        self,
        to: Strided,
        (data, from): (&[T], Strided),
        (signals, index): (&Segment<u64>, usize),
    ) -> Started {
        let (runtime, (memory, lanes, rank)) = (self.runtime(), self.target());
        let pieces = self.pieces(to.clone())?;
        let mut payload = from.pack(data, pieces.count * pieces.len / size_of::<T>())?;
        let (signals, _) = signals.locate_in((runtime, rank), index, 1)?;
        runtime.check_access(rank)?;
        (memory.check_member(rank).and(signals.check_member(rank)))?;
        if memory.is_near(rank) {
            memory.put(lanes, rank, pieces, PutSource::Borrowed(&payload))?;
            return memory.put_signal(lanes, (rank, 0), &[], (signals, index));
        }
        let (places, signal) = (to.into_lattice(), (signals.id_at(rank), index));
        Update::Strided { places, signal }.append_to(&mut payload);
        error::check_size(
            "bytes in a strided put with a signal",
            payload.len(),
            MAX_CALL,
        )?;
        let code = runtime
            .handlers()
            .intern(Name::new("a segment's", "put_strided_signal"));
        let message = TypedMessage {
            runtime,
            rank,
            to: Addressee::of_update(code, memory.id_at(rank)),
            payload: &payload,
            operation: OperationInfo::new(Verb::Call, 0)
                .on([memory.region().id(), signals.region().id()]),
        };
        message.call()
    }
}
