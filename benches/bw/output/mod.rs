//! The results, as JSON rows, text for the terminal and files.

mod files;
mod matrix;
mod summary;
mod versions;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use harness::{
    Command, ResultWriter, Results,
    console::Console,
    document::{Document, Meta},
    groups::Groups,
    metric::Metric,
    output::{all_of, write_atomically},
    report::verdict_text,
    schema::bw::{Bisection, Cleared, Fault, PairRow},
    stats::mean,
    status::{Status, complain},
};

use self::summary::Summary;
pub use self::versions::FileVersions;
use crate::{
    control::Halt,
    diagnosis::Evidence,
    flags::Flags,
    row::{Layout, Pair, Row},
    schedule::{Pairs, Schedule},
    survey::Surveys,
};

/// What a coordinator knows of the run.
pub struct Measurements {
    flags: Flags,
    schedule: Schedule,
    meta: Meta,
    groups: Groups,
    /// The hosts as the user listed them, if that is not the order of their ranks.
    listed: Vec<String>,
    pub evidence: Evidence,
}

impl Measurements {
    /// With a row for everything that is to be measured, empty unless the surveys found a fault.
    pub fn new(
        flags: &Flags,
        mut meta: Meta,
        (schedule, layout, surveys): (&Schedule, Layout, Surveys),
        groups: &Groups,
    ) -> Self {
        for (interface, survey) in meta.interfaces.iter_mut().zip(&surveys.0) {
            interface.clone_from(&survey.interface);
        }
        let mut measurements = Self {
            flags: flags.clone(),
            schedule: schedule.clone(),
            meta,
            groups: groups.clone(),
            listed: Vec::new(),
            evidence: Evidence {
                rows: schedule
                    .all_directions()
                    .map(|it| (it, Row::default()))
                    .collect(),
                sensitivity: flags.sensitivity,
                layout,
                ..Evidence::default()
            },
        };
        measurements
            .evidence
            .add_survey(schedule, &surveys, |_| true);
        measurements.evidence.surveys = surveys;
        measurements.match_groups();
        measurements
    }

    /// Adds the slots of `listed` that are on hosts which did not start, as ranks after the job's.
    pub fn add_unlaunched(&mut self, listed: &[String], causes: &BTreeMap<String, String>) {
        if causes.is_empty() {
            return;
        }
        let (evidence, meta) = (&mut self.evidence, &mut self.meta);
        for (host, cause) in listed.iter().filter_map(|host| causes.get_key_value(host)) {
            evidence
                .unlaunched
                .insert(evidence.layout.ranks(), cause.clone());
            evidence.layout.push(host);
            meta.push_rank(host);
        }
        let whole = self.flags.schedule(self.schedule.pairs, &evidence.layout);
        for pair in whole.all_directions() {
            if let Some(cause) = evidence.unlaunched.get(&pair.src.max(pair.dst)) {
                evidence.rows.entry(pair).or_default().fault =
                    Some(Fault::Unreachable(cause.clone()));
            }
        }
        self.listed = listed.to_vec();
        self.match_groups();
    }

    /// Slurm's names are often without the domain that a host list has, or the other way round.
    fn match_groups(&mut self) {
        let layout = &self.evidence.layout;
        let short = |name: &str| match name.parse::<std::net::IpAddr>() {
            Ok(_) => name.to_owned(),
            Err(_) => name.split('.').next().unwrap_or(name).to_lowercase(),
        };
        let hosts = (0..layout.ranks()).map(|rank| (short(layout.name(rank)), layout.host(rank)));
        let hosts = HashMap::<String, usize>::from_iter(hosts);
        let of_group = |(name, members): (&str, &[String])| {
            let mut members = Vec::from_iter(
                members
                    .iter()
                    .filter_map(|it| hosts.get(&short(it)).copied()),
            );
            members.sort_unstable();
            members.dedup();
            (!members.is_empty()).then(|| (name.to_owned(), members))
        };
        self.evidence.groups = self.groups.iter().filter_map(of_group).collect();
    }

    pub fn opening(&self) -> String {
        let mut text = self.meta.opening(Flags::NAME);
        if self.flags.groups.is_some() && self.evidence.groups.is_empty() {
            text += "\n# --groups names none of these hosts";
        }
        text
    }

    /// The one report of a run, which ended in this way.
    pub fn write(&mut self, writer: &ResultWriter, halt: Option<Halt>) -> Status {
        if halt == Some(Halt::Stuck) {
            let why = "a measurement does not end although its ranks answer, so the run stops here";
            complain(Flags::NAME, why);
        }
        self.evidence.is_cut_off = halt == Some(Halt::Deposed);
        let mut meta = self.meta.clone();
        meta.partial = halt.is_some();
        let status = writer.write(meta, self);
        match halt {
            Some(Halt::Interrupted | Halt::Stuck) => Status::Failed,
            _ => status,
        }
    }

