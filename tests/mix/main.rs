//! `fabric-mix` as its users run it.

mod blink;
mod builtin;
mod planning;
mod released;
mod results;
mod running;
#[path = "../release/saved.rs"]
mod saved;
mod workdir;
mod wrappers;
