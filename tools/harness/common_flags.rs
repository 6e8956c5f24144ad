//! The flags that every measuring command takes.

use std::{env, time::Duration};

use farside::{Builder, Job, launch};
use serde_json::{Value, json};

use crate::{document::Meta, launch_flags::LaunchFlags, output::Outputs, units::parse_duration};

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

/// The cores that threads are pinned to, round-robin; none unless each thread is to have one.
#[derive(Clone)]
pub struct ThreadBinding(Vec<usize>);

impl ThreadBinding {
    /// Under `--bind thread`, pins the calling thread to the `index`th of the rank's cores.
    pub fn bind(&self, index: usize) -> farside::Result<()> {
        match self.0.as_slice() {
            [] => Ok(()),
            cores => launch::pin_thread(&[cores[index % cores.len()]]),
        }
    }
}

impl CommonFlags {
    fn bind(&self) -> Option<String> {
        (self.launch.bind.map(|bind| bind.to_string())).or_else(|| env::var("FARSIDE_BIND").ok())
    }

    /// Call it before any thread is pinned.
    pub fn thread_binding(&self) -> ThreadBinding {
        ThreadBinding(match self.bind().as_deref() {
            Some("thread") => launch::cores(),
            _ => Vec::new(),
        })
    }

    /// The circumstances of a job, but for its interfaces. `settings` are the command's own.
    pub fn describe(&self, job: &Job, settings: Value) -> farside::Result<Meta> {
        let hosts = (0..job.size()).map(|rank| Ok(job.place(rank)?.host));
        let mut meta = Meta::new(hosts.collect::<farside::Result<_>>()?);
        let info = job.info();
        meta.provider.clone_from(&info.provider);
        meta.libfabric.clone_from(&info.libfabric);
        meta.shm = info.shm;
        let shared = json!({
            "wait": info.wait.to_string(),
            "lanes": info.lanes,
            "coalesce": info.coalesce,
            "credits": info.credits,
            "peer_timeout_s": info.peer_timeout.as_secs_f64(),
            "bind": self.bind(),
            "time_limit_s": self.time_limit.map(|limit| limit.as_secs_f64()),
        });
        meta.settings = ([settings, shared].iter().filter_map(Value::as_object))
            .flat_map(Clone::clone)
            .collect();
        Ok(meta)
    }

    /// A builder with the settings given as flags, which another launcher does not pass on.
    pub(crate) fn builder(&self) -> Builder {
        let flags = &self.launch;
        // These commands measure the network, so the library's defaults do not apply: TCP in place
        // of a broken adapter would hide the fault, and shared memory would bypass it.
        let mut builder = Job::builder().fallback(false);
        if self.shm || env::var_os("FARSIDE_SHM").is_none_or(|value| value.is_empty()) {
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
