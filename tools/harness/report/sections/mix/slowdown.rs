//! The heat map of slowdown. It is a table, so that each cell has room for its interval.

use maud::{Markup, html};

use super::{ShownRow, grouped, rows::interval};
use crate::report::{plot::shade, text::times};

/// The colours span at least this slowdown, so that noise does not look like interference.
const LEAST_SPAN: f64 = 2.0;

/// As many placements as fit across a sheet of paper. Further ones get another table.
const MOST_COLUMNS: usize = 6;

pub(super) fn heat_map(entries: &[ShownRow<'_>]) -> Markup {
    let compared = entries.iter().filter(|entry| entry.case.slowdown.is_some());
    let ratios = entries
        .iter()
        .filter_map(|entry| entry.case.slowdown.as_ref());
    let worst = ratios
        .map(|slowdown| slowdown.ratio)
        .fold(LEAST_SPAN, f64::max);
    let columns = grouped(compared.clone(), |entry| entry.case.placement());
    let victims = grouped(compared, |entry| (entry.case.subject(), &entry.case.metric));
    if victims.is_empty() {
        return html! {
            p.note { "Slowdowns need the victim alone to compare with: run with --baseline." }
        };
    }
    html! {
        @for columns in columns.chunks(MOST_COLUMNS) {
            div.scrolls {
                table.heat {
                    caption { "Slowdown against the victim alone" }
                    thead { tr {
                        th { "Victim" } th { "Aggressor" }
                        @for (placement, _) in columns { th.cell { (placement) } }
                    } }
                    @for ((victim, _), entries) in &victims {
                        @let rows = grouped(entries.iter().copied(), |entry| &entry.corunners);
                        tbody {
                            @for (place, (corunners, entries)) in rows.iter().enumerate() {
                                tr {
                                    @if place == 0 { td rowspan=(rows.len()) { (victim) } }
                                    td { (corunners) }
                                    @for (placement, _) in columns {
                                        @let is_here = |entry: &&&ShownRow| entry.case.placement() == *placement;
                                        (cell(entries.iter().find(is_here).copied(), worst))
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        p.note {
            "Darker is slower. Under each ratio is its confidence interval. "
            "≈ marks an interval that includes 1: those runs do not show an effect."
        }
    }
}

fn cell(entry: Option<&ShownRow<'_>>, worst: f64) -> Markup {
    let Some((entry, slowdown)) = entry.and_then(|e| Some((e, e.case.slowdown.as_ref()?))) else {
        return html! { td.cell {} };
    };
    let goodness = 1.0 - slowdown.ratio.max(1.0).ln() / worst.ln();
    let [red, green, blue] = shade(goodness);
    let ink = if goodness > 0.45 { "black" } else { "white" };
    let interval = interval(slowdown.low, slowdown.high);
    let tip = format!(
        "{} beside {}\n{}\n{} runs, {}\nCompared with: {}",
        entry.case.subject(),
        entry.corunners,
        entry.case.mix,
        entry.case.runs,
        entry.status(),
        slowdown.against,
    );
    html! {
        td.cell style={ "background: rgb(" (red) " " (green) " " (blue) "); color: " (ink) } data-tip=(tip) {
            strong {
                @if interval.is_some_and(|[low, high]| (low..=high).contains(&1.0)) { "≈ " }
                (times(slowdown.ratio))
            }
            @match interval {
                Some([low, high]) => (format!("{low:.2} to {high:.2}")),
                None => "no interval",
            }
        }
    }
}
