//! Random games. Playout number n is the same game wherever it is played.

use std::{cmp::Ordering, ops::Range};

use anyhow::Result;

use super::{board::Board, game::Game};
use crate::gpu::{Arg, Gpu, Kernel};

const KERNEL: Kernel = Kernel {
    name: "playouts",
    source: include_str!("playout.cu"),
};
const GPU_BLOCK: u32 = 128;
/// About this many playouts are played again by the check.
const AUDITS: u64 = 64;

/// A game's rules, so that the check can replay with others than the fast ones.
pub trait Rules {
    fn moves(board: Board) -> u64;
    fn play(board: Board, square: u64) -> Board;
}

impl Rules for Board {
    fn moves(board: Board) -> u64 {
        board.moves()
    }

    fn play(board: Board, square: u64) -> Board {
        board.play(square)
    }
}

/// SplitMix64's output function.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Sums over playouts, as words that can be added up in any order: White's losses, draws and wins
/// for each of its choices, and then a fingerprint of the audited games' last positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally(pub Vec<u64>);

impl Tally {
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
        // One more than a multiple of their number, so that the audits too take the choices in turn.
        let rounds = game.playouts / AUDITS / choices.len() as u64;
        let audit_every = rounds * choices.len() as u64 + 1;
        Self {
            game,
            choices,
            audit_every,
        }
    }

    pub fn empty_tally(&self) -> Tally {
        Tally(vec![0; 3 * self.choices.len() + 1])
    }

    /// The numbers of the playouts that make up the fingerprint.
    pub fn audited(&self) -> impl Iterator<Item = u64> {
        (0..self.game.playouts).step_by(self.audit_every as usize)
    }

    pub fn play<R: Rules>(&self, numbers: impl Iterator<Item = u64>, tally: &mut Tally) {
        for number in numbers {
            let choice = (number % self.choices.len() as u64) as usize;
            let key = mix(mix(self.game.seed) ^ number);
            let Board {
                mover: white,
                other: black,
            } = finish::<R>(R::play(self.game.board, self.choices[choice]), key);
            let outcome = match white.count_ones().cmp(&black.count_ones()) {
                Ordering::Less => 0,
                Ordering::Equal => 1,
                Ordering::Greater => 2,
            };
            tally.0[3 * choice + outcome] += 1;
            if number % self.audit_every == 0 {
                let fingerprint = &mut tally.0[3 * self.choices.len()];
                *fingerprint =
                    fingerprint.wrapping_add(mix(mix(white) ^ black).wrapping_add(outcome as u64));
            }
        }
    }

    /// Enough playouts to fill the GPU many times over.
    pub fn gpu_batch(gpu: &Gpu) -> u64 {
        u64::from(gpu.multiprocessors()) * 8192
    }

    pub fn play_on(&self, gpu: &Gpu, numbers: Range<u64>, tally: &mut Tally) -> Result<()> {
        let (choices, sums) = (gpu.upload(&self.choices)?, gpu.zeros::<u64>(tally.0.len())?);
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
        tally.add(&Tally(gpu.download(&sums)?));
        Ok(())
    }
}

/// Plays uniformly random moves, Black first, until neither side has one. White is the mover of the result.
fn finish<R: Rules>(mut board: Board, mut key: u64) -> Board {
    let (mut white_moves, mut has_passed) = (false, false);
    loop {
        let mut moves = R::moves(board);
        if moves != 0 {
            key = key.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let skipped = ((mix(key) >> 32) * u64::from(moves.count_ones())) >> 32;
            for _ in 0..skipped {
                moves &= moves - 1;
            }
        } else if has_passed {
            return if white_moves { board } else { board.pass() };
        }
        has_passed = moves == 0;
        board = R::play(board, moves & moves.wrapping_neg());
        white_moves = !white_moves;
    }
}
