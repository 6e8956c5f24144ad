//! Format 1 is a promise. tests/samples holds results that real runs saved in it.

use std::{fs, mem::discriminant};

use serde_json::Value;

use crate::support::*;

fn path(command: &str) -> String {
    format!("tests/samples/{command}.json")
}

/// Every field of `saved` must still be there, with the same type. Null stands for any type.
fn assert_keeps(saved: &Value, now: &Value, at: &str) {
    match (saved, now) {
        (Value::Null, _) | (_, Value::Null) => {}
        (Value::Object(saved), Value::Object(now)) => {
            for (name, saved) in saved {
                let at = format!("{at}.{name}");
                let now = now.get(name).unwrap_or_else(|| panic!("{at} is gone"));
                assert_keeps(saved, now, &at);
            }
        }
        (Value::Array(saved), Value::Array(now)) => {
            if let Some((saved, now)) = saved.first().zip(now.first()) {
                assert_keeps(saved, now, &format!("{at}[0]"));
            }
        }
        _ => assert_eq!(discriminant(saved), discriminant(now), "{at} is {now}"),
    }
}

#[test]
fn the_commands_still_write_every_field() {
    for (command, program, flags) in [
        ("contend", CONTEND, "2 5 AG"),
        ("fabric-bw", BW, "--sizes 4K --quick"),
        ("fabric-pingpong", PINGPONG, "--sizes 8 --iters 20"),
        ("fabric-traffic", TRAFFIC, "ring -n 2 --iters 5"),
    ] {
        let saved = serde_json::from_slice(&fs::read(path(command)).unwrap()).unwrap();
        let now = measure(program, &format!("{flags} --provider tcp"));
        assert!(!rows(&saved).is_empty() && !rows(&now).is_empty());
        assert_keeps(&saved, &now, command);
    }
}

#[test]
fn the_report_draws_every_sample() {
    for sample in fs::read_dir("tests/samples").unwrap() {
        let sample = sample.unwrap().path();
        let page = run(REPORT, "--html -", &[sample.to_str().unwrap()]);
        let page = page.with_code(0).stdout;
        assert!(page.contains("<svg"), "{sample:?} has no plot");
    }
    let page = run(REPORT, "--html -", &[&path("fabric-bw")]).stdout;
    assert!(page.contains("The link from rank 1 on a2 to rank 2 on a3 is slow"));
}

#[test]
fn a_sample_serves_as_a_baseline_for_the_same_settings_only() {
    // Any bandwidth is within 100% of another.
    let against = "--tolerance 100% --shm --baseline tests/samples/fabric-bw.json";
    run(
        BW,
        &format!("--metric bandwidth --pair-time 200ms {against}"),
        &[],
    )
    .with_code(0);
    assert_refused(BW, &format!("--op get {against}"), "op=\"put\"");
}
