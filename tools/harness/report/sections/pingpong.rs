//! `fabric-pingpong`: round trips and bandwidth against size, and the trips' distributions.

use std::collections::BTreeSet;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    document::Meta,
    report::{
        page::table,
        plot::{Plot, Quantity, chooser, lines},
        text::{count, figure},
    },
    schema::pingpong::SizeRow,
    units::format_size,
};

const ROUND_TRIP: Quantity = Quantity::amount("Round trip", "µs");

#[derive(Deserialize)]
pub(super) struct PingPongBody {
    rows: Vec<SizeRow>,
}

impl Body for PingPongBody {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn prepare(&mut self, _: &Meta) -> Result<()> {
        self.rows.sort_by_key(|row| row.bytes);
        Ok(())
    }

    fn section(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let rows = results.iter().flat_map(|result| &result.body.rows);
        let mut distributions = Vec::new();
        for size in rows.map(|row| row.bytes).collect::<BTreeSet<_>>() {
            distributions.extend(distribution(results, size)?);
        }
        Ok(html! {
            h2 { "Round trips" }
            div.grid.narrow {
                @if let Some(plot) = against_size(results)? { (plot) }
                (chooser(&distributions))
                @if let Some(plot) = bandwidth(results)? { (plot) }
            }
            (figures(results))
        })
    }
}

fn against_size(results: &[Shown<'_, PingPongBody>]) -> Result<Option<Plot>> {
    let mut series = Vec::new();
    for result in results {
        let rows = &result.body.rows;
        let Some(first) = rows.first() else { continue };
        let mut add = |nth, name: &str, value: fn(&SizeRow) -> f64| {
            let points = rows.iter().map(|row| (row.bytes as f64, value(row)));
            let name = format!("{}, {name}", first.op);
            series.push(result.curve(nth, &name, points));
        };
        add(0, "median", |row| row.rtt_us.median);
        add(1, "99th percentile", |row| row.rtt_us.p99);
    }
    lines("Latency against size", Quantity::SIZE, ROUND_TRIP, &series)
}

fn bandwidth(results: &[Shown<'_, PingPongBody>]) -> Result<Option<Plot>> {
    let curve = |result: &Shown<'_, PingPongBody>| {
        let op = &result.body.rows.first()?.op;
        let rows = result.body.rows.iter().filter(|row| row.bytes > 0);
        let points = rows.map(|row| (row.bytes as f64, row.mb_per_s()));
        Some(result.curve(0, &format!("{op}, one at a time"), points))
    };
    let series: Vec<_> = results.iter().filter_map(curve).collect();
    let title = "Bandwidth against size";
    lines(title, Quantity::SIZE, Quantity::BANDWIDTH, &series)
}

fn distribution(results: &[Shown<'_, PingPongBody>], size: usize) -> Result<Option<Plot>> {
    let mut series = Vec::new();
    for result in results {
        for row in result.body.rows.iter().filter(|row| row.bytes == size) {
            series.push(result.curve(0, &row.op, percentiles(row).into_iter()));
        }
    }
    let title = format!("Latency distribution at {}", format_size(size));
    lines(&title, Quantity::PERCENTILE, ROUND_TRIP, &series)
}

/// The row's percentiles, as far as its samples can resolve them; the slowest trip ends the curve.
fn percentiles(row: &SizeRow) -> Vec<(f64, f64)> {
    let rtt = &row.rtt_us;
    let named = [
        (0.0, rtt.min),
        (0.5, rtt.median),
        (0.99, rtt.p99),
        (0.999, rtt.p999),
    ];
    let known = if row.quantiles_us.is_empty() {
        &named
    } else {
        &row.quantiles_us[..]
    };
    let last = 1.0 - 1.0 / row.samples.max(2) as f64;
    let resolved = known.iter().copied().filter(|&(at, _)| at < last - 1e-12);
    resolved
        .chain([(last, rtt.max)])
        .map(|(fraction, us)| (fraction * 100.0, us))
        .collect()
}

fn figures(results: &[Shown<'_, PingPongBody>]) -> Markup {
    let mut rows: Vec<_> = results
        .iter()
        .flat_map(|result| result.body.rows.iter().map(|row| (result.label, row)))
        .collect();
    rows.sort_by_key(|(_, row)| row.bytes);
    let cells = |(label, row): &(&str, &SizeRow)| {
        let rtt = &row.rtt_us;
        let words = [
            label.to_string(),
            row.op.clone(),
            format_size(row.bytes),
            count(row.samples),
        ];
        let times = [rtt.min, rtt.median, rtt.mean, rtt.p99, rtt.p999, rtt.max].map(figure);
        words.into_iter().chain(times).collect()
    };
    let headings = [
        "Result",
        "Operation",
        "Size",
        "Trips",
        "Fastest (µs)",
        "Median (µs)",
        "Mean (µs)",
        "99% (µs)",
        "99.9% (µs)",
        "Slowest (µs)",
    ];
    table(&headings, 2, &rows.iter().map(cells).collect::<Vec<_>>())
}
