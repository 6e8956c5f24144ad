//! The lines between `fabric-bw` and the ranks that it starts.

use std::time::Duration;

use harness::{Command, document::Meta, status::complain};
use serde::{Deserialize, Serialize};

use crate::{flags::Flags, protocol::Packet, row::Layout, survey::Survey};

/// Set for those ranks, to the pairs that are measured.
pub const PAIRS_VARIABLE: &str = "FABRIC_BW_PAIRS";
/// For the ranks to exit by themselves, and for lines that follow a rank's end.
pub const LAST_WAIT: Duration = Duration::from_millis(500);
/// Tells these lines from what a library prints.
const PREFIX: &str = "fabric-bw:";

#[derive(Serialize, Deserialize)]
pub enum Line {
    /// From rank 0, once the job has started.
    Started(Box<Meta>, Layout),
    /// From each rank, once it takes orders.
    Surveyed(Survey),
    /// Why the job did not start, and whether a setting is to blame.
    Failed(String, bool),
    /// From rank 0: a signal ends the run.
    Interrupted,
    Packet(Packet),
}

impl Line {
    pub fn text(&self) -> String {
        format!(
            "{PREFIX}{}",
            serde_json::to_string(self).expect("lines are plain data")
        )
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text.split_once(PREFIX)?.1).ok()
    }

    /// What is no such line is the user's to read.
    pub fn parse_or_print(text: &str) -> Option<Self> {
        let line = Self::parse(text);
        if line.is_none() {
            complain(Flags::NAME, text);
        }
        line
    }
}
