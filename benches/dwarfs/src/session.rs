//! One rank's course through a run: set up, rate, then solve and check again and again.

use std::{
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use harness::{Run, lock, output::write_atomically, status::complain};

use crate::{
    NAME,
    deadline::{Deadline, OutOfTime},
    exchange::{agree, broadcast},
    executor::Executor,
    flags::{FirstSplit, Flags, SolvePlan},
    gpu::Library,
    input::InputFile,
    problem::Problem,
    results::Measurements,
    weights, workers,
};

pub struct Session<'a> {
    run: Run,
    flags: &'a Flags,
    plan: SolvePlan,
    deadline: Deadline,
    measurements: &'a Mutex<Measurements>,
}

impl<'a> Session<'a> {
    /// Takes over rank 0's plan. Collective.
    pub fn new(run: Run, flags: &'a Flags, measurements: &'a Mutex<Measurements>) -> Result<Self> {
        let plan: SolvePlan = broadcast(run.job(), Some(flags.plan.clone()))?;
        let (ours, theirs, rank) = (flags.plan.category, plan.category, run.job().rank());
        let mismatch = || anyhow!("rank 0 has -c {theirs}, but rank {rank} has -c {ours}");
        agree(
            run.job(),
            (ours == theirs).then_some(()).ok_or_else(mismatch),
        )?;
        Ok(Self {
            deadline: Deadline::agreed(run.job(), flags.common.time_limit)?,
            run,
            flags,
            plan,
            measurements,
        })
    }

    /// Runs the plan's problem to its end, or to the deadline.
    pub fn conduct(&self) -> Result<()> {
        match self.plan.category.execute(self) {
            Err(error) if error.is::<OutOfTime>() => {
                self.run.mark_partial();
                self.run.console().end_progress();
                // The status is 0, so this is all that explains a missing file.
                if self.run.job().rank() == 0 && lock(self.measurements).answer.is_null() {
                    complain(NAME, format!("{error} before it had an answer"));
                }
                Ok(())
            }
            ended => ended,
        }
    }

    /// `library` is what the problem's GPU form needs.
    pub fn execute<P: Problem>(&self, library: Library) -> Result<()> {
        let job = self.run.job();
        let (workers, gpus) = workers::discover(job, &self.flags.processors, library)?;
        let input = self.on_rank_zero(|| match &self.flags.input {
            Some(path) => InputFile::parse(path, P::read),
            None => P::generate(&self.flags.sizes),
        })?;
        let imported = self.import_weights(workers.len())?;

        let (run, rebalances) = (self.run.clone(), !self.plan.no_rebalance);
        let mut executor = Executor::new(run, workers, gpus, rebalances, self.deadline);
        let mut problem = P::set_up(&executor, input)?;
        lock(self.measurements).open(P::UNIT, executor.workers());
        let shares_by_rating = self.plan.split == FirstSplit::Rated
            && self.plan.category.is_shared_by_weight()
            && imported.is_none()
            && executor.workers().len() > 1;
        if shares_by_rating || self.plan.export_configuration.is_some() || self.plan.skip_benchmark
        {
            let rated = self.rate(&executor, &problem)?;
            if self.plan.split == FirstSplit::Rated {
                executor.weights = rated;
            }
        }
        if let Some(weights) = imported {
            executor.weights = weights;
        }
        lock(self.measurements)
            .weights
            .clone_from(&executor.weights);
        if self.plan.skip_benchmark {
            return Ok(());
        }
        self.repeat(&mut executor, &mut problem)
    }

    /// A step whose failure is the fault of the user's flags or files.
    fn on_rank_zero<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let job = self.run.job();
        agree(job, (job.rank() == 0).then(step).transpose())
    }

    fn import_weights(&self, workers: usize) -> Result<Option<Vec<f64>>> {
        let SolvePlan {
            import_configuration: import,
            export_configuration: export,
            ..
        } = &self.plan;
        // A file that is to be both would only give back the rating.
        let Some(path) = import.as_ref().filter(|_| import != export) else {
            return Ok(None);
        };
        let read = || InputFile::parse(Path::new(path), |file| weights::read(file, workers));
        broadcast(self.run.job(), self.on_rank_zero(read)?).map(Some)
    }

    /// All workers are rated at once, as they will later compete for caches and memory.
    fn rate(&self, executor: &Executor, problem: &impl Problem) -> Result<Vec<f64>> {
        let sample = |time| {
            let until = self.deadline.cap(Instant::now() + time);
            executor.run(|thread| problem.sample(thread, until))?;
            executor.check_deadline()?;
            executor.gather_usage()
        };
        // The first use of a GPU compiles its kernels.
        sample(Duration::ZERO)?;
        let usages = sample(self.plan.rating_time)?;
        let seen = executor.workers().iter().zip(&usages);
        let ratings: Vec<f64> = seen
            .map(|(worker, usage)| weights::speed(worker, usage))
            .collect();
        let weights = weights::normalised(&ratings);
        lock(self.measurements).ratings = ratings;
        if let (Some(path), 0) = (&self.plan.export_configuration, executor.job().rank()) {
            write_atomically(Path::new(path), weights::write(&weights).as_bytes())?;
        }
        Ok(weights)
    }

    fn repeat<P: Problem>(&self, executor: &mut Executor, problem: &mut P) -> Result<()> {
        let (job, console) = (self.run.job(), self.run.console());
        let warm_ups = u64::from(self.plan.numwarmups);
        let solves = warm_ups + u64::from(self.plan.timed_solves());
        console.start_progress(solves, "solves");
        // Drops the usage of the set-up.
        executor.gather_usage()?;
        for solve in 0..solves {
            problem.reset(executor)?;
            executor.check_deadline()?;
            job.barrier().wait()?;
            let began = Instant::now();
            let answer = problem.solve(executor)?;
            let time = began.elapsed();
            job.quiesce().wait()?;
            executor.check_deadline()?;
            let usages = executor.gather_usage()?;
            if let Some(answer) = answer {
                self.accept(problem, &answer, solve == 0)?;
            }

            let mut measurements = lock(self.measurements);
            if solve >= warm_ups {
                measurements.record(time, &executor.weights, &usages, console);
            }
            let may_correct = executor.rebalances() && self.plan.category.is_shared_by_weight();
            let better = weights::corrected(&executor.weights, executor.workers(), &usages);
            if let Some(better) = better.filter(|_| may_correct && solve + 1 < solves) {
                executor.weights = better;
                measurements.rebalanced += 1;
            }
            console.advance(1);
        }
        Ok(())
    }

    /// The first answer is written at once, so that a run which is cut short still leaves it.
    fn accept<P: Problem>(&self, problem: &P, answer: &P::Answer, is_first: bool) -> Result<()> {
        problem
            .check(answer)
            .context("the answer fails its check")?;
        if is_first {
            lock(self.measurements).answer = problem.describe(answer);
            if let Some(path) = &self.flags.output {
                write_atomically(path, &problem.output(answer)?)?;
            }
        }
        Ok(())
    }
}
