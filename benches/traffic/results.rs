//! Statistics across the ranks for each sample, and Blink's table of them.

use std::{
    collections::VecDeque,
    io::{self, Write},
};

use anyhow::Result;
use harness::{
    Results,
    console::Console,
    document::Document,
    schema::traffic::SampleRow,
    stats::{mean, median},
    status::Status,
};
use serde_json::json;

use crate::{
    catalogue::{Pattern, PatternKind},
    flags::Flags,
};

pub struct Measurements {
    pattern: Pattern,
    bytes: Option<usize>,
    granularity: usize,
    max_samples: usize,
    prints_table: bool,
    rows: VecDeque<SampleRow>,
    taken: u64,
    measured: u64,
}

impl Measurements {
    pub fn new(flags: &Flags) -> Self {
        Self {
            pattern: flags.pattern,
            bytes: flags.bytes(),
            granularity: flags.granularity(),
            max_samples: flags.max_samples as usize,
            prints_table: flags.pattern.kind != PatternKind::Idle
                && !flags.common.outputs.take_stdout(),
            rows: VecDeque::new(),
            taken: 0,
            measured: 0,
        }
    }

    /// Adds the newest `count` samples, whose `times` come rank after rank, and the totals so far.
    pub fn add(&mut self, times: &[f64], count: usize, root: usize, [taken, measured]: [u64; 2]) {
        (self.taken, self.measured) = (taken, measured);
        for (index, sample) in (measured - count as u64..measured).enumerate() {
            let across = times.iter().skip(index).step_by(count).copied();
            let across: Vec<_> = across.filter(|time| !time.is_nan()).collect();
            let main_s = times[root * count + index];
            let gigabits = (self.bytes.unwrap_or(0) * self.granularity) as f64 * 8e-9;
            if self.rows.len() == self.max_samples {
                self.rows.pop_front();
            }
            self.rows.push_back(SampleRow {
                pattern: self.pattern.name.into(),
                bytes: self.bytes,
                sample,
                mean_s: mean(&across).unwrap_or(main_s),
                min_s: across.iter().copied().fold(main_s, f64::min),
                max_s: across.iter().copied().fold(main_s, f64::max),
                median_s: median(&across).unwrap_or(main_s),
                main_s,
                gbit_per_s: (self.pattern.kind == PatternKind::PingPong)
                    .then_some(gigabits / main_s),
            });
        }
    }

    /// Blink's readers drop the first two lines and the last, so there must be no others.
    fn table(&self, ranks: usize) -> String {
        let Pattern { name, kind, .. } = self.pattern;
        let size = (self.bytes).map_or(String::new(), |bytes| format!(", {bytes} bytes"));
        let header = match kind {
            PatternKind::PingPong => "Time,Bandwidth",
            _ => "Average,Minimum,Maximum,Median,MainRank",
        };
        let rows = self.rows.iter().map(|row| match row.gbit_per_s {
            Some(bandwidth) => format!("{:.9},{bandwidth:.9}\n", row.main_s),
            None => format!(
                "{:.9},{:.9},{:.9},{:.9},{:.9}\n",
                row.mean_s, row.min_s, row.max_s, row.median_s, row.main_s
            ),
        });
        format!(
            "{name} on {ranks} ranks{size}, granularity {}\n{header}\n{}\
             Ran {} iterations. Measured {} iterations.\n",
            self.granularity,
            rows.collect::<String>(),
            self.taken,
            self.rows.len()
        )
    }
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status> {
        document.set_rows(&self.rows);
        let slowest: Vec<_> = self.rows.iter().map(|row| row.max_s).collect();
        let median_s = median(&slowest);
        let summary = json!({"samples": self.measured, "median_s": median_s});
        document.set("summary", summary);
        if self.prints_table {
            print(&self.table(document.meta.ranks))?;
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

    fn measurements(arguments: &str) -> Measurements {
        Measurements::new(&Flags::parse_from(arguments.split(' ')))
    }

    #[test]
    fn the_newest_samples_are_summarised_across_the_ranks() {
        let mut measurements = measurements("_ ring --max-samples 2");
        measurements.add(&[7.0; 4], 1, 2, [6, 1]);
        measurements.add(&[1.0, 0.5, 9.0, 0.5, 2.0, 0.25, 4.0, 0.75], 2, 2, [8, 3]);
        assert_eq!(
            measurements.table(4),
            "ring on 4 ranks, 1024 bytes, granularity 1\n\
             Average,Minimum,Maximum,Median,MainRank\n\
             4.000000000,1.000000000,9.000000000,3.000000000,2.000000000\n\
             0.500000000,0.250000000,0.750000000,0.500000000,0.250000000\n\
             Ran 8 iterations. Measured 2 iterations.\n"
        );
        assert_eq!(measurements.rows[1].sample, 2);
    }

    #[test]
    fn ping_pong_bandwidth_counts_every_operation_of_a_sample() {
        let mut measurements = measurements("_ ping-pong --size 1MB --granularity 5");
        measurements.add(&[f64::NAN, 0.004], 1, 1, [1, 1]);
        let table = measurements.table(2);
        assert!(
            table.contains("\nTime,Bandwidth\n0.004000000,10.000000000\n"),
            "{table}"
        );
        assert_eq!(measurements.rows[0].mean_s, 0.004);
    }
}
