//! From samples to rows, the table and the raw files.

use std::{fmt::Write, path::PathBuf, time::Duration};

use anyhow::Result;
use harness::{
    Results,
    console::Console,
    document::Document,
    metric::Metric,
    output::write_atomically,
    schema::pingpong::{LongTail, RoundTrip, SizeRow},
    stats::{mean, quantile},
    status::Status,
    table::{Column, Table},
    thresholds::{Figure, Quantity, Subject},
    units::{counted, format_size},
};
use serde::Deserialize;
use serde_json::Value;

use crate::flags::Operation;

/// The round trips with the responder's delay included, and those delays.
pub const RAW_FILES: [&str; 2] = ["bw.out", "bw_delays.out"];

/// Where the distribution is sampled for plots: closely in the tail.
const FRACTIONS: [f64; 24] = [
    0.0, 0.01, 0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98,
    0.99, 0.995, 0.998, 0.999, 0.9995, 0.9999, 1.0,
];

pub fn microseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e3
}

/// One round trip.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub elapsed_ns: u64,
    /// The part of it that the responder spent on purpose.
    pub delay_ns: u64,
}

/// The round trips at one size, in order.
pub struct Samples(Vec<Sample>);

impl Samples {
    pub fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count))
    }

    pub fn push(&mut self, sample: Sample) {
        self.0.push(sample);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The row for these samples, each with its own delay taken off; `None` if there are none.
    pub fn summarise(&self, op: Operation, bytes: usize) -> Option<SizeRow> {
        let corrected = |s: &Sample| s.elapsed_ns.saturating_sub(s.delay_ns) as f64 / 1e3;
        let mut trips: Vec<f64> = self.0.iter().map(corrected).collect();
        trips.sort_unstable_by(f64::total_cmp);
        let at = |fraction| quantile(&trips, fraction);
        Some(SizeRow {
            op: op.to_string(),
            bytes,
            samples: trips.len() as u64,
            rtt_us: RoundTrip {
                min: at(0.0)?,
                median: at(0.5)?,
                mean: mean(&trips)?,
                p99: at(0.99)?,
                p999: at(0.999)?,
                max: at(1.0)?,
            },
            quantiles_us: (FRACTIONS.iter().map(|&f| Some((f, at(f)?)))).collect::<Option<_>>()?,
        })
    }
}

/// What health checks compare in a row.
pub fn figures(row: &Value) -> Option<Vec<Figure>> {
    let row = SizeRow::deserialize(row).ok()?;
    let figure = |quantity, value| Figure {
        subject: Subject::Size(format!("{} of {}", row.op, format_size(row.bytes))),
        quantity,
        value,
    };
    Some(vec![
        figure(Quantity::Typical(Metric::Latency), row.rtt_us.median / 2.0),
        figure(Quantity::Tail, row.rtt_us.p99 / 2.0),
        figure(Quantity::Typical(Metric::Bandwidth), row.mb_per_s()),
    ])
}

/// A warning on the longest of the long tails, which the median and its limit do not show.
fn tail_note(rows: &[SizeRow]) -> Option<String> {
    let long = Vec::from_iter(rows.iter().filter_map(|row| Some((row, row.long_tail()?))));
    let (row, LongTail { one_in, rtt_us }) =
        (long.iter()).max_by(|(_, a), (_, b)| a.rtt_us.total_cmp(&b.rtt_us))?;
    let others = match long.len() - 1 {
        0 => String::new(),
        others => format!(" and {}", counted(others, "other size")),
    };
    let size = format_size(row.bytes);
    Some(format!(
        "# long tail at {size}{others}: 1 round trip in {one_in} took {} or more, {:.0} times the \
         median\n# look for lost packets (ip -s link) and for busy processors; --max-p99 sets a limit",
        Metric::Latency.show(*rtt_us),
        rtt_us / row.rtt_us.median
    ))
}

/// The rows that have reached this rank.
pub struct Measurements {
    rows: Vec<SizeRow>,
    printed: usize,
    raw_dir: Option<PathBuf>,
    /// Only the sender has them, and keeps them only for `--raw`.
    raw: Vec<Samples>,
}

impl Measurements {
    pub fn new(raw_dir: Option<PathBuf>) -> Self {
        Self {
            rows: Vec::new(),
            printed: 0,
            raw_dir,
            raw: Vec::new(),
        }
    }

    pub fn add(&mut self, row: SizeRow) {
        self.rows.push(row);
    }

