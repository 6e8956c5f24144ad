//! The flags that every measuring command takes.

use std::time::Duration;

use farside::{Builder, Job};

use crate::{launch_flags::LaunchFlags, output::Outputs, units::parse_duration};

/// Where the ranks run, how they talk, and where the results go.
#[derive(Clone, Debug, clap::Args)]
pub struct CommonFlags {
    /// End the run after this long with what it has, marked as partial
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub time_limit: Option<Duration>,
    /// The ranks and the runtime's settings.
    #[command(flatten)]
    pub launch: LaunchFlags,
    /// Let ranks on one host use shared memory instead of the network
    #[arg(long)]
    pub shm: bool,
    /// The result files.
    #[command(flatten)]
    pub outputs: Outputs,
}

impl CommonFlags {
    /// A builder with the settings given as flags, which another launcher does not pass on.
    pub(crate) fn builder(&self) -> Builder {
        let flags = &self.launch;
        // These commands measure the network, so the library's defaults do not apply: TCP in place
        // of a broken adapter would hide the fault, and shared memory would bypass it.
        let mut builder = Job::builder().fallback(false);
        if self.shm || std::env::var_os("FARSIDE_SHM").is_none_or(|value| value.is_empty()) {
            builder = builder.shm(self.shm);
        }
        if let Some(provider) = &flags.provider {
            builder = builder.provider(provider);
        }
        if let Some(iface) = &flags.iface {
            builder = builder.iface(iface);
        }
        if let Some(wait) = flags.wait {
            builder = builder.wait(wait);
        }
        if let Some(lanes) = flags.lanes {
            builder = builder.lanes(lanes);
        }
        if flags.no_coalesce {
            builder = builder.coalesce(false);
        }
        if let Some(timeout) = flags.peer_timeout {
            builder = builder.peer_timeout(timeout);
        }
        builder
    }
}
