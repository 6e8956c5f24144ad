//! mpirun's `a : b`, which runs several programs as one job.

use std::{env, ffi::OsString};

use farside_launch::appfile;

/// `command` is the end of the command line, from the first program on. Gives that program with its
/// arguments, and then each further part.
///
/// A program may take a `:` of its own, as `cut -d : -f 1` does. So colons divide only a line that
/// is plainly written for mpirun, and never one with `--` before the program.
pub fn split(command: &[OsString]) -> Vec<&[OsString]> {
    let mut flags = Vec::from_iter(env::args_os());
    flags.truncate(flags.len() - command.len());
    let parts = Vec::from_iter(command.split(|word| word == ":"));
    let is_for_mpirun = flags.iter().any(|word| appfile::is_mpirun_option(word))
        || parts[1..].iter().any(|part| appfile::is_plainly_part(part));
    let is_verbatim = flags.last().is_some_and(|word| word == "--");
    match is_for_mpirun && !is_verbatim {
        true => parts,
        false => vec![command],
    }
}
