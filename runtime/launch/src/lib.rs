//! Starts the ranks of a Farside job, on this host or on several.
//!
//! Use it as `farside::launch`, which is stable. What that module does not show exists for the
//! `farside` crate, and any release may change it.
#![warn(missing_debug_implementations)]

mod agent;
pub mod appfile;
mod bind;
mod capture;
mod connection;
mod console;
mod driver;
mod host;
pub mod hosts;
mod notice_socket;
mod os;
mod outcome;
mod piped;
mod placement;
mod pmi_server;
mod protocol;
mod rank_process;
mod stall_report;
mod supervisor;
#[cfg(test)]
mod tests;
pub mod text_file;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use farside_common::variables::RANKS_VARIABLE;
use farside_common::{Error, Result, error, locked};

pub use agent::serve_if_agent;
pub use bind::{Bind, cores, machine_cores, pin_thread};
use console::Transcript;
pub use hosts::Hosts;
pub use outcome::{Ending, Failure, Outcome};
pub use piped::{PipeEvent, PipedJob};
pub use pmi_server::PmiServer;

const MAX_RANKS: usize = 1 << 20;

/// A job to start: one program run as several ranks, or the programs of an appfile.
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct Launch {
    /// In the order of their ranks. Never empty.
    parts: Vec<AppContext>,
    ranks: Option<usize>,
    hosts: Option<Hosts>,
    launch_with: Option<String>,
    variables: Vec<Variable>,
    bind: Bind,
    keep_going: bool,
    tag_output: bool,
    meant_for_one_host: bool,
    timeout: Option<Duration>,
    /// Of a launch from inside a test, which leaves the process's signals and streams alone.
    transcript: Option<Transcript>,
}

/// Consecutive ranks that run the same command. Unset fields come from the launch.
#[derive(Clone, Debug, Default, PartialEq)]
struct AppContext {
    program: OsString,
    args: Vec<OsString>,
    ranks: Option<usize>,
    hosts: Option<Hosts>,
    variables: Vec<Variable>,
    directory: Option<PathBuf>,
}

/// A name, and a value unless the launcher's own is to be passed on.
type Variable = (OsString, Option<OsString>);

