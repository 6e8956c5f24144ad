//! One run of a mix: starts and stops its applications on time, and watches them meanwhile.

use std::{
    process::ExitStatus,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;

use crate::{
    app::Invocation,
    input::mix::End,
    interrupt,
    launcher::CommandLine,
    process::{Output, Process, StopSignal},
    setup::{App, Role},
};

const TICK: Duration = Duration::from_millis(5);
/// How `fabric-run` names a rank that failed, even if it is then told to stop.
const RANK_FAILED: &str = "fabric-run: rank ";

pub enum Ending {
    Finished {
        outputs: Vec<Output>,
        /// The aggressors that ended by themselves while a victim was still to finish.
        left_early: Vec<usize>,
    },
    /// With what it was waiting for.
    TimedOut(String),
    Interrupted,
}

enum State {
    Waiting,
    Running(Process),
    Done(Output),
}

struct ScheduledApp<'a> {
    id: usize,
    app: &'a App,
    /// `None` if there is nothing to start.
    job: Option<(Invocation, CommandLine)>,
    state: State,
}

/// Dropping it stops whatever still runs.
pub struct MixRun<'a> {
    /// In the order of starting: by time, then victims last, then as in the file.
    entries: Vec<ScheduledApp<'a>>,
    /// Seconds into the schedule. It stands still while a victim waits for an aggressor.
    clock: f64,
    left_early: Vec<usize>,
}

impl<'a> MixRun<'a> {
    pub fn new(apps: &'a [App], jobs: Vec<Option<(Invocation, CommandLine)>>) -> Self {
        let entries = apps.iter().zip(jobs).enumerate();
        let entries = entries.map(|(id, (app, job))| ScheduledApp {
            id,
            app,
            job,
            state: State::Waiting,
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|it| {
            (
                Duration::from_secs_f64(it.app.line.start_s),
                it.app.role() == Role::Victim,
            )
        });
        Self {
            entries,
            clock: 0.0,
            left_early: Vec::new(),
        }
    }

    pub fn perform(mut self, deadline: Instant) -> Result<Ending> {
        let mut last_tick = Instant::now();
        loop {
            // A batch system signals every process at once, which is no fault of an application.
            let reaped = self.reap();
            if interrupt::is_requested() {
                return Ok(Ending::Interrupted);
            }
            reaped?;
            self.clock += std::mem::replace(&mut last_tick, Instant::now())
                .elapsed()
                .as_secs_f64();
            self.start_due()?;
            let is_winding_up = self.entries.iter().all(|entry| match entry.state {
                State::Waiting => false,
                State::Running(_) => entry.app.line.end == End::WithOthers,
                State::Done(_) => true,
            });
            for entry in &mut self.entries {
                if is_winding_up || matches!(entry.app.line.end, End::AtS(end) if end <= self.clock)
                {
                    entry.stop();
                }
            }
            if self.entries.iter().all(ScheduledApp::is_done) {
                return Ok(self.finish());
            }
            if !is_winding_up && Instant::now() >= deadline {
                return Ok(Ending::TimedOut(self.holdup()));
            }
            thread::sleep(TICK);
        }
    }

    fn start_due(&mut self) -> Result<()> {
        for index in 0..self.entries.len() {
            let ScheduledApp { app, state, .. } = &self.entries[index];
            if !matches!(state, State::Waiting) || app.line.start_s > self.clock {
                continue;
            }
            if app.role() == Role::Victim && self.entries.iter().any(ScheduledApp::is_awaited) {
                self.clock = app.line.start_s;
                break;
            }
            let entry = &mut self.entries[index];
            entry.start().with_context(|| name(entry.id, entry.app))?;
        }
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        let mut victims = self
            .entries
            .iter()
            .filter(|it| it.app.role() == Role::Victim);
        let is_measuring = victims.any(|victim| !victim.is_done());
        for entry in &mut self.entries {
            let (id, app) = (entry.id, entry.app);
            let State::Running(process) = &mut entry.state else {
                continue;
            };
            let Some(status) = process.poll()? else {
                continue;
            };
            let signal = process.last_signal();
            let is_builtin = entry.job.as_ref().is_some_and(|(it, _)| it.is_builtin);
            let output = process
                .output()
                .and_then(|output| check_exit(status, signal, is_builtin, output));
            entry.state = State::Done(output.with_context(|| name(id, app))?);
            if is_measuring && signal.is_none() && app.role() == Role::Aggressor && !app.about.idle
            {
                self.left_early.push(id);
            }
        }
        Ok(())
    }

    fn holdup(&self) -> String {
        let first = |wanted: fn(&ScheduledApp) -> bool| {
            let entry = self.entries.iter().find(|entry| wanted(entry))?;
            Some(name(entry.id, entry.app))
        };
        if let Some(name) = first(|entry| entry.is_awaited()) {
            return format!("{name} had not said that it was under way");
        }
        let name = first(|entry| !entry.is_done() && entry.app.line.end != End::WithOthers);
        format!("{} had not ended", name.as_deref().unwrap_or("the run"))
    }

    fn finish(&mut self) -> Ending {
        self.entries.sort_by_key(|entry| entry.id);
        let outputs = self.entries.drain(..).map(|entry| match entry.state {
            State::Done(output) => output,
            _ => Output::default(),
        });
        Ending::Finished {
            outputs: outputs.collect(),
            left_early: std::mem::take(&mut self.left_early),
        }
    }
}

impl Drop for MixRun<'_> {
    fn drop(&mut self) {
        // All are told first, so that they end side by side.
        for entry in &mut self.entries {
            if let State::Running(process) = &mut entry.state {
                process.stop(StopSignal::Term);
            }
        }
    }
}

