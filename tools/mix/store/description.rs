//! `description.csv`: the index of cases that Blink's analysis starts from.

use std::{
    fs::OpenOptions,
    io::{Read, Write},
    path::Path,
};

use anyhow::{Context, Result};
use harness::output::spreadsheet_text;
use rustix::fs::{FlockOperation, flock};

use super::Stored;
use crate::{
    app::AppKind,
    input::{
        nodes::{MAX_NODES, MAX_PPN},
        place, read_text,
    },
    setup::{App, Setup},
};

pub const FILE: &str = "description.csv";
const HEADER: &str =
    "app_mix,system,numnodes,allocation_mode,allocation_split,ppn,out_format,extra,path\n";

/// What a row says of a case.
pub struct Row {
    pub mix: String,
    pub system: String,
    pub nodes: usize,
    pub allocation: String,
    pub split: String,
    pub ppn: usize,
    pub extra: String,
    pub path: String,
}

/// The rows, if there is a file.
pub fn read(data: &Path) -> Vec<Result<Row>> {
    let path = data.join(FILE);
    let text = match path.exists().then(|| read_text(&path)).transpose() {
        Ok(text) => text.unwrap_or_default(),
        Err(error) => return vec![Err(error)],
    };
    // Line by line, since Blink quotes nothing, and one stray quote would take in all that follows.
    let lines = (1..).zip(text.lines());
    let rows = lines.filter(|(_, line)| !line.trim().is_empty() && !line.starts_with("app_mix,"));
    let row = |(number, line)| {
        let why = || {
            format!(
                "{}: it is not a row of {}",
                place(&path, number),
                HEADER.trim()
            )
        };
        parse_row(line).with_context(why)
    };
    rows.map(row).collect()
}

fn parse_row(line: &str) -> Option<Row> {
    let mut format = csv::ReaderBuilder::new();
    let format = format.has_headers(false).trim(csv::Trim::All);
    let record = format.from_reader(line.as_bytes()).records().next()?.ok()?;
    let cells = Vec::from_iter(&record);
    // A comma in Blink's label spills into further cells.
    let [
        mix,
        system,
        nodes,
        mode,
        split,
        ppn,
        _,
        ref extra @ ..,
        path,
    ] = cells[..]
    else {
        return None;
    };
    let count = |text: &str| text.parse().ok().filter(|it| (1..=MAX_NODES).contains(it));
    Some(Row {
        mix: mix.into(),
        system: system.into(),
        nodes: count(nodes)?,
        allocation: mode.into(),
        split: split.into(),
        ppn: count(ppn).filter(|&ppn| ppn <= MAX_PPN)?,
        extra: extra.join(","),
        path: path.into(),
    })
}

/// Blink's plots take the mix at its word, and would show our pattern as the MPI program of its
/// wrapper. They tell cases apart by this label, and the file has no room for another column.
fn label(setup: &Setup) -> String {
    let stands_in = |app: &App| {
        app.about.kind == AppKind::Builtin && app.line.wrapper.to_lowercase().ends_with(".py")
    };
    match (setup.apps.iter().any(stands_in), setup.extra.as_str()) {
        (false, extra) => extra.into(),
        (true, "") => "builtin".into(),
        (true, extra) => format!("{extra}+builtin"),
    }
}

/// Lists the case, unless it is listed already.
pub fn add(data: &Path, case: &Stored) -> Result<()> {
    let setup = &case.record.setup;
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.serialize((
        spreadsheet_text(&case.mix_path()),
        spreadsheet_text(&setup.system),
        setup.nodes,
        &setup.allocation,
        &setup.split,
        setup.ppn,
        "csv",
        spreadsheet_text(&label(setup)),
        spreadsheet_text(&case.folder.to_string_lossy()),
    ))?;
    let row = String::from_utf8(writer.into_inner()?)?;

    let path = data.join(FILE);
    let append = || {
        let mut file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)?;
        // Batch jobs often share one folder. Some cluster file systems have no locks.
        let _ = flock(&file, FlockOperation::LockExclusive);
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        let opening = match old.last() {
            _ if String::from_utf8_lossy(&old).contains(&row) => return Ok(()),
            None => HEADER,
            Some(b'\n') => "",
            Some(_) => "\n",
        };
        file.write_all(format!("{opening}{row}").as_bytes())?;
        file.sync_all()
    };
    append().with_context(|| format!("cannot write {}", path.display()))
}
