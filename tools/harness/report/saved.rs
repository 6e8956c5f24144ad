//! Reads what the page needs from a saved result.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sections::{Body, KINDS};
use crate::identify::{Identified, identify};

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
        let Identified {
            command,
            meta,
            json,
        } = identify(json)?;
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
