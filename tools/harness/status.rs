//! Exit statuses, and the one-line reasons that go with them.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use farside::Error;

use crate::{manual, spelling, table::printable};

/// How a command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Everything asked for was done.
    Done = 0,
    /// The run failed or was interrupted.
    Failed = 1,
    /// A flag or an input file cannot be used.
    BadInput = 2,
    /// A threshold was missed, or a pair was unreachable.
    Missed = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// Prints `command: reason` on standard error, as one line in one write.
pub fn complain(command: &str, reason: impl Display) {
    let line = format!("{command}: {}\n", one_line(&format!("{reason:#}")));
    // With standard error closed, the exit status is all that is left to say it.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// An error without the name of its rank, which a finding gives in its own words.
pub fn cause(error: Error) -> String {
    match error {
        Error::Lost { cause, .. } | Error::Unreachable { cause, .. } => cause,
        other => other.to_string(),
    }
}

/// Reads the flags. `Err` is the status to exit with, after help, the version, what `--generate`
/// asked for, or a one-line reason.
pub fn parse_flags<F: clap::Parser>(
    command: &str,
    arguments: impl IntoIterator<Item = std::ffi::OsString>,
) -> Result<F, Status> {
    let printed = |outcome: io::Result<()>| outcome.map_or(Status::Failed, |()| Status::Done);
    let ending = |error: clap::Error| {
        if error.use_stderr() {
            complain(command, flag_reason(&error.to_string()));
            return Status::BadInput;
        }
        printed(error.print())
    };
    let (arguments, flags) = (Vec::from_iter(arguments), F::command().arg(manual::flag()));
    if let Some(product) = manual::requested(&arguments).map_err(ending)? {
        let text = manual::generate(product, flags);
        return Err(printed(text.and_then(|text| io::stdout().write_all(&text))));
    }
    // A copy, since building fixes the name in the usage line before the program's own is known.
    let mut built = flags.clone();
    built.build();
    let arguments = spelling::respell(&built, arguments).map_err(|reason| {
        complain(command, reason);
        Status::BadInput
    })?;
    let matches = flags.try_get_matches_from(arguments).map_err(ending)?;
    F::from_arg_matches(&matches).map_err(ending)
}

/// The cause and the tips in clap's message, without the usage text.
fn flag_reason(message: &str) -> String {
    let paragraphs = message.trim_start_matches("error: ").split("\n\n");
    let wanted = paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more information"))
        .map(one_line);
    wanted.collect::<Vec<_>>().join("; ")
}

fn one_line(text: &str) -> String {
    printable(&text.lines().map(str::trim).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Debug, Parser)]
    struct Example {
        #[arg(long, value_parser = ["am", "put"])]
        operation: String,
    }

    #[test]
    fn a_flag_error_is_one_line_with_its_tip() {
        let reason = |flag| {
            flag_reason(
                &Example::try_parse_from(["x", flag])
                    .unwrap_err()
                    .to_string(),
            )
        };
        assert_eq!(
            reason("--operation=zz"),
            "invalid value 'zz' for '--operation <OPERATION>' [possible values: am, put]"
        );
        let misspelt = reason("--operatoin");
        assert!(misspelt.ends_with("'--operation'") && !misspelt.contains('\n'));
    }
}
