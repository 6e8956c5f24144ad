//! Loom's models of the wait loop and the hand-over, on a real [`Progress`] with one real lane.
//!
//! No timeout ends a sleep, so a lost wake-up shows as a deadlock. The models of the wait loop have
//! no progress thread, which would make one good. `LOOM_MAX_PREEMPTIONS` overrides their bounds.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use farside_common::locked;
use loom::thread::JoinHandle;

use super::election::Election;
use super::policy::ABSENT_AFTER;
use super::{Dispatcher, Progress, ProgressThread, Service, ThreadState};
use crate::fault::Failures;
use crate::lane::{
    Connector, Event, HandlerKind, Lane, Lanes, Load, OperationInfo, Output, Promise, Purpose,
    Request, Scratch, Verb,
};
use crate::os::simulated::{set_time, time};
use crate::protocol::wire::{CREDITED, Header, Kind, Outgoing, SenderId};
use crate::setup::{Address, Topology};
use crate::sync::{AtomicU32, sleep_while, yield_now};
use crate::transport::modelled::Inbox;
use crate::transport::{AnyTransport, Transports};
use crate::{Info, WaitMode};

/// In words. Loom's own is too small for a build that is not optimised.
const STACK: usize = 32 << 10;
const ANSWER: u32 = 42;

/// Rank 0 of two on a host. The model itself sends the other's packets.
struct Rank {
    progress: Progress,
    inbox: Inbox,
    handled: AtomicU32,
    /// Each message fulfils the next.
    promises: Mutex<VecDeque<Promise<u32>>>,
}

// All threads of a model share it.
thread_local!(static RANK: RefCell<Weak<Rank>> = const { RefCell::new(Weak::new()) });

struct Handler;

impl Dispatcher for Handler {
    fn dispatch(&'static self, _: &Event, _: &mut Scratch) -> bool {
        let rank = RANK.with_borrow(Weak::upgrade).unwrap();
        rank.handled.fetch_add(1, Relaxed);
        let promise = locked(&rank.promises).pop_front();
        if let Some(promise) = promise {
            rank.fulfil(promise);
        }
        true
    }

    fn report(&self, error: crate::Error) {
        panic!("no operation fails here: {error}");
    }
}

impl Rank {
    fn new(topology: &'static Topology) -> Arc<Self> {
        set_time(1_000_000_000);
        let inbox = Inbox::new();
        let transports = Transports::new(Some(AnyTransport::Modelled(inbox.clone())), None);
        let descriptors = transports.descriptors().unwrap();
        let handlers = Arc::new([("handler", HandlerKind::Request)]);
        let load: &Load = Box::leak(Box::default());
        let lane = Lane::new(
            0,
            (topology, load),
            (transports, &Address::default()),
            handlers,
        );
        let progress = Progress::new(
            (
                topology,
                Box::leak(Box::new(Failures::new(0, topology.size))),
            ),
            vec![(lane, descriptors)],
            Connector::new(topology, mpsc::channel().0),
        );
        let rank = Arc::new(Self {
            progress: progress.unwrap(),
            inbox,
            handled: AtomicU32::new(0),
            promises: Mutex::default(),
        });
        rank.progress.set_dispatcher(&Handler);
        RANK.set(Arc::downgrade(&rank));
        rank
    }

