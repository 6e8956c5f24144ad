//! `fabric-pingpong`: round trips and bandwidth against size, and the trips' distributions.

use std::collections::BTreeSet;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    document::Meta,
    report::{
        comparison::{Comparison, Extent, LEAST_CHANGE, Measure},
        plot::{Plot, Quantity, chooser, lines},
        prose::{Statement, Table, Tone},
        text::{count, figure},
    },
    schema::pingpong::SizeRow,
    units::format_size,
};

const ROUND_TRIP: Quantity = Quantity::amount("Round trip", "µs");

/// The least change in a tail that counts: tails vary far more than medians.
const LEAST_TAIL_CHANGE: f64 = 2.0;

#[derive(Deserialize)]
pub(super) struct PingPongBody {
    rows: Vec<SizeRow>,
}

impl Body for PingPongBody {
    const TITLE: &str = "Round trips";

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn prepare(&mut self, _: &Meta) -> Result<()> {
        self.rows.sort_by_key(|row| row.bytes);
        Ok(())
    }

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        let mut rows = result.body.rows.iter();
        let describe = |row: &SizeRow| {
            let (time, rate) = (figure(row.rtt_us.median), figure(row.mb_per_s()));
            let rest = format!("the median round trip takes {time} µs, which is {rate} MB/s.");
            Statement::new(Tone::Plain, format!("{}:", subject(row)), rest)
        };
        let mut statements = Vec::from_iter(
            rows.next()
                .into_iter()
                .chain(rows.next_back())
                .map(describe),
        );
        let tails = (result.body.rows.iter()).filter_map(|row| Some((row, row.long_tail()?)));
        if let Some((row, tail)) = tails.max_by(|a, b| a.1.rtt_us.total_cmp(&b.1.rtt_us)) {
            let rest = format!(
                "1 round trip in {} took {} µs or more. Look for lost packets and busy processors.",
                count(tail.one_in),
                figure(tail.rtt_us)
            );
            let lead = format!("Long tail at {}:", format_size(row.bytes));
            statements.push(Statement::new(Tone::Warning, lead, rest));
        }
        statements
    }

    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison) {
        let rows = results.map(|result| &result.body.rows);
        if let [Some(before), Some(after)] = rows.map(|rows| Some(rows.first()?.op.clone()))
            && !comparison.requires_same("Round trips", "op", [before, after])
        {
            return;
        }
        let sizes = rows.map(|rows| rows.iter().map(|row| (row.bytes, row)).collect());
        for (_, rows) in comparison.shared(sizes, |&bytes| format_size(bytes)) {
            let mut weigh = |name, times, least| {
                let measure = Measure::time(name, "µs");
                comparison.weigh(Extent::Single, measure, times, least, || subject(rows[1]))
            };
            let (medians, tails) = (
                rows.map(|it| it.rtt_us.median),
                rows.map(|it| it.rtt_us.p99),
            );
            // A tail that only moved along with the median is no news.
            let drift = (tails[1] / tails[0] / (medians[1] / medians[0])).ln().abs();
            if !weigh("median round trip", medians, LEAST_CHANGE) || drift >= LEAST_TAIL_CHANGE.ln()
            {
                weigh("99th percentile", tails, LEAST_TAIL_CHANGE);
            }
        }
    }

    fn figures(results: &[Shown<'_, Self>]) -> Table {
        figures(results)
    }

    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let rows = results.iter().flat_map(|result| &result.body.rows);
        let mut distributions = Vec::new();
        for size in rows.map(|row| row.bytes).collect::<BTreeSet<_>>() {
            distributions.extend(distribution(results, size)?);
        }
        Ok(html! {
            div.grid.narrow {
                @if let Some(plot) = against_size(results)? { (plot) }
                @if let Some(plot) = bandwidth(results)? { (plot) }
                (chooser(&distributions))
            }
            (figures(results))
        })
    }
}

fn subject(row: &SizeRow) -> String {
    format!("{} of {}", row.op, format_size(row.bytes))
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

fn figures(results: &[Shown<'_, PingPongBody>]) -> Table {
    let mut rows: Vec<_> = results
        .iter()
        .flat_map(|result| result.body.rows.iter().map(|row| (result.column(), row)))
        .collect();
    rows.sort_by_key(|(_, row)| row.bytes);
    let cells = |(label, row): &(String, &SizeRow)| {
        let rtt = &row.rtt_us;
        let words = [
            label.clone(),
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
    Table::new(&headings, 2, rows.iter().map(cells))
}
