//! The patterns of `fabric-traffic`.

use std::{
    process::{Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::{About, AppKind, AppMetric, Application, Invocation, LostOutput, Reading};
use crate::{
    input::{
        mix::{End, Line},
        split_words,
    },
    launcher::sibling,
    process::{Output, StopSignal},
};

const TRAFFIC: &str = "fabric-traffic";
/// Its flags that would contradict the allocation, or take the results elsewhere. So would
/// `-H`, whose value may be in the same word.
const OWN_FLAGS: &str = "n np ranks host hosts hostfile machinefile launch-with json csv html";

/// Blink's name and unit for a metric, and its field in our rows. The first is the goal.
type BlinkMetric = (&'static str, &'static str, &'static str);

const DURATIONS: &[BlinkMetric] = &[
    ("Avg-Duration", "s", "mean_s"),
    ("Min-Duration", "s", "min_s"),
    ("Max-Duration", "s", "max_s"),
    ("Median-Duration", "s", "median_s"),
    ("MainRank-Duration", "s", "main_s"),
];
const PING_PONG: &[BlinkMetric] = &[
    ("MainRank-Duration", "s", "main_s"),
    ("MainRank-Bandwidth", "Gb/s", "gbit_per_s"),
];

#[derive(Deserialize)]
struct Description {
    pattern: String,
    bytes: Option<u64>,
    bytes_per_sample: Option<f64>,
    sizes: Option<Vec<u64>>,
    endless: bool,
    idle: bool,
    ping_pong: bool,
}

pub struct Builtin {
    about: About,
    args: Vec<String>,
    columns: &'static [BlinkMetric],
    is_measured: bool,
}

/// The readable name of the pattern that has this name, or this name in Blink.
pub fn pattern_named(name: &str) -> Result<Option<String>> {
    static LIST: OnceLock<String> = OnceLock::new();
    let list = match LIST.get() {
        Some(list) => list,
        None => ask(&["--list".into()]).map(|list| LIST.get_or_init(|| list))?,
    };
    let mut patterns = list.lines().map(str::split_whitespace);
    let found = patterns.find(|names| {
        names
            .clone()
            .take(2)
            .any(|it| it.eq_ignore_ascii_case(name))
    });
    Ok(found.and_then(|mut names| names.next()).map(str::to_owned))
}

fn ask(args: &[String]) -> Result<String> {
    let output = Command::new(sibling(TRAFFIC)?)
        .args(args)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot start {TRAFFIC}"))?;
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn describe(name: &str, args: &[String], ranks: usize) -> Result<Description> {
    let question = ["--describe".into(), "-n".into(), ranks.to_string()];
    let answer = ask(&[&[name.to_owned()], args, &question].concat())?;
    serde_json::from_str(&answer)
        .with_context(|| format!("{:?} does not describe a run of {name}", args.join(" ")))
}

/// What a sample moves, if `name` and `args` are those of a pattern.
pub fn bytes_per_sample(name: &str, args: &str, ranks: usize) -> Option<f64> {
    let pattern = pattern_named(name).ok()??;
    let description = describe(&pattern, &split_words(args).ok()?, ranks).ok()?;
    description.bytes_per_sample
}

impl Builtin {
    pub fn open(name: &str, line: &Line, ranks: usize) -> Result<Self> {
        let mut args = split_words(&line.args)?;
        let mut flags = args.iter().filter_map(|word| word.split('=').next());
        let is_own =
            |name: &str| OWN_FLAGS.split(' ').any(|own| own == name) || name.starts_with('H');
        if let Some(flag) =
            flags.find(|it| it.starts_with('-') && is_own(it.trim_start_matches('-')))
        {
            bail!("{flag} is not for a mix's line, since fabric-mix sets ranks and results");
        }
        let description = describe(name, &args, ranks)?;
        ensure!(
            description.sizes.is_none(),
            "a mix's line takes one size, since the samples of a sweep would be pooled"
        );
        args.insert(0, name.to_owned());
        ensure!(
            !description.endless || description.idle || line.end != End::Exit,
            "{name} is told to run for ever, so its end must be `f` or a time"
        );
        let columns = match description {
            Description { idle: true, .. } => &[],
            Description {
                ping_pong: true, ..
            } => PING_PONG,
            _ => DURATIONS,
        };
        let metrics = columns
            .iter()
            .enumerate()
            .map(|(index, &(name, unit, _))| AppMetric {
                name: name.into(),
                unit: unit.into(),
                goal: index == 0,
            });
        let is_measured = line.collect && !description.idle;
        if is_measured {
            args.extend(["--json".into(), "-".into()]);
        }
        let about = About {
            kind: AppKind::Builtin,
            name: description.pattern,
            bytes: description.bytes,
            bytes_per_sample: description.bytes_per_sample,
            idle: description.idle,
            metrics: metrics.collect(),
        };
        Ok(Self {
            about,
            args,
            columns,
            is_measured,
        })
    }
}

impl Application for Builtin {
    fn about(&self) -> &About {
        &self.about
    }

    fn prepare(&mut self, _hosts: &[String]) -> Result<Option<Invocation>> {
        Ok(Some(Invocation {
            words: [&[sibling(TRAFFIC)?], &self.args[..]].concat(),
            mpi: Some(false),
            is_builtin: true,
            ready: Some(Regex::new(&format!("{TRAFFIC}: sending"))?),
            stop_signal: StopSignal::Usr1,
            ..Invocation::default()
        }))
    }

    fn finish(&mut self, output: &Output) -> Result<Reading> {
        if !self.is_measured {
            return Ok(Reading::default());
        }
        // A site's launcher may print lines of its own around the result.
        let start = output.stdout.find("{\n").context("it printed no result")?;
        let mut values = serde_json::Deserializer::from_str(&output.stdout[start..]).into_iter();
        let result = values.next().context("it printed no result")?;
        let mut result: Value = result.context(LostOutput)?;
        let rows = result["rows"]
            .as_array()
            .context("its result has no rows")?;
        let column = |&(_, _, field): &BlinkMetric| {
            rows.iter().filter_map(|row| row[field].as_f64()).collect()
        };
        Ok(Reading {
            samples: self.columns.iter().map(column).collect(),
            meta: Some(result["meta"].take()),
        })
    }
}