impl ScheduledApp<'_> {
    fn start(&mut self) -> Result<()> {
        self.state = match &self.job {
            None => State::Done(Output {
                code: Some(0),
                ..Output::default()
            }),
            Some((invocation, command_line)) => {
                let (command, ready) = (command_line.command()?, invocation.ready.clone());
                State::Running(Process::start(command, ready, self.app.line.collect)?)
            }
        };
        Ok(())
    }

    fn stop(&mut self) {
        if let (State::Running(process), Some((invocation, _))) = (&mut self.state, &self.job) {
            // One that is not yet under way has nothing to print, and perhaps no handler.
            let has_results = self.app.line.collect && process.is_ready();
            process.stop(if has_results {
                invocation.stop_signal
            } else {
                StopSignal::Term
            });
        }
    }

    fn is_done(&self) -> bool {
        matches!(self.state, State::Done(_))
    }

    /// Whether victims must wait for it to get under way.
    fn is_awaited(&self) -> bool {
        let is_starting = matches!(&self.state, State::Running(process) if !process.is_ready());
        is_starting && self.app.role() != Role::Victim
    }
}

pub fn name(id: usize, app: &App) -> String {
    format!("application {id} ({})", app.about.name)
}

/// `signal` is the last that we sent. Most programs that are told to stop exit with a failure.
fn check_exit(
    status: ExitStatus,
    signal: Option<Signal>,
    is_builtin: bool,
    output: Output,
) -> Result<Output> {
    let has_failed = match signal {
        None => !status.success(),
        Some(Signal::USR1) if is_builtin => !status.success(),
        Some(Signal::USR1 | Signal::USR2) => false,
        Some(_) => output
            .stderr
            .lines()
            .last()
            .is_some_and(|line| line.starts_with(RANK_FAILED)),
    };
    if has_failed {
        bail!(
            "it failed ({status}): {}",
            last_lines(&output.stderr, 5).join(" / ")
        );
    }
    Ok(output)
}

/// The last lines that have words in them, cut to a length that suits a log.
pub fn last_lines(text: &str, count: usize) -> Vec<String> {
    let lines = text
        .lines()
        .rev()
        .filter(|line| line.contains(char::is_alphanumeric));
    let mut lines: Vec<_> = lines
        .take(count)
        .map(|line| format!("{:.300}", line.trim()))
        .collect();
    lines.reverse();
    lines
}
