//! One self-contained HTML page of plots for one result or several.
//!
//! Text from results reaches the page only through `maud` and `plotters`, which escape it, and the
//! page's scripts use it only as text.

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
pub use saved::Saved;

/// What `fabric-bw` opens its output with: the verdict, the findings and the table of hosts.
/// The document must have its `missed` by now. The text does not end in a newline.
pub fn verdict_text(document: &Document) -> Result<String> {
    Ok(prose::terminal(&sections::opening_of_pairs(document)?))
}

/// The page. Results of the same command share their plots.
pub fn html(results: &[Saved]) -> Result<String> {
    let sections = html! {
        @for renderer in &sections::RENDERERS { ((renderer.draw)(results)?) }
    };
    Ok(page::page(results, &sections).into_string())
}
