//! The data folder: Blink's files, and our JSON beside them.

pub mod blink;
pub mod description;
pub mod journal;
mod samples;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use harness::output::write_atomically;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    input::mix,
    setup::Setup,
    statistics::{Estimate, RunSamples},
    summary::{self, CaseSummary},
};

pub const CASE_FILE: &str = "case.json";
const SAMPLES_FILE: &str = "data.csv";
/// How a case's folder is named, in local time.
const FOLDER_TIME: &str = "%Y-%m-%d_%H:%M:%S";
/// What a baseline ran, as a mix of its own for `description.csv` to name.
const BASELINE_MIX: &str = "mix";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaseStatus {
    Converged,
    MaxRuns,
    Timeout,
    /// Also the status of a case under way, since that is what it is if we are killed.
    Interrupted,
    Failed,
    /// Blink ran it, and did not record how it ended.
    Imported,
}

/// All about a case but its samples.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub setup: Setup,
    pub started: String,
    pub status: CaseStatus,
    pub error: Option<String>,
    pub network: NetworkUsed,
    pub runs: Vec<FinishedRun>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FinishedRun {
    pub seconds: f64,
    /// How many samples it added to each column of `data.csv`.
    pub samples: Vec<usize>,
    /// Each application's nodes, where they change from run to run.
    pub hosts: Option<Vec<Vec<String>>>,
    pub left_early: Vec<usize>,
}

/// What the measured built-in patterns ran on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NetworkUsed {
    pub provider: Option<String>,
    pub libfabric: Option<String>,
    pub shm: bool,
    /// By host.
    pub interfaces: BTreeMap<String, String>,
}

impl NetworkUsed {
    pub fn learn(&mut self, meta: &Value) {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        (self.provider, self.libfabric) = (text(&meta["provider"]), text(&meta["libfabric"]));
        self.shm = meta["shm"] == true;
        let list = |key: &str| meta[key].as_array().into_iter().flatten().map(text);
        let pairs = list("rank_hosts").zip(list("interfaces"));
        self.interfaces
            .extend(pairs.filter_map(|(host, interface)| host.zip(interface)));
    }
}

/// A case and its folder.
pub struct Stored {
    pub folder: PathBuf,
    pub record: Record,
    /// One for each of the setup's columns.
    pub series: Vec<RunSamples>,
}

impl Stored {
    pub fn create(data: &Path, setup: &Setup) -> Result<Self> {
        let system = data.join(&setup.system);
        let folder =
            new_folder(&system).with_context(|| format!("cannot write in {}", system.display()))?;
        for (id, app) in setup.apps.iter().enumerate() {
            write_atomically(
                &folder.join(format!("hostnames_{id}")),
                app.hosts.join("\n").as_bytes(),
            )?;
        }
        if setup.is_baseline {
            let lines: Vec<_> = setup.apps.iter().map(|app| &app.line).collect();
            write_atomically(&folder.join(BASELINE_MIX), mix::to_text(&lines).as_bytes())?;
        }
        let record = Record {
            setup: setup.clone(),
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            status: CaseStatus::Interrupted,
            error: None,
            network: NetworkUsed::default(),
            runs: Vec::new(),
        };
        let series = vec![RunSamples::default(); setup.columns().count()];
        let stored = Self {
            folder,
            record,
            series,
        };
        stored.save_record()?;
        Ok(stored)
    }

    pub fn load(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            case: Record,
        }
        let load = || -> Result<Self> {
            let record = serde_json::from_slice::<File>(&fs::read(folder.join(CASE_FILE))?)?.case;
            let mut series = vec![RunSamples::default(); record.setup.columns().count()];
            if !record.runs.is_empty() && !series.is_empty() {
                let columns = samples::read(&folder.join(SAMPLES_FILE))?;
                ensure!(
                    columns.len() == series.len(),
                    "{SAMPLES_FILE} has other columns"
                );
                for (index, (series, (_, column))) in series.iter_mut().zip(&columns).enumerate() {
                    // Samples are written first, so there may be more than the record knows of.
                    let mut rest = &column[..];
                    for run in &record.runs {
                        let samples = run
                            .samples
                            .get(index)
                            .and_then(|&count| rest.split_off(..count));
                        series.add_run(
                            samples.with_context(|| format!("{SAMPLES_FILE} is cut short"))?,
                        );
                    }
                }
            }
            Ok(Self {
                folder: folder.into(),
                record,
                series,
            })
        };
        load().with_context(|| format!("cannot read the case in {}", folder.display()))
    }

    /// Puts a run on disk. `samples` has a list for each column.
    pub fn add_run(&mut self, run: FinishedRun, samples: &[Vec<f64>]) -> Result<()> {
        // On a copy, so that after a failed write the record still matches the file.
        let mut series = self.series.clone();
        (series.iter_mut().zip(samples)).for_each(|(series, samples)| series.add_run(samples));
        let names = self.record.setup.columns().map(|(name, _)| name);
        write_atomically(
            &self.folder.join(SAMPLES_FILE),
            &samples::to_csv(names, &series)?,
        )?;
        self.series = series;
        self.record.runs.push(run);
        self.save_record()
    }

    pub fn has_converged(&self) -> bool {
        let limits = self.record.setup.limits;
        let columns = self.record.setup.columns().zip(&self.series);
        let mut goals = columns.filter(|((_, metric), _)| metric.goal || limits.converge_all);
        goals.all(|(_, series)| series.has_converged(limits.alpha, limits.beta))
    }

    /// The mix that `description.csv` names.
    pub fn mix_path(&self) -> String {
        match self.record.setup.is_baseline {
            true => self.folder.join(BASELINE_MIX).display().to_string(),
            false => self.record.setup.mix.clone(),
        }
    }

    pub fn save_record(&self) -> Result<()> {
        let limits = self.record.setup.limits;
        let columns =
            self.record
                .setup
                .columns()
                .zip(&self.series)
                .map(|((name, metric), series)| {
                    let estimate = Estimate::of(&series.run_means);
                    let interval = estimate.and_then(|estimate| estimate.interval(limits.alpha));
                    json!({"name": name, "goal": metric.goal || limits.converge_all,
                "converged": series.has_converged(limits.alpha, limits.beta),
                "mean": estimate.map(|estimate| estimate.mean),
                "low": interval.map(|[low, _]| low), "high": interval.map(|[_, high]| high)})
                });
        let mut document = summary::document(&[CaseSummary::of(self, limits.alpha)], limits.alpha);
        document.set("case", &self.record);
        document.set("columns", columns.collect::<Vec<_>>());
        write_atomically(
            &self.folder.join(CASE_FILE),
            &serde_json::to_vec_pretty(&document)?,
        )
    }
}

/// Named for the local time, as in Blink, with a number added if that name is taken.
fn new_folder(parent: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(parent)?;
    let time = chrono::Local::now().format(FOLDER_TIME).to_string();
    let (mut folder, mut number) = (parent.join(&time), 1);
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            made => return made.map(|()| folder),
        }
        folder = parent.join(format!("{time}_{number}"));
    }
}
