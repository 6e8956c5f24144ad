//! The run in a few lines.

use std::collections::{BTreeMap, HashSet};

use harness::{
    metric::{Metric, rounded},
    schema::bw::{Cleared, SizeFigure},
    stats::mean,
    table::{Column, Table},
    units::{count, counted, format_size},
};
use serde::Serialize;

use crate::{
    diagnosis::Evidence,
    flags::Flags,
    row::{Pair, Rows},
};

#[derive(Serialize)]
pub struct Summary {
    /// The hosts and the ordered pairs that were measured.
    hosts: usize,
    pub pairs: usize,
    pub scheduled_pairs: usize,
    latency_us: Option<Overall>,
    mb_per_s: Option<Overall>,
}

/// One metric over all pairs.
#[derive(Clone, Copy, Serialize)]
pub struct Overall {
    pub mean: f64,
    pub worst: Worst,
}

#[derive(Clone, Copy, Serialize)]
pub struct Worst {
    #[serde(flatten)]
    pub pair: Pair,
    pub value: f64,
}

impl Overall {
    pub fn of(rows: &Rows, metric: Metric) -> Option<Self> {
        let figures = || {
            rows.iter().filter_map(|(&pair, row)| {
                Some(Worst {
                    pair,
                    value: row.figure(metric)?,
                })
            })
        };
        Some(Self {
            mean: mean(&Vec::from_iter(figures().map(|figure| figure.value)))?,
            worst: figures()
                .max_by(|a, b| metric.cost(a.value).total_cmp(&metric.cost(b.value)))?,
        })
    }
}

impl Summary {
    pub fn new(Evidence { rows, layout, .. }: &Evidence, metrics: &[Metric]) -> Self {
        let measured = || rows.iter().filter(|(_, row)| row.has(metrics));
        let hosts = measured().flat_map(|(pair, _)| pair.ranks().map(|rank| layout.host(rank)));
        Self {
            hosts: hosts.collect::<HashSet<_>>().len(),
            pairs: measured().count(),
            scheduled_pairs: rows.len(),
            latency_us: Overall::of(rows, Metric::Latency),
            mb_per_s: Overall::of(rows, Metric::Bandwidth),
        }
    }

    pub fn text(&self, evidence: &Evidence, flags: &Flags, cleared: &[Cleared]) -> String {
        let Evidence { layout, rows, .. } = evidence;
        let (scheduled, hosts) = (
            counted(self.scheduled_pairs, "pair"),
            counted(self.hosts, "host"),
        );
        // Counted as in the verdict.
        let measured = || (rows.values()).filter(|row| row.fault.is_none() && row.has_any_figure());
        let in_part = match measured().filter(|row| !row.has(flags.metrics())).count() {
            0 => String::new(),
            some => format!(", {} of them in part", count(some as u64)),
        };
        let pairs = count(measured().count() as u64);
        let mut lines = vec![format!(
            "Measured {pairs} of {scheduled}, on {hosts}{in_part}."
        )];
        for (metric, overall) in Metric::ALL
            .into_iter()
            .zip([self.latency_us, self.mb_per_s])
        {
            let Some(Overall { mean, worst }) = overall else {
                continue;
            };
            let (mean, value) = (metric.show(mean), metric.show(worst.value));
            let [src, dst] = worst.pair.ranks().map(|rank| layout.describe(rank));
            let alone = rows[&worst.pair].alone.and_then(|it| it.figure(metric));
            let alone = alone.map_or(String::new(), |it| format!(" ({} alone)", metric.show(it)));
            let alone = match rows[&worst.pair].is_cut_short(metric) {
                true => format!(", cut short{alone}"),
                false => alone,
            };
            lines.push(match self.scheduled_pairs {
                1 => format!("{}: {value}{alone}, from {src} to {dst}.", metric.title()),
                _ => format!(
                    "{}: mean {mean}; worst {value}{alone}, from {src} to {dst}.",
                    metric.title()
                ),
            });
        }
        let cut_short = rows.values().filter(|row| row.cut_short).count();
        if cut_short > 0 {
            lines.push(format!(
                "{} had to be cut short to fit --pair-time {:?}.",
                counted(cut_short, "pair"),
                flags.pair_time
            ));
        }
        let cleared = HashSet::<_>::from_iter(cleared.iter().map(|it| (it.src, it.dst)));
        if !cleared.is_empty() {
            lines.push(format!(
                "{} stood out at first, but not when measured again alone.",
                counted(cleared.len(), "pair")
            ));
        }
        lines.join("\n")
    }
}

/// Bandwidth and message rate by size; with several pairs, their mean and the lowest.
pub fn size_table(rows: &Rows) -> Option<String> {
    let mut by_size: BTreeMap<usize, Vec<SizeFigure>> = BTreeMap::new();
    for size in rows.values().flat_map(|row| &row.by_size) {
        by_size.entry(size.bytes).or_default().push(*size);
    }
    let titles: &[&str] = match rows.len() {
        1 => &["size", "MB/s", "transfers/s"],
        _ => &["size", "mean MB/s", "transfers/s", "lowest MB/s", "pairs"],
    };
    let line = |(bytes, figures): (usize, Vec<SizeFigure>)| {
        let (rates, transfers): (Vec<f64>, Vec<f64>) = figures
            .iter()
            .map(|size| (size.mb_per_s, size.msgs_per_s))
            .unzip();
        let numbers = [
            mean(&rates)?,
            mean(&transfers)?,
            rates.into_iter().reduce(f64::min)?,
        ];
        let mut cells = vec![format_size(bytes)];
        cells.extend(numbers.map(rounded));
        cells.push(figures.len().to_string());
        Some(cells)
    };
    let lines: Vec<_> = by_size.into_iter().filter_map(line).collect();
    let table = Table::new(titles.iter().map(|title| Column::right(title, 8)));
    (!lines.is_empty()).then(|| table.render(&lines))
}
