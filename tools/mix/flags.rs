//! The command line. `run` has the defaults of Blink's `runner.py`, and `suite` those of `run.sh`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum, builder::RangedU64ValueParser};
use harness::{document::VERSION, launch_flags::LaunchFlags, output::Outputs};

use crate::{
    NAME,
    allocation::{AllocationMode, NodeSplit},
    input::{mix::parse_seconds, nodes::MAX_PPN},
    setup::Limits,
};

const EXAMPLES: &str = "Examples:
  fabric-mix demo
  fabric-mix suite my-suite nodes.txt -am l,i -sp 50:50 --baseline --html mix.html
  fabric-mix run my-mix auto -n 16 -am r -as 25:75 -ro +file
  fabric-mix report data --html mix.html";

const MODES: &str = "Modes:
  l   linear: each application gets a block of nodes, in the file's order
  i   interleaved: nodes are dealt to the applications in turn
  r   random: the nodes are shuffled once, and then shared as for l
  +r  random, and shuffled again before every run
  c   columns: each application gets a column of the node file, whatever -n and the split are";

/// Measure how applications that share a network disturb each other
#[derive(Parser)]
#[command(name = NAME, version = VERSION, after_help = EXAMPLES, arg_required_else_help = false)]
pub struct Flags {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Repeat one mix until its statistics settle
    #[command(mut_arg("input", |arg| arg.value_name("MIX").help("A mix file")))]
    Run(Box<Measure>),
    /// Do the same for each mix of a suite, in each allocation mode and split
    #[command(mut_arg("input", |arg| arg.value_name("SUITE").help("A file with a mix a line")))]
    Suite(Box<Measure>),
    /// Summarise every case in a data folder, also those that Blink ran
    Report(Report),
    /// Run an example suite on this host, and leave its files and plots in ./mix-demo
    Demo {
        /// Any flags of `suite`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
}

#[derive(Args)]
pub struct Report {
    /// The data folder
    #[arg(default_value = "data")]
    pub data: PathBuf,
    /// Intervals have confidence 1 - ALPHA
    #[arg(short, long, default_value = "0.05", value_parser = parse_alpha)]
    pub alpha: f64,
    #[command(flatten)]
    pub outputs: Outputs,
}

#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = MODES,
    // The common flags count ranks and list hosts; here NODES and -n do both.
    mut_arg("ranks", |arg| arg.long("numnodes").help_heading(None)
        .help("How many nodes to share out [default: all]")),
    mut_arg("hosts", |arg| arg.hide(true)),
    mut_arg("hostfile", |arg| arg.hide(true)),
)]
pub struct Measure {
    #[arg(index = 1)]
    pub input: PathBuf,
    /// A node file; `auto` for Slurm's allocation; or `local` for -n nodes on this host
    #[arg(index = 2)]
    pub nodes: PathBuf,
    /// (-am) A list of ways to share the nodes out: see the modes below [run: l; suite: l,r,i]
    #[arg(
        long,
        alias = "allocation_modes",
        value_name = "MODES",
        action = ArgAction::Set,
        value_delimiter = ','
    )]
    pub allocationmode: Option<Vec<AllocationMode>>,
    /// (-as, -sp) Each application's percentage of the nodes, or e for equal shares; a list such as 20:80,50:50 gives a case for each [run: e; suite: 20:80,50:50,80:20]
    #[arg(long, alias = "splits", value_name = "SPLITS", action = ArgAction::Set, value_delimiter = ',')]
    pub allocationsplit: Option<Vec<NodeSplit>>,
    /// Processes for each node
    #[arg(short, long, default_value = "1", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_PPN as u64))]
    pub ppn: usize,
    /// Seeds the shuffles of the modes r and +r
    #[arg(short, long, default_value = "1")]
    pub seed: u64,
    /// (-rm) Replace text in each line's args
    #[arg(
        long = "replace_mix_args",
        value_name = "OLD:NEW,...",
        allow_hyphen_values = true
    )]
    replace_mix_args: Option<String>,
    /// Also run each victim alone on its nodes, which gives its slowdown
    #[arg(long)]
    pub baseline: bool,
    /// Run our pattern even where a Python wrapper of its name exists
    #[arg(long)]
    pub builtin: bool,
    /// A TOML profile, or local, ssh, slurm or mpirun [default: what fits the nodes]
    #[arg(long, value_name = "PROFILE")]
    pub system: Option<PathBuf>,
    /// Print each case's allocation, schedule and commands, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Begin again where the same command was interrupted, and do not resume
    #[arg(long)]
    pub restart: bool,
    #[command(flatten)]
    repetition: Repetition,
    /// The folder of results
    #[arg(
        short,
        long,
        default_value = "./data",
        value_name = "DIR",
        help_heading = "Results"
    )]
    pub datapath: PathBuf,
    /// (-of) The format of each case's samples
    #[arg(long, default_value = "csv", value_name = "csv", value_parser = parse_format, help_heading = "Results")]
    outformat: String,
    /// (-ro) Where the log goes: file is each case's run_log, and +file is that and stdout
    #[arg(
        long,
        default_value = "stdout",
        value_name = "WHERE",
        ignore_case = true,
        help_heading = "Results"
    )]
    pub runtimeout: LogTo,
    /// A label to store with the results
    #[arg(
        short,
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        help_heading = "Results"
    )]
    pub extrainfo: Option<String>,
    #[command(flatten)]
    pub outputs: Outputs,
    #[command(flatten)]
    pub launch: LaunchFlags,
    /// Let ranks of a built-in pattern on one host use shared memory
    #[arg(long)]
    pub shm: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Repetition")]
