//! Reads what the page needs from a saved result.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sections::{Body, KINDS};
use crate::document::FORMAT;

/// A result in format 1, under the name that the page gives it.
pub struct Saved {
    pub(super) label: String,
    pub(super) command: String,
    pub(super) meta: Meta,
    pub(super) body: Box<dyn Body>,
}

impl Saved {
    /// Reads what a command wrote with `--json`. Fields that it does not know are ignored.
    pub fn parse(label: &str, json: &[u8]) -> Result<Self> {
        // Some editors add a byte order mark.
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let (command, meta) = identify(json)?;
        let Some(kind) = KINDS.iter().find(|kind| kind.command == command) else {
            let known = KINDS.map(|kind| kind.command).join(", ");
            bail!("it comes from {command:?}; there are plots for {known}");
        };
        let meta = serde_json::from_value(meta).context("its \"meta\" is damaged")?;
        let mut body =
            (kind.read)(json).with_context(|| format!("it is not a whole {command} result"))?;
        body.prepare(&meta)?;
        Ok(Self {
            label: label.to_owned(),
            command,
            meta,
            body,
        })
    }
}

/// Checks the format before anything else is interpreted, since a later one may differ anywhere.
fn identify(json: &[u8]) -> Result<(String, Value)> {
    const NOT_A_RESULT: &str = "it is not a result saved with --json";

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Envelope {
        format: Value,
        command: Value,
        meta: Value,
    }

    ensure!(!json.trim_ascii().is_empty(), "it is empty");
    ensure!(json.trim_ascii().starts_with(b"{"), NOT_A_RESULT);
    let envelope: Envelope = match serde_json::from_slice(json) {
        Err(error) if error.is_eof() => bail!("it is cut short at line {}", error.line()),
        other => other.context("it is not valid JSON")?,
    };
    match (envelope.format.as_u64(), envelope.command) {
        (Some(FORMAT), Value::String(command)) => Ok((command, envelope.meta)),
        (Some(format), _) if format > FORMAT => bail!(
            "it is in format {format}, and this version reads format {FORMAT}; use a newer Farside"
        ),
        _ => bail!("{NOT_A_RESULT}: it lacks \"format\": {FORMAT} or a \"command\""),
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Meta {
    pub ranks: u32,
    pub partial: bool,
    pub shm: bool,
    pub provider: Option<String>,
    pub libfabric: Option<String>,
    pub hosts: Vec<String>,
    #[serde(default)]
    pub rank_hosts: Vec<String>,
    #[serde(default)]
    pub interfaces: Vec<Option<String>>,
    #[serde(default)]
    pub settings: Map<String, Value>,
    pub started: Option<String>,
    pub version: Option<String>,
    pub commit: Option<String>,
}
