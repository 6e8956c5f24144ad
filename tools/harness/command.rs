//! A measuring command from its flags to its exit status, as launcher and as rank.

use std::{
    env,
    ffi::OsString,
    process::ExitCode,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use farside::{
    Builder, Error, Job,
    launch::{self, Launch},
};
use serde_json::Value;

use crate::{
    common_flags::CommonFlags,
    console::Console,
    election::WriterElection,
    run::Run,
    status::{Status, complain, parse_flags},
    thresholds::{CheckedCommand, Figure, LimitCheck, Thresholds},
    writer::{ResultWriter, Results},
};

/// The flags of a measuring command, and what it does with them.
pub trait Command: clap::Parser {
    /// The name that messages and results carry.
    const NAME: &'static str;

    /// The flags that all commands share.
    fn common(&self) -> &CommonFlags;

    /// The health checks, if the command takes them.
    fn thresholds(&self) -> Option<&Thresholds> {
        None
    }

    /// The figures in one row, of this run or of a baseline, that health checks apply to.
    fn figures(_row: &Value) -> Vec<Figure> {
        Vec::new()
    }

    /// The settings that a baseline must share with this run, by their names in the result.
    fn baseline_settings(&self) -> &'static [&'static str] {
        &[]
    }

    /// How many ranks to start when no flag says.
    fn default_ranks(&self) -> usize {
        2
    }

    /// Whether standard output has a format of the command's own, so the console keeps off it.
    fn owns_stdout(&self) -> bool {
        false
    }

    /// Whether to print nothing but errors.
    fn is_quiet(&self) -> bool {
        false
    }

    /// Refuses flags that contradict each other or a job of this size.
    fn check(&self, ranks: usize) -> Result<()>;

    /// Refuses the command's own result paths. It runs only where results are written.
    fn check_outputs(&self) -> Result<()> {
        Ok(())
    }

    /// An object of the command's settings, for the result's `meta`.
    fn settings(&self, ranks: usize) -> Value;

    /// Runs the ranks to their end, when the command starts its own.
    fn run_ranks(&self, launch: Launch) -> Result<Status> {
        Ok(match run_ranks(Self::NAME, &launch)? {
            0 => Status::Done,
            2 => Status::BadInput,
            3 => Status::Missed,
            _ => Status::Failed,
        })
    }

    /// A writer of results for a job of this size, which prints while `is_enabled` holds.
    fn writer(
        &self,
        ranks: usize,
        is_enabled: impl Fn() -> bool + Send + Sync + 'static,
    ) -> ResultWriter {
        let outputs = self.common().outputs.clone();
        let console = Console::new(self.owns_stdout() || outputs.take_stdout(), is_enabled);
        if self.is_quiet() {
            console.silence();
        }
        let limits = self
            .thresholds()
            .map(|it| (it.clone(), subject(self, ranks)));
        ResultWriter::new(Self::NAME, console, outputs, limits)
    }

    /// One rank's work, from [`Start::join`] until the writer has every row. The harness finishes
    /// the job.
    fn measure(&self, start: &mut Start) -> Result<()>;
}

/// Runs a command: it starts its own ranks, unless a launcher started it as one.
pub fn main<C: Command>() -> ExitCode {
    main_with::<C>(env::args_os().collect())
}

/// [`main`] for a command that rewrites its arguments first.
pub fn main_with<C: Command>(arguments: Vec<OsString>) -> ExitCode {
    launch::serve_if_agent();
    let command = match parse_flags::<C>(C::NAME, arguments.iter().cloned()) {
        Ok(command) => command,
        Err(status) => return status.into(),
    };
    let status = if launch::is_rank() {
        act_as_rank(&command)
    } else {
        start_ranks(&command, &arguments[1..])
    };
    status.unwrap_or_else(|error| fail(C::NAME, &error)).into()
}

/// [`main`] for a command that starts ranks but measures nothing.
pub fn launcher_main<F: clap::Parser>(
    name: &str,
    act: impl FnOnce(&F) -> Result<ExitCode>,
) -> ExitCode {
    launch::serve_if_agent();
    match parse_flags(name, env::args_os()) {
        Ok(flags) => act(&flags).unwrap_or_else(|error| fail(name, &error).into()),
        Err(status) => status.into(),
    }
}

/// Runs the ranks to their end, and says why if they failed. Gives the job's exit code.
pub fn run_ranks(name: &str, launch: &Launch) -> Result<u8> {
    let outcome = launch.run()?;
    if let Some(failure) = outcome.failure() {
        complain(name, failure);
    }
    Ok(outcome.exit_code())
}

fn fail(name: &str, error: &anyhow::Error) -> Status {
    complain(name, error);
    status_of(error)
}

/// A reason that the user's flags or files gave.
#[derive(Debug)]
enum Refusal {
    /// Every rank comes to it by itself.
    Unanimous(anyhow::Error),
    /// Only this process knows.
    Local(anyhow::Error),
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Unanimous(reason) | Self::Local(reason)) = self;
        write!(formatter, "{reason:#}")
    }
}

impl std::error::Error for Refusal {}

/// An error for a flag or file that cannot be used. Every rank must return it from
/// [`Command::measure`]; the run then ends with one line, status 2 and no result.
pub fn refusal(reason: anyhow::Error) -> anyhow::Error {
    Refusal::Unanimous(reason).into()
}

