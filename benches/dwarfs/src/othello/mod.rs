//! Othello by Monte Carlo playouts.

pub mod board;
