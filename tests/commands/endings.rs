//! A run that is cut short still writes the rows it has, once, marked as partial.

use rustix::process::{Pid, Signal};

use crate::support::*;

#[track_caller]
fn assert_partial(ended: &Ended, least_rows: usize) {
    let result = ended.json();
    assert_eq!(result["meta"]["partial"], true);
    assert!(rows(&result).len() >= least_rows, "{ended:?}");
    assert!(ended.stderr.contains("# partial result"), "{ended:?}");
}

/// Signals a process of a long `contend` run after its first section, and sees all ranks end.
fn cut_short(flags: &str, victim: impl Fn(&Running) -> Pid, how: Signal) -> Ended {
    let mut running = start(CONTEND, &format!("{flags} 3 2000 --json -"), &[]);
    running.await_stderr("A: request");
    let ranks = [0, 1].map(|rank| running.rank(rank));
    assert!(signal(victim(&running), how));
    let ended = running.end().with_code(1);
    assert_partial(&ended, 9);
    assert!(!ranks.iter().any(|&rank| signal(rank, Signal::CONT)));
    ended
}

#[test]
fn an_interrupted_run() {
    cut_short("--provider tcp", Running::launcher, Signal::INT);
    cut_short("--provider tcp", |run| run.rank(0), Signal::TERM);
}

#[test]
fn a_run_that_loses_a_rank_even_the_writer() {
    for rank in [0, 1] {
        let ended = cut_short("--provider tcp", |run| run.rank(rank), Signal::KILL);
        assert!(
            ended.stderr.contains(&format!("rank {rank} on")),
            "{ended:?}"
        );
    }
}

#[test]
fn a_time_limit_ends_a_run_well() {
    let limited = |program, flags| {
        let flags = format!("{flags} --shm --time-limit 700ms --json -");
        run(program, &flags, &[]).with_code(0)
    };
    assert_partial(&limited(CONTEND, "-n 4 2 4000000000"), 0);
    let ended = limited(PINGPONG, "--iters 100000000 --warmup 0");
    assert_partial(&ended, 1);
    assert!(number(&rows(&ended.json())[0]["samples"]) < 1e8);
}
