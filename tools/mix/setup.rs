//! What a case is: applications, their nodes, and when to stop repeating them.

use harness::units::format_size;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    app::{About, AppKind, AppMetric},
    input::mix::{End, Line},
};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub min_runs: usize,
    pub max_runs: usize,
    pub timeout_s: f64,
    pub alpha: f64,
    pub beta: f64,
    pub converge_all: bool,
}

/// One mix in one allocation mode and split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub mix: String,
    /// Whether this is only a victim of the mix, as `--baseline` runs it.
    pub is_baseline: bool,
    pub system: String,
    pub nodes: usize,
    pub ppn: usize,
    pub allocation: String,
    pub split: String,
    pub seed: u64,
    pub extra: String,
    pub limits: Limits,
    pub apps: Vec<App>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct App {
    #[serde(flatten)]
    pub line: Line,
    #[serde(flatten)]
    pub about: About,
    /// Its nodes in the first run.
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It is measured, and not just run for as long as the others.
    Victim,
    Aggressor,
    /// A program that is waited for but not measured, such as a victim's server.
    Companion,
}

impl App {
    pub fn role(&self) -> Role {
        match (self.line.collect, self.line.end) {
            (_, End::WithOthers) => Role::Aggressor,
            (true, _) => Role::Victim,
            (false, End::Exit) if self.about.kind != AppKind::Builtin => Role::Companion,
            (false, _) => Role::Aggressor,
        }
    }

    /// The metrics that have a column in the results.
    pub fn collected(&self) -> &[AppMetric] {
        if self.line.collect {
            &self.about.metrics
        } else {
            &[]
        }
    }

    /// Its name and the size of its messages.
    pub fn label(&self) -> String {
        match self.about.bytes.filter(|_| !self.about.idle) {
            Some(bytes) => format!("{} {}", self.about.name, format_size(bytes as usize)),
            None => self.about.name.clone(),
        }
    }
}

impl Setup {
    /// The name of each column of samples, as Blink spells it, and its metric.
    pub fn columns(&self) -> impl Iterator<Item = (String, &AppMetric)> {
        self.apps.iter().enumerate().flat_map(|(id, app)| {
            let metrics = app.collected().iter();
            metrics.map(move |metric| (format!("{id}_{}_{}", metric.name, metric.unit), metric))
        })
    }

    /// The applications that may disturb this one.
    pub fn beside(&self, id: usize) -> impl Iterator<Item = &App> {
        let apps = self.apps.iter().enumerate();
        let others = apps.filter(move |(other, app)| *other != id && app.role() != Role::Companion);
        others.map(|(_, app)| app)
    }

    /// Equal for two measurements that differ only in what ran beside them.
    pub fn baseline_key(&self, id: usize) -> String {
        let App { line, about, hosts } = &self.apps[id];
        let program = if about.kind == AppKind::Builtin {
            &about.name
        } else {
            &line.wrapper
        };
        let args: Vec<_> = line.args.split_whitespace().collect();
        let case = json!([
            self.system,
            self.extra,
            self.nodes,
            self.ppn,
            self.allocation,
            self.split
        ]);
        json!([case, program, args, hosts]).to_string()
    }

    pub fn title(&self) -> String {
        let alone = if self.is_baseline {
            " (the victim alone)"
        } else {
            ""
        };
        let Self {
            mix,
            nodes,
            allocation,
            split,
            ..
        } = self;
        format!("{mix}{alone}, {nodes} nodes, mode {allocation}, split {split}")
    }
}
