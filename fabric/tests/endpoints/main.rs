//! Endpoints over real providers. `FARSIDE_LIBFABRIC` runs them on another libfabric.

mod pair;
mod process;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use farside_common::Memory;
use farside_fabric::{Libfabric, Local, Provider, RemoteKey, Version};
use pair::{Bytes, DEADLINE, Pair, Side, deregister, pattern, register, whole};
use process::{children_inherit_no_connection, steady_traffic_allocates_nothing};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Makes a test of each function for each kind of endpoint.
macro_rules! on_every_kind {
    ($($test:ident),* $(,)?) => {
        on_every_kind!(native, |provider| provider.is_native_tcp(), false; $($test)*);
        on_every_kind!(native_strict, |provider| provider.is_native_tcp(), true; $($test)*);
        on_every_kind!(rxm, |provider| provider.0 == "tcp;ofi_rxm", false; $($test)*);
        on_every_kind!(rxm_strict, |provider| provider.0 == "tcp;ofi_rxm", true; $($test)*);
    };
    ($kind:ident, $wanted:expr, $strict:expr; $($test:ident)*) => {
        mod $kind {
            $(#[test] fn $test() { super::$test(super::Pair::open($wanted, $strict)) })*
        }
    };
}

on_every_kind!(
    packets_of_every_size_arrive_once_and_intact,
    writes_and_reads_move_exactly_their_range,
    bad_arguments_are_errors_and_harm_nothing,
    a_wrong_key_fails_and_leaves_memory_alone,
    an_idle_endpoint_sleeps_and_traffic_wakes_it,
    memory_outlives_its_owner_while_in_flight,
    closing_survives_half_done_transfers,
    closing_survives_unread_packets,
    a_peer_that_stops_reading_blocks_no_other,
    transfers_to_a_closed_peer_fail,
    other_threads_register_during_traffic_and_after_the_end,
    children_inherit_no_connection,
    steady_traffic_allocates_nothing,
);

fn packets_of_every_size_arrive_once_and_intact(mut pair: Pair) {
    let limit = pair.near.endpoint.capabilities().packet_size;
    let sizes = [1, 8, 63, 64, 65, 128, 129, 4096, 9001, limit];
    // More than there are receives, so that buffers are reused and senders are refused.
    let mut sent: Vec<_> = (0..400)
        .map(|n| pattern(n, sizes[n % sizes.len()]))
        .collect();
    for packet in &sent {
        pair.post(|near, peer| near.send(peer, packet));
    }
    pair.until(|pair| pair.far.packets.len() >= sent.len());
    sent.sort();
    pair.far.packets.sort();
    assert!(pair.far.packets == sent);
}

fn writes_and_reads_move_exactly_their_range(mut pair: Pair) {
    const SIZE: usize = 300_000;
    let capabilities = pair.near.endpoint.capabilities();
    let promises = [
        capabilities.software,
        capabilities.sends_follow_writes,
        capabilities.writes_report_delivery,
    ];
    assert_eq!(promises, [!pair.strict; 3]);

    let (target, mut model) = (Bytes::new(&[0; SIZE]), vec![0; SIZE]);
    let (_, key) = register(&mut pair.far.endpoint, target.clone()).unwrap();
    assert_eq!(
        key.base != 0,
        pair.strict,
        "strict mode uses virtual addresses"
    );
    // Every other one is from a region.
    let longest = capabilities.max_unregistered.min(200_000);
    let ranges = [
        (0, 8),
        (13, 0),
        (1001, 129),
        (5, longest),
        (SIZE - 1, 1),
        (77, 3),
        (6, 200_000),
        (900, 513),
    ];
    for (round, (at, len)) in ranges.into_iter().enumerate() {
        let data = pattern(round + 1, len + 3);
        let memory: Arc<dyn Memory> = Bytes::new(&data);
        let own = || register(&mut pair.near.endpoint, memory.clone()).unwrap().0;
        let region = (round % 2 == 0).then(own);
        let local = Local {
            memory: &memory,
            region,
            offset: 3,
            len,
        };
        pair.post(|near, peer| near.write(peer, local, key, at as u64, true, 1));
        pair.until(|pair| pair.near.done.pop() == Some(1));
        model[at..at + len].copy_from_slice(&data[3..]);
        assert!(target.to_vec() == model);
        region.inspect(|&region| deregister(&mut pair.near.endpoint, region));
        assert_eq!(Arc::strong_count(&memory), 1);
    }

    let copy = Bytes::new(&[9; SIZE]);
    let memory: Arc<dyn Memory> = copy.clone();
    for offset in (1..SIZE - 1).step_by(longest) {
        let local = Local {
            memory: &memory,
            region: None,
            offset,
            len: longest.min(SIZE - 1 - offset),
        };
        pair.post(|near, peer| near.read(peer, local, key, offset as u64, 2));
        pair.until(|pair| pair.near.done.pop() == Some(2));
    }
    (model[0], model[SIZE - 1]) = (9, 9);
    assert!(copy.to_vec() == model);
}

fn bad_arguments_are_errors_and_harm_nothing(mut pair: Pair) {
    let (near, peer) = (&mut pair.near.endpoint, pair.peer);
    let memory: Arc<dyn Memory> = Bytes::new(&[0; 16]);
    for (offset, len) in [(0, 17), (16, 1), (17, 0), (usize::MAX, 2), (2, usize::MAX)] {
        let local = Local {
            memory: &memory,
            region: None,
            offset,
            len,
        };
        assert!(near.read(peer, local, RemoteKey::default(), 0, 0).is_err());
    }
    assert!(
        near.send(peer, &vec![0; near.capabilities().packet_size + 1])
            .is_err()
    );
    assert!(near.insert(&[1, 2, 3]).is_err());
    assert_eq!(near.insert(pair.far.endpoint.address()), Ok(peer));
    assert!(
        pair.far
            .endpoint
            .send(peer, b"a peer of another endpoint")
            .is_err()
    );

    let foreign = pair.far.endpoint.registrar().register(memory.clone());
    assert!(near.adopt(foreign.unwrap()).is_err());
    let (empty, _) = register(near, Bytes::new(&[])).unwrap();
    deregister(near, empty);
    let (_, _) = register(near, memory.clone()).unwrap();
    deregister(near, empty);
    assert_eq!(Arc::strong_count(&memory), 2, "a stale id closes nothing");
    pair.connect();
}

fn a_wrong_key_fails_and_leaves_memory_alone(mut pair: Pair) {
    let target = Bytes::new(&[0; 64]);
    let (_, key) = register(&mut pair.far.endpoint, target.clone()).unwrap();
    let wrong = RemoteKey {
        key: key.key ^ 0x5555,
        ..key
    };
    let memory: Arc<dyn Memory> = Bytes::new(&[1; 64]);
    pair.post(|near, peer| near.write(peer, whole(&memory, None), wrong, 0, true, 7));
    pair.until(|pair| pair.near.failed == [7]);
    assert_eq!(target.to_vec(), [0; 64]);
    assert_eq!(Arc::strong_count(&memory), 1);
}

fn other_threads_register_during_traffic_and_after_the_end(mut pair: Pair) {
    let (registrar, target) = (pair.far.endpoint.registrar(), Bytes::new(&[0; 64]));
    let (_, key) = register(&mut pair.far.endpoint, target.clone()).unwrap();
    let memory: Arc<dyn Memory> = Bytes::new(&[1; 64]);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            while !is_over.load(Relaxed) && start.elapsed() < DEADLINE {
                drop(registrar.register(target.clone()).unwrap());
            }
        });
        for token in 0..200 {
            pair.post(|near, peer| near.write(peer, whole(&memory, None), key, 0, true, token));
        }
        pair.until(|pair| pair.near.done.len() == 200);
        is_over.store(true, Relaxed);
    });

    let sockets = pair.near.endpoint.take_new_sockets().unwrap();
    drop(pair);
    let late = registrar.register(target.clone()).unwrap();
    let finish = move || (sockets.close_on_exec(), drop(late), drop(registrar));
    std::thread::spawn(finish).join().unwrap();
    assert_eq!(Arc::strong_count(&target), 1);
}

