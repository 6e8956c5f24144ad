//! Reading the files that users type for a launch.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{Error, Result};

const MAX_BYTES: u64 = 16 << 20;

/// Parses a file's text, and names the file in any refusal.
pub(super) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)));
    match text {
        Ok(text) if text.len() as u64 > MAX_BYTES => Err("it is over the limit of 16 MiB".into()),
        Ok(text) => parse(&text),
        Err(cause) => Err(cause.to_string()),
    }
    .map_err(|cause| Error::Setting(format!("{}: {cause}", path.display())))
}

/// Lines from 1, whichever way they end.
pub(super) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    (1..).zip(lines.flat_map(|line| line.split('\r')))
}
