//! How real ranks treat the process around them, and each other.

use std::{
    fs,
    process::{self, Command},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use farside::{Error, Job, Rpc, testing::Ranks};
use rustix::process::{Signal, kill_process};

use crate::{fabric_run, run, run_script};

const DOUBLE: Rpc<u64, u64> = Rpc::new("double");

fn over_tcp(count: usize) -> Ranks {
    Ranks::new(count).env("FARSIDE_SHM", "0")
}

fn start() -> Job {
    Job::builder().on(DOUBLE, |_, n| 2 * n).start().unwrap()
}

/// The masks of the signals that are caught and ignored, less the C library's own.
fn signal_masks() -> Vec<u32> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mask = |name| {
        let hex = status.lines().find_map(|line| line.strip_prefix(name));
        u64::from_str_radix(hex.unwrap().trim(), 16).unwrap() as u32 & !(1 << 31)
    };
    vec![mask("SigCgt:"), mask("SigIgn:")]
}

#[test]
fn a_job_leaves_signal_handlers_as_they_were() {
    over_tcp(2).run(|| {
        let caught = std::sync::Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGTERM, caught.clone()).unwrap();
        let before = signal_masks();
        let job = start();
        job.barrier().wait().unwrap();
        assert_eq!(signal_masks(), before);
        signal_hook::low_level::raise(signal_hook::consts::SIGTERM).unwrap();
        assert!(caught.load(Relaxed));
        job.finish().wait().unwrap();
    });
}

#[test]
fn children_spawned_during_traffic_harm_nothing_and_inherit_no_connection() {
    for shm in ["0", "1"] {
        Ranks::new(2).env("FARSIDE_SHM", shm).run(|| {
            let job = start();
            let (peer, words) = (1 - job.rank(), job.alloc::<u64>(1 << 14).wait().unwrap());
            job.barrier().wait().unwrap();
            let spawner = thread::spawn(|| {
                for _ in 0..20 {
                    let listing = Command::new("ls").args(["-l", "/proc/self/fd"]).output();
                    let open = String::from_utf8(listing.unwrap().stdout).unwrap();
                    // libfabric's private socket pairs do get through, and connect to no peer.
                    let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
                    let mut inodes = table.lines().filter_map(|it| it.split_whitespace().nth(9));
                    let has_tcp = inodes.any(|inode| open.contains(&format!("socket:[{inode}]")));
                    assert!(!has_tcp && !open.contains("memfd:"), "{open}");
                }
            });
            for round in (0..).take_while(|&round| round < 20 || !spawner.is_finished()) {
                let data = vec![round; words.len()];
                words.at(peer).put(0, &data).wait().unwrap();
                assert!(words.at(peer).get(0, data.len()).wait().unwrap() == data);
                assert_eq!(job.call(peer, DOUBLE, &round).wait(), Ok(2 * round));
            }
            spawner.join().unwrap();
            job.finish().wait().unwrap();
        });
    }
}

#[test]
fn a_rank_that_computes_past_the_peer_timeout_is_not_lost() {
    over_tcp(2).env("FARSIDE_PEER_TIMEOUT", "2s").run(|| {
        let job = start();
        let began = Instant::now();
        while job.rank() == 1 && began.elapsed() < Duration::from_secs(4) {
            std::hint::spin_loop();
        }
        job.barrier().wait().unwrap();
        job.finish().wait().unwrap();
    });
}

#[test]
fn a_rank_whose_every_thread_is_in_a_handler_is_not_lost() {
    over_tcp(2).env("FARSIDE_PEER_TIMEOUT", "2s").run(|| {
        let slow = |_: &_, n| {
            thread::sleep(Duration::from_secs(3));
            2 * n
        };
        let job = Job::builder().on(DOUBLE, slow).start().unwrap();
        if job.rank() == 0 {
            let calls = [1, 2].map(|n| job.call(1, DOUBLE, &n));
            assert_eq!(calls.map(|call| call.wait()), [Ok(2), Ok(4)]);
        }
        job.finish().wait().unwrap();
    });
}

