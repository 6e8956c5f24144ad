//! The environment variables that both the launcher and its ranks use.

use std::env;
use std::time::Duration;

use crate::{Error, Result};

/// Names the socket on which our launcher sends failure notices.
pub const NOTICES_VARIABLE: &str = "FARSIDE_DEATHS_FD";
/// The host's name as it was given to our launcher.
pub const HOST_VARIABLE: &str = "FARSIDE_HOST";
/// How many ranks a program starts when no launcher started it.
pub const RANKS_VARIABLE: &str = "FARSIDE_RANKS";
/// How long ranks wait for each other if there is no [`start_timeout`].
pub const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(300);
/// What providers must find as they load, unless the user says otherwise. The launcher sets them for
/// any program, and the library shows them to libfabric under any launcher.
pub const PROVIDER_DEFAULTS: [(&str, &str); 4] = [
    // Keeps libinfinipath from taking over signals and leaving backtrace files.
    ("IPATH_NO_BACKTRACE", "1"),
    // Keeps psm2 from pinning the process to one core.
    ("HFI_NO_CPUAFFINITY", "1"),
    // Lets cxi survive bursts of messages.
    ("FI_CXI_RX_MATCH_MODE", "hybrid"),
    // Lets a rank on efa start children.
    ("FI_EFA_FORK_SAFE", "1"),
];

/// How long ranks wait for each other, and a launcher for a host, while a job starts.
pub fn start_timeout() -> Result<Option<Duration>> {
    let text = env::var("FARSIDE_START_TIMEOUT").unwrap_or_default();
    if text.trim().is_empty() {
        return Ok(None);
    }
    match humantime::parse_duration(text.trim()) {
        Ok(timeout) if !timeout.is_zero() => Ok(Some(timeout)),
        _ => Err(Error::Setting(format!(
            "FARSIDE_START_TIMEOUT is {text:?}, not a duration such as 90s"
        ))),
    }
}
