//! Host lists, as typed after `--hosts` or saved in a file.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::Arc;

use farside_common::{Error, Result};

use super::{MAX_RANKS, text_file};

const MAX_NAME_BYTES: usize = 255;
/// What spreadsheets, `sinfo` and people write above a column, in the singular.
const TITLES: &str = "address aggressor comment description group host hostlist hostname ip machine \
                      name node nodelist nodename note rack remark slot state status switch value \
                      victim";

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
            .map(Self::of)
            .map_err(|cause| Error::Setting(format!("host list: {cause}")))
    }

    /// Reads a file with a host a line: `host`, `host:4`, `host slots=4` or `node[01-16]`.
    /// `#` starts a comment.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        text_file::read(path.as_ref(), Self::from_file_text)
    }

    pub(super) fn from_file_text(text: &str) -> Result<Self, String> {
        entries_of_file(text, Spaces::PrecedeOptions).map(Self::of)
    }

    fn of(entries: Vec<ListEntry>) -> Self {
        let slots = |entry: ListEntry| std::iter::repeat_n(entry.host, entry.slots);
        Self {
            slots: entries.into_iter().flat_map(slots).collect(),
        }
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

/// One mention of a host in a list.
#[derive(Clone, Debug)]
pub struct ListEntry {
    /// Spelt as it first was.
    pub host: Arc<str>,
    /// At least 1.
    pub slots: usize,
    /// How many separators come before it on its line.
    pub column: usize,
}

/// Reads the text of a host file whose columns matter. Tabs separate them too.
pub fn table(text: &str) -> Result<Vec<ListEntry>, String> {
    entries_of_file(text, Spaces::PrecedeOptionsOrColumns)
}

/// The first word of a file's first line that would pass for a host, but is likely a column's title.
pub fn title_in(line: &str) -> Option<&str> {
    let is_title = |word: &&str| {
        let word = word.to_lowercase().replace(['_', '-'], "");
        let is_it = |title| {
            word.strip_prefix(title)
                .is_some_and(|it| matches!(it, "" | "s" | "es"))
        };
        TITLES.split(' ').any(is_it)
    };
    let line = line.split('#').next().unwrap_or_default();
    let cells = line.split([',', ';', '\t']);
    cells
        .map(|cell| cell.trim().trim_matches('"').trim())
        .find(is_title)
}

fn entries_of_file(text: &str, spaces: Spaces) -> Result<Vec<ListEntry>, String> {
    let mut reader = HostListParser::default();
    let mut first_line = None;
    for (number, line) in text_file::numbered_lines(text) {
        let earlier = reader.entries.len();
        let added = reader.add_line(line, spaces);
        added.map_err(|cause| format!("line {number}: {cause}"))?;
        if earlier == 0 {
            first_line = title_in(line).map(|title| (number, title));
        } else if let (Some((number, title)), true) = (first_line, reader.entries.len() > earlier) {
            return Err(format!(
                "line {number}: `{title}` looks like a column's title; start the line with `#`, \
                 or write `{title}:1` if it is a host"
            ));
        }
    }
    reader.finish()
}

/// In a file, a second word is more likely part of a title or a typo than a host.
#[derive(Clone, Copy, PartialEq)]
enum Spaces {
    SeparateHosts,
    PrecedeOptions,
    PrecedeOptionsOrColumns,
}

#[derive(Default)]
struct HostListParser {
    by_lowercase_name: HashMap<String, Arc<str>>,
    entries: Vec<ListEntry>,
    slots: usize,
}

impl HostListParser {
    fn add_line(&mut self, line: &str, spaces: Spaces) -> Result<(), String> {
        let line = line.split('#').next().unwrap_or_default().replace('"', "");
        // Beside another separator, or before `slots=`, a tab is only padding.
        let at_tabs = spaces == Spaces::PrecedeOptionsOrColumns && !line.contains([',', ';', '=']);
        for (column, cell) in cells(&line, at_tabs).enumerate() {
            let cell = close_up(cell);
            let mut words = cell.split_whitespace().peekable();
            while let Some(word) = words.next() {
                let (pattern, mut count) = split_count(word)?;
                let mut most = None;
                while let Some(option) = words.next_if(|word| word.contains('=')) {
                    match slots_option(option)? {
                        SlotsOption::Most(slots) => most = Some(slots),
                        SlotsOption::Count(slots) if *count.get_or_insert(slots) == slots => {}
                        SlotsOption::Count(_) => {
                            return Err(format!("{pattern:.80} has two different slot counts"));
                        }
                    }
                }
                if let Some(extra) = words.peek().filter(|_| spaces != Spaces::SeparateHosts) {
                    return Err(format!(
                        "unexpected `{extra:.80}` after `{word:.80}`; write a host a line, \
                         as `host`, `host:4` or `host slots=4`"
                    ));
                }
                self.add(pattern, count.or(most).unwrap_or(1), column)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, pattern: &str, slots: usize, column: usize) -> Result<(), String> {
        for name in expand(pattern, (MAX_RANKS - self.slots) / slots)? {
            check_name(&name)?;
            let known = self.by_lowercase_name.entry(name.to_lowercase());
            let host = known.or_insert_with(|| name.into()).clone();
            self.entries.push(ListEntry {
                host,
                slots,
                column,
            });
            self.slots += slots;
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<ListEntry>, String> {
        if self.entries.is_empty() {
            return Err("no host is named".into());
        }
        Ok(self.entries)
    }
}

/// Splits at commas and semicolons outside brackets.
fn cells(line: &str, at_tabs: bool) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    line.split(move |letter| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        !in_brackets && (matches!(letter, ',' | ';') || (at_tabs && letter == '\t'))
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

enum SlotsOption {
    Count(usize),
    /// Open MPI's cap on oversubscription, which is also the count where there is no other.
    Most(usize),
}

fn slots_option(option: &str) -> Result<SlotsOption, String> {
    let (key, value) = option.split_once('=').unwrap_or_default();
    match key.to_lowercase().replace('-', "_").as_str() {
        "slots" | "cpu" | "count" => slot_count(value).map(SlotsOption::Count),
        "max_slots" | "slots_max" => slot_count(value).map(SlotsOption::Most),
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
