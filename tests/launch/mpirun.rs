//! Command lines written for mpirun.

use std::fs;

use crate::{LIKE_SSH, SHOW, fabric_run, run};

fn run_line(line: &str) -> (i32, Vec<String>, String) {
    let root = tempfile::tempdir().unwrap();
    let top = root.path().join("top");
    fs::create_dir_all(top.join("sub")).unwrap();
    fs::write(top.join("nodes"), "c\nd max_slots=2\n").unwrap();
    let line = line.replace("SHOW", SHOW);
    let line = line.replace("SSH", &shlex::try_quote(LIKE_SSH).unwrap());
    let words = shlex::split(&line).unwrap();
    run(fabric_run(&[]).args(words).current_dir(top))
}

#[track_caller]
fn assert_prints(line: &str, expected: &[&str]) {
    let (code, lines, errors) = run_line(line);
    assert_eq!((code, &*errors), (0, ""), "{line}");
    assert_eq!(lines, expected, "{line}");
}

#[test]
fn one_dash_will_do_and_the_status_is_the_program_s() {
    assert_prints(
        "-launch-with SSH -hostfile nodes -wdir sub SHOW -np",
        &["0/3@c -np  sub", "1/3@d -np  sub", "2/3@d -np  sub"],
    );
    assert_eq!(run_line("-host localhost -np 2 false").0, 1);
}

#[test]
fn each_part_has_its_own_ranks_hosts_variables_and_directory() {
    assert_prints(
        "--launch-with SSH -host a -x MODE=smp -wdir sub SHOW one : -np 2 -H b -x MODE=gpu SHOW two \
         : -hostfile nodes -n 1 SHOW three",
        &[
            "0/4@a one smp sub",
            "1/4@b two gpu top",
            "2/4@b two gpu top",
            "3/4@c three  top",
        ],
    );
    assert_prints(
        "--launch-with SSH --hostfile nodes SHOW one : -n 2 SHOW two",
        &["0/3@c one  top", "1/3@d two  top", "2/3@d two  top"],
    );
    assert_prints("echo a : echo b", &["a", "b"]);
}

#[test]
fn a_program_keeps_a_colon_that_starts_no_other() {
    for arguments in [
        "-d : -f 1",
        "-t : -n nodes",
        "-d : -c 1 nodes",
        "x : absent",
        "x :",
    ] {
        assert_prints(&format!("-n 1 echo {arguments}"), &[arguments]);
    }
    assert_prints("-np 1 -- echo a : -np 1 echo", &["a : -np 1 echo"]);
}

#[test]
fn a_faulty_part_is_named_before_any_starts() {
    for (line, cause) in [
        (
            "echo a : -np two echo",
            "part 2 of the command: `two` is not",
        ),
        ("-np 1 echo a : -nq 2 echo", "unknown option `-nq`"),
        ("-np 1 echo -d : -f 1", "put `--` before the program"),
        ("-np 1 echo a :", "part 2 of the command: no program"),
        ("-np 1 : echo", "part 1 of the command: no program"),
    ] {
        let (code, lines, reason) = run_line(line);
        assert_eq!((code, lines.len(), reason.lines().count()), (2, 0, 1));
        assert!(reason.contains(cause), "{line}: {reason}");
    }
}
