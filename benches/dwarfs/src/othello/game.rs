//! The question that is asked: a position with White to move, a seed and a number of playouts.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::board::{Board, squares};
use crate::input::{InputFile, quoted};

const MAX_PLAYOUTS: u64 = 1_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Game {
    pub seed: u64,
    pub playouts: u64,
    /// White is the mover.
    pub board: Board,
}

impl Game {
    pub fn new(seed: u64, playouts: u64, board: Board) -> Result<Self> {
        ensure!(
            (1..=MAX_PLAYOUTS).contains(&playouts),
            "the number of playouts is {playouts}; it must be from 1 to {MAX_PLAYOUTS}"
        );
        let is_over = board.moves() == 0 && board.pass().moves() == 0;
        ensure!(!is_over, "the game is over: neither side has a move");
        Ok(Self {
            seed,
            playouts,
            board,
        })
    }

    pub fn read(file: &InputFile) -> Result<Self> {
        let mut words = file.lines()?.flat_map(|(line, text)| {
            let words = text.split(|c: char| c.is_whitespace() || c == ',' || c == ';');
            words
                .filter(|word| !word.is_empty())
                .map(move |word| (line, word))
        });
        let mut number = |what: &str| {
            let (line, word) = words
                .next()
                .with_context(|| format!("the {what} is missing"))?;
            let cause = || {
                format!(
                    "line {line}: the {what} must be a whole number from 0 up, not {}",
                    quoted(word)
                )
            };
            word.parse::<u64>().ok().with_context(cause)
        };
        let (seed, playouts) = (number("seed")?, number("number of playouts")?);

        let (mut board, mut count) = (Board { mover: 0, other: 0 }, 0usize);
        for (line, letter) in words.flat_map(|(line, word)| word.chars().map(move |c| (line, c))) {
            let square = if count < 64 { 1 << count } else { 0 };
            match letter.to_ascii_uppercase() {
                'W' => board.mover |= square,
                'B' => board.other |= square,
                'F' => {}
                _ => bail!(
                    "line {line}: {letter:?} is not a square: F (free), B (black) or W (white)"
                ),
            }
            count += 1;
        }
        ensure!(count == 64, "the board has {count} squares, not 64");
        Self::new(seed, playouts, board)
    }

    /// White's choices: its moves, or else the pass, which is no square.
    pub fn choices(&self) -> Vec<u64> {
        match self.board.moves() {
            0 => vec![0],
            moves => squares(moves).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Game, String> {
        Game::read(&InputFile::new(text)).map_err(|error| error.to_string())
    }

    #[test]
    fn boards_read_however_they_are_typed_or_name_their_fault() {
        let rows = "FFFFFFFF\n".repeat(3);
        let clean = format!("5\n100\n{rows}FFFWBFFF\nFFFBWFFF\n{rows}");
        let typed = format!(
            "\u{feff}# opening\r\n{}",
            clean.to_lowercase().replace('f', "f, ")
        );
        for text in [&clean, &typed, &clean.replace('\n', " ")] {
            assert_eq!(read(text), Ok(Game::new(5, 100, Board::OPENING).unwrap()));
        }
        for (text, cause) in [
            (String::new(), "the seed is missing"),
            (
                clean.replace("100", "many"),
                "line 2: the number of playouts",
            ),
            (clean.replace("100", "0"), "from 1 to"),
            (clean.replace("WB", "WX"), "line 6: 'X' is not a square"),
            (clean.replace("WB", "W"), "63 squares"),
            (clean.replace("WB", "WBB"), "65 squares"),
            (clean.replace('B', "W"), "the game is over"),
        ] {
            assert!(read(&text).unwrap_err().contains(cause), "{cause}");
        }
    }
}
