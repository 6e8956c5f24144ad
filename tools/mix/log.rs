//! What the user reads: the log of each case, and the closing table.

use std::{
    fs::{File, OpenOptions},
    io::Write,
    path::Path,
};

use anyhow::{Context, Result};
use harness::{
    console::Console,
    output::Outputs,
    schema::mix::Slowdown,
    table::{Column, Table, printable},
    units::format_size,
};

use crate::{
    app::AppKind,
    flags::LogTo,
    input::mix::End,
    launcher::CommandLine,
    setup::{App, Role},
    store::CaseStatus,
    summary::CaseRow,
};

pub struct Log {
    console: Console,
    wants_file: bool,
    file: Option<File>,
}

impl Log {
    pub fn new(to: LogTo, stdout_is_taken: bool) -> Self {
        Self {
            console: Console::new(stdout_is_taken, move || {
                matches!(to, LogTo::Stdout | LogTo::Both)
            }),
            wants_file: matches!(to, LogTo::File | LogTo::Both),
            file: None,
        }
    }

    /// Sends the lines that follow to a case's `run_log` too, if that is wanted.
    pub fn enter(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join("run_log");
        let file = self
            .wants_file
            .then(|| OpenOptions::new().append(true).create(true).open(&path));
        self.file = file
            .transpose()
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(())
    }

    pub fn leave(&mut self) {
        self.file = None;
    }

    pub fn line(&self, text: impl AsRef<str>) {
        self.console.say(printable(text.as_ref()));
        self.file_only(text);
    }

    pub fn file_only(&self, text: impl AsRef<str>) {
        if let Some(mut file) = self.file.as_ref() {
            // A full disk will show when the results are written.
            let _ = writeln!(file, "{}", printable(text.as_ref()));
        }
    }

    /// What an application is, when it runs, where, and by what command.
    pub fn application(&self, id: usize, app: &App, command: Option<&CommandLine>) {
        let (name, wrapper) = (&app.about.name, &app.line.wrapper);
        let what = match app.about.kind {
            AppKind::Builtin if name == wrapper => format!("built-in {name}"),
            AppKind::Builtin => format!("built-in {name} for {wrapper}"),
            AppKind::Toml => format!("TOML wrapper {wrapper}"),
            AppKind::Python => format!("Python wrapper {wrapper}"),
        };
        let role = match app.role() {
            Role::Victim => "victim",
            Role::Aggressor => "aggressor",
            Role::Companion => "companion",
        };
        let end = match app.line.end {
            End::Exit => "it exits".into(),
            End::WithOthers => "the others are done".into(),
            End::AtS(seconds) => format!("{seconds} s"),
        };
        self.line(format!(
            "  {id}: {what}; {role}, from {} s until {end}",
            app.line.start_s
        ));
        self.line(format!("     nodes: {}", app.hosts.join(",")));
        self.line(format!(
            "     command: {}",
            command.map_or("none".into(), CommandLine::text)
        ));
    }

    pub fn point_to_page(&self, outputs: &Outputs) {
        if let Some(page) = outputs.page() {
            self.line("");
            self.line(format!("Open {} for the plots.", page.display()));
        }
    }

    pub fn table(&self, rows: &[CaseRow]) {
        let left =
            ["victim", "beside", "mode", "split", "metric"].map(|title| Column::left(title, 0));
        let right = ["nodes", "runs", "mean", "±", "slowdown"].map(|title| Column::right(title, 0));
        let last = ["interval", "status"].map(|title| Column::left(title, 0));
        let table = Table::new(left.into_iter().chain(right).chain(last));
        if !rows.is_empty() {
            self.console.say(format!(
                "\n{}",
                table.render(&rows.iter().map(cells).collect::<Vec<_>>())
            ));
        }
    }
}

fn cells(row: &CaseRow) -> Vec<String> {
    let size = row.bytes.map(|bytes| format!(" {}", format_size(bytes)));
    let interval = |it: &Slowdown| Some(format!("{:.2} to {:.2}", it.low?, it.high?));
    let margin = row
        .high
        .filter(|_| row.mean != 0.0)
        .map(|high| (high - row.mean) / row.mean.abs());
    vec![
        row.victim.clone() + &size.unwrap_or_default(),
        row.aggressor.clone().unwrap_or("nothing".into()),
        row.allocation.clone(),
        row.split.clone(),
        row.metric.clone(),
        row.nodes.to_string(),
        row.runs.to_string(),
        quantity(row.mean, &row.unit),
        margin
            .map(|margin| format!("{:.1}%", margin * 100.0))
            .unwrap_or_default(),
        row.slowdown
            .as_ref()
            .map(|it| format!("{:.2}", it.ratio))
            .unwrap_or_default(),
        row.slowdown.as_ref().and_then(interval).unwrap_or_default(),
        status_text(row.status).into(),
    ]
}

pub fn status_text(status: CaseStatus) -> &'static str {
    match status {
        CaseStatus::Converged => "converged",
        CaseStatus::MaxRuns => "at the run limit",
        CaseStatus::Timeout => "out of time",
        CaseStatus::Interrupted => "interrupted",
        CaseStatus::Failed => "failed",
        CaseStatus::Imported => "run by Blink",
    }
}

/// To four significant digits.
pub fn quantity(value: f64, unit: &str) -> String {
    let (value, unit) = match unit {
        "s" if value.abs() < 1e-3 => (value * 1e6, "µs"),
        "s" if value.abs() < 1.0 => (value * 1e3, "ms"),
        _ => (value, unit),
    };
    let decimals = if value == 0.0 {
        0.0
    } else {
        (3.0 - value.abs().log10().floor()).min(12.0)
    };
    format!("{value:.0$} {unit}", decimals as usize)
}
