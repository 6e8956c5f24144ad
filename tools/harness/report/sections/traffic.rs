//! `fabric-traffic`: the time of each sample, and its distribution.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    report::{
        page::table,
        plot::{Plot, Quantity, Scale, Series, Stroke, lines},
        text::{count, figure},
    },
    schema::traffic::SampleRow,
    stats::{median, quantile},
    units::format_size,
};

const SAMPLE: Quantity = Quantity::new("Sample", "", Scale::Count);
const TIME: Quantity = Quantity::amount("Time", "µs");

/// Beyond this many samples, a point stands for the slowest of several.
const MOST_POINTS: usize = 1000;

#[derive(Deserialize)]
pub(super) struct TrafficBody {
    rows: Vec<SampleRow>,
}

impl Body for TrafficBody {
    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn section(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let plots = [
            in_order(results)?,
            distribution(results)?,
            against_size(results, TIME, |result| median(&result.sorted_us()))?,
            against_size(results, Quantity::BANDWIDTH, |result| result.mb_per_s())?,
        ];
        Ok(html! {
            h2 { "Traffic" }
            p.note { "A sample's time is that of its slowest rank, unless the plot says otherwise." }
            div.grid { @for plot in plots.iter().flatten() { (plot) } }
            (figures(results))
        })
    }
}

impl Shown<'_, TrafficBody> {
    fn pattern(&self) -> &str {
        let pattern = self.meta.settings.get("pattern");
        pattern.and_then(|name| name.as_str()).unwrap_or("traffic")
    }

    fn bytes(&self) -> Option<u64> {
        self.meta.settings.get("bytes")?.as_u64()
    }

    fn traffic(&self) -> String {
        match self.bytes() {
            Some(bytes) => format!("{} of {}", self.pattern(), format_size(bytes as usize)),
            None => self.pattern().to_owned(),
        }
    }

    fn mb_per_s(&self) -> Option<f64> {
        let bytes = self.meta.settings.get("bytes_per_sample")?.as_f64()?;
        Some(bytes / median(&self.sorted_us())?)
    }

    fn sorted_us(&self) -> Vec<f64> {
        let mut times: Vec<_> = self.body.rows.iter().map(|row| row.max_s * 1e6).collect();
        times.sort_unstable_by(f64::total_cmp);
        times
    }
}

fn in_order(results: &[Shown<'_, TrafficBody>]) -> Result<Option<Plot>> {
    let mut series = Vec::new();
    for result in results {
        let rows = &result.body.rows;
        let shown = rows
            .chunks(rows.len().div_ceil(MOST_POINTS).max(1))
            .filter_map(|chunk| chunk.iter().max_by(|a, b| a.max_s.total_cmp(&b.max_s)));
        let mut add = |nth, name, seconds: fn(&SampleRow) -> f64| {
            let point = |row: &SampleRow| (row.sample as f64 + 1.0, seconds(row) * 1e6);
            series.push(result.curve(nth, name, shown.clone().map(point)));
        };
        add(0, "slowest rank", |row| row.max_s);
        if !result.among_others && rows.iter().any(|row| row.min_s < row.max_s) {
            add(1, "fastest rank", |row| row.min_s);
        }
    }
    let is_thinned = results
        .iter()
        .any(|result| result.body.rows.len() > MOST_POINTS);
    let thinned = if is_thinned {
        " (each point is the slowest of several)"
    } else {
        ""
    };
    lines(&format!("Sample by sample{thinned}"), SAMPLE, TIME, &series)
}

fn distribution(results: &[Shown<'_, TrafficBody>]) -> Result<Option<Plot>> {
    const STEPS: u8 = 32;
    let curve = |result: &Shown<'_, TrafficBody>| {
        let times = result.sorted_us();
        // Even steps on the axis, out to the slowest sample.
        let point = |step| {
            let slower = (times.len() as f64).powf(-f64::from(step) / f64::from(STEPS));
            let place = times
                .len()
                .saturating_sub((slower * times.len() as f64).round() as usize);
            Some((
                100.0 * place as f64 / times.len() as f64,
                *times.get(place)?,
            ))
        };
        result.curve(0, &result.traffic(), (0..=STEPS).filter_map(point))
    };
    let series: Vec<_> = results.iter().map(curve).collect();
    lines("Distribution", Quantity::PERCENTILE, TIME, &series)
}

/// Joins the results that ran the same pattern on as many ranks.
fn against_size(
    results: &[Shown<'_, TrafficBody>],
    quantity: Quantity,
    value: fn(&Shown<'_, TrafficBody>) -> Option<f64>,
) -> Result<Option<Plot>> {
    let mut curves = BTreeMap::<_, BTreeMap<u64, Vec<f64>>>::new();
    for result in results {
        if let (Some(bytes), Some(value)) = (result.bytes(), value(result)) {
            let curve = curves.entry((result.pattern(), result.meta.ranks));
            curve.or_default().entry(bytes).or_default().push(value);
        }
    }
    if curves.values().all(|curve| curve.len() < 2) {
        return Ok(None);
    }
    let point = |(&bytes, values): (&u64, &Vec<f64>)| Some((bytes as f64, median(values)?));
    let series = (curves.iter().enumerate()).map(|(look, ((pattern, ranks), curve))| Series {
        name: format!("{pattern} on {ranks} ranks"),
        look,
        stroke: Stroke::Solid,
        points: curve.iter().filter_map(point).collect(),
        intervals: Vec::new(),
    });
    let title = format!("{} of the median sample against size", quantity.name);
    lines(&title, Quantity::SIZE, quantity, &Vec::from_iter(series))
}

fn figures(results: &[Shown<'_, TrafficBody>]) -> Markup {
    let row = |result: &Shown<'_, TrafficBody>| {
        let times = result.sorted_us();
        let mut cells = vec![
            result.label.to_owned(),
            result.traffic(),
            count(times.len() as u64),
        ];
        for fraction in [0.0, 0.5, 0.99, 1.0] {
            cells.push(figure(quantile(&times, fraction)?));
        }
        cells.push(result.mb_per_s().map(figure).unwrap_or_default());
        Some(cells)
    };
    let headings = [
        "Result",
        "Pattern",
        "Samples",
        "Fastest (µs)",
        "Median (µs)",
        "99% (µs)",
        "Slowest (µs)",
        "Median (MB/s)",
    ];
    table(
        &headings,
        2,
        &Vec::from_iter(results.iter().filter_map(row)),
    )
}
