//! Jobs that cannot be finished.

use std::time::{Duration, Instant};

use crate::{PROGRAM, Workdir, othello::OTHELLO};

/// Rank 0's command, which leaves its complaint and its status in files.
fn observed(flags: &str) -> String {
    format!("sh -c '{PROGRAM:?} -q {flags} 2>complaint; echo $? >status'")
}

#[test]
fn ranks_with_different_problems_say_so() {
    let dir = Workdir::new();
    dir.launch([observed(OTHELLO), format!("{PROGRAM:?} -c matrix")]);
    assert_eq!(dir.text("status"), "2\n");
    assert!(dir.text("complaint").contains("but rank 1 has -c matrix"));
}

#[test]
fn a_rank_that_dies_ends_a_solve_of_hours() {
    for problem in [
        "-c montecarlo_tree_search --montecarlo_trials 200000000000",
        "-c factorization_montecarlo --left_digits 40 --right_digits 40",
    ] {
        let (dir, flags) = (Workdir::new(), format!("{problem} --shm --rating-time 1ms"));
        // The system ends it after a second of computing, which it reaches only in the solve.
        let doomed = format!("sh -c 'ulimit -t 1; exec {PROGRAM:?} {flags}'");
        dir.launch([observed(&format!("{flags} -o answer")), doomed]);
        assert_eq!(dir.text("status"), "1\n");
        assert!(dir.text("complaint").contains("rank 1"), "{problem}");
        assert!(!dir.folder.path().join("answer").exists());
    }
}

#[test]
fn the_time_limit_ends_every_kind_of_work() {
    const SIEVE: &str = "-c quadratic_sieve --left_digits 39 --right_digits 39";
    for problem in [
        SIEVE,
        &format!("{SIEVE} --no-rebalance"),
        // At this size the time runs out in the first try by rho.
        "-c quadratic_sieve --left_digits 50 --right_digits 50",
        "-c factorization_montecarlo --left_digits 40 --right_digits 40",
        "-c montecarlo_tree_search --montecarlo_trials 200000000000",
        "-c montecarlo_tree_search --rating-time 1h",
        "-c matrix --left_rows 6000 --common_rows_columns 3000 --right_columns 6000",
        "-c matrix_online --left_rows 6000 --common_rows_columns 3000 --right_columns 6000",
    ] {
        let (dir, began) = (Workdir::new(), Instant::now());
        let flags =
            format!("{problem} --ranks 2 --shm --time-limit 1500ms -o answer --json result");
        let complaint = dir.complaint(&flags, 0);
        assert!(began.elapsed() < Duration::from_secs(20), "{problem}");
        assert!(
            dir.text("result").contains("\"partial\": true"),
            "{problem}"
        );
        let has_answer = dir.folder.path().join("answer").exists();
        assert_ne!(has_answer, complaint.contains("before it had an answer"));
        // Only a fast machine finishes a product in the time.
        assert!(!has_answer || problem.starts_with("-c matrix"), "{problem}");
    }
}

#[test]
fn one_ranks_time_limit_holds_for_all() {
    let flags = "-c factorization_montecarlo --left_digits 40 --right_digits 40 --shm";
    let dir = Workdir::new();
    dir.launch([
        observed(flags),
        format!("{PROGRAM:?} {flags} --time-limit 300ms"),
    ]);
    assert_eq!(dir.text("status"), "0\n");
    assert!(dir.text("complaint").contains("--time-limit ended the run"));
}