fn is_woken(side: &Side, within: Duration) -> bool {
    let fd = side.endpoint.wait_fd().expect("TCP has a descriptor");
    let timeout = Timespec::try_from(within).unwrap();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout)))
        == Ok(1)
}

fn an_idle_endpoint_sleeps_and_traffic_wakes_it(mut pair: Pair) {
    let target = Bytes::new(&[0; 8]);
    let (_, key) = register(&mut pair.far.endpoint, target.clone()).unwrap();
    let memory: Arc<dyn Memory> = Bytes::new(&[1; 8]);
    pair.connect();
    for round in 0..6 {
        pair.until(|pair| pair.far.endpoint.arm().unwrap() && !is_woken(&pair.far, Duration::ZERO));
        assert!(!is_woken(&pair.far, Duration::from_millis(5)));
        let (near, peer) = (&mut pair.near.endpoint, pair.peer);
        let posted = match round % 2 {
            0 => near.send(peer, b"wake up"),
            _ => near.write(peer, whole(&memory, None), key, 0, true, round),
        };
        assert_eq!(posted, Ok(true));
        assert!(is_woken(&pair.far, DEADLINE));
        pair.until(|pair| pair.far.packets.pop().is_some() || pair.near.done.pop().is_some());
    }
}

fn memory_outlives_its_owner_while_in_flight(mut pair: Pair) {
    let (_, key) = register(&mut pair.far.endpoint, Bytes::new(&[0; 4096])).unwrap();
    let memory: Arc<dyn Memory> = Bytes::new(&[1; 4096]);
    let (region, _) = register(&mut pair.near.endpoint, memory.clone()).unwrap();
    pair.post(|near, peer| near.write(peer, whole(&memory, Some(region)), key, 0, true, 1));
    let watcher = Arc::downgrade(&memory);
    deregister(&mut pair.near.endpoint, region);
    drop(memory);
    assert!(watcher.upgrade().is_some());
    drop(pair.near);
    assert!(watcher.upgrade().is_none());
}

