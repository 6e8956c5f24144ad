//! The two factors of a product, and the check of a result against them.

use anyhow::{Result, bail, ensure};

use super::file::{Form, Matrix, elements};
use crate::input::InputFile;

const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

pub struct Operands {
    pub left: Matrix,
    pub right: Matrix,
    /// The form in which they came, and in which the product goes.
    pub form: Form,
}

impl Operands {
    pub fn read(file: &InputFile) -> Result<Self> {
        let form = Form::of(file);
        let [left, right] = match <[Matrix; 2]>::try_from(form.read(file)?) {
            Ok(pair) => pair,
            Err(found) => bail!(
                "a product needs two matrices, and the file holds {}",
                found.len()
            ),
        };
        ensure!(
            left.columns == right.rows,
            "the inner dimensions do not match: the first matrix is {} and the second {}",
            left.shape(),
            right.shape()
        );
        for (name, matrix) in [("first", &left), ("second", &right)] {
            if let Some(at) = matrix.values.iter().position(|value| !value.is_finite()) {
                let (row, column) = (at / matrix.columns, at % matrix.columns);
                let value = matrix.values[at];
                bail!("the {name} matrix has {value} in row {row}, column {column}");
            }
        }
        Ok(Self { left, right, form })
    }

    pub fn random([rows, depth, columns]: [u64; 3], random: &mut fastrand::Rng) -> Result<Self> {
        elements(depth, columns)?;
        Ok(Self {
            left: Matrix::random(rows, depth, random)?,
            right: Matrix::random(depth, columns, random)?,
            form: Form::Binary,
        })
    }

    /// Rows, depth and columns.
    pub fn shape(&self) -> [usize; 3] {
        [self.left.rows, self.left.columns, self.right.columns]
    }

    /// Freivalds' check, in f64 and quadratic time: `product · x` against `left · (right · x)` for
    /// a random `x`. A row that looks wrong is computed in full, so a right one is never refused.
    pub fn check(&self, product: &Matrix) -> Result<()> {
        let [rows, depth, columns] = self.shape();
        ensure!(
            (product.rows, product.columns) == (rows, columns),
            "the product is {}, not {rows} × {columns}",
            product.shape()
        );
        let entry = |_| (0.5 + fastrand::f64() / 2.0) * if fastrand::bool() { 1.0 } else { -1.0 };
        let probe: Vec<f64> = (0..columns).map(entry).collect();
        let through_right: Vec<f64> = self.right.each_row().map(|row| dot(row, &probe)).collect();
        let norm = |row: &[f32]| {
            row.iter()
                .map(|&v| f64::from(v).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        let norms: Vec<f64> = self.right.each_row().map(norm).collect();
        // Rounding errors mostly cancel, and so grow as the square root of the depth.
        let usual_error = 4.0 * ROUNDING * (depth as f64).sqrt();

        for (row, (left, found)) in self.left.each_row().zip(product.each_row()).enumerate() {
            let terms = left.iter().zip(&norms);
            let scale: f64 = terms
                .map(|(&value, norm)| f64::from(value.abs()) * norm)
                .sum();
            let gap = (dot(found, &probe) - dot(left, &through_right)).abs();
            if gap.is_nan() || gap > usual_error * scale {
                self.check_row(row, left, found)?;
            }
        }
        Ok(())
    }

    /// Allows the most that f32 sums can lose, in whatever order they are made.
    fn check_row(&self, row: usize, left: &[f32], found: &[f32]) -> Result<()> {
        let mut sums = vec![(0.0, 0.0); found.len()];
        for (&factor, right) in left.iter().zip(self.right.each_row()) {
            for ((exact, magnitude), &value) in sums.iter_mut().zip(right) {
                let term = f64::from(factor) * f64::from(value);
                *exact += term;
                *magnitude += term.abs();
            }
        }
        let steps = left.len() as f64 + 1.0;
        for (column, (&found, (exact, magnitude))) in found.iter().zip(sums).enumerate() {
            ensure!(
                found.is_finite() || magnitude < f64::from(f32::MAX),
                "the product overflows f32 in row {row}, column {column}"
            );
            let allowed = steps * (ROUNDING * magnitude + f64::from(f32::MIN_POSITIVE));
            ensure!(
                (f64::from(found) - exact).abs() <= allowed,
                "row {row}, column {column} of the product is {found}, not {}",
                exact as f32
            );
        }
        Ok(())
    }
}

fn dot(row: &[f32], vector: &[f64]) -> f64 {
    row.iter().zip(vector).map(|(&a, b)| f64::from(a) * b).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::sgemm::multiply;

    fn product_of(Operands { left, right, .. }: &Operands) -> Matrix {
        let (rows, columns) = (left.rows, right.columns);
        let mut values = vec![0.0; rows * columns];
        multiply(
            &left.values,
            &right.values,
            &mut values,
            [rows, left.columns, columns],
        );
        Matrix {
            rows,
            columns,
            values,
        }
    }

    #[test]
    fn right_products_pass_and_one_wrong_element_is_found() {
        let random = &mut fastrand::Rng::with_seed(7);
        for _ in 0..40 {
            let shape = [(); 3].map(|()| 1 + random.u64(..70) / random.u64(1..30));
            let operands = Operands::random(shape, random).unwrap();
            let mut product = product_of(&operands);
            operands.check(&product).unwrap();

            let at = random.usize(..product.values.len());
            product.values[at] += if random.bool() { 20.0 } else { f32::NAN };
            let place = format!(
                "row {}, column {}",
                at / product.columns,
                at % product.columns
            );
            assert!(
                operands
                    .check(&product)
                    .unwrap_err()
                    .to_string()
                    .contains(&place)
            );
        }
    }

    #[test]
    fn biased_rounding_and_underflow_pass_and_overflow_is_named() {
        let outcome = |value| {
            let mut operands = Operands::random([2, 20_000, 2], &mut fastrand::Rng::new())?;
            operands.left.values.fill(value);
            operands.right.values.fill(value);
            operands.check(&product_of(&operands))
        };
        for value in [0.1, 0.0, 1e-30] {
            outcome(value).unwrap();
        }
        assert!(outcome(1e30).unwrap_err().to_string().contains("overflows"));
    }
}
