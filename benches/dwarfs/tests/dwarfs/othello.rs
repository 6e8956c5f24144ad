//! Othello's answers.

use crate::{ONCE, Workdir};

pub const OTHELLO: &str = "-c montecarlo_tree_search";

/// A game of 10 playouts on a board that is free below these rows.
fn answer_for(rows: &str) -> String {
    let dir = Workdir::new();
    dir.write("board", format!("1\n10\n{:F<64}\n", rows.replace(' ', "")));
    dir.answer(&format!("{OTHELLO} -i board"))
}

#[test]
fn a_seed_gives_one_answer_for_any_ranks_and_threads() {
    let dir = Workdir::new();
    let answer = |flags| dir.answer(&format!("{OTHELLO} --montecarlo_trials 5003 {flags}"));
    let alone = answer("--threads 1");
    for flags in ["--threads 5", "--ranks 2", "--ranks 4 --threads 2 --shm"] {
        assert_eq!(answer(flags), alone, "{flags}");
    }
    assert_ne!(answer("--seed 8"), alone);

    let numbers: Vec<u32> = alone
        .trim_end()
        .split(' ')
        .map(|n| n.parse().unwrap())
        .collect();
    let [x, y, visits, wins] = numbers[..] else {
        panic!("{alone}")
    };
    assert!([(4, 2), (5, 3), (2, 4), (3, 5)].contains(&(x, y)));
    assert!((1250..=1251).contains(&visits) && (500..750).contains(&wins));
}

#[test]
fn passes_hand_over_the_turn() {
    // White takes one disc, Black cannot answer, and White takes the other.
    assert_eq!(answer_for("WBFFFFFF FFFFFFFF WBFFFFFF"), "2 0 5 5\n");
    // White has no move, and Black wipes it out.
    assert_eq!(answer_for("BWFFFFFF"), "-1 -1 10 0\n");
}

#[test]
fn a_draw_is_no_win() {
    let rows = "WBFFFFFF FFFFFFFF FFFFFFFF BBBFFFFF";
    assert_eq!(answer_for(rows), "2 0 10 0\n");
    let dir = Workdir::new();
    dir.write("board", format!("1 10 {:F<64}", rows.replace(' ', "")));
    let result = dir.result(&format!("{OTHELLO} -i board {ONCE}"));
    assert_eq!(result["summary"]["answer"]["draws"], 10);
}

#[test]
fn the_winning_move_is_chosen() {
    // The first move leads to FFBBBBBF, and the second to FFFWWWWW.
    assert_eq!(answer_for("FFFFBWBF"), "7 0 5 5\n");
}

#[test]
fn a_bad_board_is_refused_and_perft_counts() {
    let dir = Workdir::new();
    dir.write("board", "1\n10\nFFFWBFFF\nFFFO");
    dir.assert_refused(
        &format!("{OTHELLO} -i board"),
        "board: line 4: 'O' is not a square",
    );
    assert_eq!(dir.stdout("perft 3"), "1 4\n2 12\n3 56\n");
}
