//! The rows, their table and the summary.

use std::collections::BTreeMap;

use harness::{
    Results,
    console::Console,
    document::Document,
    stats::median,
    status::Status,
    table::{Column, Table},
};
use serde::Serialize;

use crate::{
    plan::{Others, Trial},
    roles::Timing,
};

#[derive(Clone, Copy, Debug, Serialize)]
struct Row {
    section: char,
    name: &'static str,
    rank: usize,
    active_threads: usize,
    passive_threads: usize,
    iter_us: f64,
    total_s: f64,
    ops_per_s: Option<f64>,
}

/// A section's worst row against 1 × 1.
#[derive(Debug, PartialEq, Serialize)]
struct Verdict {
    section: char,
    name: &'static str,
    /// The median of the section's 1 × 1 rows.
    base_us: f64,
    worst_us: f64,
    worst_ratio: f64,
    worst_active_threads: usize,
    worst_passive_threads: usize,
    /// The fraction of rows that take at most twice `base_us`.
    within_2x: f64,
}

/// The rows that have reached this rank.
pub struct Sheet {
    trials: Vec<Trial>,
    iters: u32,
    /// By trial number and rank.
    rows: BTreeMap<(usize, usize), Row>,
    first_unprinted: usize,
}

impl Sheet {
    pub fn new(trials: Vec<Trial>, iters: u32) -> Self {
        Self {
            trials,
            iters,
            rows: BTreeMap::new(),
            first_unprinted: 0,
        }
    }

    pub fn record(&mut self, number: usize, rank: usize, timing: Timing) {
        let (trial, iters) = (self.trials[number], f64::from(self.iters));
        let operations = iters + timing.rival_operations as f64;
        let has_rivals = matches!(trial.section.others, Others::Rival(_));
        let row = Row {
            section: trial.section.letter,
            name: trial.section.name,
            rank,
            active_threads: trial.active,
            passive_threads: trial.passive,
            iter_us: timing.total_s * 1e6 / iters,
            total_s: timing.total_s,
            ops_per_s: has_rivals.then_some(operations / timing.total_s),
        };
        self.rows.insert((number, rank), row);
    }

    pub fn print_new_rows(&mut self, console: &Console) {
        let unprinted = self.rows.range((self.first_unprinted, 0)..);
        let rows: Vec<Row> = unprinted.map(|(_, row)| *row).collect();
        for section in rows.chunk_by(|a, b| a.section == b.section) {
            console.say(section_table(section));
        }
        if let Some(((last, _), _)) = self.rows.last_key_value() {
            self.first_unprinted = last + 1;
        }
    }
}

impl Results for Sheet {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> anyhow::Result<Status> {
        self.print_new_rows(console);
        let rows: Vec<Row> = self.rows.values().copied().collect();
        let sections = rows.chunk_by(|a, b| a.section == b.section);
        let summary: Vec<Verdict> = sections.filter_map(verdict).collect();
        if !summary.is_empty() {
            console.say(summary_table(&summary));
        }
        document.meta.partial |= rows.len() < self.trials.len() * document.meta.ranks / 2;
        document.set_rows(&rows);
        document.set("summary", summary);
        Ok(Status::Done)
    }
}

fn verdict(section: &[Row]) -> Option<Verdict> {
    let is_alone = |row: &&Row| row.active_threads == 1 && row.passive_threads == 1;
    let alone: Vec<f64> = section.iter().filter(is_alone).map(|r| r.iter_us).collect();
    let base_us = median(&alone)?;
    let worst = (section.iter()).max_by(|a, b| a.iter_us.total_cmp(&b.iter_us))?;
    let near = section.iter().filter(|row| row.iter_us <= 2.0 * base_us);
    Some(Verdict {
        section: worst.section,
        name: worst.name,
        base_us,
        worst_us: worst.iter_us,
        worst_ratio: worst.iter_us / base_us,
        worst_active_threads: worst.active_threads,
        worst_passive_threads: worst.passive_threads,
        within_2x: near.count() as f64 / section.len() as f64,
    })
}

fn section_table(rows: &[Row]) -> String {
    let mut columns = vec![
        Column::right("rank", 6),
        Column::right("active", 0),
        Column::right("passive", 0),
        Column::right("µs/iter", 10),
        Column::right("total s", 10),
    ];
    columns.extend(rows[0].ops_per_s.map(|_| Column::right("all ops/s", 11)));
    let cells = |row: &Row| {
        vec![
            row.rank.to_string(),
            row.active_threads.to_string(),
            row.passive_threads.to_string(),
            format!("{:.2}", row.iter_us),
            format!("{:.6}", row.total_s),
            format!("{:.0}", row.ops_per_s.unwrap_or_default()),
        ]
    };
    let table = Table::new(columns).render(&rows.iter().map(cells).collect::<Vec<_>>());
    format!("\n{}: {}\n{table}", rows[0].section, rows[0].name)
}

fn summary_table(summary: &[Verdict]) -> String {
    let table = Table::new([
        Column::left("section", 0),
        Column::right("1 × 1 µs", 0),
        Column::right("worst µs", 0),
        Column::right("at", 0),
        Column::right("ratio", 0),
        Column::right("within 2×", 0),
    ]);
    let cells = |verdict: &Verdict| {
        let (active, passive) = (verdict.worst_active_threads, verdict.worst_passive_threads);
        vec![
            format!("{} {}", verdict.section, verdict.name),
            format!("{:.2}", verdict.base_us),
            format!("{:.2}", verdict.worst_us),
            format!("{active} × {passive}"),
            format!("{:.2}", verdict.worst_ratio),
            format!("{:.0}%", verdict.within_2x * 100.0),
        ]
    };
    let table = table.render(&summary.iter().map(cells).collect::<Vec<_>>());
    format!("\nSummary: each section's worst row against 1 × 1\n{table}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::trials;

    #[test]
    fn rows_and_summary_follow_from_the_timings() {
        let mut sheet = Sheet::new(trials(&"g".parse().unwrap(), 2), 1_000_000);
        for (number, total_s) in [4.0, 8.0, 1.0, 3.0, 2.0, 3.0].into_iter().enumerate() {
            let timing = Timing {
                total_s,
                rival_operations: 600_000,
            };
            sheet.record(number, 0, timing);
        }
        let rows: Vec<Row> = sheet.rows.into_values().collect();
        assert_eq!((rows[1].iter_us, rows[1].ops_per_s), (8.0, Some(200_000.0)));
        let expected = Verdict {
            section: 'G',
            name: "put vs. puts",
            base_us: 2.0,
            worst_us: 8.0,
            worst_ratio: 4.0,
            worst_active_threads: 2,
            worst_passive_threads: 1,
            within_2x: 5.0 / 6.0,
        };
        assert_eq!(verdict(&rows), Some(expected));
    }
}
