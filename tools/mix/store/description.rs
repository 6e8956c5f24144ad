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

pub const FILE: &str = "description.csv";
const HEADER: &str =
    "app_mix,system,numnodes,allocation_mode,allocation_split,ppn,out_format,extra,path\n";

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
        spreadsheet_text(&setup.extra),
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
