//! Linux calls that only the launcher makes.

pub(crate) mod cores;
pub(crate) mod listeners;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod terminal;
