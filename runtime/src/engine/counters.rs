//! What a rank has done so far.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crossbeam_utils::CachePadded;
use serde::Serialize;

use super::Core;

/// What one rank has done since it started. From [`Job::counters`](crate::Job::counters).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Requests, replies, calls and one-way messages that it sent.
    pub messages_sent: u64,
    /// Those whose handler has run to its end here.
    pub messages_handled: u64,
    /// Puts that it started, of any form.
    pub puts: u64,
    /// Gets that it started, of any form.
    pub gets: u64,
    /// Atomic operations that it started.
    pub atomics: u64,
    /// The bytes of those puts.
    pub bytes_put: u64,
    /// The bytes of those gets.
    pub bytes_got: u64,
    /// Packets that it sent. Coalescing shows as fewer packets than operations.
    pub packets_sent: u64,
    /// Packets that it accepted.
    pub packets_received: u64,
    /// Packets that it dropped, as malformed or from another job.
    pub packets_dropped: u64,
    /// Messages that had to wait for a credit, because their receiver was behind.
    pub credit_waits: u64,
    /// Handlers that panicked here, or could not read their argument.
    pub handler_panics: u64,
}

impl Counters {
    #[inline]
    pub(super) fn count_put(&mut self, bytes: usize) {
        self.puts += 1;
        self.bytes_put += bytes as u64;
    }
}

/// A lane's counts of what happens without its lock.
#[derive(Default)]
pub(super) struct Tally {
    pub messages_handled: CachePadded<AtomicU64>,
    pub collective_messages_handled: CachePadded<AtomicU64>,
    pub puts: CachePadded<Flow>,
    pub gets: CachePadded<Flow>,
    pub atomics: CachePadded<AtomicU64>,
}

#[derive(Default)]
pub(super) struct Flow {
    count: AtomicU64,
    bytes: AtomicU64,
}

impl Flow {
    #[inline]
    pub fn add(&self, bytes: usize) {
        self.count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

impl Core {
    pub fn counters(&self) -> Counters {
        let mut sum = Counters::default();
        for lane in &self.lanes {
            let (locked, tally) = (lane.lock().counters, &lane.tally);
            sum.messages_sent += locked.messages_sent;
            sum.messages_handled += locked.messages_handled + tally.messages_handled.load(Acquire);
            sum.puts += locked.puts + tally.puts.count.load(Relaxed);
            sum.gets += tally.gets.count.load(Relaxed);
            sum.atomics += tally.atomics.load(Relaxed);
            sum.bytes_put += locked.bytes_put + tally.puts.bytes.load(Relaxed);
            sum.bytes_got += tally.gets.bytes.load(Relaxed);
            sum.packets_sent += locked.packets_sent;
            sum.packets_received += locked.packets_received;
            sum.packets_dropped += locked.packets_dropped;
            sum.credit_waits += locked.credit_waits;
            sum.handler_panics += locked.handler_panics;
        }
        sum
    }
}
