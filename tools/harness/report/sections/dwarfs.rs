//! `fabric-dwarfs`: where each worker's time went, and how the work was shared.

use std::collections::HashMap;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    report::{
        page::table,
        plot::{Band, Plot, Quantity, Scale, bars, lines},
        text::{count, figure, times},
    },
    schema::dwarfs::{SolveSummary, WorkerRow},
};

const TIME: Quantity = Quantity::amount("Time", "ms");
const SHARE: Quantity = Quantity::amount("Share of the work", "%");
const REPEAT: Quantity = Quantity::new("Repeat", "", Scale::Count);

/// Each with its colour. Neighbours differ in lightness too.
const ACTIVITIES: [(&str, usize); 3] = [("Computing", 0), ("Communicating", 4), ("Idle", 6)];
const SHARES: [(&str, usize); 2] = [("Planned by weight", 5), ("Done", 0)];

#[derive(Deserialize)]
pub(super) struct DwarfsBody {
    rows: Vec<WorkerRow>,
    summary: Option<SolveSummary>,
}

impl Body for DwarfsBody {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn section(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let spent = bands(results, |worker| {
            let seconds = [worker.compute_s, worker.communicate_s, worker.idle_s];
            seconds.into_iter().map(|part| Some(part? * 1e3)).collect()
        });
        let shares = bands(results, |worker| {
            Some(vec![
                worker.weight * 100.0,
                worker.share.unwrap_or(0.0) * 100.0,
            ])
        });
        let plots = [
            bars(
                "Each worker's time in a mean repeat",
                TIME,
                &ACTIVITIES,
                true,
                &spent,
            )?,
            bars("Each worker's share", SHARE, &SHARES, false, &shares)?,
            repeats(results)?,
        ];
        Ok(html! {
            h2 { "One problem, shared among workers" }
            (figures(results))
            div.grid { @for plot in plots.iter().flatten() { (plot) } }
        })
    }
}

fn bands(
    results: &[Shown<'_, DwarfsBody>],
    values: fn(&WorkerRow) -> Option<Vec<f64>>,
) -> Vec<Band> {
    let mut bands = Vec::new();
    for result in results {
        bands.extend(result.body.rows.iter().filter_map(|worker| {
            let WorkerRow {
                rank, host, device, ..
            } = worker;
            Some(Band {
                name: result.name(&format!("rank {rank}, {device} on {host}")),
                values: values(worker)?,
            })
        }));
    }
    bands
}

fn repeats(results: &[Shown<'_, DwarfsBody>]) -> Result<Option<Plot>> {
    let curve = |result: &Shown<'_, DwarfsBody>| {
        let summary = result.body.summary.as_ref()?;
        let points = (1..)
            .zip(&summary.times_us)
            .filter_map(|(nth, us)| Some((f64::from(nth), us.as_f64()? / 1e3)));
        Some(result.curve(0, &summary.category, points))
    };
    let series: Vec<_> = results.iter().filter_map(curve).collect();
    lines("Repeat by repeat", REPEAT, TIME, &series)
}

fn figures(results: &[Shown<'_, DwarfsBody>]) -> Markup {
    let mut first_means = HashMap::new();
    let mut rows = Vec::new();
    for result in results {
        let Some(summary) = &result.body.summary else {
            continue;
        };
        let mut row = vec![result.label.to_owned(), summary.category.clone()];
        row.extend([result.body.rows.len(), summary.times_us.len()].map(|n| count(n as u64)));
        let spread = [
            Some(summary.mean_us),
            summary.stddev_us,
            summary.min_us.as_f64(),
            summary.max_us.as_f64(),
        ];
        row.extend(spread.map(|us| us.map(|us| figure(us / 1e3)).unwrap_or_default()));
        if result.among_others {
            let first = *first_means
                .entry(&summary.category)
                .or_insert(summary.mean_us);
            row.push(times(summary.mean_us / first));
        }
        rows.push(row);
    }
    let mut headings = vec![
        "Result",
        "Problem",
        "Workers",
        "Repeats",
        "Mean (ms)",
        "Standard deviation (ms)",
        "Fastest (ms)",
        "Slowest (ms)",
    ];
    headings.extend((results.len() > 1).then_some("Mean against the problem's first"));
    table(&headings, 2, &rows)
}
