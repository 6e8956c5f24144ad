//! `fabric-mix demo`: the example suite on this host, for a first plot without any file.

use std::{ffi::OsString, fs, io::Write, path::Path};

use anyhow::{Context, Result};

const FOLDER: &str = "mix-demo";

macro_rules! examples {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../examples/mix/", $name)))),*]
    };
}

const FILES: [(&str, &str); 7] = examples![
    "suite",
    "mixes/all-reduce-1K-idle",
    "mixes/all-reduce-1K-incast",
    "mixes/all-reduce-1K-all-to-all",
    "mixes/all-reduce-128K-idle",
    "mixes/all-reduce-128K-incast",
    "mixes/all-reduce-128K-all-to-all",
];

/// The command that the demonstration stands for. The user's flags come last, and so win.
pub fn arguments(flags: Vec<OsString>) -> Vec<OsString> {
    let line = format!(
        "{} suite {FOLDER}/suite local -n 4 -am l -sp 50:50 -mn 3 -mx 5 --baseline \
         -d {FOLDER}/data --html {FOLDER}/mix.html",
        crate::NAME
    );
    line.split(' ').map(OsString::from).chain(flags).collect()
}

/// Writes the example files. One that exists may have been edited, and is left as it is.
pub fn unpack() -> Result<()> {
    for (name, text) in FILES {
        let path = Path::new(FOLDER).join(name);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::File::create_new(&path)?.write_all(text.as_bytes())
        };
        if !path.exists() {
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
