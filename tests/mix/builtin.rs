//! The patterns of `fabric-traffic` in mixes, and the examples that use them.

use std::path::Path;

use serde_json::json;

use crate::workdir::{Workdir, assert_holds, field};

const BLINKS_PAIR: &str = "./wrappers/ardc_b.py,-msgsize 1024 -iter 20,1,0,\n\
                           ./wrappers/inc_b.py,-msgsize 131072 -endl,0,0,f";

#[test]
fn an_unchanged_blink_mix_runs_our_patterns_and_fills_blinks_columns() {
    let dir = Workdir::new(BLINKS_PAIR);
    let log = dir.run("run mix local -n 4 -mx 2 --json out", 0).stdout;
    assert_holds(&log, "0: built-in all-reduce for ./wrappers/ardc_b.py");
    let samples = dir.read(dir.listed()[0].join("data.csv"));
    assert_eq!(
        samples.lines().next().unwrap(),
        "0_Avg-Duration_s,0_Min-Duration_s,0_Max-Duration_s,0_Median-Duration_s,\
         0_MainRank-Duration_s"
    );
    assert_eq!(samples.lines().count(), 1 + 2 * 20);

    let result = dir.json("out");
    assert_eq!(field(&result, "aggressor"), json!(["incast 128 KiB"]));
    assert!(result["meta"]["provider"].is_string(), "{}", result["meta"]);
    let [mean, bandwidth] =
        ["mean", "gbit_per_s"].map(|it| result["rows"][0][it].as_f64().unwrap());
    assert!((mean * bandwidth * 1e9 / 8192.0 - 1.0).abs() < 1e-9);
}

#[test]
fn a_users_wrapper_wins_unless_builtin_is_asked_for() {
    let dir = Workdir::new("./wrappers/a2a_b.py,-msgsize 1000,1,0,");
    dir.write(
        "wrappers/a2a_b.py",
        "from microbench_common import microbench\nclass app(microbench):\n    \
         def get_binary_path(self): return 'sh -c \"test $PMI_RANK != 0 || cat table\"'",
    );
    dir.write("table", "banner\ntitles\n1,1,2e-6,1,1\nRan 1.\n");
    // Each of three ranks gets 1000 bytes from two others in 2 µs.
    let bandwidth = &field(&dir.measure("run mix local -n 3 -mx 1"), "gbit_per_s")[0];
    assert!((bandwidth.as_f64().unwrap() - 8.0).abs() < 1e-9);
    let log = dir.run("run mix local -n 3 --builtin --dry-run", 0).stdout;
    assert_holds(&log, "built-in all-to-all for ./wrappers/a2a_b.py");
}

#[test]
fn an_aggressor_is_sending_before_the_victim_starts_and_prints_when_stopped() {
    // The checker logs each sample, so the victim fails unless there has been one.
    let dir = Workdir::new(
        "sh.toml,'test -s sent && echo 1',1,0,\n\
         checker,-endl -warmup 0 -bpause 0.01 --log sent,1,0,f",
    );
    let result = dir.measure("run mix local -n 3 -as 30:70 -mx 1 --shm");
    assert_eq!(field(&result, "victim"), json!(["sh", "checker"]));
}

#[test]
fn a_lost_rank_of_a_built_in_aggressor_fails_the_run() {
    let dir = Workdir::new(
        "sh.toml,'kill -9 $(cat rank); exec sleep 600',1,0,\nring,-endl -bpause 0.01,0,0,f",
    );
    // As a profile's last flags, this script starts each rank, and notes the aggressor's second.
    dir.write("note", "[ $PMI_RANK = 1 ] && echo $$ > rank\nexec \"$@\"");
    dir.write("site.toml", "launcher = 'local'\nflags = 'sh note'");
    let line = "run mix local -n 3 -as 30:70 --shm --system site.toml";
    assert_holds(&dir.run(line, 1).stderr, "application 1 (ring): it failed");
    assert!(dir.listed().is_empty());
}

#[test]
fn a_run_whose_result_was_cut_short_is_made_again_but_not_for_ever() {
    let dir = Workdir::new("barrier,-iter 3,1,0,");
    let cuts = "echo >> launches; [ $(wc -l < launches) = 2 ] && exec \"$@\"\n\"$@\" | sed -n 1,9p";
    dir.write("cuts", cuts);
    dir.write("site.toml", "launcher = 'local'\nflags = 'sh cuts'");
    let ended = dir.run("run mix local -n 1 --shm --system site.toml --json out", 1);
    assert_holds(&ended.stdout, "run 1 is made again");
    assert_holds(&ended.stderr, "its result is cut short");
    assert_eq!(field(&dir.json("out"), "samples"), json!([3]));
    assert_eq!(dir.read("launches").lines().count(), 2 + 3);
}

#[test]
fn a_line_that_a_pattern_cannot_run_is_refused() {
    for (line, cause) in [
        ("./wrappers/ardc_b.py,-msgsize 1,1,0,", "multiple of 4"),
        ("./wrappers/ping-pong_b.py,,1,0,", "exactly 2 ranks, not 3"),
        ("./wrappers/inc_b.py,-endl,1,0,", "its end must be `f`"),
        ("./wrappers/gpubench-inc-nvlink.py,,1,0,", "no built-in"),
        ("ring,--json out,1,0,", "--json is not for a mix's line"),
        ("ring,--size 4..1K,1,0,", "takes one size"),
        ("ring,-n 2,1,0,", "-n is not for a mix's line"),
    ] {
        Workdir::new(line).assert_refused("run mix local -n 3", cause);
    }
}

#[test]
fn the_demo_plots_slowdowns_and_keeps_an_edited_file() {
    let dir = Workdir::new("");
    let edited = "mixes/all-reduce-1K-i*\n";
    dir.write("mix-demo/suite", edited);
    let log = dir.run("demo -mx 1 -rm 500:20 --json out", 0).stdout;
    assert_holds(&log, "mix-demo/mix.html");
    assert_eq!(
        field(&dir.json("out"), "aggressor"),
        json!([null, "idle", "incast 128 KiB"])
    );
    assert_holds(
        &dir.read("mix-demo/mix.html"),
        "Slowdown against the victim alone",
    );
    assert_eq!(dir.read("mix-demo/suite"), edited);

    std::fs::remove_file(dir.path("mix-demo/suite")).unwrap();
    let plan = dir.run("demo --dry-run -am i", 0).stdout;
    assert_eq!(plan.matches("mode i").count(), 6 + 2, "{plan}");
    assert!(!plan.contains("mode l"));
}

#[test]
fn the_example_wrapper_measures_another_program() {
    let dir = Workdir::new("");
    let binaries = Path::new(env!("CARGO_BIN_EXE_fabric-pingpong")).parent();
    let result = dir.measure(&format!(
        "'PATH={}' run '{}/examples/mix/program-as-victim' local -n 4 -mx 1 -rm 2000:50",
        binaries.unwrap().display(),
        env!("CARGO_MANIFEST_DIR")
    ));
    assert_eq!(field(&result, "metric"), json!(["Median-RTT"]));
    assert_eq!(field(&result, "bytes"), json!([1024]));
}
