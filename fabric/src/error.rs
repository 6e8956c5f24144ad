//! The crate's error type.

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What libfabric could not do, and why, as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);
