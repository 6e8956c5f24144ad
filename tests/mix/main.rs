//! `fabric-mix` as its users run it.

mod lab;
mod planning;
mod results;
mod running;
mod wrappers;
