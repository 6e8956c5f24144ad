//! Active messages and one-sided put/get over libfabric and shared memory.

mod bootstrap;
mod error;
mod os;
#[allow(dead_code)]
mod setup;

pub use error::{Error, Result};
pub use setup::{Info, Place, WaitMode, network};
