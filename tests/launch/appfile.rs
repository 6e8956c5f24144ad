//! Ranks with different commands in one job.

use std::fs;

use crate::{LIKE_SSH, SHOW, fabric_run, run};

fn run_appfile(text: &str, flags: &[&str]) -> (i32, Vec<String>, String) {
    let root = tempfile::tempdir().unwrap();
    let top = root.path().join("top");
    fs::create_dir_all(top.join("sub")).unwrap();
    fs::write(top.join("job.app"), text.replace("SHOW", SHOW)).unwrap();
    run(fabric_run(flags)
        .args(["--app", "job.app"])
        .current_dir(top))
}

#[test]
fn each_line_has_its_own_command_hosts_variables_and_directory() {
    let text = "\u{feff}# the first is the master\r\n-host a -np 1 SHOW 'two words'\r\n\r\n\
        \t--HOST=b,A:2 -x MODE=cuda \\\r\n  -wdir sub SHOW gpu # a remark\r\n\
        -n 2 SHOW listed\r\nSHOW last";
    let flags = [
        "--hosts",
        "c,d,e",
        "--launch-with",
        LIKE_SSH,
        "-x",
        "MODE=smp",
    ];
    let (code, lines, errors) = run_appfile(text, &flags);
    assert_eq!((code, &*errors), (0, ""));
    assert_eq!(
        lines,
        [
            "0/7@a two words smp top",
            "1/7@b gpu cuda sub",
            "2/7@a gpu cuda sub",
            "3/7@a gpu cuda sub",
            "4/7@c listed smp top",
            "5/7@d listed smp top",
            "6/7@e last smp top",
        ]
    );
}

#[test]
fn lines_without_hosts_run_here() {
    let (_, lines, _) = run_appfile("-np 2 SHOW x\n-host localhost SHOW y\n", &[]);
    assert_eq!(
        lines,
        ["0/3@ x  top", "1/3@ x  top", "2/3@localhost y  top"]
    );
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    for (text, expected) in [
        ("# nothing\n", "job.app: no program is named"),
        ("true\n\n-np 2\n", "job.app: line 3: no program follows"),
        ("-np two true", "line 1: `two` is not a number of ranks"),
        ("-np 1 -n 2 true", "line 1: -n is given twice"),
        ("-mca btl tcp true", "line 1: unknown option `-mca`"),
        ("-host", "line 1: -host needs a value"),
        ("-host a:0 true", "line 1: host list: `0` is not a slot"),
        ("echo it's", "line 1: a quote is not closed"),
        (
            "-np 1000000 true\n-np 1000000 true",
            "line 2: there are more",
        ),
        ("-wdir absent true", "there is no directory"),
        ("sleep 600\n./absent", "cannot start ./absent"),
    ] {
        let (code, _, reason) = run_appfile(text, &[]);
        assert_eq!((code, reason.lines().count()), (2, 1), "{text}: {reason}");
        assert!(reason.contains(expected), "{reason}");
    }
}
