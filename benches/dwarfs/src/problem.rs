//! What a problem supplies in order to be rated, shared out, timed and checked.

use std::time::Instant;

use anyhow::Result;
use farside::Builder;
use serde_json::Value;

use crate::{
    executor::{Executor, WorkerThread},
    flags::ProblemSizes,
    input::InputFile,
};

/// Rank 0 holds the input and gets the answer. Methods that take a [`Executor`] run on every rank.
pub trait Problem: Sized + Sync {
    /// What [`WorkerThread::add_work`] counts, in the plural.
    const UNIT: &'static str;
    type Input;
    type Answer;

    fn read(file: &InputFile) -> Result<Self::Input>;

    fn generate(sizes: &ProblemSizes) -> Result<Self::Input>;

    /// Adds handlers. Those of all problems are registered, whichever is solved.
    fn listen(builder: Builder) -> Builder {
        builder
    }

    /// Runs once, untimed. Only rank 0 has the input.
    fn set_up(executor: &Executor, input: Option<Self::Input>) -> Result<Self>;

    /// For the rating: does typical work at least once, and then until the time is up.
    fn sample(&self, thread: &mut WorkerThread, until: Instant) -> Result<()>;

    /// Runs before each solve, untimed, with no message in flight. A barrier follows.
    fn reset(&mut self, executor: &Executor) -> Result<()>;

    /// What is timed. Rank 0 returns the answer, which is not used if the deadline has passed.
    fn solve(&self, executor: &Executor) -> Result<Option<Self::Answer>>;

    /// Runs on rank 0 after each solve, untimed.
    fn check(&self, answer: &Self::Answer) -> Result<()>;

    /// The contents of the output file.
    fn output(&self, answer: &Self::Answer) -> Result<Vec<u8>>;

    /// A flat object for the summary.
    fn describe(&self, answer: &Self::Answer) -> Value;
}
