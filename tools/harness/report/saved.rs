//! Reads what the page needs from a saved result.

use std::any::Any;

use anyhow::{Context, Result, bail};
use serde_json::{Value, from_value};

use super::sections::RENDERERS;
use crate::{
    document::Meta,
    identify::{Identified, identify},
};

/// A result in format 1, under the name that the page gives it.
pub struct Saved {
    pub(super) label: String,
    pub(super) command: String,
    pub(super) meta: Meta,
    pub(super) checks: Checks,
    pub(super) body: Box<dyn Any + Send + Sync>,
}

/// What the health checks said, in sentences.
pub(super) struct Checks {
    pub missed: Vec<String>,
    pub not_compared: Vec<String>,
}

impl Checks {
    pub fn read([missed, not_compared]: [Value; 2]) -> Result<Self> {
        let sentences = |list, name: &str| {
            let list = from_value::<Option<_>>(list).map(Option::unwrap_or_default);
            list.with_context(|| format!("its {name:?} is damaged"))
        };
        Ok(Self {
            missed: sentences(missed, "missed")?,
            not_compared: sentences(not_compared, "not_compared")?,
        })
    }
}

impl Saved {
    /// Reads what a command wrote with `--json`. Fields that it does not know are ignored.
    pub fn parse(label: &str, json: &[u8]) -> Result<Self> {
        let Identified {
            command,
            meta,
            checks,
            json,
        } = identify(json)?;
        let Some(renderer) = RENDERERS
            .iter()
            .find(|renderer| renderer.command == command)
        else {
            let known = RENDERERS.map(|renderer| renderer.command).join(", ");
            bail!("it comes from {command:?}; there are plots for {known}");
        };
        let meta = from_value(meta).context("its \"meta\" is damaged")?;
        let body = (renderer.read)(&command, json, &meta)?;
        Ok(Self {
            label: label.to_owned(),
            command,
            meta,
            checks: Checks::read(checks)?,
            body,
        })
    }
}
