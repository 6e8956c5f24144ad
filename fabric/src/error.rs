//! The crate's error type.

/// The result of a call into this crate.
pub type FabricResult<T> = Result<T, FabricError>;

/// What libfabric could not do, and why, as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FabricError(pub(crate) String);
