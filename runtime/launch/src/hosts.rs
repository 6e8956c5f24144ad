//! Host lists, as typed after `--hosts` or saved in a host file.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::Arc;

use farside_common::{Error, Result};

use super::{MAX_RANKS, text_file};

const MAX_NAME_BYTES: usize = 255;

/// Where ranks run: a sequence of slots, each on a named host.
///
/// Ranks fill the slots in order, and start again from the first if there are more ranks.
///
/// ```
/// # mod farside { pub use {farside_common::Error, farside_launch as launch}; }
/// let hosts = farside::launch::Hosts::parse("head:2,node[01-03]")?;
/// assert_eq!(hosts.slots(), 5);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// Each slot's host, spelt as it first was.
    slots: Vec<Arc<str>>,
}

impl Hosts {
    /// Reads a list such as `a,b:4,node[01-16]`.
    pub fn parse(list: &str) -> Result<Self> {
        let mut reader = HostListParser::default();
        list.lines()
            .try_for_each(|line| reader.add_line(line, Spaces::SeparateHosts))
            .and_then(|()| reader.finish())
            .map_err(|cause| Error::Setting(format!("host list: {cause}")))
    }

    /// Reads a file with a host a line: `host`, `host:4`, `host slots=4` or `node[01-16]`.
    /// `#` starts a comment.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        text_file::read(path.as_ref(), Self::from_file_text)
    }

    pub(super) fn from_file_text(text: &str) -> Result<Self, String> {
        let mut reader = HostListParser::default();
        for (number, line) in text_file::numbered_lines(text) {
            let added = reader.add_line(line, Spaces::PrecedeOptions);
            added.map_err(|cause| format!("line {number}: {cause}"))?;
        }
        reader.finish()
    }

    /// The number of slots, which is the default number of ranks.
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// Each slot's host, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().map(|host| &**host)
    }

    /// The host of each slot, over and over.
    pub(super) fn endless_slots(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().cycle().map(|host| &**host)
    }
}

/// In a file, a second word is more likely part of a title or a typo than a host.
#[derive(Clone, Copy, PartialEq)]
enum Spaces {
    SeparateHosts,
    PrecedeOptions,
}

#[derive(Default)]
struct HostListParser {
    by_lowercase_name: HashMap<String, Arc<str>>,
    slots: Vec<Arc<str>>,
}

