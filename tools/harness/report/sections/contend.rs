//! `contend`: time against threads in each section.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    report::{
        comparison::{Comparison, Extent, LEAST_CHANGE, Measure},
        plot::{Plot, Quantity, Scale, lines},
        prose::{Statement, Table, Tone},
        text::{counted, figure, times},
    },
    schema::contend::{SectionSummary, TrialRow},
    stats::median,
};

const THREADS: Quantity = Quantity::new("i", "threads", Scale::Count);
const TIME: Quantity = Quantity::amount("Time per operation", "µs");
const RATE: Quantity = Quantity::amount("All threads", "ops/s");

/// The least change in one row that counts: it is a single short timing.
const LEAST_ROW_CHANGE: f64 = 1.5;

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
    const TITLE: &str = "Threads that contend";

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        let sections = &result.body.summary;
        if sections.is_empty() {
            return Vec::new();
        }
        // Where a repeat of 1 × 1 is the worst row, threads are not the cause.
        let threaded = (sections.iter())
            .filter(|it| it.worst_active_threads.max(it.worst_passive_threads) > 1);
        let slowed = threaded.clone().filter(|it| it.worst_ratio > 2.0).count();
        let worst = threaded.max_by(|a, b| a.worst_ratio.total_cmp(&b.worst_ratio));
        let all = counted(sections.len(), "section");
        let tone = if slowed > 0 {
            Tone::Warning
        } else {
            Tone::Plain
        };
        let slowed = if slowed > 0 {
            slowed.to_string()
        } else {
            "none".to_owned()
        };
        let lead = format!("Threads more than double the time in {slowed} of {all}.");
        let rest = worst.map(|worst| {
            format!(
                "The worst is {}: {}, where {} × {} threads take {} times as long as 1 × 1.",
                worst.section,
                worst.name,
                worst.worst_active_threads,
                worst.worst_passive_threads,
                figure(worst.worst_ratio)
            )
        });
        vec![Statement::new(tone, lead, rest.unwrap_or_default())]
    }

    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison) {
        let measure = Measure::time("time", "µs");
        let threads = |&(active, passive): &(usize, usize)| format!("{active} × {passive} threads");
        let sections = results.map(|result| result.body.times());
        for (section, [before, after]) in comparison.shared(sections, Clone::clone) {
            let both = before
                .iter()
                .filter_map(|(key, times)| Some((key, [median(times)?, median(after.get(key)?)?])));
            let rows = Vec::from_iter(both);
            if rows.len() < before.len().max(after.len()) {
                comparison.gap(format!(
                    "{section}: the numbers of threads that only one result has."
                ));
            }
            // The row whose change is the median stands for the section.
            let mut times = Vec::from_iter(rows.iter().map(|row| row.1));
            times.sort_by(|&a, &b| measure.gain(a).total_cmp(&measure.gain(b)));
            let Some(&typical) = times.get(times.len() / 2) else {
                continue;
            };
            let subject = || format!("{section}, a typical row");
            let is_listed = comparison.weigh(Extent::Wide, measure, typical, LEAST_CHANGE, subject);
            for (key, times) in rows {
                let beyond = (measure.gain(times) - measure.gain(typical)).abs();
                if !is_listed || beyond >= LEAST_ROW_CHANGE.ln() {
                    let subject = || format!("{section}, {}", threads(key));
                    comparison.weigh(Extent::Single, measure, times, LEAST_ROW_CHANGE, subject);
                }
            }
        }
    }

    fn figures(results: &[Shown<'_, Self>]) -> Table {
        worst_rows(results)
    }

    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let times = charts(results, TIME, |row| Some(row.iter_us))?;
        let rates = charts(results, RATE, |row| row.ops_per_s)?;
        Ok(html! {
            (worst_rows(results))
            h3 { "Time against threads" }
            p.note {
                "Curves are named active × passive threads. A flat curve means that more threads "
                "do not slow the timed one. Where a row was measured several times, or by several "
                "pairs of ranks, its point is the median. The plots share their axis."
            }
            div.grid.narrow { @for plot in &times { (plot) } }
            @if !rates.is_empty() {
                h3 { "Operations of all active threads together" }
                div.grid.narrow { @for plot in &rates { (plot) } }
            }
        })
    }
}

/// A section's times, by active and passive threads.
type Times = BTreeMap<(usize, usize), Vec<f64>>;

impl ContendBody {
    fn times(&self) -> BTreeMap<String, Times> {
        let mut sections = BTreeMap::<_, Times>::new();
        for row in &self.rows {
            let section = sections
                .entry(format!("{}: {}", row.section, row.name))
                .or_default();
            let threads = (row.active_threads, row.passive_threads);
            section.entry(threads).or_default().push(row.iter_us);
        }
        sections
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
        charts.push((format!("{section}: {name}"), series));
    }
    let points = charts
        .iter()
        .flat_map(|(_, series)| series)
        .flat_map(|it| &it.points);
    let quantity = quantity.spanning(points.map(|point| point.1));
    let draw =
        |(title, series): &(String, Vec<_>)| lines(title, THREADS, quantity, series).transpose();
    charts.iter().filter_map(draw).collect()
}

fn worst_rows(results: &[Shown<'_, ContendBody>]) -> Table {
    let mut rows = Vec::new();
    for result in results {
        rows.extend(result.body.summary.iter().map(|summary| {
            vec![
                format!("{}: {}", summary.section, summary.name),
                result.column(),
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
        "Threads",
        "Ratio",
    ];
    Table::new(&headings, 2, rows)
}
