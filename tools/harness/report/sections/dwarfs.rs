//! `fabric-dwarfs`: where each worker's time went, and how the work was shared.

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    report::{
        comparison::{Comparison, Extent, LEAST_CHANGE, Measure},
        plot::{Band, Plot, Quantity, Scale, bars, lines},
        prose::{Statement, Table, Tone},
        text::{count, counted, figure},
    },
    schema::dwarfs::{SolveSummary, WorkerRow},
};

const TIME: Quantity = Quantity::amount("Time", "ms");
const SHARE: Quantity = Quantity::amount("Share of the work", "%");
const REPEAT: Quantity = Quantity::new("Repeat", "", Scale::Count);

/// Each with its colour. Neighbours differ in lightness too.
const ACTIVITIES: [(&str, usize); 3] = [("Computing", 0), ("Communicating", 4), ("Idle", 6)];
const SHARES: [(&str, usize); 2] = [("Planned by weight", 5), ("Done", 0)];

/// The settings that say which problem is solved.
const PROBLEM: [&str; 8] = [
    "input",
    "left_rows",
    "common_rows_columns",
    "right_columns",
    "left_digits",
    "right_digits",
    "montecarlo_trials",
    "seed",
];

#[derive(Deserialize)]
pub(super) struct DwarfsBody {
    rows: Vec<WorkerRow>,
    summary: Option<SolveSummary>,
}

impl Body for DwarfsBody {
    const TITLE: &str = "One problem, shared among workers";

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        let workers = counted(result.body.rows.len(), "worker");
        let (lead, rest) = match &result.body.summary {
            Some(summary) => (
                format!("{}:", summary.category),
                format!(
                    "a mean repeat takes {} ms on {workers}.",
                    figure(summary.mean_us / 1e3)
                ),
            ),
            None => ("No solve was timed.".to_owned(), String::new()),
        };
        vec![Statement::new(Tone::Plain, lead, rest)]
    }

    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison) {
        let [Some(before), Some(after)] = results.map(|it| it.body.summary.as_ref()) else {
            return comparison.gap("Times: a result has no timed solve.".to_owned());
        };
        let categories = [before, after].map(|it| it.category.clone());
        // A problem from a file has no sizes to differ in.
        let inputs = results.map(|it| {
            it.meta
                .settings
                .get("input")
                .is_some_and(|it| it.is_string())
        });
        let sources = inputs.map(|is_read| if is_read { "a file" } else { "generated" }.to_owned());
        if comparison.requires_same("Times", "category", categories)
            && comparison.requires_same("Times", "input", sources)
            && comparison.requires("Times", &PROBLEM)
        {
            let (measure, means) = (
                Measure::time("mean repeat", "ms"),
                [before, after].map(|it| it.mean_us / 1e3),
            );
            comparison.weigh(Extent::Single, measure, means, LEAST_CHANGE, || {
                after.category.clone()
            });
        }
    }

    fn figures(results: &[Shown<'_, Self>]) -> Table {
        figures(results)
    }

    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup> {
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

fn figures(results: &[Shown<'_, DwarfsBody>]) -> Table {
    let mut rows = Vec::new();
    for result in results {
        let Some(summary) = &result.body.summary else {
            continue;
        };
        let mut row = vec![result.column(), summary.category.clone()];
        row.extend([result.body.rows.len(), summary.times_us.len()].map(|n| count(n as u64)));
        let spread = [
            Some(summary.mean_us),
            summary.stddev_us,
            summary.min_us.as_f64(),
            summary.max_us.as_f64(),
        ];
        row.extend(spread.map(|us| us.map(|us| figure(us / 1e3)).unwrap_or_default()));
        rows.push(row);
    }
    let headings = [
        "Result",
        "Problem",
        "Workers",
        "Repeats",
        "Mean (ms)",
        "Deviation (ms)",
        "Fastest (ms)",
        "Slowest (ms)",
    ];
    Table::new(&headings, 2, rows)
}
