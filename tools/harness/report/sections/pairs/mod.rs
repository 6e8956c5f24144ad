//! `fabric-bw`: findings, heat maps, and bandwidth against size.

mod heat_map;
mod hosts;
mod verdict;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{Body, Shown};
use crate::{
    document::{Document, Meta},
    report::{
        page::table,
        plot::{Plot, Quantity, Scale, lines},
        prose::{Block, Statement},
        saved::Checks,
        text::{count, counted, figure, times},
    },
    schema::bw::{Bisection, Cleared, Finding, PairRow, SizeFigure},
    stats::{mean, median},
};
use heat_map::heat_maps;

#[derive(Deserialize)]
pub(super) struct PairsBody {
    /// In order of source, then target.
    rows: Vec<PairRow<'static>>,
    #[serde(default)]
    findings: Vec<Finding>,
    #[serde(default)]
    cleared: Vec<Cleared>,
    bad_hosts: Option<Vec<String>>,
    #[serde(default, deserialize_with = "null_as_empty")]
    bisection: Vec<Bisection>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<Bisection>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

impl PairsBody {
    fn measured(&self) -> usize {
        self.rows.iter().filter(|row| is_measured(row)).count()
    }
}

fn is_measured(row: &PairRow) -> bool {
    row.fault.is_none() && row.mb_per_s.or(row.latency_us).is_some()
}

impl Shown<'_, PairsBody> {
    fn crosses_hosts(&self) -> bool {
        (self.body.rows.iter()).any(|row| !hosts::is_within_host(self.meta, row))
    }
}

/// The verdict and its details, straight from the run's own result.
pub fn opening(document: &Document) -> Result<Vec<Block>> {
    let mut fields = document.extra.clone();
    let checks = ["missed", "not_compared"].map(|name| fields.remove(name).unwrap_or_default());
    fields.insert("rows".to_owned(), json!([]));
    let mut body: PairsBody = serde_json::from_value(fields.into())?;
    body.rows.reserve_exact(document.rows.len());
    for row in &document.rows {
        // The sizes are most of a row's memory, and only the plots need them.
        let by_size = Box::default();
        body.rows.push(PairRow {
            by_size,
            ..row.parse()?
        });
    }
    let result = Shown {
        label: &document.command,
        index: 0,
        among_others: false,
        meta: &document.meta,
        checks: &Checks::read(checks)?,
        body: &body,
    };
    let mut blocks = vec![super::verdict(&result)];
    blocks.extend(PairsBody::details(&result));
    Ok(blocks)
}

/// One of the two things measured for each pair.
struct MetricView {
    /// Its name in findings.
    key: &'static str,
    quantity: Quantity<'static>,
    more_is_better: bool,
    of: fn(&PairRow) -> Option<f64>,
}

const METRICS: [MetricView; 2] = [
    MetricView {
        key: "bandwidth",
        quantity: Quantity::BANDWIDTH,
        more_is_better: true,
        of: |pair| pair.mb_per_s,
    },
    MetricView {
        key: "latency",
        quantity: Quantity::amount("One-way latency", "µs"),
        more_is_better: false,
        of: |pair| pair.latency_us,
    },
];

const MESSAGE_RATE: Quantity = Quantity::amount("Message rate", "messages/s");
const SHARE: Quantity = Quantity::new("Pairs, best first", "% of those measured", Scale::Percent);

impl MetricView {
    fn best_first(&self, pairs: &PairsBody) -> Vec<f64> {
        let mut values: Vec<_> = pairs.rows.iter().filter_map(self.of).collect();
        values.sort_unstable_by(f64::total_cmp);
        if self.more_is_better {
            values.reverse();
        }
        values
    }
}

