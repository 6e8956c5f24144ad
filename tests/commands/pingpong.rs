use std::fs;

use harness::stats::median;
use serde_json::json;

use crate::support::*;

#[test]
fn every_operation_and_api_carries_the_right_bytes() {
    for op in ["am", "put", "get", "atomic"] {
        for api in ["blocking", "async"] {
            let sizes = match op {
                "atomic" => vec![4, 8],
                _ => vec![1, 4, 8, 8192, 8193, 200_000],
            };
            let result = measure(
                PINGPONG,
                &format!(
                    "--op {op} --api {api} --sizes 1,4..8,8K,8193,200kB --iters 12 --warmup 2 \
                     --verify --provider tcp"
                ),
            );
            assert_eq!(rows(&result).len(), sizes.len());
            for (row, bytes) in rows(&result).iter().zip(sizes) {
                assert_eq!(
                    json!([row["op"], row["bytes"], row["samples"]]),
                    json!([op, bytes, 12])
                );
                let at = |name: &str| number(&row["rtt_us"][name]);
                assert!(["min", "median", "p99", "p999", "max"].map(at).is_sorted());
                assert!(["min", "mean", "max"].map(at).is_sorted() && at("min") > 0.0);
                assert_eq!(row["quantiles_us"][0], json!([0.0, at("min")]));
            }
        }
    }
}

#[test]
fn the_default_sizes_double_and_other_ranks_stand_by() {
    let ended = run(PINGPONG, "-n 3 --shm --iters 3 --warmup 0 --json -", &[]).with_code(0);
    let result = ended.json();
    let sizes = rows(&result).iter().map(|row| number(&row["bytes"]));
    assert!(sizes.eq((0..=16).map(|power| f64::from(1 << power))));
    assert_eq!(result["meta"]["shm"], true);
    assert!(ended.stderr.contains("half round trip"), "{ended:?}");
}

#[test]
fn raw_samples_less_their_delays_give_the_reported_figures() {
    for op in ["am", "get"] {
        let dir = tempfile::tempdir().unwrap();
        let raw = dir.path().join("new/raw");
        let flags = format!(
            "--op {op} --shm --sizes 8,16K --iters 41 --warmup 5 --jitter 1000us --json - --raw"
        );
        let ended = run(PINGPONG, &flags, &[raw.to_str().unwrap()]);
        let result = ended.with_code(0).json();
        let [trips, delays] = ["bw.out", "bw_delays.out"].map(|name| -> Vec<f64> {
            let text = fs::read_to_string(raw.join(name)).unwrap();
            text.lines().map(|line| line.parse().unwrap()).collect()
        });
        assert_eq!((trips.len(), delays.len()), (82, 82));
        match op {
            "am" => assert!(median(&delays).unwrap() > 100.0, "{delays:?}"),
            _ => assert!(delays.iter().all(|&delay| delay == 0.0)),
        }
        let corrected: Vec<f64> = trips.iter().zip(&delays).map(|(t, d)| t - d).collect();
        for (row, samples) in rows(&result).iter().zip(corrected.chunks(41)) {
            let reported = number(&row["rtt_us"]["median"]);
            assert!((median(samples).unwrap() - reported).abs() < 1e-3, "{row}");
        }
    }
}

#[test]
fn a_missed_threshold_exits_3_and_keeps_the_result() {
    let quick = "--shm --sizes 1K --iters 5 --warmup 0 --json -";
    let check = |limits: &str, paths| run(PINGPONG, &format!("{quick} {limits}"), paths);
    let mut saved = check("--max-latency 100s --min-bandwidth 0", &[])
        .with_code(0)
        .json();

    let missed = check("--max-latency 1ns --min-bandwidth 1000000GB/s", &[]).with_code(3);
    assert_eq!(rows(&missed.json()).len(), 1);
    assert_eq!(missed.json()["missed"].as_array().unwrap().len(), 2);
    assert!(missed.stderr.contains("am of 1 KiB: latency"), "{missed:?}");

    let baseline = tempfile::NamedTempFile::new().unwrap();
    let path = [baseline.path().to_str().unwrap()];
    for (median_us, code) in [(1e9, 0), (1e-6, 3)] {
        saved["rows"][0]["rtt_us"]["median"] = json!(median_us);
        fs::write(&baseline, saved.to_string()).unwrap();
        check("--tolerance 50% --baseline", &path).with_code(code);
    }
}

#[test]
fn bad_flags_exit_2_with_one_line() {
    for (flags, cause) in [
        ("-n 1", "needs 2 ranks"),
        ("--op send", "am, put, get, atomic"),
        ("--sizes 64K..1", "backwards"),
        ("--sizes 2G", "limit of 1 GiB"),
        ("--op atomic --sizes 16", "4 or 8 bytes"),
        ("--op put --sizes 0", "0 bytes"),
        ("--iters 0", "--iters"),
        ("--jitter 1000", "not a duration"),
        ("--jitter 1h", "limit"),
        ("--raw /dev/null/raw", "cannot write in /dev/null/raw"),
        ("--baseline Cargo.toml", "not a result"),
        ("--tolerance 5%", "--baseline"),
    ] {
        assert_refused(PINGPONG, flags, cause);
    }
}
