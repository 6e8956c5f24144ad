use std::{fs, thread, time::Duration};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const ALL_SECTIONS: &str = "ABCDEFGHIJKLM";

/// Checks that each active rank has exactly the rows of the sections, in order, and their sums.
#[track_caller]
fn assert_complete(result: &Value, sections: &str, threads: usize, iters: u32) {
    let ranks = number(&result["meta"]["ranks"]) as usize;
    let mut expected = Vec::new();
    for section in sections.chars() {
        let sweep = || 1..=threads;
        let shapes = (sweep().map(|i| (i, 1)))
            .chain(sweep().map(|i| (1, i)))
            .chain(sweep().map(|i| (i, i)));
        for (active, passive) in shapes {
            let active_ranks = (0..ranks).step_by(2);
            expected.extend(active_ranks.map(|rank| json!([section, rank, active, passive])));
        }
    }
    let fields = ["section", "rank", "active_threads", "passive_threads"];
    let key = |row: &Value| json!(fields.map(|field| &row[field]));
    assert_eq!(rows(result).iter().map(key).collect::<Vec<_>>(), expected);
    assert_eq!(result["meta"]["partial"], false);
    assert_eq!(result["summary"].as_array().unwrap().len(), sections.len());

    for row in rows(result) {
        let own_rate = f64::from(iters) / number(&row["total_s"]);
        assert!((number(&row["iter_us"]) * own_rate / 1e6 - 1.0).abs() < 1e-9);
        let has_rivals = "GHIJ".contains(row["section"].as_str().unwrap());
        match row["ops_per_s"].as_f64().map(|rate| rate / own_rate) {
            None => assert!(!has_rivals, "{row}"),
            Some(gain) if row["active_threads"] == 1 => assert!((gain - 1.0).abs() < 1e-9),
            Some(gain) => assert!(has_rivals && gain > 1.0 - 1e-9, "{row}"),
        }
    }
}

#[test]
fn by_default_it_runs_every_section_over_the_network() {
    let ended = run(CONTEND, "--provider tcp --json -", &[]).with_code(0);
    let result = ended.json();
    assert_complete(&result, ALL_SECTIONS, 4, 50);
    assert_eq!(result["format"], 1);
    assert_eq!(result["command"], "contend");

    let meta = &result["meta"];
    let provider = meta["provider"].as_str().unwrap();
    assert!(["net", "tcp"].contains(&provider), "{meta}");
    assert_eq!(meta["shm"], false);
    assert_eq!(meta["interfaces"], json!(["lo", "lo"]));
    assert_eq!(meta["hosts"].as_array().unwrap().len(), 1);
    assert_eq!(meta["version"], env!("CARGO_PKG_VERSION"));
    for text in [&format!("# provider {provider}, libfabric"), "Summary"] {
        assert!(ended.stderr.contains(text), "{}", ended.stderr);
    }
}

#[test]
fn both_ways_of_calling_mean_the_same() {
    let bare = measure(CONTEND, "-rev 3 7 kGb --shm");
    let named = measure(
        CONTEND,
        "--sections B,G,K --iters 7 --threads 3 --rev --shm",
    );
    assert_complete(&bare, "BGK", 3, 7);
    assert_complete(&named, "BGK", 3, 7);
    assert_eq!(bare["meta"]["settings"], named["meta"]["settings"]);
    assert_eq!(bare["meta"]["settings"]["rev"], true);
}

#[test]
fn it_joins_a_job_of_several_pairs_on_rxm() {
    let flags = ["--provider", "tcp;ofi_rxm", "--json", "-"];
    let command = [&[CONTEND, "2", "5", "a-b,h,l"], &flags[..]].concat();
    let result = run(FABRIC_RUN, "-n 4", &command).with_code(0).json();
    assert_complete(&result, "ABHL", 2, 5);
    assert_eq!(result["meta"]["ranks"], 4);
    assert_eq!(result["meta"]["provider"], "tcp;ofi_rxm");
}

#[test]
fn a_passive_rank_that_lags_loses_no_row() {
    let mut running = start(CONTEND, "3 20 --provider tcp --json -", &[]);
    running.await_stderr("# provider");
    let passive = running.rank(1);
    let mut random = fastrand::Rng::with_seed(1);
    while !running.is_over() && signal(passive, Signal::STOP) {
        thread::sleep(Duration::from_millis(random.u64(5..20)));
        signal(passive, Signal::CONT);
        thread::sleep(Duration::from_millis(random.u64(1..10)));
    }
    assert_complete(&running.end().with_code(0).json(), ALL_SECTIONS, 3, 20);
}

#[test]
fn csv_and_html_go_to_files_and_the_table_to_standard_output() {
    let dir = tempfile::tempdir().unwrap();
    let (csv, html) = (dir.path().join("the rows.csv"), dir.path().join("p.html"));
    let files = [&csv, &html].map(|path| path.to_str().unwrap());
    let paths = ["--csv", files[0], "--html", files[1]];
    let ended = run(CONTEND, "2 5 c --shm", &paths).with_code(0);
    assert!(ended.stdout.contains("C: put vs. polling"), "{ended:?}");

    let csv = fs::read_to_string(csv).unwrap();
    let lines: Vec<&str> = csv.lines().collect();
    assert_eq!(
        lines[0],
        "section,name,rank,active_threads,passive_threads,iter_us,total_s,ops_per_s,partial,started"
    );
    assert_eq!(lines.len(), 7);
    assert!(lines[6].starts_with("C,put vs. polling,0,2,2,") && lines[6].contains(",,false,20"));
    assert!(
        fs::read_to_string(html)
            .unwrap()
            .contains("put vs. polling")
    );
}

#[test]
fn bad_flags_exit_2_with_one_line() {
    for (flags, cause) in [
        ("-n 3", "must be even, not 3"),
        ("--threads 0", "1..=256"),
        ("257", "1..=256"),
        ("--iters 0", "--iters"),
        ("--sections AZ", "no section 'Z'"),
        ("4 50 n", "no section 'n'"),
        ("--sections F-A", "backwards"),
        ("4 --threads 4", "cannot be used with"),
        ("--thread 4", "'--threads'"),
        ("--json /dev/null/x.json", "cannot write /dev/null/x.json"),
        ("--json - --csv -", "standard output"),
        ("--time-limit 5", "not a duration"),
    ] {
        assert_refused(CONTEND, flags, cause);
    }
}

#[test]
fn a_job_of_the_wrong_size_is_refused_once() {
    assert_refused(FABRIC_RUN, &format!("-n 3 {CONTEND} --shm"), "not 3");
    assert_refused(
        FABRIC_RUN,
        &format!("-n 2 {CONTEND} --shm -n 4"),
        "started 2",
    );
}
