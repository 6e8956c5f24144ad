//! The public types. They check arguments and convert results, and leave the work to the runtime.

mod atomic;
mod builder;
mod group;
mod job;
mod message;
mod op;
mod remote;
mod rpc;
mod segment;
mod strided;
mod team;

pub use atomic::{Atomic, AtomicInteger, AtomicValue};
pub use builder::Builder;
pub use group::Group;
pub use job::Job;
pub use message::{Context, Message, Reply, ReplyId, RequestId};
pub use op::Op;
pub use remote::Remote;
pub use rpc::Rpc;
pub use segment::Segment;
pub use strided::Strided;
pub use team::Team;