fn closing_survives_half_done_transfers(pair: Pair) {
    // More than the sockets hold, so that one poll cannot move it all.
    const SIZE: usize = 16 << 20;
    let is_old = Libfabric::get().unwrap().version() < Version::new(1, 18);
    let is_layered = !Provider(&pair.entry.provider).is_native_tcp();
    for (is_read, closes_near) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut pair = Pair::on(pair.entry.clone(), pair.strict);
        let (source, sink) = (Bytes::filled(1, SIZE), Bytes::filled(0, SIZE));
        let (here, there) = match is_read {
            true => (&sink, &source),
            false => (&source, &sink),
        };
        let (_, key) = register(&mut pair.far.endpoint, there.clone()).unwrap();
        let memory: Arc<dyn Memory> = here.clone();
        let own = || register(&mut pair.near.endpoint, memory.clone()).unwrap().0;
        let region = pair.strict.then(own);
        pair.post(|near, peer| match is_read {
            true => near.read(peer, whole(&memory, region), key, 0, 1),
            false => near.write(peer, whole(&memory, region), key, 0, true, 1),
        });
        pair.until(|_| sink.at(0) == 1);
        assert_eq!(sink.at(SIZE - 1), 0, "the transfer is already over");

        if closes_near {
            drop((pair.near, memory));
            let stays_open = is_read && is_old && is_layered;
            assert_eq!(Arc::strong_count(here) > 1, stays_open);
        } else {
            drop(pair.far);
            assert_eq!(Arc::strong_count(there), 1);
            let start = Instant::now();
            while pair.near.failed != [1] {
                assert!(start.elapsed() < DEADLINE);
                pair.near.poll();
            }
        }
    }
}

fn a_peer_that_stops_reading_blocks_no_other(mut pair: Pair) {
    pair.connect();
    let packet = pattern(0, pair.near.endpoint.capabilities().packet_size);
    // From here on `far` is not polled, so its socket fills and then the send buffers.
    while pair.near.endpoint.send(pair.peer, &packet).unwrap() || pair.near.poll() > 0 {}

    let _stalled = std::mem::replace(&mut pair.far, Side::open(&pair.entry, pair.strict));
    pair.peer = pair
        .near
        .endpoint
        .insert(pair.far.endpoint.address())
        .unwrap();
    pair.post(|near, peer| near.send(peer, &packet));
    pair.until(|pair| !pair.far.packets.is_empty());
    assert!(pair.far.packets == [packet]);
}

fn closing_survives_unread_packets(mut pair: Pair) {
    let memory: Arc<dyn Memory> = Bytes::new(&[0; 8]);
    register(&mut pair.far.endpoint, memory.clone()).unwrap();
    pair.connect();
    for _ in 0..8 {
        assert!(pair.near.endpoint.send(pair.peer, b"unread").unwrap());
    }
    std::thread::sleep(Duration::from_millis(100));
    drop(pair.far);
    assert_eq!(Arc::strong_count(&memory), 1, "the endpoint was left open");
}

#[test]
#[ignore = "`make test-rdma` runs it in a guest"]
fn closing_survives_unread_packets_on_verbs() {
    farside_fabric::configure(farside_fabric::JobFacts { ranks: 2, id: 1 });
    let mut entries = Libfabric::get().unwrap().entries().unwrap().into_iter();
    let entry = entries.find(|it| it.provider == "verbs;ofi_rxm" && it.address.is_some());
    closing_survives_unread_packets(Pair::on(entry.unwrap(), false));
}

fn transfers_to_a_closed_peer_fail(mut pair: Pair) {
    let (_, key) = register(&mut pair.far.endpoint, Bytes::new(&[0; 8])).unwrap();
    let memory: Arc<dyn Memory> = Bytes::new(&[0; 8]);
    pair.post(|near, peer| near.read(peer, whole(&memory, None), key, 0, 5));
    drop(pair.far);
    let start = Instant::now();
    while pair.near.failed != [5] {
        assert!(start.elapsed() < DEADLINE);
        pair.near.poll();
    }
    assert_eq!(Arc::strong_count(&memory), 1);
}
