//! Runs a `#[test]` on several real ranks.

use std::cell::Cell;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{env, process, thread};

use farside_launch::{Ending, Launch, Outcome, run_for_test};
use libc::{SIGABRT, SIGKILL, SIGTERM};

/// Tells a rank which of its test's calls to [`Ranks::run`] it was started for.
const CALL_VARIABLE: &str = "FARSIDE_TEST_CALL";
const RETURNED: &str = "farside::testing: the body returned";
const PANIC_STATUS: i32 = 101;

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

/// Runs the body of a test on several ranks of this host.
///
/// Each rank is a new process of the test binary that runs the same test from its start, so what
/// comes before [`run`](Self::run) happens in every rank too, and what comes after happens only in
/// the original process. A test may call `run` several times, as long as it always makes the same
/// calls in the same order, from its own thread.
///
/// ```no_run
/// use farside::testing::Ranks;
///
/// // In a #[test]:
/// for shared_memory in ["0", "1"] {
///     Ranks::new(3).env("FARSIDE_SHM", shared_memory).run(|| {
///         assert!(farside::launch::is_rank());
///     });
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing starts until `run` is called"]
pub struct Ranks {
    count: usize,
    variables: Vec<(OsString, OsString)>,
    deadline: Duration,
    keep_going: bool,
}

impl Ranks {
    /// `count` ranks, with a deadline of 60 seconds.
    pub fn new(count: usize) -> Self {
        Self {
            count,
            variables: Vec::new(),
            deadline: Duration::from_secs(60),
            keep_going: false,
        }
    }

    /// Sets a variable for every rank.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Ends the ranks and fails the test after this long.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// For tests of failure: ranks may exit, abort, be killed or stay stopped, and the others run
    /// on. The test still fails if a rank panics or crashes, or if none gets to the end of the body.
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.keep_going = keep_going;
        self
    }

    /// Runs `body` on every rank, and prints their output, tagged by rank, as the test's own.
    ///
    /// # Panics
    ///
    /// If a rank panics, dies or leaves its job unfinished, or the deadline passes.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        let thread = thread::current();
        let Some(test) = thread.name().filter(|&name| name != "main") else {
            panic!("Ranks::run must be called on the thread of a #[test]");
        };
        let call = format!("{test}#{}", CALLS.replace(CALLS.get() + 1));
        match env::var(CALL_VARIABLE) {
            Ok(wanted) if wanted == call => be_rank(body),
            Ok(_) => {}
            Err(_) => {
                if let Err(why) = self.launch(test, call) {
                    panic!("{why} ({} ranks, with {:?})", self.count, self.variables);
                }
            }
        }
    }

    fn launch(&self, test: &str, call: String) -> Result<(), String> {
        let program = env::current_exe().map_err(|cause| cause.to_string())?;
        let mut launch = Launch::new(program)
            .args([test, "--exact"])
            .args(["--include-ignored", "--nocapture", "--quiet"])
            .ranks(self.count)
            .keep_going(self.keep_going)
            .env(CALL_VARIABLE, call);
        for (name, value) in &self.variables {
            launch = launch.env(name, value);
        }
        let (outcome, endings, transcript) =
            run_for_test(launch, self.deadline).map_err(|cause| cause.to_string())?;

        let mut returned = 0;
        for line in String::from_utf8_lossy(&transcript).lines() {
            match line.split_once("] ").map_or(line, |(_, text)| text) {
                RETURNED => returned += 1,
                "" | "running 1 test" => {}
                _ => println!("{line}"),
            }
        }
        self.judge(&outcome, &endings, returned)
    }

    fn judge(&self, outcome: &Outcome, endings: &[Ending], returned: usize) -> Result<(), String> {
        if let Some(failure) = outcome.failure().filter(|_| !self.keep_going) {
            return Err(failure.to_string());
        }
        if outcome.interrupted() {
            let deadline = self.deadline;
            return Err(format!("the ranks were still running after {deadline:?}"));
        }
        for (rank, ending) in endings.iter().enumerate() {
            let allowed = match ending {
                Ending::Exited(0) => true,
                Ending::Exited(PANIC_STATUS) => return Err(format!("rank {rank} panicked")),
                Ending::Killed(signal) => {
                    self.keep_going && matches!(*signal, SIGKILL | SIGABRT | SIGTERM)
                }
                _ => self.keep_going,
            };
            if !allowed {
                return Err(format!("rank {rank} {ending}"));
            }
        }
        if returned < if self.keep_going { 1 } else { self.count } {
            return Err(format!("only {returned} ranks got to the end of the body"));
        }
        Ok(())
    }
}

fn be_rank(body: impl FnOnce()) -> ! {
    if catch_unwind(AssertUnwindSafe(body)).is_err() {
        process::exit(PANIC_STATUS);
    }
    println!("\n{RETURNED}");
    process::exit(0)
}
