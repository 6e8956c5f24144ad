//! `fabric-traffic`: time and bandwidth against size, and each size's samples.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Body, Shown};
use crate::{
    document::Meta,
    report::{
        comparison::{Comparison, Extent, LEAST_CHANGE, Measure},
        plot::{Plot, Quantity, Scale, Series, Stroke, chooser, lines},
        prose::{Statement, Table, Tone},
        text::{count, counted, figure},
    },
    schema::traffic::{SampleRow, SizeSummary},
    stats::quantile,
    units::format_size,
};

const SAMPLE: Quantity = Quantity::new("Sample", "", Scale::Count);
const TIME: Quantity = Quantity::amount("Time", "µs");

/// Beyond this many samples, a point stands for the slowest of several.
const MOST_POINTS: usize = 1000;

#[derive(Deserialize)]
pub(super) struct TrafficBody {
    /// Moved to `sizes` once read.
    rows: Vec<SampleRow>,
    by_size: Option<Vec<SizeSummary>>,
    /// A barrier has no size.
    #[serde(skip)]
    sizes: BTreeMap<Option<usize>, Samples>,
}

/// The samples of one size. There is at least one.
#[derive(Default)]
struct Samples {
    rows: Vec<SampleRow>,
    sorted_us: Vec<f64>,
    bytes_per_sample: Option<usize>,
}

impl Samples {
    fn quantile_us(&self, fraction: f64) -> f64 {
        quantile(&self.sorted_us, fraction).unwrap_or_default()
    }

    fn median_us(&self) -> f64 {
        self.quantile_us(0.5)
    }

    fn mb_per_s(&self) -> Option<f64> {
        Some(self.bytes_per_sample? as f64 / self.median_us()).filter(|rate| rate.is_finite())
    }
}

impl Body for TrafficBody {
    const TITLE: &str = "Traffic";

    fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    fn prepare(&mut self, meta: &Meta) -> Result<()> {
        let setting = |name: &str| Some(meta.settings.get(name)?.as_u64()? as usize);
        for row in std::mem::take(&mut self.rows) {
            let samples = self
                .sizes
                .entry(row.bytes.or(setting("bytes")))
                .or_default();
            samples.sorted_us.push(row.max_s * 1e6);
            samples.rows.push(row);
        }
        for (&bytes, samples) in &mut self.sizes {
            samples.sorted_us.sort_unstable_by(f64::total_cmp);
            let summary = self.by_size.iter().flatten().find(|it| it.bytes == bytes);
            samples.bytes_per_sample = match summary {
                Some(summary) => summary.bytes_per_sample,
                None => setting("bytes_per_sample").filter(|_| bytes == setting("bytes")),
            };
        }
        Ok(())
    }

    fn conclusion(result: &Shown<'_, Self>) -> Vec<Statement> {
        let mut sizes = result.body.sizes.iter();
        let ends = sizes.next().into_iter().chain(sizes.next_back());
        let describe = |(&bytes, samples): (_, &Samples)| {
            let lead = format!("{}:", result.traffic(bytes));
            let rate = (samples.mb_per_s()).map(|rate| format!(", which is {} MB/s", figure(rate)));
            let (time, rate) = (figure(samples.median_us()), rate.unwrap_or_default());
            Statement::new(
                Tone::Plain,
                lead,
                format!("the median sample takes {time} µs{rate}."),
            )
        };
        ends.map(describe).collect()
    }

    fn compare(results: [&Shown<'_, Self>; 2], comparison: &mut Comparison) {
        let ranks = results.map(|result| result.meta.ranks.to_string());
        let settings = ["pattern", "granularity", "pairing", "offset", "random_ring"];
        if !(comparison.requires("Times", &settings)
            & comparison.requires_same("Times", "ranks", ranks))
        {
            return;
        }
        let sizes = results.map(|it| {
            it.body
                .sizes
                .iter()
                .map(|(&bytes, it)| (bytes, it))
                .collect()
        });
        let name = |&bytes: &_| results[1].traffic(bytes);
        for (bytes, samples) in comparison.shared(sizes, name) {
            let (measure, times) = (
                Measure::time("median sample", "µs"),
                samples.map(Samples::median_us),
            );
            comparison.weigh(Extent::Single, measure, times, LEAST_CHANGE, || {
                name(&bytes)
            });
        }
    }

    fn figures(results: &[Shown<'_, Self>]) -> Table {
        let mut rows = Vec::new();
        for result in results {
            for (&bytes, samples) in &result.body.sizes {
                let number = count(samples.rows.len() as u64);
                let mut cells = vec![result.column(), result.traffic(bytes), number];
                cells.extend([0.0, 0.5, 0.99, 1.0].map(|at| figure(samples.quantile_us(at))));
                cells.push(samples.mb_per_s().map(figure).unwrap_or_default());
                rows.push(cells);
            }
        }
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
        Table::new(&headings, 2, rows)
    }

    fn plots(results: &[Shown<'_, Self>]) -> Result<Markup> {
        let trends = [
            against_size(results, TIME, |samples| Some(samples.median_us()))?,
            against_size(results, Quantity::BANDWIDTH, Samples::mb_per_s)?,
        ];
        let (mut orders, mut distributions) = (Vec::new(), Vec::new());
        for (suffix, curves) in charts(results) {
            orders.extend(in_order(&suffix, &curves)?);
            distributions.extend(distribution(&suffix, &curves)?);
        }
        Ok(html! {
            p.note { "A sample's time is that of its slowest rank, unless the plot says otherwise." }
            div.grid {
                @for plot in trends.iter().flatten() { (plot) }
                (chooser(&orders))
                (chooser(&distributions))
            }
            (Self::figures(results))
        })
    }
}

impl Shown<'_, TrafficBody> {
    fn pattern(&self) -> &str {
        let pattern = self.meta.settings.get("pattern");
        pattern.and_then(|name| name.as_str()).unwrap_or("traffic")
    }

    fn traffic(&self, bytes: Option<usize>) -> String {
        match bytes {
            Some(bytes) => format!("{} of {}", self.pattern(), format_size(bytes)),
            None => self.pattern().to_owned(),
        }
    }

    fn is_sweep(&self) -> bool {
        self.body.sizes.len() > 1
    }
}

/// One result's samples of one size.
type Curve<'a> = (&'a Shown<'a, TrafficBody>, Option<usize>, &'a Samples);

/// The curves that share a chart, with the end of its title. With a sweep, each size has its own.
fn charts<'a>(results: &'a [Shown<'a, TrafficBody>]) -> Vec<(String, Vec<Curve<'a>>)> {
    let is_split = results.iter().any(Shown::is_sweep);
    let mut charts = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        for (&bytes, samples) in &result.body.sizes {
            let chart = charts.entry(bytes.filter(|_| is_split)).or_default();
            chart.push((result, bytes, samples));
        }
    }
    let suffix =
        |bytes: Option<_>| bytes.map_or(String::new(), |it| format!(" at {}", format_size(it)));
    Vec::from_iter(
        charts
            .into_iter()
            .map(|(bytes, curves)| (suffix(bytes), curves)),
    )
}

