//! One application's launcher as a process: its output, and stopping it for certain.

use std::{
    env,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    process::{self, Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use harness::status::complain;
use regex_lite::Regex;
use rustix::process::{self as os, Pid, Signal};

const PARENT_FLAG: &str = "--die-with";
/// How long each signal has to work before a harder one follows. It is longer than launchers wait
/// for their own ranks, since only they can reach other hosts.
pub const GRACE: Duration = Duration::from_secs(8);
/// How long output may trail the launcher, if something that it left behind holds the pipe open.
const DRAIN: Duration = Duration::from_secs(2);
const MAX_KEPT_BYTES: usize = 256 << 20;
/// What is kept of output that nothing measures, and the length at which a line is cut in two.
const TAIL_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum StopSignal {
    #[default]
    #[value(alias = "sigterm")]
    Term,
    #[value(alias = "sigint")]
    Int,
    #[value(alias = "sigusr1")]
    Usr1,
    #[value(alias = "sigusr2")]
    Usr2,
}

/// What a launcher left behind.
#[derive(Default)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub seconds: f64,
    pub pid: u32,
    pub code: Option<i32>,
    /// Whether it was asked to end, and then needed a harder signal.
    pub overstayed: bool,
}

/// A command that gets SIGTERM if this process dies, even by SIGKILL, and that Ctrl-C reaches only
/// through us. Spawn it from the main thread: the parent-death signal follows the thread.
pub fn dying_with_us(program: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe().context("cannot find this program's file")?);
    command.args([PARENT_FLAG, &process::id().to_string(), program]);
    command.process_group(0);
    Ok(command)
}

/// Sets the parent-death signal and becomes the program, if [`dying_with_us`] started it.
pub fn exec_if_child(name: &str) {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let [flag, parent, program, args @ ..] = &args[..] else {
        return;
    };
    if flag != PARENT_FLAG {
        return;
    }
    let _ = os::set_parent_process_death_signal(Some(Signal::TERM));
    if parent.to_str() == Some(&std::os::unix::process::parent_id().to_string()) {
        let cause = Command::new(program).args(args).exec();
        complain(name, format!("cannot start {}: {cause}", program.display()));
    }
    process::exit(127);
}

#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    is_ready: bool,
    overflowed: bool,
    is_closed: bool,
}

/// A pipe that is always drained, so that a talkative application never stalls.
struct Capture(Arc<Mutex<Stream>>);

impl Capture {
    fn start(pipe: impl Read + Send + 'static, mut ready: Option<Regex>, keep_all: bool) -> Self {
        let capture = Self(Arc::default());
        let shared = Self(capture.0.clone());
        thread::spawn(move || {
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while let Ok(1..) = (&mut pipe)
                .take(TAIL_BYTES as u64)
                .read_until(b'\n', &mut line)
            {
                let says_ready =
                    |it: &mut Regex| it.is_match(String::from_utf8_lossy(&line).trim_end());
                let mut stream = shared.lock();
                stream.is_ready |= ready.take_if(says_ready).is_some();
                stream.bytes.append(&mut line);
                let length = stream.bytes.len();
                if length
                    > if keep_all {
                        MAX_KEPT_BYTES
                    } else {
                        2 * TAIL_BYTES
                    }
                {
                    stream.overflowed = keep_all;
                    stream.bytes.drain(..length - TAIL_BYTES);
                }
            }
            shared.lock().is_closed = true;
        });
        capture
    }

    fn lock(&self) -> MutexGuard<'_, Stream> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn text(&self, deadline: Instant) -> Result<String> {
        while !self.lock().is_closed && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        let stream = self.lock();
        ensure!(
            !stream.overflowed,
            "its output is over the limit of 256 MiB a run"
        );
        Ok(String::from_utf8_lossy(&stream.bytes).into_owned())
    }
}

/// Dropping it stops it, and waits until it has gone.
pub struct Process {
    child: Child,
    streams: [Capture; 2],
    announces: bool,
    started: Instant,
    /// The last signal that it was sent, and when.
    signalled: Option<(Signal, Instant)>,
    overstayed: bool,
    ended: Option<(ExitStatus, Duration)>,
}

impl Process {
    pub fn start(mut command: Command, ready: Option<Regex>, keep_all: bool) -> io::Result<Self> {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let (stdout, stderr) = pipes.expect("both are piped");
        Ok(Self {
            child,
            announces: ready.is_some(),
            streams: [
                Capture::start(stdout, ready.clone(), keep_all),
                Capture::start(stderr, ready, keep_all),
            ],
            started: Instant::now(),
            signalled: None,
            overstayed: false,
            ended: None,
        })
    }

    /// Whether it has said that it is under way, or has no way to say so.
    pub fn is_ready(&self) -> bool {
        !self.announces || self.streams.iter().any(|stream| stream.lock().is_ready)
    }

    pub fn last_signal(&self) -> Option<Signal> {
        self.signalled.map(|(signal, _)| signal)
    }

    /// Asks it to end. [`Self::poll`] follows up with SIGTERM and then SIGKILL.
    pub fn stop(&mut self, signal: StopSignal) {
        if self.signalled.is_none() {
            self.send(match signal {
                StopSignal::Term => Signal::TERM,
                StopSignal::Int => Signal::INT,
                StopSignal::Usr1 => Signal::USR1,
                StopSignal::Usr2 => Signal::USR2,
            });
        }
    }

    fn send(&mut self, signal: Signal) {
        if self.ended.is_none() {
            let pid = Pid::from_child(&self.child);
            // A gentle signal is for the launcher to pass on, and would kill the ssh that carries it.
            let _ = match signal {
                Signal::TERM | Signal::KILL => os::kill_process_group(pid, signal),
                _ => os::kill_process(pid, signal),
            };
            self.signalled = Some((signal, Instant::now()));
        }
    }

    /// How it ended, once it has.
    pub fn poll(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.ended.is_none() {
            if let Some(status) = self.child.try_wait()? {
                let _ = os::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
                self.ended = Some((status, self.started.elapsed()));
            } else if let Some((last, _)) = self.signalled.filter(|(_, at)| at.elapsed() > GRACE) {
                self.overstayed = true;
                let was_gentle = !matches!(last, Signal::TERM | Signal::KILL);
                self.send(if was_gentle {
                    Signal::TERM
                } else {
                    Signal::KILL
                });
            }
        }
        Ok(self.ended.map(|(status, _)| status))
    }

    pub fn output(&self) -> Result<Output> {
        let (status, lifetime) = self.ended.context("it has not ended")?;
        let deadline = Instant::now() + DRAIN;
        Ok(Output {
            stdout: self.streams[0].text(deadline)?,
            stderr: self.streams[1].text(deadline)?,
            seconds: lifetime.as_secs_f64(),
            pid: self.child.id(),
            code: status.code(),
            overstayed: self.overstayed,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(StopSignal::Term);
        while let Ok(None) = self.poll() {
            thread::sleep(Duration::from_millis(5));
        }
    }
}
