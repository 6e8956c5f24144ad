//! The measuring commands, run as users run them, on real ranks over loopback.

mod bw;
mod contend;
mod endings;
mod manuals;
mod pingpong;
mod samples;
mod support;
mod traffic;
