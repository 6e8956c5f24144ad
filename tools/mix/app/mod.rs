//! The three kinds of application: a built-in pattern, a TOML wrapper, a Blink Python wrapper.

mod builtin;
mod program;
mod python;
mod reader;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{builtin::bytes_per_sample, program::size_after};
use crate::{
    input::{candidates, file_stem, mix::Line, profile::Profile},
    process::{Output, StopSignal},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppKind {
    Builtin,
    Toml,
    Python,
}

/// What a line of a mix turned out to be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub kind: AppKind,
    pub name: String,
    /// The size of its messages.
    pub bytes: Option<u64>,
    /// What one sample moves, from which its time gives a bandwidth.
    pub bytes_per_sample: Option<f64>,
    /// It sends nothing, and so stands for a quiet network.
    pub idle: bool,
    pub metrics: Vec<AppMetric>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppMetric {
    pub name: String,
    pub unit: String,
    /// Whether runs are repeated until it settles.
    pub goal: bool,
}

impl About {
    /// The index of the metric that reports show: as in Blink's plots, the slowest rank's time.
    pub fn headline(&self) -> Option<usize> {
        let first = |wanted: fn(&AppMetric) -> bool| self.metrics.iter().position(wanted);
        first(|metric| metric.name == "Max-Duration")
            .or_else(|| first(|metric| metric.goal))
            .or_else(|| first(|_| true))
    }
}

/// What each rank of an application runs.
#[derive(Default)]
pub struct Invocation {
    /// Never empty.
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Whether it needs MPI's own launcher; `None` leaves that to what the program links.
    pub mpi: Option<bool>,
    pub is_builtin: bool,
    /// A line of output which says that it is under way.
    pub ready: Option<Regex>,
    /// What makes it print its results and end.
    pub stop_signal: StopSignal,
}

/// What one run of an application measured.
#[derive(Default)]
pub struct Reading {
    /// A list of samples for each metric.
    pub samples: Vec<Vec<f64>>,
    /// A built-in pattern's account of the network that it used.
    pub meta: Option<Value>,
}

/// An application succeeded, but its whole result did not come through its launcher. Open MPI's
/// has been seen to lose the end of a long output.
#[derive(Debug)]
pub struct LostOutput;

impl fmt::Display for LostOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its result is cut short or damaged")
    }
}

/// An application for the length of one case.
pub trait Application {
    fn about(&self) -> &About;

    /// What to start on `hosts` for the next run; `None` if there is nothing to start.
    fn prepare(&mut self, hosts: &[String]) -> Result<Option<Invocation>>;

    /// Takes the output of a run, and measures it if the application is collected.
    fn finish(&mut self, output: &Output) -> Result<Reading>;
}

/// Which application a line names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Builtin(String),
    Toml(PathBuf),
    Python(PathBuf),
}

impl Source {
    /// A file wins over the built-in pattern of its name, unless `prefer_builtin` is set.
    pub fn find(wrapper: &str, mix: &Path, prefer_builtin: bool) -> Result<Self> {
        let path = Path::new(wrapper);
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let file = candidates(wrapper, mix)
            .into_iter()
            .find(|path| path.is_file());
        if extension == "toml" {
            let file = file.with_context(|| format!("there is no file {wrapper}"))?;
            return Ok(Self::Toml(file));
        }
        let is_python = extension == "py";
        let name = if is_python {
            file_stem(path)
        } else {
            wrapper.to_owned()
        };
        if (file.is_none() || prefer_builtin || !is_python)
            && let Some(pattern) = builtin::pattern_named(&name)?
        {
            return Ok(Self::Builtin(pattern));
        }
        match file {
            Some(file) if is_python => Ok(Self::Python(file)),
            Some(_) => bail!("{wrapper} is not a wrapper; a program needs a .toml or .py one"),
            None => bail!(
                "there is no file {wrapper}, and no built-in pattern {name}; \
                 `fabric-traffic --list` names them"
            ),
        }
    }

    /// Adds the way out, if a Python wrapper cannot run and a built-in pattern could.
    pub fn with_advice(&self, cause: Error) -> Error {
        match self {
            Self::Python(path)
                if matches!(builtin::pattern_named(&file_stem(path)), Ok(Some(_))) =>
            {
                anyhow!("{cause:#}; --builtin runs Farside's own pattern instead")
            }
            _ => cause,
        }
    }

    pub fn open(
        &self,
        line: &Line,
        id: usize,
        hosts: &[String],
        ppn: usize,
        profile: &Profile,
    ) -> Result<Box<dyn Application>> {
        let application: Box<dyn Application> = match self {
            Self::Builtin(name) => Box::new(builtin::Builtin::open(name, line, hosts.len() * ppn)?),
            Self::Toml(path) => Box::new(program::Program::open(path, line, ppn)?),
            Self::Python(path) => {
                Box::new(python::Wrapper::open(path, line, id, hosts, ppn, profile)?)
            }
        };
        let metrics = &application.about().metrics;
        for (index, AppMetric { name, unit, .. }) in metrics.iter().enumerate() {
            let mut earlier = metrics[..index].iter();
            let is_new = !earlier.any(|other| other.name == *name && other.unit == *unit);
            ensure!(is_new, "{} has the metric {name} twice", line.wrapper);
        }
        Ok(application)
    }
}
