//! The parts of each command's result that the report reads back, for both to share.
//!
//! A field that the report can do without has a default, and so must every field that is added,
//! since earlier results lack it. Keywords are strings, since format 1 may gain new ones.
#![allow(missing_docs, reason = "each command's page under docs/ explains them")]

pub mod bw;
pub mod contend;
pub mod dwarfs;
pub mod mix;
pub mod pingpong;
pub mod traffic;
