//! Othello's rules on bitboards. Bit `8 * y + x` is the square in column `x` of row `y`.

/// Without the first and last columns, no run of discs can wrap from one row to the next.
const INNER_COLUMNS: u64 = 0x7e7e_7e7e_7e7e_7e7e;

/// Unites what is found on the four lines through a square, each given by the step along it and
/// where a run may lie. It is no loop, so that a loop over boards is the one to get the vectors.
#[inline(always)]
fn on_all_lines(find: impl Fn(u32, u64) -> u64) -> u64 {
    find(1, INNER_COLUMNS) | find(7, INNER_COLUMNS) | find(8, !0) | find(9, INNER_COLUMNS)
}

/// A position, as the side to move sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Board {
    pub mover: u64,
    pub other: u64,
}

/// The runs of `discs` that start next to a square of `from`, in the direction that `shift` goes.
#[inline(always)]
fn runs(from: u64, discs: u64, step: u32, shift: impl Fn(u64, u32) -> u64) -> u64 {
    let pairs = discs & shift(discs, step);
    let mut run = discs & shift(from, step);
    run |= discs & shift(run, step);
    run |= pairs & shift(run, 2 * step);
    run | pairs & shift(run, 2 * step)
}

#[inline(always)]
fn up(bits: u64, step: u32) -> u64 {
    bits << step
}

#[inline(always)]
fn down(bits: u64, step: u32) -> u64 {
    bits >> step
}

impl Board {
    pub const OPENING: Self = Self {
        mover: 1 << 27 | 1 << 36,
        other: 1 << 28 | 1 << 35,
    };

    /// The squares on which the mover may play.
    #[inline(always)]
    pub fn moves(self) -> u64 {
        let ends = on_all_lines(
            #[inline(always)]
            |step, allowed| {
                let discs = self.other & allowed;
                runs(self.mover, discs, step, up) << step
                    | runs(self.mover, discs, step, down) >> step
            },
        );
        ends & !(self.mover | self.other)
    }

    /// The position after a move on `square`, a single bit. No bit at all is a pass.
    #[inline(always)]
    pub fn play(self, square: u64) -> Self {
        let if_closed = |run, end: u64| if end & self.mover == 0 { 0 } else { run };
        let flipped = on_all_lines(
            #[inline(always)]
            |step, allowed| {
                let above = runs(square, self.other & allowed, step, up);
                let below = runs(square, self.other & allowed, step, down);
                if_closed(above, above << step) | if_closed(below, below >> step)
            },
        );
        Self {
            mover: self.other ^ flipped,
            other: self.mover | flipped | square,
        }
    }

    pub fn pass(self) -> Self {
        Self {
            mover: self.other,
            other: self.mover,
        }
    }

    /// The leaves of the game tree at `depth`. A pass is a ply, and a game that ends sooner is a leaf.
    pub fn perft(self, depth: u32) -> u64 {
        match (depth, self.moves()) {
            (0, _) => 1,
            (1, moves) => moves.count_ones().max(1).into(),
            (_, 0) if self.pass().moves() == 0 => 1,
            (_, 0) => self.pass().perft(depth - 1),
            (_, moves) => squares(moves)
                .map(|square| self.play(square).perft(depth - 1))
                .sum(),
        }
    }
}

/// Each set bit by itself, from the lowest.
pub fn squares(mut bits: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let lowest = bits & bits.wrapping_neg();
        bits ^= lowest;
        (lowest != 0).then_some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Aart Bik's counts. Passes first appear at depth 9, and finished games count at 10.
    #[test]
    fn perft_matches_the_published_counts() {
        let counts = [
            4, 12, 56, 244, 1396, 8200, 55_092, 390_216, 3_005_288, 24_571_284,
        ];
        assert_eq!(
            (1..=10)
                .map(|depth| Board::OPENING.perft(depth))
                .collect::<Vec<_>>(),
            counts
        );
    }
}
