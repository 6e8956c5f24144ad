//! OpenSHMEM 1.5 for C and C++ programs, over the public API of [`farside`].
//!
//! It has no interface for Rust. `build/routines.rs` lists the routines, and `docs/openshmem.md` is the manual.
//!
//! A function here that takes a C pointer is `unsafe`, on the terms that the specification gives the routine.
//! One that can fail or wait is `#[track_caller]`, so that the line of the exported function names the routine.

// Each module imports only from those after it here.
mod exports;

mod routines;

mod pe;

mod symmetric;

mod allocator;
mod arithmetic;
mod environment;
mod handles;
mod image;
mod pointers;

mod exit;

mod names;
mod process;
