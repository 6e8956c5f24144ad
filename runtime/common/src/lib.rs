//! What Farside's runtime, its launcher and its libfabric wrappers share.
//!
//! It exists for the `farside` crate, which shows only [`Error`] and [`Result`]. Any release may
//! change it.

pub mod error;
pub mod host;
pub mod limits;
pub mod mapping;
pub mod memory;
pub mod notices;
pub mod pmi;
pub mod poll;
pub mod ranks;
pub mod variables;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, Result};
pub use memory::Memory;

/// Locks a mutex whose data no panic can leave half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
