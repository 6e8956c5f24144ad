//! The flags, statistics and output that the commands share.

mod command;
mod common_flags;
pub mod console;
pub mod document;
mod election;
pub mod groups;
mod identify;
pub mod launch_flags;
mod manual;
pub mod metric;
pub mod output;
pub mod pattern;
pub mod report;
mod run;
pub mod schema;
mod spelling;
mod spreadsheet;
pub mod stats;
pub mod status;
pub mod table;
pub mod thread_pool;
pub mod thresholds;
pub mod units;
mod writer;

pub use command::{Command, Start, launcher_main, main, main_with, refusal, run_ranks, status_of};
pub use common_flags::{CommonFlags, ThreadBinding};
pub use election::RESULT_WRITERS;
pub use run::{Run, lock};
pub use writer::{ResultWriter, Results};
