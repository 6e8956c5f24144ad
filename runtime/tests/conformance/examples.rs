//! The examples check their own answers, so running them is the test.

#[expect(dead_code, reason = "its `main` would read the test's arguments")]
#[path = "../../examples/gups.rs"]
mod gups;
#[path = "../../examples/halo.rs"]
mod halo;
#[path = "../../examples/hash_table.rs"]
mod hash_table;
#[path = "../../examples/hello.rs"]
mod hello;

use std::env;
use std::process::Command;

use crate::setup::{SHM, TCP};

#[test]
fn give_the_right_answers() {
    let examples: [fn() -> farside::Result<()>; 3] =
        [hash_table::main, halo::main, || gups::run(2000)];
    for example in examples {
        for (setup, size) in [(SHM, 1), (SHM, 4), (TCP, 2)] {
            setup.run(setup.ranks_of(size), || Ok(example()?));
        }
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
