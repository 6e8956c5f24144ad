//! A sparse matrix over GF(2), and sets of its columns that add up to zero.

use num_bigint::BigUint;

use super::lanczos;
use crate::deadline::Deadline;

/// Below this many columns elimination is quick, and Lanczos's blocks of 64 are too coarse.
const LANCZOS_FROM: usize = 400;

pub struct SparseMatrix {
    pub rows: usize,
    /// The rows of every 1, column after column.
    entries: Vec<u32>,
    ends: Vec<usize>,
    /// Each column's number as it was given.
    origins: Vec<usize>,
}

impl SparseMatrix {
    /// Leaves out every column that is alone in some row, as it can be in no dependency.
    pub fn new(columns: &[Vec<u32>], rows: usize) -> Self {
        let mut weights = vec![0u32; rows];
        columns
            .iter()
            .flatten()
            .for_each(|&row| weights[row as usize] += 1);
        let mut origins: Vec<usize> = (0..columns.len()).collect();
        loop {
            let before = origins.len();
            origins.retain(|&i| {
                let is_alone = columns[i].iter().any(|&row| weights[row as usize] == 1);
                if is_alone {
                    columns[i]
                        .iter()
                        .for_each(|&row| weights[row as usize] -= 1);
                }
                !is_alone
            });
            if origins.len() == before {
                break;
            }
        }
        // Neighbours of equal length make the loops over a column predictable.
        origins.sort_by_key(|&i| columns[i].len());
        let (mut entries, mut ends) = (Vec::new(), vec![0]);
        for &i in &origins {
            entries.extend(&columns[i]);
            ends.push(entries.len());
        }
        Self {
            rows,
            entries,
            ends,
            origins,
        }
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        self.ends
            .windows(2)
            .map(|ends| &self.entries[ends[0]..ends[1]])
    }

    /// Some sets of columns that add up to zero, by the numbers they were given with.
    pub fn dependencies(&self, deadline: Deadline) -> impl Iterator<Item = Vec<usize>> {
        let sets: Box<dyn Iterator<Item = Vec<usize>>> = match self.origins.len() {
            ..LANCZOS_FROM => Box::new(self.eliminate()),
            _ => Box::new(lanczos::dependencies(self, deadline)),
        };
        sets.filter(|set| !set.is_empty())
            .map(|set| set.into_iter().map(|i| self.origins[i]).collect())
    }

    /// Gauss's elimination. A column's low bits record which columns were added to make it.
    fn eliminate(&self) -> impl Iterator<Item = Vec<usize>> {
        let count = self.origins.len() as u64;
        let mut pivots: Vec<Option<BigUint>> = vec![None; self.rows];
        (0..).zip(self.columns()).filter_map(move |(i, column)| {
            let mut bits = BigUint::ZERO;
            bits.set_bit(i, true);
            column
                .iter()
                .for_each(|&row| bits.set_bit(count + u64::from(row), true));
            while let Some(row) = (bits.bits() - 1).checked_sub(count) {
                match &mut pivots[row as usize] {
                    Some(pivot) => bits ^= &*pivot,
                    vacant => {
                        *vacant = Some(bits);
                        return None;
                    }
                }
            }
            Some(
                (0..count as usize)
                    .filter(|&i| bits.bit(i as u64))
                    .collect(),
            )
        })
    }
}
