//! Counts the cache lines that two threads both write, from valgrind's trace of every store.
//!
//! Taking a lock is a store, so threads with no such line take no common lock. Each thread works
//! both ends of its own lane, between two ranks in this process that talk over real shared memory.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Receiver;
use std::sync::{Barrier, Mutex};
use std::{env, thread};

use farside_common::locked;
use fastrand::Rng;

use super::{MILLISECOND, NO_PEER_TIMEOUT, START, settings};
use crate::os::simulated::set_time;
use crate::progress::ThreadState;
use crate::runtime::{Parts, Runtime};
use crate::setup::{Address, LauncherRequest, Topology};
use crate::transport::{AnyTransport, Shm, Transports};
use crate::{Info, Job, Op, ReplyId, RequestId, Rpc, Segment, WaitMode};

const LANES: usize = 2;
const LINE: u64 = 64;
/// Names the lanes of the two threads, in the process that is traced.
const VARIABLE: &str = "FARSIDE_TEST_LANES";

const PING: RequestId = RequestId::new("ping");
const PONG: ReplyId = ReplyId::new("pong");
const NOTE: Rpc<u64, ()> = Rpc::new("note");

/// A thread stores to it where its counted work begins, and again where that ends.
static MARK: AtomicU64 = AtomicU64::new(0);

thread_local!(static NOTES: Cell<u64> = const { Cell::new(0) });

struct Pair {
    jobs: Vec<Job>,
    lookups: Mutex<Vec<Receiver<LauncherRequest>>>,
    addresses: Vec<Vec<Address>>,
}

