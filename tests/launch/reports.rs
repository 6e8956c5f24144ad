//! The stall report, on Ctrl-\ and when `--timeout` ends a job.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

use farside::Job;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{DEADLINE, FABRIC_RUN, LIKE_SSH, LOCAL, REMOTE, fabric_run, run_script};

/// Lets a shell speak PMI, and read the launcher's notices.
const JOIN: &str = "echo cmd=init pmi_version=1 >&$PMI_FD; read <&$PMI_FD
    finish() { echo cmd=finalize >&$PMI_FD; read <&$PMI_FD; }
    hear() { read -r kind serial <&$FARSIDE_DEATHS_FD; }
    say() { printf '%s\n' \"$@\" >&$FARSIDE_DEATHS_FD; }";

/// A launcher in a process group of its own, as a shell's foreground job is.
struct Foreground {
    launcher: Child,
    errors: Receiver<String>,
}

impl Foreground {
    fn start(command: &mut Command) -> Self {
        command.process_group(0).stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut launcher = command.spawn().unwrap();
        let lines = BufReader::new(launcher.stderr.take().unwrap()).lines();
        let (sender, errors) = mpsc::channel();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|it| sender.send(it))
        });
        Self { launcher, errors }
    }

    fn next_lines(&self, count: usize) -> Vec<String> {
        let line = |_| self.errors.recv_timeout(DEADLINE).unwrap();
        (0..count).map(line).collect()
    }

    fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.launcher), signal).unwrap();
    }

    /// The lines that follow the heading.
    fn report(&self, count: usize) -> Vec<String> {
        self.signal(Signal::QUIT);
        let heading = self.next_lines(1).remove(0);
        assert!(heading.ends_with(", and goes on"), "{heading}");
        self.next_lines(count)
    }

    /// Closes the job's input, and gives its status if it says no more.
    fn end(&mut self) -> Option<i32> {
        self.launcher.stdin = None;
        let more = self.errors.recv_timeout(DEADLINE);
        assert_eq!(more, Err(mpsc::RecvTimeoutError::Disconnected));
        self.launcher.wait().unwrap().code()
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

#[test]
fn real_ranks_on_any_host_answer_each_time_and_go_on() {
    if farside::launch::is_rank() {
        let job = Job::builder().start().unwrap();
        job.barrier().wait().unwrap();
        if job.rank() == 0 {
            eprintln!("started");
            std::io::read_to_string(std::io::stdin()).unwrap();
        }
        job.barrier().wait().unwrap();
        return job.finish().wait().unwrap();
    }
    let test = thread::current().name().unwrap().to_owned();
    for place in [LOCAL, REMOTE] {
        let mut command = Command::new(FABRIC_RUN);
        command.args(place).arg(std::env::current_exe().unwrap());
        let mut job = Foreground::start(command.args([&test, "--exact", "--nocapture"]));
        assert_eq!(job.next_lines(1), ["started"]);
        for _ in 0..2 {
            // Rank 1 has a line of its own if it is in the barrier by now.
            let first = job.report(1).remove(0);
            assert!(
                first.ends_with(": waiting for nothing in Farside"),
                "{first}"
            );
            if !first.starts_with("farside: ranks 0-1:") {
                let second = job.next_lines(1).remove(0);
                assert!(second.starts_with("farside: rank 1: barrier"), "{second}");
            }
        }
        assert_eq!(job.end(), Some(0));
    }
}

#[test]
fn a_timeout_names_the_operation_the_ranks_and_the_line_of_each_wait() {
    const FIRST_LINE: u32 = line!() + 6;
    if farside::launch::is_rank() {
        let job = Job::builder().start().unwrap();
        let signals = job.alloc::<u64>(1).wait().unwrap();
        let pair = job.world().split(job.rank() / 2, 0).wait().unwrap();
        let _ = match job.rank() {
            0 | 1 => job.barrier().wait(),
            2 => pair.barrier().wait(),
            _ => signals.signalled(0, 1).wait().map(drop),
        };
        return;
    }
    let mut command = fabric_run(&["-n", "4", "--timeout", "6s"]);
    command.arg(std::env::current_exe().unwrap());
    let (code, _, said) = crate::run(command.args([thread::current().name().unwrap(), "--exact"]));
    let at = |nth, column| format!("started at {}:{}:{column}", file!(), FIRST_LINE + nth);
    let expected = [
        format!(
            "ranks 0-1: barrier on the team of ranks 0-3, {}; ranks 2-3 have not entered",
            at(0, 26)
        ),
        format!(
            "rank 2: barrier on the team of ranks 2-3, {}; rank 3 has not entered",
            at(1, 23)
        ),
        format!("rank 3: signal 1 on word 0, {}; the word is 0", at(2, 26)),
    ];
    assert_eq!(code, 124);
    assert!(expected.iter().all(|line| said.contains(line)), "{said}");
}

#[test]
fn a_death_comes_with_the_agreements_that_the_rank_had_entered() {
    let script = format!(
        "{JOIN}; [ $PMI_RANK = 1 ] && {{ say 'votes 77'; kill -KILL $$; }}
        head -2 <&$FARSIDE_DEATHS_FD; finish"
    );
    for place in [LOCAL, REMOTE] {
        let (_, lines, _) =
            crate::run(fabric_run(place).args(["--keep-going", "bash", "-c", &script]));
        assert_eq!(
            lines,
            ["1 it was killed by signal 9 (SIGKILL)", "voted 1 77"]
        );
    }
}

#[test]
fn answers_merge_across_hosts_and_silent_ranks_are_listed() {
    let script = format!(
        "[ $PMI_RANK = 3 ] && {{ echo ready >&2; exec sleep 600; }}
        {JOIN}; echo ready >&2
        [ $PMI_RANK = 4 ] && exec sleep 600
        [ $PMI_RANK = 5 ] && kill -STOP $$
        hear; say 'wait a stale answer' 'end 0' 'a later kind of line' 'wait barrier'
        [ $PMI_RANK = 1 ] && say 'wait call'
        say \"end $serial\"; exec sleep 600"
    );
    let mut command = Command::new(FABRIC_RUN);
    command.args(["--hosts", "a:2,b:4", "--launch-with", LIKE_SSH]);
    let job = Foreground::start(command.args(["bash", "-c", &script]));
    assert_eq!(job.next_lines(6), ["ready"; 6]);
    assert_eq!(
        job.report(5),
        [
            "farside: ranks 0-2: barrier",
            "farside: rank 1: call",
            "farside: rank 3: no answer: before start(), or not a Farside program",
            "farside: rank 4: no answer: frozen, in start(), or built with an older Farside",
            "farside: rank 5: no answer: stopped by a signal",
        ]
    );
}

#[test]
fn a_hangup_of_the_terminal_reaches_ranks_on_other_hosts() {
    let script = "trap 'echo saved >&2; exit 1' HUP; echo ready >&2; sleep 600 & wait";
    let mut job = Foreground::start(
        Command::new(FABRIC_RUN)
            .args(REMOTE)
            .args(["sh", "-c", script]),
    );
    assert_eq!(job.next_lines(2), ["ready"; 2]);
    job.signal(Signal::HUP);
    assert_eq!(job.next_lines(2), ["saved"; 2]);
    assert_eq!(job.end(), Some(129));
}

#[test]
fn a_timeout_reports_and_then_ends_the_job_with_124() {
    let script = format!(
        "{JOIN}; [ $PMI_RANK = 1 ] && {{ finish; exit 0; }}
        trap 'echo saved; exit 1' TERM
        hear; say 'wait barrier' \"end $serial\"; sleep 600 & wait"
    );
    let mut command = fabric_run(REMOTE);
    let (code, lines, said) = crate::run(command.args(["--timeout", "2s", "bash", "-c", &script]));
    assert_eq!((code, lines), (124, vec!["saved".to_owned()]));
    assert_eq!(
        said,
        "farside: the job has timed out after 2s\n\
         farside: rank 0: barrier\n\
         farside: rank 1: exited with status 0\n"
    );
}

#[test]
fn a_timeout_also_ends_a_launch_whose_host_never_answers() {
    let silent = "sh -c 'exec sleep 600' {host}";
    let flags = [
        "--hosts",
        "a",
        "--launch-with",
        silent,
        "--timeout",
        "100ms",
    ];
    let (code, _, said) = run_script(&mut fabric_run(&flags), "");
    assert_eq!(code, 124);
    assert!(said.ends_with("no rank starts until a answers\n"), "{said}");
}

#[test]
fn a_job_that_ends_or_fails_in_time_keeps_its_status() {
    for timeout in ["1h", "0"] {
        let (code, _, said) = run_script(&mut fabric_run(&["--timeout", timeout]), "sleep 0.1");
        assert_eq!((code, &*said), (0, ""));
    }
    // The time passes while rank 0 has its grace.
    let script = "[ $PMI_RANK = 1 ] && exit 3; exec sleep 600";
    let (code, _, said) = run_script(fabric_run(LOCAL).args(["--timeout", "1400ms"]), script);
    assert_eq!(code, 3, "{said}");
}
