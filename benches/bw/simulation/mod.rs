//! Whole runs on simulated clusters: the real coordinator, protocol and diagnosis, with made-up figures.

mod cluster;
mod runs;
mod tests;
