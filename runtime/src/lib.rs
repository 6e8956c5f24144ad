//! Active messages and one-sided put/get over libfabric and shared memory.

mod bootstrap;
mod error;
pub mod launch;
mod os;
#[allow(dead_code)]
mod setup;
pub mod testing;

pub use error::{Error, Result};
pub use setup::{Info, Place, WaitMode, network};
