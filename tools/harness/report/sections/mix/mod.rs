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
        comparison::{Comparison, Extent, LEAST_CHANGE, Measure},
        plot::{Band, Plot, Quantity, chooser, violins},
        prose::{Statement, Table, Tone},
        text::{count, counted, figure, times},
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
    fn mean(&self) -> String {
        let (unit, factor) = shown_unit(&[self]);
        format!("{} {unit}", figure(self.case.mean * factor))
    }

    fn status(&self) -> &str {
        match self.case.status.as_str() {
            "max_runs" => "stopped at the most runs",
            "timeout" => "out of time",
            other => other,
        }
    }
}

impl Body for MixBody {
    const TITLE: &str = "Victims beside aggressors";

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

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        let cases = &result.body.rows;
        let slowdowns = cases
            .iter()
            .filter_map(|case| Some((case, case.slowdown.as_ref()?)));
        let worst = slowdowns.max_by(|a, b| a.1.ratio.total_cmp(&b.1.ratio));
        let worst = worst.map(|(case, slowdown)| {
            let doubt = match interval(slowdown.low, slowdown.high) {
                Some([low, high]) if (low..=high).contains(&1.0) => " Its interval includes 1.",
                Some(_) => "",
                None => " It has no interval.",
            };
            let lead = format!("The worst slowdown is {}:", times(slowdown.ratio));
            Statement::new(Tone::Plain, lead, format!("{}.{doubt}", case.name()))
        });
        failures(result.body).into_iter().chain(worst).collect()
    }

    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison) {
        let cases = results.map(|result| {
            let cases = result.body.rows.iter();
            cases
                .map(|case| (format!("{}, {}", case.name(), case.metric), case))
                .collect()
        });
        for (name, cases) in comparison.shared(cases, Clone::clone) {
            let [Some(before), Some(after)] = cases.map(NamedRow::unit_in_seconds) else {
                comparison.gap(format!("{name}: it is no time, so neither way is better."));
                continue;
            };
            if cases[0].victim_args != cases[1].victim_args {
                comparison.gap(format!("{name}: the victim had other arguments."));
                continue;
            }
            let [before, after] = [(cases[0], before), (cases[1], after)].map(|(case, seconds)| {
                let [low, high] = interval(case.low, case.high).unwrap_or([case.mean; 2]);
                [low, case.mean, high].map(|it| it * seconds * 1e6)
            });
            let overlap = before[0] <= after[2] && after[0] <= before[2];
            let least = if overlap { f64::INFINITY } else { LEAST_CHANGE };
            let measure = Measure::time("mean", "µs");
            comparison.weigh(
                Extent::Single,
                measure,
                [before[1], after[1]],
                least,
                || name,
            );
        }
    }

    fn figures(results: &[Shown<'_, Self>]) -> Table {
        let row = |entry: &ShownRow<'_>| {
            let slowdown = entry.case.slowdown.as_ref().map(|it| times(it.ratio));
            let (case, corunners) = (entry.case, entry.corunners.clone());
            vec![
                case.subject(),
                corunners,
                case.placement(),
                entry.mean(),
                slowdown.unwrap_or_default(),
            ]
        };
        let headings = ["Victim", "Beside", "Placement", "Mean", "Slowdown"];
        Table::new(&headings, 3, entries(results).iter().map(row))
    }

    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let entries = entries(results);
        let distributions = distributions(&entries)?;
        let trends = curves::all(&entries)?;
        Ok(html! {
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
                (case_table(&entries))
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

fn failures(MixBody { failures, .. }: &MixBody) -> Option<Statement> {
    let items = failures.iter().map(|case| {
        let placement = placement(&case.allocation, &case.split);
        vec![format!("{}, {placement}: {}", case.mix, case.error)]
    });
    let lead = format!("{}:", counted(failures.len(), "failed case"));
    (!failures.is_empty()).then(|| {
        Statement::new(Tone::Alarm, lead, "")
            .listing(10, items)
            .saved()
    })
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

fn case_table(entries: &[ShownRow<'_>]) -> Table {
    let row = |entry: &ShownRow<'_>| {
        let (case, (_, factor)) = (entry.case, shown_unit(&[entry]));
        let ends = interval(case.low, case.high).map(|ends| ends.map(|end| figure(end * factor)));
        vec![
            case.subject(),
            entry.corunners.clone(),
            case.placement(),
            case.metric.clone(),
            entry.status().to_owned(),
            count(case.runs),
            entry.mean(),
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
    Table::new(&headings, 5, entries.iter().map(row))
}
