//! Lists for error messages, which stay short however large the job.

use std::collections::HashSet;

const SHOWN: usize = 8;

/// The first few distinct items, and how many more there are.
pub(super) fn few(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut seen = HashSet::new();
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.retain(|item| seen.insert(item.clone()));
    match items.len() {
        0 => "none".into(),
        1..=SHOWN => items.join(", "),
        count => format!("{} and {} more", items[..SHOWN].join(", "), count - SHOWN),
    }
}
