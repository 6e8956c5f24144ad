//! Starting, watching and stopping applications.

use rustix::process::Signal;
use serde_json::json;

use crate::workdir::{Workdir, assert_holds, field};

/// A rank that leaves its id, and a child's, in `pids`.
const LINGERS: &str = "sleep 600 & echo $! >> pids; echo $$ >> pids; wait";
const AWAITS_FOUR_PIDS: &str = "touch pids; until [ $(wc -l < pids) = 4 ]; do sleep 0.02; done";

#[test]
fn stopping_an_aggressor_stops_all_its_ranks() {
    let dir = Workdir::new(&format!(
        "sh.toml,'{AWAITS_FOUR_PIDS}; echo 1',1,0,\nsh.toml,'{LINGERS}',0,0,f"
    ));
    dir.run("run mix local -n 4 -mx 1", 0);
    dir.assert_all_gone(4);
}

#[test]
fn no_rank_outlives_a_killed_command() {
    let dir = Workdir::new(&format!("sh.toml,'{LINGERS}',1,0,"));
    let mut running = dir.start("run mix local -n 2");
    running.signal_at("pids", 4, Signal::KILL);
    running.end(None);
    dir.assert_all_gone(4);
}

#[test]
fn a_crashed_aggressor_fails_its_case_and_the_suite_goes_on() {
    let crashes = format!("{AWAITS_FOUR_PIDS}; echo out of memory >&2; exit 7");
    let dir = Workdir::new(&format!(
        "sh.toml,'{LINGERS}',1,0,\nsh.toml,'{crashes}',0,0,f"
    ));
    dir.write("good", "sh.toml,'echo 1',1,0,");
    dir.write("suite", "mix\ngood");
    let stderr = dir
        .run("suite suite local -n 3 -am l -sp 60:40 --json out", 1)
        .stderr;
    assert_holds(
        &stderr,
        "application 1 (sh): it failed (exit status: 7): out of memory",
    );
    dir.assert_all_gone(4);
    let result = dir.json("out");
    assert_eq!(
        (field(&result, "mix"), &result["failures"][0]["mix"]),
        (json!(["good"]), &json!("mix"))
    );
    assert_eq!(dir.listed().len(), 1);
}

#[test]
fn one_rank_that_crashes_just_before_the_victim_ends_still_fails_the_run() {
    let aggressor = "[ $PMI_RANK = 0 ] && exec sleep 600; echo $$ > pid; exit 7";
    let victim =
        "until [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.02; done; sleep 0.2; echo 1";
    let dir = Workdir::new(&format!(
        "sh.toml,'{victim}',1,0,\nsh.toml,'{aggressor}',0,0,f"
    ));
    let stderr = dir.run("run mix local -n 3 -as 30:70 -mx 1", 1).stderr;
    assert_holds(&stderr, "rank 1 on localhost exited with status 7");
}

#[test]
fn a_victim_waits_until_its_aggressor_is_ready_however_much_that_prints() {
    let aggressor = "yes | head -n 300000; touch sending; echo under way; exec sleep 600";
    let dir = Workdir::new(&format!(
        "sh.toml,'test -e sending && echo 1',1,0,\nslow.toml,'{aggressor}',0,0,f"
    ));
    dir.write("slow.toml", "command = 'sh -c'\nready = '^under way$'");
    dir.run("run mix local -n 2 -mx 1", 0);

    dir.write("slow.toml", "command = 'sh -c'\nready = 'never printed'");
    assert_holds(
        &dir.run("run mix local -n 2 -t 0.3", 1).stderr,
        "application 1 (slow) had not said that it was under way",
    );
}

#[test]
fn applications_start_and_stop_on_schedule_and_print_what_they_have() {
    let stoppable = |signal, sample| {
        format!("trap \"echo {sample}; exit\" {signal}; touch {signal}; sleep 600 & wait")
    };
    let (timed, last) = (stoppable("TERM", 3), stoppable("USR1", 5));
    let dir = Workdir::new(&format!(
        "sh.toml,'ls TERM USR1 && echo 1',1,1.5,\nsh.toml,'{timed}',1,0,2\nusr1.toml,'{last}',1,0,f"
    ));
    dir.write(
        "usr1.toml",
        &format!("stop_signal = 'SIGUSR1'\n{}", dir.read("sh.toml")),
    );
    assert_eq!(
        field(&dir.measure("run mix local -n 3 -mx 1"), "mean"),
        json!([1.0, 3.0, 5.0])
    );
}

#[test]
fn an_aggressor_that_ends_too_soon_is_pointed_out() {
    let dir = Workdir::new("sh.toml,'echo 1',1,1,\nsh.toml,true,0,0,f");
    let log = dir.run("run mix local -n 2 -mx 1", 0).stdout;
    assert_holds(
        &log,
        "warning: application 1 (sh) ended before the victim did",
    );
}

#[test]
fn a_run_that_is_out_of_time_is_left_out_and_earlier_ones_are_kept() {
    let dir = Workdir::new("sh.toml,'echo 4; mkdir first || exec sleep 600',1,0,");
    let result = dir.measure("run mix local -n 1 -t 2");
    assert_eq!(
        (field(&result, "status"), field(&result, "samples")),
        (json!(["timeout"]), json!([1]))
    );
    assert_holds(
        &dir.run("run mix local -n 1 -t 0.2", 1).stderr,
        "no run finished within the time-out of 0.2 s: application 0 (sh) had not ended",
    );
    assert_eq!(dir.listed().len(), 1);
}

#[test]
fn an_interrupted_suite_resumes_from_its_last_run() {
    for (signal, code) in [(Signal::INT, Some(1)), (Signal::KILL, None)] {
        // Two runs for each case, and the fourth launch hangs.
        let script =
            "echo >> launches; n=$(wc -l < launches); [ $n = 4 ] && exec sleep 600; echo $n";
        let dir = Workdir::new(&format!("sh.toml,'{script}',1,0,"));
        dir.write("suite", "mix\nmix\nmix");
        let line = "suite suite local -n 1 -am l -mx 2";
        let mut running = dir.start(line);
        running.signal_at("launches", 4, signal);
        running.end(code);

        let resumed = field(&dir.measure(line), "run_means");
        assert_eq!(resumed, json!([[1.0, 2.0], [3.0, 5.0], [6.0, 7.0]]));
        assert_eq!(dir.listed().len(), 3);
        // Once finished, the same command measures afresh.
        assert_eq!(field(&dir.measure(line), "run_means")[0], json!([8.0, 9.0]));
    }
}