impl HostListParser {
    fn add_line(&mut self, line: &str, spaces: Spaces) -> Result<(), String> {
        let line = line.split('#').next().unwrap_or_default().replace('"', "");
        for entry in split_entries(&line) {
            let entry = close_up(entry);
            let mut words = entry.split_whitespace().peekable();
            while let Some(word) = words.next() {
                let (pattern, mut count) = split_count(word)?;
                while let Some(option) = words.next_if(|word| word.contains('=')) {
                    if let Some(slots) = slots_option(option)?
                        && count.replace(slots).is_some_and(|earlier| earlier != slots)
                    {
                        return Err(format!("{pattern:.80} has two different slot counts"));
                    }
                }
                if let (Some(extra), Spaces::PrecedeOptions) = (words.peek(), spaces) {
                    return Err(format!(
                        "unexpected `{extra:.80}` after `{word:.80}`; write a host a line, \
                         as `host`, `host:4` or `host slots=4`"
                    ));
                }
                self.add(pattern, count.unwrap_or(1))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, pattern: &str, count: usize) -> Result<(), String> {
        for name in expand(pattern, (MAX_RANKS - self.slots.len()) / count)? {
            check_name(&name)?;
            let known = self.by_lowercase_name.entry(name.to_lowercase());
            let host = known.or_insert_with(|| name.into()).clone();
            self.slots.extend(std::iter::repeat_n(host, count));
        }
        Ok(())
    }

    fn finish(self) -> Result<Hosts, String> {
        if self.slots.is_empty() {
            return Err("no host is named".into());
        }
        Ok(Hosts { slots: self.slots })
    }
}

/// Splits at commas and semicolons outside brackets.
fn split_entries(line: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    line.split(move |letter| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        !in_brackets && matches!(letter, ',' | ';')
    })
}

/// Removes the spaces in `slots = 4`, `host : 4` and `node[1, 3 - 5]`.
fn close_up(entry: &str) -> String {
    let mut closed = String::new();
    let mut in_brackets = false;
    for word in entry.split_whitespace() {
        let joins = in_brackets || closed.ends_with(['=', ':']) || word.starts_with(['=', ':']);
        if !joins {
            closed.push(' ');
        }
        closed.push_str(word);
        if let Some(bracket) = word.rmatches(['[', ']']).next() {
            in_brackets = bracket == "[";
        }
    }
    closed
}

fn split_count(word: &str) -> Result<(&str, Option<usize>), String> {
    if let Some(address) = ipv6_address(word) {
        return Ok((address, None));
    }
    match word.rsplit_once(':') {
        Some((host, count)) => Ok((ipv6_address(host).unwrap_or(host), Some(slot_count(count)?))),
        None => Ok((word, None)),
    }
}

fn ipv6_address(word: &str) -> Option<&str> {
    let bare = word.trim_start_matches('[').trim_end_matches(']');
    bare.parse::<Ipv6Addr>().is_ok().then_some(bare)
}

fn slots_option(option: &str) -> Result<Option<usize>, String> {
    let (key, value) = option.split_once('=').unwrap_or_default();
    match key.to_lowercase().as_str() {
        "slots" => slot_count(value).map(Some),
        // Open MPI's cap on oversubscription, which its users' files carry.
        "max_slots" | "max-slots" => slot_count(value).map(|_| None),
        _ => Err(format!("unknown option `{option:.80}`; use `slots=4`")),
    }
}

fn slot_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|n| (1..=MAX_RANKS).contains(n));
    count.ok_or_else(|| format!("`{text:.80}` is not a slot count from 1 to {MAX_RANKS}"))
}

/// Expands `rack[1-2]-node[01,05-07]` into at most `room` names.
fn expand(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let too_many = || format!("there are more than {MAX_RANKS} slots");
    let too_long = || format!("`{pattern:.80}...` is longer than {MAX_NAME_BYTES} bytes");
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((prefix, after)) = rest.split_once('[') {
        let unclosed = || format!("`{pattern:.80}` lacks a closing bracket");
        let (ranges, after) = after.split_once(']').ok_or_else(unclosed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last, width) = parse_range(range).ok_or_else(|| {
                format!("`{range:.80}` in `{pattern:.80}` is not a rising range such as 01-16")
            })?;
            if (last - first) as usize + numbers.len() >= room / names.len() {
                return Err(too_many());
            }
            if names[0].len() + prefix.len() + width > MAX_NAME_BYTES {
                return Err(too_long());
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        let extend = |name| numbers.iter().map(move |n| format!("{name}{prefix}{n}"));
        names = names.iter().flat_map(extend).collect();
        rest = after;
    }
    if room == 0 {
        return Err(too_many());
    }
    if names[0].len() + rest.len() > MAX_NAME_BYTES {
        return Err(too_long());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn parse_range(range: &str) -> Option<(u32, u32, usize)> {
    let (from, to) = range.split_once('-').unwrap_or((range, range));
    let (first, last) = (from.parse().ok()?, to.parse().ok()?);
    (first <= last).then_some((first, last, from.len()))
}

/// A name becomes an argument of ssh, so it must not look like an option or hold shell syntax.
fn check_name(name: &str) -> Result<(), String> {
    if name.parse::<Ipv6Addr>().is_ok() {
        return Ok(());
    }
    if name.parse::<u64>().is_ok() {
        return Err(format!(
            "`{name}` is a number, not a host; slots are written `host:{name}`"
        ));
    }
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@".contains(letter);
    if name.is_empty() || name.starts_with('-') || !name.chars().all(plain) {
        return Err(format!("{name:?} is not a host name"));
    }
    Ok(())
}
