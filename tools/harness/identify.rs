//! Tells what a saved result is, before its rows are read.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::document::FORMAT;

/// A result in format 1.
pub(crate) struct Identified<'a> {
    pub command: String,
    pub meta: Value,
    /// `missed` and `not_compared`, which any command may have.
    pub checks: [Value; 2],
    /// The whole result, ready to parse.
    pub json: &'a [u8],
}

/// Checks the format before anything else is interpreted, since a later one may differ anywhere.
pub(crate) fn identify(json: &[u8]) -> Result<Identified<'_>> {
    const NOT_A_RESULT: &str = "it is not a result saved with --json";

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Envelope {
        format: Value,
        command: Value,
        meta: Value,
        missed: Value,
        not_compared: Value,
    }

    // Some editors add a byte order mark.
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    ensure!(!json.trim_ascii().is_empty(), "it is empty");
    ensure!(json.trim_ascii().starts_with(b"{"), NOT_A_RESULT);
    let envelope: Envelope = match serde_json::from_slice(json) {
        Err(error) if error.is_eof() => bail!("it is cut short at line {}", error.line()),
        other => other.context("it is not valid JSON")?,
    };
    match (envelope.format.as_u64(), envelope.command) {
        (Some(FORMAT), Value::String(command)) => Ok(Identified {
            command,
            meta: envelope.meta,
            checks: [envelope.missed, envelope.not_compared],
            json,
        }),
        (Some(format), _) if format > FORMAT => bail!(
            "it is in format {format}, and this version reads format {FORMAT}; use a newer Farside"
        ),
        _ => bail!("{NOT_A_RESULT}: it lacks \"format\": {FORMAT} or a \"command\""),
    }
}
