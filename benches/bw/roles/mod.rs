//! The processes of a run, and their I/O.
//!
//! Where `fabric-bw` starts its own ranks it coordinates them from the launcher, over their standard
//! input and output. Under another launcher a rank coordinates, over the network under test.

mod launcher;
mod line;
mod link;
mod networked;
mod piped;
mod relaunch;
mod worker;

use std::env;

use anyhow::Result;
use harness::Start;

pub use self::launcher::coordinate_from_launcher;
use crate::flags::Flags;

/// A rank's whole run.
pub fn take_part(flags: &Flags, start: &mut Start) -> Result<()> {
    match env::var(line::PAIRS_VARIABLE) {
        Ok(pairs) => piped::serve(flags, serde_json::from_str(&pairs)?, start.builder()),
        Err(_) => networked::take_part(flags, start),
    }
}
