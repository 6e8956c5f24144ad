//! What a rank prints of its own accord: few programs subscribe to `tracing`.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;

use farside_common::locked;

/// So many different warnings are printed by [`Warnings::once`].
const MOST: usize = 20;

pub(crate) struct Warnings {
    rank: usize,
    printed: Mutex<BTreeSet<String>>,
}

impl Warnings {
    pub fn new(rank: usize) -> Self {
        Self {
            rank,
            printed: Mutex::default(),
        }
    }

    pub fn print(&self, text: &str) {
        // Simulated ranks fail by the thousand.
        if !cfg!(test) {
            // In one write, so that ranks which share the stream do not mix their lines.
            let line = format!("farside: rank {}: {text}\n", self.rank);
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    pub fn once(&self, text: String) {
        let mut printed = locked(&self.printed);
        if printed.len() <= MOST && printed.insert(text.clone()) {
            let is_last = printed.len() > MOST;
            drop(printed);
            self.print(if is_last {
                "more warnings are not shown"
            } else {
                &text
            });
        }
    }
}