impl Pair {
    fn new() -> Self {
        let (mut jobs, mut lookups, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        for rank in 0..2 {
            let open = |lane| {
                let (shm, local) = Shm::new(2, rank, (lane, LANES)).unwrap();
                let address = Address {
                    local,
                    ..Address::default()
                };
                (Transports::new(Some(AnyTransport::Shm(shm)), None), address)
            };
            let lanes: Vec<_> = (0..LANES).map(open).collect();
            addresses.push(lanes.iter().map(|(_, it)| it.clone()).collect());
            let info = Info {
                wait: WaitMode::Adaptive,
                coalesce: true,
                credits: 32,
                ..settings(&mut Rng::with_seed(0), LANES, NO_PEER_TIMEOUT)
            };
            let builder = Job::builder()
                .on_request(PING, |_, ping, reply| {
                    reply.short(PONG, ping.args()).unwrap()
                })
                .on_reply(PONG, |_, _| {})
                .on(NOTE, |_, _| NOTES.set(NOTES.get() + 1));
            let parts = Parts {
                topology: Topology::simulated(rank, &[(0, LANES); 2], info),
                lanes,
                barrier: None,
                handlers: builder.into_handlers(),
            };
            let (runtime, requests) = Runtime::new(parts, None).unwrap();
            jobs.push(Job::new(runtime));
            lookups.push(requests);
        }
        Self {
            jobs,
            lookups: Mutex::new(lookups),
            addresses,
        }
    }

    /// Stands for the launcher and the progress threads, which first contacts need.
    fn settle<T>(&self, mut op: Op<T>) -> T {
        loop {
            for (job, requests) in self.jobs.iter().zip(&*locked(&self.lookups)) {
                while let Ok(LauncherRequest::Lookup(peer)) = requests.try_recv() {
                    (job.runtime()).look_up(peer, || Ok(self.addresses[peer].clone()));
                }
                job.try_poll().unwrap();
            }
            if let Some(result) = op.test() {
                return result.unwrap();
            }
        }
    }

    fn work(&self, segment: &Segment<u64>, thread: usize) {
        let (job, peer, word) = (&self.jobs[0], &self.jobs[1], 64 * thread);
        let notes = NOTES.get();
        for nth in 0..4 {
            job.request_medium(1, PING, &[nth], &[0; 100])
                .wait()
                .unwrap();
            job.send(1, NOTE, &nth).wait().unwrap();
        }
        segment.at(1).put(word, &[1]).wait().unwrap();
        segment.at(1).atomic(word).fetch_add(1).wait().unwrap();
        assert_eq!(segment.at(1).get_one(word).wait(), Ok(2));
        let call = job.call(1, NOTE, &0);
        job.poll().unwrap();
        peer.wait_until(|| NOTES.get() == notes + 5).unwrap();
        call.wait().unwrap();
    }
}

/// The threads take turns. The one that rests has last polled at a later time than the other's clock
/// reaches, so its lane counts as attended, and the progress thread's timer needs no putting off.
fn run_threads(lanes: [usize; 2]) {
    let pair = &Pair::new();
    set_time(START);
    let theirs = pair.jobs[1].alloc::<u64>(128);
    let segment = &pair.settle(pair.jobs[0].alloc::<u64>(128));
    let (_theirs, turn) = (pair.settle(theirs), &Barrier::new(2));
    let time = |step: usize| START + step as u64 * 1000 * MILLISECOND;
    let run = move |thread: usize| {
        ThreadState::with(|it| it.set_place(lanes[thread]));
        // Who acts, at what time, and whether that is counted.
        let steps = [
            (0, 1, false),
            (1, 2, false),
            (0, 1, true),
            (0, 3, false),
            (1, 2, true),
        ];
        for (actor, step, is_counted) in steps {
            if actor == thread && is_counted {
                MARK.store(1, SeqCst);
                (0..8).for_each(|_| pair.work(segment, thread));
                MARK.store(0, SeqCst);
            } else if actor == thread {
                set_time(time(step));
                pair.settle(pair.jobs[0].call(1, NOTE, &0));
                (0..2).for_each(|_| pair.work(segment, thread));
            }
            turn.wait();
        }
    };
    thread::scope(|scope| (0..2).for_each(|thread| _ = scope.spawn(move || run(thread))));
}

/// By thread: the lines that it wrote between its marks.
fn trace(lanes: &str) -> Vec<BTreeSet<u64>> {
    let test = thread::current().name().unwrap().to_owned();
    let mut child = Command::new("timeout")
        .args([
            "-s",
            "KILL",
            "200",
            "valgrind",
            "--tool=lackey",
            "--trace-mem=yes",
            "--trace-sched=yes",
            "--log-fd=1",
        ])
        .arg(env::current_exe().unwrap())
        .args(["--exact", &test, "--ignored", "--nocapture"])
        .env(VARIABLE, lanes)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut mark, mut thread) = (None, String::new());
    let (mut counting, mut written) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        if let Some(store) = line.strip_prefix(" S ").or(line.strip_prefix(" M ")) {
            let (address, len) = store.split_once(',').unwrap();
            let first = u64::from_str_radix(address, 16).unwrap();
            let last = first + len.parse::<u64>().unwrap() - 1;
            if Some(first) == mark {
                _ = counting.remove(&thread) || counting.insert(thread.clone());
            } else if counting.contains(&thread) {
                (written.entry(thread.clone()).or_default()).extend(first / LINE..=last / LINE);
            }
        } else if let Some((name, _)) = line.split_once(":  acquired lock") {
            thread = name.into();
        } else if let Some((_, address)) = line.split_once("mark at ") {
            mark = address.parse().ok();
        }
    }
    assert!(child.wait().unwrap().success());
    written.into_values().collect()
}

#[test]
#[ignore = "`make test-valgrind` runs it"]
fn valgrind_sees_no_cache_line_that_threads_on_different_lanes_both_write() {
    if let Ok(lanes) = env::var(VARIABLE) {
        println!("mark at {}", MARK.as_ptr().addr());
        return run_threads([0, 1].map(|nth| usize::from(lanes.as_bytes()[nth] - b'0')));
    }
    let common = |lanes| match &trace(lanes)[..] {
        [one, other] if one.len().min(other.len()) > 100 => one & other,
        _ => panic!("the trace lacks a thread"),
    };
    assert_eq!(common("01"), BTreeSet::new());
    assert!(common("00").len() > 10, "threads on one lane share it");
}
