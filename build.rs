//! Stamps the commit and the compiler, so that every result says what produced it.

use std::{env, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = packaged_commit().or_else(checked_out_commit);
    let compiler = env::var("RUSTC")
        .ok()
        .and_then(|rustc| output_of(&rustc, &["--version"]));
    stamp("FARSIDE_BUILD_COMMIT", commit);
    stamp("FARSIDE_BUILD_COMPILER", compiler);
}

fn stamp(variable: &str, value: Option<String>) {
    let value = value.as_deref().unwrap_or("unknown");
    println!("cargo::rustc-env={variable}={value}");
}

/// `cargo package` records the commit in a file.
fn packaged_commit() -> Option<String> {
    let record = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let (_, rest) = record.split_once("\"sha1\"")?;
    Some(rest.split('"').nth(1)?.get(..12)?.to_owned())
}

fn checked_out_commit() -> Option<String> {
    // Sources unpacked inside some other repository must not take its commit.
    if !Path::new(".git").exists() {
        return None;
    }
    for name in ["HEAD", "logs/HEAD"] {
        let path = output_of("git", &["rev-parse", "--git-path", name])?;
        // Cargo would rebuild every time for a file that is missing.
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    output_of("git", &["rev-parse", "--short=12", "HEAD"])
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}
