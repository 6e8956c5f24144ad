//! Two endpoints in one process, on loopback.
#![allow(unsafe_code)]

use std::net::Ipv4Addr;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use farside_common::Memory;
use farside_fabric::{
    Completion, Endpoint, FabricResult, Libfabric, Local, Options, Peer, Provider, ProviderEntry,
    RegionId, RemoteKey,
};

pub const DEADLINE: Duration = Duration::from_secs(30);

pub struct Bytes(Box<[AtomicU8]>);

impl Bytes {
    pub fn new(bytes: &[u8]) -> Arc<Self> {
        Arc::new(Self(bytes.iter().copied().map(AtomicU8::new).collect()))
    }

    /// Quick even in a debug build.
    pub fn filled(byte: u8, len: usize) -> Arc<Self> {
        let bytes = Box::into_raw(vec![byte; len].into_boxed_slice());
        // SAFETY: an `AtomicU8` is laid out as a `u8`, and the box has just been given up.
        Arc::new(Self(unsafe { Box::from_raw(bytes as *mut [AtomicU8]) }))
    }

    pub fn at(&self, index: usize) -> u8 {
        self.0[index].load(Relaxed)
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.iter().map(|byte| byte.load(Relaxed)).collect()
    }
}

// SAFETY: the boxed bytes never move, and being atomic they may change behind a reference.
unsafe impl Memory for Bytes {
    fn base(&self) -> NonNull<u8> {
        NonNull::from(&*self.0).cast()
    }

    fn size(&self) -> usize {
        self.0.len()
    }
}

pub fn whole(memory: &Arc<dyn Memory>, region: Option<RegionId>) -> Local<'_> {
    Local {
        memory,
        region,
        offset: 0,
        len: memory.size(),
    }
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + seed * 7) as u8).collect()
}

/// An endpoint and all that it has reported.
pub struct Side {
    pub endpoint: Endpoint,
    pub packets: Vec<Vec<u8>>,
    pub done: Vec<u64>,
    pub failed: Vec<u64>,
}

impl Side {
    pub fn open(entry: &ProviderEntry, strict: bool) -> Self {
        let endpoint = Endpoint::open(entry, Options { peers: 2, strict }).unwrap();
        Self {
            endpoint,
            packets: Vec::new(),
            done: Vec::new(),
            failed: Vec::new(),
        }
    }

    pub fn poll(&mut self) -> usize {
        let polled = self.endpoint.poll(|event| match event {
            Completion::Packet(packet) => {
                assert_eq!(packet.as_ptr().addr() % 64, 0);
                self.packets.push(packet.to_vec());
            }
            Completion::Done { token } => self.done.push(token),
            Completion::Failed { token, .. } => self.failed.push(token),
            Completion::SendFailed { .. } => {}
        });
        polled.unwrap()
    }
}

/// For a region whose key the test has given to no peer.
pub fn deregister(endpoint: &mut Endpoint, region: RegionId) {
    // SAFETY: no peer can reach it without the key.
    unsafe { endpoint.deregister(region) };
}

pub fn register(
    endpoint: &mut Endpoint,
    memory: Arc<dyn Memory>,
) -> FabricResult<(RegionId, RemoteKey)> {
    endpoint.adopt(endpoint.registrar().register(memory)?)
}

pub struct Pair {
    pub entry: ProviderEntry,
    pub strict: bool,
    pub near: Side,
    pub far: Side,
    /// `far`, as `near` knows it.
    pub peer: Peer,
}

impl Pair {
    /// Opens both on the first provider that `wanted` accepts.
    pub fn open(wanted: fn(Provider<'_>) -> bool, strict: bool) -> Self {
        let entries = Libfabric::get().unwrap().entries().unwrap();
        let loopback = Some(Ipv4Addr::LOCALHOST.into());
        let fits =
            |entry: &ProviderEntry| entry.address == loopback && wanted(Provider(&entry.provider));
        let entry = entries
            .into_iter()
            .find(fits)
            .expect("the provider is offered on loopback");
        Self::on(entry, strict)
    }

    pub fn on(entry: ProviderEntry, strict: bool) -> Self {
        let (mut near, far) = (Side::open(&entry, strict), Side::open(&entry, strict));
        let peer = near.endpoint.insert(far.endpoint.address()).unwrap();
        Self {
            entry,
            strict,
            near,
            far,
            peer,
        }
    }

    /// Polls both sides until `condition` holds.
    pub fn until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            assert!(
                start.elapsed() < DEADLINE,
                "the condition never came to hold"
            );
            if self.near.poll() + self.far.poll() == 0 {
                std::thread::yield_now();
            }
        }
    }

    /// Retries `post` on the near side until it is accepted.
    pub fn post(&mut self, mut post: impl FnMut(&mut Endpoint, Peer) -> FabricResult<bool>) {
        self.until(|pair| post(&mut pair.near.endpoint, pair.peer).unwrap());
    }

    pub fn connect(&mut self) {
        self.post(|near, peer| near.send(peer, b"hello"));
        self.until(|pair| pair.far.packets.pop().is_some());
    }
}
