//! A rank's threads. They are made once, and sleep whenever a row has no part for them.

use std::{
    sync::{Arc, RwLock, mpsc},
    thread,
};

use anyhow::{Context, Result};
use harness::Run;

use crate::{
    plan::Trial,
    roles::{Stage, Timing},
};

#[derive(Clone, Copy)]
enum Task {
    WarmUp,
    Perform(Trial),
}

pub struct Crew {
    stage: Arc<Stage>,
    /// By thread number.
    tasks: Vec<mpsc::Sender<Task>>,
    reports: mpsc::Receiver<farside::Result<Option<Timing>>>,
    /// Shut while tasks are handed out. Otherwise the first thread to spin would take the core
    /// from the one that is waking the rest, for a time slice each.
    gate: Arc<RwLock<()>>,
}

impl Crew {
    pub fn hire(run: &Run, stage: Arc<Stage>, threads: usize, reversed: bool) -> Result<Self> {
        let (report, reports) = mpsc::channel();
        let gate = Arc::new(RwLock::new(()));
        let mut tasks = Vec::new();
        for created in 0..threads {
            let number = if reversed {
                threads - 1 - created
            } else {
                created
            };
            let (assign, assigned) = mpsc::channel();
            let (run, stage) = (run.clone(), Arc::clone(&stage));
            let (report, gate) = (report.clone(), Arc::clone(&gate));
            let work = move || {
                for task in assigned {
                    drop(gate.read());
                    let outcome = match task {
                        Task::WarmUp => (run.bind_thread(created))
                            .and_then(|()| stage.warm_up(number))
                            .map(|()| None),
                        Task::Perform(trial) => stage.perform(trial, number),
                    };
                    if report.send(outcome).is_err() {
                        return;
                    }
                }
            };
            // Not joined: after a failure some may be left in their loops.
            thread::Builder::new()
                .name(format!("contend-{number}"))
                .spawn(work)
                .with_context(|| format!("cannot start {threads} threads"))?;
            tasks.push(assign);
        }
        if reversed {
            tasks.reverse();
        }
        Ok(Self {
            stage,
            tasks,
            reports,
            gate,
        })
    }

    /// Has each thread use its lane, one after another, so that no row pays for a connection.
    pub fn warm_up(&self) -> Result<()> {
        for thread in self.tasks.chunks(1) {
            self.dispatch(thread, Task::WarmUp)?;
        }
        Ok(())
    }

    /// Runs one row to its end. An active rank has a timing, unless time ran out.
    pub fn perform(&self, trial: Trial) -> Result<Option<Timing>> {
        let threads = &self.tasks[..self.stage.threads_in(trial)];
        self.dispatch(threads, Task::Perform(trial))
    }

    fn dispatch(&self, threads: &[mpsc::Sender<Task>], task: Task) -> Result<Option<Timing>> {
        let shut = self.gate.write();
        for thread in threads {
            thread.send(task).context("a thread has ended")?;
        }
        drop(shut);
        let mut timing = None;
        for report in self.reports.iter().take(threads.len()) {
            timing = timing.or(report?);
        }
        Ok(timing)
    }
}
