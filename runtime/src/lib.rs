//! Active messages and one-sided put/get over libfabric and shared memory.

mod bootstrap;
mod error;
mod os;

pub use error::{Error, Result};
