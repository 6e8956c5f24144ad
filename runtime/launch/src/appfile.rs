//! Appfiles, in the form that Open MPI's `mpirun --app` reads: a command a line, after options
//! that say how many ranks run it, and where. The parts of mpirun's `a : b` have the same form.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use farside_common::{Error, Result};
use rustix::fs::{Access, access};

use super::{AppContext, Hosts, Launch, MAX_RANKS, placement, text_file};

/// A launch of the parts of a command line, each written as a line of an appfile is.
pub fn launch_of(parts: &[&[OsString]]) -> Result<Launch> {
    let part = |(number, words): (usize, &&[OsString])| {
        parse_words(words).map_err(|cause| match parts.len() {
            1 => Error::Setting(cause),
            _ => Error::Setting(format!(
                "part {number} of the command: {cause}; to pass `:` to a program, put `--` before \
                 the program"
            )),
        })
    };
    let parts: Result<_> = (1..).zip(parts).map(part).collect();
    parts.map(Launch::of)
}

/// Whether the word is an option that mpirun has, in a spelling that few other programs have.
pub fn is_mpirun_option(word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let option = word.split('=').next().unwrap_or_default();
    let names = ["np", "host", "machinefile", "wdir", "wd"];
    matches!(option, "-H" | "-hosts" | "-hostfile")
        || (option.starts_with('-') && names.contains(&option.trim_start_matches('-')))
}

/// Whether the words after a `:` can hardly be more arguments of the program before it.
pub fn is_plainly_part(words: &[OsString]) -> bool {
    let Some(first) = words.first() else {
        return false;
    };
    let is_program = |name: &OsStr| match name.as_encoded_bytes().contains(&b'/') {
        true => Path::new(name).is_file() && access(name, Access::EXEC_OK).is_ok(),
        false => placement::find_on_path(name).is_some(),
    };
    let is_ours = ["-n", "--ranks", "--hosts"].iter().any(|it| first == it);
    is_mpirun_option(first) || parse_words(words).is_ok_and(|it| is_ours || is_program(&it.program))
}

pub(super) fn parse(text: &str) -> Result<Vec<AppContext>, String> {
    let (mut parts, mut size) = (Vec::new(), 0);
    for (number, line) in text_file::continued_lines(text) {
        let part = parse_line(&line).map_err(|cause| format!("line {number}: {cause}"))?;
        size += part.ranks.unwrap_or_default();
        if size > MAX_RANKS {
            return Err(format!(
                "line {number}: there are more than {MAX_RANKS} ranks"
            ));
        }
        parts.push(part);
    }
    if parts.is_empty() {
        return Err("no program is named".into());
    }
    Ok(parts)
}

fn parse_line(line: &str) -> Result<AppContext, String> {
    let words = shlex::split(line).ok_or("a quote is not closed")?;
    parse_words(&Vec::from_iter(words.into_iter().map(OsString::from)))
}

fn parse_words(words: &[OsString]) -> Result<AppContext, String> {
    let mut words = words.iter().peekable();
    let mut part = AppContext::default();
    while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
        let word = word.to_string_lossy();
        let (option, attached) = match word.split_once('=') {
            Some((option, value)) => (option, Some(OsStr::new(value))),
            None if word == "--" => break,
            None => (&*word, None),
        };
        let mut value = || {
            let value = attached.or_else(|| words.next().map(OsString::as_os_str));
            value.ok_or_else(|| format!("{option} needs a value"))
        };
        let text = |value: &OsStr| {
            let text = value.to_str().map(str::to_owned);
            text.ok_or_else(|| format!("the value of {option} is not UTF-8"))
        };
        let mut set_hosts = |hosts: Result<Hosts>| {
            let earlier = hosts.map(|hosts| part.hosts.replace(hosts));
            earlier.map_err(|cause| cause.to_string())
        };
        let repeated = match &*option.trim_start_matches('-').to_lowercase() {
            "np" | "n" | "c" | "ranks" => {
                let ranks = rank_count(&text(value()?)?)?;
                part.ranks.replace(ranks).is_some()
            }
            "host" | "hosts" | "h" => set_hosts(Hosts::parse(&text(value()?)?))?.is_some(),
            "hostfile" | "machinefile" => set_hosts(Hosts::read(value()?))?.is_some(),
            "wdir" | "wd" => part.directory.replace(value()?.into()).is_some(),
            "x" => {
                let variable = text(value()?)?;
                part.variables.push(match variable.split_once('=') {
                    Some((name, value)) => (name.into(), Some(value.into())),
                    None => (variable.into(), None),
                });
                false
            }
            _ => {
                return Err(format!(
                    "unknown option `{option:.80}`; a program takes -np, -host, -hostfile, -x \
                     and -wdir"
                ));
            }
        };
        if repeated {
            return Err(format!("{option} is given twice"));
        }
    }
    part.program = words.next().ok_or("no program follows the options")?.into();
    part.args = words.map(Into::into).collect();
    let slots = part.hosts.as_ref().map_or(1, Hosts::slots);
    part.ranks.get_or_insert(slots);
    Ok(part)
}

fn rank_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|n| (1..=MAX_RANKS).contains(n));
    count.ok_or_else(|| format!("`{text:.80}` is not a number of ranks from 1 to {MAX_RANKS}"))
}
