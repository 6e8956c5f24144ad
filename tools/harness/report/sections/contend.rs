//! `contend`: time against threads in each section.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    report::{
        page::table,
        plot::{Plot, Quantity, Scale, lines},
        text::{figure, times},
    },
    schema::contend::{SectionSummary, TrialRow},
    stats::median,
};

const THREADS: Quantity = Quantity::new("i", "threads", Scale::Count);
const TIME: Quantity = Quantity::amount("Time per operation", "µs");
const RATE: Quantity = Quantity::amount("All threads", "ops/s");

/// Gives a row's i, if the row belongs to the sweep.
type ThreadSweep = fn(usize, usize) -> Option<usize>;

const SWEEPS: [(&str, ThreadSweep); 3] = [
    ("i × i", |active, passive| {
        (active == passive).then_some(active)
    }),
    ("i × 1", |active, passive| (passive == 1).then_some(active)),
    ("1 × i", |active, passive| (active == 1).then_some(passive)),
];

#[derive(Deserialize)]
pub(super) struct ContendBody {
    rows: Vec<TrialRow>,
    #[serde(default)]
    summary: Vec<SectionSummary>,
}

impl Body for ContendBody {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn section(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let times = charts(results, TIME, |row| Some(row.iter_us))?;
        let rates = charts(results, RATE, |row| row.ops_per_s)?;
        Ok(html! {
            h2 { "Time against threads" }
            p.note {
                "Curves are named active × passive threads. A flat curve means that more threads "
                "do not slow the timed one. Where a row was measured several times, or by several "
                "pairs of ranks, its point is the median."
            }
            div.grid.narrow { @for plot in &times { (plot) } }
            @if !rates.is_empty() {
                h2 { "Operations of all active threads together" }
                div.grid.narrow { @for plot in &rates { (plot) } }
            }
            (worst_rows(results))
        })
    }
}

fn charts(
    results: &[Shown<'_, ContendBody>],
    quantity: Quantity,
    value: fn(&TrialRow) -> Option<f64>,
) -> Result<Vec<Plot>> {
    let rows = results.iter().flat_map(|result| &result.body.rows);
    let sections: BTreeMap<_, _> = rows.map(|row| (&row.section, &row.name)).collect();
    let mut charts = Vec::new();
    for (section, name) in sections {
        let mut series = Vec::new();
        for result in results {
            for (nth, (sweep_name, sweep)) in SWEEPS.into_iter().enumerate() {
                let mut samples = BTreeMap::<usize, Vec<f64>>::new();
                for row in result
                    .body
                    .rows
                    .iter()
                    .filter(|row| row.section == *section)
                {
                    if let Some(i) = sweep(row.active_threads, row.passive_threads) {
                        samples.entry(i).or_default().extend(value(row));
                    }
                }
                let points = samples
                    .iter()
                    .filter_map(|(&i, values)| Some((i as f64, median(values)?)));
                series.push(result.curve(nth, sweep_name, points));
            }
        }
        charts.extend(lines(
            &format!("{section}: {name}"),
            THREADS,
            quantity,
            &series,
        )?);
    }
    Ok(charts)
}

fn worst_rows(results: &[Shown<'_, ContendBody>]) -> Markup {
    let mut rows = Vec::new();
    for result in results {
        rows.extend(result.body.summary.iter().map(|summary| {
            vec![
                format!("{}: {}", summary.section, summary.name),
                result.label.to_owned(),
                figure(summary.base_us),
                figure(summary.worst_us),
                format!(
                    "{} × {}",
                    summary.worst_active_threads, summary.worst_passive_threads
                ),
                times(summary.worst_ratio),
            ]
        }));
    }
    rows.sort_by(|a, b| a[0].cmp(&b[0]));
    let headings = [
        "Section",
        "Result",
        "1 × 1 (µs)",
        "Worst (µs)",
        "Its threads",
        "Against 1 × 1",
    ];
    html! {
        @if !rows.is_empty() {
            h2 { "The worst row of each section" }
            (table(&headings, 2, &rows))
        }
    }
}
