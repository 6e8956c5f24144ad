//! A Blink Python wrapper, kept alive in a `python3` of its own for the length of a case.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{About, AppKind, AppMetric, Application, Invocation, Reading, builtin};
use crate::{
    input::{file_stem, mix::Line, profile::Profile, split_words},
    interrupt,
    process::{Output, StopSignal, dying_with_us},
};

/// The bridge, and the modules that wrappers import.
const MODULES: [(&str, &str); 5] = [
    (
        "farside_bridge.py",
        include_str!("python/farside_bridge.py"),
    ),
    ("base.py", include_str!("python/base.py")),
    (
        "gpubench_common.py",
        include_str!("python/gpubench_common.py"),
    ),
    (
        "microbench_common.py",
        include_str!("python/microbench_common.py"),
    ),
    ("nccl_common.py", include_str!("python/nccl_common.py")),
];
/// How long one call into a wrapper may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Wrapper {
    about: About,
    stop_signal: StopSignal,
    collect: bool,
    env: [(String, String); 2],
    bridge: Bridge,
}

#[derive(Deserialize)]
struct Opened {
    name: String,
    bytes: Option<u64>,
    metrics: Vec<AppMetric>,
    idle: bool,
    prints_on_usr1: bool,
}

impl Wrapper {
    pub fn open(
        path: &Path,
        line: &Line,
        id: usize,
        hosts: &[String],
        ppn: usize,
        profile: &Profile,
    ) -> Result<Self> {
        let setting = |name: &str, default: String| {
            let given = profile
                .env
                .get(name)
                .cloned()
                .or_else(|| env::var(name).ok());
            (name.to_owned(), given.unwrap_or(default))
        };
        let env = [
            setting("BLINK_ROOT", env::current_dir()?.display().to_string()),
            setting("BLINK_SYSTEM", profile.name.clone()),
        ];
        let mut bridge = Bridge::start(profile, &env)?;
        let request = json!({"call": "open", "path": path.to_string_lossy(), "number": id,
            "collect": line.collect, "args": line.args, "hosts": hosts});
        let opened: Opened = bridge.call(&request)?;
        Ok(Self {
            about: About {
                kind: AppKind::Python,
                name: opened.name,
                bytes: opened.bytes,
                bytes_per_sample: builtin::bytes_per_sample(
                    &file_stem(path),
                    &line.args,
                    hosts.len() * ppn,
                ),
                idle: opened.idle,
                metrics: opened.metrics,
            },
            stop_signal: if opened.prints_on_usr1 {
                StopSignal::Usr1
            } else {
                StopSignal::Term
            },
            collect: line.collect,
            env,
            bridge,
        })
    }
}

impl Application for Wrapper {
    fn about(&self) -> &About {
        &self.about
    }

    fn prepare(&mut self, hosts: &[String]) -> Result<Option<Invocation>> {
        let command: String = self
            .bridge
            .call(&json!({"call": "prepare", "hosts": hosts}))?;
        let words = split_words(&command)?;
        Ok((!words.is_empty()).then(|| Invocation {
            words,
            env: self.env.clone().into(),
            stop_signal: self.stop_signal,
            ..Invocation::default()
        }))
    }

    fn finish(&mut self, output: &Output) -> Result<Reading> {
        let request = json!({"call": "finish", "out": output.stdout, "err": output.stderr,
            "pid": output.pid, "code": output.code, "collect": self.collect});
        let samples: Vec<Vec<f64>> = self.bridge.call(&request)?;
        let (lists, metrics) = (samples.len(), self.about.metrics.len());
        ensure!(
            lists == 0 || lists == metrics,
            "read_data gave {lists} lists for {metrics} metrics"
        );
        Ok(Reading {
            samples,
            meta: None,
        })
    }
}

/// A line of JSON goes in for each call, and a line comes back.
struct Bridge {
    child: Child,
    answers: Receiver<String>,
    _modules: TempDir,
}

impl Bridge {
    fn start(profile: &Profile, env: &[(String, String)]) -> Result<Self> {
        let modules = tempfile::tempdir().context("cannot make a temporary folder")?;
        for (name, text) in MODULES {
            fs::write(modules.path().join(name), text)?;
        }
        // -B keeps caches out of the user's folders.
        let mut child = dying_with_us("python3")?
            .arg("-B")
            .arg(modules.path().join(MODULES[0].0))
            .envs(&profile.env)
            .envs(env.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self {
            child,
            answers,
            _modules: modules,
        })
    }

    fn call<T: DeserializeOwned>(&mut self, request: &Value) -> Result<T> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        // If Python is gone, the missing answer says so.
        let _ = input.write_all(format!("{request}\n").as_bytes());
        let asked = Instant::now();
        loop {
            match self.answers.recv_timeout(Duration::from_millis(100)) {
                Ok(line) => {
                    let answer: Result<T, String> = serde_json::from_str(&line)?;
                    return answer.map_err(|cause| anyhow!(cause));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("a Python wrapper needs python3, which ended without an answer")
                }
                Err(RecvTimeoutError::Timeout) => {
                    ensure!(!interrupt::is_requested(), "interrupted");
                    ensure!(
                        asked.elapsed() < CALL_TIMEOUT,
                        "the wrapper did not answer in {CALL_TIMEOUT:?}"
                    );
                }
            }
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        // At the end of its input it exits in the usual way, and flushes the wrapper's own files.
        drop(self.child.stdin.take());
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
