//! Any program, through a TOML wrapper.

use std::{
    collections::BTreeMap,
    path::{self, Path},
};

use anyhow::{Context, Result, ensure};
use regex_lite::{Captures, Regex};
use serde::Deserialize;

use super::{
    About, AppKind, Application, Invocation, Reading,
    reader::{LinePattern, Reader},
};
use crate::{
    input::{Words, file_stem, keyword, mix::Line, profile::variables, read_toml, split_words},
    process::{Output, StopSignal},
};

const ARGS: &str = "{args}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrapperFile {
    name: Option<String>,
    command: Words,
    mpi: Option<bool>,
    ready: Option<LinePattern>,
    #[serde(default, deserialize_with = "keyword")]
    stop_signal: StopSignal,
    size_flag: Option<String>,
    #[serde(default, deserialize_with = "variables")]
    env: BTreeMap<String, String>,
    #[serde(default)]
    metric: Vec<Reader>,
}

pub struct Program {
    about: About,
    file: WrapperFile,
    directory: String,
    args: Vec<String>,
    ppn: usize,
    collect: bool,
}

impl Program {
    pub fn open(path: &Path, line: &Line, ppn: usize) -> Result<Self> {
        let mut file: WrapperFile = read_toml(path)?;
        let (shown, command) = (path.display(), &mut file.command.0);
        let has_program = command.first().is_some_and(|program| program != ARGS);
        ensure!(has_program, "{shown}: `command` names no program");
        ensure!(
            !line.collect || !file.metric.is_empty(),
            "it is collected, but {shown} has no [[metric]]"
        );
        if !command.iter().any(|word| word.contains(ARGS)) {
            command.push(ARGS.into());
        }
        let args = split_words(&line.args)?;
        let about = About {
            kind: AppKind::Toml,
            name: file.name.clone().unwrap_or_else(|| file_stem(path)),
            bytes: file
                .size_flag
                .as_ref()
                .and_then(|flag| size_after(flag, &args)),
            bytes_per_sample: None,
            idle: false,
            metrics: file.metric.iter().map(Reader::metric).collect(),
        };
        let path = path::absolute(path)?;
        Ok(Self {
            about,
            file,
            directory: path.parent().unwrap_or(&path).display().to_string(),
            args,
            ppn,
            collect: line.collect,
        })
    }
}

pub fn size_after(flag: &str, args: &[String]) -> Option<u64> {
    let mut words = args.iter().flat_map(|word| word.split('='));
    words.find(|word| *word == flag)?;
    let bytes = harness::units::parse_size(words.next()?);
    bytes.ok().map(|bytes| bytes as u64)
}

impl Application for Program {
    fn about(&self) -> &About {
        &self.about
    }

    fn prepare(&mut self, hosts: &[String]) -> Result<Option<Invocation>> {
        self.file.metric.iter_mut().for_each(Reader::begin_run);
        let placeholder = Regex::new(r"\{(args|dir|hosts|nodes|ranks)\}")?;
        // Inside a longer word, such as a script for `sh -c`, the arguments stay quoted.
        let quoted_args = shlex::try_join(self.args.iter().map(String::as_str))?;
        let value = |found: &Captures| match &found[1] {
            "args" => quoted_args.clone(),
            "dir" => self.directory.clone(),
            "hosts" => hosts.join(","),
            "nodes" => hosts.len().to_string(),
            _ => (hosts.len() * self.ppn).to_string(),
        };
        let words = self
            .file
            .command
            .0
            .iter()
            .flat_map(|word| match word.as_str() {
                ARGS => self.args.clone(),
                _ => vec![placeholder.replace_all(word, value).into_owned()],
            });
        Ok(Some(Invocation {
            words: words.collect(),
            env: self.file.env.clone(),
            mpi: self.file.mpi,
            is_builtin: false,
            ready: self.file.ready.as_ref().map(|pattern| pattern.0.clone()),
            stop_signal: self.file.stop_signal,
        }))
    }

    fn finish(&mut self, output: &Output) -> Result<Reading> {
        let readers = self.file.metric.iter().filter(|_| self.collect);
        let samples = readers.map(|reader| {
            let name = reader.metric().name;
            reader
                .read(output)
                .with_context(|| format!("metric {name}"))
        });
        let samples = samples.collect::<Result<_>>()?;
        Ok(Reading {
            samples,
            meta: None,
        })
    }
}
