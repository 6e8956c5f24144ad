//! A transport for loom's models, which only receives. It arms and rings as shared memory does.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use farside_common::locked;

use super::{Capabilities, Inbound, Loopback, Prepared, Readiness, Transport};
use crate::os::event::Descriptor;
use crate::os::simulated::Readable;
use crate::sync::{AtomicBool, AtomicU32};

struct Shared {
    packets: Mutex<VecDeque<Vec<u8>>>,
    /// How many of them a poll can see.
    count: AtomicU32,
    is_armed: AtomicBool,
    doorbell: Readable,
}

#[derive(Clone)]
pub(crate) struct Inbox(Arc<Shared>);

impl Inbox {
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            packets: Mutex::default(),
            count: AtomicU32::new(0),
            is_armed: AtomicBool::new(false),
            doorbell: Readable::new().expect("the clock is simulated"),
        }))
    }

    /// The peer's side.
    pub fn deliver(&self, packet: Vec<u8>) {
        locked(&self.0.packets).push_back(packet);
        self.0.count.fetch_add(1, SeqCst);
        if self.0.is_armed.swap(false, SeqCst) {
            self.0.doorbell.set(0);
        }
    }
}

impl Transport for Inbox {
    fn capabilities(&self) -> Capabilities {
        Loopback::default().capabilities()
    }

    fn add_peer(&mut self, _: Prepared) -> Result<usize, String> {
        unreachable!("a model's peer never says hello")
    }

    fn send(&mut self, _: usize, _: &[u8]) -> Result<bool, String> {
        unreachable!("it has no peer")
    }

    /// Takes one packet.
    fn poll(&mut self, _: bool, inbound: &mut Inbound) -> Result<bool, String> {
        let has_packet = self.0.count.load(SeqCst) > 0;
        if has_packet {
            self.0.count.fetch_sub(1, SeqCst);
            let packet = locked(&self.0.packets).pop_front();
            inbound.receive(|buffer| *buffer = packet.expect("it was counted"));
        }
        Ok(has_packet)
    }

    fn arm(&mut self) -> Readiness {
        self.0.doorbell.set(u64::MAX);
        self.0.is_armed.store(true, SeqCst);
        match self.0.count.load(SeqCst) {
            0 => Readiness::Armed,
            _ => Readiness::Ready,
        }
    }

    fn descriptor(&self) -> io::Result<Option<Descriptor>> {
        Ok(Some(Descriptor::Simulated(self.0.doorbell.clone())))
    }
}
