//! The flags, statistics and output that the commands share.

pub mod console;
pub mod document;
pub mod launch_flags;
pub mod output;
pub mod pattern;
pub mod report;
mod spreadsheet;
pub mod stats;
pub mod status;
pub mod table;
pub mod thresholds;
pub mod units;