fn in_order(suffix: &str, curves: &[Curve]) -> Result<Option<Plot>> {
    let (mut series, mut thinned) = (Vec::new(), "");
    for (result, _, Samples { rows, .. }) in curves {
        let shown = rows
            .chunks(rows.len().div_ceil(MOST_POINTS))
            .filter_map(|chunk| chunk.iter().max_by(|a, b| a.max_s.total_cmp(&b.max_s)));
        let mut add = |nth, name, seconds: fn(&SampleRow) -> f64| {
            let point = |row: &SampleRow| (row.sample as f64 + 1.0, seconds(row) * 1e6);
            series.push(result.curve(nth, name, shown.clone().map(point)));
        };
        add(0, "slowest rank", |row| row.max_s);
        if !result.among_others && rows.iter().any(|row| row.min_s < row.max_s) {
            add(1, "fastest rank", |row| row.min_s);
        }
        if rows.len() > MOST_POINTS {
            thinned = " (each point is the slowest of several)";
        }
    }
    lines(
        &format!("Sample by sample{suffix}{thinned}"),
        SAMPLE,
        TIME,
        &series,
    )
}

fn distribution(suffix: &str, curves: &[Curve]) -> Result<Option<Plot>> {
    const STEPS: u8 = 32;
    let curve = |&(result, bytes, samples): &Curve| {
        let times = &samples.sorted_us;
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
        result.curve(0, &result.traffic(bytes), (0..=STEPS).filter_map(point))
    };
    let series: Vec<_> = curves.iter().map(curve).collect();
    lines(
        &format!("Distribution{suffix}"),
        Quantity::PERCENTILE,
        TIME,
        &series,
    )
}

/// A curve for each sweep. Results of one size each are joined, if they ran alike.
fn against_size(
    results: &[Shown<'_, TrafficBody>],
    quantity: Quantity,
    value: fn(&Samples) -> Option<f64>,
) -> Result<Option<Plot>> {
    let mut curves = BTreeMap::<_, (usize, Vec<(usize, f64)>)>::new();
    for result in results {
        let mut name = format!(
            "{} on {}",
            result.pattern(),
            counted(result.meta.ranks, "rank")
        );
        if let Some(each @ 2..) = result
            .meta
            .settings
            .get("granularity")
            .and_then(|it| it.as_u64())
        {
            name += &format!(", {each} in a sample");
        }
        let key = match result.is_sweep() {
            true => (Some(result.index), result.name(&name)),
            false => (None, name),
        };
        let points =
            (result.body.sizes.iter()).filter_map(|(&bytes, it)| Some((bytes?, value(it)?)));
        curves
            .entry(key)
            .or_insert((result.index, Vec::new()))
            .1
            .extend(points);
    }
    let sizes = |points: &[(usize, f64)]| BTreeSet::from_iter(points.iter().map(|it| it.0)).len();
    if curves.values().all(|(_, points)| sizes(points) < 2) {
        return Ok(None);
    }
    let series = curves.into_iter().map(|((_, name), (look, mut points))| {
        points.sort_by_key(|point| point.0);
        Series {
            name,
            look,
            stroke: Stroke::Solid,
            points: Vec::from_iter(points.into_iter().map(|(bytes, up)| (bytes as f64, up))),
            intervals: Vec::new(),
        }
    });
    let title = format!("{} of the median sample against size", quantity.name);
    lines(&title, Quantity::SIZE, quantity, &Vec::from_iter(series))
}
