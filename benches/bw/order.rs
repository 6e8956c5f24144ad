//! What a coordinator asks of a rank, and what it gets back.

use serde::{Deserialize, Serialize};

use crate::{
    meter::{Part, Reading},
    row::{Pair, Row},
    survey::Survey,
};

/// A rank carries orders out one after another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Do the first part, and have your partner do the second.
    Measure([Part; 2]),
    /// Try a small message to each rank that you surveyed at the start.
    Survey,
    /// Keep these rows for a later coordinator.
    Keep(Vec<(Pair, Row)>),
    /// Give some of the rows that you keep, after this many.
    Recall(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// In the order of the parts. After a failure the second may be missing.
    Readings(Vec<Reading>),
    /// With nothing but its failures.
    Survey(Survey),
    /// None once all have been given.
    Rows(Vec<(Pair, Row)>),
}

impl Answer {
    pub fn has_rows(&self) -> bool {
        matches!(self, Self::Rows(rows) if !rows.is_empty())
    }
}