impl Launch {
    /// One rank of `program` on this host, until told otherwise.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self::of(vec![AppContext {
            program: program.into(),
            ..AppContext::default()
        }])
    }

    /// The ranks that an appfile lists, in its order. Each line is
    /// `[-np N] [-host LIST] [-x VAR[=VALUE]] [-wdir DIR] PROGRAM [ARGS]`, quoted as for a shell.
    /// Lines without `-host` take the next slots of [`hosts`](Self::hosts), or else run here.
    pub fn from_appfile(path: impl AsRef<Path>) -> Result<Self> {
        text_file::read(path.as_ref(), appfile::parse).map(Self::of)
    }

    fn of(parts: Vec<AppContext>) -> Self {
        Self {
            parts,
            ranks: None,
            hosts: None,
            launch_with: None,
            variables: Vec::new(),
            bind: Bind::default(),
            keep_going: false,
            tag_output: false,
            meant_for_one_host: false,
            timeout: None,
            transcript: None,
        }
    }

    /// Adds arguments for every rank. They reach every host unchanged.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let args: Vec<_> = args.into_iter().map(Into::into).collect();
        for part in &mut self.parts {
            part.args.extend_from_slice(&args);
        }
        self
    }

    /// How many ranks to start. The default is one for each slot of the hosts.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.ranks = Some(ranks);
        self
    }

    /// Where to start them. Other hosts need this executable at the same path, and its `main`
    /// must call [`serve_if_agent`].
    pub fn hosts(mut self, hosts: Hosts) -> Self {
        self.hosts = Some(hosts);
        self
    }

    /// The command that runs a program on a host, with `{host}` for its name. The default is
    /// `ssh {host}` for every host but this one.
    pub fn launch_with(mut self, template: impl Into<String>) -> Self {
        self.launch_with = Some(template.into());
        self
    }

    /// Sets a variable for every rank.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), Some(value.into())));
        self
    }

    /// Passes one of this process's variables to other hosts, as `FARSIDE_*`, `FI_*` and
    /// `LD_LIBRARY_PATH` always are.
    pub fn pass_env(mut self, name: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), None));
        self
    }

    /// How to bind ranks to cores.
    pub fn bind(mut self, bind: Bind) -> Self {
        self.bind = bind;
        self
    }

    /// Lets the other ranks run on after one has failed.
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.keep_going = keep_going;
        self
    }

    /// Starts each line of output with its rank, as in `[3] `.
    pub fn tag_output(mut self, tag_output: bool) -> Self {
        self.tag_output = tag_output;
        self
    }

    /// Ends the job after this long, as SIGTERM would, once standard error has been told what each
    /// rank waits for. [`Outcome::exit_code`] is then 124.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Runs the job to its end, and leaves no process behind. Meanwhile the ranks' output goes to
    /// this process's, its input goes to rank 0, and SIGINT, SIGTERM and SIGHUP go to every rank
    /// and end the job. SIGUSR1 and SIGUSR2 go to the processes that handle them, and SIGQUIT prints
    /// what each rank waits for.
    ///
    /// # Errors
    ///
    /// A rank's failure is not an error, but part of the [`Outcome`]. [`Error::Setting`] means
    /// that the launch is wrong as given, such as a missing program; other errors, that a host
    /// could not be reached or the output could not be written.
    pub fn run(&self) -> Result<Outcome> {
        let placement = placement::Placement::of(self)?;
        driver::run(self, &placement, std::sync::mpsc::channel(), None)
    }

    /// Starts the job with every rank's standard input and output connected to the caller, which so has
    /// a channel to the ranks that does not depend on the job's network. Signals and standard error are
    /// as for [`run`](Self::run).
    ///
    /// A host that cannot be launched on is no error: its ranks end at once, and the others start.
    pub fn spawn_piped(&self) -> Result<PipedJob> {
        PipedJob::spawn(self)
    }
}

/// Runs a launch from inside a test, and interrupts it at the deadline. Returns how each rank ended
/// and the ranks' tagged output too.
pub fn run_for_test(launch: Launch, deadline: Duration) -> Result<(Outcome, Vec<Ending>, Vec<u8>)> {
    let transcript = Transcript::default();
    let mut launch = launch.bind(Bind::None).tag_output(true).timeout(deadline);
    launch.meant_for_one_host = true;
    launch.transcript = Some(transcript.clone());
    let outcome = launch.run()?;
    let endings = outcome.endings.clone();
    Ok((outcome, endings, locked(&transcript).clone()))
}

/// If `FARSIDE_RANKS` asks for several ranks, runs that many copies of this program and exits
/// with the job's status: there is no job for this process to return to.
pub fn become_launcher_if_asked() -> Result<()> {
    let Some(text) = env::var_os(RANKS_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(());
    };
    let ranks = text.to_str().and_then(|text| text.trim().parse().ok());
    let why = || format!("{RANKS_VARIABLE} is {text:?}, not a number of ranks");
    let ranks = ranks.ok_or_else(|| Error::Setting(why()))?;
    if ranks == 1 {
        return Ok(());
    }
    let program = env::current_exe().map_err(error::system("find this program's file"))?;
    let args = env::args_os().skip(1);
    let mut launch = Launch::new(program).args(args).ranks(ranks);
    launch.meant_for_one_host = true;
    let bind = env::var("FARSIDE_BIND").unwrap_or_default();
    if !bind.trim().is_empty() {
        let refusal = |cause| Error::Setting(format!("FARSIDE_BIND: {cause}"));
        launch.bind = bind.parse().map_err(refusal)?;
    }
    let outcome = launch.run()?;
    if let Some(failure) = outcome.failure() {
        let _ = writeln!(io::stderr(), "farside: {failure}");
    }
    std::process::exit(outcome.exit_code().into())
}

fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().name(format!("launch-{name}"));
    builder.stack_size(256 << 10).spawn(work).map(drop)
}

fn start_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    spawn_thread(name, work).map_err(error::system("start a thread"))
}
