//! Takes a plan's cases in turn, resuming where the same command was interrupted.

use std::{collections::HashSet, path::Path};

use anyhow::{Context, Result};
use harness::{
    output::{check_writable, prepare_dir},
    status::complain,
};

use crate::{
    NAME,
    flags::Measure,
    interrupt,
    log::{Log, status_text},
    plan::{Case, Plan},
    repeat::Runner,
    store::{
        CaseStatus, Stored, description,
        journal::{Journal, digest},
    },
    summary::CaseSummary,
};

/// Opens the journal's keys of baselines.
const ALONE: &str = "alone-";

pub struct Sweep<'a> {
    flags: &'a Measure,
    plan: &'a Plan,
    log: &'a mut Log,
    journal: Journal,
    /// In the order of the plan.
    pub summaries: Vec<CaseSummary>,
}

/// Prints what each case would run.
pub fn dry_run(plan: &Plan, with_baselines: bool, log: &Log) -> Result<()> {
    let mut baseline_keys = HashSet::new();
    for case in &plan.cases {
        let baselines = case.baselines().filter(|_| with_baselines);
        let baselines = baselines.filter_map(|(baseline_key, alone)| {
            baseline_keys.insert(baseline_key).then_some(alone)
        });
        for case in baselines.chain([case.clone()]) {
            log.line(case.setup.title());
            let first = case.allocations().next().context("there are no nodes")?;
            Runner::new(&case, &plan.profile, log)?.prepare(&first)?;
        }
    }
    Ok(())
}

/// The same for two commands that measure the same things, though a batch system gave them other
/// hosts.
fn identity(plan: &Plan) -> Result<String> {
    let mut setups: Vec<_> = plan.cases.iter().map(|case| case.setup.clone()).collect();
    let apps = setups.iter_mut().flat_map(|setup| &mut setup.apps);
    apps.for_each(|app| app.hosts.fill(String::new()));
    Ok(digest((serde_json::to_string(&setups)?, &plan.profile)))
}

impl<'a> Sweep<'a> {
    pub fn new(flags: &'a Measure, plan: &'a Plan, log: &'a mut Log) -> Result<Self> {
        let data = &flags.datapath;
        prepare_dir(data)?;
        // Only now, since a summary may be bound for the data folder.
        flags.outputs.check()?;
        check_writable(&data.join(description::FILE))?;
        let journal = Journal::open(data, &identity(plan)?, flags.restart)
            .with_context(|| format!("cannot write in {}", data.display()))?;
        Ok(Self {
            flags,
            plan,
            log,
            journal,
            summaries: Vec::new(),
        })
    }

    /// A case that fails does not stop the rest; a result that cannot be written does.
    pub fn run(&mut self) -> Result<()> {
        let total = self.plan.cases.len();
        let mut earlier: Vec<_> = self.journal.folders(ALONE).collect();
        earlier.sort();
        let earlier = earlier
            .iter()
            .filter_map(|folder| Stored::load(folder).ok());
        earlier
            .filter(is_complete)
            .for_each(|stored| self.keep(&stored));
        let mut baseline_keys = HashSet::new();

        for (number, case) in (1..).zip(&self.plan.cases) {
            let (key, heading) = (number.to_string(), format!("case {number} of {total}"));
            let is_done = self.earlier(&key).as_ref().is_some_and(is_complete);
            for (baseline_key, alone) in
                case.baselines().filter(|_| self.flags.baseline && !is_done)
            {
                let key = format!("{ALONE}{}", digest(&baseline_key));
                if baseline_keys.insert(baseline_key) && !interrupt::is_requested() {
                    self.take(&key, &format!("baseline for {heading}"), &alone)?;
                }
            }
            if interrupt::is_requested() {
                break;
            }
            self.take(&key, &heading, case)?;
        }
        Ok(())
    }

    /// Forgets the progress, unless there is more to do.
    pub fn end(self, is_finished: bool) -> Result<Vec<CaseSummary>> {
        if is_finished {
            self.journal
                .close()
                .context("cannot remove the record of progress")?;
        }
        Ok(self.summaries)
    }

    /// A folder that was deleted or damaged is measured again.
    fn earlier(&self, key: &str) -> Option<Stored> {
        Stored::load(&self.journal.folder(key)?).ok()
    }

    fn keep(&mut self, stored: &Stored) {
        if self
            .summaries
            .iter()
            .all(|kept| kept.folder != stored.folder)
        {
            self.summaries
                .push(CaseSummary::of(stored, stored.record.setup.limits.alpha));
        }
    }

    fn take(&mut self, key: &str, heading: &str, case: &Case) -> Result<()> {
        let (data, setup): (&Path, _) = (&self.flags.datapath, &case.setup);
        let can_go_on = |stored: &Stored| {
            let mut apps = stored.record.setup.apps.iter().zip(&setup.apps);
            stored.record.status == CaseStatus::Interrupted
                && apps.all(|(old, new)| old.hosts == new.hosts)
        };
        let mut stored = match self.earlier(key) {
            Some(stored) if is_complete(&stored) => {
                self.log.line(format!(
                    "{heading}: done earlier, in {}",
                    stored.folder.display()
                ));
                self.keep(&stored);
                return Ok(());
            }
            Some(stored) if can_go_on(&stored) => stored,
            _ => Stored::create(data, setup)?,
        };
        self.journal
            .note(key, &stored.folder)
            .context("cannot record the progress")?;
        self.log.enter(&stored.folder)?;
        self.log.line(format!("{heading}: {}", setup.title()));
        if !stored.record.runs.is_empty() {
            self.log
                .line(format!("  resuming after run {}", stored.record.runs.len()));
        }

        let runner = Runner::new(case, &self.plan.profile, self.log);
        stored.record.status = match runner.and_then(|mut runner| runner.repeat(&mut stored)) {
            Ok(status) => status,
            Err(_) if interrupt::is_requested() => CaseStatus::Interrupted,
            Err(error) => {
                complain(NAME, format!("{}: {error:#}", setup.title()));
                self.log.file_only(format!("  {error:#}"));
                stored.record.error = Some(format!("{error:#}"));
                CaseStatus::Failed
            }
        };
        let (status, runs) = (stored.record.status, stored.record.runs.len());
        self.keep(&stored);
        if status != CaseStatus::Failed && runs > 0 {
            description::add(data, &stored)?;
        }
        stored.save_record()?;
        let (status, folder) = (status_text(status), stored.folder.display());
        let runs = harness::units::counted(runs, "run");
        self.log
            .line(format!("  {status} after {runs}; results in {folder}"));
        self.log.leave();
        Ok(())
    }
}

fn is_complete(stored: &Stored) -> bool {
    !matches!(
        stored.record.status,
        CaseStatus::Interrupted | CaseStatus::Failed
    )
}
