//! The subcommands, which start no ranks.

use std::{
    ffi::OsString,
    io::{self, Write},
};

use anyhow::Result;
use clap::Subcommand;
use harness::status::{Status, complain, parse_flags};

use crate::{NAME, matrix::tool::MatrixTool, othello::board::Board};

#[derive(clap::Parser)]
#[command(name = NAME)]
enum Tool {
    /// Make, convert and check matrix files
    Matrixtool(MatrixTool),
    /// Count Othello's game tree from the opening, at each depth up to this one
    Perft {
        /// Moves, from 1 to 15
        #[arg(value_parser = clap::value_parser!(u32).range(1..=15))]
        depth: u32,
    },
}

/// Runs the subcommand that the arguments name, if they name one.
pub fn run(arguments: &[OsString]) -> Option<Status> {
    let first = arguments.get(1)?.to_str()?;
    Tool::has_subcommand(first).then(|| match parse_flags(NAME, arguments.iter().cloned()) {
        Ok(Tool::Matrixtool(tool)) => match tool.run() {
            Ok(checked) => status(checked, Status::Failed),
            Err(refusal) => status(Err(refusal), Status::BadInput),
        },
        Ok(Tool::Perft { depth }) => status(perft(depth), Status::Failed),
        Err(status) => status,
    })
}

fn status(outcome: Result<()>, on_error: Status) -> Status {
    let outcome = outcome.inspect_err(|error| complain(NAME, error));
    outcome.map_or(on_error, |()| Status::Done)
}

fn perft(deepest: u32) -> Result<()> {
    for depth in 1..=deepest {
        writeln!(io::stdout(), "{depth} {}", Board::OPENING.perft(depth))?;
    }
    Ok(())
}
