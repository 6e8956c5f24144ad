//! What the behaviours share.

use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use bytemuck::Pod;
use farside::{Job, Segment};
use rustix::io::dup;
use rustix::process::{Pid, Signal, kill_process};
use rustix::stdio::{dup2_stderr, stderr};
use tokio::runtime::{self, Runtime};

/// A name, and a check that every rank runs.
pub type Behaviour = (&'static str, fn(&Job) -> Checked);

/// Lists a module's behaviours.
macro_rules! behaviours {
    ($($name:ident),* $(,)?) => {
        pub const BEHAVIOURS: &[crate::support::Behaviour] =
            &[$((concat!(module_path!(), "::", stringify!($name)), $name)),*];
    };
}
pub(crate) use behaviours;

macro_rules! assert_fails {
    ($result:expr, $error:pat $(if $guard:expr)?) => {
        match $result {
            Err($error) $(if $guard)? => {}
            other => panic!("expected {}, got {:?}", stringify!($error), other.map(drop)),
        }
    };
}
pub(crate) use assert_fails;

/// Here `?` panics at its own line.
pub type Checked<T = ()> = Result<T, Unexpected>;

pub enum Unexpected {}

impl From<farside::Error> for Unexpected {
    #[track_caller]
    fn from(error: farside::Error) -> Self {
        panic!("unexpected error: {error}")
    }
}

/// The message of a panic that is part of a test.
pub const ON_PURPOSE: &str = "this panic is on purpose";

/// Long enough for a waiting thread to have gone to sleep.
pub const A_WHILE: Duration = Duration::from_millis(20);

pub static TOKIO: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().unwrap()
});

pub fn next(job: &Job) -> usize {
    (job.rank() + 1) % job.size()
}

pub fn previous(job: &Job) -> usize {
    (job.rank() + job.size() - 1) % job.size()
}

/// Up to 3 MiB of random bytes, the same on every rank.
pub fn noise(seed: usize, len: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 4 << 20];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    });
    &BYTES[seed.wrapping_mul(8191) % (1 << 20)..][..len]
}

/// Compares without printing megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    if found != expected {
        let first = found.iter().zip(expected).position(|(a, b)| a != b);
        let (found, expected) = (found.len(), expected.len());
        panic!("found {found} bytes for {expected}, differing first at {first:?}");
    }
}

#[track_caller]
pub fn local<T: Pod + Send + Sync>(segment: &Segment<T>, offset: usize, len: usize) -> Vec<T> {
    let mut values = bytemuck::zeroed_vec(len);
    segment.read(offset, &mut values).unwrap();
    values
}

/// Waits without calling into the runtime, as a rank that is computing would.
#[track_caller]
pub fn without_polling_until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed().as_secs() < 15, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `work` on `count` threads, each given its number.
pub fn on_threads(count: usize, work: impl Fn(usize) -> Checked + Sync) {
    let work = &work;
    thread::scope(|scope| {
        for number in 0..count {
            scope.spawn(move || work(number));
        }
    });
}

/// A count that handlers raise and behaviours wait for.
pub struct Tally(AtomicU64);

impl Tally {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, SeqCst);
    }

    pub fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    /// Waits for exactly `amount`, and starts again from zero.
    #[track_caller]
    pub fn collect(&self, job: &Job, amount: usize) -> Checked {
        job.wait_until(|| self.get() >= amount as u64)?;
        assert_eq!(self.0.swap(0, SeqCst), amount as u64);
        Ok(())
    }
}

/// The process of one rank of this job.
#[derive(Clone, Copy)]
pub struct Process(Option<Pid>);

impl Process {
    /// Collective.
    pub fn of(job: &Job, rank: usize) -> Checked<Self> {
        let id = job.world().broadcast(rank, &[process::id()]).wait()?[0];
        let is_here = job.place(rank)?.host == job.place(job.rank())?.host;
        Ok(Self(Pid::from_raw(id as i32).filter(|_| is_here)))
    }

    fn id(self) -> Pid {
        self.0.expect("the rank is on another host")
    }

    pub fn signal(self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    /// Returns once none of its threads runs.
    pub fn stop(self) {
        self.signal(Signal::STOP);
        without_polling_until(|| {
            let threads = fs::read_dir(format!("/proc/{}/task", self.id().as_raw_nonzero()));
            threads.unwrap().flatten().all(|thread| {
                let status = fs::read_to_string(thread.path().join("status"));
                status.is_ok_and(|status| status.contains("(stopped)"))
            })
        });
    }
}

/// What this process writes to standard error, for as long as this lives.
pub struct Stderr {
    file: tempfile::NamedTempFile,
    earlier: OwnedFd,
}

impl Stderr {
    pub fn capture() -> Self {
        let (file, earlier) = (
            tempfile::NamedTempFile::new().unwrap(),
            dup(stderr()).unwrap(),
        );
        dup2_stderr(file.as_file()).unwrap();
        Self { file, earlier }
    }

    pub fn lines_with(&self, words: &str) -> Vec<String> {
        let text = fs::read_to_string(self.file.path()).unwrap();
        text.lines()
            .filter(|it| it.contains(words))
            .map(String::from)
            .collect()
    }

    /// Waits for the first such line.
    #[track_caller]
    pub fn line_with(&self, words: &str) -> String {
        without_polling_until(|| !self.lines_with(words).is_empty());
        self.lines_with(words).remove(0)
    }
}

impl Drop for Stderr {
    fn drop(&mut self) {
        dup2_stderr(&self.earlier).unwrap();
        if thread::panicking() {
            eprintln!("{}", self.lines_with("").join("\n"));
        }
    }
}
