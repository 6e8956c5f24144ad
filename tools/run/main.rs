//! `fabric-run`: starts a program as the ranks of a job, on this host or on several.

mod parts;

use std::{ffi::OsString, mem, path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use farside::launch::Launch;
use farside_launch::appfile;
use harness::{launch_flags::LaunchFlags, units::parse_duration};

const NAME: &str = "fabric-run";

/// Start a program as the ranks of a job, on this host or on several
#[derive(Parser)]
#[command(
    name = NAME,
    version = harness::document::VERSION,
    after_help = "Examples:\n  fabric-run -n 4 ./program\n  fabric-run --hosts 'node[01-16]' --tag-output ./program --its-flag\n  fabric-run -np 1 -host a ./server : -np 4 -host b:4 ./client\n  fabric-run --app cpu-and-gpu.app"
)]
struct Flags {
    /// The program, and its arguments. As for mpirun, another may follow a `:`, with its own -np, -host, -x and -wdir
    #[arg(
        required_unless_present = "app",
        trailing_var_arg = true,
        value_name = "PROGRAM"
    )]
    command: Vec<OsString>,
    /// Run different commands in one job, from a file of lines such as: -np 2 -host a PROGRAM ARGS
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "ranks", "wdir"])]
    app: Option<PathBuf>,
    /// The directory in which the ranks run [default: this one]
    #[arg(long, alias = "wd", value_name = "DIR")]
    wdir: Option<PathBuf>,
    /// Let the other ranks run on after one fails
    #[arg(long)]
    keep_going: bool,
    /// After this long, print what each rank waits for, end the job and exit with 124 [0: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Start each line of output with its rank
    #[arg(long)]
    tag_output: bool,
    /// Let ranks on one host use shared memory, even in a measuring command
    #[arg(long)]
    shm: bool,
    #[command(flatten)]
    launch: LaunchFlags,
}

fn main() -> ExitCode {
    harness::launcher_main(NAME, run)
}

fn run(flags: &Flags) -> anyhow::Result<ExitCode> {
    let launch = match &flags.app {
        Some(path) => flags.launch.apply(Launch::from_appfile(path)?)?,
        None => launch_of_command(flags)?,
    };
    let mut launch = launch
        .keep_going(flags.keep_going)
        .tag_output(flags.tag_output);
    if flags.shm {
        launch = launch.env("FARSIDE_SHM", "1");
    }
    if let Some(timeout) = flags.timeout.filter(|it| !it.is_zero()) {
        launch = launch.timeout(timeout);
    }
    harness::run_ranks(NAME, &launch).map(ExitCode::from)
}

fn launch_of_command(flags: &Flags) -> anyhow::Result<Launch> {
    let mut parts = parts::split(&flags.command);
    let mut shared = flags.launch.clone();
    // Among several programs, -n and -x belong to the first, and a host file to all.
    let (ranks, variables) = match (parts.len(), &shared.hosts) {
        (1, _) => (shared.ranks(1)?, Vec::new()),
        (_, Some(_)) => (shared.ranks(1)?, mem::take(&mut shared.variables)),
        (_, None) => (shared.ranks.unwrap_or(1), mem::take(&mut shared.variables)),
    };
    let mut first: Vec<OsString> = vec!["-np".into(), ranks.to_string().into()];
    first.extend(variables.iter().flat_map(|it| ["-x".into(), it.into()]));
    first.extend(flags.wdir.iter().flat_map(|it| ["-wdir".into(), it.into()]));
    first.push("--".into());
    first.extend_from_slice(parts[0]);
    parts[0] = &first;
    shared.apply(appfile::launch_of(&parts)?)
}
