//! The rows, their table and the summary.

use std::collections::BTreeMap;

use harness::{
    Results,
    console::Console,
    document::Document,
    schema::contend::{SectionSummary, TrialRow},
    stats::median,
    status::Status,
    table::{Column, Table},
};

use crate::{
    plan::{Others, Trial},
    roles::Timing,
};

/// The rows that have reached this rank.
pub struct Measurements {
    trials: Vec<Trial>,
    iters: u32,
    /// By trial number and rank.
    rows: BTreeMap<(usize, usize), TrialRow>,
    first_unprinted: usize,
}

impl Measurements {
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
        let operations = iters + timing.other_operations as f64;
        let has_contenders = matches!(trial.section.others, Others::Contend(_));
        let row = TrialRow {
            section: trial.section.letter.into(),
            name: trial.section.name.into(),
            rank,
            active_threads: trial.active,
            passive_threads: trial.passive,
            iter_us: timing.total_s * 1e6 / iters,
            total_s: timing.total_s,
            ops_per_s: has_contenders.then_some(operations / timing.total_s),
        };
        self.rows.insert((number, rank), row);
    }

    pub fn print_new_rows(&mut self, console: &Console) {
        let unprinted = self.rows.range((self.first_unprinted, 0)..);
        let rows: Vec<TrialRow> = unprinted.map(|(_, row)| row.clone()).collect();
        for section in rows.chunk_by(|a, b| a.section == b.section) {
            console.say(section_table(section));
        }
        if let Some(((last, _), _)) = self.rows.last_key_value() {
            self.first_unprinted = last + 1;
        }
    }
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> anyhow::Result<Status> {
        self.print_new_rows(console);
        let rows: Vec<TrialRow> = self.rows.values().cloned().collect();
        let sections = rows.chunk_by(|a, b| a.section == b.section);
        let summary: Vec<SectionSummary> = sections.filter_map(summarise).collect();
        if !summary.is_empty() {
            console.say(summary_table(&summary));
        }
        document.meta.partial |= rows.len() < self.trials.len() * document.meta.ranks / 2;
        document.set_rows(&rows);
        document.set("summary", summary);
        Ok(Status::Done)
    }
}

fn summarise(section: &[TrialRow]) -> Option<SectionSummary> {
    let is_alone = |row: &&TrialRow| row.active_threads == 1 && row.passive_threads == 1;
    let alone: Vec<f64> = section.iter().filter(is_alone).map(|r| r.iter_us).collect();
    let base_us = median(&alone)?;
    let worst = (section.iter()).max_by(|a, b| a.iter_us.total_cmp(&b.iter_us))?;
    let near = section.iter().filter(|row| row.iter_us <= 2.0 * base_us);
    Some(SectionSummary {
        section: worst.section.clone(),
        name: worst.name.clone(),
        base_us,
        worst_us: worst.iter_us,
        worst_ratio: worst.iter_us / base_us,
        worst_active_threads: worst.active_threads,
        worst_passive_threads: worst.passive_threads,
        within_2x: near.count() as f64 / section.len() as f64,
    })
}

fn section_table(rows: &[TrialRow]) -> String {
    let mut columns = vec![
        Column::right("rank", 6),
        Column::right("active", 0),
        Column::right("passive", 0),
        Column::right("µs/iter", 10),
        Column::right("total s", 10),
    ];
    columns.extend(rows[0].ops_per_s.map(|_| Column::right("all ops/s", 11)));
    let cells = |row: &TrialRow| {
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

fn summary_table(summary: &[SectionSummary]) -> String {
    let table = Table::new([
        Column::left("section", 0),
        Column::right("1 × 1 µs", 0),
        Column::right("worst µs", 0),
        Column::right("at", 0),
        Column::right("ratio", 0),
        Column::right("within 2×", 0),
    ]);
    let cells = |section: &SectionSummary| {
        let (active, passive) = (section.worst_active_threads, section.worst_passive_threads);
        vec![
            format!("{} {}", section.section, section.name),
            format!("{:.2}", section.base_us),
            format!("{:.2}", section.worst_us),
            format!("{active} × {passive}"),
            format!("{:.2}", section.worst_ratio),
            format!("{:.0}%", section.within_2x * 100.0),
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
        let mut measurements = Measurements::new(trials(&"g".parse().unwrap(), 2), 1_000_000);
        for (number, total_s) in [4.0, 8.0, 1.0, 3.0, 2.0, 3.0].into_iter().enumerate() {
            let timing = Timing {
                total_s,
                other_operations: 600_000,
            };
            measurements.record(number, 0, timing);
        }
        let rows: Vec<TrialRow> = measurements.rows.into_values().collect();
        assert_eq!((rows[1].iter_us, rows[1].ops_per_s), (8.0, Some(200_000.0)));
        let expected = SectionSummary {
            section: "G".into(),
            name: "put vs. puts".into(),
            base_us: 2.0,
            worst_us: 8.0,
            worst_ratio: 4.0,
            worst_active_threads: 2,
            worst_passive_threads: 1,
            within_2x: 5.0 / 6.0,
        };
        assert_eq!(summarise(&rows), Some(expected));
    }
}
