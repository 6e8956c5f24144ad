//! `fabric-report`: verdicts, comparisons and plots from saved results.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use harness::{
    document::VERSION,
    output::{check_writable, is_stdout, write_atomically},
    report::{self, Saved},
    status::{Status, complain, parse_flags},
};

const NAME: &str = "fabric-report";

const EXAMPLES: &str = "\
Examples:
  fabric-report cluster.json
  fabric-report before.json after.json
  fabric-report cluster.json --html cluster.html
  fabric-report before.json after.json --html upgrade.html
  fabric-report a.json b.json --label 'MTU 1500' --label 'MTU 9000' --html mtu.html";

/// Give a saved result's verdict, or say what got better or worse between several, and plot them.
#[derive(clap::Parser)]
#[command(name = NAME, version = VERSION, after_help = EXAMPLES)]
struct Flags {
    /// Results that any of the commands saved with --json; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write a self-contained page of plots; - is standard output
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// What the report calls a result, once for each file in order [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    label: Vec<String>,
}

fn main() -> ExitCode {
    let outcome = parse_flags(NAME, std::env::args_os()).and_then(|flags: Flags| {
        let results = load(&flags).map_err(ending(Status::BadInput))?;
        write(&results, flags.html.as_deref()).map_err(ending(Status::Failed))
    });
    outcome.err().unwrap_or(Status::Done).into()
}

fn ending(status: Status) -> impl Fn(anyhow::Error) -> Status {
    move |reason| {
        complain(NAME, reason);
        status
    }
}

/// A comparison is printed even beside a page: on standard error, if the page takes standard output.
fn write(results: &[Saved], page: Option<&Path>) -> Result<()> {
    if let Some(page) = page {
        write_atomically(page, report::html(results)?.as_bytes())?;
        if results.len() == 1 {
            return Ok(());
        }
    }
    let text = report::text(results) + "\n";
    let printed = match page.is_some_and(is_stdout) {
        true => io::stderr().write_all(text.as_bytes()),
        false => io::stdout().write_all(text.as_bytes()),
    };
    match printed {
        // A reader such as `head` has had enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot print the report"),
    }
}

fn check_page(page: &Path, files: &[PathBuf]) -> Result<()> {
    check_writable(page)?;
    if let Ok(place) = fs::canonicalize(page) {
        let is_page = |file| fs::canonicalize(file).is_ok_and(|file| file == place);
        ensure!(
            !files.iter().any(is_page),
            "--html would overwrite the result {}",
            page.display()
        );
    }
    // `fabric-report --html *.json` names a result as the page without also reading it.
    ensure!(
        !page
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("json")),
        "--html {} has the name of a result; give the page a name such as report.html",
        page.display()
    );
    Ok(())
}

fn load(flags: &Flags) -> Result<Vec<Saved>> {
    let labels = labels(flags)?;
    if let Some(page) = &flags.html {
        check_page(page, &flags.files)?;
    }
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
