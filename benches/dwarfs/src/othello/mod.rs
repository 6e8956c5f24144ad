//! White's best move in Othello, by flat Monte Carlo: each move is followed by random games.

pub mod board;
mod game;
mod playout;
mod referee;

use std::{ops::Range, time::Instant};

use anyhow::Result;
use farside::Reduction;
use serde::Serialize;
use serde_json::{Value, json};

use self::{
    board::Board,
    game::Game,
    playout::{LANES, Playouts, Tally},
};
use crate::{
    crew::{Crew, Hand},
    dealer::{Dealer, MAX_UNITS, Policy},
    exchange::broadcast,
    flags::Sizes,
    input::InputFile,
    problem::Problem,
};

/// Dwarf Mine's.
const DEFAULT_SEED: u64 = 7337;
/// About a millisecond on a core, which dwarfs the cost of claiming it.
const BATCH: u64 = 2048;

pub struct Search {
    playouts: Playouts,
    /// Playouts in a unit of work.
    batch: u64,
    dealer: Dealer,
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

impl Problem for Search {
    const UNIT: &'static str = "playouts";
    type Input = Game;
    type Answer = Tally;

    fn read(file: &InputFile) -> Result<Game> {
        Game::read(file)
    }

    fn generate(sizes: &Sizes) -> Result<Game> {
        Game::new(
            sizes.seed.unwrap_or(DEFAULT_SEED),
            sizes.montecarlo_trials,
            Board::OPENING,
        )
    }

    fn set_up(crew: &Crew, game: Option<Game>) -> Result<Self> {
        let game = broadcast(crew.job(), game)?;
        let batch = (game.playouts / (32 * crew.threads() as u64)).clamp(1, BATCH);
        let batch = batch.max(game.playouts.div_ceil(MAX_UNITS as u64));
        let batch = batch.next_multiple_of(LANES as u64);
        Ok(Self {
            dealer: Dealer::new(
                crew,
                Policy::ByWeight,
                game.playouts.div_ceil(batch) as usize,
            )?,
            playouts: Playouts::new(game),
            batch,
        })
    }

    fn sample(&self, hand: &mut Hand, until: Instant) -> Result<()> {
        let count = hand
            .gpu()
            .map_or(BATCH, Playouts::gpu_batch)
            .min(self.playouts.game.playouts);
        let mut tally = self.playouts.empty_tally();
        loop {
            self.play(hand, 0..count, &mut tally)?;
            if Instant::now() >= until {
                break;
            }
        }
        std::hint::black_box(tally);
        Ok(())
    }

    fn reset(&mut self, crew: &Crew) -> Result<()> {
        self.dealer.reset(crew)
    }

    fn solve(&self, crew: &Crew) -> Result<Option<Tally>> {
        let mut tally = self.playouts.empty_tally();
        for part in crew.run(|hand| self.work(crew, hand))? {
            tally.add(&part);
        }
        let total = crew
            .job()
            .world()
            .reduce(0, &tally.0, Reduction::sum())
            .wait()?;
        Ok(total.map(Tally))
    }

    fn check(&self, tally: &Tally) -> Result<()> {
        referee::check(&self.playouts, tally)
    }

    fn output(&self, tally: &Tally) -> Result<Vec<u8>> {
        let Move {
            x, y, visits, wins, ..
        } = self.best(tally);
        Ok(format!("{x} {y} {visits} {wins}\n").into_bytes())
    }

    fn describe(&self, tally: &Tally) -> Value {
        json!(self.best(tally))
    }
}

impl Search {
    fn work(&self, crew: &Crew, hand: &mut Hand) -> Result<Tally> {
        let appetite = hand
            .gpu()
            .map_or(1, |gpu| Playouts::gpu_batch(gpu).div_ceil(self.batch));
        let mut supply = self.dealer.supply(crew, appetite as usize);
        let mut tally = self.playouts.empty_tally();
        while let Some(units) = supply.take(hand)? {
            let first_of = |unit| (unit as u64 * self.batch).min(self.playouts.game.playouts);
            self.play(hand, first_of(units.start)..first_of(units.end), &mut tally)?;
        }
        Ok(tally)
    }

    fn play(&self, hand: &mut Hand, numbers: Range<u64>, tally: &mut Tally) -> Result<()> {
        hand.did((numbers.end - numbers.start) as f64);
        match hand.gpu() {
            Some(gpu) => hand.compute(|| self.playouts.play_on(gpu, numbers, tally))?,
            None => hand.compute(|| self.playouts.play::<Board>(numbers, tally)),
        }
        Ok(())
    }

    /// The move that scores most, a draw counting half a win. Of equals, the first in row order.
    fn best(&self, tally: &Tally) -> Move {
        let moves = self.playouts.choices.iter().zip(tally.outcomes());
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
