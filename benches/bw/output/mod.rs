//! The results, as JSON rows, text for the terminal and matrix files.

mod files;
mod matrix;
mod summary;

use anyhow::Result;
use harness::{
    Results,
    console::Console,
    document::Document,
    metric::Metric,
    schema::bw::{Cleared, Fault, PairRow},
    status::Status,
};

use self::summary::Summary;
use crate::{
    diagnosis::Evidence,
    flags::Flags,
    row::{Layout, Row},
    schedule::{Pairs, Schedule},
};

/// What a replica knows of the run.
pub struct Measurements {
    flags: Flags,
    pub evidence: Evidence,
    /// This rank lost touch with most others, so it has seen only a corner of the trouble.
    pub cut_off: bool,
}

/// The figures that stood out at first, but not when measured again.
fn cleared(evidence: &Evidence) -> Vec<Cleared> {
    let figures = evidence
        .rows
        .keys()
        .flat_map(|&pair| Metric::ALL.map(|metric| (pair, metric)));
    figures
        .filter(|&(pair, metric)| evidence.is_cleared(pair, metric))
        .map(|(pair, metric)| Cleared {
            src: pair.src as u32,
            dst: pair.dst as u32,
            metric: metric.name().into(),
        })
        .collect()
}

impl Measurements {
    pub fn new(flags: &Flags) -> Self {
        Self {
            flags: flags.clone(),
            evidence: Evidence::default(),
            cut_off: false,
        }
    }

    /// Makes an empty row for everything that is to be measured.
    pub fn lay_out(&mut self, layout: Layout, schedule: &Schedule) {
        let pairs = schedule.rounds().into_iter().flatten();
        let directions = pairs.flat_map(|pair| schedule.directions(pair));
        self.evidence.rows = directions.map(|pair| (pair, Row::default())).collect();
        self.evidence.layout = layout;
    }

    fn json_rows(&self) -> impl Iterator<Item = PairRow<'_>> {
        let Evidence { rows, layout, .. } = &self.evidence;
        rows.iter().map(|(pair, row)| PairRow {
            src: pair.src as u32,
            dst: pair.dst as u32,
            src_host: layout.name(pair.src),
            dst_host: layout.name(pair.dst),
            latency_us: row.latency_us,
            p99_us: None,
            retransmitted: None,
            cpu_wait: None,
            mb_per_s: row.mb_per_s,
            peak_mb_per_s: row.peak_mb_per_s(),
            by_size: row.by_size.as_slice().into(),
            cut_short: row.cut_short,
            alone: row.alone.map(Box::new),
            fault: row.fault.clone().map(Box::new),
        })
    }

    fn status(&self) -> Status {
        let faults = || {
            self.evidence
                .rows
                .values()
                .filter_map(|row| row.fault.as_ref())
        };
        if faults().any(|fault| matches!(fault, Fault::Corrupt(_))) {
            Status::Failed
        } else if self.cut_off || faults().next().is_some() || !self.evidence.gone.is_empty() {
            Status::Missed
        } else {
            Status::Done
        }
    }
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, console: &Console) -> Result<Status> {
        let (flags, evidence) = (&self.flags, &self.evidence);
        let (summary, findings) = (Summary::new(evidence, flags.metrics()), evidence.findings());
        document.meta.partial |= summary.pairs < summary.scheduled_pairs;
        document.set_rows(self.json_rows());
        document.set("summary", &summary);
        document.set("findings", &findings);
        document.set("cleared", cleared(evidence));

        let mut blocks = Vec::from_iter(summary::size_table(&evidence.rows));
        if flags.schedule(evidence.layout.ranks()).pairs != Pairs::One {
            let draw = |&metric| matrix::draw(evidence, metric, console.is_terminal());
            blocks.extend(flags.metrics().iter().map(draw));
        }
        blocks.push(summary.text(evidence, flags));
        blocks.extend(summary.conclusion(&findings));
        console.say(format!("\n{}", blocks.join("\n\n")));

        if let Some(dir) = &flags.out {
            files::write(dir, evidence, flags.metrics())?;
        }
        Ok(self.status())
    }
}
