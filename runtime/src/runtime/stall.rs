//! What this rank waits for, in words.

use super::Runtime;

impl Runtime {
    /// One line for each wait. It names no rank of its own and no duration, so equal lines merge.
    pub(super) fn waits(&self) -> Vec<String> {
        Vec::new()
    }
}