struct Repetition {
    /// (-mn) The fewest runs of a case [run: 10; suite: 1]
    #[arg(long, value_name = "N")]
    minruns: Option<usize>,
    /// (-mx) The most runs of a case [run: 1000; suite: 10]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    maxruns: Option<usize>,
    /// For all runs of a case [run: 100; suite: 600]
    #[arg(short, long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<f64>,
    /// Intervals have confidence 1 - ALPHA
    #[arg(short, long, default_value = "0.05", value_parser = parse_alpha)]
    alpha: f64,
    /// A metric has converged once its interval is narrower than BETA times its mean
    #[arg(short, long, default_value = "0.05", value_parser = parse_beta)]
    beta: f64,
    /// (-ca) Wait for every metric to converge, not only the goals
    #[arg(long)]
    convergeall: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogTo {
    Stdout,
    None,
    File,
    #[value(name = "+file")]
    Both,
}

impl Measure {
    pub fn limits(&self, is_suite: bool) -> Limits {
        let given = &self.repetition;
        let (min_runs, max_runs, timeout_s) = if is_suite {
            (1, 10, 600.0)
        } else {
            (10, 1000, 100.0)
        };
        Limits {
            min_runs: given.minruns.unwrap_or(min_runs),
            max_runs: given.maxruns.unwrap_or(max_runs),
            timeout_s: given.timeout.unwrap_or(timeout_s),
            alpha: given.alpha,
            beta: given.beta,
            converge_all: given.convergeall,
        }
    }

    pub fn substitutions(&self) -> Result<Vec<(String, String)>> {
        let pairs = self
            .replace_mix_args
            .iter()
            .flat_map(|text| text.split(','));
        let substitution = |pair: &str| {
            let sides = pair
                .split_once(':')
                .filter(|(old, _)| !old.trim().is_empty());
            let (old, new) = sides.with_context(|| format!("-rm: {pair:?} is not OLD:NEW"))?;
            Ok((old.trim().to_owned(), new.trim().to_owned()))
        };
        pairs
            .filter(|pair| !pair.trim().is_empty())
            .map(substitution)
            .collect()
    }

    /// The variables through which the common flags reach every application.
    pub fn variables(&self) -> Result<Vec<(String, String)>> {
        let launch = &self.launch;
        if launch.hosts.is_some() || launch.hostfile.is_some() {
            bail!("hosts are named by the NODES argument, not by --hosts or --hostfile");
        }
        let more = [
            ("FARSIDE_SHM", self.shm.then(|| "1".into())),
            ("FARSIDE_BIND", launch.bind.map(|bind| bind.to_string())),
        ];
        let settings = launch.settings().into_iter().chain(more);
        let settings = settings.filter_map(|(name, value)| Some(Ok((name.to_owned(), value?))));
        let passed = launch
            .variables
            .iter()
            .map(|text| match text.split_once('=') {
                Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
                None => Ok((
                    text.clone(),
                    std::env::var(text).with_context(|| format!("-x {text}"))?,
                )),
            });
        passed.chain(settings).collect()
    }
}

fn parse_alpha(text: &str) -> Result<f64> {
    let alpha = text
        .trim()
        .parse()
        .ok()
        .filter(|alpha| (1e-6..1.0).contains(alpha));
    alpha.context("it must be at least 0.000001, and below 1")
}

fn parse_beta(text: &str) -> Result<f64> {
    let beta = text
        .trim()
        .parse()
        .ok()
        .filter(|beta| (0.0..f64::INFINITY).contains(beta));
    beta.context("it must be a fraction of the mean, such as 0.05")
}

fn parse_format(text: &str) -> Result<String> {
    let is_csv = text.trim().eq_ignore_ascii_case("csv");
    ensure!(
        is_csv,
        "samples are written as csv; --json, --csv and --html give summaries"
    );
    Ok("csv".into())
}
