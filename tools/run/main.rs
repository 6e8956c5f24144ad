//! `fabric-run`: starts a program as the ranks of a job, on this host or on several.

use std::{env, ffi::OsString, process::ExitCode};

use clap::Parser;
use farside::{
    Error,
    launch::{self, Outcome},
};
use harness::{
    launch_flags::LaunchFlags,
    status::{Status, complain, parse_flags},
};

const NAME: &str = "fabric-run";

/// Start a program as the ranks of a job, on this host or on several
#[derive(Parser)]
#[command(
    name = NAME,
    version,
    after_help = "Examples:\n  fabric-run -n 4 ./program\n  fabric-run --hosts node[01-16] --tag-output ./program --its-flag"
)]
struct Flags {
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    /// Let the other ranks run on after one fails
    #[arg(long)]
    keep_going: bool,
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
    launch::serve_if_agent();
    let flags: Flags = match parse_flags(NAME, env::args_os()) {
        Ok(flags) => flags,
        Err(status) => return status.into(),
    };
    match run(&flags) {
        Ok(outcome) => {
            if let Some(failure) = outcome.failure() {
                complain(NAME, failure);
            }
            outcome.exit_code().into()
        }
        Err(error) => {
            complain(NAME, &error);
            match error.downcast_ref() {
                Some(Error::Setting(_)) => Status::BadInput.into(),
                _ => Status::Failed.into(),
            }
        }
    }
}

fn run(flags: &Flags) -> anyhow::Result<Outcome> {
    let mut launch = (flags.launch.launch(&flags.command[0], 1)?)
        .args(&flags.command[1..])
        .keep_going(flags.keep_going)
        .tag_output(flags.tag_output);
    if flags.shm {
        launch = launch.env("FARSIDE_SHM", "1");
    }
    Ok(launch.run()?)
}
