//! White's best move in Othello, by flat Monte Carlo: each move is followed by random games.

pub mod board;
mod game;
mod playout;
mod reference;

use std::{ops::Range, time::Instant};

use anyhow::Result;
use farside::Reduction;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::playout::KERNEL;
use self::{
    board::Board,
    game::Game,
    playout::{LANES, Playouts, Scores},
};
use crate::{
    exchange::broadcast,
    executor::{Executor, WorkerThread},
    flags::ProblemSizes,
    input::InputFile,
    problem::Problem,
    queue::{MAX_UNITS, Policy, WorkQueue},
};

/// Dwarf Mine's.
const DEFAULT_SEED: u64 = 7337;
/// About a millisecond on a core, which dwarfs the cost of claiming it.
const BATCH: u64 = 2048;

pub struct MoveSearch {
    playouts: Playouts,
    /// Playouts in a unit of work.
    batch: u64,
    queue: WorkQueue,
}

/// A pass is at -1, -1.
#[derive(Serialize)]
struct Move {
    x: i32,
    y: i32,
    visits: u64,
    wins: u64,
    draws: u64,
}

impl Problem for MoveSearch {
    const UNIT: &'static str = "playouts";
    type Input = Game;
    type Answer = Scores;

    fn read(file: &InputFile) -> Result<Game> {
        Game::read(file)
    }

    fn generate(sizes: &ProblemSizes) -> Result<Game> {
        Game::new(
            sizes.seed.unwrap_or(DEFAULT_SEED),
            sizes.montecarlo_trials,
            Board::OPENING,
        )
    }

    fn set_up(executor: &Executor, game: Option<Game>) -> Result<Self> {
        let game = broadcast(executor.job(), game)?;
        let batch = (game.playouts / (32 * executor.threads() as u64)).clamp(1, BATCH);
        let batch = batch.max(game.playouts.div_ceil(MAX_UNITS as u64));
        let batch = batch.next_multiple_of(LANES as u64);
        Ok(Self {
            queue: WorkQueue::new(
                executor,
                Policy::ByWeight,
                game.playouts.div_ceil(batch) as usize,
            )?,
            playouts: Playouts::new(game),
            batch,
        })
    }

    fn sample(&self, thread: &mut WorkerThread, until: Instant) -> Result<()> {
        let count = thread
            .gpu()
            .map_or(BATCH, Playouts::gpu_batch)
            .min(self.playouts.game.playouts);
        let mut scores = self.playouts.empty_scores();
        loop {
            self.play(thread, 0..count, &mut scores)?;
            if Instant::now() >= until {
                break;
            }
        }
        std::hint::black_box(scores);
        Ok(())
    }

    fn reset(&mut self, executor: &Executor) -> Result<()> {
        self.queue.reset(executor)
    }

    fn solve(&self, executor: &Executor) -> Result<Option<Scores>> {
        let mut scores = self.playouts.empty_scores();
        for part in executor.run(|thread| self.work(executor, thread))? {
            scores.add(&part);
        }
        let total = executor
            .job()
            .world()
            .reduce(0, &scores.0, Reduction::sum())
            .wait()?;
        Ok(total.map(Scores))
    }

    fn check(&self, scores: &Scores) -> Result<()> {
        reference::check(&self.playouts, scores)
    }

    fn output(&self, scores: &Scores) -> Result<Vec<u8>> {
        let Move {
            x, y, visits, wins, ..
        } = self.best(scores);
        Ok(format!("{x} {y} {visits} {wins}\n").into_bytes())
    }

    fn describe(&self, scores: &Scores) -> Value {
        json!(self.best(scores))
    }
}

impl MoveSearch {
    fn work(&self, executor: &Executor, thread: &mut WorkerThread) -> Result<Scores> {
        let batch = thread
            .gpu()
            .map_or(1, |gpu| Playouts::gpu_batch(gpu).div_ceil(self.batch));
        let mut consumer = self.queue.consumer(executor, batch as usize);
        let mut scores = self.playouts.empty_scores();
        while let Some(units) = consumer.take(thread)? {
            let first_of = |unit| (unit as u64 * self.batch).min(self.playouts.game.playouts);
            self.play(
                thread,
                first_of(units.start)..first_of(units.end),
                &mut scores,
            )?;
        }
        Ok(scores)
    }

    fn play(
        &self,
        thread: &mut WorkerThread,
        numbers: Range<u64>,
        scores: &mut Scores,
    ) -> Result<()> {
        thread.add_work((numbers.end - numbers.start) as f64);
        match thread.gpu() {
            Some(gpu) => thread.compute(|| self.playouts.play_on(gpu, numbers, scores))?,
            None => thread.compute(|| self.playouts.play::<Board>(numbers, scores)),
        }
        Ok(())
    }

    /// The move that scores most, a draw counting half a win. Of equals, the first in row order.
    fn best(&self, scores: &Scores) -> Move {
        let moves = self.playouts.choices.iter().zip(scores.outcomes());
        let moves = moves.map(|(&square, &[losses, draws, wins])| {
            let index = square.trailing_zeros() as i32;
            let (x, y) = if square == 0 {
                (-1, -1)
            } else {
                (index % 8, index / 8)
            };
            Move {
                x,
                y,
                visits: losses + draws + wins,
                wins,
                draws,
            }
        });
        let score = |it: &Move| (2 * it.wins + it.draws) as f64 / it.visits as f64;
        let tried = moves.filter(|it| it.visits > 0);
        let best = tried.min_by(|a, b| score(b).total_cmp(&score(a)));
        best.expect("there is at least one playout")
    }
}
