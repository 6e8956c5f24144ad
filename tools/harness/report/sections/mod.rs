//! Each command's part of the page.

mod contend;
mod dwarfs;
mod mix;
mod pairs;
mod pingpong;
mod traffic;

use std::any::Any;

use anyhow::{Context, Result};
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::{
    Saved,
    comparison::Comparison,
    plot::{Series, Stroke},
    prose::{Block, Statement, Table},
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

/// What a report reads of one command's result. Typed rows keep a million of them affordable.
pub(super) trait Body: DeserializeOwned + Any + Send + Sync {
    const TITLE: &str;

    fn is_empty(&self) -> bool;

    /// Checks and arranges the rows, once after reading.
    fn prepare(&mut self, _: &Meta) -> Result<()> {
        Ok(())
    }

    /// Its own part of the verdict.
    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement>;

    /// What supports the verdict.
    fn details(_: &Shown<'_, Self>) -> Vec<Block> {
        Vec::new()
    }

    /// Sets the figures of a later result against those of an earlier one.
    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison);

    /// The figures that a terminal shows in place of the plots.
    fn figures(_: &[Shown<'_, Self>]) -> Table {
        Table::default()
    }

    /// The plots and tables of one result or more.
    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup>;
}

type Read = fn(&str, &[u8], &Meta) -> Result<Box<dyn Any + Send + Sync>>;

pub(super) struct Renderer {
    pub command: &'static str,
    pub read: Read,
    pub tell: fn(&[Saved]) -> Vec<Block>,
    pub draw: fn(&[Saved]) -> Result<Markup>,
}

impl Renderer {
    const fn of<T: Body>(command: &'static str) -> Self {
        Self {
            command,
            read: |command, json, meta| {
                let mut body: T = serde_json::from_slice(json)
                    .with_context(|| format!("it is not a whole {command} result"))?;
                body.prepare(meta)?;
                Ok(Box::new(body))
            },
            tell: tell::<T>,
            draw: draw::<T>,
        }
    }
}

/// The results that come from one command.
fn shown<T: Body>(results: &[Saved]) -> Vec<Shown<'_, T>> {
    let own = (results.iter()).filter_map(|it| Some((it, it.body.downcast_ref::<T>()?)));
    let among_others = own.clone().count() > 1;
    let shown = own.enumerate().map(|(index, (result, body))| Shown {
        label: &result.label,
        index,
        among_others,
        meta: &result.meta,
        checks: &result.checks,
        body,
    });
    shown.collect()
}

/// Each result's verdict, and then what changed from the first result that it compares with.
fn opening<T: Body>(results: &[Shown<'_, T>], named: bool) -> Vec<Block> {
    let mut blocks = Vec::new();
    for result in results {
        blocks.extend(named.then(|| Block::Heading(result.label.to_owned())));
        blocks.push(verdict(result));
    }
    for after in results {
        let mut comparisons = results[..after.index].iter().map(|before| {
            let mut comparison =
                Comparison::new([before.label, after.label], [before.meta, after.meta]);
            T::compare([before, after], &mut comparison);
            comparison
        });
        let chosen = comparisons.next().map(|first| match first.is_empty() {
            true => comparisons.find(|it| !it.is_empty()).unwrap_or(first),
            false => first,
        });
        blocks.extend(chosen.into_iter().flat_map(Comparison::blocks));
    }
    blocks
}

fn tell<T: Body>(results: &[Saved]) -> Vec<Block> {
    let shown = shown::<T>(results);
    let mut blocks = opening(&shown, results.len() > 1);
    if let [only] = shown.as_slice() {
        blocks.extend(T::details(only));
        blocks.push(Block::Table(T::figures(&shown)));
    }
    blocks
}

fn draw<T: Body>(results: &[Saved]) -> Result<Markup> {
    let shown = shown::<T>(results);
    let mut blocks = opening(&shown, results.len() > 1);
    for result in &shown {
        let details = T::details(result);
        if result.among_others && !details.is_empty() {
            blocks.push(Block::Heading(format!("{} in detail", result.label)));
        }
        blocks.extend(details);
    }
    Ok(html! {
        @if !shown.is_empty() {
            section {
                h2 { (T::TITLE) }
                @for block in blocks { (block) }
                (T::plots(&shown)?)
            }
        }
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

    /// Its cell in a table's column of results. Alone it has none, which drops the column.
    fn column(&self) -> String {
        String::from(if self.among_others { self.label } else { "" })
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
