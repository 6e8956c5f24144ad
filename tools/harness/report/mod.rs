//! What one result or several show: as text for the terminal, or as one self-contained page.
//!
//! Text from results reaches the page only through `maud` and `plotters`, which escape it, and the
//! page's scripts use it only as text.

mod comparison;
mod page;
mod plot;
mod prose;
mod saved;
mod sections;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

use anyhow::Result;
use maud::html;

use crate::document::Document;
use prose::{Block, Statement, Tone};
pub use saved::Saved;

/// What `fabric-bw` opens its output with: the verdict, the findings and the table of hosts.
/// The document must have its `missed` by now. The text does not end in a newline.
pub fn verdict_text(document: &Document) -> Result<String> {
    Ok(prose::terminal(&sections::opening_of_pairs(document)?))
}

/// One result's verdict; or of several, their verdicts and what got better or worse.
pub fn text(results: &[Saved]) -> String {
    let mut blocks = vec![mixture(results)];
    blocks.extend(sections::RENDERERS.iter().flat_map(|it| (it.tell)(results)));
    prose::terminal(&blocks)
}

/// A warning if the results come from several commands.
fn mixture(results: &[Saved]) -> Block {
    let is_mixed = results.iter().any(|it| it.command != results[0].command);
    let (lead, rest) = (
        "Results of different commands do not compare.",
        "Each command's follow in turn.",
    );
    Block::Notice(Vec::from_iter(
        is_mixed.then(|| Statement::new(Tone::Warning, lead, rest)),
    ))
}

/// The page. Results of the same command share their plots.
pub fn html(results: &[Saved]) -> Result<String> {
    let sections = html! {
        (mixture(results))
        @for renderer in &sections::RENDERERS { ((renderer.draw)(results)?) }
    };
    Ok(page::page(results, &sections).into_string())
}
