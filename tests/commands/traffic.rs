//! `fabric-traffic`.

use std::{fs, os::unix::fs::symlink};

use harness::stats::{mean, median};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const COLUMNS: &str = "Average,Minimum,Maximum,Median,MainRank";

/// Reads the table as Blink's wrappers do, and holds its last line to its rows.
#[track_caller]
fn table(stdout: &str, columns: &str) -> Vec<Vec<f64>> {
    let lines: Vec<_> = stdout.lines().collect();
    let [_banner, header, samples @ .., last] = &lines[..] else {
        panic!("no table in {stdout:?}");
    };
    assert_eq!(*header, columns);
    let measured = format!(" iterations. Measured {} iterations.", samples.len());
    assert!(
        last.starts_with("Ran ") && last.ends_with(&measured),
        "{last}"
    );
    let numbers = |line: &&str| line.split(',').map(|it| it.parse().unwrap()).collect();
    samples.iter().map(numbers).collect()
}

#[track_caller]
fn assert_verified(pattern: &str, flags: &str) {
    let ranks = match pattern {
        "ping-pong_b" => 2,
        "pw-ping-pong_b" => 4,
        _ => 3,
    };
    let flags = format!("{pattern} -n {ranks} -iter 2 -warmup 1 -grty 2 -mrank 1 --verify {flags}");
    let result = measure(TRAFFIC, &flags);
    let sizes = result["by_size"].as_array().unwrap().len();
    assert_eq!(sizes, flags.matches(',').count() + 1, "{flags}");
    assert_eq!(rows(&result).len(), 2 * sizes, "{flags}");
    assert_eq!(result["meta"]["partial"], false);
    for row in rows(&result) {
        let [least, most] = ["min_s", "max_s"].map(|name| number(&row[name]));
        for name in ["mean_s", "median_s", "main_s"] {
            assert!(
                least > 0.0 && (least..=most).contains(&number(&row[name])),
                "{row}"
            );
        }
    }
}

fn describe(flags: &str) -> Value {
    run(TRAFFIC, flags, &["--describe"]).with_code(0).json()
}

fn sending(flags: &str) -> Running {
    let mut running = start(TRAFFIC, flags, &[]);
    running.await_stderr("fabric-traffic: sending\n");
    running
}

#[test]
fn every_pattern_has_both_names_and_delivers_its_data() {
    let list = run(TRAFFIC, "--list", &[]).with_code(0).stdout;
    assert_eq!(list.lines().count(), 53);
    for line in list.lines() {
        let names: Vec<_> = line.split_whitespace().take(2).collect();
        assert!(
            names
                .iter()
                .all(|name| describe(name)["pattern"] == names[0])
        );
        match names[1] {
            "checker" | "null_dummy" => {}
            barrier if barrier.contains("barrier") => assert_verified(barrier, "--shm"),
            // One size for each way in which a message travels, and back down to none.
            pattern => assert_verified(pattern, "--shm -msgsize 12,300000,9000,4,0"),
        }
    }
}

#[test]
fn every_pattern_delivers_its_data_over_the_network() {
    let dir = tempfile::tempdir().unwrap();
    let list = run(TRAFFIC, "--list", &[]).with_code(0).stdout;
    let patterns = list.lines().filter_map(|it| it.split_whitespace().nth(1));
    for (pattern, size) in patterns.zip([70_004, 300_004, 4].into_iter().cycle()) {
        let flags = match pattern {
            "null_dummy" => continue,
            // These make the same calls as their blocking twins.
            twin if twin.starts_with("osu_i") || twin.ends_with("nonblocking") => continue,
            barrier if barrier.contains("barrier") => String::new(),
            "checker" => format!("--log {}/log", dir.path().display()),
            "ring_nb" => "-msgsize 300001 -rring".into(),
            "inc_get" => "-msgsize 1100001".into(),
            "inc_b" => "-msgsize 131072".into(),
            _ => format!("-msgsize {size}"),
        };
        assert_verified(pattern, &flags);
    }
}

#[test]
fn every_collective_of_the_library_is_a_pattern() {
    let list = run(TRAFFIC, "--list", &[]).with_code(0).stdout;
    let names = Vec::from_iter(list.lines().filter_map(|line| line.split(' ').next()));
    let source = ["collectives", "uneven"]
        .map(|file| fs::read_to_string(format!("runtime/src/api/{file}.rs")).unwrap());
    let functions = source.iter().flat_map(|it| it.split("pub fn ").skip(1));
    let functions = Vec::from_iter(functions.filter_map(|it| it.split(['<', '(']).next()));
    assert!(functions.contains(&"reduce_scatter") && functions.contains(&"broadcast"));
    for function in functions {
        assert!(names.contains(&&*function.replace('_', "-")), "{function}");
    }
}

