//! The collectives that move equally much data for each member.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice};

use crate::collective::schedule::{self, Blocks};
use crate::collective::small::AllReduce;
use crate::collective::{Collective, Reduction, Signature};
use crate::lane::Salvage;
use crate::memory::{Buffer, OwnedBuffer, Span};
use crate::os::heap::{self, copied};
use crate::runtime::RankNetwork;
use crate::{Op, Result, Team};

impl Team {
    /// Gives every member the root's `data`. The others' is ignored, and may be empty.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let text = if job.rank() == 0 { "only rank 0 knows" } else { "" };
    /// let bytes = job.world().broadcast(0, text.as_bytes()).wait()?;
    /// assert_eq!(bytes, b"only rank 0 knows");
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn broadcast<T: Pod + Send + Sync>(&self, root: usize, data: &[T]) -> Op<Vec<T>> {
        let data = self.copy_at(root, data);
        let signature = Signature::new("broadcast").of::<T>().root(root);
        let signature = signature.holding(size_of_val(&data[..]));
        self.enter(signature, move |collective| async move {
            schedule::broadcast(&collective, root, data).await
        })
    }

    /// Combines the members' `data`, element by element. The root gets the result, the rest `None`.
    #[track_caller]
    pub fn reduce<T: Pod + Send + Sync>(
        &self,
        root: usize,
        data: &[T],
        reduction: Reduction<T>,
    ) -> Op<Option<Vec<T>>> {
        let signature = signature("reduce", data).reduction(reduction.combiner().name());
        let buffer = OwnedBuffer::share(copied(data));
        self.enter(signature.root(root), move |collective| async move {
            collective.communicator.check(root)?;
            let all_at_root = (0..collective.size()).map(|it| usize::from(it == root));
            let blocks = Blocks::counted(all_at_root, buffer.size());
            schedule::reduce_scatter(&collective, (&buffer, &blocks), reduction.combiner()).await?;
            (collective.rank() == root)
                .then(|| schedule::reclaim(buffer))
                .transpose()
        })
    }

    /// Combines the members' `data`, element by element. All get the same bits, floats included,
    /// and so does every run with the same input and team size.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// use farside::Reduction;
    ///
    /// let (error, peak) = (0.25, job.rank() as f64);
    /// let worst = job.world().all_reduce(&[error, peak], Reduction::max()).wait()?;
    /// assert_eq!(worst, [0.25, (job.size() - 1) as f64]);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_reduce<T: Pod + Send + Sync>(
        &self,
        data: &[T],
        reduction: Reduction<T>,
    ) -> Op<Vec<T>> {
        self.all_reduce_in_place(copied(data), reduction)
    }

    /// Gives the root the members' equally long `data`, end to end in rank order. The rest get `None`.
    #[track_caller]
    pub fn gather<T: Pod + Send + Sync>(&self, root: usize, data: &[T]) -> Op<Option<Vec<T>>> {
        let (signature, data) = (signature("gather", data).root(root), copied(data));
        self.enter(signature, move |collective| async move {
            schedule::gather(&collective, root, data).await
        })
    }

    /// Gives every member all the members' equally long `data`, end to end in rank order.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let ranks = job.world().all_gather(&[job.rank()]).wait()?;
    /// assert_eq!(ranks, job.world().members());
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_gather<T: Pod + Send + Sync>(&self, data: &[T]) -> Op<Vec<T>> {
        let (len, total) = (data.len(), data.len().saturating_mul(self.size()));
        let Some(mut whole) = heap::zeroed(total) else {
            // The others must hear of it.
            return self.enter(signature("all_gather", data), move |_| async move {
                Err(schedule::no_memory(total))
            });
        };
        Span::from(schedule::as_bytes(&mut whole[self.rank() * len..][..len]))
            .copy_from(cast_slice::<T, u8>(data));
        self.all_gather_in_place(whole)
    }

    /// Cuts the root's `data` into equal blocks and gives the nth to member n. The others' `data`
    /// is ignored, and may be empty.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let work: Vec<usize> = (0..2 * job.size()).collect();
    /// let mine = job.world().scatter(0, &work).wait()?;
    /// assert_eq!(mine, [2 * job.rank(), 2 * job.rank() + 1]);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn scatter<T: Pod + Send + Sync>(&self, root: usize, data: &[T]) -> Op<Vec<T>> {
        let data = self.copy_at(root, data);
        let signature = Signature::new("scatter").of::<T>().root(root);
        let signature = signature.holding(size_of_val(&data[..]));
        self.enter(signature, move |collective| async move {
            schedule::scatter(&collective, root, data).await
        })
    }

    /// Cuts every member's equally long `data` into equal blocks and sends the nth to member n.
    /// The result holds the blocks received, in rank order.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let blocks: Vec<[usize; 2]> = (0..job.size()).map(|to| [job.rank(), to]).collect();
    /// let received = job.world().all_to_all(&blocks).wait()?;
    /// assert!((0..job.size()).all(|from| received[from] == [from, job.rank()]));
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all<T: Pod + Send + Sync>(&self, data: &[T]) -> Op<Vec<T>> {
        self.all_to_all_in_place(copied(data))
    }

    fn copy_at<T: Pod>(&self, root: usize, data: &[T]) -> Vec<T> {
        copied(if self.rank() == root { data } else { &[] })
    }
}

