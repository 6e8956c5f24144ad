//! `fabric-report`: plots and comparisons from saved results.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use harness::{
    document::VERSION,
    output::{check_writable, write_atomically},
    report::{self, Saved},
    status::{Status, complain, parse_flags},
};

const NAME: &str = "fabric-report";

const EXAMPLES: &str = "\
Examples:
  fabric-report cluster.json --html cluster.html
  fabric-report before.json after.json --html upgrade.html
  fabric-report a.json b.json --label 'MTU 1500' --label 'MTU 9000' --html mtu.html";

/// Make one self-contained page of plots from saved results. Results of one command are overlaid.
#[derive(clap::Parser)]
#[command(name = NAME, version = VERSION, after_help = EXAMPLES)]
struct Flags {
    /// Results that any of the commands saved with --json; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The page to write; - is standard output
    #[arg(long, value_name = "OUT")]
    html: PathBuf,
    /// What the page calls a result, once for each file in order [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    label: Vec<String>,
}

fn main() -> ExitCode {
    let outcome = parse_flags(NAME, std::env::args_os()).and_then(|flags: Flags| {
        let results = load(&flags).map_err(ending(Status::BadInput))?;
        report::html(&results)
            .and_then(|page| write_atomically(&flags.html, page.as_bytes()))
            .map_err(ending(Status::Failed))
    });
    outcome.err().unwrap_or(Status::Done).into()
}

fn ending(status: Status) -> impl Fn(anyhow::Error) -> Status {
    move |reason| {
        complain(NAME, reason);
        status
    }
}

fn load(flags: &Flags) -> Result<Vec<Saved>> {
    let labels = labels(flags)?;
    check_writable(&flags.html)?;
    if let Ok(page) = fs::canonicalize(&flags.html) {
        let is_page = |file| fs::canonicalize(file).is_ok_and(|file| file == page);
        ensure!(
            !flags.files.iter().any(is_page),
            "--html would overwrite the result {}",
            flags.html.display()
        );
    }
    // `fabric-report --html *.json` names a result as the page without also reading it.
    ensure!(
        !flags
            .html
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json")),
        "--html {} has the name of a result; give the page a name such as report.html",
        flags.html.display()
    );
    let load = |(file, label): (&PathBuf, String)| {
        read(file)
            .map_err(Into::into)
            .and_then(|json| Saved::parse(&label, json.as_bytes()))
            .with_context(|| format!("cannot use {}", file.display()))
    };
    flags.files.iter().zip(labels).map(load).collect()
}

fn read(file: &Path) -> io::Result<String> {
    if file == Path::new("-") {
        io::read_to_string(io::stdin())
    } else {
        fs::read_to_string(file)
    }
}

/// The labels given; otherwise file names, or whole paths where names alone would be the same.
fn labels(flags: &Flags) -> Result<Vec<String>> {
    let Flags { files, label, .. } = flags;
    if !label.is_empty() {
        ensure!(
            label.len() == files.len(),
            "give --label once for each file or not at all (labels: {}, files: {})",
            label.len(),
            files.len()
        );
        return Ok(label.clone());
    }
    let name = |file: &PathBuf| {
        let namesakes = files
            .iter()
            .filter(|other| other.file_stem() == file.file_stem());
        match file.file_stem() {
            Some(stem) if stem == "-" => "standard input".to_owned(),
            Some(stem) if namesakes.count() == 1 => stem.display().to_string(),
            _ => file.display().to_string(),
        }
    };
    Ok(files.iter().map(name).collect())
}
