//! Compiles only while `farside` keeps the public API of every release.
#![allow(
    clippy::all,
    deprecated,
    irrefutable_let_patterns,
    reason = "the listings are generated, and never change"
)]

#[rustfmt::skip]
#[path = "0.1.0/api.rs"]
mod v0_1_0;
