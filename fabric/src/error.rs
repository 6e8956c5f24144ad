//! The crate's error type.

/// The result of a call into this crate.
pub type FabricResult<T> = Result<T, FabricError>;

/// What libfabric could not do, and why, as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FabricError {
    /// This process is short of memory, or of the right to pin it. No peer or link is at fault.
    #[error("{0}")]
    Shortage(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}
