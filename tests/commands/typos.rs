//! A mistyped flag must never pass for a run that succeeded. `fabric-dwarfs`'s tests share this.

use std::{process::Output, time::Duration};

use assert_cmd::Command;

const TYPOS: &str =
    "-hots -hostfiel -hh -hV -Version -Vv -verbos -mca -oversubscribe -display-map --hots --Help";

fn run(program: &str, words: &[&str]) -> Output {
    let mut command = Command::new(program);
    let command = command.args(words).timeout(Duration::from_secs(60));
    command.output().unwrap()
}

/// Tries some slips, and each long flag with one dash and two letters swapped. `opening` is a
/// subcommand, or nothing.
pub fn assert_refused_by(program: &str, opening: &str) {
    let run = |words: &[&str]| {
        let opening = Vec::from_iter(opening.split_whitespace());
        run(program, &[&opening, words].concat())
    };
    let help = String::from_utf8(run(&["-h"]).stdout).unwrap();
    assert!(help.contains("Usage:"), "{program} {opening}: {help}");
    let listed = help.lines().filter(|line| line.trim().starts_with('-'));
    let names = listed.filter_map(|line| line.split([' ', ',']).find(|it| it.starts_with("--")));
    let swapped = names.filter(|name| name.len() > 5).filter_map(|name| {
        let mut letters = Vec::from_iter(name[1..].chars());
        letters.swap(2, 3);
        Some(String::from_iter(letters)).filter(|typo| *typo != name[1..])
    });
    let typos = Vec::from_iter(TYPOS.split(' ').map(String::from).chain(swapped));
    // Flags are read in order, so a typo that passed would reach --help, and start nothing.
    let lines = typos.iter().map(|typo| [typo.as_str(), "--help"]);
    for line in lines.chain([["-h", "a,b"], ["-V", "--help"]]) {
        let Output {
            status,
            stdout,
            stderr,
        } = run(&line);
        let stderr = String::from_utf8(stderr).unwrap();
        let ended = (status.code(), stdout.len(), stderr.lines().count());
        assert_eq!(ended, (Some(2), 0, 1), "{program} {opening} {line:?}");
        assert!(stderr.contains(line[0]), "{line:?}: {stderr}");
    }
}
