//! What reports say of made-up results.

mod changes;
mod verdict;

use serde_json::{Value, json};

use crate::document::{Document, Meta};

/// Every ordered pair of hosts h0, h1, ... at 1,000 MB/s and 10 µs, unless `change` changes its row.
fn cluster(hosts: usize, change: impl FnMut(usize, usize, &mut Value)) -> Document {
    cluster_of((0..hosts).map(|host| format!("h{host}")).collect(), change)
}

fn cluster_of(hosts: Vec<String>, mut change: impl FnMut(usize, usize, &mut Value)) -> Document {
    let ranks = hosts.len();
    let pairs = (0..ranks).flat_map(|src| (0..ranks).map(move |dst| (src, dst)));
    let mut document = Document::new("fabric-bw", Meta::new(hosts));
    document.set_rows(pairs.filter(|(src, dst)| src != dst).map(|(src, dst)| {
        let mut row =
            json!({"src": src, "dst": dst, "mb_per_s": 1000, "latency_us": 10, "by_size": []});
        change(src, dst, &mut row);
        row
    }));
    document
}

fn unmeasured(row: &mut Value) {
    (row["mb_per_s"], row["latency_us"]) = (Value::Null, Value::Null);
}

fn unreachable(row: &mut Value) {
    unmeasured(row);
    row["fault"] = json!({"unreachable": "no answer"});
}

/// Without the line breaks and padding of a terminal.
fn flat(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
