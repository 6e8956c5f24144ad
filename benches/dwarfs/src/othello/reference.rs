//! The check of the scores, with reference rules that walk the board square by square.

use anyhow::{Result, ensure};

use super::{
    board::{Board, squares},
    playout::{Playouts, Rules, Scores},
};

struct ReferenceRules;

impl ReferenceRules {
    fn flips(board: Board, square: u64) -> u64 {
        let index = square.trailing_zeros() as i32;
        let directions = [
            (-1, -1),
            (-1, 0),
            (-1, 1),
            (0, -1),
            (0, 1),
            (1, -1),
            (1, 0),
            (1, 1),
        ];
        let flips_towards = |(right, down): (i32, i32)| {
            let (mut x, mut y, mut run) = (index % 8, index / 8, 0);
            loop {
                (x, y) = (x + right, y + down);
                let is_on_board = (0..8).contains(&x) && (0..8).contains(&y);
                let next = if is_on_board { 1 << (8 * y + x) } else { 0 };
                if next & board.other == 0 {
                    return if next & board.mover == 0 { 0 } else { run };
                }
                run |= next;
            }
        };
        directions.into_iter().map(flips_towards).sum()
    }
}

impl Rules for ReferenceRules {
    fn moves(board: Board) -> u64 {
        let free = squares(!(board.mover | board.other));
        free.filter(|&square| Self::flips(board, square) != 0).sum()
    }

    fn play(board: Board, square: u64) -> Board {
        let flipped = if square == 0 {
            0
        } else {
            Self::flips(board, square)
        };
        Board {
            mover: board.other - flipped,
            other: board.mover + flipped + square,
        }
    }
}

pub fn check(playouts: &Playouts, scores: &Scores) -> Result<()> {
    let are_legal =
        playouts.choices.iter().sum::<u64>() == ReferenceRules::moves(playouts.game.board);
    ensure!(are_legal, "White's moves are not the legal ones");
    let choices = playouts.choices.len() as u64;
    for (choice, outcomes) in (0..).zip(scores.outcomes()) {
        let due = playouts
            .game
            .playouts
            .saturating_sub(choice)
            .div_ceil(choices);
        let visits: u64 = outcomes.iter().sum();
        ensure!(
            visits == due,
            "move {choice} has {visits} playouts, not {due}"
        );
    }
    let mut replayed = playouts.empty_scores();
    playouts.play::<ReferenceRules>(playouts.replayed_games(), &mut replayed);
    let agrees = replayed.fingerprint() == scores.fingerprint();
    ensure!(agrees, "the games that were played again ended otherwise");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::othello::game::Game;

    fn played<R: Rules>(playouts: &Playouts, numbers: impl Iterator<Item = u64>) -> Scores {
        let mut scores = playouts.empty_scores();
        playouts.play::<R>(numbers, &mut scores);
        scores
    }

    #[test]
    fn both_rules_play_the_same_games_from_any_position() {
        let mut random = fastrand::Rng::with_seed(9);
        for seed in 0..200 {
            let (taken, white) = (random.u64(..) | random.u64(..), random.u64(..));
            let board = Board {
                mover: taken & white,
                other: taken & !white,
            };
            let playouts = Playouts::new(Game::new(seed, 20, board).unwrap());
            assert_eq!(
                played::<Board>(&playouts, 0..20),
                played::<ReferenceRules>(&playouts, 0..20)
            );
        }
    }

    #[test]
    fn a_missing_or_different_game_fails_the_check() {
        let playouts = Playouts::new(Game::new(1, 1001, Board::OPENING).unwrap());
        check(&playouts, &played::<Board>(&playouts, 0..1001)).unwrap();
        assert!(check(&playouts, &played::<Board>(&playouts, 0..1000)).is_err());
        assert!(check(&playouts, &played::<Board>(&playouts, 4..1005)).is_err());
    }
}
