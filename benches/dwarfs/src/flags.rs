//! The command line. Names with underscores are Dwarf Mine's.

use std::{path::PathBuf, time::Duration};

use clap::{ValueEnum, value_parser};
use harness::{CommonFlags, document::VERSION, units::parse_duration};
use serde::{Deserialize, Serialize};

use crate::{NAME, category::Category};

const AFTER_HELP: &str =
    "Names with underscores may have dashes instead: --left-rows, -c quadratic-sieve.

Subcommands:
  fabric-dwarfs matrixtool --help   Make, convert and check matrix files
  fabric-dwarfs perft DEPTH         Count Othello's game tree

Examples:
  fabric-dwarfs --left_rows 2048 --common_rows_columns 2048 --right_columns 2048 --ranks 2 --shm
  fabric-dwarfs -c quadratic_sieve -i number -o factors -w 0 -n 1
  fabric-dwarfs -c montecarlo_tree_search --montecarlo_trials 1000000 --html run.html";

/// Rates every CPU and GPU, shares one problem among them by speed, and times the whole.
#[derive(Debug, clap::Parser)]
#[command(name = NAME, version = VERSION, after_help = AFTER_HELP)]
#[command(mut_arg("ranks", |ranks| ranks.short(None)))]
pub struct Flags {
    #[command(flatten)]
    pub plan: SolvePlan,
    /// The problem [default: a generated one]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Where to write the answer; - is standard output, and the times then go to standard error
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Append each repeat's time to a file, in microseconds
    #[arg(long = "time_output", alias = "time-output", value_name = "FILE")]
    pub time_output: Option<PathBuf>,
    /// Print nothing but errors
    #[arg(short, long)]
    pub quiet: bool,
    /// Print every worker's times after every repeat
    #[arg(short, long)]
    pub verbose: bool,
    /// Dwarf Mine's only way of cutting up matrix_online. It is accepted and has no effect.
    #[arg(short, long, hide = true, value_parser = ["row-wise"])]
    scheduling: Option<String>,
    /// Accepted, with no effect.
    #[arg(
        long = "mpi_thread_multiple",
        alias = "mpi-thread-multiple",
        hide = true
    )]
    mpi_thread_multiple: bool,
    #[command(flatten)]
    pub processors: Processors,
    #[command(flatten)]
    pub sizes: ProblemSizes,
    #[command(flatten, next_help_heading = "Run")]
    pub common: CommonFlags,
}

/// What all ranks do together. Where their flags differ, rank 0's count.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct SolvePlan {
    /// Which problem to solve
    #[arg(short, long, value_enum, ignore_case = true, default_value = "matrix")]
    pub category: Category,
    /// Solves before the timed ones
    #[arg(short = 'w', long, value_name = "N", default_value_t = 1)]
    pub numwarmups: u32,
    /// Timed solves, not ranks: those are set by --ranks [default: 3]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub numiter: Option<u32>,
    /// How to share the work at first
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        default_value = "rated",
        conflicts_with = "import_configuration"
    )]
    pub split: FirstSplit,
    /// Keep to the first shares, even where they prove wrong
    #[arg(long)]
    pub no_rebalance: bool,
    /// How long to rate the workers, all at once
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = parse_rating_time)]
    #[serde(with = "seconds", rename = "rating_time_s")]
    pub rating_time: Duration,
    /// Write each worker's rated share of the work, its weight, to a file
    #[arg(
        long = "export_configuration",
        alias = "export-configuration",
        value_name = "FILE"
    )]
    pub export_configuration: Option<String>,
    /// Take the weights from a file: a line for each worker, which is a rank's CPU or a GPU
    #[arg(
        long = "import_configuration",
        alias = "import-configuration",
        value_name = "FILE"
    )]
    pub import_configuration: Option<String>,
    /// Rate the workers and solve nothing
    #[arg(
        long = "skip_benchmark",
        alias = "skip-benchmark",
        conflicts_with = "output"
    )]
    pub skip_benchmark: bool,
}

impl SolvePlan {
    pub fn timed_solves(&self) -> u32 {
        self.numiter.unwrap_or(3)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FirstSplit {
    /// By each worker's speed
    Rated,
    /// The same for each worker
    Equal,
}

/// What one rank computes with. Ranks may differ.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Processors")]
pub struct Processors {
    /// What this rank computes with: its cores (smp), a GPU (cuda) or all that it has (auto)
    #[arg(short, long, value_enum, ignore_case = true, default_value = "auto")]
    pub mode: ProcessorMode,
    /// The GPU to use, counted from 0 [default: a machine's GPUs are dealt to its ranks]
    #[arg(long, value_name = "N")]
    pub device: Option<usize>,
    /// CPU threads for each rank [default: OMP_NUM_THREADS, or one for each of its cores]
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    pub threads: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessorMode {
    /// Its CPU cores, and GPUs if there are any
    Auto,
    /// Its CPU cores
    Smp,
    /// One GPU
    Cuda,
}

/// The problem to generate when there is no input file.
#[derive(Debug, clap::Args, Serialize)]
#[command(next_help_heading = "Generated problems")]
pub struct ProblemSizes {
    /// Rows of the first matrix
    #[arg(
        long = "left_rows",
        alias = "left-rows",
        value_name = "N",
        default_value_t = 500
    )]
    pub left_rows: u64,
    /// Columns of the first matrix and rows of the second
    #[arg(
        long = "common_rows_columns",
        alias = "common-rows-columns",
        value_name = "N",
        default_value_t = 500
    )]
    pub common_rows_columns: u64,
    /// Columns of the second matrix
    #[arg(
        long = "right_columns",
        alias = "right-columns",
        value_name = "N",
        default_value_t = 500
    )]
    pub right_columns: u64,
    /// Othello playouts
    #[arg(
        long = "montecarlo_trials",
        alias = "montecarlo-trials",
        value_name = "N",
        default_value_t = 100
    )]
    pub montecarlo_trials: u64,
    /// Digits of one prime factor [default: 30 for the sieve, 15 for rho]
    #[arg(long = "left_digits", alias = "left-digits", value_name = "N")]
    pub left_digits: Option<u32>,
    /// Digits of the other, with the same default
    #[arg(long = "right_digits", alias = "right-digits", value_name = "N")]
    pub right_digits: Option<u32>,
    /// The seed of the generated problem [default: a fixed one]
    #[arg(long, value_name = "N", conflicts_with = "input")]
    pub seed: Option<u64>,
}

pub fn parse_threads(text: &str) -> Result<usize, String> {
    let threads = text
        .trim()
        .parse()
        .ok()
        .filter(|threads| (1..=4096).contains(threads));
    threads.ok_or_else(|| format!("{text:?} is not a number of threads from 1 to 4096"))
}

fn parse_rating_time(text: &str) -> Result<Duration, String> {
    let time = Some(parse_duration(text)?).filter(|time| time.as_secs() <= 3600);
    time.ok_or_else(|| "the limit is an hour".into())
}

mod seconds {
    use super::*;

    pub fn serialize<S: serde::Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        time.as_secs_f64().serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        f64::deserialize(from).map(Duration::from_secs_f64)
    }
}
