//! Running a command with a deadline, and reaching its ranks.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const BW: &str = env!("CARGO_BIN_EXE_fabric-bw");
pub const REPORT: &str = env!("CARGO_BIN_EXE_fabric-report");
pub const CONTEND: &str = env!("CARGO_BIN_EXE_contend");
pub const PINGPONG: &str = env!("CARGO_BIN_EXE_fabric-pingpong");
pub const TRAFFIC: &str = env!("CARGO_BIN_EXE_fabric-traffic");
pub const FABRIC_RUN: &str = env!("CARGO_BIN_EXE_fabric-run");

const DEADLINE: Duration = Duration::from_secs(120);

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn with_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    /// Standard output, which must be one JSON result and nothing else.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A command under way. Dropping it kills it.
pub struct Running {
    child: Child,
    deadline: Instant,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    stderr_so_far: String,
}

/// `flags` is split at spaces; `paths` follow it whole.
pub fn start(program: &str, flags: &str, paths: &[&str]) -> Running {
    let mut child = Command::new(program)
        .args(flags.split_whitespace())
        .args(paths)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    Running {
        stdout: lines_of(child.stdout.take().unwrap()),
        stderr: lines_of(child.stderr.take().unwrap()),
        stderr_so_far: String::new(),
        deadline: Instant::now() + DEADLINE,
        child,
    }
}

pub fn run(program: &str, flags: &str, paths: &[&str]) -> Ended {
    start(program, flags, paths).end()
}

/// The result of a command that succeeds.
#[track_caller]
pub fn measure(program: &str, flags: &str) -> Value {
    run(program, flags, &["--json", "-"]).with_code(0).json()
}

#[track_caller]
pub fn assert_refused(program: &str, flags: &str, cause: &str) {
    let ended = run(program, flags, &[]).with_code(2);
    let is_one_line = ended.stderr.lines().count() == 1;
    assert!(is_one_line && ended.stderr.contains(cause), "{ended:?}");
    assert_eq!(ended.stdout, "");
}

pub fn rows(result: &Value) -> &[Value] {
    result["rows"].as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn lines_of(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    thread::spawn(move || lines.try_for_each(|line| sender.send(line + "\n")));
    receiver
}

impl Running {
    pub fn await_stderr(&mut self, text: &str) {
        while !self.stderr_so_far.contains(text) {
            let left = self.deadline.saturating_duration_since(Instant::now());
            match self.stderr.recv_timeout(left) {
                Ok(line) => self.stderr_so_far += &line,
                Err(error) => panic!("no {text:?} ({error}) in {}", self.stderr_so_far),
            }
        }
    }

    pub fn launcher(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The process of a rank that is running.
    pub fn rank(&self, rank: usize) -> Pid {
        let mut candidates = children(self.launcher());
        while let Some(pid) = candidates.pop() {
            let environment = fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero()));
            let environment = environment.unwrap_or_default();
            let wanted = format!("PMI_RANK={rank}");
            if (environment.split(|&byte| byte == 0)).any(|entry| entry == wanted.as_bytes()) {
                return pid;
            }
            candidates.extend(children(pid));
        }
        panic!("rank {rank} is not running");
    }

    pub fn is_over(&mut self) -> bool {
        let in_time = Instant::now() < self.deadline;
        assert!(in_time, "past the deadline: {}", self.stderr_so_far);
        self.child.try_wait().unwrap().is_some()
    }

    pub fn end(mut self) -> Ended {
        while !self.is_over() {
            thread::sleep(Duration::from_millis(10));
        }
        Ended {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout.iter().collect(),
            stderr: self.stderr_so_far.clone() + &self.stderr.iter().collect::<String>(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It has usually ended already. If not, its ranks die with it.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn children(parent: Pid) -> Vec<Pid> {
    let parent = parent.as_raw_nonzero().to_string();
    let child_of_parent = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let its_parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (its_parent.trim() == parent).then_some(pid)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.filter_map(child_of_parent).collect()
}

/// Whether the process was still there to get the signal.
pub fn signal(pid: Pid, signal: Signal) -> bool {
    kill_process(pid, signal).is_ok()
}
