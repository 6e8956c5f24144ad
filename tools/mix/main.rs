//! `fabric-mix`: runs victims beside aggressors until the statistics settle.

mod allocation;
mod app;
mod demo;
mod flags;
mod input;
mod interrupt;
mod launcher;
mod log;
mod plan;
mod process;
mod repeat;
mod schedule;
mod setup;
mod spelling;
mod statistics;
mod store;
mod summary;
mod sweep;

use std::{env, ffi::OsString, fs, path::Path, process::ExitCode};

use anyhow::{Context, Error, Result, ensure};
use harness::status::{Status, complain, parse_flags};

use crate::{
    flags::{Action, Flags, LogTo, Measure, Report},
    log::Log,
    store::{CASE_FILE, Stored, blink},
    summary::CaseSummary,
    sweep::Sweep,
};

const NAME: &str = "fabric-mix";

fn main() -> ExitCode {
    process::exec_if_child(NAME);
    let ending = action_of(env::args_os().collect()).and_then(perform);
    ending.err().unwrap_or(Status::Done).into()
}

fn action_of(arguments: Vec<OsString>) -> Result<Action, Status> {
    let flags: Flags = parse_flags(NAME, spelling::spell_out(arguments.into_iter()))?;
    Ok(flags.action)
}

fn perform(action: Action) -> Result<(), Status> {
    match action {
        Action::Run(flags) => measure(&flags, false),
        Action::Suite(flags) => measure(&flags, true),
        Action::Report(flags) => report(&flags),
        Action::Demo { flags } => {
            let suite = action_of(demo::arguments(flags))?;
            demo::unpack().map_err(bad_input)?;
            perform(suite)
        }
    }
}

fn bad_input(error: Error) -> Status {
    complain(NAME, error);
    Status::BadInput
}

fn failed(error: impl std::fmt::Display) -> Status {
    complain(NAME, error);
    Status::Failed
}

fn measure(flags: &Measure, is_suite: bool) -> Result<(), Status> {
    let plan = plan::make(flags, is_suite).map_err(|problems| {
        problems.iter().for_each(|problem| complain(NAME, problem));
        Status::BadInput
    })?;
    if flags.dry_run {
        let log = Log::new(LogTo::Stdout, false);
        sweep::dry_run(&plan, flags.baseline, &log).map_err(bad_input)?;
    }
    for warning in &plan.warnings {
        complain(NAME, format!("warning: {warning}"));
    }
    if flags.dry_run {
        return Ok(());
    }
    let mut log = Log::new(flags.runtimeout, flags.outputs.take_stdout());
    interrupt::catch().map_err(failed)?;
    let mut sweep = Sweep::new(flags, &plan, &mut log).map_err(bad_input)?;
    let swept = sweep.run();
    let is_finished = swept.is_ok() && !interrupt::is_requested();

    let limits = flags.limits(is_suite);
    let mut document = summary::document(&sweep.summaries, limits.alpha);
    document.meta.partial |= !is_finished;
    if let Ok(serde_json::Value::Object(settings)) = serde_json::to_value(limits) {
        document.meta.settings = settings;
    }
    let written = flags.outputs.write(&document);
    // If a summary could not be written, the same command writes it without measuring again.
    let summaries = sweep.end(is_finished && written.is_ok()).map_err(failed)?;
    log.leave();
    log.table(&summary::rows(&summaries, limits.alpha));
    swept.and(written).map_err(failed)?;
    log.point_to_page(&flags.outputs);
    if !is_finished {
        return Err(failed("interrupted; the same command resumes from here"));
    }
    if document.meta.partial {
        Err(Status::Failed)
    } else {
        Ok(())
    }
}

fn report(flags: &Report) -> Result<(), Status> {
    flags.outputs.check().map_err(bad_input)?;
    let summaries = summarise_folder(&flags.data, flags.alpha).map_err(bad_input)?;
    let log = Log::new(LogTo::Stdout, flags.outputs.take_stdout());
    log.table(&summary::rows(&summaries, flags.alpha));
    let document = summary::document(&summaries, flags.alpha);
    flags.outputs.write(&document).map_err(failed)?;
    log.point_to_page(&flags.outputs);
    Ok(())
}

/// Every case in `DATA/SYSTEM/TIME`, oldest first. One that is damaged is named and left out.
fn summarise_folder(data: &Path, alpha: f64) -> Result<Vec<CaseSummary>> {
    let systems = fs::read_dir(data).with_context(|| format!("cannot read {}", data.display()))?;
    let systems = systems
        .flatten()
        .filter_map(|system| fs::read_dir(system.path()).ok());
    let folders = systems.flatten().flatten().map(|entry| entry.path());
    let cases = folders.filter(|folder| folder.join(CASE_FILE).is_file());
    let cases = cases.map(|folder| Stored::load(&folder));
    let cases = cases.chain(blink::cases(data));
    let cases = cases.filter_map(|case| case.map_err(|it| complain(NAME, it)).ok());
    let mut summaries: Vec<_> = cases.map(|case| CaseSummary::of(&case, alpha)).collect();
    ensure!(
        !summaries.is_empty(),
        "{} holds no case of {NAME} or of Blink",
        data.display()
    );
    summaries.sort_by(|a, b| a.record.started.cmp(&b.record.started));
    Ok(summaries)
}