    pub fn add_measured(&mut self, row: SizeRow, samples: Samples, console: &Console) {
        self.add(row);
        if self.raw_dir.is_some() {
            self.raw.push(samples);
        }
        self.print_new_rows(console);
    }

    fn print_new_rows(&mut self, console: &Console) {
        let times = [
            "min", "median", "mean", "p99", "p99.9", "max", "median", "mean",
        ];
        let mut columns = vec![Column::right("size", 7)];
        columns.extend(times.map(|title| Column::right(title, 8)));
        columns.push(Column::right("MB/s", 8));
        let table = Table::new(columns);
        for row in &self.rows[self.printed..] {
            if self.printed == 0 {
                let (whole, half) = (" round trip, µs ", "half round trip, µs");
                console.say(format!("\n{:9}{whole:-^58} {half}", ""));
                console.say(table.header());
            }
            console.say(table.line(&cells(row)));
            self.printed += 1;
        }
    }

    fn write_raw(&self) -> Result<()> {
        let Some(dir) = &self.raw_dir else {
            return Ok(());
        };
        let columns: [fn(&Sample) -> u64; 2] = [|s| s.elapsed_ns, |s| s.delay_ns];
        for (name, nanoseconds) in RAW_FILES.into_iter().zip(columns) {
            let mut text = String::new();
            for sample in self.raw.iter().flat_map(|samples| &samples.0) {
                writeln!(text, "{:.3}", nanoseconds(sample) as f64 / 1e3)?;
            }
            write_atomically(&dir.join(name), text.as_bytes())?;
        }
        Ok(())
    }
}

fn cells(row: &SizeRow) -> Vec<String> {
    let trip = row.rtt_us;
    let whole = [
        trip.min,
        trip.median,
        trip.mean,
        trip.p99,
        trip.p999,
        trip.max,
    ];
    let half = [trip.median / 2.0, trip.mean / 2.0];
    let numbers = whole.into_iter().chain(half).chain([row.mb_per_s()]);
    let mut cells = vec![format_size(row.bytes)];
    cells.extend(numbers.map(|number| format!("{number:.2}")));
    cells
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status> {
        if let Some(note) = tail_note(&self.rows) {
            console.say(note);
        }
        document.set_rows(&self.rows);
        self.write_raw().map(|()| Status::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sample_loses_its_own_delay() {
        let sample = |(trip_us, delay_us): (u64, u64)| Sample {
            elapsed_ns: (trip_us + delay_us) * 1000,
            delay_ns: delay_us * 1000,
        };
        let samples = Samples([(10, 900), (60, 0), (20, 400)].map(sample).into());
        let row = samples.summarise(Operation::Am, 100).unwrap();
        let trip = row.rtt_us;
        assert_eq!(
            [trip.min, trip.median, trip.mean, trip.max],
            [10.0, 20.0, 30.0, 60.0]
        );
        let found = figures(&serde_json::to_value(row).unwrap()).unwrap();
        assert_eq!(found[0].subject.to_string(), "am of 100 B");
        assert_eq!([found[0].value, found[2].value], [10.0, 10.0]);
        assert_eq!(found[1].value, trip.p99 / 2.0);
    }

    /// Round trips of 40 µs, of which the first few take `late_us`.
    fn row(bytes: usize, samples: usize, late: usize, late_us: u64) -> SizeRow {
        let sample = |index| Sample {
            elapsed_ns: 1000 * if index < late { late_us } else { 40 },
            delay_ns: 0,
        };
        let samples = Samples((0..samples).map(sample).collect());
        samples.summarise(Operation::Am, bytes).unwrap()
    }

    #[test]
    fn a_tail_like_that_of_lost_packets_is_noted_once() {
        let lossy = [row(8, 1000, 20, 200_000), row(16, 1000, 20, 400_000)];
        let note = tail_note(&lossy).unwrap();
        let start = "# long tail at 16 B and 1 other size: 1 round trip in 100 took 400000 µs";
        assert!(note.starts_with(start), "{note}");
        let note = tail_note(&[row(8, 10_000, 20, 200_000)]).unwrap();
        assert!(note.contains("8 B: 1 round trip in 1000 took"), "{note}");
    }

    #[test]
    fn a_single_stall_and_the_usual_spread_are_no_long_tail() {
        let rows = [
            row(1, 10, 1, 200_000),
            row(2, 1000, 1, 200_000),
            row(4, 10_000, 500, 300),
            row(8, 10_000, 20, 4000),
        ];
        assert_eq!(tail_note(&rows), None);
    }
}
