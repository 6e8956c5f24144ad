//! What a release saved opens whole, and the commands still write all of its fields.

use std::fs;

use harness::{
    document::Meta,
    report::{self, Saved},
    schema::{bw, contend, dwarfs, mix, pingpong, traffic},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    saved::{assert_keeps, results_of},
    support::*,
};

const COMMANDS: [&str; 6] = [
    "contend",
    "fabric-bw",
    "fabric-dwarfs",
    "fabric-mix",
    "fabric-pingpong",
    "fabric-traffic",
];

#[test]
fn contend_and_traffic_still_write_every_field() {
    for (command, program) in [("contend", CONTEND), ("fabric-traffic", TRAFFIC)] {
        for saved in results_of(command) {
            let now = measure(program, &format!("{} --iface lo", saved.flags));
            assert!(!rows(&now).is_empty() || now["meta"]["partial"] == true);
            saved.assert_fields_are_in(&now);
        }
    }
}

#[test]
fn the_report_opens_all_results_together() {
    let results = Vec::from_iter(COMMANDS.into_iter().flat_map(results_of));
    let paths = Vec::from_iter(results.iter().map(|saved| saved.path.to_str().unwrap()));
    let page = run(REPORT, "--html -", &paths).with_code(0).stdout;
    for saved in &results {
        let label = saved.path.file_stem().unwrap().to_str().unwrap();
        assert!(page.contains(label), "{label} is not on the page");
        for finding in saved.result["findings"].as_array().into_iter().flatten() {
            assert!(
                page.contains(finding["text"].as_str().unwrap()),
                "{finding}"
            );
        }
    }
}

#[test]
fn every_row_changes_its_page() {
    let page = |result: &Value| {
        let saved = Saved::parse("result", result.to_string().as_bytes());
        report::html(&[saved.unwrap()]).unwrap()
    };
    for saved in COMMANDS.into_iter().flat_map(results_of) {
        let whole = page(&saved.result);
        assert!(page(&saved.result) == whole, "the page is not repeatable");
        for list in ["rows", "summary", "findings", "cleared", "failures"] {
            for index in 0..saved.result[list].as_array().map_or(0, Vec::len) {
                let mut fewer = saved.result.clone();
                fewer[list].as_array_mut().unwrap().remove(index);
                assert!(page(&fewer) != whole, "{:?}: {list}[{index}]", saved.path);
            }
        }
    }
}

/// This reaches the fields that only a faulty network has, which no run here writes.
#[test]
fn the_schema_reads_and_writes_every_field() {
    fn assert_round_trip<T: Serialize + DeserializeOwned>(command: &str, part: &str) {
        let results = results_of(command);
        let parts = Vec::from_iter(results.iter().filter_map(|it| it.result.get(part)));
        assert!(!parts.is_empty(), "no result of {command} has {part}");
        for saved in parts {
            let again = json!(T::deserialize(saved).unwrap());
            assert_keeps(saved, &again, &format!("{command}: {part}"));
        }
    }
    COMMANDS
        .into_iter()
        .for_each(|command| assert_round_trip::<Meta>(command, "meta"));
    assert_round_trip::<Vec<bw::PairRow>>("fabric-bw", "rows");
    assert_round_trip::<Vec<bw::Finding>>("fabric-bw", "findings");
    assert_round_trip::<Vec<bw::Cleared>>("fabric-bw", "cleared");
    assert_round_trip::<Vec<contend::TrialRow>>("contend", "rows");
    assert_round_trip::<Vec<contend::SectionSummary>>("contend", "summary");
    assert_round_trip::<Vec<dwarfs::WorkerRow>>("fabric-dwarfs", "rows");
    assert_round_trip::<dwarfs::SolveSummary>("fabric-dwarfs", "summary");
    assert_round_trip::<Vec<mix::AppRow>>("fabric-mix", "rows");
    assert_round_trip::<Vec<mix::FailedCase>>("fabric-mix", "failures");
    assert_round_trip::<Vec<pingpong::SizeRow>>("fabric-pingpong", "rows");
    assert_round_trip::<Vec<traffic::SampleRow>>("fabric-traffic", "rows");
}

/// Puts the row's figures out of any network's reach, and counts them.
fn make_unbeatable(row: &mut Value) -> usize {
    let figures = [
        ("/latency_us", 1e-9, 1),
        ("/mb_per_s", 1e15, 1),
        // Both the latency and the bandwidth of a ping-pong come from it.
        ("/rtt_us/median", 1e-9, 2),
    ];
    let replace = |(field, value, count)| {
        *row.pointer_mut(field).filter(|it| it.is_number())? = json!(value);
        Some(count)
    };
    figures.into_iter().filter_map(replace).sum()
}

#[test]
fn bw_and_pingpong_compare_every_figure_of_a_baseline_and_write_every_field() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (command, program) in [("fabric-bw", BW), ("fabric-pingpong", PINGPONG)] {
        for mut saved in results_of(command) {
            let rows = saved.result["rows"].as_array_mut().unwrap();
            let figures: usize = rows.iter_mut().map(make_unbeatable).sum();
            fs::write(&file, saved.result.to_string()).unwrap();
            let flags = format!(
                "{} --iface lo --shm --json -",
                saved.flags.replace("--shm", "")
            );
            let baseline = ["--baseline", file.path().to_str().unwrap()];
            let mut now = run(program, &flags, &baseline).json();
            let missed = now["missed"].as_array().unwrap().iter();
            let compared = missed.filter(|it| it.as_str().unwrap().contains("the baseline's"));
            assert_eq!(compared.count(), figures, "{:?}: {now}", saved.path);
            // Noise may give a finding, of any kind.
            now["findings"] = json!([]);
            saved.assert_fields_are_in(&now);
        }
    }
}

#[test]
fn a_baseline_serves_for_the_same_settings_only() {
    // Any bandwidth is within 100% of another.
    let against = "--tolerance 100% --shm --baseline tests/release/0.1.0/results/bw-put.json";
    let flags = format!("--sizes 4K,64K,256K --metric bandwidth --pair-time 200ms {against}");
    run(BW, &flags, &[]).with_code(0);
    assert_refused(BW, &format!("--op get {against}"), "op=\"put\"");
}
