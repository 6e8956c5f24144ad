//! The bootstrap in real ranks, and its choice of launcher.

mod detect;
mod pmi;

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::time::Duration;

use farside_common::poll::until_readable;

use super::*;
use crate::testing::Ranks;

fn value_of(rank: usize) -> Vec<u8> {
    (0..rank * 3000).map(|at| (at * 7 + rank) as u8).collect()
}

#[test]
fn ranks_swap_values_of_any_size_in_each_of_several_launches() {
    for size in [1, 3] {
        Ranks::new(size).run(|| {
            let mut bootstrap = Bootstrap::connect().unwrap();
            assert_eq!(bootstrap.size(), size);
            assert!(Bootstrap::connect().is_err());
            bootstrap.put("card", &value_of(bootstrap.rank())).unwrap();
            bootstrap.fence().unwrap();
            for rank in 0..size {
                assert_eq!(bootstrap.get(rank, "card").unwrap(), value_of(rank));
            }
            assert!(bootstrap.get(0, "absent").is_err());
            bootstrap.finalize().unwrap();
        });
    }
}

#[test]
fn a_death_fails_the_fence_and_is_reported() {
    Ranks::new(3).keep_going(true).run(|| {
        let mut bootstrap = Bootstrap::connect().unwrap();
        if bootstrap.rank() == 1 {
            process::exit(7);
        }
        let error = bootstrap.fence().unwrap_err().to_string();
        assert!(
            error.starts_with("rank 1 on ") && error.contains("status 7"),
            "{error}"
        );
        let mut notices = bootstrap.take_failure_notices().unwrap();
        until_readable([notices.as_fd()], Duration::from_secs(30));
        assert_eq!(
            notices.read().unwrap(),
            [Notice::Death(1, "it exited with status 7".into())]
        );
        bootstrap.finalize().unwrap();
    });
}

#[test]
#[should_panic = "exited without calling finish()"]
fn leaving_without_finalising_fails_the_test() {
    Ranks::new(1).run(|| drop(Bootstrap::connect()));
}

#[test]
#[should_panic = "rank 1 panicked"]
fn a_panic_fails_the_test_even_when_keeping_going() {
    let ranks = Ranks::new(2).keep_going(true);
    ranks.run(|| assert_eq!(env::var("PMI_RANK").unwrap(), "0"));
}

#[test]
#[should_panic = "still running"]
fn a_hang_fails_the_test_at_its_deadline() {
    let ranks = Ranks::new(2).deadline(Duration::from_millis(200));
    ranks.run(|| std::thread::sleep(Duration::from_secs(600)));
}

/// Runs one test of this binary in a new process, which finds `ROLE` set.
fn run_again(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        &format!("bootstrap::tests::{test}"),
        "--exact",
        "--nocapture",
    ]);
    command.env("ROLE", "child");
    command
}

#[test]
fn the_child_of_a_rank_is_alone_and_has_no_sockets() {
    if env::var("ROLE").as_deref() == Ok("child") {
        assert!(!is_rank());
        for variable in ["PMI_FD", NOTICES_VARIABLE] {
            assert!(!inherit::is_inherited_socket(
                env::var(variable).unwrap().parse().unwrap()
            ));
        }
        return println!("size {}", Bootstrap::connect().unwrap().size());
    }
    Ranks::new(2).run(|| {
        let mut bootstrap = Bootstrap::connect().unwrap();
        let child = run_again("the_child_of_a_rank_is_alone_and_has_no_sockets").output();
        let child = child.unwrap();
        assert!(
            String::from_utf8_lossy(&child.stdout).contains("size 1"),
            "{child:?}"
        );
        bootstrap.finalize().unwrap();
    });
}

#[test]
fn a_variable_turns_a_bare_program_into_several_ranks() {
    if env::var("ROLE").as_deref() == Ok("child") {
        let mut bootstrap = Bootstrap::connect().unwrap();
        println!("rank {} of {}", bootstrap.rank(), bootstrap.size());
        return bootstrap.finalize().unwrap();
    }
    let mut program = run_again("a_variable_turns_a_bare_program_into_several_ranks");
    let output = program.env("FARSIDE_RANKS", "3").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!((0..3).all(|rank| text.matches(&format!("rank {rank} of 3")).count() == 1));
}

#[test]
fn deaths_arrive_whole_and_before_the_end() {
    let (mut launcher, socket) = UnixStream::pair().unwrap();
    let mut notices = FailureNotices::new(socket, 4).unwrap();
    launcher
        .write_all(b"9 no such rank\nnonsense\nvoted 2 7\nvoted 2 any\n2 it ex")
        .unwrap();
    let votes = vec![Notice::Voted(2, Some(7)), Notice::Voted(2, None)];
    assert_eq!(notices.read(), Some(votes));
    launcher.write_all(b"ited\n").unwrap();
    launcher.shutdown(std::net::Shutdown::Both).unwrap();
    assert_eq!(
        notices.read(),
        Some(vec![Notice::Death(2, "it exited".into())])
    );
    assert_eq!(notices.read(), None);
}

#[test]
fn only_the_latest_report_is_answered_and_a_long_answer_is_cut_between_lines() {
    let (mut launcher, socket) = UnixStream::pair().unwrap();
    let mut notices = FailureNotices::new(socket, 4).unwrap();
    notices.answer(vec!["nothing was asked".into()]);
    launcher.write_all(b"report 1\nreport 2\n").unwrap();
    assert_eq!(notices.read(), Some(vec![Notice::Report, Notice::Report]));
    let long = "x".repeat(10_000);
    notices.answer(vec!["two\nlines".into(), long.clone(), long.clone()]);
    notices.answer(vec!["it has been answered".into()]);
    drop(notices);
    assert_eq!(
        std::io::read_to_string(launcher).unwrap(),
        format!("wait two lines\nwait {long}\nwait 1 more waits\nend 2\n")
    );
}
