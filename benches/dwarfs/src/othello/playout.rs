//! Random games. Playout number n is the same game wherever it is played.

use std::{cmp::Ordering, ops::Range};

use anyhow::Result;

use super::{board::Board, game::Game};
use crate::{
    gpu::{Arg, Gpu, Kernel},
    vectors::vectorised,
};

pub const KERNEL: Kernel = Kernel {
    name: "playouts",
    source: include_str!("playout.cu"),
};
const GPU_BLOCK: u32 = 128;
/// Games that a core plays side by side, in the lanes of its vectors.
pub const LANES: usize = 32;
/// About this many playouts are played again by the check.
const AUDITS: u64 = 64;

/// A game's rules, so that the check can replay with others than the fast ones.
pub trait Rules {
    fn moves(board: Board) -> u64;
    fn play(board: Board, square: u64) -> Board;
}

impl Rules for Board {
    #[inline(always)]
    fn moves(board: Board) -> u64 {
        board.moves()
    }

    #[inline(always)]
    fn play(board: Board, square: u64) -> Board {
        board.play(square)
    }
}

/// SplitMix64's output function.
#[inline(always)]
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Sums over playouts, as words that can be added up in any order: White's losses, draws and wins
/// for each of its choices, and then a fingerprint of the replayed games' last positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scores(pub Vec<u64>);

impl Scores {
    pub fn add(&mut self, other: &Self) {
        for (sum, word) in self.0.iter_mut().zip(&other.0) {
            *sum = sum.wrapping_add(*word);
        }
    }

    /// Losses, draws and wins.
    pub fn outcomes(&self) -> &[[u64; 3]] {
        self.0.as_chunks().0
    }

    pub fn fingerprint(&self) -> u64 {
        self.0[self.0.len() - 1]
    }
}

pub struct Playouts {
    pub game: Game,
    /// White's choices take turns: playout n opens with choice n modulo their number.
    pub choices: Vec<u64>,
    audit_every: u64,
}

impl Playouts {
    pub fn new(game: Game) -> Self {
        let choices = game.choices();
        // One more than a multiple of their number, so that the replays cover every choice.
        let rounds = game.playouts / AUDITS / choices.len() as u64;
        let audit_every = rounds * choices.len() as u64 + 1;
        Self {
            game,
            choices,
            audit_every,
        }
    }

    pub fn empty_scores(&self) -> Scores {
        Scores(vec![0; 3 * self.choices.len() + 1])
    }

    /// The numbers of the playouts that make up the fingerprint.
    pub fn replayed_games(&self) -> impl Iterator<Item = u64> {
        (0..self.game.playouts).step_by(self.audit_every as usize)
    }

    pub fn play<R: Rules>(&self, mut numbers: impl Iterator<Item = u64>, scores: &mut Scores) {
        let openings = self.choices.iter();
        let openings: Vec<Board> = openings
            .map(|&square| R::play(self.game.board, square))
            .collect();
        loop {
            let group: Vec<u64> = numbers.by_ref().take(LANES).collect();
            if group.is_empty() {
                return;
            }
            let mut games = Games::default();
            for (lane, &number) in group.iter().enumerate() {
                let Board { mover, other } = openings[self.choice_of(number)];
                (games.black[lane], games.white[lane]) = (mover, other);
                games.keys[lane] = mix(mix(self.game.seed) ^ number);
            }
            vectorised(
                #[inline(always)]
                || games.finish::<R>(),
            );
            for (lane, &number) in group.iter().enumerate() {
                self.score(number, games.white[lane], games.black[lane], scores);
            }
        }
    }

    fn choice_of(&self, number: u64) -> usize {
        (number % self.choices.len() as u64) as usize
    }

    fn score(&self, number: u64, white: u64, black: u64, scores: &mut Scores) {
        let outcome = match white.count_ones().cmp(&black.count_ones()) {
            Ordering::Less => 0,
            Ordering::Equal => 1,
            Ordering::Greater => 2,
        };
        scores.0[3 * self.choice_of(number) + outcome] += 1;
        if number.is_multiple_of(self.audit_every) {
            let fingerprint = &mut scores.0[3 * self.choices.len()];
            *fingerprint =
                fingerprint.wrapping_add(mix(mix(white) ^ black).wrapping_add(outcome as u64));
        }
    }

    /// Enough playouts to fill the GPU many times over.
    pub fn gpu_batch(gpu: &Gpu) -> u64 {
        u64::from(gpu.multiprocessors()) * 8192
    }

    pub fn play_on(&self, gpu: &Gpu, numbers: Range<u64>, scores: &mut Scores) -> Result<()> {
        let (choices, sums) = (
            gpu.upload(&self.choices)?,
            gpu.zeros::<u64>(scores.0.len())?,
        );
        let args = [
            Arg::U64(self.game.board.mover),
            Arg::U64(self.game.board.other),
            Arg::U64(self.game.seed),
            Arg::U64(numbers.start),
            Arg::U64(numbers.end),
            Arg::U64(self.audit_every),
            Arg::Buffer(&choices),
            Arg::U32(self.choices.len() as u32),
            Arg::Buffer(&sums),
        ];
        gpu.launch(&KERNEL, 16 * gpu.multiprocessors(), GPU_BLOCK, &args)?;
        scores.add(&Scores(gpu.download(&sums)?));
        Ok(())
    }
}

/// Games that are played in step. One that is over, or whose board is empty, goes on passing.
#[derive(Default)]
struct Games {
    black: [u64; LANES],
    white: [u64; LANES],
    /// The state of each one's random numbers.
    keys: [u64; LANES],
}

impl Games {
    /// Plays uniformly random moves, Black first, until neither side has one in any game.
    #[inline(always)]
    fn finish<R: Rules>(&mut self) {
        let Self { black, white, keys } = self;
        while turn::<R>(black, white, keys) | turn::<R>(white, black, keys) {}
    }
}

/// One side moves or passes in every game. Says whether it moved in any.
#[inline(always)]
fn turn<R: Rules>(
    movers: &mut [u64; LANES],
    others: &mut [u64; LANES],
    keys: &mut [u64; LANES],
) -> bool {
    let mut squares = [0; LANES];
    for lane in 0..LANES {
        let (mover, other) = (movers[lane], others[lane]);
        squares[lane] = R::moves(Board { mover, other });
    }
    for (moves, key) in squares.iter_mut().zip(keys) {
        *key = key.wrapping_add(if *moves == 0 {
            0
        } else {
            0x9e37_79b9_7f4a_7c15
        });
        *moves = nth_square(
            *moves,
            ((mix(*key) >> 32) * u64::from(moves.count_ones())) >> 32,
        );
    }
    for lane in 0..LANES {
        let (mover, other) = (movers[lane], others[lane]);
        let next = R::play(Board { mover, other }, squares[lane]);
        (movers[lane], others[lane]) = (next.other, next.mover);
    }
    squares != [0; LANES]
}

/// The set bit that has `n` others below it, found by halving and with no branch.
#[inline(always)]
fn nth_square(bits: u64, n: u64) -> u64 {
    let narrow = |place: u64, width: u64| {
        let below = u64::from((bits & ((1 << (place + width)) - 1)).count_ones());
        if below <= n { place + width } else { place }
    };
    let byte = narrow(narrow(narrow(0, 32), 16), 8);
    bits & 1 << narrow(narrow(narrow(byte, 4), 2), 1)
}
