//! The measuring commands, run as users run them, on real ranks over loopback.

mod baselines;
mod bw;
mod contend;
mod endings;
mod manuals;
mod pingpong;
mod released;
#[path = "../release/saved.rs"]
mod saved;
mod spellings;
mod support;
mod traffic;
mod typos;