    fn json_rows(&self) -> impl Iterator<Item = PairRow<'_>> {
        let Evidence { rows, layout, .. } = &self.evidence;
        let cpu_wait = |row: &Row| row.cpu_waits.map(|wait| f64::from(wait.share));
        rows.iter().map(move |(pair, row)| PairRow {
            src: pair.src as u32,
            dst: pair.dst as u32,
            src_host: layout.name(pair.src),
            dst_host: layout.name(pair.dst),
            latency_us: row.latency_us,
            p99_us: row.p99_us,
            retransmitted: row.retransmitted,
            cpu_wait: (cpu_wait(row).into_iter().reduce(f64::max)).filter(|_| row.has_any_figure()),
            mb_per_s: row.mb_per_s,
            peak_mb_per_s: row.peak_mb_per_s(),
            by_size: row.by_size.as_slice().into(),
            cut_short: row.cut_short,
            alone: row.alone.map(Box::new),
            fault: row.fault.clone().map(Box::new),
        })
    }

    /// The figures that stood out at first, but not when measured again.
    fn cleared(&self) -> Vec<Cleared> {
        let evidence = &self.evidence;
        let norms = Metric::ALL.map(|metric| [false, true].map(|kind| evidence.norm(metric, kind)));
        let of_pair = |&pair: &Pair| {
            let kind = usize::from(evidence.layout.crosses_hosts(pair));
            let norms = norms.into_iter().filter_map(move |norms| norms[kind]);
            norms
                .filter(move |norm| evidence.is_cleared(pair, norm))
                .map(move |norm| Cleared {
                    src: pair.src as u32,
                    dst: pair.dst as u32,
                    metric: norm.metric.name().into(),
                })
        };
        evidence.rows.keys().flat_map(of_pair).collect()
    }

    /// If time ran out, the pairs that were measured alone stand for the rest.
    fn bisection(&self) -> Vec<Bisection> {
        let Evidence {
            rows,
            layout,
            together,
            ..
        } = &self.evidence;
        let of_round = |mut pairs: Vec<Pair>| {
            pairs.retain(|pair| together.contains_key(pair));
            let largest = |pair| {
                Some(
                    rows[pair]
                        .by_size
                        .iter()
                        .max_by_key(|it| it.bytes)?
                        .mb_per_s,
                )
            };
            let alone = mean(&Vec::from_iter(pairs.iter().filter_map(largest)))?;
            let hosts = |end: usize| {
                let mut names = Vec::from_iter(
                    pairs
                        .iter()
                        .map(|it| layout.name(it.ranks()[end]).to_owned()),
                );
                names.dedup();
                names
            };
            Some(Bisection {
                senders: hosts(0),
                receivers: hosts(1),
                mb_per_s: pairs.iter().map(|pair| together[pair]).sum(),
                alone_mb_per_s: alone * pairs.len() as f64,
            })
        };
        self.schedule
            .bisection()
            .into_iter()
            .filter_map(of_round)
            .collect()
    }

    fn status(&self, is_unaccepted: bool) -> Status {
        let Evidence {
            rows,
            gone,
            unlaunched,
            ..
        } = &self.evidence;
        let faults = || rows.values().filter_map(|row| row.fault.as_ref());
        let is_broken = faults().next().is_some() || !gone.is_empty() || !unlaunched.is_empty();
        if faults().any(|fault| matches!(fault, Fault::Corrupt(_))) {
            Status::Failed
        } else if is_broken || self.flags.fail_on_findings && is_unaccepted {
            Status::Missed
        } else {
            Status::Done
        }
    }
}

impl Results for Measurements {
    fn conclude(&mut self, document: &mut Document, _: &Console) -> Result<Status> {
        let (flags, evidence) = (&self.flags, &self.evidence);
        let (summary, diagnosis) = (Summary::new(evidence, flags.metrics()), evidence.diagnose());
        let mut bad_hosts = Vec::from_iter(
            diagnosis
                .bad_hosts
                .iter()
                .map(|&it| evidence.layout.host_name(it)),
        );
        bad_hosts.sort_by_cached_key(|host| self.listed.iter().position(|it| it == host));
        document.meta.partial |= summary.pairs < summary.scheduled_pairs;
        document.set_rows(self.json_rows());
        document.set("bad_hosts", &bad_hosts);
        document.set("summary", &summary);
        document.set("findings", &diagnosis.findings);
        document.set("cleared", self.cleared());
        if self.schedule.pairs == Pairs::Bisection {
            document.set("bisection", self.bisection());
        }

        let list = bad_hosts.join(",") + if bad_hosts.is_empty() { "" } else { "\n" };
        let listed = (flags.bad_hosts.as_ref()).map(|path| write_atomically(path, list.as_bytes()));
        let matrices = (flags.out.as_ref()).map(|dir| files::write(dir, evidence, flags.metrics()));
        all_of(listed.into_iter().chain(matrices))?;
        let is_unaccepted = summary.pairs == 0 || diagnosis.findings.iter().any(|it| it.confirmed);
        Ok(self.status(is_unaccepted))
    }

    fn present(&self, document: &Document, console: &Console) -> Result<()> {
        let (flags, evidence) = (&self.flags, &self.evidence);
        let summary = Summary::new(evidence, flags.metrics());
        let mut blocks = vec![verdict_text(document)?];
        blocks.extend(summary::size_table(&evidence.rows));
        if self.schedule.pairs != Pairs::One && summary.pairs > 0 {
            let draw = |&metric| matrix::draw(evidence, metric, console.is_terminal());
            blocks.extend(flags.metrics().iter().map(draw));
        }
        blocks.push(summary.text(evidence, flags, &self.cleared()));
        console.say(format!("\n{}", blocks.join("\n\n")));
        Ok(())
    }
}
