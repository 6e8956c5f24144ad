//! Each command's part of the page.

mod contend;
mod dwarfs;
mod mix;
mod pairs;
mod pingpong;
mod traffic;

use std::any::Any;

use anyhow::Result;
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::{
    Saved,
    plot::{Series, Stroke},
    prose::{Block, Statement},
    saved::Checks,
    verdict::verdict,
};
use crate::document::Meta;
pub(super) use pairs::opening as opening_of_pairs;

/// The commands that have plots, in the order of the page.
pub(super) const RENDERERS: [Renderer; 6] = [
    Renderer::of::<pairs::PairsBody>("fabric-bw"),
    Renderer::of::<pingpong::PingPongBody>("fabric-pingpong"),
    Renderer::of::<contend::ContendBody>("contend"),
    Renderer::of::<traffic::TrafficBody>("fabric-traffic"),
    Renderer::of::<mix::MixBody>("fabric-mix"),
    Renderer::of::<dwarfs::DwarfsBody>("fabric-dwarfs"),
];

/// What the page reads of one command's result. Typed rows keep a million of them affordable.
pub(super) trait Body: Any + Send + Sync {
    fn is_empty(&self) -> bool;

    /// Checks and arranges the rows, once after reading.
    fn prepare(&mut self, _: &Meta) -> Result<()> {
        Ok(())
    }

    /// Its own part of the verdict.
    fn conclusion(_: &Shown<'_, Self>) -> Vec<Statement>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// What supports the verdict.
    fn details(_: &Shown<'_, Self>) -> Vec<Block>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// The plots of one result or more.
    fn section(results: &[Shown<'_, Self>]) -> Result<Markup>
    where
        Self: Sized;
}

pub(super) struct Renderer {
    pub command: &'static str,
    pub read: fn(&[u8]) -> serde_json::Result<Box<dyn Body>>,
    pub draw: fn(&[Saved]) -> Result<Markup>,
}

impl Renderer {
    const fn of<T: Body + DeserializeOwned>(command: &'static str) -> Self {
        Self {
            command,
            read: |json| Ok(Box::new(serde_json::from_slice::<T>(json)?)),
            draw: draw::<T>,
        }
    }
}

fn draw<T: Body>(results: &[Saved]) -> Result<Markup> {
    let own = results.iter().filter_map(|result| {
        let body = (&*result.body as &dyn Any).downcast_ref::<T>()?;
        Some((result, body))
    });
    let among_others = own.clone().count() > 1;
    let shown = own.enumerate().map(|(index, (result, body))| Shown {
        label: &result.label,
        index,
        among_others,
        meta: &result.meta,
        checks: &result.checks,
        body,
    });
    let shown: Vec<_> = shown.collect();
    let mut blocks = Vec::new();
    for result in &shown {
        blocks.extend(among_others.then(|| Block::Heading(result.label.to_owned())));
        blocks.push(verdict(result));
        blocks.extend(T::details(result));
    }
    Ok(html! {
        @if !shown.is_empty() { section { @for block in blocks { (block) } (T::section(&shown)?) } }
    })
}

/// One result, as its command's part of the page sees it.
pub(super) struct Shown<'a, T> {
    label: &'a str,
    /// Its place among the command's results, which picks its colour.
    index: usize,
    among_others: bool,
    pub meta: &'a Meta,
    pub checks: &'a Checks,
    pub body: &'a T,
}

impl<T> Shown<'_, T> {
    /// The name of something in this result, with the result's label where that is needed.
    fn name(&self, thing: &str) -> String {
        if self.among_others {
            format!("{}: {thing}", self.label)
        } else {
            thing.to_owned()
        }
    }

    /// The `nth` of this result's curves in a chart. Alone, a result gives each curve a colour;
    /// among others, it keeps to its own.
    fn curve(&self, nth: usize, name: &str, points: impl Iterator<Item = (f64, f64)>) -> Series {
        Series {
            name: self.name(name),
            look: if self.among_others { self.index } else { nth },
            stroke: Stroke::nth(nth),
            points: points.collect(),
            intervals: Vec::new(),
        }
    }
}