/// Collectives that work in a vector and give it back. They copy nothing that the transport does not,
/// and need a few MiB beside it at most.
///
/// Each matches its borrowing form on other members, except that a broadcast in place matches only
/// itself. After an error, [`Op::wait_or_recover`] gives the vector back too.
impl Team {
    /// As [`broadcast`](Self::broadcast), into a `buffer` that is equally long on all members.
    #[track_caller]
    pub fn broadcast_in_place<T: Pod + Send + Sync>(
        &self,
        root: usize,
        buffer: Vec<T>,
    ) -> Op<Vec<T>> {
        let signature = signature("broadcast_in_place", &buffer).root(root);
        self.enter_in_place(signature, buffer, move |collective, buffer| async move {
            schedule::broadcast_in_place(&collective, root, &buffer).await
        })
    }

    /// As [`all_reduce`](Self::all_reduce), and with the same bits.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let mut gradient = vec![0.5_f32; 1 << 20];
    /// for _ in 0..3 {
    ///     gradient = job.world().all_reduce_in_place(gradient, farside::Reduction::max()).wait()?;
    /// }
    /// assert_eq!(gradient[0], 0.5);
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn all_reduce_in_place<T: Pod + Send + Sync>(
        &self,
        buffer: Vec<T>,
        reduction: Reduction<T>,
    ) -> Op<Vec<T>> {
        let signature = signature("all_reduce", &buffer).reduction(reduction.combiner().name());
        match self.runtime().check_caller() {
            Ok(()) => self.enter_small(
                signature,
                AllReduce {
                    data: buffer,
                    reduction,
                },
            ),
            Err(error) => Op::entered(
                self.runtime(),
                self.runtime()
                    .refuse(signature.operation(), Salvage::new(error, buffer)),
            ),
        }
    }

    /// As [`all_gather`](Self::all_gather). `buffer` has an equal block for each member, and this
    /// member's own holds its data.
    #[track_caller]
    pub fn all_gather_in_place<T: Pod + Send + Sync>(&self, buffer: Vec<T>) -> Op<Vec<T>> {
        let len = buffer.len();
        let signature = signature("all_gather", &buffer).count(len / self.size());
        self.enter_in_place(signature, buffer, move |collective, buffer| async move {
            let block = schedule::share(&collective, len)? * size_of::<T>();
            let blocks = Blocks::equal(collective.size(), block);
            schedule::all_gather_in_place(&collective, &buffer, &blocks).await
        })
    }

    /// As [`all_to_all`](Self::all_to_all). The block from member n replaces the block for it.
    #[track_caller]
    pub fn all_to_all_in_place<T: Pod + Send + Sync>(&self, buffer: Vec<T>) -> Op<Vec<T>> {
        let len = buffer.len();
        self.enter_in_place(
            signature("all_to_all", &buffer),
            buffer,
            move |collective, buffer| async move {
                schedule::share(&collective, len)?;
                schedule::all_to_all(&collective, &buffer).await
            },
        )
    }

    pub(super) fn enter_in_place<T: Pod + Send + Sync, F: Future<Output = Result<()>> + Send>(
        &self,
        signature: Signature,
        buffer: Vec<T>,
        schedule: impl FnOnce(Collective<RankNetwork>, Arc<dyn Buffer>) -> F + Send + 'static,
    ) -> Op<Vec<T>> {
        let entry = (self.communicator(), signature);
        Op::entered(
            self.runtime(),
            self.runtime().enter_in_place(entry, buffer, schedule),
        )
    }
}

/// For a call to which every member brings as much.
#[inline(always)]
#[track_caller]
pub(super) fn signature<T>(call: &'static str, data: &[T]) -> Signature {
    // The data, and as much again on its way out and on its way in.
    let held = 3 * size_of_val(data);
    Signature::new(call)
        .of::<T>()
        .count(data.len())
        .holding(held)
}
