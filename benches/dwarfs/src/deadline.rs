//! When `--time-limit` ends the work.

use std::{
    error::Error,
    fmt,
    time::{Duration, Instant},
};

use anyhow::Result;
use farside::Job;

use crate::exchange::all_gather;

/// All ranks have one, or none has. Long steps give up once it has passed, and the ranks then
/// [agree](Self::check) that what those steps gave is not to be used.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

/// What unwinds a run at its deadline, on all ranks at the same place.
#[derive(Debug)]
pub struct OutOfTime;

impl fmt::Display for OutOfTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("--time-limit ended the run")
    }
}

impl Error for OutOfTime {}

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn after(limit: Duration) -> Self {
        // Capped, so that no rank's clock overflows where another's does not.
        let limit = limit.min(Duration::from_secs(u32::MAX.into()));
        Self(Some(Instant::now() + limit))
    }

    /// From the shortest limit that any rank was given. Collective.
    pub fn agreed(job: &Job, limit: Option<Duration>) -> Result<Self> {
        let shortest = all_gather(job, &limit)?.into_iter().flatten().min();
        Ok(shortest.map_or(Self::NEVER, Self::after))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }

    /// The earlier of this and `time`.
    pub fn cap(self, time: Instant) -> Instant {
        self.0.map_or(time, |end| end.min(time))
    }

    /// Fails with [`OutOfTime`] on all ranks if it has passed on any. Collective.
    pub fn check(self, job: &Job) -> Result<()> {
        if self.0.is_some() && all_gather(job, &self.has_passed())?.contains(&true) {
            return Err(OutOfTime.into());
        }
        Ok(())
    }
}
