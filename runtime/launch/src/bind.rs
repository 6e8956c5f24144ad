//! Sharing a machine's cores between its ranks.

use std::fmt;
use std::str::FromStr;

use farside_common::{Error, Result, error};

use crate::os;

/// The cores that the launcher could use on this machine, as a comma-separated list.
pub(super) const MACHINE_CORES_VARIABLE: &str = "FARSIDE_MACHINE_CORES";

/// How ranks are bound to cores. Binding never goes outside the cores that the launcher has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bind {
    /// Each rank gets its own share of the cores, or one core in turn if ranks outnumber them.
    #[default]
    Rank,
    /// The same, and `FARSIDE_BIND=thread` asks the program to [pin](pin_thread) its threads.
    Thread,
    /// Every rank may use every core.
    None,
}

impl FromStr for Bind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Rank, Self::Thread, Self::None]
            .into_iter()
            .find(|bind| text.trim().eq_ignore_ascii_case(&bind.to_string()))
            .ok_or_else(|| Error::Setting(format!("`{text}` is not rank, thread or none")))
    }
}

impl fmt::Display for Bind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rank => "rank",
            Self::Thread => "thread",
            Self::None => "none",
        })
    }
}

/// The cores on which the calling thread may run.
pub fn cores() -> Vec<usize> {
    farside_common::host::allowed_cores()
}

/// The cores that the job may use on this machine, before the launcher bound each rank to its
/// share. Under another launcher, the same as [`cores`].
pub fn machine_cores() -> Vec<usize> {
    std::env::var(MACHINE_CORES_VARIABLE)
        .ok()
        .and_then(|list| list.split(',').map(|core| core.parse().ok()).collect())
        .unwrap_or_else(cores)
}

/// Restricts the calling thread, and threads that it starts later, to `cores`.
pub fn pin_thread(cores: &[usize]) -> Result<()> {
    os::cores::pin_thread(cores).map_err(error::system(&format!("run on cores {cores:?}")))
}

/// The cores of the rank at `index` among a machine's `count` ranks.
pub(super) fn share(cores: &[usize], index: usize, count: usize) -> &[usize] {
    match cores.len() {
        0 => cores,
        len if count > len => &cores[index % len..][..1],
        len => &cores[index * len / count..(index + 1) * len / count],
    }
}
