//! Safe, owning wrappers over libfabric.
//!
//! [`Libfabric::get`] loads the library, [`Libfabric::offers`] lists the providers and interfaces
//! that can carry a job, and [`Endpoint::open`] opens one. An endpoint moves packets and bytes, and
//! hides what differs between providers: memory registration, operation contexts and sleeping.
//!
//! It exists for the `farside` crate, which shows none of its types. Any release may change it.

mod endpoint;
mod error;
mod library;
mod memory;
mod objects;
mod operations;
mod os;
mod packets;
mod provider;
mod query;
mod regions;

pub use endpoint::{Endpoint, Event, Options, Peer};
pub use error::{Error, Result};
pub use library::{Libfabric, Version};
pub use memory::{Local, Memory, RemoteKey};
pub use provider::{Provider, Traits};
pub use query::Offer;
pub use regions::RegionId;
