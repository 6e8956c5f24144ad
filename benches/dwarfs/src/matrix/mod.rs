//! The matrix product in f32.

mod file;
mod operands;
mod sgemm;
pub mod tool;
