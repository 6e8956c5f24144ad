//! Active messages and one-sided put/get over libfabric and shared memory.
//!
//! A program is a [`Job`] of ranks, each a process with any number of threads. Every operation
//! starts when it is called and returns an [`Op`], which can be awaited, waited for or tested.
//!
//! ```
//! use farside::{Job, Rpc};
//!
//! const WORD_COUNT: Rpc<String, u64> = Rpc::new("word_count");
//!
//! #[tokio::main]
//! async fn main() -> farside::Result<()> {
//!     let job = Job::builder()
//!         .on(WORD_COUNT, |_context, text| text.split_whitespace().count() as u64)
//!         .start()?;
//!     let totals = job.alloc::<u64>(job.size()).await?; // the same array on every rank
//!     let next = (job.rank() + 1) % job.size();
//!
//!     let words = job.call(next, WORD_COUNT, &"to the far side".into()).await?;
//!     totals.at(0).put(job.rank(), &[words]).await?;
//!     job.barrier().await?;
//!     assert_eq!(totals.at(0).get_one(next).await?, 4);
//!     job.finish().await
//! }
//! ```
//!
//! Run bare, that is one rank. `FARSIDE_RANKS=4 cargo run` makes it four, and the same binary runs
//! under `fabric-run`, `srun` and `mpirun`.
//!
//! | To | See |
//! |---|---|
//! | run a function on another rank | [`Rpc`], [`Job::call`], [`Job::send`] |
//! | send GASNet's Short, Medium and Long messages | [`RequestId`], [`Job::request_short`], [`Reply`] |
//! | read and write another rank's memory | [`Job::alloc`], [`Segment`], [`Remote`], [`Atomic`] |
//! | compute in that memory, or point into it | [`UniqueSegment`], [`GlobalPtr`] |
//! | send a large slice | [`BulkRpc`] |
//! | make many tiny updates | [`Mailbox`], [`Array`] |
//! | put and update without handles, with fence and quiet | [`RmaContext`] |
//! | write a library with handlers of its own | [`Object`] |
//! | synchronise and reduce | [`Team`], [`Job::quiesce`] |
//! | wait for many operations | [`Group`] |
//! | test on several ranks | [`testing`] |
//!
//! Operations are unordered; only completion orders them. Nothing waits for ever on a rank that has
//! died or been cut off: see [`Error::Lost`] and [`Error::Unreachable`].
//!
//! The default feature `tokio` lets tokio's reactor drive progress and run async handlers. Futures
//! work on any executor, with or without it.
#![warn(missing_debug_implementations)]

// Each module imports only from those after it here. `tests/structure.rs` holds them to that.
pub mod testing;

#[cfg(test)]
mod simulation;

mod api;

mod runtime;

mod progress;

mod collective;

mod segments;

mod fault;

mod lane;

mod protocol;

mod transport;

mod setup;

pub mod launch;

mod bootstrap;

mod os;

mod memory;

mod sync;

pub use api::{
    Array, Atomic, AtomicInteger, AtomicOp, AtomicValue, BufferError, Builder, BulkRpc, Context,
    Distribution, GlobalPtr, Group, Job, LocalView, Mailbox, Message, Object, ObjectBuilder,
    ObjectId, Op, Remote, Reply, ReplyId, RequestId, RmaContext, Rpc, Segment, Strided, Team,
    UniqueSegment,
};
/// Types that are valid for any bits and have no padding: what segments and collectives hold.
/// To derive it, depend on `bytemuck` 1 with its feature `derive`.
pub use bytemuck::Pod;
pub use collective::{Reducible, Reduction};
use farside_common::error;
pub use farside_common::error::{Error, Result};
pub use lane::Counters;
pub use protocol::wire::{MAX_ARGS, MAX_CALL, MAX_MEDIUM};
pub use setup::{Info, Place, WaitMode, network};

/// Runs the examples in the guide, and below those in its second part.
#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/programs.md")]
struct Programs;