/// The ranks of the next test. Only some have met when rank 0 stops their launcher.
fn meet_while_the_launcher_is_stopped() {
    let job = start();
    job.barrier().wait().unwrap();
    // This long after the stop, the launcher goes on.
    let stop = 3 * job.info().peer_timeout;
    let launcher = rustix::process::getppid().unwrap();
    if job.rank() == 0 {
        kill_process(launcher, Signal::STOP).unwrap();
        thread::spawn(move || {
            thread::sleep(stop);
            kill_process(launcher, Signal::CONT).unwrap();
        });
    }
    job.barrier().wait().unwrap();
    let calls: Vec<_> = (0..job.size())
        .map(|rank| job.call(rank, DOUBLE, &1))
        .collect();
    // Rank 0 has met every rank, and must hear from those that wait for the launcher.
    let began = Instant::now();
    while job.rank() == 0 && began.elapsed() < stop {
        (0..job.size()).for_each(|rank| assert_eq!(job.call(rank, DOUBLE, &2).wait(), Ok(4)));
        thread::sleep(Duration::from_millis(50));
    }
    calls
        .into_iter()
        .for_each(|call| assert_eq!(call.wait(), Ok(2)));
    job.barrier().wait().unwrap();
    job.finish().wait().unwrap();
    println!("\nall answered");
}

#[test]
fn a_stopped_launcher_makes_no_rank_look_dead() {
    if farside::launch::is_rank() {
        return meet_while_the_launcher_is_stopped();
    }
    let test = thread::current().name().unwrap().to_owned();
    for shm in ["0", "1"] {
        let mut command = fabric_run(&["-n", "5", "--peer-timeout", "1s"]);
        command.arg(std::env::current_exe().unwrap());
        command
            .args([&test, "--exact", "--nocapture"])
            .env("FARSIDE_SHM", shm);
        let (code, lines, errors) = run(&mut command);
        assert_eq!(code, 0, "{errors}");
        assert_eq!(lines.iter().filter(|it| *it == "all answered").count(), 5);
    }
}

#[test]
fn leaving_without_finishing_is_a_death_that_survivors_get_past() {
    over_tcp(3).keep_going(true).run(|| {
        let job = start();
        let entered = job.barrier().wait();
        if job.rank() == 2 {
            process::exit(0);
        }
        let error = entered.and_then(|()| job.barrier().wait()).unwrap_err();
        assert!(matches!(error, Error::Lost { rank: 2, .. }), "{error}");
        assert_eq!(job.call(1 - job.rank(), DOUBLE, &4).wait(), Ok(8));
        let survivors = job.world().subteam(&[0, 1]).wait().unwrap();
        survivors.barrier().wait().unwrap();
        assert_eq!(job.finish().wait().unwrap_err().failed_rank(), Some(2));
    });
}

#[test]
fn a_rank_of_another_wire_version_is_refused() {
    // Rank 1 introduces itself in version 200, and then only attends the two fences.
    let script = format!(
        r#"[ $PMI_RANK = 0 ] && exec '{}'
        exec bash -c 'for request in "init pmi_version=1" "put key=fs.1.meet.0 value=1:c8000000" \
            barrier_in barrier_in finalize; do echo cmd=$request >&$PMI_FD; read <&$PMI_FD; done'"#,
        env!("CARGO_BIN_EXE_fabric-info")
    );
    let (code, _, reason) = run_script(&mut fabric_run(&["-n", "2"]), &script);
    assert_eq!(code, 1);
    assert!(reason.contains("rank 1 speaks version 200"), "{reason}");
}

#[test]
fn a_rank_that_never_starts_is_named_and_ended() {
    let info = env!("CARGO_BIN_EXE_fabric-info");
    let script = format!("[ $PMI_RANK = 1 ] && exec sleep 600; exec '{info}'");
    let flags = ["-n", "2", "-x", "FARSIDE_START_TIMEOUT=500ms"];
    let (code, _, reason) = run_script(&mut fabric_run(&flags), &script);
    assert_eq!(code, 1);
    let blames = |line: &&str| line.contains(": rank 1 on") && line.contains("within 500ms");
    assert_eq!(reason.lines().filter(blames).count(), 2, "{reason}");
}
