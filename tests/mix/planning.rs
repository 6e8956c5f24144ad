//! What is worked out, or refused, before anything starts. No host named here is contacted.

use std::os::unix::fs::symlink;

use crate::workdir::{Workdir, assert_holds};

const PAIR: &str = "sh.toml,'touch started',1,0,\nsh.toml,true,0,0,f";

/// The rest of each line of a dry run that starts with `label`.
fn planned(dir: &Workdir, line: &str, label: &str) -> Vec<String> {
    let stdout = dir.run(&format!("{line} --dry-run"), 0).stdout;
    assert!(!dir.path("data").exists() && !dir.path("started").exists());
    let lines = stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix(label));
    lines.map(str::to_owned).collect()
}

#[test]
fn a_dry_run_shows_each_mode_s_nodes_and_the_schedule() {
    let dir = Workdir::new("sh.toml,'touch started',1,2.5,\nsh.toml,true,0,0,f");
    dir.write(
        "nodes",
        "\u{feff}# rack 1\r\nn[1-3],m1\r\n\r\n n4 , m2\r\nn5\r\nn6",
    );
    assert_eq!(
        planned(&dir, "run mix nodes -n 5 -as 30:70 -am l,i,c", "nodes: "),
        [
            "n1,n2",
            "n3,n4,n5",
            "n1,n3",
            "n2,n4,n5",
            "n1,n2,n3,n4,n5,n6",
            "m1,m2"
        ]
    );
    assert_eq!(
        planned(&dir, "run mix nodes --baseline", "0: "),
        ["TOML wrapper sh.toml; victim, from 2.5 s until it exits"; 2]
    );
}

#[test]
fn a_suite_sweeps_modes_and_splits_but_gives_a_lone_application_every_node() {
    let dir = Workdir::new(PAIR);
    dir.write("lone/b", "sh.toml,true,1,0,");
    dir.write("lone/a", "sh.toml,true,1,0,");
    dir.write(
        "suite",
        "./mix # both\r\n\r\n# then each alone\r\n ./lone/*",
    );
    let pair = ["l", "r", "i"].map(|mode| {
        ["20:80", "50:50", "80:20"].map(|split| format!("mix, 5 nodes, mode {mode}, split {split}"))
    });
    let lone = ["a", "b"].map(|name| {
        ["l", "r", "i"].map(|mode| format!("lone/{name}, 5 nodes, mode {mode}, split 100"))
    });
    let expected = [pair.concat(), lone.concat()].concat();
    assert_eq!(planned(&dir, "suite suite local -n 5", "./"), expected);
}

#[test]
fn profiles_build_each_launcher_s_command() {
    let dir = Workdir::new("sh.toml,'echo %X',1,0,");
    dir.write("bin/srun", "");
    dir.write("bin/mpirun", "");
    symlink("/bin/sh", dir.path("bin/sh")).unwrap();
    let command = |profile: &str| {
        dir.write("site.toml", profile);
        let line = "PATH=bin HOME=/h SLURM_JOB_NODELIST=n[1-2] run mix auto -p 2 -rm %X:7 --system site.toml";
        planned(&dir, line, "command: ").concat()
    };
    assert_eq!(
        command("launcher = 'Slurm'\npinning\u{a0}= '\u{a0}--cpu-bind=map_cpu:1,9'"),
        "srun --ntasks=4 --nodes=2 --ntasks-per-node=2 --nodelist=n1,n2 --kill-on-bad-exit=1 \
         --cpu-bind=map_cpu:1,9 sh -c 'echo 7'"
    );
    let mpirun = command("launcher = 'mpirun'\nflags = ['-q']\n[env]\nA = '${HOME}/lib'\nB = 2");
    assert!(
        mpirun.starts_with("mpirun -q --host n1,n1,n2,n2 -np 4 env A=/h/lib B=2 "),
        "{mpirun}"
    );
    assert_holds(
        &command("launcher = 'ssh'\nlaunch_with = 'rsh {host}'\nenv.A = '1'"),
        "/fabric-run --hosts=n1:2,n2:2 '--launch-with=rsh {host}' -x A sh -c 'echo 7'",
    );
}

