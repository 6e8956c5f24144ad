//! The files that users write: mixes, suites, node files, wrappers and profiles.

pub mod mix;
pub mod nodes;
pub mod profile;
pub mod suite;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, de};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file's text, with LF line ends, plain spaces and no byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let fits = bytes.len() as u64 <= MAX_FILE_BYTES;
    ensure!(fits, "{} is over the limit of 16 MiB", path.display());
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()]
            .split(|&byte| byte == b'\n')
            .count();
        anyhow!("{}: save it as UTF-8 text", place(path, line))
    })?;
    let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The lines that are neither blank nor comments, numbered from 1.
fn meaningful_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines());
    lines.filter(|(_, line)| !line.trim().is_empty() && !line.trim().starts_with('#'))
}

/// A line up to a `#` that follows a space.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices('#').map(|(at, _)| &line[..at]);
    let before = marks.find(|before| before.ends_with(char::is_whitespace));
    before.unwrap_or(line)
}

fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"')
}

/// How messages name a line.
pub fn place(path: &Path, line: usize) -> String {
    format!("{} line {line}", path.display())
}

/// Where a path written in `file` may lead: from the working directory, as in Blink, or else from
/// the file's own.
pub fn candidates(written: &str, file: &Path) -> [PathBuf; 2] {
    let beside = file.parent().unwrap_or(file).join(written);
    [written.into(), beside.components().collect()]
}

pub fn file_stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

pub fn read_toml<T: de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.unwrap_or_default().matches('\n').count() + 1;
        anyhow!("{}: {}", place(path, line), error.message())
    })
}

/// Splits as a POSIX shell would, but expands nothing.
pub fn split_words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).with_context(|| format!("a quote is left open in {text:?}"))
}

/// Words of a command line in a TOML file: a list, or one string to split.
#[derive(Clone, Debug, Default, Hash)]
pub struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a string or a list of strings")]
        enum WordsOrString {
            Line(String),
            List(Vec<String>),
        }
        match WordsOrString::deserialize(source)? {
            WordsOrString::Line(line) => split_words(&line).map(Self).map_err(de::Error::custom),
            WordsOrString::List(words) => Ok(Self(words)),
        }
    }
}

/// Reads one of a few names in a TOML file, in any letter case.
pub fn keyword<'de, D: Deserializer<'de>, T: clap::ValueEnum>(source: D) -> Result<T, D::Error> {
    let text = String::deserialize(source)?;
    T::from_str(text.trim(), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        de::Error::custom(format!("{text:?} is not one of {}", names.join(", ")))
    })
}
