//! The times of the repeats, and how each worker spent them.

use std::{fs::OpenOptions, io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use harness::{
    Results,
    console::Console,
    document::Document,
    schema::dwarfs::{SolveSummary, WorkerRow},
    stats::{mean, median},
    status::Status,
    table::{Column, Table},
};
use serde_json::Value;

use crate::{executor::Usage, flags::Flags, workers::Worker};

#[derive(Default)]
pub struct Measurements {
    category: String,
    time_output: Option<PathBuf>,
    verbose: bool,
    unit: &'static str,
    workers: Vec<Worker>,
    totals: Vec<Usage>,
    times_us: Vec<u64>,
    /// Empty if there was no rating.
    pub ratings: Vec<f64>,
    pub weights: Vec<f64>,
    pub rebalanced: u32,
    pub answer: Value,
}

impl Measurements {
    pub fn new(flags: &Flags) -> Self {
        Self {
            category: flags.plan.category.to_string(),
            time_output: flags.time_output.clone(),
            verbose: flags.verbose,
            ..Self::default()
        }
    }

    pub fn open(&mut self, unit: &'static str, workers: &[Worker]) {
        self.unit = unit;
        self.workers = workers.to_vec();
        self.totals = vec![Usage::default(); workers.len()];
    }

    /// Adds a timed repeat.
    pub fn record(&mut self, time: Duration, weights: &[f64], usages: &[Usage], console: &Console) {
        if self.times_us.is_empty() {
            console.say("Execution times (microseconds):");
        }
        let time_us = time.as_micros().max(1) as u64;
        console.say(format!("\t{time_us}"));
        self.times_us.push(time_us);
        self.weights = weights.to_vec();
        for (index, usage) in usages.iter().enumerate() {
            // A worker may go on for a moment after rank 0 has the answer and has stopped the clock.
            let busy_s = usage
                .busy_s()
                .max(time_us as f64 / 1e6 * self.workers[index].threads as f64);
            let within = time_us as f64 / 1e6 / busy_s;
            let (compute_s, communicate_s) =
                (usage.compute_s * within, usage.communicate_s * within);
            let work = usage.work;
            self.totals[index].add(Usage {
                work,
                compute_s,
                communicate_s,
            });
            if self.verbose {
                console.note(format!(
                    "worker {index}: weight {:.3}, {} {}, computing {:.3} ms, communicating {:.3} ms",
                    weights[index], rounded(work), self.unit, compute_s * 1e3, communicate_s * 1e3
                ));
            }
        }
    }

    fn work(&self) -> f64 {
        self.totals.iter().map(|total| total.work).sum()
    }

    fn time_s(&self) -> f64 {
        self.times_us.iter().sum::<u64>() as f64 / 1e6
    }

    fn rows(&self, hosts: &[String]) -> Vec<WorkerRow> {
        let (work, time_s, repeats) = (self.work(), self.time_s(), self.times_us.len() as f64);
        let each_repeat = |seconds: f64| (repeats > 0.0).then(|| seconds.max(0.0) / repeats);
        let row = |(index, &weight): (usize, &f64)| {
            let (worker, total) = (&self.workers[index], self.totals[index]);
            WorkerRow {
                worker: index,
                rank: worker.rank,
                host: hosts[worker.rank].clone(),
                device: worker.device(),
                threads: worker.threads,
                rating: self.ratings.get(index).copied(),
                weight,
                share: (work > 0.0).then(|| total.work / work),
                compute_s: each_repeat(total.compute_s),
                communicate_s: each_repeat(total.communicate_s),
                idle_s: each_repeat(time_s - total.busy_s()),
            }
        };
        self.weights.iter().enumerate().map(row).collect()
    }

    fn table(&self, rows: &[WorkerRow]) -> String {
        let rating = format!("rated {}/s", self.unit);
        let places = ["rank", "host", "device"].map(|title| Column::left(title, 0));
        let figures = [
            "threads",
            &rating,
            "weight",
            "share",
            "compute ms",
            "communicate ms",
            "idle ms",
        ];
        let cells = |row: &WorkerRow| {
            let shown =
                |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.3}"));
            let mut cells = vec![
                row.rank.to_string(),
                row.host.clone(),
                row.device.clone(),
                row.threads.to_string(),
                row.rating.map_or("-".into(), rounded),
                shown(Some(row.weight)),
                shown(row.share),
            ];
            let times = [row.compute_s, row.communicate_s, row.idle_s];
            cells.extend(times.map(|time| shown(time.map(|seconds| seconds * 1e3))));
            cells
        };
        let table = Table::new(
            places
                .into_iter()
                .chain(figures.map(|title| Column::right(title, 0))),
        );
        table.render(&rows.iter().map(cells).collect::<Vec<_>>())
    }

    fn summarise(&self, console: &Console) -> Option<SolveSummary> {
        let times: Vec<f64> = self.times_us.iter().map(|&time| time as f64).collect();
        let mean = mean(&times)?;
        let squares: f64 = times.iter().map(|time| (time - mean).powi(2)).sum();
        let deviation = (squares / (times.len() - 1).max(1) as f64).sqrt();
        let (min, max) = (self.times_us.iter().min()?, self.times_us.iter().max()?);
        let rate = self.work() / self.time_s();
        let fields = self.answer.as_object().into_iter().flatten();
        let fields =
            fields.map(|(name, value)| format!("{name}={}", value.to_string().replace('"', "")));
        console.say(format!(
            "Average: {mean:.0}\n\
             Spread: {min} to {max}, standard deviation {deviation:.0}\n\
             Rate: {} {}/s\n\
             Checked answer: {}",
            rounded(rate),
            self.unit,
            fields.collect::<Vec<_>>().join(" ")
        ));
        if self.rebalanced > 0 {
            console.say(format!("Corrections to the weights: {}", self.rebalanced));
        }
        Some(SolveSummary {
            category: self.category.clone(),
            unit: self.unit.into(),
            times_us: self.times_us.iter().map(|&time| time.into()).collect(),
            mean_us: mean,
            median_us: median(&times),
            stddev_us: Some(deviation),
            min_us: (*min).into(),
            max_us: (*max).into(),
            rate: Some(rate),
            rebalanced: self.rebalanced,
            answer: self.answer.clone(),
        })
    }

    fn append_times(&self) -> Result<()> {
        let Some(path) = &self.time_output else {
            return Ok(());
        };
        let lines: String = self
            .times_us
            .iter()
            .map(|time| format!("{time}\n"))
            .collect();
        let file = OpenOptions::new().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status> {
        let rows = self.rows(&document.meta.rank_hosts);
        document.set_rows(&rows);
        if let Some(summary) = self.summarise(console) {
            document.set("summary", summary);
        }
        if !rows.is_empty() {
            console.say(format!("\n{}", self.table(&rows)));
        }
        self.append_times().map(|()| Status::Done)
    }
}

/// An amount with a metric prefix, such as `118.2 G`.
fn rounded(amount: f64) -> String {
    let prefixes = [(1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k")];
    let fitting = prefixes.into_iter().find(|&(scale, _)| amount >= scale);
    let (scale, prefix) = fitting.unwrap_or((1.0, ""));
    format!("{:.1}{prefix}", amount / scale)
}