#[test]
fn bad_flags_and_files_are_refused_before_anything_starts() {
    let dir = Workdir::new(PAIR);
    dir.write("nodes", "localhost\nlocalhost\n");
    std::fs::write(dir.path("latin"), b",\n# caf\xe9\n").unwrap();
    dir.write("late", "sh.toml,true,1,200,");
    dir.write("open-quote", "\n\nsh.toml,'true,1,0,");
    dir.write("typo.toml", "launcher = 'local'\n\npining = 'x'");
    dir.write("absent.toml", "command = 'no-such-program'");
    dir.write("absent", "absent.toml,,0,0,");
    dir.write("unmeasured", "absent.toml,,1,0,");
    for (line, cause) in [
        ("run mix local -n 4 -of hdf", "samples are written as csv"),
        (
            "run mix local -n 4 -as 80:20",
            "leaves application 1 with no nodes",
        ),
        ("run mix local -n 4 -as 80:30", "more than 100"),
        ("run mix local -n 4 -am x", "l, i, r, +r and c"),
        ("run mix local -n 4 -rm abc", "not OLD:NEW"),
        ("run mix local -n 9999999", "over the limit"),
        ("run mix nodes -n 3", "-n is 3, but nodes has 2 nodes"),
        ("run mix nodes -am c", "a column of hosts for each of 2"),
        ("run mix auto", "needs a Slurm allocation"),
        (
            "run mix nodes --system typo.toml",
            "typo.toml line 3: unknown field `pining`",
        ),
        (
            "run mix nodes --system conf/lumi.sh",
            "carries over to TOML",
        ),
        ("run mix nodes --json no/such/folder.json", "does not exist"),
        ("run latin nodes", "latin line 2: save it as UTF-8"),
        ("run late nodes", "late line 1: it is scheduled for 200 s"),
        (
            "run open-quote nodes",
            "open-quote line 3: a quote is left open",
        ),
        (
            "run absent nodes",
            "absent line 1: there is no program no-such-program",
        ),
        ("run unmeasured nodes", "has no [[metric]]"),
        ("report lost", "cannot read lost"),
    ] {
        dir.assert_refused(line, cause);
    }
}

#[test]
fn every_bad_entry_of_a_suite_is_named_at_once() {
    let dir = Workdir::new(PAIR);
    dir.write("short", ",\n\nsh.toml,true,1");
    dir.write("suite", "mix\ngone\nshort\n");
    let stderr = dir.run("suite suite local -n 10", 2).stderr;
    assert_holds(&stderr, "suite line 2: there is no mix file gone");
    assert_holds(&stderr, "short line 3: expected 5 fields");
    assert!(!dir.path("started").exists());
}

#[test]
fn no_host_of_a_node_file_is_passed_over() {
    let dir = Workdir::new(PAIR);
    for (nodes, flags, expected) in [
        ("n[1-2],gpu[01-02]", "", ["n1,n2", "gpu01,gpu02"]),
        ("a slots=4\nb slots=4", "-n 2", ["a", "b"]),
        ("a slots=4\nb slots=4", "-n 4", ["a,b", "a,b"]),
    ] {
        dir.write("nodes", nodes);
        let line = format!("run mix nodes {flags}");
        assert_eq!(planned(&dir, &line, "nodes: "), expected, "{nodes}");
        assert_eq!(dir.read("stderr"), "");
    }
    dir.write("nodes", "a\na\nb\nb");
    let stderr = dir.run("run mix nodes -n 2 --dry-run", 0).stderr;
    assert_holds(&stderr, "all 2 nodes are the host a, so no network");
}

#[test]
fn a_dry_run_names_absent_programs_and_needs_no_launcher() {
    let dir = Workdir::new("first.toml,,0,0,\nsecond.toml,,0,0,\nthird.toml,,0,0,");
    dir.write("first.toml", "command = 'solver'");
    dir.write("second.toml", "command = '/bin/sh ./pin.sh ./bin/a2a'");
    dir.write("third.toml", "command = './mix'");
    let line = "PATH=/nowhere SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n[1-3] run mix auto";
    let ended = dir.run(&format!("{line} --dry-run"), 0);
    assert_holds(&ended.stdout, "command: srun --ntasks=1");
    for warning in [
        "started by srun, which is not on PATH",
        "first.toml: there is no program solver on this host",
        "second.toml: there is no file ./pin.sh",
        "second.toml: there is no file ./bin/a2a",
        "third.toml: ./mix is not executable",
    ] {
        assert_holds(&ended.stderr, warning);
    }
    dir.assert_refused(line, "started by srun, which is not on PATH");
}

#[test]
fn help_and_the_manual_explain_the_modes() {
    let dir = Workdir::new(PAIR);
    for line in ["run --help", "suite -h", "--generate man"] {
        let text = dir.run(line, 0).stdout;
        for mode in ["l   linear", "i   interleaved", "+r  random", "c   columns"] {
            assert_holds(&text, mode);
        }
    }
}
