//! `fabric-mix`: how much each aggressor slows each victim.

mod rows;
mod slowdown;

use std::{collections::HashMap, hash::Hash};

use anyhow::Result;
use maud::{Markup, html};

use super::{Body, Shown};
use crate::report::{
    page::table,
    plot::{Band, Plot, Quantity, Scale, Series, Stroke, chooser, lines, violins},
    saved::Meta,
    text::{count, counted, figure},
};
pub(super) use rows::Mix;
use rows::{Case, interval, placement};

/// With more victims than this, their distributions are shown one at a time.
const OPEN_DISTRIBUTIONS: usize = 4;

/// A case among those of all results.
struct Entry<'a> {
    case: &'a Case,
    /// What ran beside the victim, and in which result.
    company: String,
    /// The same for the same company in every plot.
    look: usize,
}

impl Entry<'_> {
    fn status(&self) -> &str {
        match self.case.status.as_str() {
            "max_runs" => "stopped at the most runs",
            "timeout" => "out of time",
            other => other,
        }
    }
}

impl Body for Mix {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Names the cases apart, so that none hides another in a plot.
    fn prepare(&mut self, _: &Meta) -> Result<()> {
        let systems = grouped(&self.rows, |case| &case.system).len();
        let mut takes = HashMap::new();
        for case in &mut self.rows {
            case.distinctions
                .extend((systems > 1).then(|| case.system.clone()));
            case.distinctions
                .extend(case.extra.clone().filter(|extra| !extra.is_empty()));
            let key = [
                case.subject(),
                case.metric.clone(),
                case.company(),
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
        let mut trends = Vec::new();
        for along in [&AGAINST_SIZE, &AGAINST_NODES] {
            trends.push(curves(&entries, along, Height::Metric)?);
            trends.push(curves(&entries, along, Height::Bandwidth)?);
        }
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

fn entries<'a>(results: &[Shown<'a, Mix>]) -> Vec<Entry<'a>> {
    let (mut looks, mut entries) = (HashMap::new(), Vec::new());
    for result in results {
        for case in &result.body.rows {
            let (company, unused) = (result.name(&case.company()), looks.len());
            let look = *looks.entry(company.clone()).or_insert(unused);
            entries.push(Entry {
                case,
                company,
                look,
            });
        }
    }
    entries
}

fn failures(result: &Shown<'_, Mix>) -> Markup {
    let failures = &result.body.failures;
    html! {
        @if !failures.is_empty() {
            div.findings.some {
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
fn shown_unit<'a>(entries: &[&Entry<'a>]) -> (&'a str, f64) {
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

fn distributions(entries: &[Entry<'_>]) -> Result<Vec<Plot>> {
    let mut plots = Vec::new();
    let alike = grouped(entries, |Entry { case, .. }| {
        (case.subject(), &case.metric, &case.unit)
    });
    for ((subject, metric, _), entries) in alike {
        let (unit, factor) = shown_unit(&entries);
        let by_placement = grouped(entries, |entry| entry.case.placement());
        let bands = by_placement.iter().flat_map(|(placement, entries)| {
            entries.iter().map(move |entry| {
                let name = format!("{} · {placement}", entry.company);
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

/// What varies along a curve.
struct Along {
    quantity: Quantity<'static>,
    place: fn(&Case) -> Option<usize>,
    /// Names all that stays the same, the placement apart.
    fixed: fn(&Case) -> String,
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

/// A chart for each victim and placement that was measured at more than one place.
fn curves(entries: &[Entry<'_>], along: &Along, height: Height) -> Result<Vec<Plot>> {
    let mut plots = Vec::new();
    let alike = grouped(entries, |Entry { case, .. }| {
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
        let point = |Entry { case, .. }: &&Entry| {
            let (value, interval) = match height {
                Height::Metric => (case.mean * factor, interval(case.low, case.high)),
                Height::Bandwidth => (case.gbit_per_s?, None),
            };
            let interval = interval.map(|ends| ends.map(|end| end * factor));
            Some((((along.place)(case)? as f64, value), interval))
        };
        let mut series = Vec::new();
        for (company, entries) in grouped(entries, |entry| &entry.company) {
            let (points, intervals) = entries.iter().filter_map(point).unzip();
            let (name, look) = (company.clone(), entries[0].look);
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

fn figures(entries: &[Entry<'_>]) -> Markup {
    let row = |entry: &Entry<'_>| {
        let (case, (unit, factor)) = (entry.case, shown_unit(&[entry]));
        let ends = interval(case.low, case.high).map(|ends| ends.map(|end| figure(end * factor)));
        vec![
            case.subject(),
            entry.company.clone(),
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
