//! Baselines that cover only part of a run, and the limit for the tail.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn against(program: &str, flags: &str, baseline: &Value) -> Ended {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, baseline.to_string()).unwrap();
    let flags = format!("{flags} --shm --json - --baseline");
    run(program, &flags, &[file.path().to_str().unwrap()])
}

/// The result's `not_compared`, all of which must have been printed too.
fn not_compared(ended: &Ended) -> Vec<String> {
    let sentences: Vec<String> =
        serde_json::from_value(ended.json()["not_compared"].take()).unwrap();
    let is_printed = |sentence: &String| (ended.stderr).contains(sentence);
    assert!(sentences.iter().all(is_printed), "{ended:?}");
    sentences
}

#[test]
fn bw_finds_its_host_among_the_ranks_of_a_larger_baseline() {
    let flags = "--metric bandwidth --sizes 4K --pair-time 200ms";
    let mut saved = measure(BW, &format!("{flags} --shm"));
    let here = saved["meta"]["hosts"][0].clone();
    let drained = json!("drained");
    saved["meta"]["rank_hosts"] = json!([drained, drained, here, here]);
    let row = |src: usize, host: &Value, mb_per_s: f64| {
        json!({"src": src, "dst": src + 1, "src_host": host, "dst_host": host,
               "mb_per_s": mb_per_s})
    };
    for (theirs, ours, code) in [(1e12, 1e-6, 0), (1e-6, 1e12, 3)] {
        saved["rows"] = json!([row(0, &drained, theirs), row(2, &here, ours)]);
        let ended = against(BW, flags, &saved).with_code(code);
        assert_eq!(
            not_compared(&ended),
            ["--baseline: not compared, 1 of the baseline's 2 pairs: \
              this run has no figure for drained"]
        );
    }
}

#[test]
fn pingpong_names_the_sizes_that_only_one_side_has() {
    let brief = "--iters 5 --warmup 0";
    let mut saved = measure(PINGPONG, &format!("{brief} --shm --sizes 8,16"));
    for row in saved["rows"].as_array_mut().unwrap() {
        row["rtt_us"]["median"] = json!(1e9);
    }
    let sizes = |sizes| against(PINGPONG, &format!("{brief} --sizes {sizes}"), &saved);
    assert_eq!(sizes("16,8").with_code(0).json().get("not_compared"), None);
    let gaps = not_compared(&sizes("16..64").with_code(0));
    assert!(gaps[0].ends_with("the baseline has no figure for am of 32 B, am of 64 B"));
    assert!(gaps[1].ends_with("this run has no figure for am of 8 B"));
    assert_eq!(not_compared(&sizes("1K").with_code(3)).len(), 2);
}

#[test]
fn the_tail_has_a_limit_of_its_own() {
    let flags = "--shm --sizes 8 --iters 200 --warmup 0 --max-latency 100s --json - --max-p99";
    run(PINGPONG, flags, &["100s"]).with_code(0);
    let result = run(PINGPONG, flags, &["1ns"]).with_code(3).json();
    let half = number(&rows(&result)[0]["rtt_us"]["p99"]) / 2.0;
    let miss =
        format!("am of 8 B: 99th percentile of latency {half:.2} µs misses --max-p99 0.00 µs");
    assert_eq!(result["missed"], json!([miss]));
}