impl Body for PairsBody {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn prepare(&mut self, meta: &Meta) -> Result<()> {
        let highest = self.rows.iter().map(|row| row.src.max(row.dst)).max();
        if let Some(rank) = highest.filter(|&rank| rank as usize >= meta.ranks) {
            bail!("a row names rank {rank} in a job of {} ranks", meta.ranks);
        }
        self.rows.sort_by_key(|row| (row.src, row.dst));
        Ok(())
    }

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        verdict::conclusion(result)
    }

    fn details(result: &Shown<'_, Self>) -> Vec<Block> {
        let mut blocks = verdict::evidence(result.body);
        blocks.extend(hosts::table(result));
        blocks
    }

    fn section(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let plots = [
            against_size(results, Quantity::BANDWIDTH, |at| at.mb_per_s)?,
            against_size(results, MESSAGE_RATE, |at| at.msgs_per_s)?,
            distribution(results, &METRICS[0])?,
            distribution(results, &METRICS[1])?,
        ];
        Ok(html! {
            h2 { "Between pairs of ranks" }
            (heat_maps(results)?)
            (summary(results))
            div.grid { @for plot in plots.iter().flatten() { (plot) } }
        })
    }
}

fn summary(results: &[Shown<'_, PairsBody>]) -> Markup {
    let mut rows = Vec::new();
    for metric in &METRICS {
        let mut first_median = None;
        for result in results {
            let values = metric.best_first(result.body);
            let (Some(mean), Some(median)) = (mean(&values), median(&values)) else {
                continue;
            };
            let (best, worst) = (values[0], values[values.len() - 1]);
            let rows_with_worst = |pair: &&PairRow| (metric.of)(pair) == Some(worst);
            let worst_pair = result.body.rows.iter().find(rows_with_worst);
            let mut row = vec![
                metric.quantity.title(),
                result.label.to_owned(),
                count(values.len() as u64),
            ];
            row.extend([best, median, mean, worst].map(figure));
            row.extend(worst_pair.map(|pair| format!("rank {} → {}", pair.src, pair.dst)));
            if results.len() > 1 {
                row.push(times(median / *first_median.get_or_insert(median)));
            }
            rows.push(row);
        }
    }
    let mut headings = vec![
        "",
        "Result",
        "Pairs",
        "Best",
        "Median",
        "Mean",
        "Worst",
        "Worst pair",
    ];
    headings.extend((results.len() > 1).then_some("Median against the first"));
    table(&headings, 2, &rows)
}

fn against_size(
    results: &[Shown<'_, PairsBody>],
    quantity: Quantity,
    value: fn(&SizeFigure) -> f64,
) -> Result<Option<Plot>> {
    let mut series = Vec::new();
    for result in results {
        let mut by_size = BTreeMap::<usize, Vec<f64>>::new();
        for at in result.body.rows.iter().flat_map(|pair| &pair.by_size) {
            by_size.entry(at.bytes).or_default().push(value(at));
        }
        let mut add = |nth, name, summarise: fn(&[f64]) -> Option<f64>| {
            let points = by_size
                .iter()
                .filter_map(|(&bytes, values)| Some((bytes as f64, summarise(values)?)));
            series.push(result.curve(nth, name, points));
        };
        add(0, "median of the pairs", median);
        if result.body.measured() > 1 {
            add(1, "lowest", |values| {
                values.iter().copied().reduce(f64::min)
            });
        }
    }
    let title = format!("{} against size", quantity.name);
    lines(&title, Quantity::SIZE, quantity, &series)
}

fn distribution(results: &[Shown<'_, PairsBody>], metric: &MetricView) -> Result<Option<Plot>> {
    const MOST_STEPS: usize = 200;
    let mut series = Vec::new();
    for result in results {
        let values = metric.best_first(result.body);
        if values.len() < 2 {
            continue;
        }
        let last = values.len() - 1;
        let steps = last.min(MOST_STEPS);
        let point = |step| {
            (
                100.0 * step as f64 / steps as f64,
                values[last * step / steps],
            )
        };
        let name = counted(values.len(), "pair");
        series.push(result.curve(0, &name, (0..=steps).map(point)));
    }
    let title = format!("{} distribution", metric.quantity.name);
    lines(&title, SHARE, metric.quantity, &series)
}
