//! The result, and the table on standard output: Blink's of the samples, or one of the sizes.

use std::io::{self, Write};

use anyhow::Result;
use harness::{
    Results,
    console::Console,
    document::Document,
    schema::traffic::{SampleRow, SizeSummary},
    stats::median,
    status::Status,
    table::{Column, Table},
    units::format_size,
};
use serde_json::json;

use crate::{
    catalogue::{Pattern, PatternKind},
    flags::Flags,
    series::{Series, Times},
};

pub struct Measurements {
    flags: Flags,
    /// One for each size that has been begun.
    series: Vec<Series>,
    /// How many of them have had their line.
    ended: usize,
    /// Samples taken, warm-up included.
    taken: u64,
}

impl Measurements {
    pub fn new(flags: &Flags) -> Self {
        Self {
            flags: flags.clone(),
            series: Vec::new(),
            ended: 0,
            taken: 0,
        }
    }

    pub fn begin_size(&mut self, size: usize) {
        self.series.push(Series::new(&self.flags, size));
    }

    /// Adds samples of the present size.
    pub fn add(&mut self, times: &Times, taken: u64) {
        self.taken = taken;
        let series = self.series.last_mut();
        series.expect("a size has been begun").add(times);
    }

    /// Prints the present size's line, so that a long sweep can be read as it goes.
    pub fn end_size(&mut self, console: &Console) {
        let summary = self.series.get(self.ended).and_then(Series::summary);
        if let Some(summary) = summary.filter(|_| self.flags.summarises()) {
            let lines = size_lines(&summary, self.ended == 0);
            match self.flags.common.outputs.take_stdout() {
                true => console.note(lines),
                false => console.say_on_stdout(lines),
            }
        }
        self.ended = self.series.len();
    }

    fn rows(&self) -> impl Iterator<Item = &SampleRow> {
        self.series.iter().flat_map(Series::rows)
    }

    /// Blink's readers drop the first two lines and the last, so there must be no others.
    fn blinks_table(&self, ranks: usize) -> String {
        let Pattern { name, kind, .. } = self.flags.pattern;
        let size = (self.flags.only_bytes()).map_or(String::new(), |it| format!(", {it} bytes"));
        let header = match kind {
            PatternKind::PingPong => "Time,Bandwidth",
            _ => "Average,Minimum,Maximum,Median,MainRank",
        };
        let rows = self.rows().map(|row| match row.gbit_per_s {
            Some(bandwidth) => format!("{:.9},{bandwidth:.9}\n", row.main_s),
            None => format!(
                "{:.9},{:.9},{:.9},{:.9},{:.9}\n",
                row.mean_s, row.min_s, row.max_s, row.median_s, row.main_s
            ),
        });
        format!(
            "{name} on {ranks} ranks{size}, granularity {}\n{header}\n{}\
             Ran {} iterations. Measured {} iterations.\n",
            self.flags.granularity(),
            rows.collect::<String>(),
            self.taken,
            self.rows().count()
        )
    }
}

