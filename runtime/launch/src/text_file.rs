//! Reading the files that users type for a launch.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use farside_common::{Error, Result};

const MAX_BYTES: u64 = 16 << 20;

/// Parses a file's text, and names the file in any refusal.
pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    match (size, str::from_utf8(&bytes)) {
        (Err(cause), _) => Err(cause.to_string()),
        (Ok(size), _) if size as u64 > MAX_BYTES => Err("it is over the limit of 16 MiB".into()),
        (_, Ok(text)) => parse(text),
        (_, Err(cause)) => {
            let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n');
            Err(format!("line {}: save it as UTF-8 text", line.count()))
        }
    }
    .map_err(|cause| Error::Setting(format!("{}: {cause}", path.display())))
}

/// Lines from 1, whichever way they end.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    (1..).zip(lines.flat_map(|line| line.split('\r')))
}

/// [`numbered_lines`] without blanks and comment lines. A line that ends in `\` takes in the next.
pub fn continued_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = numbered_lines(text).map(|(number, line)| (number, line.trim()));
    std::iter::from_fn(move || {
        let (number, line) = lines.find(|(_, line)| !line.is_empty() && !line.starts_with('#'))?;
        let mut line = line.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line.push(' ');
            line.extend(lines.next().map(|(_, next)| next));
        }
        Some((number, line))
    })
}
