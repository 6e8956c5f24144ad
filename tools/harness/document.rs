//! A result in format 1.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use crate::{table::printable, units::counted};

/// The version of the result format.
pub const FORMAT: u64 = 1;

/// What `--version` prints.
pub const VERSION: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    " (commit ",
    env!("FARSIDE_BUILD_COMMIT"),
    ", ",
    env!("FARSIDE_BUILD_COMPILER"),
    ")"
);

/// Everything that a run produced.
#[derive(Clone, Debug, Serialize)]
pub struct Document {
    format: u64,
    /// The command's name.
    pub command: String,
    /// What was measured, and how.
    pub meta: Meta,
    /// The measurements.
    pub rows: Vec<RawRow>,
    /// Fields beside `rows`, such as `summary`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Document {
    /// A result with no rows yet.
    pub fn new(command: &str, meta: Meta) -> Self {
        Self {
            format: FORMAT,
            command: command.to_owned(),
            meta,
            rows: Vec::new(),
            extra: Map::new(),
        }
    }

    /// Replaces the rows.
    pub fn set_rows(&mut self, rows: impl IntoIterator<Item = impl Serialize>) {
        self.rows = rows.into_iter().map(RawRow::new).collect();
    }

    /// Sets a field beside `rows`.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.extra.insert(key.to_owned(), plain_data(value));
    }
}

/// A row, kept as JSON text: as trees, the million rows of 1,024 ranks would take gigabytes more.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawRow(Box<RawValue>);

impl RawRow {
    pub(crate) fn new(row: impl Serialize) -> Self {
        Self(to_raw_value(&row).expect("results are plain data"))
    }

    pub(crate) fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.0.get())
    }

    /// Its fields; null if it came from a file and holds a number out of range.
    pub(crate) fn fields(&self) -> Value {
        self.parse().unwrap_or_default()
    }
}

fn plain_data(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("results are plain data")
}

/// The circumstances of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meta {
    /// The provider as libfabric names it; `None` if shared memory carried everything.
    pub provider: Option<String>,
    /// libfabric's version; `None` if it was not loaded.
    pub libfabric: Option<String>,
    /// Whether ranks on one host used shared memory.
    pub shm: bool,
    /// The size of the job.
    pub ranks: usize,
    /// The distinct host names, in order of their first rank.
    pub hosts: Vec<String>,
    /// Each rank's host.
    #[serde(default)]
    pub rank_hosts: Vec<String>,
    /// Each rank's interface; `None` if it uses none, or could not be asked.
    #[serde(default)]
    pub interfaces: Vec<Option<String>>,
    /// Whether the run ended before it had measured everything.
    pub partial: bool,
    /// The command's and the runtime's settings.
    #[serde(default)]
    pub settings: Map<String, Value>,
    /// When the run began, in RFC 3339.
    pub started: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) commit: Option<String>,
    compiler: Option<String>,
}

impl Meta {
    /// The facts of a job with ranks on these hosts, starting now.
    pub fn new(rank_hosts: Vec<String>) -> Self {
        Self {
            provider: None,
            libfabric: None,
            shm: false,
            ranks: rank_hosts.len(),
            hosts: distinct(&rank_hosts).cloned().collect(),
            interfaces: vec![None; rank_hosts.len()],
            rank_hosts,
            partial: false,
            settings: Map::new(),
            started: Some(
                humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            ),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            commit: Some(env!("FARSIDE_BUILD_COMMIT").into()),
            compiler: Some(env!("FARSIDE_BUILD_COMPILER").into()),
        }
    }

    /// Adds a rank that was to run on this host, but never started.
    pub fn push_rank(&mut self, host: &str) {
        self.ranks += 1;
        self.rank_hosts.push(host.to_owned());
        self.interfaces.push(None);
        if !self.hosts.iter().any(|known| known == host) {
            self.hosts.push(host.to_owned());
        }
    }

    /// The lines that open the table on the terminal.
    pub fn opening(&self, command: &str) -> String {
        let network = match (&self.provider, &self.libfabric) {
            (Some(provider), Some(libfabric)) => format!(
                "provider {provider}, libfabric {libfabric}, interface {}",
                some_of(distinct(self.interfaces.iter().flatten()))
            ),
            _ => "no network in use".to_owned(),
        };
        let shm = if self.shm { "on" } else { "off" };
        let settings = self.settings.iter().filter(|(_, value)| !value.is_null());
        let settings = settings.map(|(name, value)| match value {
            Value::String(text) => format!("{name}={text}"),
            Value::Array(items) if items.len() > 4 => {
                format!("{name}=[{},..,{}]", items[0], items[items.len() - 1])
            }
            other => format!("{name}={other}"),
        });
        let lines = [
            format!("{command} {VERSION}"),
            format!("{network}, shared memory {shm}"),
            format!(
                "{} on {}: {}",
                counted(self.ranks, "rank"),
                counted(self.hosts.len(), "host"),
                some_of(&self.hosts)
            ),
        ];
        let lines = lines.into_iter().chain(fill_lines(settings));
        Vec::from_iter(lines.map(|line| format!("# {}", printable(&line)))).join("\n")
    }
}

/// Whether two runs are to be matched by host name: it takes two hosts in common to share a pair,
/// unless a run has only one. Each name comes once or more, in lower case.
pub(crate) fn share_hosts<'a>(runs: [impl Iterator<Item = &'a String>; 2]) -> bool {
    let [one, other] = runs.map(HashSet::<&String>::from_iter);
    one.intersection(&other).count() >= one.len().min(other.len()).clamp(1, 2)
}

/// Words in lines that fit a terminal of 80 columns behind `# `.
fn fill_lines(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < 78 => *line += &format!(" {word}"),
            _ => lines.push(word),
        }
    }
    lines
}

pub(crate) fn distinct<'a>(
    names: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = &'a String> {
    let mut seen = HashSet::new();
    names.into_iter().filter(move |name| seen.insert(*name))
}

/// The first few names, and how many more there are.
pub(crate) fn some_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter().map(String::as_str);
    let shown = names.by_ref().take(8).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
