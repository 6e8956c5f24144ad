//! However a job ends, it says why and leaves no process.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::{DEADLINE, FABRIC_RUN, LOCAL, REMOTE, fabric_run, run_script};

/// Two ranks, each a shell with a child.
struct Job {
    launcher: Child,
    /// For each rank: its parent, itself and its child.
    processes: [[u32; 3]; 2],
}

impl Job {
    fn start(flags: &[&str]) -> Self {
        let script = "trap 'echo saved >&2; exit 1' INT TERM
            trap 'echo one >&2' USR1; trap 'echo two >&2; exit 0' USR2
            (trap '' TERM USR1 USR2; echo $PMI_RANK $PPID $$ $BASHPID; exec sleep 600) &
            until wait; do :; done";
        let mut launcher = Command::new(FABRIC_RUN)
            .args(flags)
            .args(["bash", "-c", script])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut processes = [[0; 3]; 2];
        for line in BufReader::new(launcher.stdout.as_mut().unwrap())
            .lines()
            .take(2)
        {
            let numbers: Vec<u32> = line
                .unwrap()
                .split(' ')
                .map(|it| it.parse().unwrap())
                .collect();
            processes[numbers[0] as usize].copy_from_slice(&numbers[1..]);
        }
        Self {
            launcher,
            processes,
        }
    }

    /// Waits for every process to be gone. Returns the launcher's status and standard error.
    fn end(&mut self) -> (Option<i32>, String) {
        let deadline = Instant::now() + DEADLINE;
        let launcher = [self.launcher.id()];
        for &pid in launcher.iter().chain(self.processes.as_flattened()) {
            while is_alive(pid) {
                assert!(Instant::now() < deadline, "process {pid} is left");
                thread::sleep(Duration::from_millis(10));
            }
        }
        let errors = std::io::read_to_string(self.launcher.stderr.take().unwrap());
        (self.launcher.wait().unwrap().code(), errors.unwrap())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn signal(name: &str, pid: u32) {
    let kill = Command::new("sh")
        .args(["-c", &format!("kill -{name} {pid}")])
        .status();
    assert!(kill.unwrap().success());
}

#[test]
fn an_interrupt_lets_ranks_save_their_results() {
    for (place, name, code) in [
        (LOCAL, "INT", 130),
        (LOCAL, "TERM", 143),
        (REMOTE, "INT", 130),
    ] {
        let mut job = Job::start(place);
        signal(name, job.launcher.id());
        assert_eq!(job.end(), (Some(code), "saved\nsaved\n".into()));
    }
}

#[test]
fn user_signals_are_passed_on_and_end_nothing() {
    for place in [LOCAL, REMOTE] {
        let mut job = Job::start(place);
        signal("USR1", job.launcher.id());
        let mut said = [0; 8];
        let errors = job.launcher.stderr.as_mut().unwrap();
        errors.read_exact(&mut said).unwrap();
        assert_eq!(&said, b"one\none\n");
        signal("USR2", job.launcher.id());
        assert_eq!(job.end(), (Some(0), "two\ntwo\n".into()));
    }
}

#[test]
fn user_signals_spare_the_processes_that_do_not_handle_them() {
    // Rank 0 signals the launcher. Only the program under rank 1's wrapper has a handler.
    let script = r#"cd "$DIRECTORY"
        if [ $PMI_RANK = 0 ]; then
            until [ -e ready ]; do sleep 0.01; done
            kill -$SIGNAL $(cat launcher)
            until [ -e done ]; do sleep 0.01; done
        else
            sh -c 'trap "echo handled; : >done" $SIGNAL; : >ready
                until [ -e done ]; do sleep 0.01; done'
        fi
        echo alive"#;
    for (place, name) in [(LOCAL, "USR1"), (LOCAL, "USR2"), (REMOTE, "USR1")] {
        let directory = tempfile::tempdir().unwrap();
        let mut shell = assert_cmd::Command::new("sh");
        shell.args([
            "-c",
            r#"echo $$ >"$DIRECTORY/launcher"; exec "$0" "$@""#,
            FABRIC_RUN,
        ]);
        shell.args(place).args(["-x", "DIRECTORY", "-x", "SIGNAL"]);
        shell.env("DIRECTORY", directory.path()).env("SIGNAL", name);
        let (code, lines, said) = run_script(shell.timeout(DEADLINE), script);
        assert_eq!((code, &*said), (0, ""));
        assert_eq!(lines, ["alive", "alive", "handled"]);
    }
}

#[test]
fn a_user_signal_before_the_hosts_have_answered_ends_nothing() {
    let slow = "sh -c 'kill -USR1 $PPID; sleep 0.2; exec sh' {host}";
    let mut command = fabric_run(&["--hosts", "a", "--launch-with", slow]);
    let (code, lines, _) = run_script(&mut command, "echo ran");
    assert_eq!((code, lines), (0, vec!["ran".to_owned()]));
}

#[test]
fn a_killed_launcher_takes_every_process_with_it() {
    for place in [LOCAL, REMOTE] {
        let mut job = Job::start(place);
        signal("KILL", job.launcher.id());
        assert_eq!(job.end().0, None);
    }
}

#[test]
fn a_killed_rank_is_named_and_ends_the_job() {
    let mut job = Job::start(REMOTE);
    signal("KILL", job.processes[1][1]);
    let said = "saved\nfabric-run: rank 1 on b was killed by signal 9 (SIGKILL)\n";
    assert_eq!(job.end(), (Some(1), said.into()));
}

#[test]
fn a_killed_agent_is_a_failure_of_its_ranks() {
    let mut job = Job::start(&["--hosts", "a,b", "--launch-with", "env NAME={host}"]);
    signal("KILL", job.processes[1][0]);
    let (code, said) = job.end();
    assert_eq!(code, Some(1));
    assert!(
        said.contains("rank 1 on b was lost with its host"),
        "{said}"
    );
}

#[test]
fn a_silent_agent_is_a_failure_of_its_ranks() {
    let mut job = Job::start(&[
        "--hosts",
        "a,b",
        "--launch-with",
        "env NAME={host}",
        "--peer-timeout",
        "4s",
    ]);
    signal("STOP", job.processes[1][0]);
    let (code, said) = job.end();
    assert_eq!(code, Some(1));
    assert!(
        said.contains("rank 1 on b was lost with its host: it did not answer"),
        "{said}"
    );
}

#[test]
fn survivors_that_keep_going_hear_of_a_death_and_outlive_the_grace() {
    let script = "[ $PMI_RANK = 1 ] && exit 3
        bash -c 'head -1 <&$FARSIDE_DEATHS_FD'; sleep 2; echo alive";
    let (code, lines, said) = run_script(fabric_run(REMOTE).arg("--keep-going"), script);
    assert_eq!(lines, ["1 it exited with status 3", "alive"]);
    assert_eq!(
        (code, &*said),
        (3, "fabric-run: rank 1 on b exited with status 3\n")
    );
}
