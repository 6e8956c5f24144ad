//! Safe, owning wrappers over libfabric.
//!
//! [`Libfabric::get`] loads the library, [`Libfabric::entries`] lists the providers and interfaces
//! that can carry a job, and [`Endpoint::open`] opens one. An endpoint moves packets and bytes, and
//! hides what differs between providers: memory registration, operation contexts, the confirmation
//! of writes, and sleeping.
//!
//! It exists for the `farside` crate, which shows none of its types. Any release may change it.

mod bursts;
mod endpoint;
mod environment;
mod error;
mod library;
mod memory;
mod objects;
mod operations;
mod os;
mod pinning;
mod pool;
mod provider;
mod query;
mod quirks;
mod regions;
mod registrar;
mod variables;
mod verbs;

pub use endpoint::{Completion, Endpoint, Options, Peer, pinned_bytes};
pub use error::{FabricError, FabricResult};
pub use library::{Libfabric, Version};
pub use memory::{Local, RemoteKey};
pub use os::NewSockets;
pub use provider::{Provider, ProviderCapabilities};
pub use query::ProviderEntry;
pub use regions::RegionId;
pub use registrar::{Registrar, Registration};
pub use variables::{JobFacts, configure};
