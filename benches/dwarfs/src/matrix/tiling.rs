//! Cutting the product into numbered tiles.

use std::ops::Range;

use crate::queue::MAX_UNITS;

/// Tall, because the kernel repacks its columns of the right matrix for every tile.
const LARGEST: [usize; 2] = [1024, 256];
const SMALLEST_SIDE: usize = 64;
/// With fewer, the last tile keeps the other threads waiting too long.
const TILES_PER_THREAD: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    height: usize,
    width: usize,
    /// Tiles are numbered down the columns of bands that are this many tiles high. A worker's run
    /// of numbers is then nearly a square, which needs the least of the operands.
    band: usize,
}

/// A tile's place in the grid of tiles.
#[derive(Clone, Copy)]
pub struct Tile {
    pub down: usize,
    pub across: usize,
}

impl Tiling {
    pub fn new([rows, depth, columns]: [usize; 3], workers: usize, threads: usize) -> Self {
        let wanted = if threads > 1 {
            (TILES_PER_THREAD * threads).min(MAX_UNITS / 4)
        } else {
            1
        };
        let (height, width) = (LARGEST[0].min(rows), LARGEST[1].min(columns));
        let mut tiling = Self {
            rows,
            depth,
            columns,
            height,
            width,
            band: 1,
        };
        // Only a product of one or two very long rows has too many.
        while tiling.count() > MAX_UNITS {
            tiling.width *= 2;
        }
        while tiling.count() < wanted && tiling.height.max(tiling.width) > SMALLEST_SIDE {
            let is_tall = tiling.height >= tiling.width;
            let side = if is_tall {
                &mut tiling.height
            } else {
                &mut tiling.width
            };
            *side = side.next_power_of_two() / 2;
        }
        let bands = (workers as f64 * rows as f64 / columns as f64)
            .sqrt()
            .ceil();
        tiling.band = tiling.tiles_down().div_ceil(bands as usize);
        tiling
    }

    pub fn tiles_down(&self) -> usize {
        self.rows.div_ceil(self.height)
    }

    pub fn tiles_across(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    pub fn count(&self) -> usize {
        self.tiles_down() * self.tiles_across()
    }

    pub fn tile(&self, number: usize) -> Tile {
        let full_band = self.band * self.tiles_across();
        let (top, within) = (number / full_band * self.band, number % full_band);
        let band = self.band.min(self.tiles_down() - top);
        Tile {
            down: top + within % band,
            across: within / band,
        }
    }

    pub fn rows_of(&self, down: usize) -> Range<usize> {
        down * self.height..self.rows.min((down + 1) * self.height)
    }

    pub fn columns_of(&self, across: usize) -> Range<usize> {
        across * self.width..self.columns.min((across + 1) * self.width)
    }

    /// Rows, depth and columns.
    pub fn shape_of(&self, tile: Tile) -> [usize; 3] {
        [
            self.rows_of(tile.down).len(),
            self.depth,
            self.columns_of(tile.across).len(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn tiles_cover_the_product_once() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let shape = [(); 3].map(|()| 1 + random.usize(..5000) / random.usize(1..50));
            let workers = random.usize(1..30);
            let tiling = Tiling::new(shape, workers, workers * random.usize(1..3));
            let (mut places, mut area) = (HashSet::new(), 0);
            for tile in (0..tiling.count()).map(|number| tiling.tile(number)) {
                let [rows, _, columns] = tiling.shape_of(tile);
                assert!(rows * columns > 0 && places.insert((tile.down, tile.across)));
                area += rows * columns;
            }
            assert_eq!(area, shape[0] * shape[2]);
        }
    }

    #[test]
    fn the_longest_row_and_column_can_be_dealt() {
        let longest = i32::MAX as usize;
        for shape in [[1, 1, longest], [longest, 1, 1]] {
            assert!(Tiling::new(shape, 1000, 100_000).count() <= MAX_UNITS);
        }
    }
}
