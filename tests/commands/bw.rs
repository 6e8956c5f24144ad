//! `fabric-bw` on one host. tests/cluster/parts/bandwidth.py gives it a broken network.

use std::{fs, thread, time::Duration};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::*;

const BRIEF: &str = "--quick --sizes 16K --window 4";

fn pairs<'a>(rows: impl IntoIterator<Item = &'a Value>) -> Vec<(usize, usize)> {
    let ends = |row: &Value| (number(&row["src"]) as usize, number(&row["dst"]) as usize);
    rows.into_iter().map(ends).collect()
}

fn measured(result: &Value) -> Vec<(usize, usize)> {
    let is_whole = |row: &&Value| row["latency_us"].is_f64() && row["mb_per_s"].is_f64();
    pairs(rows(result).iter().filter(is_whole))
}

fn all_pairs(ranks: &[usize]) -> Vec<(usize, usize)> {
    let all = ranks
        .iter()
        .flat_map(|&src| ranks.iter().map(move |&dst| (src, dst)));
    all.filter(|(src, dst)| src != dst).collect()
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!(
        (actual / expected - 1.0).abs() < 1e-9,
        "{actual} is not {expected}"
    );
}

#[test]
fn strides_fill_both_matrices_and_their_files() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("new dir");
    let flags = format!("--pairs stride {BRIEF} --json - --out");
    let ended = run(BW, &flags, &[out.to_str().unwrap()]).with_code(0);
    let result = ended.json();
    assert_eq!(measured(&result), all_pairs(&[0, 1, 2, 3]));
    assert_eq!(result["meta"]["partial"], false);
    for text in [
        "Latency in µs",
        "Bandwidth in MB/s",
        "Measured 12 of 12 pairs, on 1 host.",
    ] {
        assert!(ended.stderr.contains(text), "{ended:?}");
    }

    let host = rows(&result)[0]["src_host"].as_str().unwrap();
    for (metric, field, sign) in [
        ("latency", "latency_us", 1.0),
        ("bandwidth", "mb_per_s", -1.0),
    ] {
        let values: Vec<f64> = rows(&result)
            .iter()
            .map(|row| number(&row[field]))
            .collect();
        let (summary, mean) = (&result["summary"][field], values.iter().sum::<f64>() / 12.0);
        let worst = number(&summary["worst"]["value"]);
        assert_close(number(&summary["mean"]), mean);
        assert!(values.contains(&worst) && values.iter().all(|value| value * sign <= worst * sign));

        let mut expected = format!("number:{}\n", format!("\t{host}").repeat(4));
        for (src, others) in values.chunks(3).enumerate() {
            let mut cells: Vec<_> = others.iter().map(|value| format!("{value:.2}")).collect();
            cells.insert(src, "0.00".into());
            expected += &format!("{host}\t{}\n", cells.join("\t"));
        }
        let (src, dst) = (&summary["worst"]["src"], &summary["worst"]["dst"]);
        expected +=
            &format!("\n\naverage:\t{mean:.2}\nworst:\t{worst:.2}\t{host}\t{host}\t{src}\t{dst}\n");
        assert_eq!(
            fs::read_to_string(out.join(format!("result.{metric}.4"))).unwrap(),
            expected
        );
    }
}

#[test]
fn every_operation_delivers_every_byte() {
    let ways = [
        "--provider tcp",
        "--provider tcp --bidir --threads 3 --lanes 2",
        "--shm --threads 2",
    ];
    for (op, way) in ["put", "get", "am"]
        .into_iter()
        .flat_map(|op| ways.map(|way| (op, way)))
    {
        let flags = format!(
            "--op {op} {way} --sizes 3,8K,70001 --window 5 --verify --metric bandwidth --pair-time 1m"
        );
        let result = measure(BW, &flags);
        let directions = 1 + usize::from(way.contains("--bidir"));
        assert_eq!(
            pairs(rows(&result)),
            [(0, 1), (1, 0)][..directions],
            "{flags}"
        );
        for row in rows(&result) {
            assert!(
                row["fault"].is_null() && row["latency_us"].is_null(),
                "{row}"
            );
            let sizes = row["by_size"].as_array().unwrap();
            assert_eq!(
                Vec::from_iter(sizes.iter().map(|size| number(&size["bytes"]))),
                [3.0, 8192.0, 70001.0]
            );
            let mut rates = Vec::from_iter(sizes.iter().map(|size| number(&size["mb_per_s"])));
            for (size, &rate) in sizes.iter().zip(&rates) {
                assert_close(
                    number(&size["msgs_per_s"]) * number(&size["bytes"]) / 1e6,
                    rate,
                );
                assert_eq!(size["window"], 5);
            }
            rates.sort_by(f64::total_cmp);
            assert_close(number(&row["mb_per_s"]), rates[1]);
            assert_close(number(&row["peak_mb_per_s"]), rates[2]);
        }
    }
}

#[test]
fn a_window_may_be_larger_than_the_runtime_queues() {
    for flags in ["--op am --sizes 8M", "--op put --sizes 8 --window 150000"] {
        let result = measure(
            BW,
            &format!("{flags} --shm --metric bandwidth --pair-time 5m"),
        );
        assert_eq!(rows(&result)[0]["cut_short"], false, "{result}");
    }
}

