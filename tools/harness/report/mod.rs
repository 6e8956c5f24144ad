//! One self-contained HTML page of plots for one result or several.
//!
//! Text from results reaches the page only through `maud` and `plotters`, which escape it, and the
//! page's scripts use it only as text.

mod page;
mod plot;
mod saved;
mod sections;
mod text;

use anyhow::Result;
use maud::html;

pub use saved::Saved;

/// The page. Results of the same command share their plots.
pub fn html(results: &[Saved]) -> Result<String> {
    let sections = html! {
        @for renderer in &sections::RENDERERS { ((renderer.draw)(results)?) }
    };
    Ok(page::page(results, &sections).into_string())
}
