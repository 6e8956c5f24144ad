//! Repeats one case until its statistics settle or a limit is reached.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{
    allocation::AllocationMode,
    app::{AppKind, Application, Invocation, LostOutput},
    input::profile::Profile,
    interrupt,
    launcher::CommandLine,
    log::{Log, quantity},
    plan::{Allocation, Case},
    process::{GRACE, Output},
    schedule::{self, Ending, MixRun},
    statistics::Estimate,
    store::{CaseStatus, FinishedRun, Stored},
};

const LOGGED_STDERR_LINES: usize = 10;
/// How often in a row a run is made again because its output was lost.
const RETRIES: usize = 2;

pub struct Runner<'a> {
    case: &'a Case,
    profile: &'a Profile,
    log: &'a Log,
    applications: Vec<Box<dyn Application>>,
    has_introduced: bool,
}

impl<'a> Runner<'a> {
    pub fn new(case: &'a Case, profile: &'a Profile, log: &'a Log) -> Result<Self> {
        let applications = case.open(profile)?;
        Ok(Self {
            case,
            profile,
            log,
            applications,
            has_introduced: false,
        })
    }

    /// What each application starts for one run. The first time, the log shows it.
    pub fn prepare(
        &mut self,
        allocation: &Allocation,
    ) -> Result<Vec<Option<(Invocation, CommandLine)>>> {
        let mut jobs = Vec::new();
        for (id, app) in self.case.setup.apps.iter().enumerate() {
            let job = self
                .job(id, allocation)
                .with_context(|| schedule::name(id, app))?;
            if !self.has_introduced {
                self.log
                    .application(id, app, job.as_ref().map(|(_, command)| command));
            }
            jobs.push(job);
        }
        self.has_introduced = true;
        Ok(jobs)
    }

    fn job(
        &mut self,
        id: usize,
        allocation: &Allocation,
    ) -> Result<Option<(Invocation, CommandLine)>> {
        let Some(invocation) = self.applications[id].prepare(&allocation.hosts[id])? else {
            return Ok(None);
        };
        let command = CommandLine::new(self.profile, &invocation, &allocation.placement(id))?;
        Ok(Some((invocation, command)))
    }

    /// Goes on from the runs that `stored` has. An error leaves them as they are.
    pub fn repeat(&mut self, stored: &mut Stored) -> Result<CaseStatus> {
        let setup = &self.case.setup;
        let limits = setup.limits;
        let spent: f64 = stored.record.runs.iter().map(|run| run.seconds).sum();
        let deadline =
            Instant::now() + Duration::from_secs_f64((limits.timeout_s - spent).max(0.0));
        let last_event = setup
            .apps
            .iter()
            .map(|app| app.line.last_event_s())
            .fold(0.0, f64::max);

        let mut allocations = self
            .case
            .allocations()
            .skip(stored.record.runs.len())
            .peekable();
        let mut retries = 0;
        while let Some(allocation) = allocations.peek() {
            let (runs, started) = (stored.record.runs.len(), Instant::now());
            if runs >= limits.min_runs.min(limits.max_runs).max(1) && stored.has_converged() {
                return Ok(CaseStatus::Converged);
            } else if runs >= limits.max_runs {
                return Ok(CaseStatus::MaxRuns);
            } else if interrupt::is_requested() {
                return Ok(CaseStatus::Interrupted);
            } else if started + Duration::from_secs_f64(last_event) >= deadline {
                break;
            }
            let run = MixRun::new(&setup.apps, self.prepare(allocation)?);
            let (outputs, left_early) = match run.perform(deadline)? {
                Ending::Finished {
                    outputs,
                    left_early,
                } => (outputs, left_early),
                Ending::Interrupted => return Ok(CaseStatus::Interrupted),
                Ending::TimedOut(holdup) => {
                    ensure!(runs > 0, "{}: {holdup}", no_run(limits.timeout_s));
                    let run = runs + 1;
                    self.log.line(format!(
                        "  run {run} is out of time, and left out: {holdup}"
                    ));
                    break;
                }
            };
            let samples = match self.measure(&outputs, stored) {
                Err(error) if error.is::<LostOutput>() && retries < RETRIES => {
                    self.log
                        .line(format!("  run {} is made again: {error:#}", runs + 1));
                    retries += 1;
                    continue;
                }
                samples => samples?,
            };
            for &id in &left_early {
                let name = schedule::name(id, &setup.apps[id]);
                self.log
                    .line(format!("  warning: {name} ended before the victim did"));
            }
            let run = FinishedRun {
                seconds: started.elapsed().as_secs_f64(),
                samples: samples.iter().map(Vec::len).collect(),
                hosts: (setup.allocation == AllocationMode::RandomEachRun.to_string())
                    .then(|| allocation.hosts.clone()),
                left_early,
            };
            let means = self.goal_means(&samples);
            self.log.line(format!(
                "  run {} took {:.2} s{means}",
                runs + 1,
                run.seconds
            ));
            stored.add_run(run, &samples)?;
            allocations.next();
            retries = 0;
        }
        let has_runs = !stored.record.runs.is_empty();
        ensure!(has_runs, no_run(limits.timeout_s));
        Ok(CaseStatus::Timeout)
    }

    /// A list of samples for each column.
    fn measure(&mut self, outputs: &[Output], stored: &mut Stored) -> Result<Vec<Vec<f64>>> {
        let mut columns = Vec::new();
        for (id, (app, output)) in self.case.setup.apps.iter().zip(outputs).enumerate() {
            let name = || schedule::name(id, app);
            // A built-in pattern only describes itself there.
            if app.about.kind != AppKind::Builtin || output.overstayed {
                for line in schedule::last_lines(&output.stderr, LOGGED_STDERR_LINES) {
                    self.log.line(format!("  {id} stderr: {line}"));
                }
            }
            if output.overstayed {
                let name = name();
                self.log.line(format!(
                    "  warning: {name} had not ended {GRACE:?} after it was told to"
                ));
            }
            let mut reading = self.applications[id].finish(output).with_context(name)?;
            let mut samples = reading.samples.iter().flatten();
            ensure!(
                samples.all(|it| it.is_finite()),
                "{} gave a sample that is not finite",
                name()
            );
            // Its columns stay in place even if it has nothing for them.
            reading.samples.resize(app.collected().len(), Vec::new());
            if !reading.samples.is_empty() && reading.samples.iter().all(Vec::is_empty) {
                self.log
                    .line(format!("  warning: {} gave no samples", name()));
            }
            columns.append(&mut reading.samples);
            reading
                .meta
                .inspect(|meta| stored.record.network.learn(meta));
        }
        let has_samples = columns.is_empty() || columns.iter().any(|column| !column.is_empty());
        ensure!(has_samples, "no application gave a sample");
        Ok(columns)
    }

    fn goal_means(&self, samples: &[Vec<f64>]) -> String {
        let goals = self
            .case
            .setup
            .columns()
            .zip(samples)
            .filter(|((_, metric), _)| metric.goal);
        let means = goals.filter_map(|((_, metric), samples)| {
            let mean = quantity(Estimate::of(samples)?.mean, &metric.unit);
            Some(format!(", {} {mean}", metric.name))
        });
        means.collect()
    }
}

fn no_run(timeout_s: f64) -> String {
    format!("no run finished within the time-out of {timeout_s} s")
}
