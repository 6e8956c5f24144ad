//! The result of `contend`.

use serde::{Deserialize, Serialize};

/// One active rank's timing of one trial.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialRow {
    pub section: String,
    pub name: String,
    #[serde(default)]
    pub rank: usize,
    pub active_threads: usize,
    pub passive_threads: usize,
    pub iter_us: f64,
    #[serde(default)]
    pub total_s: f64,
    pub ops_per_s: Option<f64>,
}

/// A section's worst row against 1 × 1.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SectionSummary {
    pub section: String,
    pub name: String,
    /// The median of the section's 1 × 1 rows.
    pub base_us: f64,
    pub worst_us: f64,
    pub worst_ratio: f64,
    pub worst_active_threads: usize,
    pub worst_passive_threads: usize,
    /// The fraction of rows that take at most twice `base_us`.
    #[serde(default)]
    pub within_2x: f64,
}
