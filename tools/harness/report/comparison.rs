//! What got better or worse from one result to another, and what cannot be said.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    prose::{Block, Statement, Tone},
    text::{counted, figure, setting, some_of},
};
use crate::document::Meta;

/// The least ratio between two figures that counts as a change.
pub(super) const LEAST_CHANGE: f64 = 1.1;
const ON_TERMINAL: usize = 30;

/// A kind of figure.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub name: &'static str,
    pub unit: &'static str,
    pub more_is_better: bool,
}

impl Measure {
    pub const fn time(name: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            more_is_better: false,
        }
    }

    /// The logarithm of how many times better the second figure is.
    pub fn gain(self, [before, after]: [f64; 2]) -> f64 {
        let rise = (after / before).ln();
        if self.more_is_better { rise } else { -rise }
    }
}

/// How much a change is about. Wider ones are listed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    Wide,
    Single,
}

struct Change {
    extent: Extent,
    gain: f64,
    text: String,
}

pub(super) struct Comparison<'a> {
    labels: [&'a str; 2],
    metas: [&'a Meta; 2],
    compared: usize,
    changes: Vec<Change>,
    refusals: Vec<String>,
    /// The settings that the refusals name.
    refused: Vec<&'static str>,
    gaps: Vec<String>,
    notes: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub fn new(labels: [&'a str; 2], metas: [&'a Meta; 2]) -> Self {
        Self {
            labels,
            metas,
            compared: 0,
            changes: Vec::new(),
            refusals: Vec::new(),
            refused: Vec::new(),
            gaps: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.compared == 0
    }

    /// Whether the settings that give `figures` their meaning agree. If not, that is reported.
    pub fn requires(&mut self, figures: &str, settings: &[&'static str]) -> bool {
        let mut agree = true;
        for &name in settings {
            let values = self
                .metas
                .map(|meta| meta.settings.get(name).and_then(setting));
            if let [Some(before), Some(after)] = values {
                agree &= self.requires_same(figures, name, [before, after]);
            }
        }
        agree
    }

    /// [`requires`](Self::requires), for something that the caller has looked up.
    pub fn requires_same(
        &mut self,
        figures: &str,
        name: &'static str,
        values: [String; 2],
    ) -> bool {
        let ([first, second], [before, after]) = (self.labels, values);
        if before != after {
            self.refused.push(name);
            self.refusals.push(format!(
                "{figures}: {first} has {name}={before}, and {second} has {name}={after}."
            ));
        }
        before == after
    }

    /// The figures that both results have. The others are reported.
    pub fn shared<K: Ord, V>(
        &mut self,
        [before, mut after]: [BTreeMap<K, V>; 2],
        name: impl Fn(&K) -> String,
    ) -> Vec<(K, [V; 2])> {
        let (mut shared, mut only_before) = (Vec::new(), Vec::new());
        for (key, earlier) in before {
            match after.remove(&key) {
                Some(later) => shared.push((key, [earlier, later])),
                None => only_before.push(name(&key)),
            }
        }
        self.only_in([only_before, after.keys().map(name).collect()]);
        shared
    }

    /// Reports what each result has, and the other lacks.
    pub fn only_in(&mut self, names: [Vec<String>; 2]) {
        for (label, names) in self.labels.into_iter().zip(names) {
            if !names.is_empty() {
                self.gap(format!("Only {label} has {}.", some_of(&names, 8)));
            }
        }
    }

    pub fn gap(&mut self, sentence: String) {
        self.gaps.push(sentence);
    }

    pub fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }

    /// Compares a figure. True if it changed by a ratio of `least` or more, and so is listed.
    pub fn weigh(
        &mut self,
        extent: Extent,
        measure: Measure,
        values: [f64; 2],
        least: f64,
        subject: impl FnOnce() -> String,
    ) -> bool {
        let gain = measure.gain(values);
        self.compared += usize::from(gain.is_finite());
        let has_changed = gain.is_finite() && gain.abs() >= least.ln();
        if has_changed {
            let amount = match gain.abs().exp() {
                ratio @ 1.995.. => format!("{} times", figure(ratio)),
                _ => format!("{:.0}%", 100.0 * (values[1] / values[0] - 1.0).abs()),
            };
            let way = if gain > 0.0 { "better" } else { "worse" };
            let (Measure { name, unit, .. }, [before, after]) = (measure, values.map(figure));
            let text = format!(
                "{}: {name} {amount} {way}, {before} → {after} {unit}",
                subject()
            );
            self.changes.push(Change { extent, gain, text });
        }
        has_changed
    }

    /// Something began to work, or stopped.
    pub fn turned(&mut self, extent: Extent, works: bool, subject: String) {
        let (gain, text) = match works {
            true => (
                f64::INFINITY,
                format!("{subject}: failed before, and works now"),
            ),
            false => (
                f64::NEG_INFINITY,
                format!("{subject}: worked before, and fails now"),
            ),
        };
        self.compared += 1;
        self.changes.push(Change { extent, gain, text });
    }

    /// What else differs between the runs, and so may explain a change.
    fn differences(&self) -> Vec<String> {
        let facts = self.metas.map(|meta| {
            let mut facts = meta.settings.clone();
            facts.insert("provider".into(), meta.provider.clone().into());
            facts.insert("libfabric".into(), meta.libfabric.clone().into());
            facts.insert("shm".into(), meta.shm.into());
            facts.insert("ranks".into(), meta.ranks.into());
            facts.insert("hosts".into(), meta.hosts.len().into());
            facts
        });
        let show = |value: &Value| setting(value).unwrap_or_else(|| "none".to_owned());
        let names = BTreeSet::from_iter(facts[0].keys().filter(|&it| facts[1].contains_key(it)));
        let differing = names.into_iter().filter(|&name| {
            facts[0][name] != facts[1][name] && !self.refused.contains(&name.as_str())
        });
        let describe = |name| {
            format!(
                "{name} {} → {}",
                show(&facts[0][name]),
                show(&facts[1][name])
            )
        };
        differing.map(describe).collect()
    }

    pub fn blocks(mut self) -> Vec<Block> {
        let list = |tone, lead: &str, sentences: Vec<String>| {
            let items = sentences.into_iter().map(|sentence| vec![sentence]);
            let statement = Statement::new(tone, lead, "");
            (items.len() > 0).then(|| statement.listing(ON_TERMINAL, items))
        };
        let differences = self.differences();
        if !differences.is_empty() {
            self.note(format!("The runs differ in: {}.", differences.join("; ")));
        }
        (self.changes)
            .sort_by(|a, b| (a.extent.cmp(&b.extent)).then(b.gain.abs().total_cmp(&a.gain.abs())));
        let outcome = match (self.compared, self.changes.len()) {
            (0, _) => Some(Statement::new(
                Tone::Warning,
                "These results do not compare.",
                "",
            )),
            (compared, 0) => {
                let rest = format!("Compared {}.", counted(compared, "figure"));
                Some(Statement::new(
                    Tone::Plain,
                    "Nothing got better or worse.",
                    rest,
                ))
            }
            _ => None,
        };
        let (better, worse): (Vec<_>, Vec<_>) =
            self.changes.into_iter().partition(|it| it.gain > 0.0);
        let texts = |changes: Vec<Change>| changes.into_iter().map(|it| it.text).collect();
        self.refusals.extend(self.gaps);
        let statements = [
            outcome,
            list(Tone::Alarm, "Worse:", texts(worse)),
            list(Tone::Good, "Better:", texts(better)),
            list(Tone::Warning, "Not compared:", self.refusals),
        ];
        let [before, after] = self.labels;
        let mut blocks = vec![Block::Heading(format!("From {before} to {after}"))];
        blocks.extend(
            statements
                .into_iter()
                .flatten()
                .map(|it| Block::Notice(vec![it])),
        );
        blocks.extend((!self.notes.is_empty()).then(|| Block::Note(self.notes.join(" "))));
        blocks
    }
}
