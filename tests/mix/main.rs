//! `fabric-mix` as its users run it.

mod builtin;
mod lab;
mod planning;
mod results;
mod running;
mod wrappers;
