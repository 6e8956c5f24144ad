//! `fabric-traffic`: traffic patterns, as victims and as aggressors.

mod buffers;
mod catalogue;
mod collectives;
mod flags;
mod flows;
mod layout;
mod log;
mod messenger;
mod payload;
mod results;
mod routes;
mod sampler;
mod series;

use std::{
    env,
    ffi::OsString,
    process::ExitCode,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use farside::launch;
use harness::{
    Command, CommonFlags, Start,
    output::check_writable,
    status::{Status, complain, parse_flags},
};
use serde_json::Value;
use signal_hook::consts::SIGUSR1;

use crate::{
    catalogue::{Collective, Form, Pace, Pattern, PatternKind},
    flags::Flags,
    flows::Flows,
    log::CheckerLog,
    results::Measurements,
    sampler::{SENDING, Sampler, Traffic},
};

fn main() -> ExitCode {
    launch::serve_if_agent();
    let arguments = flags::with_own_pattern(env::args_os().collect());
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let answer = if has("--list") {
        // It needs no pattern, but any other flag must be sound.
        let is_other =
            |word: &OsString| word != "--list" && word.to_string_lossy().starts_with('-');
        match arguments[1..].iter().any(is_other) {
            true => parse_flags::<Flags>(Flags::NAME, arguments).map(|_| Pattern::list()),
            false => Ok(Pattern::list()),
        }
    } else if has("--describe") {
        describe(arguments)
    } else {
        return harness::main_with::<Flags>(arguments);
    };
    let print = |text: String| results::print(&(text + "\n")).map_err(|_| Status::Failed);
    answer.and_then(print).err().unwrap_or(Status::Done).into()
}

fn describe(arguments: Vec<OsString>) -> Result<String, Status> {
    let flags: Flags = parse_flags(Flags::NAME, arguments)?;
    let ranks = flags.common.launch.ranks(flags.default_ranks());
    let description = ranks.and_then(|ranks| flags.fit(ranks).map(|()| flags.description(ranks)));
    description.map(|it| it.to_string()).map_err(|reason| {
        complain(Flags::NAME, reason);
        Status::BadInput
    })
}

impl Command for Flags {
    const NAME: &'static str = "fabric-traffic";

    fn owns_stdout(&self) -> bool {
        true
    }

    fn common(&self) -> &CommonFlags {
        &self.common
    }

    fn check(&self, ranks: usize) -> Result<()> {
        self.fit(ranks)
    }

    fn check_outputs(&self) -> Result<()> {
        match self.pattern.kind {
            PatternKind::Checker => {
                check_writable(&self.log.clone().unwrap_or_else(CheckerLog::dated_path))
            }
            _ => Ok(()),
        }
    }

    fn settings(&self, ranks: usize) -> Value {
        self.record(ranks)
    }

    fn measure(&self, start: &mut Start) -> Result<()> {
        let told_to_stop = Arc::default();
        signal_hook::flag::register(SIGUSR1, Arc::clone(&told_to_stop))?;
        let measurements = Arc::new(Mutex::new(Measurements::new(self)));
        let run = start.join(
            messenger::listen(start.builder()),
            Arc::clone(&measurements),
        )?;
        run.bind_thread(0)?;

        let job = run.job();
        let mut traffic: Box<dyn Traffic> = match self.pattern.kind {
            PatternKind::Idle => {
                run.console().note(SENDING);
                return Ok(());
            }
            PatternKind::Collective(collective, form, pace) => {
                collectives::traffic(job, self, (collective, form, pace))?
            }
            PatternKind::Checker => collectives::traffic(
                job,
                self,
                (Collective::AllToAll, Form::Plain, Pace::Blocking),
            )?,
            _ => Box::new(Flows::new(job, self)?),
        };
        Sampler::new(self, &run, &measurements, &told_to_stop)?.take_samples(&mut *traffic)
    }
}
