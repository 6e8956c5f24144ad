//! `fabric-dwarfs`: one problem, shared among unequal CPUs and GPUs by their speed.
#![allow(dead_code)]

mod gpu;
mod input;
mod matrix;
mod othello;
mod tools;

use std::{env, process::ExitCode};

use harness::status::{Status, complain};

const NAME: &str = "fabric-dwarfs";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    let status = tools::run(&arguments).unwrap_or_else(|| {
        complain(NAME, "name a subcommand: matrixtool or perft");
        Status::BadInput
    });
    status.into()
}