#[test]
fn vectors_that_are_passed_on_last_through_a_sweep() {
    for pattern in [
        "osu_iallreduce",
        "osu_allgather",
        "osu_ialltoallv",
        "osu_ibcast",
        "scan",
    ] {
        let flags = format!("{pattern} -n 3 --shm --size 64,4 -grty 300 -iter 2 -warmup 0");
        assert_eq!(rows(&measure(TRAFFIC, &flags)).len(), 4, "{pattern}");
    }
}

#[test]
fn a_sweep_has_a_line_and_a_summary_for_each_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = "all-gather -n 3 --shm --size 4..16,1K --iters 9 --granularity 2 --json";
    let ended = run(TRAFFIC, flags, &[file.path().to_str().unwrap()]).with_code(0);
    let result: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let sizes = [4, 8, 16, 1024];
    assert_eq!(result["meta"]["settings"]["sizes"], json!(sizes));
    assert_eq!(result["summary"], json!({"samples": 36, "median_s": null}));
    let lines = Vec::from_iter(ended.stdout.lines().filter(|line| !line.starts_with('#')));
    assert_eq!(lines.len(), 4, "{ended:?}");
    for (index, samples) in rows(&result).chunks(9).enumerate() {
        let (summary, bytes) = (&result["by_size"][index], sizes[index]);
        assert!(samples.iter().all(|row| row["bytes"] == bytes));
        assert_eq!(
            (&samples[8]["sample"], &summary["bytes_per_sample"]),
            (&json!(8), &json!(4 * bytes))
        );
        let column =
            |field| Vec::from_iter(samples.iter().map(|row| number(&row[field]) * 1e6 / 2.0));
        let figure = |field: &str| number(&summary[field]);
        assert!((figure("mean_us") / mean(&column("mean_s")).unwrap() - 1.0).abs() < 1e-9);
        assert!((figure("median_us") / median(&column("max_s")).unwrap() - 1.0).abs() < 1e-9);
        assert!(["min_us", "mean_us", "max_us"].map(figure).is_sorted());
        let cells = Vec::from_iter(lines[index].split_whitespace());
        assert_eq!(
            cells[..2],
            [bytes.to_string(), format!("{:.2}", figure("mean_us"))]
        );
    }
}

#[test]
fn a_summary_takes_enough_samples_unless_told() {
    let samples = |flags: &str| {
        let stdout = run(TRAFFIC, flags, &["--shm"]).with_code(0).stdout;
        let lines = stdout.lines().filter(|line| !line.starts_with('#'));
        Vec::from_iter(lines.filter_map(|it| it.rsplit(' ').next())).join(" ")
    };
    assert_eq!(samples("ping-pong --size 8K..16K"), "1000 100");
    assert_eq!(samples("barrier --summary --iters 7"), "7");
}

#[test]
fn a_long_sweep_shows_its_progress_and_keeps_what_it_has_when_stopped() {
    let flags = "reduce --shm --size 4..1M --iters 20 --warmup 0 --pause 100ms --json -";
    let mut running = sending(flags);
    running.await_stderr("/380 rounds");
    assert!(signal(running.launcher(), Signal::USR1));
    let ended = running.end().with_code(0);
    assert_eq!(ended.json()["meta"]["partial"], true);
    assert_eq!(ended.json()["by_size"][0]["samples"], 20);
    assert!(ended.stderr.contains("\n4  ") && ended.stderr.contains("# not measured: "));
}

#[test]
fn every_pairing_works() {
    for mode in [
        "offpair -offset 2",
        "rot -offset -1",
        "perm",
        "rpair -mrand -seed 9",
    ] {
        assert_verified("o2o_nb", &format!("--shm -mode {mode}"));
    }
}

#[test]
fn a_sample_may_hold_more_than_the_runtime_queues() {
    let result = measure(TRAFFIC, "inc_nb --shm -msgsize 256K -grty 300 -warmup 0");
    assert_eq!(result["meta"]["settings"]["bytes_per_sample"], 300 << 18);
    assert_eq!(rows(&result).len(), 1);
}

#[test]
fn under_blinks_name_it_prints_blinks_table() {
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join("ping-pong_b");
    symlink(TRAFFIC, &link).unwrap();
    let flags = "--shm -msgsize 1000 -iter 900 -grty 4 -maxsamples 7";
    let stdout = run(link.to_str().unwrap(), flags, &[]).with_code(0).stdout;
    assert!(stdout.ends_with("Ran 905 iterations. Measured 7 iterations.\n"));
    for row in table(&stdout, "Time,Bandwidth") {
        assert!(
            (row[0] * row[1] * 1e9 / 32_000.0 - 1.0).abs() < 0.01,
            "{row:?}"
        );
    }

    let idle = run(TRAFFIC, "null_dummy --shm -endl -mode rot", &[]).with_code(0);
    assert!(idle.stdout.is_empty() && idle.stderr.contains("sending"));
}

