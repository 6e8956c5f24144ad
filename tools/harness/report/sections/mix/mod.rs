//! `fabric-mix`: how much each aggressor slows each victim.

mod curves;
mod rows;
mod slowdown;

use std::{collections::HashMap, hash::Hash};

use anyhow::Result;
use maud::{Markup, html};

use super::{Body, Shown};
use crate::{
    document::Meta,
    report::{
        page::table,
        plot::{Band, Plot, Quantity, chooser, violins},
        text::{count, counted, figure},
    },
};
pub(super) use rows::MixBody;
use rows::{NamedRow, interval, placement};

/// With more victims than this, their distributions are shown one at a time.
const OPEN_DISTRIBUTIONS: usize = 4;

/// A case among those of all results.
struct ShownRow<'a> {
    case: &'a NamedRow,
    /// What ran beside the victim, and in which result.
    corunners: String,
    /// The same for the same co-runners in every plot.
    look: usize,
}

impl ShownRow<'_> {
    fn status(&self) -> &str {
        match self.case.status.as_str() {
            "max_runs" => "stopped at the most runs",
            "timeout" => "out of time",
            other => other,
        }
    }
}

impl Body for MixBody {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Names the cases apart, so that none hides another in a plot.
    fn prepare(&mut self, _: &Meta) -> Result<()> {
        let systems = grouped(&self.rows, |case| &case.system).len();
        let mut takes = HashMap::new();
        for case in &mut self.rows {
            let system = (systems > 1).then(|| case.system.clone());
            let extra = case.extra.clone().filter(|extra| !extra.is_empty());
            case.distinctions.extend(system.into_iter().chain(extra));
            let key = [
                case.subject(),
                case.metric.clone(),
                case.corunners(),
                case.placement(),
            ];
            let take = takes.entry(key).and_modify(|take| *take += 1).or_insert(1);
            case.distinctions
                .extend((*take > 1).then(|| format!("no. {take}")));
        }
        self.rows.sort_by_key(|case| {
            (
                case.victim.clone(),
                case.nodes,
                case.bytes,
                case.aggressor.is_some(),
            )
        });
        Ok(())
    }

    fn section(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let entries = entries(results);
        let distributions = distributions(&entries)?;
        let trends = curves::all(&entries)?;
        Ok(html! {
            h2 { "Victims beside aggressors" }
            @for result in results { (failures(result)) }
            @if !entries.is_empty() {
                (slowdown::heat_map(&entries))
                div.grid {
                    @if distributions.len() > OPEN_DISTRIBUTIONS {
                        (chooser(&distributions))
                    } @else {
                        @for plot in &distributions { (plot) }
                    }
                    @for plots in &trends { (chooser(plots)) }
                }
                p.note {
                    "A distribution runs from the least sample to the greatest; its bar is the middle "
                    "half, and its dot the median. Curves show means, with their confidence intervals."
                    @for result in results {
                        @if let Some(alpha) = result.meta.settings.get("alpha").and_then(|a| a.as_f64()) {
                            " " (result.name(&format!("Intervals are at {}%.", figure(100.0 * (1.0 - alpha)))))
                        }
                    }
                }
                (figures(&entries))
            }
        })
    }
}

/// The items with equal keys together, in the order in which the keys first appear.
fn grouped<'a, T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> Vec<(K, Vec<&'a T>)> {
    let (mut places, mut groups) = (HashMap::new(), Vec::new());
    for item in items {
        let place = *places.entry(key(item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

fn entries<'a>(results: &[Shown<'a, MixBody>]) -> Vec<ShownRow<'a>> {
    let (mut looks, mut entries) = (HashMap::new(), Vec::new());
    for result in results {
        for case in &result.body.rows {
            let (corunners, unused) = (result.name(&case.corunners()), looks.len());
            let look = *looks.entry(corunners.clone()).or_insert(unused);
            entries.push(ShownRow {
                case,
                corunners,
                look,
            });
        }
    }
    entries
}

fn failures(result: &Shown<'_, MixBody>) -> Markup {
    let failures = &result.body.failures;
    html! {
        @if !failures.is_empty() {
            div.notice.alarm {
                strong { (result.name(&counted(failures.len(), "failed case"))) }
                ul {
                    @for case in failures {
                        li { (case.mix) ", " (placement(&case.allocation, &case.split)) ": " (case.error) }
                    }
                }
            }
        }
    }
}

/// The unit in which cases that share one are shown, and the factor that converts to it.
fn shown_unit<'a>(entries: &[&ShownRow<'a>]) -> (&'a str, f64) {
    let first = entries[0].case;
    let Some(seconds) = first.unit_in_seconds() else {
        return (&first.unit, 1.0);
    };
    let longest = entries
        .iter()
        .map(|entry| entry.case.mean)
        .fold(0.0, f64::max);
    match longest * seconds {
        10.0.. => ("s", seconds),
        0.01.. => ("ms", seconds * 1e3),
        _ => ("µs", seconds * 1e6),
    }
}

fn distributions(entries: &[ShownRow<'_>]) -> Result<Vec<Plot>> {
    let mut plots = Vec::new();
    let alike = grouped(entries, |ShownRow { case, .. }| {
        (case.subject(), &case.metric, &case.unit)
    });
    for ((subject, metric, _), entries) in alike {
        let (unit, factor) = shown_unit(&entries);
        let by_placement = grouped(entries, |entry| entry.case.placement());
        let bands = by_placement.iter().flat_map(|(placement, entries)| {
            entries.iter().map(move |entry| {
                let name = format!("{} · {placement}", entry.corunners);
                let values = entry
                    .case
                    .quantiles
                    .iter()
                    .map(|value| value * factor)
                    .collect();
                (entry.look, Band { name, values })
            })
        });
        plots.extend(violins(
            &subject,
            Quantity::amount(metric, unit),
            bands.collect(),
        )?);
    }
    Ok(plots)
}

fn figures(entries: &[ShownRow<'_>]) -> Markup {
    let row = |entry: &ShownRow<'_>| {
        let (case, (unit, factor)) = (entry.case, shown_unit(&[entry]));
        let ends = interval(case.low, case.high).map(|ends| ends.map(|end| figure(end * factor)));
        vec![
            case.subject(),
            entry.corunners.clone(),
            case.placement(),
            case.metric.clone(),
            entry.status().to_owned(),
            count(case.runs),
            format!("{} {unit}", figure(case.mean * factor)),
            ends.map(|ends| ends.join(" to ")).unwrap_or_default(),
        ]
    };
    let headings = [
        "Victim",
        "Beside",
        "Placement",
        "Metric",
        "Ending",
        "Runs",
        "Mean",
        "Interval",
    ];
    table(&headings, 5, &Vec::from_iter(entries.iter().map(row)))
}
