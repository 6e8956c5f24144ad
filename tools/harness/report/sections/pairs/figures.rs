//! Summaries over the pairs: a table, and curves against size and by rank.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{METRICS, MetricView, PairsBody, Shown, pair_name};
use crate::{
    report::{
        plot::{Plot, Quantity, Scale, lines},
        prose::Table,
        text::{count, counted, figure},
    },
    schema::bw::{PairRow, SizeFigure},
    stats::{mean, median},
};

const MESSAGE_RATE: Quantity = Quantity::amount("Message rate", "messages/s");
const SHARE: Quantity = Quantity::new("Pairs, best first", "% of those measured", Scale::Percent);

impl MetricView {
    fn best_first<'a>(&self, rows: impl Iterator<Item = &'a PairRow<'a>>) -> Vec<f64> {
        let mut values: Vec<_> = rows.filter_map(self.of).collect();
        values.sort_unstable_by(f64::total_cmp);
        if self.more_is_better {
            values.reverse();
        }
        values
    }
}

pub(super) fn summary(results: &[Shown<'_, PairsBody>]) -> Table {
    let mut rows = Vec::new();
    for metric in &METRICS {
        for (within, kind) in [(false, "between hosts"), (true, "within a host")] {
            for result in results {
                let values = metric.best_first(result.pairs(within));
                let (Some(mean), Some(median)) = (mean(&values), median(&values)) else {
                    continue;
                };
                let (best, worst) = (values[0], values[values.len() - 1]);
                let worst_pair = result
                    .pairs(within)
                    .find(|it| (metric.of)(it) == Some(worst));
                let mut row = vec![
                    format!("{} {kind}", metric.quantity.title()),
                    result.column(),
                    worst_pair
                        .map(|it| pair_name(result.meta, it))
                        .unwrap_or_default(),
                ];
                row.extend([worst, median, mean, best].map(figure));
                row.push(count(values.len() as u64));
                rows.push(row);
            }
        }
    }
    let headings = [
        "",
        "Result",
        "Worst pair",
        "Worst",
        "Median",
        "Mean",
        "Best",
        "Pairs",
    ];
    Table::new(&headings, 3, rows)
}

pub(super) fn plots(results: &[Shown<'_, PairsBody>]) -> Result<Vec<Plot>> {
    let plots = [
        against_size(results, Quantity::BANDWIDTH, |at| at.mb_per_s)?,
        against_size(results, MESSAGE_RATE, |at| at.msgs_per_s)?,
        distribution(results, &METRICS[0])?,
        distribution(results, &METRICS[1])?,
    ];
    Ok(plots.into_iter().flatten().collect())
}

fn against_size(
    results: &[Shown<'_, PairsBody>],
    quantity: Quantity,
    value: fn(&SizeFigure) -> f64,
) -> Result<Option<Plot>> {
    let mut series = Vec::new();
    for result in results {
        let pairs = Vec::from_iter(result.main_pairs().filter(|it| !it.by_size.is_empty()));
        let mut by_size = BTreeMap::<usize, Vec<f64>>::new();
        for at in pairs.iter().flat_map(|pair| &pair.by_size) {
            by_size.entry(at.bytes).or_default().push(value(at));
        }
        let cut_short = Vec::from_iter(pairs.iter().filter(|it| it.cut_short));
        // A pair that had no time left for a size counts as slower than all that had.
        let middle = |(bytes, mut values): (usize, Vec<f64>)| {
            let has_size = |pair: &PairRow| pair.by_size.iter().any(|at| at.bytes == bytes);
            let lacking = cut_short.iter().filter(|it| !has_size(it));
            values.extend(lacking.map(|_| f64::MIN));
            Some((bytes as f64, median(&values).filter(|&it| it >= 0.0)?))
        };
        series.push(result.curve(
            0,
            "median of the pairs",
            by_size.into_iter().filter_map(middle),
        ));

        // One pair's own curve ends where its figures do. The lowest of each size would recover.
        let rates = pairs.iter().filter_map(|pair| Some((pair.mb_per_s?, pair)));
        let slowest = rates.min_by(|a, b| a.0.total_cmp(&b.0));
        if let Some((_, pair)) = slowest.filter(|_| pairs.len() > 1) {
            let mut points =
                Vec::from_iter(pair.by_size.iter().map(|at| (at.bytes as f64, value(at))));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let cut = if pair.cut_short { ", cut short" } else { "" };
            let name = format!("lowest pair, {}{cut}", pair_name(result.meta, pair));
            series.push(result.curve(1, &name, points.into_iter()));
        }
    }
    let title = format!("{} against size", quantity.name);
    lines(&title, Quantity::SIZE, quantity, &series)
}

fn distribution(results: &[Shown<'_, PairsBody>], metric: &MetricView) -> Result<Option<Plot>> {
    const MOST_STEPS: usize = 200;
    let mut series = Vec::new();
    for result in results {
        let values = metric.best_first(result.main_pairs());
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
