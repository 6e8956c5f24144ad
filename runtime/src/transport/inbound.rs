//! Where transports leave what they found, and the buffers that packets are held in.

use std::collections::VecDeque;

use crate::setup::Scope;

/// Buffers kept for reuse, so that steady traffic allocates nothing.
#[derive(Default)]
pub(crate) struct Pool(Vec<Vec<u8>>);

impl Pool {
    const KEPT: usize = 64;

    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < Self::KEPT {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

/// What a transport has to tell, apart from packets.
pub(crate) enum TransportEvent {
    /// A write or a read has ended, and the transport has let go of its memory.
    Transferred {
        context: u64,
        failure: Option<String>,
    },
    /// One peer cannot be reached, or without `peer` none can.
    Broken {
        scope: Scope,
        peer: Option<usize>,
        cause: String,
    },
    /// Slow work, to be run with no lock held.
    Deferred(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
pub(crate) struct Inbound {
    packets: VecDeque<Vec<u8>>,
    events: VecDeque<TransportEvent>,
    pool: Pool,
}

impl Inbound {
    /// Adds the packet that `fill` writes into an empty buffer.
    #[inline(always)]
    pub(super) fn receive(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        let mut packet = self.pool.take();
        fill(&mut packet);
        self.packets.push_back(packet);
    }

    pub(super) fn report(&mut self, event: TransportEvent) {
        self.events.push_back(event);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty() && self.events.is_empty()
    }

    /// Nothing about it has been checked.
    #[inline]
    pub fn next_packet(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<TransportEvent> {
        self.events.pop_front()
    }

    #[inline]
    pub fn pool(&mut self) -> &mut Pool {
        &mut self.pool
    }
}
