//! Suites: a mix a line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{candidates, meaningful_lines, place, read_text, split_words, without_comment};

/// The mixes of each line, or what is wrong with it.
pub fn read(path: &Path) -> Result<Vec<Result<Vec<PathBuf>>>> {
    let text = read_text(path)?;
    let lines = meaningful_lines(&text)
        .map(|(number, line)| mixes_of(line, path).with_context(|| place(path, number)));
    let lines: Vec<_> = lines.collect();
    ensure!(!lines.is_empty(), "{} names no mix", path.display());
    Ok(lines)
}

/// Blink hands the line to a shell, so it may hold several paths, quotes and wildcards.
fn mixes_of(line: &str, suite: &Path) -> Result<Vec<PathBuf>> {
    let line = without_comment(line).trim();
    if let Some(mixes) = matches(line, suite) {
        return Ok(mixes);
    }
    let mut mixes = Vec::new();
    for word in split_words(line)? {
        let found = matches(&word, suite);
        mixes.extend(found.with_context(|| format!("there is no mix file {word}"))?);
    }
    Ok(mixes)
}

fn matches(written: &str, suite: &Path) -> Option<Vec<PathBuf>> {
    candidates(written, suite).into_iter().find_map(|path| {
        if path.is_file() {
            return Some(vec![path]);
        }
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        // The path is kept as a shell would give it, since analysis looks cases up by it.
        let prefix = Path::new(if path.starts_with(".") { "." } else { "" });
        let found = glob::glob_with(path.to_str()?, options).ok()?.flatten();
        let files = found.filter(|path| path.is_file());
        let files: Vec<_> = files.map(|path| prefix.join(path)).collect();
        (!files.is_empty()).then_some(files)
    })
}