    fn election(&self) -> &Election {
        self.progress.lanes[0].election()
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> JoinHandle<()> {
        let rank = self.clone();
        spawn(move || work(&rank))
    }

    /// Runs `program` beside the progress thread.
    fn with_progress_thread(self: &Arc<Self>, program: impl FnOnce()) {
        let thread = self.spawn(|rank| {
            ThreadState::mark_as_runtime();
            ProgressThread::new(&rank.progress).run();
        });
        program();
        self.progress.failures.finish();
        self.progress.wake_all();
        thread.join().unwrap();
    }

    fn promise(&self) -> (Promise<u32>, Request) {
        let promise = Promise::new(
            &self.progress,
            0,
            OperationInfo::new(Verb::Promised, 0),
            false,
        );
        let request = promise.request();
        (promise, request)
    }

    fn fulfil(&self, promise: Promise<u32>) {
        promise.fulfil(&self.progress, Ok::<_, crate::Error>(ANSWER));
    }

    /// A request that a message completes.
    fn request(&self) -> Request {
        let (promise, request) = self.promise();
        locked(&self.promises).push_back(promise);
        request
    }

    fn wait(&self, request: Request) {
        let Ok(Some(Ok(Output::Value(value)))) = self.progress.wait(request, None) else {
            panic!("the wait ended without its result");
        };
        assert_eq!(value.downcast_ref(), Some(&ANSWER));
    }

    /// A message from the other rank arrives.
    fn receive(&self) {
        let header = Header {
            key: self.progress.topology.key,
            sender: SenderId::new(1, 0),
            flags: CREDITED,
            ..Header::default()
        };
        let mut packet = bytemuck::bytes_of(&header).to_vec();
        Outgoing::bare(Kind::Request, &[]).append_to(&mut packet);
        self.inbox.deliver(packet);
    }

    /// No descriptor shows such a message.
    fn send_to_self(&self) {
        let started = self.progress.issue(0, Purpose::Records, |lane, to| {
            lane.send(to, &Outgoing::bare(Kind::Request, &[]));
            Ok(None)
        });
        assert!(matches!(started, Ok(None)));
    }

    /// A poll after a send takes the role, and keeps it.
    fn poll_as_poller(&self) {
        ThreadState::with(ThreadState::note_send);
        self.progress.poll();
    }

    /// Sleeps, without polling, until other threads have handled `count` messages.
    fn expect_handled(&self, count: u32) {
        while let handled = self.handled.load(SeqCst)
            && handled < count
        {
            sleep_while(&[&self.handled], handled);
        }
        assert_eq!(self.handled.load(SeqCst), count);
    }

    fn expect_follower(&self) {
        while self.election().parked() == 0 {
            yield_now();
        }
    }

    /// Once every wait has ended.
    fn assert_settled(&self) {
        let election = self.election();
        assert!(!election.expects_senders(), "a thread counts as returning");
        assert!(election.is_vacant());
        assert_eq!(election.parked(), 0);
        assert!(!self.progress.lanes[0].has_sleeper());
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let builder = loom::thread::Builder::new().stack_size(STACK);
    builder.spawn(work).unwrap()
}

/// Runs `model` in every order that has at most so many `preemptions`.
fn check(
    wait: WaitMode,
    preemptions: usize,
    model: impl Fn(&Arc<Rank>) + Copy + Send + Sync + 'static,
) {
    let info = Info {
        offline: None,
        provider: None,
        libfabric: None,
        interface: None,
        address: None,
        shm: true,
        wait,
        lanes: 1,
        coalesce: true,
        peer_timeout: Duration::MAX,
        credits: 64,
    };
    let mut topology = Topology::simulated(0, &[(0, 1), (0, 1)], info);
    // A spin must yield, or loom would never leave it.
    topology.is_oversubscribed = wait != WaitMode::Sleep;
    let topology: &Topology = Box::leak(Box::new(topology));
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    builder.check(move || drop(spawn(move || model(&Rank::new(topology)))));
}

#[test]
fn loom_a_poller_hears_of_a_request_that_another_thread_completes() {
    for mode in [WaitMode::Sleep, WaitMode::Spin] {
        check(mode, 4, |rank| {
            let (promise, request) = rank.promise();
            let other = rank.spawn(|rank| rank.fulfil(promise));
            rank.wait(request);
            other.join().unwrap();
            rank.assert_settled();
        });
    }
}

#[test]
fn loom_a_follower_hears_of_a_request_that_another_thread_completes() {
    check(WaitMode::Sleep, 2, |rank| {
        // It may sleep on the descriptors for the first, and then park for the second.
        let ((one, first), (other, second)) = (rank.promise(), rank.promise());
        let waiter = rank.spawn(move |rank| {
            rank.wait(first);
            rank.wait(second);
        });
        rank.fulfil(one);
        rank.poll_as_poller();
        rank.fulfil(other);
        waiter.join().unwrap();
        assert!(!rank.election().expects_senders());
    });
}

#[test]
fn loom_a_poller_that_leaves_strands_no_follower() {
    check(WaitMode::Sleep, 2, |rank| {
        let [first, second] = [rank.request(), rank.request()];
        rank.receive();
        let other = rank.spawn(move |rank| rank.wait(second));
        rank.wait(first);
        rank.receive();
        other.join().unwrap();
        rank.assert_settled();
    });
}

#[test]
fn loom_a_poller_that_slept_strands_no_follower() {
    // The second waiter finds the poller attending, or silent for so long that it must be asleep.
    for delay in [0, ABSENT_AFTER] {
        check(WaitMode::Sleep, 2, move |rank| {
            let ((promise, first), second) = (rank.promise(), rank.request());
            let one = rank.spawn(move |rank| rank.wait(first));
            let other = rank.spawn(move |rank| {
                set_time(time() + delay);
                rank.wait(second);
            });
            rank.fulfil(promise);
            one.join().unwrap();
            rank.receive();
            other.join().unwrap();
            rank.assert_settled();
        });
    }
}

#[test]
fn loom_packets_wake_a_poller_that_arms_and_sleeps() {
    check(WaitMode::Sleep, 6, |rank| {
        let [_, request] = [rank.request(), rank.request()];
        let peer = rank.spawn(|rank| (0..2).for_each(|_| rank.receive()));
        rank.wait(request);
        peer.join().unwrap();
        rank.assert_settled();
    });
}

#[test]
fn loom_a_handler_on_another_thread_ends_a_wait_for_a_condition() {
    for is_follower in [false, true] {
        check(WaitMode::Sleep, 3, move |rank| {
            if is_follower {
                rank.poll_as_poller();
            }
            let is_handled = |rank: &Rank| rank.handled.load(Relaxed) == 1;
            let waiter = rank.spawn(move |rank| {
                (rank.progress.wait_until(None, false, &|| is_handled(rank))).unwrap();
                assert!(is_handled(rank));
            });
            rank.send_to_self();
            rank.progress.try_poll();
            while rank.handled.load(SeqCst) == 0 {
                yield_now();
                rank.progress.try_poll();
            }
            waiter.join().unwrap();
            assert!(!rank.election().expects_senders());
        });
    }
}

#[test]
fn loom_the_progress_thread_does_the_work_that_is_left_on_a_lane() {
    check(WaitMode::Sleep, 3, |rank| {
        rank.with_progress_thread(|| {
            (0..2).for_each(|_| rank.send_to_self());
            rank.expect_handled(2);
            rank.receive();
            rank.expect_handled(3);
        });
    });
}

#[test]
fn loom_the_progress_thread_takes_over_from_a_thread_that_polled() {
    check(WaitMode::Sleep, 3, |rank| {
        rank.with_progress_thread(|| {
            (0..2).for_each(|_| _ = rank.progress.try_poll());
            rank.receive();
            rank.expect_handled(1);
        });
    });
}

#[test]
fn loom_the_progress_thread_takes_over_from_two_threads_that_polled() {
    check(WaitMode::Sleep, 2, |rank| {
        rank.with_progress_thread(|| {
            let other = rank.spawn(|rank| _ = rank.progress.try_poll());
            rank.progress.try_poll();
            other.join().unwrap();
            rank.receive();
            rank.expect_handled(1);
        });
    });
}

#[test]
fn loom_the_progress_thread_takes_over_from_a_thread_that_waited() {
    check(WaitMode::Sleep, 2, |rank| {
        let request = rank.request();
        rank.with_progress_thread(|| {
            // The waiter may clear the doorbell, and then leave the second packet behind.
            let peer = rank.spawn(|rank| (0..2).for_each(|_| rank.receive()));
            rank.wait(request);
            peer.join().unwrap();
            rank.expect_handled(2);
            rank.receive();
            rank.expect_handled(3);
        });
    });
}

#[test]
fn loom_a_waiter_that_keeps_its_role_strands_no_follower() {
    static WAS_KEPT: AtomicBool = AtomicBool::new(false);
    check(WaitMode::Sleep, 1, |rank| {
        let [first, second, last] = [(); 3].map(|()| rank.request());
        rank.poll_as_poller();
        let follower = rank.spawn(move |rank| rank.wait(last));
        rank.expect_follower();
        // It keeps the role after the second wait, if it came straight back from the first.
        for request in [first, second] {
            rank.send_to_self();
            rank.wait(request);
        }
        if ThreadState::with(|thread| rank.election().is_poller(thread.parker())) {
            WAS_KEPT.store(true, Relaxed);
            rank.with_progress_thread(|| {
                rank.receive();
                follower.join().unwrap();
            });
        } else {
            rank.receive();
            follower.join().unwrap();
        }
    });
    assert!(WAS_KEPT.load(Relaxed));
}

#[test]
fn loom_the_progress_thread_takes_over_after_a_poll_between_two_wakes() {
    check(WaitMode::Sleep, 3, |rank| {
        rank.with_progress_thread(|| {
            rank.progress.handover.wake();
            rank.progress.try_poll();
            rank.progress.handover.wake();
            rank.receive();
            rank.expect_handled(1);
        });
    });
}

#[test]
fn loom_a_poller_that_never_returns_strands_no_follower() {
    check(WaitMode::Sleep, 2, |rank| {
        let request = rank.request();
        rank.poll_as_poller();
        rank.with_progress_thread(|| {
            let follower = rank.spawn(move |rank| rank.wait(request));
            rank.receive();
            follower.join().unwrap();
        });
    });
}

#[test]
fn loom_the_progress_thread_evicts_a_poller_that_never_returns() {
    check(WaitMode::Sleep, 4, |rank| {
        rank.poll_as_poller();
        // No message makes this true, so nothing but the eviction wakes the follower.
        let follower = rank.spawn(|rank| {
            let parker = ThreadState::with(|thread| thread.parker().clone());
            let has_role = || rank.election().is_poller(&parker);
            rank.progress.wait_until(None, false, &has_role).unwrap();
        });
        rank.expect_follower();
        rank.with_progress_thread(|| follower.join().unwrap());
        rank.assert_settled();
    });
}
