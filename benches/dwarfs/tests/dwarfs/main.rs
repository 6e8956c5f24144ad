//! `fabric-dwarfs` as its users run it.

mod endings;
mod factor;
mod frame;
mod gpus;
mod matrix;
mod othello;
#[path = "../../../../tests/release/saved.rs"]
mod saved;
mod spellings;
mod stand_in;
#[path = "../../../../tests/commands/typos.rs"]
mod typos;

use std::{env, ffi::OsString, fs, path::PathBuf, time::Duration};

use assert_cmd::{Command, assert::Assert};
use farside::launch::Launch;
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_fabric-dwarfs");
/// One solve, and hardly any rating.
const ONCE: &str = "-w 0 -n 1 --rating-time 1ms";

/// A folder in which to run the command. It sees no GPU unless it is given some.
struct Workdir {
    folder: TempDir,
    variables: Vec<(&'static str, OsString)>,
}

impl Workdir {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let variables = vec![("CUDA_VISIBLE_DEVICES", "".into())];
        Self { folder, variables }
    }

    /// With stand-in GPUs that have cuBLAS and these libraries.
    fn with_driver(gpus: usize, libraries: Option<PathBuf>) -> Self {
        let usual = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = [stand_in::FOLDER.clone()].into_iter().chain(libraries);
        let search_path = env::join_paths(folders.chain(env::split_paths(&usual))).unwrap();
        let dir = Self::new().set("LD_LIBRARY_PATH", search_path);
        dir.set("STAND_IN_GPUS", gpus.to_string())
    }

    /// With stand-in GPUs that run kernels; `None` if the test has to be skipped.
    fn with_gpus(gpus: usize) -> Option<Self> {
        Some(Self::with_driver(gpus, Some(stand_in::nvrtc()?)))
    }

    fn set(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    fn run(&self, flags: &str) -> Assert {
        Command::new(PROGRAM)
            .args(flags.split_whitespace())
            .current_dir(&self.folder)
            .env_remove("OMP_NUM_THREADS")
            .envs(self.variables.clone())
            .timeout(Duration::from_secs(120))
            .assert()
    }

    /// Runs an appfile with a rank for each command, and leaves each to end by itself.
    fn launch(&self, commands: [String; 2]) -> i32 {
        let folder = self.folder.path();
        let line =
            |command| format!("-host localhost -np 1 -wdir {folder:?} timeout 120 {command}\n");
        self.write("appfile", commands.map(line).concat());
        let launch = Launch::from_appfile(folder.join("appfile")).unwrap();
        let variables = self.variables.iter();
        let launch = variables.fold(launch, |launch, (name, value)| launch.env(name, value));
        launch.keep_going(true).run().unwrap().exit_code().into()
    }

    #[track_caller]
    fn stdout(&self, flags: &str) -> String {
        String::from_utf8(self.run(flags).success().get_output().stdout.clone()).unwrap()
    }

    /// The JSON result of a run that succeeds.
    #[track_caller]
    fn result(&self, flags: &str) -> Value {
        serde_json::from_str(&self.stdout(&format!("{flags} --json -"))).unwrap()
    }

    /// The output file of a single solve.
    #[track_caller]
    fn answer(&self, flags: &str) -> String {
        self.stdout(&format!("{flags} {ONCE} -o -"))
    }

    /// Standard error of a run that ends with this status.
    #[track_caller]
    fn complaint(&self, flags: &str, status: i32) -> String {
        String::from_utf8(self.run(flags).code(status).get_output().stderr.clone()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, flags: &str, cause: &str) {
        let complaint = self.complaint(flags, 2);
        let is_one_line = complaint.lines().count() == 1;
        assert!(
            is_one_line && complaint.contains(cause),
            "{flags}: {complaint}"
        );
    }
}

/// One field of every worker's row.
fn column<T: serde::de::DeserializeOwned>(result: &Value, field: &str) -> Vec<T> {
    let rows = result["rows"].as_array().unwrap().iter();
    rows.map(|row| T::deserialize(&row[field]).unwrap())
        .collect()
}
