//! The collectives in which members give or get different data: scans, and those with counts.

use std::borrow::Cow;

use bytemuck::Pod;

use super::collectives::signature;
use crate::collective::schedule::{self, Blocks};
use crate::collective::{Reduction, Signature, digest};
use crate::memory::OwnedBuffer;
use crate::os::heap::copied;
use crate::{Op, Team};

pub(super) fn into_vec<'a, T: Pod>(data: impl Into<Cow<'a, [T]>>) -> Vec<T> {
    match data.into() {
        Cow::Borrowed(slice) => copied(slice),
        Cow::Owned(vector) => vector,
    }
}

/// For a call to which members bring different lengths.
#[track_caller]
fn uneven<T>(call: &'static str, data: &[T]) -> Signature {
    Signature::new(call)
        .of::<T>()
        .holding(2 * size_of_val(data))
}

/// These take `data` as a `Vec`, which they do not copy, or as a slice, which they do. `counts` has a
/// number of elements for each member, in rank order, and their blocks lie end to end.
impl Team {
    /// As [`all_to_all`](Self::all_to_all), with `counts[n]` elements for member n. Gives the blocks
    /// received, and the count of each.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// // Member n gets n copies of each member's rank.
    /// let counts: Vec<usize> = (0..job.size()).collect();
    /// let data = vec![job.rank(); counts.iter().sum()];
    /// let (received, counts) = job.world().all_to_all_v(data, &counts).wait()?;
    /// assert_eq!(counts, vec![job.rank(); job.size()]);
    /// assert!(received.is_sorted());
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all_v<'a, T: Pod + Send + Sync>(
        &self,
        data: impl Into<Cow<'a, [T]>>,
        counts: &[usize],
    ) -> Op<(Vec<T>, Vec<usize>)> {
        let (data, counts) = (into_vec(data), counts.to_vec());
        self.enter(uneven("all_to_all_v", &data), |collective| async move {
            schedule::all_to_all_v(&collective, data, counts).await
        })
    }

    /// As [`all_gather`](Self::all_gather), for `data` of any length. Also gives each member's count.
    #[track_caller]
    pub fn all_gather_v<'a, T: Pod + Send + Sync>(
        &self,
        data: impl Into<Cow<'a, [T]>>,
    ) -> Op<(Vec<T>, Vec<usize>)> {
        let data = into_vec(data);
        self.enter(uneven("all_gather_v", &data), |collective| async move {
            schedule::all_gather_v(&collective, &data).await
        })
    }

    /// As [`gather`](Self::gather), for `data` of any length. The root also gets each member's count.
    #[track_caller]
    pub fn gather_v<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        data: impl Into<Cow<'a, [T]>>,
    ) -> Op<Option<(Vec<T>, Vec<usize>)>> {
        let data = into_vec(data);
        self.enter(
            uneven("gather_v", &data).root(root),
            move |collective| async move { schedule::gather_v(&collective, root, data).await },
        )
    }

    /// As [`scatter`](Self::scatter), with `counts[n]` elements for member n. Only the root's `data`
    /// and `counts` are used.
    #[track_caller]
    pub fn scatter_v<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        data: impl Into<Cow<'a, [T]>>,
        counts: &[usize],
    ) -> Op<Vec<T>> {
        let given = (self.rank() == root).then(|| (into_vec(data), counts.to_vec()));
        let (data, counts) = given.unwrap_or_default();
        self.enter(uneven("scatter_v", &data).root(root), move |collective| async move {
            schedule::scatter_v(&collective, root, data, counts).await
        })
    }

    /// Combines the members' equally long `data` as [`all_reduce`](Self::all_reduce) does, and gives
    /// member n the nth block of the result. All give the same `counts`.
    #[track_caller]
    pub fn reduce_scatter<'a, T: Pod + Send + Sync>(
        &self,
        data: impl Into<Cow<'a, [T]>>,
        counts: &[usize],
        reduction: Reduction<T>,
    ) -> Op<Vec<T>> {
        let (data, counts) = (into_vec(data), counts.to_vec());
        let signature = (signature("reduce_scatter", &data).reduction(reduction.combiner().name()))
            .subject(
                "with counts whose checksum is",
                digest(counts.iter().map(|&it| it as u64)),
            );
        self.enter(signature, |collective| async move {
            let blocks = Blocks::given::<T, _>(&collective, &counts, data.len())?;
            let (buffer, rank) = (OwnedBuffer::share(data), collective.rank());
            schedule::reduce_scatter(&collective, (&buffer, &blocks), reduction.combiner()).await?;
            let start = counts[..rank].iter().sum();
            Ok(copied(&schedule::reclaim(buffer)?[start..][..counts[rank]]))
        })
    }

    /// Gives member n the reduction of the equally long `data` of members 0 to n, element by element.
    #[track_caller]
    pub fn scan<'a, T: Pod + Send + Sync>(
        &self,
        data: impl Into<Cow<'a, [T]>>,
        reduction: Reduction<T>,
    ) -> Op<Vec<T>> {
        let data = into_vec(data);
        let signature = signature("scan", &data).reduction(reduction.combiner().name());
        self.enter_in_place(signature, data, |collective, buffer| async move {
            schedule::scan(&collective, &buffer, (reduction.combiner(), false)).await
        })
    }

    /// As [`scan`](Self::scan), but of the members before this one. Member 0 gets `None`.
    ///
    /// ```
    /// # let job = farside::Job::builder().start()?;
    /// let lines = 10 + job.rank();
    /// let before = job.world().exclusive_scan(&[lines], farside::Reduction::sum()).wait()?;
    /// let first_line = before.map_or(0, |sums| sums[0]);
    /// assert_eq!(first_line, (0..job.rank()).map(|rank| 10 + rank).sum());
    /// # job.finish().wait()?;
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[track_caller]
    pub fn exclusive_scan<'a, T: Pod + Send + Sync>(
        &self,
        data: impl Into<Cow<'a, [T]>>,
        reduction: Reduction<T>,
    ) -> Op<Option<Vec<T>>> {
        let data = into_vec(data);
        let signature = signature("exclusive_scan", &data).reduction(reduction.combiner().name());
        self.enter(signature, |collective| async move {
            let buffer = OwnedBuffer::share(data);
            schedule::scan(&collective, &buffer, (reduction.combiner(), true)).await?;
            (collective.rank() > 0)
                .then(|| schedule::reclaim(buffer))
                .transpose()
        })
    }
}
