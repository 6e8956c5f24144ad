//! `fabric-dwarfs matrixtool`: making, converting and checking matrix files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use harness::output::{check_writable, write_atomically};

use super::{
    file::{Form, Matrix},
    operands::Operands,
};
use crate::input::InputFile;

#[derive(clap::Args)]
pub struct MatrixTool {
    /// Generate the same values every time
    #[arg(long, global = true)]
    seed: Option<u64>,
    #[command(subcommand)]
    action: MatrixAction,
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
enum MatrixAction {
    /// Write a random matrix, in binary
    Generate {
        /// Its rows
        rows: u64,
        /// Its columns
        columns: u64,
        /// The file to write
        output: PathBuf,
    },
    /// Write two random matrices that can be multiplied, in binary
    #[command(alias = "generate-pair")]
    GeneratePair {
        /// Rows of the first matrix
        rows: u64,
        /// Columns of the first matrix and rows of the second
        common: u64,
        /// Columns of the second matrix
        columns: u64,
        /// The file to write
        output: PathBuf,
    },
    /// Convert every matrix in a file from text to binary
    Text2bin {
        /// The file to read
        input: PathBuf,
        /// The file to write
        output: PathBuf,
    },
    /// Convert every matrix in a file from binary to text; - is standard output
    Bin2text {
        /// The file to read
        input: PathBuf,
        /// The file to write
        output: PathBuf,
    },
    /// Check that a file holds the product of the pair in another
    Verify {
        /// The file with the two matrices
        pair: PathBuf,
        /// The file with their product
        product: PathBuf,
    },
}

impl MatrixTool {
    /// An outer error is a file or flag that cannot be used, and an inner one a wrong product.
    pub fn run(&self) -> Result<Result<()>> {
        let random = &mut self
            .seed
            .map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        match self.action {
            MatrixAction::Generate {
                rows,
                columns,
                ref output,
            } => write(output, Form::Binary, || {
                Ok(vec![Matrix::random(rows, columns, random)?])
            })?,
            MatrixAction::GeneratePair {
                rows,
                common,
                columns,
                ref output,
            } => write(output, Form::Binary, || {
                let pair = Operands::random([rows, common, columns], random)?;
                Ok(vec![pair.left, pair.right])
            })?,
            MatrixAction::Text2bin {
                ref input,
                ref output,
            } => write(output, Form::Binary, || read(input))?,
            MatrixAction::Bin2text {
                ref input,
                ref output,
            } => write(output, Form::Text, || read(input))?,
            MatrixAction::Verify {
                ref pair,
                ref product,
            } => {
                let operands = InputFile::parse(pair, Operands::read)?;
                return match read(product)?.as_slice() {
                    [product] => Ok(operands.check(product)),
                    found => bail!(
                        "{} holds {} matrices, not one",
                        product.display(),
                        found.len()
                    ),
                };
            }
        }
        Ok(Ok(()))
    }
}

fn read(path: &Path) -> Result<Vec<Matrix>> {
    InputFile::parse(path, |file| Form::of(file).read(file))
}

fn write(path: &Path, form: Form, matrices: impl FnOnce() -> Result<Vec<Matrix>>) -> Result<()> {
    check_writable(path)?;
    write_atomically(path, &form.write(&matrices()?)?)
}
