//! `fabric-run` with shell scripts for ranks, on this host and through agents.

mod appfile;
mod endings;
mod limits;
mod mpirun;
mod piped;
mod ranks;
mod reports;
mod streams;

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use assert_cmd::Command;

const FABRIC_RUN: &str = env!("CARGO_BIN_EXE_fabric-run");
const DEADLINE: Duration = Duration::from_secs(60);
/// As ssh does, this prints a banner, forgets the directory and the environment, and joins its
/// arguments for a shell.
const LIKE_SSH: &str =
    r#"sh -c 'echo Welcome; cd /; exec env -i PATH=/usr/bin:/bin sh -c "$*"' {host}"#;
const SHOW: &str = r#"sh -c 'echo "$PMI_RANK/$PMI_SIZE@$FARSIDE_HOST $0 $MODE ${PWD##*/}"'"#;
const LOCAL: &[&str] = &["-n", "2"];
const REMOTE: &[&str] = &["--hosts", "a,b", "--launch-with", LIKE_SSH];

fn fabric_run(flags: &[&str]) -> Command {
    let mut command = Command::new(FABRIC_RUN);
    command.args(flags).timeout(DEADLINE);
    command
}

fn run_script(command: &mut Command, script: &str) -> (i32, Vec<String>, String) {
    run(command.args(["sh", "-c", script]))
}

/// The exit status, the sorted lines of standard output, and standard error.
fn run(command: &mut Command) -> (i32, Vec<String>, String) {
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let mut lines: Vec<_> = stdout.lines().map(String::from).collect();
    lines.sort();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    (output.status.code().expect("it hung"), lines, stderr)
}

#[test]
fn ranks_fill_the_slots_in_order_and_then_start_again() {
    let flags = [
        "-n",
        "5",
        "--hosts",
        "a:2,n[08-09]",
        "--launch-with",
        "env NAME={host}",
    ];
    let script = "echo $PMI_RANK/$PMI_SIZE $FARSIDE_HOST $NAME";
    let (code, lines, _) = run_script(&mut fabric_run(&flags), script);
    assert_eq!(code, 0);
    assert_eq!(
        lines,
        [
            "0/5 a a",
            "1/5 a a",
            "2/5 n08 n08",
            "3/5 n09 n09",
            "4/5 a a"
        ]
    );
}

#[test]
fn arguments_directory_and_variables_arrive_intact() {
    let root = tempfile::tempdir().unwrap();
    let directory = root
        .path()
        .canonicalize()
        .unwrap()
        .join("it's a \"place\" $HOME");
    fs::create_dir(&directory).unwrap();
    let show = directory.join("show");
    let script = "#!/bin/sh\nprintf '<%s>' \"$@\" \"$(pwd -P)\" \"$FI_X\" \"$ASKED\" \"$SET\" \"$OTHER\" \"$FARSIDE_LANES\"";
    fs::write(directory.join("text"), script).unwrap();
    // A file that this process had open for writing could be busy in another thread's fork.
    Command::new("cp")
        .arg(directory.join("text"))
        .arg(&show)
        .assert()
        .success();
    fs::set_permissions(&show, fs::Permissions::from_mode(0o755)).unwrap();

    let awkward = [
        "two words",
        "",
        "'\"\\",
        "$(false);*",
        "line\nbreak",
        "--hosts",
    ];
    let expected = format!(
        "<{}><{}><a b><$c><d=e><><2>",
        awkward.join("><"),
        directory.display()
    );
    fabric_run(REMOTE)
        .args([
            "-n", "1", "-x", "ASKED", "-x", "SET=d=e", "--lanes", "2", "show",
        ])
        .args(awkward)
        .current_dir(&directory)
        .env("PATH", format!("{}:/usr/bin:/bin", directory.display()))
        .envs([("FI_X", "a b"), ("ASKED", "$c"), ("OTHER", "stays here")])
        .assert()
        .success()
        .stdout(expected);
}

#[test]
fn ranks_of_one_machine_get_separate_cores_within_those_allowed() {
    let script = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    let cores = farside::launch::cores();
    for place in [LOCAL, REMOTE] {
        let (_, lines, _) = run_script(&mut fabric_run(place), script);
        assert_eq!(lines[0] != lines[1], cores.len() > 1, "{lines:?}");
    }
    let (_, lines, _) = run_script(&mut fabric_run(&["-n", "2", "--bind", "none"]), script);
    assert_eq!(lines[0], lines[1]);

    let last = &cores[cores.len() - 1..];
    farside::launch::pin_thread(last).unwrap();
    let (_, lines, _) = run_script(&mut fabric_run(LOCAL), script);
    assert_eq!(lines, [last[0].to_string(), last[0].to_string()]);
}

#[test]
fn a_low_descriptor_limit_is_raised() {
    let script = r#"ulimit -Sn 32; exec "$0" -n 24 true"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, FABRIC_RUN])
        .timeout(DEADLINE)
        .assert()
        .success();
}

#[test]
fn a_launch_that_is_wrong_as_given_exits_2_with_one_line() {
    for (flags, expected) in [
        (&["-n", "0", "true"][..], "from 1 up"),
        (&["-n", "100000", "true"], "over the limit"),
        (&["./absent"], "cannot start ./absent"),
        (&["--hosts", "a:x", "true"], "slot count"),
        (&["--hostfile", "absent.txt", "true"], "absent.txt"),
        (
            &["--hosts", "localhost", "--launch-with", "env", "true"],
            "{host}",
        ),
        (&["-x", "NEVER_SET", "true"], "NEVER_SET is not set"),
    ] {
        let output = fabric_run(flags).output().unwrap();
        let reason = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{flags:?}: {reason}");
        assert!(
            reason.contains(expected) && reason.lines().count() == 1,
            "{reason}"
        );
    }
}

#[test]
fn an_allocation_of_several_nodes_needs_srun_or_hosts() {
    let in_allocation =
        |flags| run_script(fabric_run(flags).env("SLURM_JOB_NUM_NODES", "4"), "exit 0");
    let (code, _, reason) = in_allocation(LOCAL);
    assert_eq!(code, 2);
    assert!(
        reason.ends_with("srun --mpi=pmi2 --ntasks-per-node=1 sh -c 'exit 0'\n"),
        "{reason}"
    );
    assert_eq!(in_allocation(&["--hosts", "localhost:2"]).0, 0);
}

#[test]
fn a_host_that_cannot_be_reached_is_named_with_the_reason() {
    let refused = "sh -c 'test $0 = a && exec sh; echo no route >&2' {host}";
    let flags = ["--hosts", "a,b", "--launch-with", refused];
    let (code, lines, reason) = run_script(&mut fabric_run(&flags), "echo started");
    assert_eq!((code, lines.len()), (1, 0));
    assert!(
        reason.starts_with("b: no route\nfabric-run: cannot start an agent on b"),
        "{reason}"
    );

    let flags = [
        "--hosts",
        "a",
        "--launch-with",
        "sh -c 'exec sleep 600' {host}",
    ];
    let (code, _, reason) =
        run_script(fabric_run(&flags).env("FARSIDE_START_TIMEOUT", "200ms"), "");
    assert_eq!(code, 1);
    assert!(
        reason.contains("on a: it did not answer for 200ms"),
        "{reason}"
    );
}
