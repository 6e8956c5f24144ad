//! Jobs that cannot be finished.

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
