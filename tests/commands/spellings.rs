//! mpirun's spellings work in every command, and mistyped flags in none.

use std::fs;

use crate::{support::*, typos};

const INFO: &str = env!("CARGO_BIN_EXE_fabric-info");
const MIX: &str = env!("CARGO_BIN_EXE_fabric-mix");

#[test]
fn no_command_takes_a_mistyped_flag() {
    for program in [
        BW, CONTEND, FABRIC_RUN, INFO, MIX, PINGPONG, REPORT, TRAFFIC,
    ] {
        typos::assert_refused_by(program, "");
    }
    for action in ["run", "suite", "report", "demo"] {
        typos::assert_refused_by(MIX, action);
    }
    assert_refused(TRAFFIC, "--list --sise 4", "--sise");
    assert_refused(BW, "-hostfiel nodes", "exists: '--hostfile'");
}

#[test]
fn mpirun_s_spellings_start_the_ranks_of_every_command() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("hosts");
    fs::write(&file, "localhost max_slots=4\n").unwrap();
    let file = file.to_str().unwrap();
    for (program, flags, ranks) in [
        (BW, "--sizes 8 --quick -hosts localhost:2".into(), 2),
        (CONTEND, "-np 4 -rev 1 1 A".into(), 4),
        (CONTEND, format!("1 1 A -machinefile {file}"), 4),
        (INFO, "-H localhost:3".into(), 3),
        (INFO, format!("-hostfile {file} --np=3"), 3),
        (PINGPONG, "--sizes 8 -host localhost -np 2".into(), 2),
        (TRAFFIC, "barrier --host localhost -np 3".into(), 3),
    ] {
        let result = measure(program, &format!("{flags} --iface lo"));
        assert_eq!(result["meta"]["ranks"], ranks, "{program} {flags}");
    }
}
