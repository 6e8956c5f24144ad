//! How a job and its ranks ended.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os::signals;

/// The exit status of a job that ran out of time, as `timeout` has it.
const TIMED_OUT: i32 = 124;

/// Why the launcher ended a job in which no rank need have failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Interruption {
    Signal(i32),
    Timeout,
}

/// How one rank ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It exited with this status.
    Exited(i32),
    /// It joined the job, and exited with status 0 without finishing it.
    Unfinished,
    /// It asked the launcher to end the job.
    Aborted(i32),
    /// This signal ended it.
    Killed(i32),
    /// It was stopped by a signal, and still was when the job ended.
    Frozen,
    /// It kept the others waiting at the start for this long.
    Late(Duration),
    /// Contact with its host was lost.
    Lost(String),
    /// Its host could not start it.
    Unlaunched(String),
}

impl Ending {
    fn code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) | Self::Aborted(code) => Some(*code),
            Self::Unfinished => Some(0),
            _ => None,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Unfinished => write!(f, "exited without calling finish()"),
            Self::Aborted(code) => write!(f, "aborted the job with status {code}"),
            Self::Killed(signal) => match signals::name(*signal) {
                Some(name) => write!(f, "was killed by signal {signal} ({name})"),
                None => write!(f, "was killed by signal {signal}"),
            },
            Self::Frozen => write!(f, "was stopped by a signal and never continued"),
            Self::Late(limit) => write!(
                f,
                "did not join the job within {} (FARSIDE_START_TIMEOUT)",
                humantime::format_duration(*limit)
            ),
            Self::Lost(why) => write!(f, "was lost with its host: {why}"),
            Self::Unlaunched(why) => write!(f, "could not be launched: {why}"),
        }
    }
}

/// The first rank to fail. It displays as a sentence: which rank, where, and how. If
/// a later rank crashed in another way, the sentence names that one too.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) rank: usize,
    pub(super) host: String,
    pub(super) ending: Ending,
    pub(super) how: String,
}

impl Failure {
    /// The rank that failed.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Its host.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Adds later crashes: a rank that exits prints its own error, but a killed one cannot.
    pub(super) fn followed_by(mut self, later: impl Iterator<Item = Self>) -> Self {
        let mut crashes =
            later.filter(|it| matches!(it.ending, Ending::Killed(_)) && it.ending != self.ending);
        if let Some(crash) = crashes.next() {
            self.how += &format!("; then {crash}");
            if let more @ 1.. = crashes.count() {
                self.how += &format!(", and signals killed {more} more");
            }
        }
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} on {} {}", self.rank, self.host, self.how)
    }
}

/// How a job ended.
#[derive(Clone, Debug)]
#[must_use = "the job may have failed"]
pub struct Outcome {
    pub(crate) endings: Vec<Ending>,
    pub(super) failure: Option<Failure>,
    pub(super) interrupt: Option<Interruption>,
}

impl Outcome {
    /// The first failure. A rank that finishes the job and then exits with a status other than 0
    /// has not failed, nor has one that the launcher itself ended.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Whether the job was ended by a signal to the launcher, by its output being closed, or by its
    /// timeout.
    pub fn interrupted(&self) -> bool {
        self.interrupt.is_some()
    }

    /// Each rank's exit status, or `None` if it was killed or lost.
    pub fn codes(&self) -> Vec<Option<i32>> {
        self.endings.iter().map(Ending::code).collect()
    }

    /// The status that a launcher should exit with: 128 plus the signal if it was interrupted, or
    /// 124 if by its timeout; else the status of the first rank to fail, if it has one; else a 2 or
    /// 3 from any rank; else 1 after a failure; else the lowest rank's status that is not 0.
    pub fn exit_code(&self) -> u8 {
        let codes = || self.endings.iter().filter_map(Ending::code);
        let first_failure = self.failure.as_ref().map(|failure| failure.ending.code());
        let interrupted = self.interrupt.map(|it| match it {
            Interruption::Signal(signal) => 128 + signal,
            Interruption::Timeout => TIMED_OUT,
        });
        let code = interrupted
            .or(first_failure.flatten().filter(|&code| code != 0))
            .or_else(|| codes().find(|code| matches!(code, 2 | 3)))
            .or(first_failure.map(|_| 1))
            .or_else(|| codes().find(|&code| code != 0));
        u8::try_from(code.unwrap_or(0)).unwrap_or(1)
    }
}
