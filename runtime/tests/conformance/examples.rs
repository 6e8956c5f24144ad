//! The examples check their own answers, so running them is the test.

#[path = "../../examples/bfs.rs"]
mod bfs;
#[path = "../../examples/conjugate_gradient.rs"]
mod conjugate_gradient;
#[path = "../../examples/distributed_map/main.rs"]
mod distributed_map;
#[path = "../../examples/hello.rs"]
mod hello;
#[path = "../../examples/histogram.rs"]
mod histogram;
#[path = "../../examples/sample_sort.rs"]
mod sample_sort;
#[path = "../../examples/survivor.rs"]
mod survivor;

use std::env;
use std::process::Command;

use crate::setup::{SHM, TCP};

#[test]
fn give_the_right_answers() {
    for example in [
        sample_sort::main,
        histogram::main,
        bfs::main,
        conjugate_gradient::main,
        distributed_map::main,
    ] {
        on_each_setup(example, false);
    }
}

#[test]
fn a_service_survives_a_killed_rank() {
    on_each_setup(survivor::main, true);
}

fn on_each_setup(example: fn() -> farside::Result<()>, keep_going: bool) {
    for (setup, size) in [1, 2, 4, 7]
        .into_iter()
        .flat_map(|size| [(SHM, size), (TCP, size)])
    {
        setup.run(setup.ranks_of(size).keep_going(keep_going), || {
            Ok(example()?)
        });
    }
}

#[test]
fn hello_becomes_as_many_ranks_as_asked_for() {
    if farside::launch::is_rank() || env::var_os("FARSIDE_RANKS").is_some() {
        return hello::main().unwrap();
    }
    let this_test = std::thread::current().name().unwrap().to_owned();
    let output = Command::new("timeout")
        .arg("60")
        .arg(env::current_exe().unwrap())
        .args([&this_test, "--exact", "--nocapture"])
        .env("FARSIDE_RANKS", "3")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8_lossy(&output.stdout);
    for rank in 0..3 {
        let greeting = format!("rank {rank} of 3:");
        assert_eq!(printed.matches(&greeting).count(), 1, "{printed}");
    }
}
