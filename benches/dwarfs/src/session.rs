//! One rank's course through a run: set up, rate, then solve and check again and again.

use std::{
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use harness::{Run, lock, output::write_atomically};

use crate::{
    crew::Crew,
    exchange::{agree, all_gather, broadcast},
    flags::{Flags, Plan, Split},
    gpu::Library,
    input::InputFile,
    problem::Problem,
    results::Sheet,
    weights, workers,
};

pub struct Session<'a> {
    run: Run,
    flags: &'a Flags,
    plan: Plan,
    sheet: &'a Mutex<Sheet>,
}

impl<'a> Session<'a> {
    /// Takes over rank 0's plan. Collective.
    pub fn new(run: Run, flags: &'a Flags, sheet: &'a Mutex<Sheet>) -> Result<Self> {
        let plan: Plan = broadcast(run.job(), Some(flags.plan.clone()))?;
        let (ours, theirs, rank) = (flags.plan.category, plan.category, run.job().rank());
        let mismatch = || anyhow!("rank 0 has -c {theirs}, but rank {rank} has -c {ours}");
        agree(
            run.job(),
            (ours == theirs).then_some(()).ok_or_else(mismatch),
        )?;
        Ok(Self {
            run,
            flags,
            plan,
            sheet,
        })
    }

    /// `library` is what the problem's GPU form needs.
    pub fn conduct<P: Problem>(&self, library: Library) -> Result<()> {
        let job = self.run.job();
        let workers = workers::discover(job, &self.flags.processors, library)?;
        let input = self.on_rank_zero(|| match &self.flags.input {
            Some(path) => InputFile::parse(path, P::read),
            None => P::generate(&self.flags.sizes),
        })?;
        let imported = self.import_weights(workers.len())?;

        let mut crew = Crew::new(self.run.clone(), workers, !self.plan.no_rebalance)?;
        let mut problem = P::set_up(&crew, input)?;
        lock(self.sheet).open(P::UNIT, crew.workers());
        let shares_by_rating = self.plan.split == Split::Rated
            && self.plan.category.is_shared_by_weight()
            && imported.is_none()
            && crew.workers().len() > 1;
        if shares_by_rating || self.plan.export_configuration.is_some() || self.plan.skip_benchmark
        {
            let rated = self.rate(&crew, &problem)?;
            if self.plan.split == Split::Rated {
                crew.weights = rated;
            }
        }
        if let Some(weights) = imported {
            crew.weights = weights;
        }
        lock(self.sheet).weights.clone_from(&crew.weights);
        if self.plan.skip_benchmark {
            return Ok(());
        }
        self.repeat(&mut crew, &mut problem)
    }

    /// A step whose failure is the fault of the user's flags or files.
    fn on_rank_zero<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let job = self.run.job();
        agree(job, (job.rank() == 0).then(step).transpose())
    }

    fn import_weights(&self, workers: usize) -> Result<Option<Vec<f64>>> {
        let Plan {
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
    fn rate(&self, crew: &Crew, problem: &impl Problem) -> Result<Vec<f64>> {
        let sample = |time| {
            let until = Instant::now() + time;
            crew.run(|hand| problem.sample(hand, until))?;
            crew.settle()
        };
        // The first use of a GPU compiles its kernels.
        sample(Duration::ZERO)?;
        let ledgers = sample(self.plan.rating_time)?;
        let seen = crew.workers().iter().zip(&ledgers);
        let ratings: Vec<f64> = seen
            .map(|(worker, ledger)| weights::speed(worker, ledger))
            .collect();
        let weights = weights::normalised(&ratings);
        lock(self.sheet).ratings = ratings;
        if let (Some(path), 0) = (&self.plan.export_configuration, crew.job().rank()) {
            write_atomically(Path::new(path), weights::write(&weights).as_bytes())?;
        }
        Ok(weights)
    }

    fn repeat<P: Problem>(&self, crew: &mut Crew, problem: &mut P) -> Result<()> {
        let (job, console) = (self.run.job(), self.run.console());
        let warm_ups = u64::from(self.plan.numwarmups);
        let solves = warm_ups + u64::from(self.plan.numiter);
        console.start_progress(solves, "solves");
        // Drops what the set-up booked.
        crew.settle()?;
        for solve in 0..solves {
            problem.reset(crew)?;
            if all_gather(job, &self.run.out_of_time())?.contains(&true) {
                self.run.mark_partial();
                break;
            }
            job.barrier().wait()?;
            let began = Instant::now();
            let answer = problem.solve(crew)?;
            let time = began.elapsed();
            job.quiesce().wait()?;
            let ledgers = crew.settle()?;
            if let Some(answer) = answer {
                self.accept(problem, &answer, solve == 0)?;
            }

            let mut sheet = lock(self.sheet);
            if solve >= warm_ups {
                sheet.record(time, &crew.weights, &ledgers, console);
            }
            let may_correct = crew.rebalances() && self.plan.category.is_shared_by_weight();
            let better = weights::corrected(&crew.weights, crew.workers(), &ledgers);
            if let Some(better) = better.filter(|_| may_correct && solve + 1 < solves) {
                crew.weights = better;
                sheet.rebalanced += 1;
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
            lock(self.sheet).answer = problem.describe(answer);
            if let Some(path) = &self.flags.output {
                write_atomically(path, &problem.output(answer)?)?;
            }
        }
        Ok(())
    }
}