#[test]
fn each_schedule_measures_its_pairs() {
    let measure = |flags: &str| measured(&measure(BW, &format!("{flags} {BRIEF} --shm")));
    assert_eq!(measure("-n 3 --pairs one --op get"), [(0, 1)]);
    for flags in ["-n 3", "-n 3 --pairs serial", "-n 3 --bidir"] {
        assert_eq!(measure(flags), all_pairs(&[0, 1, 2]));
    }
    let drawn = measure("-n 6 --pairs random --pairings 1 --seed 7");
    assert_eq!(
        Vec::from_iter(drawn.iter().map(|pair| pair.0)),
        [0, 1, 2, 3, 4, 5]
    );
    assert!(drawn.iter().all(|&(src, dst)| drawn.contains(&(dst, src))));
}

#[test]
fn health_checks_exit_3_and_name_the_pair() {
    let dir = tempfile::tempdir().unwrap();
    let baseline = dir.path().join("baseline.json");
    let check =
        |flags: &str, paths: &[&str]| run(BW, &format!("{BRIEF} --shm --json - {flags}"), paths);
    let mut result = check("--min-bandwidth 0.000001 --max-latency 1m", &[])
        .with_code(0)
        .json();

    let missed = check("--min-bandwidth 9000GB/s --max-latency 1ns", &[]).with_code(3);
    assert_eq!(missed.json()["missed"].as_array().unwrap().len(), 2);
    let host = rows(&result)[0]["src_host"].as_str().unwrap();
    let named = format!("rank 0 to rank 1 ({host} to {host}): bandwidth");
    assert!(missed.stderr.contains(&named), "{missed:?}");
    let verdict = missed.stderr.split("\n\n").nth(1).unwrap();
    assert!(
        verdict.starts_with("Missed 2 health checks") && !missed.stderr.contains("No findings")
    );

    for (mb_per_s, code) in [(1e-6, 0), (1e9, 3)] {
        result["rows"] =
            json!([{"src": 0, "dst": 1, "src_host": "x", "dst_host": "y", "mb_per_s": mb_per_s}]);
        fs::write(&baseline, result.to_string()).unwrap();
        check("--baseline", &[baseline.to_str().unwrap()]).with_code(code);
    }
}

/// Signals a process in the course of a run of four ranks.
fn disturb(flags: &str, victim: impl Fn(&Running) -> Pid, how: Signal) -> Ended {
    let flags = format!("--pairs stride --provider tcp --pair-time 400ms --json - {flags}");
    let mut running = start(BW, &flags, &[]);
    running.await_stderr("4 ranks on");
    let victim = victim(&running);
    thread::sleep(Duration::from_millis(500));
    assert!(signal(victim, how));
    running.end()
}

#[test]
fn the_run_goes_on_without_a_dead_rank() {
    for (dead, living) in [(0, [1, 2, 3]), (2, [0, 1, 3])] {
        let result = disturb("", |run| run.rank(dead), Signal::KILL)
            .with_code(3)
            .json();
        let (finding, measured) = (&result["findings"][0], measured(&result));
        assert_eq!(
            [&finding["kind"], &finding["ranks"]],
            [&json!("node"), &json!([dead])]
        );
        assert!(
            all_pairs(&living)
                .iter()
                .all(|pair| measured.contains(pair))
        );
        let failed = rows(&result)
            .iter()
            .filter(|row| row["fault"]["unreachable"].is_string());
        assert_eq!(failed.count() + measured.len(), 12);
        assert_eq!(result["meta"]["partial"], true);
    }
}

#[test]
fn a_run_that_is_stopped_writes_once_and_blames_no_rank() {
    let limited = "--pairs stride --shm --time-limit 300ms --json -";
    for ended in [
        disturb("", Running::launcher, Signal::INT).with_code(1),
        disturb("", |run| run.rank(0), Signal::TERM).with_code(1),
        run(BW, limited, &[]).with_code(0),
    ] {
        let result = ended.json();
        assert_eq!(result["meta"]["partial"], true);
        assert!(measured(&result).len() < 12 && rows(&result).len() == 12);
        assert!(
            rows(&result).iter().all(|row| row["fault"].is_null()),
            "{ended:?}"
        );
    }
}