#[test]
fn the_checkers_log_shows_bursts_and_pauses_and_warm_up_is_left_out() {
    let dir = tempfile::tempdir().unwrap();
    let log = dir.path().join("log");
    fs::write(&log, "mine\n").unwrap();
    let flags = "checker --shm -warmup 1 -iter 2 -blength 0.1 -bpause 2e-1 --json - --log";
    let result = run(TRAFFIC, flags, &[log.to_str().unwrap()])
        .with_code(0)
        .json();

    let text = fs::read_to_string(&log).unwrap();
    let lines = text.strip_prefix("mine\n").unwrap().lines();
    let time = |line: &str| humantime::parse_rfc3339(line.split(',').next().unwrap()).unwrap();
    let times: Vec<_> = lines.map(time).collect();
    let measured = result["summary"]["samples"].as_u64().unwrap() as usize;
    let warm_up = times.len() - measured;
    let seconds = |from: usize, to: usize| times[to].duration_since(times[from]).unwrap();
    assert!(seconds(warm_up - 1, warm_up).as_secs_f64() >= 0.2);
    // A burst's last line may come before its end, but a whole burst and two pauses lie between.
    assert!(seconds(warm_up - 1, times.len() - 1).as_secs_f64() >= 0.499);
}

#[test]
fn told_to_stop_it_prints_what_it_has() {
    // The first round is handed in before the long pause, which the signal must cut short.
    let resting = sending("a2a_b -n 3 --shm -endl -warmup 0 -bpause 1000");
    assert!(signal(resting.launcher(), Signal::USR1));
    assert_eq!(table(&resting.end().with_code(0).stdout, COLUMNS).len(), 1);

    let busy = sending("ping-pong --shm --endless --warmup 0");
    assert!(signal(busy.rank(1), Signal::USR1));
    assert!(!table(&busy.end().with_code(0).stdout, "Time,Bandwidth").is_empty());

    let ended = sending("inc_b -n 3 --shm -endl");
    assert!(signal(ended.launcher(), Signal::TERM));
    table(&ended.end().with_code(1).stdout, COLUMNS);

    let limited = measure(
        TRAFFIC,
        "barrier --shm --iters 9999999999 --time-limit 100ms",
    );
    assert_eq!(limited["meta"]["partial"], true);
}

#[test]
fn a_lost_rank_fails_the_run_and_a_survivor_prints() {
    let running = sending("ring_nb -n 3 --shm -endl");
    assert!(signal(running.rank(0), Signal::KILL));
    let ended = running.end().with_code(1);
    assert!(ended.stderr.contains("rank 0"), "{ended:?}");
    table(&ended.stdout, COLUMNS);
}

#[test]
fn sizes_have_64_bits_and_memory_is_checked_first() {
    assert_eq!(
        describe("a2a_b -n 4 -msgsize 8589934592 -endl"),
        json!({"pattern": "all-to-all", "bytes": 8_u64 << 30, "bytes_per_sample": 24_u64 << 30,
               "endless": true, "idle": false, "ping_pong": false})
    );
    let ended = run(TRAFFIC, "a2a_nb -n 3 --shm --size 500GiB", &[]).with_code(1);
    assert!(ended.stderr.contains("would need 14495.5 GB"), "{ended:?}");
}

#[test]
fn bad_flags_are_refused_before_anything_starts() {
    for (flags, cause) in [
        ("a2a", "--list"),
        ("a2a_b -msgsiz 8", "--msgsize"),
        ("barrier -msgsize 8", "barrier takes no --size"),
        ("ring_nb -mode rot", "takes no --pairing"),
        ("ardc_b -msgsize 1", "multiple of 4"),
        ("scan --size 1..1K", "multiple of 4, not 1"),
        ("gather --size 1M..4", "backwards"),
        ("gather --size 1,024", "a comma separates sizes"),
        ("gather --size 4..1M --endless", "only one"),
        ("ping-pong_b -n 3 --describe", "exactly 2 ranks"),
        ("pw-ping-pong_b -n 3", "even number"),
        ("inc_b -mrank 2", "not among 2 ranks"),
        ("inc_b -grty 0", "--granularity"),
        ("inc_b -msgsize 2000G", "limit of 1024 GiB"),
        (
            "inc_b -n 9 -msgsize 1000G -grty 1000000",
            "limit of 1024 GiB",
        ),
        ("inc_b -bpause NaN", "24 hours"),
        ("checker --log /", "directory"),
    ] {
        assert_refused(TRAFFIC, flags, cause);
    }
}