/// Sizes are in bytes and headings start with `#`, so that a plotting program reads it as it is.
fn size_lines(summary: &SizeSummary, with_headings: bool) -> String {
    let times = [
        ("mean", summary.mean_us),
        ("min", summary.min_us),
        ("max", summary.max_us),
        ("median", summary.median_us),
        ("p90", summary.p90_us),
        ("p99", summary.p99_us),
    ];
    let mut columns = vec![Column::left("# bytes", 9)];
    columns.extend(times.map(|(title, _)| Column::right(title, 9)));
    columns.extend([Column::right("MB/s", 8), Column::right("samples", 7)]);
    let table = Table::new(columns);
    let mut cells = vec![summary.bytes.unwrap_or(0).to_string()];
    let numbers = times.iter().map(|&(_, time)| time);
    let numbers = numbers.chain([summary.mb_per_s.unwrap_or(0.0)]);
    cells.extend(numbers.map(|number| format!("{number:.2}")));
    cells.push(summary.samples.to_string());
    let line = table.line(&cells);
    if !with_headings {
        return line;
    }
    let (across, slowest) = (" ranks' means, µs ", " slowest rank, µs ");
    format!(
        "#{:10}{across:-^31}  {slowest:-^31}\n{}\n{line}",
        "",
        table.header()
    )
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status> {
        self.end_size(console);
        let flags = &self.flags;
        document.set_rows(self.rows());
        let slowest = Vec::from_iter(self.rows().map(|row| row.max_s));
        let median_s = median(&slowest).filter(|_| !flags.is_sweep());
        let samples: u64 = self.series.iter().map(Series::measured).sum();
        document.set("summary", json!({"samples": samples, "median_s": median_s}));
        let by_size = Vec::from_iter(self.series.iter().filter_map(Series::summary));
        document.set("by_size", &by_size);
        if flags.summarises() {
            if let Some(&size) = flags
                .sizes()
                .get(by_size.len())
                .filter(|_| flags.is_sweep())
            {
                console.note(format!(
                    "# not measured: {} and the sizes after it",
                    format_size(size)
                ));
            }
            return Ok(Status::Done);
        }
        if flags.pattern.kind != PatternKind::Idle && !flags.common.outputs.take_stdout() {
            print(&self.blinks_table(document.meta.ranks))?;
        }
        if let Some(seconds) = median_s {
            let (kept, microseconds) = (slowest.len(), seconds * 1e6);
            console.note(format!(
                "# slowest rank: {microseconds:.2} µs, the median of {kept} samples"
            ));
        }
        Ok(Status::Done)
    }
}

/// Prints on standard output. A reader that left early, as `head` does, has all that it wanted.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// Each batch has how many samples there were by then, and the ranks' times and totals.
    fn measurements(arguments: &str, batches: &[(u64, &[&[f64]])]) -> Measurements {
        let flags = Flags::parse_from(arguments.split(' '));
        let mut measurements = Measurements::new(&flags);
        measurements.begin_size(flags.largest_size());
        for &(measured, ranks) in batches {
            let times = Times {
                by_rank: &ranks.concat(),
                ranks: ranks.len(),
                measured,
            };
            measurements.add(&times, measured + 5);
        }
        measurements
    }

    const FOUR_RANKS: [(u64, &[&[f64]]); 2] = [
        (1, &[&[7.0; 2], &[7.0; 2], &[7.0; 2], &[7.0; 2]]),
        (
            3,
            &[
                &[1.0, 0.5, 8.5],
                &[9.0, 0.5, 16.5],
                &[2.0, 0.25, 9.25],
                &[4.0, 0.75, 11.75],
            ],
        ),
    ];

    #[test]
    fn the_newest_samples_are_summarised_across_the_ranks() {
        let measurements = measurements("_ ring --max-samples 2 --root 2", &FOUR_RANKS);
        assert_eq!(
            measurements.blinks_table(4),
            "ring on 4 ranks, 1024 bytes, granularity 1\n\
             Average,Minimum,Maximum,Median,MainRank\n\
             4.000000000,1.000000000,9.000000000,3.000000000,2.000000000\n\
             0.500000000,0.250000000,0.750000000,0.500000000,0.250000000\n\
             Ran 8 iterations. Measured 2 iterations.\n"
        );
        assert_eq!(measurements.rows().last().unwrap().sample, 2);
    }

    #[test]
    fn a_size_has_the_means_of_all_samples_and_the_percentiles_of_those_kept() {
        let flags = "_ all-gather --size 13kB --granularity 1000 --max-samples 2";
        let summary = measurements(flags, &FOUR_RANKS).series[0].summary();
        let line = size_lines(&summary.unwrap(), false);
        assert_eq!(
            Vec::from_iter(line.split_whitespace()).join(" "),
            "13000 3833.33 2833.33 5500.00 4875.00 8175.00 8917.50 8.00 3"
        );
    }

    #[test]
    fn ping_pong_bandwidth_counts_every_operation_of_a_sample() {
        let flags = "_ ping-pong --size 1MB --granularity 5 --root 1";
        let measurements = measurements(flags, &[(1, &[&[f64::NAN; 2], &[0.004; 2]])]);
        let table = measurements.blinks_table(2);
        assert!(
            table.contains("\nTime,Bandwidth\n0.004000000,10.000000000\n"),
            "{table}"
        );
        assert_eq!(measurements.rows().next().unwrap().mean_s, 0.004);
        assert_eq!(measurements.series[0].summary().unwrap().min_us, 800.0);
    }
}
