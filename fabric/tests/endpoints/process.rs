//! What endpoints must not do to the process around them.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;
use std::sync::Arc;

use farside_common::Memory;
use farside_fabric::Completion;

use crate::pair::{Bytes, Pair, register, whole};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn steady_traffic_allocates_nothing(mut pair: Pair) {
    let (_, key) = register(&mut pair.far.endpoint, Bytes::new(&[0; 64])).unwrap();
    let memory: Arc<dyn Memory> = Bytes::new(&[0; 64]);
    let mut round = |token| {
        pair.post(|near, peer| near.send(peer, &[1; 8]));
        pair.post(|near, peer| near.send(peer, &[2; 4096]));
        pair.post(|near, peer| near.write(peer, whole(&memory, None), key, 0, true, token));
        pair.post(|near, peer| near.read(peer, whole(&memory, None), key, 0, token));
        let (start, mut events) = (std::time::Instant::now(), 0);
        while events < 4 {
            assert!(start.elapsed() < crate::DEADLINE);
            for side in [&mut pair.near, &mut pair.far] {
                let count = |event: Completion<'_>| {
                    events += usize::from(matches!(
                        event,
                        Completion::Packet(_) | Completion::Done { .. }
                    ))
                };
                side.endpoint.poll(count).unwrap();
            }
        }
    };
    round(0);
    let before = ALLOCATIONS.get();
    (1..100).for_each(round);
    assert_eq!(ALLOCATIONS.get(), before);
}

pub fn children_inherit_no_connection(mut pair: Pair) {
    pair.connect();
    let back = pair
        .far
        .endpoint
        .insert(pair.near.endpoint.address())
        .unwrap();
    pair.until(|pair| pair.far.endpoint.send(back, b"hello to you").unwrap());

    for endpoint in [&mut pair.near.endpoint, &mut pair.far.endpoint] {
        assert!(endpoint.has_new_sockets());
        endpoint.take_new_sockets().unwrap().close_on_exec();
        assert!(!endpoint.has_new_sockets() && endpoint.take_new_sockets().is_none());
    }

    // Other tests have sockets too. Ours have the far side's port at one end.
    let address = pair.far.endpoint.address();
    let port = format!("0100007F:{:02X}{:02X}", address[2], address[3]);
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let ours = table.lines().filter(|line| line.contains(&port));
    let inodes: Vec<_> = ours
        .filter_map(|line| line.split_whitespace().nth(9))
        .collect();
    assert!(!inodes.is_empty());

    let listing = Command::new("ls")
        .args(["-l", "/proc/self/fd"])
        .output()
        .unwrap();
    let inherited = String::from_utf8(listing.stdout).unwrap();
    assert!(inherited.contains("pipe:["), "{inherited}");
    for inode in inodes {
        assert!(
            !inherited.contains(&format!("socket:[{inode}]")),
            "{inherited}"
        );
    }
    pair.connect();
}

/// Debian's libfabric links a library that takes all six at load.
#[test]
fn no_library_keeps_a_signal_handler() {
    let _pair = Pair::open(|provider| provider.is_native_tcp(), false);
    let file_of = |code: usize| {
        // SAFETY: all zeroes is a valid `Dl_info`, and `dladdr` takes any address.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(code as _, &mut found);
            found.dli_fbase
        }
    };
    let handler = |signal| {
        // SAFETY: all zeroes is a valid action, and a null new action changes nothing.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        }
    };
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGILL, libc::SIGABRT] {
        assert!(
            [libc::SIG_DFL, libc::SIG_IGN].contains(&handler(signal)),
            "signal {signal}"
        );
    }
    // Rust's own, which reports a stack overflow.
    let program = file_of(Pair::connect as *const () as usize);
    assert_eq!(
        [libc::SIGSEGV, libc::SIGBUS].map(handler).map(file_of),
        [program; 2]
    );
}
