//! Which routine the program called, from the source line that a failure or a wait carries.

use std::panic::Location;

/// By line of the exported functions.
const NAMES: &[&str] = &include!(concat!(env!("OUT_DIR"), "/shmem_names.rs"));

pub fn of(site: &Location<'_>) -> Option<&'static str> {
    let is_exported = site.file().ends_with("/shmem_exports.rs");
    NAMES
        .get(site.line() as usize - 1)
        .copied()
        .filter(|_| is_exported)
}
