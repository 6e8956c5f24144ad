//! A file that the user gave.

use std::{fs, path::Path};

use anyhow::{Context, Result};

pub struct InputFile {
    bytes: Vec<u8>,
}

impl InputFile {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { bytes }
    }

    /// Reads the file and gives it to `parse`. Any error names the file.
    pub fn parse<T>(path: &Path, parse: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        parse(&Self::new(bytes)).with_context(|| path.display().to_string())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn text(&self) -> Result<&str> {
        let text = str::from_utf8(&self.bytes).ok();
        let text = text.filter(|text| !text.contains('\0'));
        let text = text.context("this is not a text file in UTF-8")?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    /// The trimmed lines with their numbers, without blank lines and `#` comments.
    pub fn lines(&self) -> Result<impl Iterator<Item = (usize, &str)>> {
        let lines = self.text()?.lines().flat_map(|line| line.split('\r'));
        let contents = lines.map(|line| line.split('#').next().unwrap_or(line).trim());
        Ok((1..).zip(contents).filter(|(_, line)| !line.is_empty()))
    }
}

/// A user's word in quotes, cut short if it is long.
pub fn quoted(word: &str) -> String {
    match word.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &word[..end]),
        None => format!("{word:?}"),
    }
}