#[test]
fn hosts_that_cannot_be_launched_on_are_findings_and_the_others_are_measured() {
    let dir = tempfile::tempdir().unwrap();
    let drain = dir.path().join("drain");
    let launch = |hosts: &str| {
        let template = r#"sh -c 'case $0 in bad*) exit 255;; odd*) export FARSIDE_CREDITS=x;; esac; exec "$@"' {host}"#;
        let flags = format!("{BRIEF} --shm --json - --hosts {hosts} --launch-with");
        let ended = run(
            BW,
            &flags,
            &[template, "--bad-hosts", drain.to_str().unwrap()],
        );
        (ended, fs::read_to_string(&drain).unwrap())
    };
    let (ended, drained) = launch("bad2,good:2,bad1");
    let result = ended.with_code(3).json();
    assert_eq!(
        (&result["bad_hosts"], &*drained),
        (&json!(["bad2", "bad1"]), "bad2,bad1\n")
    );
    assert_eq!(
        (measured(&result), rows(&result).len()),
        (all_pairs(&[0, 1]), 12)
    );

    let (ended, drained) = launch("odd1,good:2,odd2");
    let result = ended.with_code(3).json();
    assert_eq!((measured(&result).len(), &*drained), (2, "odd1,odd2\n"));
    assert!(
        result["findings"][1]["text"]
            .to_string()
            .contains("FARSIDE_CREDITS")
    );

    let (ended, drained) = launch("good,bad");
    assert_eq!(
        (measured(&ended.with_code(3).json()).len(), &*drained),
        (0, "bad\n")
    );
    let (ended, drained) = launch("bad1,bad2");
    assert_eq!(ended.with_code(1).json()["findings"][1]["confirmed"], false);
    assert_eq!(drained, "");
}

#[test]
fn a_run_that_measures_nothing_accepts_nothing() {
    run(BW, "--shm --time-limit 1ms --fail-on-findings", &[]).with_code(3);
}

#[test]
fn a_bisection_gives_each_directions_sum() {
    let result = measure(
        BW,
        &format!("--pairs bisection {BRIEF} --shm --pair-time 200ms"),
    );
    assert_eq!(measured(&result), [(0, 2), (1, 3), (2, 0), (3, 1)]);
    let alone: f64 = rows(&result)[..2]
        .iter()
        .map(|row| number(&row["mb_per_s"]))
        .sum();
    let [there, back] = &result["bisection"].as_array().unwrap()[..] else {
        panic!("{result}");
    };
    assert_close(number(&there["alone_mb_per_s"]), alone);
    assert!(number(&there["mb_per_s"]) > 0.0 && number(&back["mb_per_s"]) > 0.0);
}

#[test]
fn under_another_launcher_a_rank_takes_over_from_a_dead_coordinator() {
    let flags = "--provider tcp --pair-time 400ms --peer-timeout 5s --json -";
    let mut running = start(
        FABRIC_RUN,
        "--keep-going -n 4",
        &[&[BW][..], &Vec::from_iter(flags.split(' '))].concat(),
    );
    running.await_stderr("4 ranks on");
    let victim = running.rank(0);
    thread::sleep(Duration::from_millis(500));
    assert!(signal(victim, Signal::KILL));
    let result = running.end().with_code(3).json();
    assert_eq!(result["findings"][0]["ranks"], json!([0]));
    let measured = measured(&result);
    assert!(all_pairs(&[1, 2, 3]).iter().all(|it| measured.contains(it)));
}

#[test]
fn groups_and_hosts_may_come_through_pipes() {
    let script =
        format!(r#""$0" {BRIEF} --hostfile <(echo localhost:2) --groups <(echo rack: "$1")"#);
    for (member, is_unmatched) in [("localhost", false), ("localhost2", true)] {
        let ended = run("bash", "-c", &[&script, BW, member]).with_code(0);
        let warns = ended.stdout.contains("--groups names none of these hosts");
        assert_eq!(warns, is_unmatched, "{ended:?}");
    }
}

#[test]
fn every_result_that_could_not_be_written_is_named() {
    let ended = run(BW, BRIEF, &["--json=/dev/full", "--csv=/dev/full"]).with_code(1);
    assert_eq!(
        ended.stderr.matches("cannot write /dev/full").count(),
        2,
        "{ended:?}"
    );

    let dir = tempfile::tempdir().unwrap();
    let [json, drain] = ["json", "drain"].map(|name| format!("{}/{name}", dir.path().display()));
    let mut running = start(
        BW,
        "-n 3 --pair-time 500ms --json",
        &[&json, "--csv", "-", "--bad-hosts", &drain],
    );
    running.await_stderr("3 ranks on");
    dir.close().unwrap();
    let ended = running.end().with_code(1);
    assert!(
        ended.stderr.contains(&json) && ended.stderr.contains(&drain),
        "{ended:?}"
    );
}

#[test]
fn bad_flags_are_refused() {
    for (flags, cause) in [
        ("-n 1", "needs 2 ranks"),
        ("-n 5000", "--pairs random"),
        ("--pairs all", "possible values"),
        ("--threads 257", "1..=256"),
        ("--window 0", "--window"),
        ("--sensitivity 0%", "--sensitivity"),
        ("--groups /dev/null/racks", "--groups"),
        ("--bad-hosts /dev/null/drain", "--bad-hosts: cannot write"),
        ("--pairs bisection --bidir", "one way at a time"),
        ("--sizes 0..8", "0 bytes"),
        ("--sizes 1G --verify", "25 GiB, over the limit of 2 GiB"),
        ("--pair-time 0s", "above zero"),
        (
            "--metric latency --min-bandwidth 1",
            "--min-bandwidth needs",
        ),
        ("--out /dev/null/results", "--out: cannot write"),
    ] {
        assert_refused(BW, flags, cause);
    }
}
