//! The rows of a result: each measured application's statistics, and its slowdown.

use std::collections::{BTreeMap, HashMap};

use harness::{
    document::{Document, Meta},
    schema::mix::{AppRow, FailedCase, Slowdown},
    stats::quantile,
};

use crate::{
    NAME,
    setup::Role,
    statistics::{self, Estimate},
    store::{CaseStatus, Record, Stored},
};

pub type CaseRow = AppRow<CaseStatus>;

/// The ways in which a victim has the network to itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum BaselineKind {
    Alone,
    Idle,
}

impl BaselineKind {
    fn name(self) -> &'static str {
        match self {
            Self::Alone => "alone",
            Self::Idle => "idle",
        }
    }
}

/// What sets a row against its baseline.
struct Comparison {
    /// `None` for an application that is not a victim.
    baseline_key: Option<String>,
    quiet: Option<BaselineKind>,
    estimate: Estimate,
}

/// A case without its samples.
pub struct CaseSummary {
    pub record: Record,
    pub folder: std::path::PathBuf,
    rows: Vec<(CaseRow, Comparison)>,
}

impl CaseSummary {
    pub fn of(case: &Stored, alpha: f64) -> Self {
        let apps = 0..case.record.setup.apps.len();
        Self {
            record: case.record.clone(),
            folder: case.folder.clone(),
            rows: apps.filter_map(|id| row(case, id, alpha)).collect(),
        }
    }
}

fn row(case: &Stored, id: usize, alpha: f64) -> Option<(CaseRow, Comparison)> {
    let setup = &case.record.setup;
    let app = &setup.apps[id];
    let headline = app.about.headline()?;
    let metric = app.collected().get(headline)?;
    let earlier_columns: usize = setup.apps[..id]
        .iter()
        .map(|app| app.collected().len())
        .sum();
    let series = &case.series[earlier_columns + headline];
    let estimate = Estimate::of(&series.run_means)?;
    let interval = estimate.interval(alpha);
    let mut sorted = series.samples.clone();
    sorted.sort_unstable_by(f64::total_cmp);

    let from_time = (app.about.bytes_per_sample)
        .filter(|_| metric.unit == "s")
        .map(|bytes| bytes * 8e-9 / estimate.mean);
    let mut own = app.collected().iter().zip(&case.series[earlier_columns..]);
    let reported = own.find_map(|(metric, series)| {
        Some(in_gbit_per_s(&metric.unit)? * Estimate::of(&series.run_means)?.mean)
    });

    let beside: Vec<_> = setup.beside(id).map(|app| app.label()).collect();
    let quiet = match setup.beside(id).all(|app| app.about.idle) {
        true if beside.is_empty() => Some(BaselineKind::Alone),
        all_idle => all_idle.then_some(BaselineKind::Idle),
    };
    let row = CaseRow {
        victim: app.about.name.clone(),
        victim_args: app.line.args.clone(),
        bytes: app.about.bytes.map(|bytes| bytes as usize),
        aggressor: (!beside.is_empty()).then(|| beside.join(" + ")),
        system: setup.system.clone(),
        nodes: setup.nodes,
        victim_nodes: app.hosts.len(),
        ppn: setup.ppn,
        allocation: setup.allocation.clone(),
        split: setup.split.clone(),
        extra: Some(setup.extra.clone()),
        metric: metric.name.clone(),
        unit: metric.unit.clone(),
        runs: series.run_means.len() as u64,
        samples: sorted.len(),
        mean: estimate.mean,
        low: interval.map(|[low, _]| low),
        high: interval.map(|[_, high]| high),
        gbit_per_s: from_time.or(reported),
        slowdown: None,
        quantiles: (0..=100)
            .filter_map(|at| quantile(&sorted, f64::from(at) / 100.0))
            .collect(),
        run_means: series.run_means.clone(),
        status: case.record.status,
        mix: setup.mix.clone(),
        app: id,
        path: case.folder.display().to_string(),
    };
    let comparison = Comparison {
        baseline_key: (app.role() == Role::Victim).then(|| setup.baseline_key(id)),
        quiet,
        estimate,
    };
    Some((row, comparison))
}

