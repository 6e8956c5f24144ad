//! Time and bandwidth against size and against nodes.

use anyhow::Result;

use super::{
    ShownRow, grouped,
    rows::{NamedRow, interval},
    shown_unit,
};
use crate::report::plot::{Plot, Quantity, Scale, Series, Stroke, lines};

/// What varies along a curve.
struct Along {
    quantity: Quantity<'static>,
    place: fn(&NamedRow) -> Option<usize>,
    /// Names all that stays the same, the placement apart.
    fixed: fn(&NamedRow) -> String,
}

const AGAINST_SIZE: Along = Along {
    quantity: Quantity::SIZE,
    place: |case| case.bytes,
    fixed: |case| format!("size: {}, {}", case.victim, case.machine()),
};
const AGAINST_NODES: Along = Along {
    quantity: Quantity::new("Nodes in the job", "", Scale::Doubling),
    place: |case| Some(case.nodes),
    fixed: |case| format!("nodes: {}{}", case.sized_victim(), case.density()),
};

#[derive(Clone, Copy)]
enum Height {
    Metric,
    Bandwidth,
}

/// The charts of each of the four kinds.
pub(super) fn all(entries: &[ShownRow<'_>]) -> Result<Vec<Vec<Plot>>> {
    let of =
        |along| [Height::Metric, Height::Bandwidth].map(|height| curves(entries, along, height));
    [&AGAINST_SIZE, &AGAINST_NODES]
        .into_iter()
        .flat_map(of)
        .collect()
}

/// A chart for each victim and placement that was measured at more than one place.
fn curves(entries: &[ShownRow<'_>], along: &Along, height: Height) -> Result<Vec<Plot>> {
    let mut plots = Vec::new();
    let alike = grouped(entries, |ShownRow { case, .. }| {
        (
            (along.fixed)(case),
            case.placement(),
            &case.metric,
            &case.unit,
        )
    });
    for ((fixed, placement, metric, _), mut entries) in alike {
        entries.sort_by_key(|entry| (along.place)(entry.case));
        let (unit, factor) = shown_unit(&entries);
        let (name, quantity) = match height {
            Height::Bandwidth => ("Bandwidth", Quantity::amount("Bandwidth", "Gbit/s")),
            Height::Metric if entries[0].case.unit_in_seconds().is_some() => {
                ("Time", Quantity::amount(metric, unit))
            }
            Height::Metric => (metric.as_str(), Quantity::amount(metric, unit)),
        };
        let point = |ShownRow { case, .. }: &&ShownRow| {
            let (value, interval) = match height {
                Height::Metric => (case.mean * factor, interval(case.low, case.high)),
                Height::Bandwidth => (case.gbit_per_s?, None),
            };
            let interval = interval.map(|ends| ends.map(|end| end * factor));
            Some((((along.place)(case)? as f64, value), interval))
        };
        let mut series = Vec::new();
        for (corunners, entries) in grouped(entries, |entry| &entry.corunners) {
            let (points, intervals) = entries.iter().filter_map(point).unzip();
            let (name, look) = (corunners.clone(), entries[0].look);
            series.push(Series {
                name,
                look,
                stroke: Stroke::Solid,
                points,
                intervals,
            });
        }
        if series.iter().any(|series| series.points.len() > 1) {
            let title = format!("{name} against {fixed}, {placement}");
            plots.extend(lines(&title, along.quantity, quantity, &series)?);
        }
    }
    Ok(plots)
}
