//! A scratch folder of a user's files, and `fabric-mix` run inside it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(90);

/// Runs its arguments as a script on every rank. Each number that it prints is a sample.
const SHELL_WRAPPER: &str = r#"
command = ["sh", "-c"]
[[metric]]
name = "Time"
unit = "s"
column = 1
"#;

pub struct Workdir(TempDir);

/// A command under way. Dropping it kills it.
pub struct Running<'a>(&'a Workdir, Child);

#[derive(Debug)]
pub struct Ended {
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// One field of every row of a result.
pub fn field(result: &Value, name: &str) -> Value {
    let rows = result["rows"].as_array().unwrap();
    rows.iter().map(|row| row[name].clone()).collect()
}

impl Workdir {
    /// It starts with `sh.toml`, and `mix` holding these lines.
    pub fn new(mix: &str) -> Self {
        let dir = Self(tempfile::tempdir().unwrap());
        dir.write("sh.toml", SHELL_WRAPPER);
        dir.write("mix", &format!(",\n{mix}\n"));
        dir
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn json(&self, name: impl AsRef<Path>) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The folder of each case in `description.csv`.
    pub fn listed(&self) -> Vec<PathBuf> {
        let text = self.read("data/description.csv");
        let folders = text
            .lines()
            .skip(1)
            .filter_map(|row| row.rsplit(',').next());
        folders.map(PathBuf::from).collect()
    }

    /// Words such as `NAME=value` at the start of the line set variables, as in a shell.
    pub fn start(&self, line: &str) -> Running<'_> {
        let words = shlex::split(line).unwrap();
        let variables: Vec<_> = words
            .iter()
            .map_while(|word| word.split_once('='))
            .collect();
        let child = Command::new(env!("CARGO_BIN_EXE_fabric-mix"))
            .args(&words[variables.len()..])
            .env_remove("BLINK_SYSTEM")
            .env_remove("SLURM_JOB_ID")
            .env_remove("SLURM_JOB_NODELIST")
            .env("TMPDIR", self.0.path())
            .envs(variables)
            .current_dir(self.0.path())
            .stdin(Stdio::null())
            .stdout(fs::File::create(self.path("stdout")).unwrap())
            .stderr(fs::File::create(self.path("stderr")).unwrap())
            .spawn();
        Running(self, child.unwrap())
    }

    #[track_caller]
    pub fn run(&self, line: &str, code: i32) -> Ended {
        self.start(line).end(Some(code))
    }

    /// The JSON result of a command that succeeds.
    #[track_caller]
    pub fn measure(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json -"), 0).stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, line: &str, cause: &str) {
        let ended = self.run(line, 2);
        assert_holds(&ended.stderr, cause);
        assert_eq!(ended.stderr.lines().count(), 1, "{ended:?}");
        let results = fs::read_dir(self.path("data")).map_or(0, Iterator::count);
        assert_eq!(results, 0, "{line} started something");
    }

    /// Waits until the `count` processes that wrote their ids to `pids` are gone.
    #[track_caller]
    pub fn assert_all_gone(&self, count: usize) {
        let pids = self.read("pids");
        assert_eq!(pids.lines().count(), count);
        // A zombie has no command line.
        let is_gone = |pid| self.read(format!("/proc/{pid}/cmdline")).is_empty();
        wait_for("every rank to end", || pids.lines().all(is_gone));
    }
}

impl Running<'_> {
    /// Sends the signal once the file has this many lines.
    pub fn signal_at(&mut self, file: &str, lines: usize, signal: Signal) {
        wait_for(file, || {
            assert!(
                self.1.try_wait().unwrap().is_none(),
                "{}",
                self.0.read("stderr")
            );
            self.0.read(file).lines().count() == lines
        });
        kill_process(Pid::from_child(&self.1), signal).unwrap();
    }

    #[track_caller]
    pub fn end(mut self, code: Option<i32>) -> Ended {
        wait_for("the command to end", || {
            self.1.try_wait().unwrap().is_some()
        });
        let (stdout, stderr) = (self.0.read("stdout"), self.0.read("stderr"));
        assert_eq!(self.1.wait().unwrap().code(), code, "{stdout}{stderr}");
        Ended { stdout, stderr }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.1.kill();
        let _ = self.1.wait();
    }
}
