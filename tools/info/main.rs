//! `fabric-info`: what libfabric offers on each host, and what a job there would use.

mod differences;
mod text;

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;
use farside::{
    Error, launch,
    network::{self, Choice, Report},
};
use harness::{
    launch_flags::LaunchFlags,
    output::{check_writable, write_atomically},
    status::Status,
};
use serde_json::{Value, json};

const NAME: &str = "fabric-info";

/// Show the libfabric in use, its providers and interfaces, and what Farside would pick and why
#[derive(Parser)]
#[command(
    name = NAME,
    version = harness::document::VERSION,
    after_help = "Examples:\n  fabric-info\n  fabric-info --hosts 'node[01-16]' --iface 10.1.0.0/16\n  srun --mpi=pmi2 -N 4 fabric-info --json hosts.json\n\nThe exit status is 1 if a job with these settings could not start."
)]
struct Flags {
    /// Write the findings as JSON; - or no name is standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchFlags,
}

fn main() -> ExitCode {
    harness::launcher_main(NAME, |flags| {
        if launch::is_rank() {
            survey(flags).map(ExitCode::from)
        } else {
            start_ranks(flags)
        }
    })
}

fn start_ranks(flags: &Flags) -> Result<ExitCode> {
    if let Some(path) = &flags.json {
        check_writable(path).map_err(|cause| Error::Setting(format!("--json: {cause:#}")))?;
    }
    let launch = flags.launch.launch(env::current_exe()?, 1)?;
    harness::run_ranks(NAME, &launch.args(env::args_os().skip(1))).map(ExitCode::from)
}

fn survey(flags: &Flags) -> Result<Status> {
    let LaunchFlags {
        provider, iface, ..
    } = &flags.launch;
    let Some(report) = network::inspect(provider.as_deref(), iface.as_deref())? else {
        return Ok(Status::Done);
    };
    if flags.json.as_deref() != Some(Path::new("-")) {
        // A reader that left early, as `head` does, has all that it wanted.
        let _ = writeln!(io::stdout(), "{}", text::render(&report));
    }
    if let Some(path) = &flags.json {
        write_atomically(path, format!("{:#}\n", document(&report)).as_bytes())?;
    }
    report.choice?;
    Ok(Status::Done)
}

fn document(report: &Report) -> Value {
    let outcome = |choice: &farside::Result<Choice>| match choice {
        Ok(choice) => json!(choice),
        Err(error) => json!({ "error": error.to_string() }),
    };
    let mut hosts: Vec<_> = report.hosts.iter().map(|host| &host.name).collect();
    hosts.dedup();
    let rows = report.hosts.iter().map(|host| {
        json!({
            "host": host.name,
            "ranks": host.ranks,
            "libfabric": host.survey.libfabric,
            "file": host.survey.file,
            "problem": host.survey.problem,
            "locked_memory_limit": host.survey.locked_memory_limit,
            "providers": host.survey.providers(),
            "interfaces": host.survey.interfaces,
        })
    });
    json!({
        "format": 1,
        "command": NAME,
        "meta": {
            "provider": report.choice.as_ref().ok().map(|choice| &choice.provider),
            "libfabric": report.hosts[0].survey.libfabric,
            "ranks": report.hosts.iter().map(|host| host.ranks.len()).sum::<usize>(),
            "hosts": hosts,
            "version": env!("CARGO_PKG_VERSION"),
        },
        "rows": rows.collect::<Vec<_>>(),
        "differences": differences::between(&report.hosts),
        "choice": outcome(&report.choice),
        "across_hosts": report.across_hosts.as_ref().map(outcome),
    })
}
