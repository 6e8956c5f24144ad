//! `contend`: what one thread's operations cost while other threads use the runtime too.

mod flags;
mod plan;
mod results;
mod roles;
mod threads;

use std::{
    process::ExitCode,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use farside::Rpc;
use harness::{Command, CommonFlags, RESULT_WRITERS, Run, Start, lock};
use serde_json::{Value, json};

use crate::{
    flags::Flags,
    plan::Trial,
    results::Measurements,
    roles::{RankState, Signals, Timing},
    threads::Threads,
};

/// An active rank's timing of a trial, for the ranks that keep the results.
const RECORD: Rpc<(usize, Timing), ()> = Rpc::new("contend.record");
/// Rank 0 says that time is up: the trial with this number is not started.
const HALT: Rpc<usize, ()> = Rpc::new("contend.halt");

fn main() -> ExitCode {
    harness::main::<Flags>()
}

impl Command for Flags {
    const NAME: &'static str = "contend";

    fn common(&self) -> &CommonFlags {
        &self.common
    }

    fn check(&self, ranks: usize) -> Result<()> {
        ensure!(
            ranks.is_multiple_of(2),
            "ranks work in pairs, so their number must be even, not {ranks}"
        );
        Ok(())
    }

    fn settings(&self, _ranks: usize) -> Value {
        json!({
            "threads": self.threads(),
            "iters": self.iters(),
            "sections": self.sections().to_string(),
            "rev": self.rev,
        })
    }

    fn measure(&self, start: &mut Start) -> Result<()> {
        let trials = plan::trials(&self.sections(), self.threads());
        let measurements = Arc::new(Mutex::new(Measurements::new(trials.clone(), self.iters())));
        let signals = Arc::new(Signals::default());
        let halt_at = Arc::new(AtomicUsize::new(usize::MAX));

        let (for_record, for_halt) = (Arc::clone(&measurements), Arc::clone(&halt_at));
        let builder = signals
            .listen(start.builder())
            .on(RECORD, move |context, (number, timing)| {
                lock(&for_record).record(number, context.sender(), timing);
            })
            .on(HALT, move |_, number| for_halt.store(number, Relaxed));
        let run = start.join(builder, Arc::clone(&measurements))?;

        let state = RankState::new(&run, signals, self.threads(), self.iters())?;
        let threads = Threads::spawn(Arc::new(state), self.threads(), self.rev)?;
        threads.warm_up(&run)?;
        run_trials(&run, &threads, &trials, &measurements, &halt_at)
    }
}

fn run_trials(
    run: &Run,
    threads: &Threads,
    trials: &[Trial],
    measurements: &Mutex<Measurements>,
    halt_at: &AtomicUsize,
) -> Result<()> {
    let (job, console) = (run.job(), run.console());
    console.start_progress(trials.len() as u64, "rows");
    job.barrier().wait()?;
    for section in trials.chunk_by(|a, b| a.section.letter == b.section.letter) {
        for &trial in section {
            if job.rank() == 0 && run.out_of_time() {
                for rank in 0..job.size() {
                    job.call(rank, HALT, &trial.number).wait()?;
                }
            }
            // All pairs run the same row at the same time.
            job.barrier().wait()?;
            if halt_at.load(Relaxed) <= trial.number {
                return Ok(());
            }
            if let Some(timing) = threads.perform(trial)? {
                for writer in RESULT_WRITERS {
                    job.call(writer, RECORD, &(trial.number, timing)).wait()?;
                }
            }
            console.advance(1);
        }
        // Printing wakes the launcher and the terminal, so it waits until no row is being timed.
        job.barrier().wait()?;
        lock(measurements).print_new_rows(console);
    }
    Ok(())
}
