//! The checker's record of when its samples ended, to set beside other events on the network.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use harness::console::Console;
use humantime::{format_rfc3339_micros, format_rfc3339_seconds};

pub struct CheckerLog {
    file: File,
    path: PathBuf,
}

impl CheckerLog {
    pub fn open(path: Option<&Path>, console: &Console) -> Result<Self> {
        let path = path.map_or_else(Self::dated_path, Path::to_owned);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        console.note(format!("# logging to {}", path.display()));
        Ok(Self { file, path })
    }

    pub fn dated_path() -> PathBuf {
        let date = format_rfc3339_seconds(SystemTime::now()).to_string();
        format!("checker-{}.log", date.replace(':', "")).into()
    }

    /// One write a line, so that a stop never leaves half of one.
    pub fn record(&mut self, sample: u64, time: Duration) -> Result<()> {
        let now = format_rfc3339_micros(SystemTime::now());
        let line = format!("{now},{sample},{:.9}\n", time.as_secs_f64());
        (self.file.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