/// The exit status that goes with an error.
pub fn status_of(error: &anyhow::Error) -> Status {
    if error.is::<Refusal>() || matches!(error.downcast_ref(), Some(Error::Setting(_))) {
        Status::BadInput
    } else {
        Status::Failed
    }
}

fn subject<C: Command>(command: &C, ranks: usize) -> CheckedCommand {
    let (settings, names) = (command.settings(ranks), command.baseline_settings());
    CheckedCommand {
        command: C::NAME,
        figures: C::figures,
        settings: Vec::from_iter(names.iter().map(|&name| (name, settings[name].clone()))),
    }
}

fn check_files<C: Command>(command: &C, ranks: usize) -> Result<()> {
    command.common().outputs.check()?;
    if let Some(limits) = command.thresholds() {
        LimitCheck::new(limits, &subject(command, ranks))?;
    }
    command.check_outputs()
}

fn start_ranks<C: Command>(command: &C, arguments: &[OsString]) -> Result<Status> {
    let program = env::current_exe().context("cannot find this program's own file")?;
    let (flags, default_ranks) = (&command.common().launch, command.default_ranks());
    let prepare = || {
        let ranks = flags.ranks(default_ranks)?;
        command.check(ranks)?;
        let launch = flags.launch(program, default_ranks)?;
        check_files(command, ranks).map(|()| launch)
    };
    let launch = prepare().map_err(Refusal::Local)?;
    command.run_ranks(launch.args(arguments))
}

fn act_as_rank<C: Command>(command: &C) -> Result<Status> {
    let mut start = Start {
        common: command.common(),
        writer: &|job, election| {
            let its_job = job.clone();
            command.writer(job.size(), move || election.is_writer(&its_job))
        },
        admit: &|job| admit(command, job),
        job: None,
        run: None,
    };
    let measured = command.measure(&mut start);
    match (start.run, start.job, measured) {
        (Some(run), _, Ok(())) => {
            let status = run.conclude();
            match run.job().finish().wait() {
                Err(error) => Ok(run.abandon(&error.into())),
                Ok(()) => Ok(status),
            }
        }
        (_, Some(job), Err(error))
            if matches!(error.downcast_ref(), Some(Refusal::Unanimous(_))) =>
        {
            if job.rank() == 0 {
                complain(C::NAME, error);
            }
            job.finish().wait()?;
            Ok(Status::BadInput)
        }
        (Some(run), _, Err(error)) => Ok(run.abandon(&error)),
        (None, Some(job), Err(error)) => {
            WriterElection::claim_results(&job);
            Err(error)
        }
        (None, None, Err(error)) if repeats_rank_zero(&error) => Ok(status_of(&error)),
        (None, _, measured) => measured.map(|()| Status::Done),
    }
}

/// Whether rank 0 reports the same failure to start. With no job, only the launcher's variables
/// say which rank this is.
fn repeats_rank_zero(error: &anyhow::Error) -> bool {
    let is_shared = matches!(
        error.downcast_ref(),
        Some(Error::Setting(_) | Error::Network(_) | Error::Mismatch(_))
    );
    let is_other_rank = |name| env::var(name).is_ok_and(|rank| rank != "0");
    is_shared && ["PMI_RANK", "PMIX_RANK"].into_iter().any(is_other_rank)
}

/// The checks that had to wait for the job's size and this rank's number. Gives the settings.
fn admit<C: Command>(command: &C, job: &Job) -> Result<Value, Refusal> {
    let size = job.size();
    let fits_job = || {
        let asked = command.common().launch.ranks.unwrap_or(size);
        ensure!(
            asked == size,
            "--ranks is {asked}, but the launcher started {size}"
        );
        command.check(size)
    };
    fits_job().map_err(Refusal::Unanimous)?;
    if job.rank() == 0 {
        check_files(command, size).map_err(Refusal::Local)?;
    }
    Ok(command.settings(size))
}

/// A rank that has not joined its job yet.
pub struct Start<'a> {
    common: &'a CommonFlags,
    writer: &'a dyn Fn(&Job, Arc<WriterElection>) -> ResultWriter,
    admit: &'a dyn Fn(&Job) -> Result<Value, Refusal>,
    job: Option<Job>,
    run: Option<Run>,
}

impl Start<'_> {
    /// A builder set up from the flags, for the command to add its handlers to.
    pub fn builder(&self) -> Builder {
        self.common.builder()
    }

    /// Starts the job for a command that chooses the writer of its results, finishes the job
    /// and ends the process by itself.
    pub fn join_without_writer(&mut self, builder: Builder) -> Result<Job> {
        let job = builder.start()?;
        match (self.admit)(&job) {
            Ok(_) => Ok(job),
            Err(refusal) => {
                self.job = matches!(refusal, Refusal::Unanimous(_)).then_some(job);
                Err(refusal.into())
            }
        }
    }

    /// Starts the job and prints the opening facts. From here on `results` is written however the
    /// run ends. It waits for no peer, so it also works with a link cut.
    pub fn join(&mut self, builder: Builder, results: Arc<Mutex<impl Results>>) -> Result<Run> {
        let election = Arc::new(WriterElection::default());
        let job = self.job.insert(election.listen(builder).start()?).clone();
        let settings = (self.admit)(&job)?;
        election.send_interface(&job);
        let writer = (self.writer)(&job, Arc::clone(&election));
        let run = Run::begin(self.common, job, election, writer, settings, results)?;
        run.print_opening();
        Ok(self.run.insert(run).clone())
    }
}
