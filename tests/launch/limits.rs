//! Real ranks under resource limits, and ranks that cannot open each other's memory.

use std::{fs, thread};

use farside::launch::is_rank;
use farside::{Group, Job, Result, Rpc};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::{fabric_run, run};

const WHO: Rpc<(), usize> = Rpc::new("who");

/// Runs the calling test as ranks, each behind the shell commands of `wrapper`. Gives what they
/// [`say`], in the order of the ranks, and standard error.
fn launch(flags: &[&str], wrapper: &str) -> (Vec<String>, String) {
    let mut command = fabric_run(flags);
    command.env("FARSIDE_IFACE", "lo").env_remove("FARSIDE_SHM");
    command.args(["bash", "-c", &format!("{wrapper} \"$0\" \"$@\"")]);
    command.arg(std::env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let (_, lines, errors) = run(&mut command);
    let said = lines.iter().filter_map(|line| line.split_once(" says "));
    (said.map(|(_, text)| text.to_owned()).collect(), errors)
}

fn own_rank() -> usize {
    std::env::var("PMI_RANK").unwrap().parse().unwrap()
}

fn say(outcome: Result<impl ToString>) {
    let text = outcome.map_or_else(|error| error.to_string(), |it| it.to_string());
    println!("\n{:04} says {text}", own_rank());
}

fn start() -> Result<Job> {
    Job::builder().on(WHO, |it, ()| it.job().rank()).start()
}

/// Calls every rank, and puts to it.
fn meet_all(job: &Job) -> Result<()> {
    let (segment, ranks) = (job.alloc::<u8>(job.size()).wait()?, || 0..job.size());
    let calls: Group<_> = ranks().map(|rank| job.call(rank, WHO, &())).collect();
    assert!(calls.wait()?.into_iter().eq(ranks()));
    let put = |rank| segment.at(rank).put(job.rank(), &[1]);
    ranks().map(put).collect::<Group>().wait()?;
    job.barrier().wait()?;
    for rank in ranks() {
        assert_eq!(segment.at(job.rank()).get_one(rank).wait()?, 1);
    }
    Ok(())
}

/// Says whether the rank shares memory, and whether it uses the network.
fn say_ways() {
    let job = start().unwrap();
    meet_all(&job).unwrap();
    let (shm, network) = (job.info().shm, job.info().provider.is_some());
    say(job.finish().wait().map(|()| format!("{shm} {network}")));
}

fn limit(resource: Resource, value: u64) {
    let limit = Rlimit {
        current: Some(value),
        ..process::getrlimit(resource)
    };
    process::setrlimit(resource, limit).unwrap();
}

/// In bytes, from a line of `file` that gives KiB.
fn figure(file: &str, field: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let line = text.lines().find_map(|it| it.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn address_space() -> u64 {
    figure("/proc/self/status", "VmSize:")
}

#[track_caller]
fn assert_all_say(said: &[String], count: usize, phrases: &[&str]) {
    let has_all = |text: &String| phrases.iter().all(|phrase| text.contains(phrase));
    assert!(said.len() == count && said.iter().all(has_all), "{said:#?}");
}

#[test]
fn ranks_in_user_namespaces_of_their_own_use_the_network_and_say_so_once() {
    if is_rank() {
        return say_ways();
    }
    let mut unshare = assert_cmd::Command::new("unshare");
    if unshare.args(["-U", "-r", "true"]).ok().is_err() {
        return eprintln!("skipped: this host allows no user namespace");
    }
    let wrapper = "exec $([ $PMI_RANK -ge 2 ] && echo unshare -U -r)";
    let (said, errors) = launch(&["-n", "4"], wrapper);
    assert_eq!(said, ["true true", "true true", "false true", "false true"]);
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert!(errors.contains("use the network instead: they differ in their user"));
}

#[test]
fn ranks_that_may_not_open_a_peers_memory_use_the_network_and_say_why_once() {
    if is_rank() {
        let mut held = capabilities(None).unwrap();
        held.effective = CapabilitySet::empty();
        set_capabilities(None, held).unwrap();
        if own_rank() == 1 {
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        }
        return say_ways();
    }
    let (said, errors) = launch(&["-n", "3"], "exec");
    assert_eq!(said, ["false true"; 3]);
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert!(errors.contains("rank 0 cannot open that of rank 1: Permission denied"));
}

#[test]
fn a_limit_on_one_rank_stops_the_start_and_every_rank_names_it() {
    if is_rank() {
        return say(start().and_then(|job| job.finish().wait().map(|()| "started")));
    }
    let on_rank_1 = |limit| format!("[ $PMI_RANK = 1 ] && ulimit {limit}; exec");
    let tcp = ["-n", "2", "-x", "FARSIDE_SHM=0"];
    let (said, _) = launch(&["-n", "2"], &on_rank_1("-f 200"));
    assert_all_say(&said, 2, &["rank 1 on", "limit of 200 KiB (ulimit -f)"]);
    assert_eq!(launch(&tcp, &on_rank_1("-f 200")).0, ["started"; 2]);
    for flags in [&tcp[..2], &tcp] {
        let (said, _) = launch(flags, &on_rank_1("-n 8"));
        assert_all_say(&said, 2, &["rank 1 on", " 8 descriptors", "(ulimit -n)"]);
    }
}

#[test]
fn a_healthy_ranks_alloc_gives_the_peers_cause_and_the_job_goes_on() {
    if is_rank() {
        let job = start().unwrap();
        meet_all(&job).unwrap();
        let (resource, value) = match &*std::env::var("LIMIT").unwrap() {
            "f" => (Resource::Fsize, 1 << 20),
            "v" => (Resource::As, address_space() + (200 << 20)),
            _ => (Resource::Nofile, 3),
        };
        let before = process::getrlimit(resource);
        if job.rank() == 1 {
            limit(resource, value);
        }
        let allocation = job.alloc::<u8>(256 << 20);
        process::setrlimit(resource, before).unwrap();
        say(allocation.wait().map(|_| "allocated"));
        meet_all(&job).unwrap();
        return job.finish().wait().unwrap();
    }
    for flag in ["f", "v", "n"] {
        let (said, errors) = launch(&["-n", "2"], &format!("LIMIT={flag} exec"));
        assert_all_say(&said, 2, &[&format!("(ulimit -{flag})")]);
        assert!(said[0].starts_with("rank 1 on") && said[0].ends_with(&said[1]));
        assert_eq!(errors, "");
    }
}

#[test]
fn segments_that_together_exceed_the_hosts_memory_are_warned_of_once() {
    if is_rank() {
        let job = start().unwrap();
        let memory = figure("/proc/meminfo", "MemTotal:") + figure("/proc/meminfo", "SwapTotal:");
        // Four ranks can have one such segment each, and not two. No page is touched.
        let allocate = || job.alloc::<u8>(memory as usize / 6).wait().unwrap();
        allocate().release().wait().unwrap();
        let _kept = allocate();
        eprintln!("within the limit");
        job.barrier().wait().unwrap();
        let _kept = [allocate(), allocate()];
        say(Ok("allocated"));
        return job.finish().wait().unwrap();
    }
    let (said, errors) = launch(&["-n", "4"], "exec");
    assert_eq!(said, ["allocated"; 4]);
    let warnings: Vec<_> = errors
        .lines()
        .filter(|it| *it != "within the limit")
        .collect();
    assert!(
        errors.starts_with("within the limit") && warnings.len() == 4,
        "{errors}"
    );
    assert!(
        warnings
            .iter()
            .all(|it| it.contains("on each of 4 ranks exceed the")),
        "{errors}"
    );
}

#[test]
fn a_rank_with_no_descriptor_left_names_that_and_the_launcher_blames_no_peer() {
    if is_rank() {
        let job = start().unwrap();
        if job.rank() == 0 {
            // Rank 1 ends the job.
            loop {
                thread::park();
            }
        }
        limit(Resource::Nofile, 100);
        let _all: Vec<_> = (0..).map_while(|_| fs::File::open("/").ok()).collect();
        say(job.call(0, WHO, &()).wait());
        std::process::exit(1);
    }
    for shm in ["FARSIDE_SHM=1", "FARSIDE_SHM=0"] {
        let (said, errors) = launch(&["-n", "2", "--peer-timeout", "2s", "-x", shm], "exec");
        assert_all_say(&said, 1, &["rank 1 on", " 100 descriptors", "(ulimit -n)"]);
        assert!(errors.ends_with("exited with status 1\n"), "{errors}");
        // This is all that it has to show if it is only ever the target.
        let has_warned = errors.contains("unable to make or accept connections");
        assert_eq!(has_warned, shm.ends_with('0'), "{errors}");
    }
}

#[test]
fn a_rank_maps_only_the_rings_in_use() {
    const RANKS: u64 = 48;
    if is_rank() {
        let mapped = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let len = |line: &str| {
                let (from, to) = line.split_once(' ')?.0.split_once('-')?;
                Some(u64::from_str_radix(to, 16).ok()? - u64::from_str_radix(from, 16).ok()?)
            };
            let shared = maps.lines().filter(|it| it.contains("memfd:farside"));
            shared.filter_map(len).sum::<u64>()
        };
        let job = start().unwrap();
        meet_all(&job).unwrap();
        say(Ok(mapped() / RANKS));
        return job.finish().wait().unwrap();
    }
    let flags = ["-n", &RANKS.to_string(), "--lanes", "1"];
    let (said, errors) = launch(&flags, "exec");
    assert_eq!((said.len() as u64, &*errors), (RANKS, ""));
    // For each peer: a ring of 128 KiB each way, an inbox's header, a segment, and their rounding.
    let most = (256 << 10) + 7 * rustix::param::page_size();
    for per_peer in said {
        assert!(
            (128 << 10..most).contains(&per_peer.parse().unwrap()),
            "{per_peer}"
        );
    }
}
