//! What a rank has done so far.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;
use serde::Serialize;

use super::Lanes;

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

/// What is counted: the fields of [`Counters`], and what termination detection adds.
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    MessagesSent,
    MessagesHandled,
    Puts,
    BytesPut,
    Gets,
    BytesGot,
    Atomics,
    PacketsSent,
    PacketsReceived,
    PacketsDropped,
    CreditWaits,
    HandlerPanics,
    CollectivesSent,
    CollectivesHandled,
}

/// By sender: a lane's messages whose handler ended without the lane's lock.
pub(crate) struct Handled(Box<[CachePadded<[AtomicU64; Self::PER_LINE]>]>);

impl Handled {
    /// Whole lines keep the counts of two lanes apart.
    const PER_LINE: usize = 16;

    pub fn new(ranks: usize) -> Self {
        Self(
            (0..ranks.div_ceil(Self::PER_LINE))
                .map(|_| CachePadded::default())
                .collect(),
        )
    }

    #[inline(always)]
    pub fn add(&self, sender: usize) {
        self.0[sender / Self::PER_LINE][sender % Self::PER_LINE].fetch_add(1, Release);
    }

    /// Over the ranks that `counts`.
    pub fn sum(&self, counts: impl Fn(usize) -> bool) -> u64 {
        let each = (self.0.iter().flat_map(|it| it.iter())).map(|it| it.load(Acquire));
        let counted = each
            .enumerate()
            .filter(|&(rank, count)| count > 0 && counts(rank));
        counted.map(|(_, count)| count).sum()
    }
}

/// Each lane has one set that its lock guards, and one that threads share.
#[derive(Default)]
pub(crate) struct Counts([AtomicU64; Counter::CollectivesHandled as usize + 1]);

impl Counts {
    #[inline(always)]
    pub fn add(&mut self, counter: Counter, amount: usize) {
        *self.0[counter as usize].get_mut() += amount as u64;
    }

    pub(super) fn take_back<const N: usize>(&mut self, amounts: [(Counter, usize); N]) {
        for (counter, amount) in amounts {
            *self.0[counter as usize].get_mut() -= amount as u64;
        }
    }

    #[inline(always)]
    pub fn add_shared(&self, counter: Counter, amount: usize) {
        self.0[counter as usize].fetch_add(amount as u64, Release);
    }

    #[inline]
    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Acquire)
    }

    pub fn total(lanes: &impl Lanes) -> Self {
        let (mut total, mut messages) = (Self::default(), [0; 2]);
        let mut add = |counts: &Self| {
            for (sum, count) in total.0.iter_mut().zip(&counts.0) {
                *sum.get_mut() += count.load(Acquire);
            }
        };
        for lane in 0..lanes.count() {
            add(lanes.counts(lane));
            let [sent, handled] = lanes.with(lane, |lane| {
                add(lane.counts());
                lane.messages()
            });
            let unlocked = lanes.handled(lane).sum(|_| true);
            messages = [messages[0] + sent, messages[1] + handled + unlocked];
        }
        total.add(Counter::MessagesSent, messages[0] as usize);
        total.add(Counter::MessagesHandled, messages[1] as usize);
        total
    }

    pub fn to_counters(&self) -> Counters {
        use Counter::*;
        Counters {
            messages_sent: self.get(MessagesSent),
            messages_handled: self.get(MessagesHandled),
            puts: self.get(Puts),
            gets: self.get(Gets),
            atomics: self.get(Atomics),
            bytes_put: self.get(BytesPut),
            bytes_got: self.get(BytesGot),
            packets_sent: self.get(PacketsSent),
            packets_received: self.get(PacketsReceived),
            packets_dropped: self.get(PacketsDropped),
            credit_waits: self.get(CreditWaits),
            handler_panics: self.get(HandlerPanics),
        }
    }
}
