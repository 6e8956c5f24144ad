//! mpirun's spellings, and mistyped flags.

use crate::{ONCE, PROGRAM, Workdir, typos};

#[test]
fn no_subcommand_takes_a_mistyped_flag() {
    for opening in ["", "perft", "matrixtool", "matrixtool generate"] {
        typos::assert_refused_by(PROGRAM, opening);
    }
}

#[test]
fn np_counts_ranks_though_n_counts_solves() {
    let flags = format!("{ONCE} -np 2 -host localhost -msmp --left_rows 8 --shm");
    assert_eq!(Workdir::new().result(&flags)["meta"]["ranks"], 2);
}
