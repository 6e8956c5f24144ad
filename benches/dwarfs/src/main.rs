//! `fabric-dwarfs`: one problem, shared among unequal CPUs and GPUs by their speed.

mod category;
mod deadline;
mod exchange;
mod executor;
mod factor;
mod flags;
mod gpu;
mod input;
mod matrix;
mod othello;
mod problem;
mod queue;
mod results;
mod session;
mod tools;
mod vectors;
mod weights;
mod workers;

use std::{
    env,
    path::Path,
    process::ExitCode,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use harness::{Command, CommonFlags, Start, status::Status, units::counted};
use serde_json::{Value, json};

use crate::{category::Category, flags::Flags, results::Measurements, session::Session};

const NAME: &str = "fabric-dwarfs";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    match tools::run(&arguments) {
        Some(status) => status.into(),
        None => harness::main_with::<Flags>(arguments),
    }
}

impl Flags {
    /// In every other command `-n` counts ranks.
    fn note_on_repeats(&self, ranks: usize) -> Option<String> {
        let solves = self
            .plan
            .numiter
            .filter(|&n| n > 1 && n as usize != ranks)?;
        self.common.launch.ranks.is_none().then(|| {
            let ranks = counted(ranks, "rank");
            format!("# -n {solves} asks for {solves} timed solves, on {ranks}; --ranks {solves} would start {solves} ranks")
        })
    }
}

impl Command for Flags {
    const NAME: &'static str = NAME;

    fn common(&self) -> &CommonFlags {
        &self.common
    }

    /// One rank uses all of its host.
    fn default_ranks(&self) -> usize {
        1
    }

    fn is_quiet(&self) -> bool {
        self.quiet
    }

    fn owns_stdout(&self) -> bool {
        (self.output.as_deref()).is_some_and(harness::output::is_stdout)
    }

    fn check(&self, _ranks: usize) -> Result<()> {
        Ok(())
    }

    fn check_outputs(&self) -> Result<()> {
        let export = self.plan.export_configuration.as_deref().map(Path::new);
        let written = [
            ("--output", self.output.as_deref()),
            ("--time_output", self.time_output.as_deref()),
            ("--export_configuration", export),
        ];
        let given = written
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path?)));
        let given: Vec<_> = given.collect();
        self.common
            .outputs
            .check_with(&given, self.input.as_deref())
    }

    fn settings(&self, _ranks: usize) -> Value {
        let mut settings = json!(self.plan);
        settings["numiter"] = json!(self.plan.timed_solves());
        settings["mode"] = json!(self.processors.mode);
        settings["input"] = json!(self.input.as_deref().map(Path::to_string_lossy));
        if self.input.is_none() {
            let sizes = json!(self.sizes);
            for &size in self.plan.category.sizes() {
                settings[size] = sizes[size].clone();
            }
        }
        settings
    }

    fn measure(&self, start: &mut Start) -> Result<()> {
        let measurements = Arc::new(Mutex::new(Measurements::new(self)));
        let run = start.join(Category::listen(start.builder()), Arc::clone(&measurements))?;
        // Only rank 0 has the clock and the answer, so no other can write in its place.
        if run.job().rank() != 0 {
            run.resign(Status::Done);
        }
        if let Some(note) = self.note_on_repeats(run.job().size()) {
            run.console().note(note);
        }
        Session::new(run, self, &measurements)?.conduct()
    }
}
