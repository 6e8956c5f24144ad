//! Montgomery's block Lanczos method: null vectors of a sparse matrix B over GF(2), 64 at a time.
//!
//! It solves AX = AY for A = BᵀB and a random Y. A block of 64 vectors is a word for each column of
//! B, and the names follow Montgomery's paper of 1995.

use std::array;

use super::matrix::SparseMatrix;
use crate::deadline::Deadline;

/// A 64 × 64 matrix, a word for each row.
type Square = [u64; 64];

/// What later iterations need of an earlier one.
struct Iteration {
    v: Vec<u64>,
    w_inverse: Square,
    /// The vectors of `v` that were used.
    selected: u64,
    /// The middle factors of F: (I + VᵀAV W⁻¹)(VᵀA²V SSᵀ + VᵀAV).
    f_factor: Square,
}

/// Sets of columns that add up to zero. Some may be empty, and all are on an unlucky start or if the
/// deadline cuts it short.
pub fn dependencies(
    matrix: &SparseMatrix,
    deadline: Deadline,
) -> impl Iterator<Item = Vec<usize>> + use<> {
    let (x, v) = iterate(matrix, deadline);
    // The 128 vectors are nearly null. Keep the combinations of them that every row of B accepts.
    let join = |low: &[u64], high: &[u64]| -> Vec<u128> {
        (low.iter().zip(high))
            .map(|(&low, &high)| u128::from(high) << 64 | u128::from(low))
            .collect()
    };
    let is_odd = |bits: u128| bits.count_ones() % 2 == 1;
    let mut combinations: Vec<u128> = (0..128).map(|bit| 1 << bit).collect();
    for row in join(&times_b(matrix, &x), &times_b(matrix, &v)) {
        if let Some(first) = combinations.iter().position(|&c| is_odd(c & row)) {
            let pivot = combinations.remove(first);
            combinations
                .iter_mut()
                .filter(|c| is_odd(**c & row))
                .for_each(|c| *c ^= pivot);
        }
    }
    let vectors = join(&x, &v);
    (combinations.into_iter()).map(move |c| {
        (0..vectors.len())
            .filter(|&i| is_odd(vectors[i] & c))
            .collect()
    })
}

/// X + Y, and the last V.
fn iterate(matrix: &SparseMatrix, deadline: Deadline) -> (Vec<u64>, Vec<u64>) {
    let count = matrix.columns().len();
    let mut random = fastrand::Rng::with_seed(count as u64);
    let mut x: Vec<u64> = (0..count).map(|_| random.u64(..)).collect();
    let first_v = times_a(matrix, &x);
    let mut v = first_v.clone();
    let [mut last, mut before_last] = array::from_fn(|_| Iteration {
        v: vec![0; count],
        w_inverse: [0; 64],
        selected: u64::MAX,
        f_factor: [0; 64],
    });
    // An iteration covers 63.2 dimensions on average.
    for _ in (0..count / 60 + 10).take_while(|_| !deadline.has_passed()) {
        let av = times_a(matrix, &v);
        let vav = inner(&v, &av);
        let Some((w_inverse, selected)) = select(&vav, last.selected) else {
            break;
        };
        let masked = |square: Square| square.map(|row| row & selected);
        let vaav = masked(inner(&av, &av));
        let sum: Square = array::from_fn(|i| vaav[i] ^ vav[i]);
        let d = plus_identity(product(&w_inverse, &sum));
        let e = product(&last.w_inverse, &masked(vav));
        let f = masked(product(&before_last.w_inverse, &last.f_factor));

        add_product(&mut x, &v, &product(&w_inverse, &inner(&v, &first_v)));
        let mut next: Vec<u64> = av.iter().map(|word| word & selected).collect();
        add_product(&mut next, &v, &d);
        add_product(&mut next, &last.v, &e);
        add_product(&mut next, &before_last.v, &f);

        let f_factor = product(&plus_identity(product(&vav, &w_inverse)), &sum);
        before_last = last;
        last = Iteration {
            v,
            w_inverse,
            selected,
            f_factor,
        };
        v = next;
    }
    (x, v)
}

/// Picks as many vectors as leave VᵀAV invertible, among them all that were left out last time,
/// and inverts it on those. Nothing when that cannot be done, which is how the iteration ends.
fn select(vav: &Square, last_selected: u64) -> Option<(Square, u64)> {
    let mut rows: [u128; 64] = array::from_fn(|i| 1 << (64 + i) | u128::from(vav[i]));
    let mut order: [usize; 64] = array::from_fn(|i| i);
    order.sort_by_key(|&i| last_selected >> i & 1);
    let mut selected = 0;
    for (done, &i) in order.iter().enumerate() {
        let find = |bit: usize| {
            Some((
                *order[done..].iter().find(|&&k| rows[k] >> bit & 1 == 1)?,
                bit,
            ))
        };
        let (k, bit) = find(i).or_else(|| find(64 + i))?;
        rows.swap(i, k);
        let pivot = rows[i];
        rows.iter_mut()
            .for_each(|row| *row ^= pivot * (*row >> bit & 1));
        if bit == i {
            rows[i] = pivot;
            selected |= 1 << i;
        }
    }
    (selected != 0 && selected | last_selected == u64::MAX)
        .then(|| (rows.map(|row| (row >> 64) as u64), selected))
}

fn times_b(matrix: &SparseMatrix, block: &[u64]) -> Vec<u64> {
    let mut image = vec![0; matrix.rows];
    for (column, word) in matrix.columns().zip(block) {
        column.iter().for_each(|&row| image[row as usize] ^= word);
    }
    image
}

fn times_a(matrix: &SparseMatrix, block: &[u64]) -> Vec<u64> {
    let image = times_b(matrix, block);
    let sum = |column: &[u32]| column.iter().fold(0, |sum, &row| sum ^ image[row as usize]);
    matrix.columns().map(sum).collect()
}

/// leftᵀ × right, summed for each value of each byte of `left`.
fn inner(left: &[u64], right: &[u64]) -> Square {
    let mut sums = [[0u64; 256]; 8];
    for (left, right) in left.iter().zip(right) {
        for (sums, byte) in sums.iter_mut().zip(left.to_le_bytes()) {
            sums[usize::from(byte)] ^= right;
        }
    }
    let mut square = [0; 64];
    for (rows, sums) in square.chunks_mut(8).zip(&mut sums) {
        for bit in (0..8).rev() {
            for value in 0..1 << bit {
                let with_bit = sums[1 << bit | value];
                rows[bit] ^= with_bit;
                sums[value] ^= with_bit;
            }
        }
    }
    square
}

/// sum += block × square, through a table for each byte of the block.
fn add_product(sum: &mut [u64], block: &[u64], square: &Square) {
    let mut tables = [[0u64; 256]; 8];
    for (table, rows) in tables.iter_mut().zip(square.chunks(8)) {
        for (bit, row) in rows.iter().enumerate() {
            let (without, with) = table.split_at_mut(1 << bit);
            with.iter_mut()
                .zip(without)
                .for_each(|(with, without)| *with = *without ^ row);
        }
    }
    for (sum, word) in sum.iter_mut().zip(block) {
        for (table, byte) in tables.iter().zip(word.to_le_bytes()) {
            *sum ^= table[usize::from(byte)];
        }
    }
}

fn product(left: &Square, right: &Square) -> Square {
    let mut result = [0; 64];
    add_product(&mut result, left, right);
    result
}

fn plus_identity(square: Square) -> Square {
    array::from_fn(|i| square[i] ^ 1 << i)
}