/// The cases' rows, each victim set against its latest measurement on a quiet network.
pub fn rows(cases: &[CaseSummary], alpha: f64) -> Vec<CaseRow> {
    let all = || cases.iter().flat_map(|case| &case.rows);
    let sound = all()
        .filter(|(row, _)| row.status != CaseStatus::Failed)
        .map(|(_, comparison)| comparison);
    let baselines: HashMap<_, _> = sound
        .filter_map(|it| Some(((it.baseline_key.as_ref()?, it.quiet?), it.estimate)))
        .collect();
    let slowdown = |row: &CaseRow, comparison: &Comparison| {
        let Comparison {
            baseline_key,
            quiet,
            estimate,
        } = comparison;
        let mut choices = [BaselineKind::Alone, BaselineKind::Idle]
            .into_iter()
            .take_while(|&it| Some(it) != *quiet);
        let (against, baseline) =
            choices.find_map(|it| Some((it, *baselines.get(&(baseline_key.as_ref()?, it))?)))?;
        let (ratio, interval) = match is_rate(&row.unit) {
            true => statistics::ratio(baseline, *estimate, alpha)?,
            false => statistics::ratio(*estimate, baseline, alpha)?,
        };
        let (low, high) = interval.map(|[low, high]| (low, high)).unzip();
        Some(Slowdown {
            ratio,
            low,
            high,
            against: against.name().into(),
        })
    };
    all()
        .map(|(row, comparison)| CaseRow {
            slowdown: slowdown(row, comparison),
            ..row.clone()
        })
        .collect()
}

/// One of this unit, if it is a bandwidth.
fn in_gbit_per_s(unit: &str) -> Option<f64> {
    Some(match unit.trim() {
        "Gb/s" | "Gbit/s" | "Gbps" => 1.0,
        "Mb/s" | "Mbit/s" | "Mbps" => 1e-3,
        "GB/s" => 8.0,
        "MB/s" => 8e-3,
        "GiB/s" => 8e-9 * f64::from(1 << 30),
        "MiB/s" => 8e-9 * f64::from(1 << 20),
        _ => return None,
    })
}

/// Whether more is better, as for `GB/s`, `Gbps`, `GFLOPS` or `GTEPS`.
fn is_rate(unit: &str) -> bool {
    let unit = unit.trim().to_lowercase();
    let endings = [
        "/s", "/sec", "/second", "bps", "flops", "teps", "iops", "hz",
    ];
    endings.iter().any(|ending| unit.ends_with(ending))
}

pub fn document(cases: &[CaseSummary], alpha: f64) -> Document {
    let records = || cases.iter().map(|case| &case.record);
    let rank_hosts = |record: &Record| {
        let hosts = record.setup.apps.iter().flat_map(|app| &app.hosts);
        hosts
            .flat_map(|host| vec![host.clone(); record.setup.ppn])
            .collect::<Vec<_>>()
    };
    let mut meta = Meta::new(
        records()
            .map(rank_hosts)
            .max_by_key(Vec::len)
            .unwrap_or_default(),
    );
    let networks = || records().map(|record| &record.network);
    if let Some(network) = networks().rfind(|network| network.provider.is_some() || network.shm) {
        (meta.provider, meta.libfabric) = (network.provider.clone(), network.libfabric.clone());
        meta.shm = network.shm;
    }
    let interfaces: BTreeMap<_, _> = networks().flat_map(|network| &network.interfaces).collect();
    let interface = |host| interfaces.get(host).map(|name| name.to_string());
    meta.interfaces = meta.rank_hosts.iter().map(interface).collect();
    meta.partial =
        records().any(|it| matches!(it.status, CaseStatus::Interrupted | CaseStatus::Failed));
    meta.settings.insert("alpha".into(), alpha.into());
    if let Some(first) = records().map(|record| &record.started).min() {
        meta.started = Some(first.clone());
    }

    let failures = records().filter_map(|Record { setup, error, .. }| {
        Some(FailedCase {
            mix: setup.mix.clone(),
            allocation: setup.allocation.clone(),
            split: setup.split.clone(),
            error: error.clone()?,
        })
    });
    let mut document = Document::new(NAME, meta);
    document.set_rows(rows(cases, alpha));
    document.set("failures", failures.collect::<Vec<_>>());
    document
}
