//! Reads what the page needs from a saved result.

use anyhow::{Context, Result, bail};

use super::sections::{Body, RENDERERS};
use crate::{
    document::Meta,
    identify::{Identified, identify},
};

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
        let Some(renderer) = RENDERERS
            .iter()
            .find(|renderer| renderer.command == command)
        else {
            let known = RENDERERS.map(|renderer| renderer.command).join(", ");
            bail!("it comes from {command:?}; there are plots for {known}");
        };
        let meta = serde_json::from_value(meta).context("its \"meta\" is damaged")?;
        let mut body =
            (renderer.read)(json).with_context(|| format!("it is not a whole {command} result"))?;
        body.prepare(&meta)?;
        Ok(Self {
            label: label.to_owned(),
            command,
            meta,
            body,
        })
    }
}
